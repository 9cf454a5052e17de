package ember_test

import (
	"fmt"
	"log"
	"time"

	"github.com/ember/ember"
)

// A report that took two seconds outlasts rows that took a millisecond each. GetOrLoad needs no Cost, since it times its loader.
func ExampleCost() {
	c, err := ember.New[string, int](ember.WithMaxEntries(100), ember.WithPolicy(ember.AdaptiveCost))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	_ = c.Set("report", 42, ember.Cost(2*time.Second))
	for i := range 500 {
		_ = c.Set(fmt.Sprint("row ", i), i, ember.Cost(time.Millisecond))
	}
	fmt.Println(c.Get("report"))
	// Output: 42 true
}
