package ember_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A freeEffort is a value that states itself as its effort.
type freeEffort int

func (e freeEffort) FreeEffort() int { return int(e) }

const (
	lightValue, heavyValue freeEffort = 64, 65

	releaseTime = time.Minute
)

// openSlowRelease returns a cache whose listener takes releaseTime, and the number of its finished calls.
func openSlowRelease[V any](t *testing.T, opts ...ember.Option) (*ember.Cache[int, V], *atomic.Int32) {
	t.Helper()
	released := new(atomic.Int32)
	return open[int, V](t, append(opts, ember.WithOnRemove(func(_ int, _ V, cause ember.Cause) {
		if cause != ember.Closed {
			time.Sleep(releaseTime)
			released.Add(1)
		}
	}))...), released
}

func timeTaken(call func()) time.Duration {
	start := time.Now()
	call()
	return time.Since(start)
}

func TestHeavyValueIsReleasedInTheBackgroundOnALazyPath(t *testing.T) {
	type cache = ember.Cache[int, freeEffort]
	type path struct {
		on     ember.LazyFree
		after  time.Duration
		remove func(*cache)
	}
	user, expire := ember.LazyFree{UserDel: true}, ember.LazyFree{Expire: true}
	bubblePairs(t, map[string]path{
		"eviction":   {ember.LazyFree{Eviction: true}, 0, func(c *cache) { _ = c.Set(2, 0, ember.NoTTL()) }},
		"expiry":     {expire, time.Second, func(c *cache) { c.Get(1) }},
		"Expire":     {expire, 0, func(c *cache) { c.Expire(1, 0) }},
		"overwrite":  {ember.LazyFree{ServerDel: true}, 0, func(c *cache) { _ = c.Set(1, 0, ember.NoTTL()) }},
		"Clear":      {ember.LazyFree{UserFlush: true}, 0, (*cache).Clear},
		"Delete":     {user, 0, func(c *cache) { c.Delete(1) }},
		"DeleteTag":  {user, 0, func(c *cache) { c.DeleteTag("t") }},
		"DeleteFunc": {user, 0, func(c *cache) { c.DeleteFunc(func(int, freeEffort) bool { return true }) }},
		"Compute": {user, 0, func(c *cache) {
			_, _, _ = c.Compute(1, func(freeEffort, bool) (freeEffort, ember.Op) { return 0, ember.Remove })
		}},
		"last lease": {user, 0, func(c *cache) { lease, _ := c.Acquire(1); c.Delete(1); lease.Release() }},
	}, map[string]freeEffort{"light": lightValue, "heavy": heavyValue}, func(t *testing.T, p path, value freeEffort) {
		others := ember.LazyFree{Eviction: !p.on.Eviction, Expire: !p.on.Expire, ServerDel: !p.on.ServerDel, UserDel: !p.on.UserDel, UserFlush: !p.on.UserFlush}
		for name, opt := range map[string]ember.Option{"default": ember.WithHz(10), "on": ember.WithLazyFree(p.on), "off": ember.WithLazyFree(others)} {
			var clock handClock
			c, released := openSlowRelease[freeEffort](t, opt, ember.WithMaxEntries(1), ember.WithClock(clock.now))
			mustSet(t, c, 1, value, ember.Tags("t"), ember.TTL(time.Second))
			clock.move(p.after)
			lazy := value == heavyValue && name != "off"
			require.Equal(t, lazy, timeTaken(func() { p.remove(c) }) == 0, name)
			require.Equal(t, lazy, c.Stats().LazyFreePending == 1, name)
			elapse(releaseTime)
			require.EqualValues(t, 1, released.Load(), name)
			require.Equal(t, lazy, c.Stats().LazyFreed == 1, name)
			require.Zero(t, c.Stats().LazyFreePendingBytes)
			require.NoError(t, c.Close())
		}
	})
}

func TestUnlinkAndClearAsyncAreLazyWithEverySwitchOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, released := openSlowRelease[freeEffort](t, ember.WithLazyFree(ember.LazyFree{}))
		mustSet(t, c, 1, heavyValue)
		mustSet(t, c, 2, lightValue)
		require.Zero(t, timeTaken(func() { c.Unlink(1); c.ClearAsync() }))
		elapse(releaseTime)
		require.EqualValues(t, 1, released.Load(), "one goroutine does the work")
		require.NoError(t, c.Close())
		require.EqualValues(t, 2, released.Load())
	})
}

func TestEffortCountsAllocationsNotBytes(t *testing.T) {
	onHeapOnly(t)
	pointers := func(n int) []*[4]int64 {
		list := make([]*[4]int64, n)
		for i := range list {
			list[i] = new([4]int64)
		}
		return list
	}
	type row struct {
		value any
		lazy  bool
	}
	bubbleEach(t, map[string]row{
		"a large buffer":        {make([]byte, 1<<20), false},
		"a few objects":         {pointers(10), false},
		"many objects":          {pointers(100), true},
		"a stated effort":       {heavyValue, true},
		"a nil that has method": {(*freeEffort)(nil), false},
	}, func(t *testing.T, r row) {
		c, _ := openSlowRelease[any](t)
		mustSet(t, c, 1, r.value)
		require.True(t, c.Expire(1, time.Hour))
		assert.Equal(t, r.lazy, timeTaken(func() { c.Unlink(1) }) == 0)
		elapse(releaseTime)
	})
}

func TestClearOfManyValuesIsLazy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, released := openSlowRelease[int](t, ember.WithMaxMemory(1<<20))
		for i := range 100 {
			mustSet(t, c, i, i, ember.Size(1000))
		}
		require.Zero(t, timeTaken(c.Clear))
		stats := c.Stats()
		assert.Zero(t, stats.UsedBytes, "values that await release are outside the budget")
		assert.EqualValues(t, 100, stats.LazyFreePending)
		assert.Greater(t, stats.LazyFreePendingBytes, int64(100*1000))
		require.NoError(t, c.Close())
		require.EqualValues(t, 100, released.Load())
	})
}

func TestFullQueueMakesTheCallerDoTheWork(t *testing.T) {
	type row struct {
		budget, size int64
		most         int
	}
	bubbleEach(t, map[string]row{
		"by count":            {0, 0, 2000},
		"by bytes":            {1 << 40, 16 << 20, 8},
		"by the cache's size": {1 << 20, 256 << 10, 8},
	}, func(t *testing.T, r row) {
		c, released := openSlowRelease[freeEffort](t, ember.WithMaxMemory(r.budget))
		removed := 0
		for start := time.Now(); time.Since(start) == 0 && removed <= r.most; removed++ {
			mustSet(t, c, 1, heavyValue, ember.Size(r.size))
			c.Unlink(1)
		}
		assert.Greater(t, removed, 2)
		assert.LessOrEqual(t, removed, r.most)
		require.NoError(t, c.Close())
		require.EqualValues(t, removed, released.Load())
	})
}

// A tracked value records what became of it.
type tracked struct {
	effort       freeEffort
	owned, taken atomic.Bool
	leases       atomic.Int32
	reports      atomic.Int32
}

func (v *tracked) FreeEffort() int { return int(v.effort) }

// departures make ten values of 1000 bytes, with a TTL and the tag "old", leave a cache of departureBudget.
var departures = map[string]func(c *intCache){
	"eviction":   func(c *intCache) { _ = c.Set("huge", -1, ember.Size(departureBudget-400)) },
	"Configure":  func(c *intCache) { _ = c.Configure(ember.WithMaxMemory(500)) },
	"expiry":     func(*intCache) { time.Sleep(5 * time.Second) },
	"DeleteTag":  func(c *intCache) { c.DeleteTag("old") },
	"Clear":      (*intCache).Clear,
	"ClearAsync": (*intCache).ClearAsync,
	"Close":      func(c *intCache) { _ = c.Close() },
	"load": func(c *intCache) {
		for range 2 { // so large a value is stored only when it is asked for again
			_, _ = c.GetOrLoad(context.Background(), "huge", yields(-1, nil), ember.Size(departureBudget-400))
		}
	},
}

const departureBudget = 15 << 10
