package ember_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// Each Configure call works off a lowered limit, and so does the background.
func TestCallsThatWorkOffOneLimitEvictNoMoreThanItNeeds(t *testing.T) {
	const full, lowered = 300, 200
	c := open[string, int](t, ember.WithEvictionTenacity(100))
	for range 300 {
		require.NoError(t, c.Configure(ember.WithMaxEntries(full)))
		setRange(t, c, 0, full)
		together(4, func(int) { assert.NoError(t, c.Configure(ember.WithMaxEntries(lowered))) })
		require.Equal(t, lowered, c.Len())
	}
}

func TestWritesThatOutrunTheBackgroundDoNotEvictForEmptyBuckets(t *testing.T) {
	lru, seed := ember.WithPolicy(ember.AllKeysLRU), ember.WithSeed(1)
	// outrun fills one cache, lowers its limit, and writes to another, or the same, before any background work is done.
	outrun := func(t *testing.T, full, writer *ember.Cache[int, int], lower func() error) {
		for key := range 30_000 {
			mustSet(t, full, key, key)
		}
		elapse(time.Second)
		resume := full.PauseBackground()
		require.NoError(t, lower())
		for key := 0; key < 10_000 && full.Stats().UsedBytes > full.Stats().MaxMemory; key++ {
			mustSet(t, writer, -key-1, key)
		}
		resume()
		elapse(time.Second)
		stats := full.Stats()
		assert.InDelta(t, 1, float64(stats.UsedBytes)/float64(stats.MaxMemory), 0.2)
	}
	t.Run("its own", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := open[int, int](t, lru, seed, ember.WithMaxMemory(sharedSize), ember.WithEvictionTenacity(0), ember.WithRetryDelay(time.Second))
			outrun(t, c, c, func() error { return c.Configure(ember.WithMaxMemory(sharedSize / 8)) })
		})
	})
	t.Run("another member's", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			budget := openBudget(t)
			full := open[int, int](t, lru, seed, ember.WithBudget(budget))
			writer := sizedInts(t, lru, ember.WithBudget(budget), ember.WithMinMemory(sharedSize/8))
			outrun(t, full, writer, func() error { return budget.Resize(sharedSize / 4) })
		})
	})
}
