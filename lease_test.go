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

func TestReportWaitsForTheLastLease(t *testing.T) {
	type departure = struct {
		remove func(c *intCache, key string)
		cause  ember.Cause
	}
	all := merged(removingCalls, map[string]departure{
		"Set":      {func(c *intCache, key string) { _ = c.Set(key, 2, ember.NoTTL()) }, ember.Replaced},
		"eviction": {func(c *intCache, _ string) { _ = c.Set("other", 2, ember.NoTTL()) }, ember.Evicted},
		"expiry":   {func(*intCache, string) { time.Sleep(time.Second) }, ember.Expired},
		"Close":    {func(c *intCache, _ string) { _ = c.Close() }, ember.Closed},
	})
	bubbleEach(t, all, func(t *testing.T, d departure) {
		c, removed := openRecorded[string, int](t, ember.WithMaxEntries(1))
		first, err := c.AcquireOrLoad(t.Context(), "k", yields(1, nil), ember.Tags("t"))
		require.NoError(t, err)
		require.True(t, c.Expire("k", 2*time.Second)) // the lease follows the value to its new entry
		last, ok := c.Acquire("k")
		require.True(t, ok)

		d.remove(c, "k")
		elapse(1500 * time.Millisecond)
		twin := first
		first.Release()
		twin.Release()
		assert.Empty(t, removed.take())
		assert.EqualValues(t, 1, c.Stats().LeasedPending)
		assert.Positive(t, c.Stats().LeasedPendingBytes)
		assert.Equal(t, 1, last.Value())

		last.Release()
		last.Release()
		removed.requireOnly(t, 1, d.cause)
		assert.Zero(t, c.Stats().LeasedPending)
		assert.Zero(t, c.Stats().LeasedPendingBytes)
	})
}

func TestReleasingAStoredValueReportsNothing(t *testing.T) {
	onHeapOnly(t)
	c, removed := openRecorded[string, *int](t)
	value := new(int)
	mustSet(t, c, "k", value)
	lease, _ := c.Acquire("k")
	mustSet(t, c, "k", value)
	lease.Release()
	requireValue(t, c, "k", value)

	lease, _ = c.Acquire("k")
	c.Take("k")
	lease.Release()
	require.Empty(t, removed.take())
}

func TestLeaseNeedsNoListener(t *testing.T) {
	c := open[string, int](t)
	mustSet(t, c, "k", 1)
	lease, ok := c.Acquire("k")
	c.Delete("k")
	lease.Release()
	assert.True(t, ok)
	assert.Equal(t, 1, lease.Value())
	assert.NotPanics(t, ember.Lease[int]{}.Release)
}

func TestLeaseReleasedWhileAClearIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, released := openSlowRelease[freeEffort](t)
		mustSet(t, c, 1, heavyValue)
		mustSet(t, c, 2, lightValue)
		lease, _ := c.Acquire(2)
		c.Unlink(1)
		c.ClearAsync()
		lease.Release()
		elapse(3 * releaseTime)
		require.EqualValues(t, 2, released.Load())
	})
}

func TestEveryWaiterLeasesALoadedValue(t *testing.T) {
	type fate struct {
		during, after func(*intCache)
		cause         ember.Cause
	}
	nothing, remove := func(*intCache) {}, func(c *intCache) { c.Delete("k") }
	bubblePairs(t, loadingCalls, map[string]fate{
		"stored": {nothing, remove, ember.Deleted},
		"beaten": {remove, nothing, ember.Rejected},
		"closed": {func(c *intCache) { _ = c.Close() }, nothing, ember.Rejected},
	}, func(t *testing.T, start loadingCall, f fate) {
		c, removed := openRecorded[string, int](t)
		start.begin(context.Background(), c, slowSource(7, nil).ignoringContext)
		leases := make(chan ember.Lease[int], 2)
		for range cap(leases) {
			go func() {
				lease, _ := c.AcquireOrLoad(t.Context(), "k", yields(0, errSource))
				leases <- lease
			}()
		}
		synctest.Wait()
		f.during(c)
		elapse(sourceDelay)
		f.after(c)
		for range cap(leases) {
			require.Empty(t, removed.take())
			lease := <-leases
			require.Equal(t, 7, lease.Value())
			lease.Release()
		}
		removed.requireOnly(t, 7, f.cause)
	})
}

// A source that says "not modified" makes a loader return the very object that is being refreshed.
func TestLeaseSurvivesAReloadOfTheSameObject(t *testing.T) {
	onHeapOnly(t)
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, *int](t)
		value := new(int)
		mustSet(t, c, "k", value)
		lease, _ := c.Acquire("k")
		_, err := c.Refresh(t.Context(), "k", func(context.Context, string) (*int, error) { return value, nil })
		require.NoError(t, err)
		c.Delete("k")
		synctest.Wait()
		require.Empty(t, removed.take())
		lease.Release()
		removed.requireOnly(t, value, ember.Deleted)
	})
}

func TestUnstoredRefreshOfTheSameObjectReportsItOnce(t *testing.T) {
	onHeapOnly(t)
	type cache = ember.Cache[string, *int]
	type row struct {
		during func(*cache)
		life   time.Duration
	}
	bubbleEach(t, map[string]row{
		"Delete":          {func(c *cache) { c.Delete("k") }, time.Hour},
		"Clear":           {(*cache).Clear, time.Hour},
		"Expire":          {func(c *cache) { c.Expire("k", time.Hour) }, time.Hour},
		"a past deadline": {func(*cache) {}, 0},
	}, func(t *testing.T, r row) {
		c, removed := openRecorded[string, *int](t)
		value := new(int)
		mustSet(t, c, "k", value)
		lease, _ := c.Acquire("k")
		_, err := c.Refresh(context.Background(), "k", func(context.Context, string) (*int, error) {
			r.during(c)
			return value, nil
		}, ember.ExpireAt(time.Now().Add(r.life)))
		require.NoError(t, err)
		require.NoError(t, c.Close())
		require.Empty(t, removed.take(), "it is leased")
		lease.Release()
		require.Len(t, removed.take(), 1)
	})
}

func TestLeaseHoldsAValueThatItsLoaderStored(t *testing.T) {
	onHeapOnly(t)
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
