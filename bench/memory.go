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
)

func measureMemory(set *settings, r *report) error {
	const title = "Bytes for each int-to-int entry beyond its key and value, "
	fresh := r.table("fresh", title+"freshly filled", "Entries", 1)
	churned := r.table("churned", title+"after churn", "Entries", 1)
	empty := r.table("empty", "KiB that an empty cache takes", "Limit in entries", 1)
	for _, size := range set.sizes {
		log.Printf("memory: %s entries", countText(size))
		for _, ttl := range []time.Duration{0, longTTL} {
			row := countText(size)
			if ttl > 0 {
				row += " with TTL"
			}
			for _, p := range set.peers {
				before := quietHeap()
				c := open[int](p, setup[int]{entries: size, ttl: ttl})
				if c == nil {
					continue
				}
				empty.set(row, string(p), float64(liveHeap()-before)/1024)
				c.fill(0, size, intEntry)
				fresh.set(row, string(p), overheadPerEntry(c, before, size))
				if p != xsyncPeer {
					written := (1 + entryChurn) * size
					c.fill(size, written, intEntry)
					churned.set(row, string(p), overheadPerEntry(c, before, written))
				}
				c.close()
			}
		}
	}
	return nil
}

// overheadPerEntry divides by the entries that c really holds, of the first written.
func overheadPerEntry(c *cache[int, int], heapBefore int64, written int) float64 {
	heap, held := quietHeap()-heapBefore, 0
	for i := range written {
		if _, ok := c.get(intKey(uint32(i))); ok {
			held++
		}
	}
	return float64(heap)/float64(held) - intPairBytes
}
