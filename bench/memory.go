package main

import (
	"log"
	"math/bits"
	"time"
)

const (
	intPairBytes = 2 * bits.UintSize / 8
	// entryChurn is how many times over a full cache's keys are replaced.
	entryChurn = 2
	// The runtime's own allocations move the heap by some KiB, so small caches are weighed in a
	// fleet of several.
	emptyFleet   = 32
	fleetEntries = 32_000
	emptyLimit   = 100_000
)

// A fleet is several caches with one setup.
type fleet struct {
	caches     []*cache[int, int]
	heapBefore int64
}

// openFleet returns false if p cannot do what s asks.
func openFleet(p peer, s setup[int], n int) (fleet, bool) {
	f := fleet{caches: make([]*cache[int, int], n), heapBefore: quietHeap()}
	for i := range f.caches {
		f.caches[i] = open[int](p, s)
	}
	return f, f.caches[0] != nil
}

func (f fleet) heap() float64 { return float64(quietHeap() - f.heapBefore) }

func (f fleet) close() {
	for _, c := range f.caches {
		c.close()
	}
}

// overheadAfter writes the entries numbered from to to-1, and divides the heap by the entries that
// the caches really hold.
func (f fleet) overheadAfter(from, to int) float64 {
	for _, c := range f.caches {
		c.fill(from, to, intEntry)
	}
	heap, held := f.heap(), 0
	for _, c := range f.caches {
		for i := range to {
			if _, ok := c.get(intKey(uint32(i))); ok {
				held++
			}
		}
	}
	return heap/float64(held) - intPairBytes
}

// withAndWithoutTTL calls measure with a fleet of each peer, and a row that tells the two apart.
func withAndWithoutTTL(peers []peer, entries, caches int, measure func(f fleet, p peer, row string)) {
	for _, variant := range []struct {
		suffix string
		ttl    time.Duration
	}{{"", 0}, {" with TTL", longTTL}} {
		for _, p := range peers {
			if f, ok := openFleet(p, setup[int]{entries: entries, ttl: variant.ttl}, caches); ok {
				measure(f, p, countText(entries)+variant.suffix)
				f.close()
			}
		}
	}
}

func measureMemory(set *settings, r *report) error {
	const title = "Bytes for each int-to-int entry beyond its key and value, "
	fresh := r.table("fresh", title+"freshly filled", "Entries", 1)
	churned := r.table("churned", title+"after churn", "Entries", 1)
	empty := r.table("empty", "KiB that an empty cache takes", "Limit in entries", 1)
	withAndWithoutTTL(set.peers, emptyLimit, emptyFleet, func(f fleet, p peer, row string) {
		empty.set(row, string(p), f.heap()/emptyFleet/1024)
	})
	for _, size := range set.sizes {
		log.Printf("memory: %s entries", countText(size))
		withAndWithoutTTL(set.peers, size, max(fleetEntries/size, 1), func(f fleet, p peer, row string) {
			fresh.set(row, string(p), f.overheadAfter(0, size))
			if p != xsyncPeer {
				churned.set(row, string(p), f.overheadAfter(size, (1+entryChurn)*size))
			}
		})
	}
	return nil
}
