package ember_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// onlyFalls returns a check that the sum has not risen since the last check, or else is within the size.
func onlyFalls(t *testing.T, b *ember.Budget) func() {
	last := b.Used()
	return func() {
		t.Helper()
		used := b.Used()
		require.LessOrEqual(t, used, max(last, b.Size()))
		last = used
	}
}

func TestAfterABudgetIsLoweredTheSumOnlyFalls(t *testing.T) {
	bubbleEach(t, policiesFrom(ember.Adaptive, ember.AdaptiveCost), func(t *testing.T, policy ember.Policy) {
		budget := openBudget(t)
		b := ember.WithBudget(budget)
		release := make(chan struct{})
		defer close(release)
		slow := sizedInts(t, b, ember.WithOnRemove(func(int, int, ember.Cause) { <-release })) // it holds up the background
		c := sizedInts(t, b, ember.WithPolicy(policy), ember.WithMinMemory(sharedSize/4))
		setSized(t, slow, 0, 700)
		setSized(t, c, 0, 200)
		require.NoError(t, budget.Resize(sharedSize/2))
		synctest.Wait()
		check := onlyFalls(t, budget)
		for key := range 100 {
			c.Delete(key)
			check()
		}
		for key := range 120 {
			setSized(t, c, -key-1, -key)
			check()
		}
		assert.Equal(t, 220, c.Len(), "it is below its floor")
	})
}

func TestTablesShrinkWithoutRaisingALoweredBudgetsSum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := openBudget(t)
		var check func()
		listener := ember.WithOnRemove(func(int, int, ember.Cause) {
			if check != nil {
				check()
			}
		})
		// How full the smaller tables end up, and so how many entries fit beside them, depends on the hash's seed.
		c := open[int, int](t, ember.WithBudget(budget), ember.WithPolicy(ember.AllKeysLRU), ember.WithSeed(1), listener)
		for key := range 30_000 {
			mustSet(t, c, key, key)
		}
		elapse(time.Second)
		full := c.Len()
		check = onlyFalls(t, budget)
		require.NoError(t, budget.Resize(sharedSize/8))
		elapse(time.Second)
		assert.LessOrEqual(t, budget.Used(), budget.Size())
		assert.Greater(t, c.Len(), full/8*3/4)
	})
}

func TestOthersEvictWhatAVolatileMemberCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := openBudget(t)
		keeper, other := sizedInts(t, ember.WithBudget(budget), ember.WithPolicy(ember.VolatileLRU)), sizedInts(t, ember.WithBudget(budget))
		setSized(t, keeper, 0, 400)
		setSized(t, other, 0, 500)
		require.NoError(t, budget.Resize(sharedSize/2))
		elapse(time.Second)
		assert.InDelta(t, sharedSize/2-2*sizedEntry, budget.Used(), 2*sizedEntry)
		assert.Equal(t, 400, keeper.Len())
	})
}

func TestAWriteCountsOnAVolatileMemberThatHasYetToEvict(t *testing.T) {
	const lowered = sharedSize / 16 // less than the tables take
	for lasting, want := range map[int]error{10: nil, 10_000: ember.ErrTooLarge} {
		synctest.Test(t, func(t *testing.T) {
			budget := openBudget(t)
			volatile := open[int, int](t, ember.WithBudget(budget), ember.WithPolicy(ember.VolatileLRU), ember.WithSeed(1))
			c := sizedInts(t, ember.WithBudget(budget))
			for key := range 15_000 {
				mustSet(t, volatile, key, key, ember.TTL(time.Hour))
				if key < lasting {
					volatile.Persist(key)
				}
			}
			elapse(time.Second)
			defer volatile.PauseBackground()()
			require.NoError(t, budget.Resize(lowered))
			assert.NoError(t, c.Set(0, 1))
			if want != nil {
				volatile.DeleteFunc(func(key, _ int) bool { return key >= lasting })
			}
			assert.ErrorIs(t, c.Set(1, lowered/2), want)
		})
	}
}

func TestABudgetThatCannotEvictFitsOnceEnoughIsDeleted(t *testing.T) {
	bubbleEach(t, map[string]ember.Policy{"none": ember.NoEviction, "volatile": ember.VolatileLRU}, func(t *testing.T, policy ember.Policy) {
		budget := openBudget(t)
		c := open[int, int](t, ember.WithBudget(budget), ember.WithPolicy(policy), ember.WithSeed(1))
		for key := range 10_000 {
			mustSet(t, c, key, key)
		}
		elapse(time.Second)
		require.NoError(t, budget.Resize(sharedSize/16))
		elapse(time.Second)
		for key := 400; key < 10_000; key++ {
			c.Delete(key)
			if key == 5000 {
				assert.ErrorIs(t, c.Set(-1, 0), ember.ErrOutOfMemory)
			}
		}
		elapse(time.Second)
		assert.NoError(t, c.Set(-1, 0), "its tables have shrunk")
		assert.LessOrEqual(t, budget.Used(), budget.Size())
	})
}

func TestResizingABudgetUnderWritersRefusesNoWrite(t *testing.T) {
	budget := openBudget(t)
	b := ember.WithBudget(budget)
	caches := []*ember.Cache[int, []byte]{
		open[int, []byte](t, b),
		open[int, []byte](t, b, ember.WithPolicy(ember.AllKeysLFU), ember.WithOffHeap()),
		open[int, []byte](t, b, ember.WithPolicy(ember.VolatileTTL), ember.WithTTL(time.Hour), ember.WithOnRemove(func(int, []byte, ember.Cause) {})),
		open[int, []byte](t, b, ember.WithPolicy(ember.NoEviction), ember.WithMinMemory(sharedSize/16)),
	}
	var stop atomic.Bool
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop.Store(true)
	for range 4 {
		writers.Go(func() {
			for !stop.Load() {
				i, key := rand.IntN(len(caches)), rand.IntN(5000)
				if i == 3 {
					key %= 20
				}
				if rand.IntN(8) == 0 {
					caches[i].Delete(key)
				} else if !assert.NoError(t, caches[i].Set(key, make([]byte, rand.IntN(2000))), i) {
					return
				}
			}
		})
	}
	for range 10 {
		require.NoError(t, budget.Resize(sharedSize))
		require.Eventually(t, func() bool { return budget.Used() > sharedSize*3/4 }, time.Minute, time.Millisecond)
		require.NoError(t, budget.Resize(sharedSize/4))
		for check := onlyFalls(t, budget); budget.Used() > sharedSize/4; {
			check()
		}
		for range 1000 {
			require.LessOrEqual(t, budget.Used(), int64(sharedSize/4))
		}
	}
}

func TestOthersEvictForAMemberThatIsPinnedAboveItsCap(t *testing.T) {
	bubbleEach(t, map[string]ember.Policy{"none": ember.NoEviction, "volatile": ember.VolatileLRU}, func(t *testing.T, policy ember.Policy) {
		budget := openBudget(t)
		keeper, other := sizedInts(t, ember.WithBudget(budget), ember.WithPolicy(policy)), sizedInts(t, ember.WithBudget(budget))
		setSized(t, keeper, 0, 300)
		setSized(t, other, 0, 600)
		require.NoError(t, keeper.Configure(ember.WithMaxMemory(sharedSize/16)))
		require.NoError(t, budget.Resize(sharedSize/2))
		elapse(time.Second)
		assert.InDelta(t, sharedSize/2-2*sizedEntry, budget.Used(), 2*sizedEntry)
		setSized(t, sizedInts(t, ember.WithBudget(budget)), 0, 10)
	})
}
