package ember_test

import (
	"maps"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// slowEviction makes each removal take a bubble's time, so that slices of work end.
var slowEviction = ember.WithOnRemove(func(_ string, _ int, cause ember.Cause) {
	if cause == ember.Evicted {
		time.Sleep(10 * time.Microsecond)
	}
})

func TestLoweredLimitIsWorkedOffInSlices(t *testing.T) {
	const keys = 2000
	limits := map[string]ember.Option{"entries": ember.WithMaxEntries(100), "bytes": ember.WithMaxMemory(100 << 10)}
	bubblePairs(t, evictingPolicies, limits, func(t *testing.T, policy ember.Policy, lower ember.Option) {
		c := open[string, int](t, slowEviction, ember.WithPolicy(policy), ember.WithTTL(time.Hour), ember.WithMaxMemory(4<<20))
		setRange(t, c, 0, keys, ember.Size(900))
		require.Less(t, timeTaken(func() { require.NoError(t, c.Configure(lower)) }), time.Millisecond)
		for i := range 10 {
			synctest.Wait()
			before := c.Stats()
			require.Greater(t, before.Entries, keys/2)
			require.Less(t, timeTaken(func() { mustSet(t, c, "new"+strconv.Itoa(i), i, ember.Size(900)) }), 100*time.Microsecond)
			require.LessOrEqual(t, c.Len(), before.Entries, "a write added to a cache above its limit")
		}
		require.Positive(t, c.Stats().OverLimitTime)
		elapse(time.Second)
		stats := c.Stats()
		assert.GreaterOrEqual(t, stats.Entries, 85)
		if stats.MaxEntries != 0 { // how many fit in bytes depends on the hash, through the tables
			assert.LessOrEqual(t, stats.Entries, stats.MaxEntries)
		}
		assert.LessOrEqual(t, stats.UsedBytes, stats.MaxMemory)
		assert.Zero(t, stats.OverLimitTime)
		assert.InDelta(t, 20*time.Millisecond, stats.TotalOverLimitTime, float64(5*time.Millisecond))
	})
}

func TestFullTenacityLowersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, slowEviction)
		setRange(t, c, 0, 1000)
		require.NoError(t, c.Configure(ember.WithMaxEntries(10), ember.WithEvictionTenacity(100)))
		require.Equal(t, 10, c.Len())
	})
}

func TestLoweredBudgetDoesNotEvictToPayForOldTables(t *testing.T) {
	const budget, keys = 64 << 10, 20_000
	policies := map[string]ember.Policy{"adaptive": ember.Adaptive, "allkeys-lru": ember.AllKeysLRU, "volatile-random": ember.VolatileRandom}
	bubbleEach(t, policies, func(t *testing.T, policy ember.Policy) {
		c := open[int, int](t, ember.WithPolicy(policy), ember.WithTTL(time.Hour))
		native := open[int, int](t, ember.WithPolicy(policy), ember.WithTTL(time.Hour), ember.WithMaxMemory(budget))
		for i := range keys {
			mustSet(t, c, i, i)
			mustSet(t, native, i%(keys/5), i)
		}
		require.Greater(t, c.Stats().TableBytes, int64(2*budget))
		require.NoError(t, c.Configure(ember.WithMaxMemory(budget)))
		elapse(time.Second)
		assert.LessOrEqual(t, c.Stats().UsedBytes, int64(budget))
		assert.Greater(t, c.Len(), native.Len()*7/10)
	})
}

func TestLoweredLimitWithNothingToEvict(t *testing.T) {
	bubbleEach(t, refusingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy))
		setRange(t, c, 0, 20)
		require.NoError(t, c.Configure(ember.WithMaxEntries(10)))
		elapse(time.Second)
		require.Equal(t, 20, c.Len())
		require.Equal(t, time.Second, c.Stats().OverLimitTime)
		require.ErrorIs(t, c.Set("new", 1), ember.ErrOutOfMemory)
		mustSet(t, c, "0", 1)

		require.NoError(t, c.Configure(ember.WithPolicy(ember.AllKeysLRU)))
		elapse(time.Second)
		require.Equal(t, 10, c.Len())
	})
}

func TestRaisedLimitIsUsable(t *testing.T) {
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(2), ember.WithMaxMemory(1<<10))
		require.NoError(t, c.Configure(ember.WithMaxEntries(500), ember.WithMaxMemory(1<<20)))
		setRange(t, c, 0, 500)
		require.NoError(t, c.Configure(ember.WithMaxEntries(0), ember.WithMaxMemory(0)))
		setRange(t, c, 500, 600, ember.Size(1<<20))
		stats := c.Stats()
		require.Equal(t, 600, stats.Entries)
		require.Zero(t, stats.MaxEntries)
		require.Zero(t, stats.MaxMemory)
	})
}

func TestFirstByteBudgetMeasuresWhatIsStored(t *testing.T) {
	onHeapOnly(t)
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[int, []byte](t, ember.WithPolicy(ember.AllKeysLFU), ember.WithSeed(1))
		for i := range 100 {
			mustSet(t, c, i, make([]byte, 1024), [...]ember.SetOption{{}, ember.TTL(time.Hour), ember.IdleTimeout(time.Hour), ember.Tags("t")}[i%4])
		}
		elapse(time.Second)
		lease, _ := c.Acquire(0)
		var before [100]ember.Info
		for i := range before {
			before[i] = mustInspect(t, c, i)
		}
		require.NoError(t, c.Configure(ember.WithMaxMemory(1<<20)))
		for i, want := range before {
			got := mustInspect(t, c, i)
			require.InDelta(t, want.Size+1024, got.Size, 64)
			want.Size = got.Size
			require.Equal(t, want, got)
		}
		c.Delete(0)
		require.Empty(t, removed.take())
		lease.Release()
		require.Len(t, removed.take(), 1)

		require.NoError(t, c.Configure(ember.WithMaxMemory(0)))
		mustSet(t, c, 0, make([]byte, 32<<10))
		require.NoError(t, c.Configure(ember.WithMaxMemory(64<<10)))
		elapse(time.Second)
		held := 0
		for _, value := range c.All() {
			held += len(value)
		}
		require.InDelta(t, 44<<10, held, 20<<10)
	})
}

func TestFirstByteBudgetMissesNoConcurrentWrite(t *testing.T) {
	for range 20 {
		c := open[int, []byte](t)
		var writes atomic.Int32
		together(3, func(worker int) {
			for i := range 100 {
				if assert.NoError(t, c.Set(worker*50+i, make([]byte, 1024))); writes.Add(1) == 100 {
					assert.NoError(t, c.Configure(ember.WithMaxMemory(1<<20)))
				}
			}
		})
		require.Greater(t, c.Stats().EntryBytes, int64(200*1024))
	}
}

func TestFirstByteBudgetIsRefusedForAnUnmeasurableValue(t *testing.T) {
	onHeapOnly(t)
	c := open[string, *unmeasurableValue](t)
	value := &unmeasurableValue{Items: map[string]int{"a": 1}}
	mustSet(t, c, "k", value)
	err := c.Configure(ember.WithMaxMemory(1<<20), ember.WithPolicy(ember.NoEviction))
	require.ErrorIs(t, err, ember.ErrUnmeasurable)
	require.ErrorContains(t, err, "WithMaxMemory")
	require.Zero(t, c.Stats().MaxMemory)
	require.Equal(t, ember.Adaptive, c.Stats().Policy)
	requireValue(t, c, "k", value)
	mustSet(t, c, "other", value)
}

func TestPolicySwitchKeepsEntriesAndLimits(t *testing.T) {
	bubblePairs(t, everyPolicy, evictingPolicies, func(t *testing.T, from, to ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(from), ember.WithMaxEntries(30), ember.WithTTL(time.Hour))
		for i := range 60 {
			_ = c.Set(strconv.Itoa(i), i) // NoEviction refuses the later ones
		}
		before := maps.Collect(c.All())
		require.NoError(t, c.Configure(ember.WithPolicy(to)))
		require.Equal(t, to, c.Stats().Policy)
		require.Equal(t, before, maps.Collect(c.All()))
		setRange(t, c, 60, 120)
		require.Equal(t, 30, c.Len())
	})
}

func TestPolicySwitchDoesNotMisreadOldFields(t *testing.T) {
	const keys, hot = 400, 40
	formats := map[string]ember.Policy{"adaptive": ember.Adaptive, "allkeys-lru": ember.AllKeysLRU, "allkeys-lfu": ember.AllKeysLFU}
	bubblePairs(t, formats, formats, func(t *testing.T, from, to ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(from), ember.WithMaxEntries(keys), ember.WithSeed(1))
		setRange(t, c, 0, keys)
		require.NoError(t, c.Configure(ember.WithPolicy(to)))
		for key := range c.All() {
			info := mustInspect(t, c, key)
			require.Less(t, info.Idle, time.Second)
			require.LessOrEqual(t, info.Frequency, 5)
		}
		hits := 0
		for round := range 10 {
			elapse(2 * time.Second)
			hits = 0
			for i := range hot {
				if second(c.Get(strconv.Itoa(i))) {
					hits++
				}
			}
			setRange(t, c, keys+round*hot, keys+round*hot+hot)
		}
		require.GreaterOrEqual(t, hits, hot*9/10, "keys in use since the switch are kept")
	})
}

func TestNewTimesApplyToLaterWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithTTL(time.Hour))
		mustSet(t, c, "before", 1)
		require.NoError(t, c.Configure(ember.WithTTL(time.Minute)))
		mustSet(t, c, "after", 1)
		assert.Equal(t, time.Hour, mustInspect(t, c, "before").TTL)
		assert.Equal(t, time.Minute, mustInspect(t, c, "after").TTL)
	})
}

func TestConcurrentConfiguresLoseNoOption(t *testing.T) {
	c := open[string, int](t)
	together(3, func(worker int) {
		for i := 1; i <= 200; i++ {
			opts := [...]ember.Option{ember.WithMaxEntries(i), ember.WithMaxMemory(int64(1-i%2) << 20), ember.WithPolicy(ember.Policy(i % 3))}
			assert.NoError(t, c.Configure(opts[worker]))
			assert.NoError(t, c.Set(strconv.Itoa(i), i))
		}
	})
	stats := c.Stats()
	assert.Equal(t, []any{200, int64(1 << 20), ember.AllKeysLFU}, []any{stats.MaxEntries, stats.MaxMemory, stats.Policy})
}

func TestOtherChangesDoNotRestartMeasuring(t *testing.T) {
	const keys = 50
	var c *intCache
	measured := 0
	c = open[string, int](t, ember.WithSizer(func(string, int) int64 {
		measured++
		require.NoError(t, c.Configure(ember.WithSamples(3)))
		return 1000
	}))
	setRange(t, c, 0, keys)
	require.NoError(t, c.Configure(ember.WithMaxMemory(1<<20)))
	require.Equal(t, keys, measured)
	require.Greater(t, c.Stats().EntryBytes, int64(keys*1000))
}
