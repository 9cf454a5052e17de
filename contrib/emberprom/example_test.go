package emberprom_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberprom"
)

func ExampleNewCollector() {
	users, err := ember.New[int, string](ember.WithMaxMemory(64<<20), ember.WithStats())
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(emberprom.NewCollector("users", users))

	users.Get(7)
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "ember_misses_total" {
			fmt.Println("misses:", family.GetMetric()[0].GetCounter().GetValue())
		}
	}
	// Output: misses: 1
}
