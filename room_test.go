package ember_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// fillUntilRefused returns how many entries a cache that cannot evict them took.
func fillUntilRefused(t *testing.T, c *intCache, opts ...ember.SetOption) int {
	t.Helper()
	for i := range 1_000_000 {
		if err := c.Set(strconv.Itoa(i), i, opts...); err != nil {
			require.ErrorIs(t, err, ember.ErrOutOfMemory)
			return i
		}
	}
	require.FailNow(t, "no write was refused")
	return 0
}

func TestLimitOfTwoIsNeverThree(t *testing.T) {
	forEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(2), ember.WithTTL(time.Hour))
		var wg sync.WaitGroup
		for name, write := range creatingCalls {
			wg.Go(func() {
				for i := range 100 {
					err := write(c, name+strconv.Itoa(i%20), 1)
					if n := c.Len(); n > 2 || err != nil && policy != ember.NoEviction {
						t.Errorf("%s: %d entries, error %v", name, n, err)
						return
					}
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		require.Len(t, scanAll(c, 10), 2)
	})
}

func TestByteBudgetHoldsUnderAFlood(t *testing.T) {
	const budget = 32 << 10
	forEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[int, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Hour))
		together(4, func(worker int) {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for i := range 1000 {
				size := random.Int64N(100)
				if i%100 == 0 {
					size = budget * 2 / 3
				}
				err := c.Set(random.IntN(500), i, ember.Size(size), ember.Tags(strconv.Itoa(i%50)))
				if used := c.Stats().UsedBytes; err != nil || used > budget {
					t.Errorf("%d bytes used, error %v", used, err)
					return
				}
			}
		})
	})
}

func TestGrowingAValueEvictsOthers(t *testing.T) {
	const budget = 64 << 10
	growths := map[string]writingCall{"Set": (*intCache).Set, "Replace": replaceWrite, "Compute": computeWrite, "Refresh": creatingCalls["Refresh"]}
	bubblePairs(t, evictingPolicies, growths, func(t *testing.T, policy ember.Policy, grow writingCall) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Hour), ember.WithSeed(1))
		setRange(t, c, 0, 50, ember.Size(1000))
		require.NoError(t, grow(c, "0", 7, ember.Size(budget/2)))
		requireValue(t, c, "0", 7)
		assert.LessOrEqual(t, c.Stats().UsedBytes, int64(budget))
		assert.InDelta(t, 28, c.Len(), 3)
	})
}

func TestOverwriteInAFullCacheEvictsNothing(t *testing.T) {
	forEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(20), ember.WithTTL(time.Hour))
		for range 3 {
			setRange(t, c, 0, 20)
		}
		require.Zero(t, c.Stats().Evicted)
	})
}

func TestValueOfHalfTheBudgetIsKept(t *testing.T) {
	const budget = 1 << 20
	bubblePairs(t, evictingPolicies, map[string]int{"half": budget / 2, "nearly all": budget * 9 / 10}, func(t *testing.T, policy ember.Policy, size int) {
		c := open[int, []byte](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Hour))
		for i := range 1100 {
			mustSet(t, c, i, nil, ember.Size(1000))
		}
		mustSet(t, c, -1, make([]byte, size))
		require.Greater(t, mustInspect(t, c, -1).Size, int64(size))
		require.LessOrEqual(t, c.Stats().UsedBytes, int64(budget))
	})
}

// Whatever is not ErrTooLarge must be stored, even if tables and history have to go for it.
func TestLargestValueThatFitsIsKept(t *testing.T) {
	const budget = 128 << 10
	bubbleEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Hour))
		setRange(t, c, 0, 3000)
		for size := int64(budget); ; size -= 8 {
			err := c.Set("2999", -1, ember.Size(size))
			if err == nil {
				break
			}
			require.ErrorIs(t, err, ember.ErrTooLarge)
			require.Greater(t, size, int64(budget-512))
		}
		require.Equal(t, map[string]int{"2999": -1}, maps.Collect(c.All()))
	})
}

func TestValueOverTheBudgetEvictsNothing(t *testing.T) {
	const budget = 64 << 10
	bubblePairs(t, everyPolicy, directWrites, func(t *testing.T, policy ember.Policy, write writingCall) {
		c, removed := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Hour))
		setRange(t, c, 0, 10)
		for _, opt := range []ember.SetOption{ember.Size(budget), ember.Size(math.MaxInt64), ember.Tags(strings.Repeat("t", budget))} {
			require.ErrorIs(t, write(c, "new", 1, opt), ember.ErrTooLarge)
			require.ErrorIs(t, computeWrite(c, "3", 1, opt), ember.ErrTooLarge)
		}
		require.ErrorIs(t, write(c, strings.Repeat("k", budget), 1), ember.ErrTooLarge)
		requireValue(t, c, "3", 3)
		require.Equal(t, 10, c.Len())
		require.Empty(t, removed.take())
	})
}

func TestRefusedWriteChangesNothing(t *testing.T) {
	bubblePairs(t, refusingPolicies, directWrites, func(t *testing.T, policy ember.Policy, write writingCall) {
		c, removed := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(4<<10))
		stored := fillUntilRefused(t, c)
		before := maps.Collect(c.All())
		require.ErrorIs(t, write(c, "new", 1, ember.Size(2000), ember.Tags("t")), ember.ErrOutOfMemory)
		require.ErrorIs(t, c.Set("0", -1, ember.Size(2000)), ember.ErrOutOfMemory)
		require.Equal(t, before, maps.Collect(c.All()))
		require.Len(t, before, stored)
		require.Empty(t, removed.take())
		require.EqualValues(t, 3, c.Stats().RefusedWrites)

		mustSet(t, c, "0", -1)
		require.True(t, c.Expire("1", time.Hour), "a full cache can still give a key a TTL")
	})
}

func TestExpiredEntriesGoBeforeAWriteIsRefused(t *testing.T) {
	bubblePairs(t, refusingPolicies, creatingCalls, func(t *testing.T, policy ember.Policy, write writingCall) {
		c, removed := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(100), ember.WithHz(1))
		setRange(t, c, 1, 100)
		mustSet(t, c, "0", 0, ember.TTL(time.Millisecond))
		elapse(time.Millisecond)
		require.NoError(t, write(c, "new", 1))
		requireValue(t, c, "new", 1)
		removed.requireOnly(t, 0, ember.Expired)
	})
}

func TestUsageReturnsToItsFloor(t *testing.T) {
	const budget = 32 << 10
	emptyings := map[string]func(*intCache){
		"Clear":      (*intCache).Clear,
		"ClearAsync": (*intCache).ClearAsync,
		"DeleteTag":  func(c *intCache) { c.DeleteTag("t") },
		"DeleteFunc": func(c *intCache) { c.DeleteFunc(func(string, int) bool { return true }) },
		"expiry":     func(*intCache) { time.Sleep(time.Second) },
	}
	bubblePairs(t, everyPolicy, emptyings, func(t *testing.T, policy ember.Policy, empty func(*intCache)) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(budget), ember.WithTTL(time.Second), ember.WithSeed(1))
		for range 2 {
			for i := range 300 {
				_ = c.Set(strconv.Itoa(i), i, ember.Tags("t")) // NoEviction refuses the later ones
			}
			require.InDelta(t, budget*0.95, c.Stats().UsedBytes, budget*0.05)
			empty(c)
			elapse(time.Second)
			stats := c.Stats()
			require.Zero(t, stats.Entries)
			require.Equal(t, stats.HistoryBytes, stats.UsedBytes)
			require.Less(t, stats.HistoryBytes, int64(budget/10))
		}
	})
}

type accountValue struct {
	Name    string
	Created time.Time
	Roles   []string
	Limits  map[string]int
	Parent  *accountValue
}

func TestBudgetIsRealHeap(t *testing.T) {
	onHeapOnly(t)
	const budget = 2 << 20
	forEach(t, map[string]func(i int) any{
		"bytes":  func(i int) any { return make([]byte, 10, 100+i%2000) },
		"string": func(i int) any { return strings.Repeat("x", 200+i%500) },
		"struct": func(i int) any {
			name := fmt.Sprintf("the account with the number %d", i)
			return &accountValue{name, time.Now(), make([]string, i%8), map[string]int{name: i}, &accountValue{}}
		},
		"JSON": func(i int) (decoded any) {
			_ = json.Unmarshal(fmt.Appendf(nil, `{"id":%d.5,"items":[{"name":"a name of some length"},[1.5,2.5],null]}`, i), &decoded)
			return decoded
		},
	}, func(t *testing.T, value func(int) any) {
		before := heapInUse()
		c := open[string, any](t, ember.WithMaxMemory(budget))
		for i := 0; i%100 != 0 || c.Stats().Evicted <= 2*uint64(c.Len()); i++ {
			mustSet(t, c, "the key with the number "+strconv.Itoa(i), value(i))
		}
		assert.InEpsilon(t, budget, heapInUse()-before, 0.1)
	})
}

func TestHeapStaysFlatUnderChurn(t *testing.T) {
	const rounds = 20_000
	// Under the race detector, hundreds of loaders' goroutines are idle at a time. The runtime never frees
	// the record of a goroutine, so it is given enough of them first.
	var started sync.WaitGroup
	started.Add(2000)
	together(2000, func(int) { started.Done(); started.Wait() })
	forEach(t, map[string]func(c *intCache, key string){
		"long TTLs": func(c *intCache, key string) { _ = c.Set(key, 1, ember.TTL(24*time.Hour)) },
		"new tags":  func(c *intCache, key string) { _ = c.Set(key, 1, ember.Tags(key, "shared")) },
		"rewrites":  func(c *intCache, key string) { _ = c.Set("k", 1, ember.Tags(key), ember.IdleTimeout(time.Hour)) },
		"Expire":    func(c *intCache, _ string) { _, _ = c.Add("k", 1); c.Expire("k", time.Hour) },
		"DeleteTag": func(c *intCache, key string) {
			_ = creatingCalls["GetOrLoad"](c, key, 1, ember.Tags(key))
			c.DeleteTag(key)
		},
		"leases":      func(c *intCache, key string) { _ = creatingCalls["AcquireOrLoad"](c, key, 1) },
		"absences":    func(c *intCache, key string) { _, _ = c.GetOrLoad(t.Context(), key, yields(0, ember.ErrNotFound)) },
		"failed load": func(c *intCache, key string) { _, _ = c.GetOrLoad(t.Context(), key, yields(0, errSource)) },
	}, func(t *testing.T, step func(*intCache, string)) {
		c := open[string, int](t, ember.WithMaxEntries(100), ember.WithNegativeTTL(time.Hour), ember.WithOnRemove(func(string, int, ember.Cause) {}))
		goroutines := runtime.NumGoroutine()
		heapAtRest := func() int64 {
			for start := time.Now(); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
				require.Less(t, time.Since(start), time.Minute, "goroutines have leaked")
			}
			return heapInUse()
		}
		var warm int64
		for i := range rounds {
			if step(c, strconv.Itoa(i)); i == rounds/5 {
				warm = heapAtRest()
			}
		}
		assert.Less(t, heapAtRest()-warm, int64(4*rounds), "the least leak, a word for each round, would be more")
	})
}

type unmeasurableValue struct{ Items map[string]int }

func (*unmeasurableValue) CacheSize() int64 { return -1 }

type selfSizedValue struct{ mu sync.Mutex }

func (v *selfSizedValue) CacheSize() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return 5000
}

func TestUnmeasurableValueNeedsAStatedSize(t *testing.T) {
	onHeapOnly(t)
	guarded := &unmeasurableValue{Items: map[string]int{"a": 1}}
	c, removed := openRecorded[string, any](t, ember.WithMaxMemory(1<<20))
	mustSet[string, any](t, c, "k", 1)
	_, _, err := c.Compute("k", func(any, bool) (any, ember.Op) { return guarded, ember.Write })
	require.ErrorIs(t, err, ember.ErrUnmeasurable)
	assert.ErrorContains(t, err, "unmeasurableValue has a CacheSize of -1")
	requireValue[string, any](t, c, "k", 1)
	require.Empty(t, removed.take())

	sized := open[string, any](t, ember.WithMaxMemory(1<<20), ember.WithSizer(func(string, any) int64 { return 5000 }))
	mustSet[string, any](t, sized, "k", guarded)
	mustSet[string, any](t, c, "stated", guarded, ember.Size(5000))
	mustSet[string, any](t, c, "method", &selfSizedValue{})
	require.True(t, c.Expire("stated", time.Hour))
	for _, info := range []ember.Info{mustInspect(t, sized, "k"), mustInspect(t, c, "stated"), mustInspect(t, c, "method")} {
		assert.InDelta(t, 5100, info.Size, 100)
	}
	assert.NoError(t, open[string, any](t, ember.WithMaxEntries(10)).Set("k", guarded), "nothing is measured without a byte budget")
}

func TestSizerRunsOnceForEachValue(t *testing.T) {
	var calls atomic.Int32
	sizer := ember.WithSizer(func(_ string, value int) int64 { calls.Add(1); runtime.Gosched(); return int64(value) })
	mustSet(t, open[string, int](t, sizer), "k", 1)
	require.Zero(t, calls.Load())

	c := open[string, int](t, sizer, ember.WithMaxMemory(1<<20))
	together(4, func(int) {
		for i := range 100 {
			assert.NoError(t, c.Set("k", i))
			c.Expire("k", time.Hour)
			c.Persist("k")
		}
	})
	require.EqualValues(t, 400, calls.Load())
	require.ErrorContains(t, c.Set("k", -1), "WithSizer")
	require.ErrorIs(t, c.Set("k", math.MaxInt), ember.ErrTooLarge)
}

func TestLosingTheLastSlotToTheSameKeyIsNoRefusal(t *testing.T) {
	var c *intCache
	raced := false
	c = open[string, int](t, ember.WithPolicy(ember.NoEviction), ember.WithMaxEntries(1), ember.WithMaxMemory(1<<20),
		ember.WithSizer(func(key string, _ int) int64 {
			if !raced {
				raced = true
				mustSet(t, c, key, 10)
			}
			return 0
		}))
	sum, err := ember.Incr(c, "k", 1)
	require.NoError(t, err)
	require.Equal(t, 11, sum)
}

func TestFullCacheThatCannotEvictStillGrowsItsTables(t *testing.T) {
	const largeSize, smallPerLarge = 8 << 10, 200
	bubbleEach(t, refusingPolicies, func(t *testing.T, policy ember.Policy) {
		c := open[int, int](t, ember.WithMaxMemory(2<<20), ember.WithPolicy(policy))
		large, small := 0, 0
		for c.Set(-1-large, 0, ember.Size(largeSize)) == nil {
			large++
		}
		for i := range large {
			c.Delete(-1 - i)
			for range smallPerLarge {
				if c.Set(small, 0) != nil {
					break
				}
				small++
			}
		}
		stats := c.Stats()
		assert.Less(t, int64(stats.Entries), 8*stats.TableBytes/64, "entries for each bucket")
		assert.Greater(t, stats.UsedBytes, int64(2<<20)*9/10)
	})
}
