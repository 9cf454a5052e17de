package main

// Four caches, each with a trace and a size of value of its own, share one budget. The best fixed split is found
// from each cache's hits at every multiple of a step, since fixed caches do not affect one another.

import (
	"fmt"
	"log"
	"path/filepath"
	"slices"

	"github.com/ember/ember"
)

const (
	splitSteps  = 16
	mixRequests = 250_000 // the most that are taken from one trace
)

// A tenant is one cache's traffic.
type tenant struct {
	trace     string
	valueSize int64
}

type mix struct {
	tenants []tenant
	budget  int64
	// shifts replays the traces one after the other.
	shifts bool
}

var mixes = []mix{
	{tenants: []tenant{{"oltp", 200}, {"web07", 4000}, {"scarab", 1000}, {"orm-busy", 500}}, budget: 8 << 20},
	{tenants: []tenant{{"sprite", 8000}, {"cloudphysics", 300}, {"p3", 100}, {"multi3", 2000}}, budget: 12 << 20},
	{tenants: []tenant{{"scarab", 100}, {"orm-busy", 8000}, {"corda", 1000}, {"oltp", 2000}}, budget: 24 << 20},
	{tenants: []tenant{{"web07", 300}, {"mooncake", 200}, {"oltp", 4000}, {"sprite", 1000}}, budget: 4 << 20},
	{tenants: []tenant{{"oltp", 4000}, {"web07", 100}, {"scarab", 2000}, {"multi1", 500}}, budget: 16 << 20},
	{tenants: []tenant{{"p3", 1000}, {"web07", 1000}, {"sprite", 300}, {"oltp", 100}}, budget: 2 << 20},
	{tenants: []tenant{{"orm-busy", 2000}, {"cloudphysics", 1000}, {"scarab", 200}, {"mooncake", 4000}}, budget: 32 << 20},
	{tenants: []tenant{{"corda", 200}, {"gli", 1000}, {"loop", 4000}, {"web07", 500}}, budget: 4 << 20},
	{tenants: []tenant{{"oltp", 1000}, {"scarab", 500}}, budget: 4 << 20, shifts: true},
	{tenants: []tenant{{"web07", 2000}, {"orm-busy", 2000}}, budget: 4 << 20, shifts: true},
}

func (m mix) String() (name string) {
	for _, t := range m.tenants {
		name += fmt.Sprintf("%s (%d B), ", t.trace, t.valueSize)
	}
	return fmt.Sprintf("%sin %d MiB", name, m.budget>>20)
}

func measureShare(set *settings, r *report) error {
	steady := r.table("steady", "Hit ratio in percent, with all traces at once", "Traces", 2)
	shifting := r.table("shifting", "Hit ratio in percent, with one trace after the other", "Traces", 2)
	var gained, possible float64
	for _, m := range mixes {
		log.Printf("share: %v", m)
		var traces [][]request
		requests := 0
		for _, t := range m.tenants {
			trace, err := readTrace(filepath.Join(set.traces, t.trace+".txt.gz"), false)
			if err != nil {
				return err
			}
			traces = append(traces, trace[:min(len(trace), mixRequests)])
			requests += min(len(trace), mixRequests)
		}
		t := steady
		if m.shifts {
			t = shifting
		}
		equal, best := m.fixedHits(traces)
		shared := m.sharedHits(traces)
		t.set(m.String(), "equal split", 100*float64(equal)/float64(requests))
		t.set(m.String(), "best fixed split", 100*float64(best)/float64(requests))
		t.set(m.String(), "Budget", 100*float64(shared)/float64(requests))
		if !m.shifts {
			t.set(m.String(), "share of the way, %", 100*float64(shared-equal)/float64(best-equal))
			gained, possible = gained+float64(shared-equal)/float64(requests), possible+float64(best-equal)/float64(requests)
		}
	}
	steady.set("all, by their mean hit ratios", "share of the way, %", 100*gained/possible)
	return nil
}

func (t tenant) open(limit ember.Option) *ember.Cache[int, int] {
	return must(ember.New[int, int](limit, ember.WithSeed(1), ember.WithSizer(func(int, int) int64 { return t.valueSize })))
}

// readThrough gets each key, sets it on a miss, and returns the hits.
func readThrough(c *ember.Cache[int, int], trace []request) (hits int) {
	for _, r := range trace {
		if _, ok := c.Get(r.key); ok {
			hits++
		} else {
			check(c.Set(r.key, 0))
		}
	}
	return hits
}

func (m mix) fixedHits(traces [][]request) (equal, best int) {
	bestWith := make([]int, splitSteps+1) // the most hits that the tenants so far get from each number of steps
	for i, t := range m.tenants {
		before := slices.Clone(bestWith)
		for steps := 1; steps <= splitSteps; steps++ {
			c := t.open(ember.WithMaxMemory(m.budget * int64(steps) / splitSteps))
			hits := readThrough(c, traces[i])
			check(c.Close())
			for total := steps; total <= splitSteps; total++ {
				bestWith[total] = max(bestWith[total], before[total-steps]+hits)
			}
			if steps == splitSteps/len(m.tenants) {
				equal += hits
			}
		}
	}
	return equal, bestWith[splitSteps]
}

// sharedHits interleaves the traces so that they all end together.
func (m mix) sharedHits(traces [][]request) (hits int) {
	budget := must(ember.NewBudget(m.budget))
	var caches []*ember.Cache[int, int]
	for _, t := range m.tenants {
		c := t.open(ember.WithBudget(budget))
		defer c.Close()
		caches = append(caches, c)
	}
	turns := mixRequests / 8
	if m.shifts {
		turns = 1
	}
	for turn := range int64(turns) {
		for i, trace := range traces {
			at := func(turn int64) int64 { return int64(len(trace)) * turn / int64(turns) }
			hits += readThrough(caches[i], trace[at(turn):at(turn+1)])
		}
	}
	return hits
}
