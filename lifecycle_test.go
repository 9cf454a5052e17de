package ember_test

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestClosedCacheMissesAndRefuses(t *testing.T) {
	c, removed := openRecorded[string, int](t)
	mustSet(t, c, "k", 1, ember.Tags("t"))
	require.NoError(t, c.Close())
	removed.requireOnly(t, 1, ember.Closed)
	for name, write := range merged(creatingCalls, map[string]writingCall{"Replace": replaceWrite}) {
		assert.ErrorIs(t, write(c, "k", 2), ember.ErrClosed, name)
	}
	for name, found := range probes {
		assert.False(t, found(c, "k"), name)
	}
	assert.ErrorIs(t, c.Configure(ember.WithHz(1)), ember.ErrClosed)
	assert.NoError(t, c.Close())
	assert.Zero(t, c.Stats().UsedBytes)
	assert.Zero(t, c.Stats().Loads)
	assert.Empty(t, removed.take())
}

func TestEveryMethodRacesWithClose(t *testing.T) {
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		for round := range 8 {
			c, _ := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(2), ember.WithMaxMemory(1<<20))
			together(6, func(worker int) {
				if worker < 4 {
					callEveryMethod(c, strconv.Itoa(worker%3))
					return
				}
				for range round * 4 {
					runtime.Gosched()
				}
				assert.NoError(t, c.Close())
				assert.NoError(t, c.Close())
			})
			synctest.Wait()
			require.Zero(t, c.Len())
			require.Zero(t, c.Stats().UsedBytes)
			require.Zero(t, c.Flights())
		}
	})
}

func TestCloseWaitsForNoLoad(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openRecorded[string, int](t)
		p := call.begin(ctx, c, slowSource(7, nil).ignoringContext)
		require.Zero(t, timeTaken(func() { _ = c.Close() }))
		p.requireResult(t, 7)
		synctest.Wait()
		removed.requireOnly(t, 7, ember.Rejected)
	})
}

func TestCloseCancelsLoads(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c := open[string, int](t)
		beaten := call.begin(ctx, c, slowSource(7, nil).load)
		c.Delete("k")
		registered := call.begin(ctx, c, slowSource(7, nil).load)
		require.Zero(t, timeTaken(func() {
			_ = c.Close()
			require.ErrorIs(t, beaten.failure(), ember.ErrClosed)
			require.ErrorIs(t, registered.failure(), context.Canceled)
		}))
	})
}

func TestCloseCancelsRefreshes(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		var log logBook
		c, _ := openStale(t, log.option())
		call.begin(t.Context(), c, slowSource(2, nil).load)
		require.NoError(t, c.Close())
		synctest.Wait()
		require.EqualValues(t, 1, c.Stats().RefreshFailures)
		require.Empty(t, log.String())
	})
}

func TestCloseWaitsForTheListenerInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, released := openSlowRelease[freeEffort](t)
		mustSet(t, c, 1, lightValue, ember.TTL(time.Second))
		elapse(2 * time.Second)
		require.NoError(t, c.Close())
		require.EqualValues(t, 1, released.Load())
	})
}

// A bubble fails if a goroutine outlives it.
func TestDroppedCacheIsCollected(t *testing.T) {
	bubbleEach(t, map[string]ember.Option{"default": ember.WithHz(10), "coarse clock": ember.WithCoarseClock(10 * time.Millisecond)}, func(t *testing.T, opt ember.Option) {
		dropped := func() weak.Pointer[intCache] {
			c, err := ember.New[string, int](opt, ember.WithOnRemove(func(string, int, ember.Cause) {}))
			require.NoError(t, err)
			callEveryMethod(c, "k")
			setRange(t, c, 0, 100, ember.TTL(time.Hour), ember.Tags("t"))
			return weak.Make(c)
		}()
		elapse(time.Second)
		runtime.GC()
		require.Nil(t, dropped.Value())
		elapse(oneYear) // this would take hours if a timer were still running
	})
}

func TestIdleCacheStopsItsTimer(t *testing.T) {
	bubblePairs(t, everyPolicy, map[string]func(*intCache){
		"unused":         func(*intCache) {},
		"used":           func(c *intCache) { callEveryMethod(c, "k") },
		"after eviction": func(c *intCache) { floodIgnoringRefusals(c) },
		"after expiry":   func(c *intCache) { floodIgnoringRefusals(c, ember.TTL(time.Second)) },
	}, func(t *testing.T, policy ember.Policy, use func(*intCache)) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(8<<10))
		use(c)
		elapse(5 * time.Second)
		require.False(t, c.BackgroundIsAwake())
	})
}

func floodIgnoringRefusals(c *intCache, opts ...ember.SetOption) {
	for i := range 300 {
		_ = c.Set(strconv.Itoa(i), i, opts...)
	}
}

func TestDistantDeadlinesCostLittleBackgroundWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int64
		c := open[string, int](t, ember.WithClock(func() time.Time { readings.Add(1); return time.Now() }))
		setRange(t, c, 0, 10_000, ember.TTL(time.Hour))
		readings.Store(0)
		elapse(time.Second)
		require.Less(t, readings.Load(), int64(10*20), "each of ten ticks takes a few rounds, and each round reads the clock")
	})
}

// hookedValue runs its hook whenever the cache asks it something.
type hookedValue struct{ hook func() }

func (v hookedValue) CacheSize() int64 { v.hook(); return 100 }
func (v hookedValue) FreeEffort() int  { v.hook(); return 1 }

// Each of the calls that the cache makes to its user's code crashes in turn.
func TestCrashInAnyCallbackLeavesTheCacheSound(t *testing.T) {
	policies := map[string]ember.Policy{"adaptive": ember.Adaptive, "allkeys-lfu": ember.AllKeysLFU, "noeviction": ember.NoEviction}
	bubblePairs(t, policies, crashes, func(t *testing.T, policy ember.Policy, crash func()) {
		for fatal, ended := int32(1), false; !ended; fatal++ {
			var countdown atomic.Int32
			var clock handClock
			hook := func() {
				if countdown.Add(-1) == 0 {
					crash()
				}
			}
			c := open[int, hookedValue](t, ember.WithPolicy(policy), ember.WithMaxEntries(2), ember.WithMaxMemory(1<<20), ember.WithTTL(time.Second),
				ember.WithClock(func() time.Time { hook(); return clock.now() }), ember.WithOnRemove(func(int, hookedValue, ember.Cause) { hook() }))
			value := hookedValue{hook}
			load := func(context.Context, int) (hookedValue, error) { hook(); return value, nil }
			countdown.Store(fatal)
			isolated(func() {
				_ = c.Set(1, value, ember.Tags("t"))
				_, _, _ = c.Compute(1, func(hookedValue, bool) (hookedValue, ember.Op) { hook(); return value, ember.Write })
				_, _ = c.GetOrLoad(context.Background(), 2, load, ember.IdleTimeout(time.Second))
				_, _ = c.GetOrLoadMany(context.Background(), []int{3, 4}, func(context.Context, []int) (map[int]hookedValue, error) {
					hook()
					return map[int]hookedValue{3: value}, nil
				})
				c.Get(3)
				c.Expire(3, time.Second)
				clock.move(time.Second)
				_ = c.Set(3, value)
				_ = c.Set(5, value, ember.Tags("t"))
				c.DeleteFunc(func(key int, _ hookedValue) bool { hook(); return key == 3 })
				c.DeleteTag("t")
				c.Clear()
			})
			synctest.Wait()
			ended = countdown.Swap(0) > 0
			require.NoError(t, c.CheckInvariants(), "after a crash in call %d", fatal)
			require.Zero(t, c.Flights(), "after a crash in call %d", fatal)
			require.NoError(t, c.Close())
		}
	})
}

func TestSizerAndClockMayCallTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared atomic.Pointer[intCache]
		var inside atomic.Bool
		var bySizer, byClock atomic.Int32
		reenter := func(calls *atomic.Int32) {
			if c := shared.Load(); c != nil && !inside.Swap(true) {
				calls.Add(1)
				c.Stats() // takes every shard's lock
				_, _ = c.Add("inner", 1, ember.Tags("t"))
				inside.Store(false)
			}
		}
		c := open[string, int](t, ember.WithMaxMemory(1<<20), ember.WithMaxEntries(3), ember.WithTTL(time.Second),
			ember.WithSizer(func(string, int) int64 { reenter(&bySizer); return 1 }),
			ember.WithClock(func() time.Time { reenter(&byClock); return time.Now() }))
		shared.Store(c)
		callEveryMethod(c, "k")
		setRange(t, c, 0, 20)
		elapse(2 * time.Second)
		shared.Store(nil)
		require.Positive(t, bySizer.Load())
		require.Positive(t, byClock.Load())
		require.Subset(t, []string{"inner"}, scanAll(c, 10))
	})
}
