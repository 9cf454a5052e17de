package ember_test

import (
	"context"
	"math/rand/v2"
	"runtime"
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

func TestWhatDoesNotLeaveIsNotReported(t *testing.T) {
	forEach(t, map[string]any{"pointer": new(int), "map": map[int]int{}, "slice": make([]byte, 8), "channel": make(chan int)}, func(t *testing.T, value any) {
		c, removed := openRecorded[string, any](t, ember.WithMaxMemory(1<<20))
		mustSet(t, c, "k", value)
		mustSet(t, c, "k", value, ember.Tags("t"))
		_, _ = c.Replace("k", value)
		_, _, _ = c.Compute("k", func(old any, _ bool) (any, ember.Op) { return old, ember.Write })
		_, _ = c.Refresh(context.Background(), "k", func(context.Context, string) (any, error) { return value, nil })
		_, _ = c.Add("k", "refused")
		_, _ = c.Replace("missing", "refused")
		require.True(t, c.Expire("k", time.Hour))
		require.True(t, c.Persist("k"))
		require.True(t, second(c.Take("k")))
		require.NoError(t, c.Close())
		require.Empty(t, removed.take())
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

func TestEveryOwnedValueIsReportedOnce(t *testing.T) {
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		var causes [ember.Rejected + 1]atomic.Uint64
		c := open[int, *tracked](t, ember.WithPolicy(policy), ember.WithMaxEntries(20), ember.WithTTL(100*time.Millisecond),
			ember.WithRefreshAfter(10*time.Millisecond), ember.WithOnRemove(func(_ int, v *tracked, cause ember.Cause) {
				if v.reports.Add(1); v.leases.Load() != 0 {
					t.Errorf("a leased value was reported as %v", cause)
				}
				causes[cause].Add(1)
			}))
		const workers, steps = 4, 1000
		values := make([]tracked, workers*steps)
		together(workers, func(worker int) {
			random := rand.New(rand.NewPCG(uint64(policy), uint64(worker)))
			for step := range steps {
				v, key := &values[worker*steps+step], random.IntN(40)
				v.effort = lightValue + freeEffort(step%2)
				load := func(context.Context, int) (*tracked, error) { v.owned.Store(true); runtime.Gosched(); return v, nil }
				use := func(lease ember.Lease[*tracked], ok bool) {
					if ok {
						lease.Value().leases.Add(1)
						runtime.Gosched()
						assert.Zero(t, lease.Value().reports.Load())
						lease.Value().leases.Add(-1)
						lease.Release()
					}
				}
				switch op := random.IntN(100); {
				case worker == 0 && step == steps-20:
					assert.NoError(t, c.Close())
				case op < 35:
					v.owned.Store(c.Set(key, v, ember.Tags("t"), ember.TTL(time.Duration(1+random.IntN(50))*time.Millisecond)) == nil)
				case op < 45:
					replaced, _ := c.Replace(key, v)
					v.owned.Store(replaced)
				case op < 55:
					lease, err := c.AcquireOrLoad(t.Context(), key, load)
					use(lease, err == nil)
				case op < 60:
					_, _ = c.Refresh(context.Background(), key, load)
				case op < 70:
					use(c.Acquire(key))
				case op < 75:
					c.Expire(key, time.Duration(random.IntN(3))*time.Millisecond)
				case op < 80:
					c.Unlink(key)
				case op < 83:
					if taken, ok := c.Take(key); ok {
						taken.taken.Store(true)
					}
				case op == 83:
					[]func(){c.Clear, c.ClearAsync, func() { c.DeleteTag("t") }}[step%3]()
				default:
					time.Sleep(time.Millisecond)
				}
			}
		})
		synctest.Wait()
		for i := range values {
			if v := &values[i]; v.reports.Load() > 1 || (v.owned.Load() && !v.taken.Load()) != (v.reports.Load() == 1) {
				t.Fatalf("value %d, owned %t, was reported %d times", i, v.owned.Load(), v.reports.Load())
			}
		}
		assert.Equal(t, c.Stats().Evicted, causes[ember.Evicted].Load())
		for _, cause := range []ember.Cause{ember.Deleted, ember.Replaced, ember.Expired, ember.Cleared} {
			assert.NotZero(t, causes[cause].Load(), cause)
		}
	})
}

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
		_, _ = c.GetOrLoad(context.Background(), "huge", yields(-1, nil), ember.Size(departureBudget-400))
	},
}

const departureBudget = 15 << 10

// requireTenDepartures runs depart, with a listener that calls inListener for each of the ten values.
func requireTenDepartures(t *testing.T, depart func(*intCache), inListener func(*intCache), opts ...ember.Option) {
	t.Helper()
	var c *intCache
	var seen [10]atomic.Int32
	c = open[string, int](t, append(opts, ember.WithMaxMemory(departureBudget), ember.WithOnRemove(func(_ string, value int, _ ember.Cause) {
		if value >= 100 {
			seen[value-100].Add(1)
			inListener(c)
		}
	}))...)
	setRange(t, c, 100, 110, ember.TTL(5*time.Second), ember.Tags("old"), ember.Size(1000))
	_, panicked := isolated(func() { depart(c) })
	require.Nil(t, panicked)
	elapse(2 * time.Second)
	for i := range seen {
		require.EqualValues(t, 1, seen[i].Load(), "reports of value %d", i)
	}
}

func TestListenerMayCallTheCache(t *testing.T) {
	bubblePairs(t, departures, map[string]func(*intCache){
		"every method":    func(c *intCache) { callEveryMethod(c, "other") },
		"the loading key": func(c *intCache) { _, _ = c.Refresh(context.Background(), "huge", yields(-1, nil)) },
		"Close":           func(c *intCache) { _ = c.Close() },
	}, func(t *testing.T, depart, call func(*intCache)) {
		requireTenDepartures(t, depart, call)
	})
}

func TestListenerCrashLosesNoOtherReport(t *testing.T) {
	bubblePairs(t, departures, crashes, func(t *testing.T, depart func(*intCache), crash func()) {
		var log logBook
		requireTenDepartures(t, depart, func(*intCache) { crash() }, log.option())
		if _, problem := isolated(crash); problem != nil {
			assert.Contains(t, log.String(), "listener panicked")
		}
	})
}

func TestCauseNames(t *testing.T) {
	var names []string
	for _, cause := range []ember.Cause{ember.Deleted, ember.Replaced, ember.Expired, ember.Evicted, ember.Cleared, ember.Closed, ember.Rejected, 0, 99} {
		names = append(names, cause.String())
	}
	assert.Equal(t, []string{"deleted", "replaced", "expired", "evicted", "cleared", "closed", "rejected", "Cause(0)", "Cause(99)"}, names)
}
