package ember_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const staleAfter, staleTTL = 2 * time.Second, 10 * time.Second

// openStale returns a cache in which "k" holds 1, has the tag "t" and has just turned stale.
func openStale(t *testing.T, opts ...ember.Option) (*intCache, *reports[int]) {
	t.Helper()
	c, removed := openRecorded[string, int](t, append(opts, ember.WithRefreshAfter(staleAfter), ember.WithTTL(staleTTL))...)
	mustSet(t, c, "k", 1, ember.Tags("t"))
	elapse(staleAfter)
	return c, removed
}

func TestStaleValueIsServedWhileItReloads(t *testing.T) {
	eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openStale(t)
		src := slowSource(2, nil)
		for range 4 {
			call.begin(ctx, c, src.load).requireResult(t, 1)
			elapse(sourceDelay / 4)
		}
		info := mustInspect(t, c, "k")
		assert.Equal(t, staleTTL, info.TTL)
		assert.Equal(t, []string{"t"}, info.Tags)
		removed.requireOnly(t, 1, ember.Replaced)

		elapse(staleAfter - 1)
		call.begin(ctx, c, src.load).requireResult(t, 2)
		assert.EqualValues(t, 1, src.calls.Load())
		assert.EqualValues(t, 1, c.Stats().Refreshes)
	})
}

func TestRefreshOutlivesItsCaller(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		c, _ := openStale(t)
		ctx, cancel := context.WithCancel(t.Context())
		call.begin(ctx, c, slowSource(2, nil).load).requireResult(t, 1)
		cancel()
		elapse(sourceDelay)
		requireValue(t, c, "k", 2)
	})
}

func TestOldValueIsServedThroughFailuresUntilItsDeadline(t *testing.T) {
	failures := merged(crashes, map[string]func(){"error": func() {}})
	bubblePairs(t, readThroughCalls, failures, func(t *testing.T, call loadingCall, fail func()) {
		var log logBook
		c, removed := openStale(t, log.option(), ember.WithNegativeTTL(time.Hour))
		const reads = 80
		for range reads {
			call.begin(t.Context(), c, func(context.Context, string) (int, error) { fail(); return 0, errSource }).requireResult(t, 1)
			elapse((staleTTL - staleAfter) / reads)
		}
		stats := c.Stats()
		assert.Equal(t, stats.Refreshes, stats.RefreshFailures)
		assert.Greater(t, stats.Refreshes, uint64(1), "a failed refresh is tried again")
		assert.Less(t, stats.Refreshes, uint64(reads), "but not on every read")
		assert.Contains(t, log.String(), "refresh failed")
		require.ErrorIs(t, call.begin(t.Context(), c, yields(0, errSource)).failure(), errSource)
		removed.requireOnly(t, 1, ember.Expired)
	})
}

func TestStalledRefreshDoesNotExtendTheOldValue(t *testing.T) {
	eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, _ := openStale(t)
		stalled := func(context.Context, string) (int, error) { time.Sleep(2 * staleTTL); return 2, nil }
		call.begin(ctx, c, stalled).requireResult(t, 1)
		elapse(staleTTL - staleAfter - 1)
		call.begin(ctx, c, stalled).requireResult(t, 1)
		elapse(1)
		requireMissing(t, c, "k")
		call.begin(ctx, c, stalled).requireResult(t, 2)
		require.EqualValues(t, 1, c.Stats().Loads)
	})
}

func TestWriteBeatsARefresh(t *testing.T) {
	changes := merged(interruptions, map[string]func(*intCache) int{
		"Replace":    func(c *intCache) int { _ = replaceWrite(c, "k", 5); return 5 },
		"Incr":       func(c *intCache) int { _, _ = ember.Incr(c, "k", 4); return 5 },
		"Expire now": func(c *intCache) int { c.Expire("k", 0); return 0 },
	})
	bubblePairs(t, loadingCalls, changes, func(t *testing.T, call loadingCall, change func(*intCache) int) {
		c, removed := openStale(t)
		call.begin(t.Context(), c, slowSource(2, nil).load)
		want := change(c)
		elapse(sourceDelay)
		requireOutcome(t, c, want)
		require.Contains(t, removed.take(), report[int]{2, ember.Rejected})
	})
}

func TestRefreshThatFindsNothingRemovesTheValue(t *testing.T) {
	negativeTTLs := map[string]time.Duration{"uncached": 0, "cached": time.Hour}
	bubblePairs(t, loadingCalls, negativeTTLs, func(t *testing.T, call loadingCall, negativeTTL time.Duration) {
		c, removed := openStale(t, ember.WithNegativeTTL(negativeTTL))
		call.begin(t.Context(), c, yields(0, ember.ErrNotFound))
		requireMissing(t, c, "k")
		removed.requireOnly(t, 1, ember.Deleted)
		require.Zero(t, c.Stats().RefreshFailures)
	})
}

func TestRefreshReloadsAFreshValue(t *testing.T) {
	bubbleEach(t, contexts, func(t *testing.T, ctx func(*testing.T) context.Context) {
		c, refresh := open[string, int](t), loadingCalls["Refresh"]
		mustSet(t, c, "k", 1)
		require.ErrorIs(t, refresh.begin(ctx(t), c, yields(0, errSource)).failure(), errSource)
		p := refresh.begin(ctx(t), c, slowSource(2, nil).load)
		loadingCalls["GetOrLoad"].begin(ctx(t), c, yields(0, errSource)).requireResult(t, 1)
		p.requireResult(t, 2)
		requireValue(t, c, "k", 2)
	})
}

func TestRefreshesAreBounded(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		c, src := open[string, int](t, ember.WithRefreshAfter(time.Hour)), slowSource(-1, nil)
		const keys, bound = 100, 32
		setRange(t, c, 0, keys)
		elapse(time.Hour)
		for _, want := range []int{bound, 2 * bound, 3 * bound, keys} {
			for i := range keys {
				_, err := call(c, t.Context(), strconv.Itoa(i), src.load)
				require.NoError(t, err)
			}
			elapse(sourceDelay)
			require.EqualValues(t, want, src.calls.Load())
		}
	})
}

func TestStaleKeysOfABatchReloadTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithRefreshAfter(time.Second))
		setRange(t, c, 0, 2)
		elapse(time.Second)
		setRange(t, c, 2, 3)
		var asked [][]string
		values, err := c.GetOrLoadMany(t.Context(), []string{"0", "1", "2", "1"}, func(_ context.Context, keys []string) (map[string]int, error) {
			asked = append(asked, keys)
			return map[string]int{"0": 10, "1": 11}, nil
		})
		require.NoError(t, err)
		require.Equal(t, map[string]int{"0": 0, "1": 1, "2": 2}, values)
		synctest.Wait()
		require.Equal(t, [][]string{{"0", "1"}}, asked)
		requireValue(t, c, "1", 11)
	})
}

func TestRefreshKeepsAnIdleTimeoutGivenWithTheCall(t *testing.T) {
	eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, _ := openStale(t)
		call.begin(ctx, c, yields(2, nil), ember.IdleTimeout(time.Second)).requireResult(t, 1)
		requireValue(t, c, "k", 2)
		elapse(time.Second)
		requireMissing(t, c, "k")
	})
}
