package ember_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestInspectDescribesAnEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, []byte](t, ember.WithMaxMemory(1<<20), ember.WithPolicy(ember.AllKeysLRU))
		deadline := time.Now().Add(time.Minute)
		mustSet(t, c, "k", make([]byte, 4096), ember.TTL(time.Minute), ember.Tags("b", "a"), ember.Tags("b"))
		elapse(10 * time.Second)
		c.Peek("k")
		for range 2 {
			info := mustInspect(t, c, "k")
			assert.WithinDuration(t, deadline, info.Deadline, 0)
			assert.Equal(t, 50*time.Second, info.TTL)
			assert.Equal(t, c.Stats().EntryBytes, info.Size)
			if !*allOffHeap {
				assert.InDelta(t, 4096+128, info.Size, 128)
			}
			assert.InDelta(t, 10*time.Second, info.Idle, float64(time.Second))
			assert.Equal(t, []string{"a", "b"}, info.Tags)
		}
		mustSet(t, c, "k", nil)
		info := mustInspect(t, c, "k")
		assert.Equal(t, ember.Info{Size: info.Size}, info)
	})
}

func TestStatsCountLookupsOnlyWhenAsked(t *testing.T) {
	c := open[string, int](t)
	mustSet(t, c, "k", 1)
	c.Get("k")
	require.Zero(t, c.Stats().Hits)
	require.Zero(t, c.Stats().HitRatio())

	require.NoError(t, c.Configure(ember.WithStats()))
	together(4, func(int) {
		for range 100 {
			c.Get("k")
			c.Peek("k")
			_, _ = c.GetOrLoad(t.Context(), "k", yields(0, errSource))
			c.Get("missing")
		}
	})
	stats := c.Stats()
	assert.EqualValues(t, 1200, stats.Hits)
	assert.EqualValues(t, 400, stats.Misses)
	assert.Equal(t, 0.75, stats.HitRatio())
}

func TestStatsCountRefusalsByCauseAndInspectIsNoLookup(t *testing.T) {
	c := open[string, int](t, ember.WithStats(), ember.WithPolicy(ember.NoEviction), ember.WithMaxEntries(1), ember.WithMaxEntrySize(1000),
		ember.WithSizer(func(_ string, size int) int64 { return int64(size) }))
	mustSet(t, c, "k", 1)
	c.Inspect("k")
	c.Inspect("missing")
	require.Zero(t, c.Stats().Hits+c.Stats().Misses)
	for _, size := range []int{1, 2000, 2000, -1, -1} {
		require.Error(t, c.Set("new", size))
	}
	require.Error(t, c.Set("new", 1, ember.TTL(0)))
	value, err := c.GetOrLoad(context.Background(), "new", yields(-1, nil))
	require.NoError(t, err)
	require.Equal(t, -1, value, "a loader's caller gets a value that cannot be measured")
	s := c.Stats()
	require.Equal(t, []uint64{1, 2, 3, 1, 7}, []uint64{s.RefusedOutOfMemory, s.RefusedTooLarge, s.RefusedUnmeasurable, s.RefusedInvalid, s.RefusedWrites})
}
