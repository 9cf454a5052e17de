package ember_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const (
	sharedSize = 1 << 20
	// About a thousand entries of sizedInts fit in sharedSize.
	sizedEntry = 1000
)

func openBudget(t *testing.T) *ember.Budget {
	b, err := ember.NewBudget(sharedSize)
	require.NoError(t, err)
	return b
}

// sizedInts opens a cache in which each value is the size of its entry.
// It has a seed, since the sizes of its tables, and so the room that it leaves, depend on the hash.
func sizedInts(t *testing.T, opts ...ember.Option) *ember.Cache[int, int] {
	opts = append([]ember.Option{ember.WithSeed(1)}, opts...)
	c, err := ember.New[int, int](append(opts, ember.WithSizer(func(_, size int) int64 { return int64(size) }))...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func setSized(t *testing.T, c *ember.Cache[int, int], from, to int, opts ...ember.SetOption) {
	t.Helper()
	for key := from; key < to; key++ {
		require.NoError(t, c.Set(key, sizedEntry, opts...))
	}
}

// readEvenly reads random keys below keys, and stores those that miss.
func readEvenly(t *testing.T, c *ember.Cache[int, int], keys, reads int, opts ...ember.SetOption) {
	random := rand.New(rand.NewPCG(c.Stats().Misses, 1))
	for range reads {
		key := random.IntN(keys)
		if _, ok := c.Get(key); !ok {
			setSized(t, c, key, key+1, opts...)
		}
	}
}

func TestNoMemberEvictsWhileTheBudgetHasRoom(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	idle, busy := sizedInts(t, b), sizedInts(t, b)
	setSized(t, idle, 0, 10)
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() { setSized(t, busy, i*220, (i+1)*220) })
	}
	writers.Wait()
	assert.Equal(t, 10, idle.Len())
	assert.Equal(t, 880, busy.Len())
}

func TestRoomComesBackFromAMemberThatEnds(t *testing.T) {
	for name, end := range map[string]func(*ember.Cache[int, int]){
		"Close": func(c *ember.Cache[int, int]) { c.Close() },
		"Clear": (*ember.Cache[int, int]).Clear,
	} {
		b := ember.WithBudget(openBudget(t))
		ending, staying := sizedInts(t, b), sizedInts(t, b)
		setSized(t, ending, 0, 2000)
		setSized(t, staying, 0, 2000)
		end(ending)
		evicted := staying.Stats().Evicted
		setSized(t, staying, 2000, 2400)
		assert.Equal(t, evicted, staying.Stats().Evicted, name)
	}
}

func TestADroppedMemberIsCollectedWhileOthersWrite(t *testing.T) {
	b := openBudget(t)
	dropped, err := ember.New[int, int](ember.WithBudget(b), ember.WithMinMemory(sharedSize/2))
	require.NoError(t, err)
	require.NoError(t, dropped.Set(1, 1))
	staying := sizedInts(t, ember.WithBudget(b))
	var stop atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for key := 0; !stop.Load(); key++ {
			setSized(t, staying, key, key+1)
		}
	})
	assert.Eventually(t, func() bool { runtime.GC(); return staying.Stats().MaxMemory == sharedSize }, time.Minute, time.Millisecond)
	stop.Store(true)
	writer.Wait()
}

func TestRoomFollowsTheTraffic(t *testing.T) {
	for _, policy := range []ember.Policy{ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU, ember.VolatileLRU} {
		synctest.Test(t, func(t *testing.T) {
			opts := []ember.Option{ember.WithBudget(openBudget(t)), ember.WithPolicy(policy), ember.WithTTL(time.Hour)}
			a, b := sizedInts(t, opts...), sizedInts(t, opts...)
			for _, c := range []*ember.Cache[int, int]{a, b, a} {
				readEvenly(t, c, 1500, 12_000)
				assert.Greater(t, c.Stats().UsedBytes, int64(sharedSize*85/100), policy)
			}
		})
	}
}

func TestRoomGoesToTheCostlierMisses(t *testing.T) {
	opts := []ember.Option{ember.WithBudget(openBudget(t)), ember.WithPolicy(ember.AdaptiveCost)}
	cheap, costly := sizedInts(t, opts...), sizedInts(t, opts...)
	for range 100 {
		readEvenly(t, cheap, 1500, 200, ember.Cost(time.Millisecond))
		readEvenly(t, costly, 1500, 50, ember.Cost(time.Second))
	}
	assert.Greater(t, costly.Len(), 3*cheap.Len())
}

func TestALargeLoadIsStoredInABudgetsIdleRoom(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	c := sizedInts(t, b)
	setSized(t, c, 0, 2000)
	for key := range 2000 {
		if key%4 != 0 {
			c.Delete(key)
		}
	}
	sizedInts(t, b) // it is given half of the budget, and uses none
	_, err := c.GetOrLoad(t.Context(), -1, func(context.Context, int) (int, error) { return sharedSize / 2, nil })
	require.NoError(t, err)
	requireValue(t, c, -1, sharedSize/2)
}

func TestAFloodTakesNoRoomFromEntriesThatAreRead(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	read, flooded := sizedInts(t, b), sizedInts(t, b)
	for i := range 200 {
		readEvenly(t, read, 750, 100)
		setSized(t, flooded, i*100, (i+1)*100)
	}
	assert.Greater(t, read.Len(), 700)
}

func TestAMembersCapAndFloorHold(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	floored, capped := sizedInts(t, b, ember.WithMinMemory(sharedSize/4)), sizedInts(t, b, ember.WithMaxMemory(sharedSize/8))
	readEvenly(t, sizedInts(t, b), 2000, 5000)
	setSized(t, floored, 0, 230)
	readEvenly(t, capped, 2000, 10_000)
	assert.Equal(t, 230, floored.Len())
	assert.InDelta(t, sharedSize/8-2*sizedEntry, capped.Stats().UsedBytes, 2*sizedEntry)

	require.NoError(t, capped.Configure(ember.WithMaxMemory(0)))
	readEvenly(t, capped, 700, 20_000)
	assert.Greater(t, capped.Stats().UsedBytes, int64(sharedSize/2))
	assert.Equal(t, 230, floored.Len())
}

func TestABudgetTakesNothingThatAPolicyMayNotEvict(t *testing.T) {
	for _, policy := range []ember.Policy{ember.NoEviction, ember.VolatileLRU} {
		budget := openBudget(t)
		busy, keeper := sizedInts(t, ember.WithBudget(budget)), sizedInts(t, ember.WithBudget(budget), ember.WithPolicy(policy))
		readEvenly(t, busy, 2000, 5000)
		setSized(t, keeper, 0, 700)
		readEvenly(t, busy, 2000, 10_000)
		assert.Equal(t, 700, keeper.Len(), policy)

		var err error
		for key := 700; err == nil; key++ {
			err = keeper.Set(key, sizedEntry)
		}
		assert.ErrorIs(t, err, ember.ErrOutOfMemory)
		assert.Greater(t, keeper.Len(), 850)
		setSized(t, busy, 0, 100)
		assert.LessOrEqual(t, keeper.Stats().UsedBytes+busy.Stats().UsedBytes, int64(sharedSize))
	}
}

func TestAValueMayBeLargerThanItsCachesShare(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	busy, quiet := sizedInts(t, b, ember.WithMinMemory(sharedSize/4)), sizedInts(t, b)
	readEvenly(t, busy, 2000, 5000)
	before := busy.Len()
	assert.ErrorIs(t, quiet.Set(1, sharedSize*3/4), ember.ErrTooLarge)
	assert.Equal(t, before, busy.Len())
	require.NoError(t, quiet.Set(1, sharedSize*2/3))
	assert.LessOrEqual(t, quiet.Stats().UsedBytes+busy.Stats().UsedBytes, int64(sharedSize))
}

func TestALargeWriteEndsBesideAMemberWithNoVictims(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	keeper := sizedInts(t, b, ember.WithPolicy(ember.VolatileLRU))
	setSized(t, keeper, 0, 800)
	c := sizedInts(t, b)
	for key := range 20 {
		require.NoError(t, c.Set(key, sharedSize/16))
	}
	assert.Equal(t, 800, keeper.Len())
}

func TestAMemberThatJoinsAFullBudgetHasALimit(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	full := sizedInts(t, b)
	setSized(t, full, 0, 2000)
	late := sizedInts(t, b)
	assert.Positive(t, late.Stats().MaxMemory)
	setSized(t, late, 0, 400)
	assert.Equal(t, 400, late.Len(), "it gets an equal share before it has a forecast")
}

func TestAWriterDoesNotRunAnotherMembersListener(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := ember.WithBudget(openBudget(t))
		release, reported := make(chan struct{}), 0
		listening := sizedInts(t, b, ember.WithOnRemove(func(int, int, ember.Cause) { <-release; reported++ }))
		setSized(t, listening, 0, 900)
		setSized(t, sizedInts(t, b), 0, 300)
		close(release)
		synctest.Wait()
		assert.Positive(t, reported)
		assert.Equal(t, 900, listening.Len()+reported)
	})
}

func TestResizingABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := openBudget(t)
		a, b := sizedInts(t, ember.WithBudget(budget), ember.WithMinMemory(sharedSize/4)), sizedInts(t, ember.WithBudget(budget))
		setSized(t, a, 0, 2000)
		setSized(t, b, 0, 2000)
		require.NoError(t, budget.Resize(sharedSize/3))
		time.Sleep(time.Second)
		assert.Equal(t, a.Stats().UsedBytes+b.Stats().UsedBytes, budget.Used())
		assert.InDelta(t, sharedSize/3-4*sizedEntry, budget.Used(), 4*sizedEntry)
		assert.Greater(t, a.Stats().UsedBytes, int64(sharedSize/4-2*sizedEntry))

		require.NoError(t, budget.Resize(4*sharedSize))
		evicted := b.Stats().Evicted
		setSized(t, b, 2000, 5000)
		assert.Equal(t, evicted, b.Stats().Evicted)
		assert.EqualValues(t, 4*sharedSize, b.Stats().BudgetBytes)
	})
}

func TestRestoreTakesABudgetsIdleRoom(t *testing.T) {
	saver := sizedInts(t, ember.WithMaxMemory(sharedSize))
	setSized(t, saver, 0, 800)
	var snapshot bytes.Buffer
	require.NoError(t, saver.Save(&snapshot))

	budget := openBudget(t)
	b := ember.WithBudget(budget)
	first, second := sizedInts(t, b), sizedInts(t, b)
	require.NoError(t, first.Restore(bytes.NewReader(snapshot.Bytes())))
	require.NoError(t, second.Restore(&snapshot))
	assert.Equal(t, 800, first.Len())
	assert.Greater(t, budget.Used(), int64(sharedSize*9/10), "the second takes what is left")
	assert.LessOrEqual(t, budget.Used(), int64(sharedSize))
}

func TestBudgetErrorsNameTheirCause(t *testing.T) {
	budget := openBudget(t)
	b := ember.WithBudget(budget)
	sizedInts(t, b, ember.WithMinMemory(sharedSize/2))
	member := sizedInts(t, b)
	open := func(opts ...ember.Option) error {
		_, err := ember.New[int, int](opts...)
		return err
	}
	_, sizeErr := ember.NewBudget(0)
	for want, err := range map[string]error{
		"NewBudget: 0 is not a size":            sizeErr,
		"Budget.Resize: -1 is not a size":       budget.Resize(-1),
		"Budget.Resize: the floors":             budget.Resize(sharedSize/2 - 1),
		"WithBudget: the floors":                open(b, ember.WithMinMemory(sharedSize/2+1)),
		"WithMinMemory: the floors":             member.Configure(ember.WithMinMemory(sharedSize/2 + 1)),
		"WithMinMemory: 2 is above":             open(ember.WithMaxMemory(1), ember.WithMinMemory(2)),
		"WithBudget: the budget does not come":  errors.Join(open(ember.WithBudget(nil)), open(ember.WithBudget(new(ember.Budget)))),
		"WithBudget cannot change on a live ca": member.Configure(b),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.NoError(t, member.Configure(ember.WithMinMemory(sharedSize/2)), "a refused floor sets nothing aside")
}

func TestAMemberWithARetryDelayGetsAndKeepsItsRoom(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	other, c := sizedInts(t, b), sizedInts(t, b, ember.WithRetryDelay(time.Second))
	setSized(t, c, 0, 800)
	assert.Equal(t, 800, c.Len())
	for i := range 100 {
		readEvenly(t, c, 600, 100)
		setSized(t, other, i*100, (i+1)*100)
	}
	assert.Greater(t, c.Len(), 400)
}

func TestConcurrentWritesAreNotRefusedWhileAnotherMemberCanEvict(t *testing.T) {
	for range 25 {
		b := ember.WithBudget(openBudget(t))
		full, keeper := sizedInts(t, b), sizedInts(t, b, ember.WithPolicy(ember.NoEviction))
		setSized(t, full, 0, 1000)
		var writers sync.WaitGroup
		for i := range 8 {
			writers.Go(func() {
				for key := i * 20; key < (i+1)*20; key++ {
					assert.NoError(t, keeper.Set(key, 5*sizedEntry))
				}
			})
		}
		writers.Wait()
	}
}

func TestAValueThatABudgetCannotHoldDoesNotEmptyItsCache(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	keeper, c := sizedInts(t, b, ember.WithPolicy(ember.VolatileLRU)), sizedInts(t, b)
	setSized(t, keeper, 0, 700)
	setSized(t, c, 0, 200)
	assert.ErrorIs(t, c.Set(-1, sharedSize/2), ember.ErrTooLarge)
	assert.Equal(t, 200, c.Len())
}

func TestNobodyEvictsForAValueThatABudgetCannotHold(t *testing.T) {
	bubbleEach(t, map[string][]ember.Option{"heap": nil, "off the heap": {ember.WithOffHeap()}}, func(t *testing.T, storage []ember.Option) {
		b := ember.WithBudget(openBudget(t))
		other, c := sizedInts(t, b), sizedInts(t, b)
		keeper := open[int, []byte](t, append(storage, b, ember.WithPolicy(ember.VolatileLRU), ember.WithSeed(1))...)
		for key := range 550 {
			mustSet(t, keeper, key, make([]byte, sizedEntry))
		}
		for key := 550; key < 700; key++ {
			mustSet(t, keeper, key, make([]byte, sizedEntry), ember.TTL(time.Hour))
		}
		setSized(t, other, 0, 100)
		setSized(t, c, 0, 20)
		assert.ErrorIs(t, c.Set(-1, sharedSize/2), ember.ErrTooLarge)
		assert.Equal(t, []int{700, 100, 20}, []int{keeper.Len(), other.Len(), c.Len()})
		assert.NoError(t, c.Set(-1, sharedSize*35/100), "it fits once the entries that can expire are gone")
	})
}

func TestNobodyEvictsForAValueThatItsOwnCachePinsOut(t *testing.T) {
	for _, policy := range []ember.Policy{ember.NoEviction, ember.VolatileLRU} {
		b := ember.WithBudget(openBudget(t))
		other, keeper := sizedInts(t, b), sizedInts(t, b, ember.WithPolicy(policy))
		setSized(t, keeper, 0, 600)
		setSized(t, other, 0, 300)
		assert.ErrorIs(t, keeper.Set(-1, sharedSize/2), ember.ErrOutOfMemory)
		assert.Equal(t, 300, other.Len(), policy)
	}
}

func TestAValueMayTakeAllOfABudget(t *testing.T) {
	for _, policy := range []ember.Policy{ember.Adaptive, ember.VolatileLRU} {
		synctest.Test(t, func(t *testing.T) {
			b := ember.WithBudget(openBudget(t))
			other, c := sizedInts(t, b, ember.WithPolicy(policy), ember.WithTTL(time.Hour)), sizedInts(t, b)
			setSized(t, other, 0, 2000)
			assert.NoError(t, c.Set(1, sharedSize-500), policy)
		})
	}
}

func TestALargeWriteTakesEntriesThatHaveJustBeenGivenADeadline(t *testing.T) {
	b := ember.WithBudget(openBudget(t))
	keeper := sizedInts(t, b, ember.WithPolicy(ember.VolatileLRU))
	setSized(t, keeper, 0, 850)
	c := sizedInts(t, b)
	setSized(t, c, 0, 300)
	for key := range 850 {
		keeper.Expire(key, time.Hour)
	}
	assert.NoError(t, c.Set(-1, sharedSize/2))
}
