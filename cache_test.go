package ember_test

import (
	"context"
	"maps"
	"math"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestWriteIsVisibleAtOnce(t *testing.T) {
	bubblePairs(t, everyPolicy, creatingCalls, func(t *testing.T, policy ember.Policy, write writingCall) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(60), ember.WithMaxMemory(1<<20))
		together(3, func(worker int) {
			for i := worker * 20; i < worker*20+20; i++ {
				key := strconv.Itoa(i)
				err := write(c, key, i)
				if got, ok := c.Get(key); err != nil || !ok || got != i {
					t.Errorf("wrote %d with error %v, then read %d, %t", i, err, got, ok)
				}
			}
		})
		require.Equal(t, 60, c.Len())
	})
}

func TestWriteToFullCacheIsVisibleAtOnce(t *testing.T) {
	forEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[int, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(10), ember.WithTTL(time.Hour))
		for i := range 300 {
			mustSet(t, c, i, i)
			requireValue(t, c, i, i)
		}
	})
}

func TestEveryMethodFindsAStoredKey(t *testing.T) {
	forEach(t, probes, func(t *testing.T, found probe) {
		c := open[string, int](t)
		mustSet(t, c, "k", 1)
		assert.False(t, found(c, "other"))
		assert.True(t, found(c, "k"))
	})
}

func TestRemovalAfterWriteIsFinal(t *testing.T) {
	for name, call := range removingCalls {
		t.Run(name, func(t *testing.T) {
			bubbleEach(t, creatingCalls, func(t *testing.T, write writingCall) {
				c, removed := openRecorded[string, int](t)
				require.NoError(t, write(c, "k", 1, ember.Tags("t")))
				call.remove(c, "k")
				requireMissing(t, c, "k")
				require.Zero(t, c.Len())
				elapse(time.Minute)
				requireMissing(t, c, "k")
				removed.requireOnly(t, 1, call.cause)
			})
		})
	}
}

func TestWriteAfterClearAsyncSurvives(t *testing.T) {
	bubbleEach(t, creatingCalls, func(t *testing.T, write writingCall) {
		gate := make(chan struct{})
		c := open[string, int](t, ember.WithOnRemove(func(string, int, ember.Cause) { <-gate }))
		setRange(t, c, 0, 100, ember.Tags("t"))
		c.ClearAsync()
		assert.NoError(t, write(c, "7", 70, ember.Tags("t")))
		close(gate)
		elapse(time.Second)
		require.Equal(t, map[string]int{"7": 70}, maps.Collect(c.All()))
		require.Equal(t, 1, c.DeleteTag("t"))
	})
}

func TestCollidingKeysKeepTheirOwnValues(t *testing.T) {
	bubbleEach(t, creatingCalls, func(t *testing.T, write writingCall) {
		c := open[string, int](t)
		c.CollideAllHashes()
		want := map[string]int{}
		for i := range 60 {
			key := strconv.Itoa(i)
			require.NoError(t, write(c, key, i, ember.Tags("mod"+strconv.Itoa(i%3)), ember.TTL(time.Duration(1+i%2)*time.Second)))
			if i%3 != 0 && i%2 != 0 && i != 1 {
				want[key] = i
			}
		}
		require.Equal(t, 20, c.DeleteTag("mod0"))
		require.True(t, c.Delete("1"))
		elapse(1500 * time.Millisecond)
		require.Equal(t, want, maps.Collect(c.All()))
		require.Len(t, scanAll(c, 3), len(want))
	})
	forEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(20), ember.WithTTL(time.Hour))
		c.CollideAllHashes()
		setRange(t, c, 0, 200)
		require.Equal(t, 20, c.Len())
		for key, value := range c.All() {
			require.Equal(t, key, strconv.Itoa(value))
		}
	})
}

// anyKeyWrites are the methods that create a key, on a cache that takes any.
func anyKeyWrites(c *ember.Cache[any, int], key any) map[string]func() error {
	ctx, load := context.Background(), func(context.Context, any) (int, error) { return 1, nil }
	return map[string]func() error{
		"Set":           func() error { return c.Set(key, 1, ember.Tags("t")) },
		"Add":           func() error { _, err := c.Add(key, 1); return err },
		"Incr":          func() error { _, err := ember.Incr(c, key, 1); return err },
		"GetOrLoad":     func() error { _, err := c.GetOrLoad(ctx, key, load); return err },
		"AcquireOrLoad": func() error { _, err := c.AcquireOrLoad(ctx, key, load); return err },
		"Refresh":       func() error { _, err := c.Refresh(ctx, key, load); return err },
		"GetOrLoadMany": func() error {
			_, err := c.GetOrLoadMany(ctx, []any{"missing", key}, func(context.Context, []any) (map[any]int, error) { return nil, nil })
			return err
		},
	}
}

func TestNaNKeysAreRefused(t *testing.T) {
	nan := math.NaN()
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c := open[any, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(1), ember.WithTTL(time.Hour))
		mustSet[any](t, c, "kept", 1)
		for _, key := range []any{nan, float32(nan), complex(0, nan), [2]float64{1, nan}, struct{ inner any }{nan}} {
			for name, write := range anyKeyWrites(c, key) {
				require.ErrorIs(t, write(), ember.ErrInvalidKey, "%s of %v", name, key)
			}
			requireMissing(t, c, key)
			require.False(t, c.Delete(key))
		}
		require.Equal(t, map[any]int{"kept": 1}, maps.Collect(c.All()))
		require.Zero(t, c.Flights())
	})
}

func TestFloatKeysCompareAsInAMap(t *testing.T) {
	forEach(t, map[string][]ember.Option{"random": nil, "seeded": {ember.WithSeed(1)}}, func(t *testing.T, opts []ember.Option) {
		c := open[float64, int](t, opts...)
		mustSet(t, c, 0, 1)
		requireValue(t, c, math.Copysign(0, -1), 1)
		require.ErrorIs(t, c.Set(math.NaN(), 1), ember.ErrInvalidKey)
	})
}

func TestUnhashableKeyPanicsAndHoldsNothing(t *testing.T) {
	c := open[any, int](t, ember.WithMaxEntries(2))
	var key any = []int{1}
	for name, write := range anyKeyWrites(c, key) {
		assert.Panics(t, func() { _ = write() }, name)
	}
	assert.Panics(t, func() { c.Get(key) })
	assert.Panics(t, func() { c.Delete(key) })
	assert.Panics(t, func() { c.Expire(key, time.Second) })
	assert.Zero(t, c.Flights())
	for i := range 100 {
		mustSet[any](t, c, i, i)
	}
	assert.Equal(t, 2, c.Len())
}

func TestZeroKeysAndValuesAreOrdinary(t *testing.T) {
	pointers := open[any, *int](t, ember.WithMaxMemory(1<<20))
	mustSet[any](t, pointers, nil, nil)
	requireValue[any](t, pointers, nil, nil)

	empty := open[struct{}, struct{}](t, ember.WithMaxMemory(1<<20), ember.WithTTL(time.Hour))
	mustSet(t, empty, struct{}{}, struct{}{})
	requireValue(t, empty, struct{}{}, struct{}{})

	interfaces, removed := openRecorded[string, error](t, ember.WithMaxMemory(1<<20))
	mustSet(t, interfaces, "", nil)
	mustSet(t, interfaces, "", errSource)
	removed.requireOnly(t, nil, ember.Replaced)
	mustSet(t, interfaces, "", nil)
	removed.requireOnly(t, errSource, ember.Replaced)
}

func TestReadsAllocateNothing(t *testing.T) {
	onHeapOnly(t)
	configurations := map[string][]ember.Option{
		"idle":     {ember.WithIdleTimeout(time.Hour)},
		"refresh":  {ember.WithRefreshAfter(time.Hour)},
		"listener": {ember.WithOnRemove(func(string, int, ember.Cause) {}), ember.WithStats()},
		"seeded":   {ember.WithSeed(1), ember.WithPolicy(ember.AllKeysLFU)},
		"clock":    {ember.WithClock(time.Now), ember.WithTTL(time.Hour)},
		"plain":    nil,
	}
	for name, policy := range everyPolicy {
		configurations[name] = []ember.Option{ember.WithPolicy(policy), ember.WithMaxMemory(1 << 20), ember.WithTTL(time.Hour)}
	}
	bubbleEach(t, configurations, func(t *testing.T, opts []ember.Option) {
		c, ctx, load := open[string, int](t, opts...), t.Context(), yields(0, errSource)
		loadResult := func(context.Context, string) (ember.Result[int], error) { return ember.Result[int]{}, errSource }
		mustSet(t, c, "k", 1)
		mustSet(t, c, "tagged", 1, ember.Tags("t"))
		for name, read := range map[string]func(key string){
			"Get":             func(key string) { c.Get(key) },
			"miss":            func(string) { c.Get("missing") },
			"Peek":            func(key string) { c.Peek(key) },
			"GetOrLoad":       func(key string) { _, _ = c.GetOrLoad(ctx, key, load) },
			"GetOrLoadResult": func(key string) { _, _ = c.GetOrLoadResult(ctx, key, loadResult) },
			"GetOrLoad with options": func(key string) {
				_, _ = c.GetOrLoad(ctx, key, load, ember.TTL(time.Hour), ember.Tags("t", key), ember.Size(8), ember.IdleTimeout(time.Hour))
			},
			"GetOrLoad with a deadline": func(key string) { _, _ = c.GetOrLoad(ctx, key, load, ember.ExpireAt(time.Now())) },
		} {
			assert.Zero(t, testing.AllocsPerRun(50, func() { read("k"); read("tagged") }), name)
		}
		require.Zero(t, c.Stats().Loads)
	})
}

func TestOverwriteAllocatesOnlyItsEntry(t *testing.T) {
	onHeapOnly(t)
	c := open[int, int](t, ember.WithMaxMemory(1<<20))
	assert.Equal(t, 1.0, testing.AllocsPerRun(100, func() { _ = c.Set(1, 1, ember.TTL(time.Hour), ember.Size(8)) }))
}

func TestEmptyCacheIsSmall(t *testing.T) {
	forEach(t, map[string][]ember.Option{
		"unbounded": nil,
		"entries":   {ember.WithMaxEntries(1 << 24)},
		"bytes":     {ember.WithMaxMemory(1 << 40), ember.WithTTL(time.Hour)},
		"stats":     {ember.WithStats()},
	}, func(t *testing.T, opts []ember.Option) {
		caches := make([]*intCache, 100)
		before := heapInUse()
		for i := range caches {
			caches[i], _ = ember.New[string, int](opts...)
		}
		assert.Less(t, (heapInUse()-before)/int64(len(caches)), int64(16<<10))
		assert.Zero(t, caches[0].Stats().UsedBytes)
	})
}

func TestSeedMakesARunReproducible(t *testing.T) {
	bubbleEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		survivors := func(seed uint64) []string {
			c := open[string, int](t, ember.WithPolicy(policy), ember.WithSeed(seed), ember.WithMaxEntries(50), ember.WithTTL(time.Hour), ember.WithTTLJitter(0.5))
			for i := range 500 {
				mustSet(t, c, strconv.Itoa(i), i)
				c.Get(strconv.Itoa(i - i%7))
			}
			return scanAll(c, 10)
		}
		assert.Equal(t, survivors(1), survivors(1))
		assert.NotEqual(t, survivors(1), survivors(2))
	})
}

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
