package ember_test

// Interleavings that stress tests seldom hit, forced by calling the cache from its own callbacks.

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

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

func TestClearFreesTheRoomOfTagsBeforeItsReports(t *testing.T) {
	const budget = 256 << 10
	proceed := make(chan struct{})
	c := open[string, int](t, ember.WithMaxMemory(budget), ember.WithOnRemove(func(string, int, ember.Cause) { <-proceed }))
	defer close(proceed)
	for i := range 500 {
		mustSet(t, c, strconv.Itoa(i), i, ember.Tags(strconv.Itoa(i)))
	}
	c.ClearAsync()
	require.Zero(t, c.Stats().UsedBytes)
	mustSet(t, c, "large", 1, ember.Size(budget-1024), ember.Tags("7"))
	require.Positive(t, c.Stats().TagBytes, "a record that is used again is charged again")
}

func TestValueThatKeepsItsContextKeepsNoEarlierValue(t *testing.T) {
	type response struct {
		ctx  context.Context
		body []byte
	}
	const size, refreshes = 100 << 10, 100
	c := open[string, *response](t)
	before := heapInUse()
	for range refreshes {
		_, err := c.Refresh(context.Background(), "k", func(ctx context.Context, _ string) (*response, error) {
			return &response{ctx, make([]byte, size)}, nil
		})
		require.NoError(t, err)
	}
	require.Less(t, heapInUse()-before, int64(size*refreshes/4))
}

func TestRefreshDoesNotStoreAnObjectThatWasReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, *int](t)
		object := new(int)
		mustSet(t, c, "k", object, ember.TTL(time.Second))
		_, err := c.Refresh(context.Background(), "k", func(context.Context, string) (*int, error) {
			elapse(2 * time.Second)
			return object, nil
		})
		require.NoError(t, err)
		requireMissing(t, c, "k")
		removed.requireOnly(t, object, ember.Expired)
	})
}

func TestLeaseHoldsAValueThatItsLoaderStored(t *testing.T) {
	c, removed := openRecorded[string, *int](t)
	object := new(int)
	lease, err := c.AcquireOrLoad(context.Background(), "k", func(_ context.Context, key string) (*int, error) {
		return object, c.Set(key, object)
	})
	require.NoError(t, err)
	require.True(t, c.Delete("k"))
	require.Empty(t, removed.take())
	lease.Release()
	removed.requireOnly(t, object, ember.Deleted)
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

func TestCloseWaitsForTheReportsOfALoadThatReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var evicted atomic.Int32
		c := open[string, int](t, ember.WithMaxEntries(1), ember.WithOnRemove(func(_ string, _ int, cause ember.Cause) {
			if cause == ember.Evicted {
				time.Sleep(time.Second)
				evicted.Add(1)
			}
		}))
		mustSet(t, c, "old", 1)
		_, err := c.GetOrLoad(t.Context(), "new", yields(2, nil))
		require.NoError(t, err)
		require.NoError(t, c.Close())
		require.EqualValues(t, 1, evicted.Load())
	})
}

func TestDeleteFuncDropsCachedAbsences(t *testing.T) {
	c := open[string, int](t, ember.WithNegativeTTL(time.Hour))
	_, err := c.GetOrLoad(context.Background(), "k", yields(0, ember.ErrNotFound))
	require.ErrorIs(t, err, ember.ErrNotFound)
	require.Zero(t, c.DeleteFunc(func(string, int) bool { return true }))
	require.Zero(t, c.Stats().Absences)
}

func TestHungRefreshesLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithRefreshAfter(time.Second), ember.WithLoadTimeout(time.Second))
		setRange(t, c, 0, 2)
		hang := make(chan struct{})
		defer close(hang)
		for range 100 {
			elapse(2 * time.Second)
			_, err := c.GetOrLoad(context.Background(), "0", func(context.Context, string) (int, error) { <-hang; return 0, nil })
			require.NoError(t, err)
		}
		_, err := c.GetOrLoad(context.Background(), "1", yields(7, nil))
		require.NoError(t, err)
		synctest.Wait()
		requireValue(t, c, "1", 7)
	})
}

func TestExpiringAKeyAtOnceDiscardsItsLoad(t *testing.T) {
	c := open[string, int](t)
	_, err := c.GetOrLoad(context.Background(), "k", func(_ context.Context, key string) (int, error) {
		require.False(t, c.Expire(key, 0))
		return 1, nil
	})
	require.NoError(t, err)
	requireMissing(t, c, "k")
}

func TestRepeatedKeyInABatchIsLoadedOnce(t *testing.T) {
	c, removed := openRecorded[string, int](t)
	_, err := c.GetOrLoadMany(context.Background(), []string{"k", "k"}, func(_ context.Context, keys []string) (map[string]int, error) {
		require.Equal(t, []string{"k"}, keys)
		c.Delete("k")
		return map[string]int{"k": 1}, nil
	})
	require.NoError(t, err)
	removed.requireOnly(t, 1, ember.Rejected)
}
