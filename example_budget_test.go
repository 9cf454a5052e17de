package ember_test

import (
	"fmt"
	"log"

	"github.com/ember/ember"
)

func ExampleNewBudget() {
	budget, err := ember.NewBudget(8 << 20)
	if err != nil {
		log.Fatal(err)
	}
	sessions, err := ember.New[string, string](ember.WithBudget(budget), ember.WithName("sessions"), ember.WithMinMemory(1<<20))
	if err != nil {
		log.Fatal(err)
	}
	defer sessions.Close()
	pages, err := ember.New[int, []byte](ember.WithBudget(budget), ember.WithName("pages"))
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	// The pages take all the room but the sessions' floor.
	for id := range 5000 {
		if err := pages.Set(id, make([]byte, 4096)); err != nil {
			log.Fatal(err)
		}
	}
	for _, stats := range []ember.Stats{sessions.Stats(), pages.Stats()} {
		fmt.Printf("%s: %.0f MiB\n", stats.Name, float64(stats.MaxMemory)/(1<<20))
	}
	// Output:
	// sessions: 1 MiB
	// pages: 7 MiB
}

// This example has no output to check, since it depends on the limit of the process that runs it.
func ExampleNewAutoBudget() {
	budget, err := ember.NewAutoBudget()
	if err != nil {
		log.Fatal(err) // there is neither GOMEMLIMIT nor a container's limit
	}
	pages, err := ember.New[int, []byte](ember.WithBudget(budget))
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	fmt.Println(budget.Size(), "bytes for now")
}

func ExampleWithForecast() {
	cache, err := ember.New[int, int](ember.WithMaxEntries(100), ember.WithPolicy(ember.AllKeysLRU), ember.WithForecast())
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	// A loop over 180 keys is too long for this cache, but not for one of twice the size.
	for i := range 100 * 180 {
		if _, ok := cache.Get(i % 180); !ok {
			if err := cache.Set(i%180, i); err != nil {
				log.Fatal(err)
			}
		}
	}
	stats := cache.Stats()
	fmt.Println(stats.HitRatio() < 0.2, stats.Forecast.Double > 0.9)
	// Output: true true
}
