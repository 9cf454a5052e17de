package main

import (
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// bestHits tries every choice that a cache could make. Keys are below 8, so a byte holds the contents.
func bestHits(keys []int, capacity int) int64 {
	var best [256]int64 // hits from here on, by contents
	for i := len(keys) - 1; i >= 0; i-- {
		later := best
		for contents := range best {
			best[contents] = 0
			available := contents | 1<<keys[i]
			for kept := available; kept > 0; kept = (kept - 1) & available {
				if bits.OnesCount(uint(kept)) <= capacity {
					best[contents] = max(best[contents], later[kept])
				}
			}
			best[contents] += int64(contents >> keys[i] & 1)
		}
	}
	return best[0]
}

func TestOptimumMatchesExhaustiveSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 60 {
		keys, f := make([]int, 50), newFuture()
		for i := range keys {
			keys[i] = random.IntN(1 + random.IntN(8))
			require.NoError(t, f.record([]request{{key: string(rune('a' + keys[i]))}}))
		}
		capacity := 1 + random.IntN(5)
		require.Equal(t, bestHits(keys, capacity), f.optimalHits(capacity), "capacity %d, keys %v", capacity, keys)
	}
}
