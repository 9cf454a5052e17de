package main

import (
	"fmt"
	"log"

	"github.com/ember/ember"
)

// budgetChurn is how many times the budget passes through a cache before its heap is read.
const budgetChurn = 10

func measureBudget(set *settings, r *report) error {
	t := r.table("heap", fmt.Sprintf("Live heap as a percentage of WithMaxMemory, after writing %d times the budget", budgetChurn), "Values", 1)
	used := r.table("used", "Stats.UsedBytes at the same moment, as a percentage of WithMaxMemory", "Values", 1)
	for _, budget := range set.budgets {
		column := fmt.Sprintf("%g MiB", float64(budget)/(1<<20))
		log.Printf("budget: %s", column)
		for _, s := range set.shapes {
			heap, accounted := churn(s, budget)
			t.set(s.name, column, 100*float64(heap)/float64(budget))
			used.set(s.name, column, 100*float64(accounted)/float64(budget))
		}
	}
	return nil
}

// churn overfills a cache, and returns the heap that closing it frees and the bytes that it counted.
// Some keys are read again, so that entries do not simply leave in the order that they came.
func churn(s shape, budget int64) (heap, accounted int64) {
	const statsEvery, rereadEvery = 16, 4
	c := s.open(ember.WithMaxMemory(budget))
	fit := 0
	for ; fit%statsEvery != 0 || c.stats().Evicted == 0; fit++ {
		c.set(fit)
	}
	for i := fit; i < budgetChurn*fit; i++ {
		if c.set(i); i%rereadEvery == 0 {
			c.get(i - vary(i, 0, fit))
		}
	}
	with, accounted := quietHeap(), c.stats().UsedBytes
	check(c.close())
	return with - quietHeap(), accounted
}
