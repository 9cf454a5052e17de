package main

// The time that each policy spends on misses. The traces have no costs, so each key is given one by a seeded draw.

import (
	"container/heap"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ember/ember"
)

const medianCost = 5 * time.Millisecond

// A costModel makes costs log-normal, with one sigma between keys and another between timings of the same key.
type costModel struct {
	name                  string
	keySigma, timingSigma float64
}

var costModels = []costModel{{"log-normal", 1.5, 0}, {"equal", 0, 0.3}}

// costsOf returns what each request would cost if it missed.
func (m costModel) costsOf(trace []request) []time.Duration {
	random := rand.New(rand.NewPCG(1, 2))
	byKey, costs := map[int]float64{}, make([]time.Duration, len(trace))
	for i, r := range trace {
		draw, seen := byKey[r.key]
		if !seen {
			draw = random.NormFloat64()
			byKey[r.key] = draw
		}
		costs[i] = time.Duration(float64(medianCost) * math.Exp(m.keySigma*draw+m.timingSigma*random.NormFloat64()))
	}
	return costs
}

// timeOnMisses replays a trace through c, whose values are their costs, and closes it.
func timeOnMisses(c *cache[int, time.Duration], trace []request, costs []time.Duration) (seconds float64) {
	defer c.close()
	for i, r := range trace {
		if _, ok := c.get(r.key); !ok {
			seconds += costs[i].Seconds()
			c.set(r.key, costs[i])
		}
	}
	return seconds
}

func emberWithCosts(policy ember.Policy, s setup[time.Duration]) *cache[int, time.Duration] {
	s.options = []ember.Option{ember.WithPolicy(policy), ember.WithSeed(1)}
	raw := newEmber[int](s)
	c := adaptEmber(raw)
	c.set = func(key int, cost time.Duration) { check(raw.Set(key, cost, ember.Cost(cost))) }
	return c
}

func measureCosts(set *settings, r *report) error {
	const title = "Time on misses in percent of Adaptive's"
	overall := r.table("mean", title+", mean of the cells", "Costs", 1)
	byCell := r.table("cells", title, "Costs, trace, capacity", 1)
	means := means{}
	return eachCell(set, func(c traceCell, trace []request, _ int) {
		s := setup[time.Duration]{entries: c.capacity, replay: true}
		for _, model := range costModels {
			log.Printf("costs: %s, %s, %d", model.name, c.trace, c.capacity)
			costs := model.costsOf(trace)
			adaptive := timeOnMisses(emberWithCosts(ember.Adaptive, s), trace, costs)
			record := func(column string, rival *cache[int, time.Duration]) {
				percent := 100 * timeOnMisses(rival, trace, costs) / adaptive
				byCell.set(fmt.Sprintf("%s, %s, %d", model.name, c.trace, c.capacity), column, percent)
				means.add(overall, model.name, column, percent)
			}
			record("AdaptiveCost", emberWithCosts(ember.AdaptiveCost, s))
			record("GDSF", openGDSF(c.capacity))
			if slices.Contains(set.peers, otterPeer) {
				record(string(otterPeer), open[int](otterPeer, s))
			}
		}
	})
}

// openGDSF returns an exact Greedy-Dual-Size-Frequency cache of entries of one size. An entry's priority is its uses
// times its cost, plus the priority of the last victim before its last use. The lowest goes first.
func openGDSF(capacity int) *cache[int, time.Duration] {
	var queue gdsfQueue
	var lastVictim float64
	byKey := map[int]*gdsfEntry{}
	get := func(key int) (time.Duration, bool) {
		e := byKey[key]
		if e == nil {
			return 0, false
		}
		e.uses++
		e.priority = lastVictim + e.uses*e.cost.Seconds()
		heap.Fix(&queue, e.index)
		return e.cost, true
	}
	set := func(key int, cost time.Duration) {
		if len(queue) == capacity {
			victim := heap.Pop(&queue).(*gdsfEntry)
			lastVictim = victim.priority
			delete(byKey, victim.key)
		}
		byKey[key] = &gdsfEntry{key: key, cost: cost, uses: 1, priority: lastVictim + cost.Seconds()}
		heap.Push(&queue, byKey[key])
	}
	return &cache[int, time.Duration]{get: get, set: set, settle: nothing, close: nothing}
}

type gdsfEntry struct {
	key, index     int
	cost           time.Duration
	uses, priority float64
}

// A gdsfQueue is a heap.Interface.
type gdsfQueue []*gdsfEntry

func (q *gdsfQueue) Len() int { return len(*q) }

func (q *gdsfQueue) Less(i, j int) bool { return (*q)[i].priority < (*q)[j].priority }

func (q *gdsfQueue) Swap(i, j int) {
	entries := *q
	entries[i], entries[j] = entries[j], entries[i]
	entries[i].index, entries[j].index = i, j
}

func (q *gdsfQueue) Push(entry any) {
	e := entry.(*gdsfEntry)
	e.index = len(*q)
	*q = append(*q, e)
}

func (q *gdsfQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
