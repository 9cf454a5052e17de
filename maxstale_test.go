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

// causes collects what OnStale reports.
type causes []error

func (c *causes) option() ember.SetOption {
	return ember.OnStale(func(cause error) { *c = append(*c, cause) })
}

func TestCallersWaitOnlyOnceAValueIsTooStale(t *testing.T) {
	type row struct {
		age  time.Duration
		want int
	}
	forEach(t, map[string]row{"just before": {time.Second - 1, 1}, "at the bound": {time.Second, 2}}, func(t *testing.T, r row) {
		eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
			c, _ := openStale(t, ember.WithMaxStale(time.Second))
			var stale causes
			src := slowSource(2, nil)
			elapse(r.age)
			a, b := call.begin(ctx, c, src.load, stale.option()), call.begin(ctx, c, src.load)
			requireValue(t, c, "k", 1)
			a.requireResult(t, r.want)
			b.requireResult(t, r.want)
			elapse(sourceDelay)
			assert.Equal(t, []string{"t"}, mustInspect(t, c, "k").Tags)
			assert.EqualValues(t, 1, src.calls.Load())
			assert.Empty(t, stale)
		})
	})
}

func TestOldValueIsTheFallbackWhenTheReloadFails(t *testing.T) {
	errs := map[string]error{"error": errSource, "cancelled by someone else": context.Canceled}
	forEach(t, errs, func(t *testing.T, err error) {
		eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
			c, removed := openStale(t, ember.WithMaxStale(0))
			var first, second causes
			a, b := call.begin(ctx, c, slowSource(0, err).load, first.option()), call.begin(ctx, c, hangs, second.option())
			a.requireResult(t, 1)
			b.requireResult(t, 1)
			assert.Equal(t, causes{err, err}, append(first, second...))
			assert.EqualValues(t, 2, c.Stats().StaleFallbacks)

			require.ErrorIs(t, loadingCalls["Refresh"].begin(ctx, c, yields(0, err)).failure(), err)
			elapse(staleTTL - staleAfter - sourceDelay*3/2)
			require.ErrorIs(t, call.begin(ctx, c, slowSource(0, err).load).failure(), err, "it expired during the reload")
			removed.requireOnly(t, 1, ember.Expired)
		})
	})
}

func TestOldValueIsTheFallbackWhenTimeRunsOut(t *testing.T) {
	const patience = time.Second
	waits := map[string]func(*testing.T, *intCache) context.Context{
		"the caller's": func(t *testing.T, _ *intCache) context.Context { return within(t, patience) },
		"the load's": func(t *testing.T, c *intCache) context.Context {
			require.NoError(t, c.Configure(ember.WithLoadTimeout(patience)))
			return t.Context()
		},
		"in the queue": func(t *testing.T, c *intCache) context.Context {
			require.NoError(t, c.Configure(ember.WithMaxLoads(1)))
			occupy(t, c, "other", hangs)
			return within(t, patience)
		},
	}
	bubblePairs(t, readThroughCalls, waits, func(t *testing.T, call loadingCall, prepare func(*testing.T, *intCache) context.Context) {
		c, _ := openStale(t, ember.WithMaxStale(0))
		var stale causes
		start := time.Now()
		call.begin(prepare(t, c), c, hangs, stale.option()).requireResult(t, 1)
		assert.Equal(t, patience, time.Since(start))
		require.Len(t, stale, 1)
		assert.ErrorIs(t, stale[0], context.DeadlineExceeded)
	})
}

func TestNoFallbackAfterNotFoundOrCancellation(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		c, removed := openStale(t, ember.WithMaxStale(0))
		ctx, cancel := context.WithCancel(t.Context())
		quitter, waiter := call.begin(ctx, c, slowSource(0, ember.ErrNotFound).load), call.begin(t.Context(), c, hangs)
		cancel()
		require.ErrorIs(t, quitter.failure(), context.Canceled)
		require.ErrorIs(t, waiter.failure(), ember.ErrNotFound)
		synctest.Wait()
		removed.requireOnly(t, 1, ember.Deleted)
	})
}

func TestDeletedOrOverwrittenValueIsNoFallback(t *testing.T) {
	bubblePairs(t, readThroughCalls, interruptions, func(t *testing.T, call loadingCall, interrupt func(*intCache) int) {
		c, _ := openStale(t, ember.WithMaxStale(0))
		p := call.begin(t.Context(), c, slowSource(0, errSource).load)
		interrupt(c)
		require.ErrorIs(t, p.failure(), errSource)
	})
}

func TestOldValueIsServedAtOnceDuringTheRetryDelay(t *testing.T) {
	eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, _ := openStale(t, ember.WithMaxStale(0), ember.WithRetryDelay(time.Second))
		var stale causes
		call.begin(ctx, c, yields(0, errSource), stale.option()).requireResult(t, 1)
		call.begin(ctx, c, yields(2, nil), stale.option()).requireResult(t, 1)
		assert.Len(t, stale, 2)
		assert.Zero(t, c.Stats().FailureBytes)
	})
}

func TestCrashInOnStaleLeavesNoLease(t *testing.T) {
	bubblePairs(t, readThroughCalls, crashes, func(t *testing.T, call loadingCall, crash func()) {
		c, removed := openStale(t, ember.WithMaxStale(0))
		p := call.begin(t.Context(), c, yields(0, errSource), ember.OnStale(func(error) { crash() }))
		<-p.done
		require.False(t, p.returned)
		c.Delete("k")
		removed.requireOnly(t, 1, ember.Deleted)
	})
}

func TestBatchFallsBackKeyByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openStale(t, ember.WithMaxStale(0))
		mustSet(t, c, "fresh", 2)
		var stale causes
		values, err := c.GetOrLoadMany(t.Context(), []string{"k", "missing", "fresh", "k"}, func(_ context.Context, keys []string) (map[string]int, error) {
			assert.Equal(t, []string{"k", "missing"}, keys)
			return nil, errSource
		}, stale.option())
		require.ErrorIs(t, err, errSource)
		assert.Equal(t, map[string]int{"k": 1, "fresh": 2}, values)
		assert.Equal(t, causes{errSource}, stale)
	})
}

func TestResultSetsItsOwnRefreshTime(t *testing.T) {
	defaults := map[string]time.Duration{"none": 0, "shorter": time.Second, "longer": time.Hour}
	bubblePairs(t, readThroughCalls, defaults, func(t *testing.T, call loadingCall, byDefault time.Duration) {
		c := open[string, int](t, ember.WithRefreshAfter(byDefault))
		load := func(after time.Duration) error {
			_, err := c.GetOrLoadResult(t.Context(), "k", func(context.Context, string) (ember.Result[int], error) {
				return ember.Result[int]{Value: 1, RefreshAfter: after}, nil
			})
			return err
		}
		require.ErrorIs(t, load(-1), ember.ErrInvalidTTL)
		require.NoError(t, load(time.Minute))
		elapse(time.Minute - 1)
		call.begin(t.Context(), c, yields(2, nil)).requireResult(t, 1)
		elapse(1)
		call.begin(t.Context(), c, yields(3, nil)).requireResult(t, 1)
		requireValue(t, c, "k", 3)
	})
}

// A source that says "not modified" makes its loader return the object that the cache holds.
func TestRevalidatedValueKeepsEveryLease(t *testing.T) {
	onHeapOnly(t)
	bubbleEach(t, map[string]int{"the earlier ends first": 0, "the later ends first": 1}, func(t *testing.T, first int) {
		c, removed := openRecorded[string, *int](t, ember.WithRefreshAfter(time.Second), ember.WithMaxStale(0), ember.WithTTL(time.Hour))
		value := new(int)
		mustSet(t, c, "k", value)
		earlier, _ := c.Acquire("k")
		elapse(time.Second)
		later, err := c.AcquireOrLoad(t.Context(), "k", func(_ context.Context, key string) (*int, error) {
			old, _ := c.Peek(key)
			return old, nil
		})
		require.NoError(t, err)
		require.Same(t, value, later.Value())
		require.Equal(t, time.Hour, mustInspect(t, c, "k").TTL)

		c.Delete("k")
		leases := []ember.Lease[*int]{earlier, later}
		leases[first].Release()
		require.Empty(t, removed.take())
		leases[1-first].Release()
		removed.requireOnly(t, value, ember.Deleted)
	})
}

func TestRevalidationDoesNotBringBackARemovedValue(t *testing.T) {
	onHeapOnly(t)
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, *int](t, ember.WithRefreshAfter(time.Second), ember.WithMaxStale(0))
		value := new(int)
		mustSet(t, c, "k", value)
		elapse(time.Second)
		_, err := c.GetOrLoad(t.Context(), "k", func(_ context.Context, key string) (*int, error) {
			old, _ := c.Peek(key)
			c.Delete(key)
			return old, nil
		})
		require.NoError(t, err)
		synctest.Wait()
		requireMissing(t, c, "k")
		removed.requireOnly(t, value, ember.Deleted)
	})
}
