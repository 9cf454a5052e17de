package adaptive

// A large value is soon evicted if nobody reads it, but by then it has pushed out everything whose room it took.
// So one that was loaded for a single caller is turned away, and stored if it is asked for again.
//
// The keys that were turned away are kept in a small table, which is made on first use and takes no lock.

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// A value is large if it would displace this many typical entries, and also 1/largeShare of all of them.
	// A smaller share is soon refilled, and costs few hits meanwhile.
	largeEntries = 8
	largeShare   = 128

	// A typical entry is worth keeping if it is hit once in this many ticks. A value that displaces n of them must be asked
	// for again n times as soon.
	typicalWait = TicksPerTurnover

	refusalSets = largeShare / 2
	refusalWays = 4
)

// refusals holds, for each key, its hash above the tick of its refusal. The newest of a set is first.
type refusals [refusalSets][refusalWays]atomic.Uint64

// A Load describes a loaded value for which the cache would have to evict.
type Load struct {
	Hash      uint32
	Began     uint32        // the tick at which it was asked for; a slow load may end many ticks later
	Displaced float64       // the share of the cache's bytes that it would evict
	Entries   int           // in the cache
	Cost      time.Duration // 0 unless costs are weighed
}

// Accepts reports whether a loaded value should be stored. It remembers a key that it refuses.
func (m *Model) Accepts(load Load, now uint32) bool {
	if load.Displaced*largeShare < 1 {
		return true
	}
	displaced := load.Displaced * float64(load.Entries)
	if load.Cost > 0 {
		displaced /= float64(m.costs.Load().weight(gradeFor(load.Cost)))
	}
	if displaced < largeEntries {
		return true
	}
	wait := uint32(typicalWait / displaced)
	if TickLength(load.Entries) >= longTick { // a long tick's end may fall between two requests that are close together
		wait = max(wait, 1)
	}
	if m.learner.Load() == nil { // until the first eviction the clock ticks with time, which says nothing about room
		wait = math.MaxInt32
	}
	if m.refusals.Load() == nil {
		m.refusals.CompareAndSwap(nil, new(refusals))
	}
	return m.refusals.Load().repeats(load, now, wait)
}

// repeats reports whether the key was refused at most wait ticks before the load began, and if not records it as refused now.
func (r *refusals) repeats(load Load, now, wait uint32) bool {
	hash := load.Hash
	set := &r[hash%refusalSets]
	for way := range set {
		refusal := set[way].Load()
		if uint32(refusal>>32) == hash && load.Began-uint32(refusal)+clockSlack <= wait+clockSlack {
			return true
		}
	}
	refusal := uint64(hash)<<32 | uint64(now)
	for way := range set {
		refusal = set[way].Swap(refusal)
	}
	return false
}
