package ember_test

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const firstDelay = time.Second

// failEach asks for n keys that are not cached, from a source that fails.
func failEach(t *testing.T, c *intCache, n int, load intLoader) {
	for i := range n {
		isolated(func() {
			if _, err := c.GetOrLoad(context.Background(), "missing "+strconv.Itoa(i), load); err == nil {
				t.Error("a failed load gave a value")
			}
		})
	}
}

func TestRetryDelayDoublesUpToALimit(t *testing.T) {
	states := map[string][]ember.Option{
		"missing":   nil,
		"stale":     {ember.WithRefreshAfter(time.Millisecond)},
		"too stale": {ember.WithRefreshAfter(time.Millisecond), ember.WithMaxStale(0)},
	}
	bubblePairs(t, readThroughCalls, states, func(t *testing.T, call loadingCall, opts []ember.Option) {
		c := open[string, int](t, append(opts, ember.WithRetryDelay(firstDelay), ember.WithHz(1))...)
		if opts != nil {
			mustSet(t, c, "k", 1)
		}
		const step = firstDelay / 4
		var asked []time.Time
		for len(asked) < 9 {
			elapse(step)
			value, err := call(c, t.Context(), "k", func(context.Context, string) (int, error) {
				asked = append(asked, time.Now())
				return 0, errSource
			})
			synctest.Wait()
			if opts == nil {
				require.ErrorIs(t, err, errSource)
			} else {
				require.Equal(t, 1, value)
			}
		}
		for i := range asked[1:] {
			least, gap := firstDelay<<min(i, 5), asked[i+1].Sub(asked[i])
			assert.True(t, least <= gap && gap <= least*3/2+step, "delay %d is %v", i, gap)
		}
	})
}

func TestRetryDelaysOfKeysEndApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithRetryDelay(firstDelay), ember.WithSeed(1))
		failEach(t, c, 200, yields(0, errSource))
		elapse(firstDelay * 5 / 4)
		failEach(t, c, 200, yields(0, errSource))
		assert.InDelta(t, 300, c.Stats().Loads, 40)
	})
}

func TestSuccessResetsTheRetryDelay(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		c := open[string, int](t, ember.WithRetryDelay(firstDelay), ember.WithRefreshAfter(time.Second), ember.WithMaxStale(0))
		for value := 1; value <= 2; value++ {
			for range 4 {
				call.begin(t.Context(), c, yields(0, errSource))
				elapse(12 * firstDelay)
			}
			call.begin(t.Context(), c, yields(value, nil)).requireResult(t, value)
			elapse(time.Second)
		}
		call.begin(t.Context(), c, yields(0, errSource)).requireResult(t, 2)
		elapse(firstDelay * 3 / 2)
		call.begin(t.Context(), c, yields(3, nil)).requireResult(t, 3)
	})
}

func TestWriteOrInvalidationEndsTheRetryDelay(t *testing.T) {
	for _, cached := range []bool{false, true} {
		bubblePairs(t, readThroughCalls, interruptions, func(t *testing.T, call loadingCall, interrupt func(*intCache) int) {
			c := open[string, int](t, ember.WithRetryDelay(time.Hour), ember.WithRefreshAfter(time.Second), ember.WithMaxStale(0))
			if cached {
				mustSet(t, c, "k", 1, ember.Tags("t"))
				elapse(time.Second)
			}
			call.begin(t.Context(), c, yields(0, errSource), ember.Tags("t"))
			interrupt(c)
			elapse(time.Second)
			call.begin(t.Context(), c, yields(8, nil)).requireResult(t, 8)
			require.Zero(t, c.Stats().FailureBytes)
		})
	}
}

func TestFailureOfABeatenLoadStartsNoRetryDelay(t *testing.T) {
	bubblePairs(t, loadingCalls, interruptions, func(t *testing.T, call loadingCall, interrupt func(*intCache) int) {
		c := open[string, int](t, ember.WithRetryDelay(time.Hour))
		p := call.begin(t.Context(), c, slowSource(0, errSource).load, ember.Tags("t"))
		want := cmp.Or(interrupt(c), 8)
		require.ErrorIs(t, p.failure(), errSource)
		loadingCalls["GetOrLoad"].begin(t.Context(), c, yields(8, nil)).requireResult(t, want)
	})
}

func TestRefreshIgnoresTheRetryDelay(t *testing.T) {
	bubbleEach(t, loadingCalls, func(t *testing.T, call loadingCall) {
		c := open[string, int](t, ember.WithRetryDelay(time.Hour))
		call.begin(t.Context(), c, yields(0, errSource))
		require.ErrorIs(t, loadingCalls["GetOrLoad"].begin(t.Context(), c, yields(7, nil)).failure(), errSource)
		requireMissing(t, c, "k")
		require.Zero(t, c.Len())
		loadingCalls["Refresh"].begin(t.Context(), c, yields(8, nil)).requireResult(t, 8)
	})
}

func TestOnlyAFailureOfTheSourceStartsARetryDelay(t *testing.T) {
	errs := map[string]error{"not found": ember.ErrNotFound, "a caller's cancellation": fmt.Errorf("query: %w", context.Canceled)}
	bubblePairs(t, readThroughCalls, errs, func(t *testing.T, call loadingCall, err error) {
		c := open[string, int](t, ember.WithRetryDelay(time.Hour))
		require.ErrorIs(t, call.begin(t.Context(), c, yields(0, err)).failure(), err)
		call.begin(t.Context(), c, yields(8, nil)).requireResult(t, 8)
	})
}

func TestCrashStartsARetryDelay(t *testing.T) {
	bubblePairs(t, readThroughCalls, crashes, func(t *testing.T, call loadingCall, crash func()) {
		c := open[string, int](t, ember.WithRetryDelay(time.Hour))
		call.begin(t.Context(), c, func(context.Context, string) (int, error) { crash(); return 0, nil })
		var problem *ember.PanicError
		require.ErrorAs(t, call.begin(t.Context(), c, yields(8, nil)).failure(), &problem)
		require.Greater(t, c.Stats().FailureBytes, int64(len(problem.Stack)))
	})
}

func TestTimeoutStartsOneRetryDelay(t *testing.T) {
	loaders := map[string]intLoader{"heeded": hangs, "ignored": slowSource(0, errSource).ignoringContext}
	forEach(t, loaders, func(t *testing.T, load intLoader) {
		eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
			c := open[string, int](t, ember.WithRetryDelay(10*firstDelay), ember.WithLoadTimeout(sourceDelay/2))
			call.begin(ctx, c, load)
			time.Sleep(sourceDelay / 2) // the next caller comes at the very moment of the timeout
			_, err := call(c, ctx, "k", yields(7, nil))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			elapse(16 * firstDelay)
			call.begin(ctx, c, yields(8, nil)).requireResult(t, 8)
		})
	})
}

func TestPanicWhileAFailureIsRecordedHangsNoWaiter(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		var broken atomic.Bool
		c := open[string, int](t, ember.WithRetryDelay(time.Hour), ember.WithLoadTimeout(2*sourceDelay), ember.WithClock(func() time.Time {
			if broken.Load() {
				panic("boom")
			}
			return time.Now()
		}))
		p := call.begin(ctx, c, hangs)
		broken.Store(true)
		require.ErrorIs(t, p.failure(), context.DeadlineExceeded)
		synctest.Wait()
		broken.Store(false)
		var nilError *fs.PathError // its Error method panics
		require.Error(t, call.begin(ctx, c, slowSource(0, &textless{nilError}).load).failure())
	})
}

// A textless is an error whose text cannot be had.
type textless struct{ cause error }

func (e *textless) Error() string { return e.cause.Error() }

func TestFailuresEvictNothingFromAFullCache(t *testing.T) {
	bubbleEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		const budget = 1 << 20
		c := open[string, int](t, ember.WithMaxMemory(budget), ember.WithPolicy(policy), ember.WithTTL(time.Hour), ember.WithRetryDelay(time.Minute), ember.WithSeed(1))
		for i := 0; c.Stats().Evicted < 500; i += 100 {
			setRange(t, c, i, i+100, ember.Size(300))
		}
		held := c.Len()
		failEach(t, c, 40, yields(0, errSource))
		failEach(t, c, 40, yields(0, errSource))
		assert.EqualValues(t, 40, c.Stats().Loads, "there is room to remember them")
		failEach(t, c, 1000, yields(0, errSource))
		assert.Equal(t, held, c.Len())
		assert.LessOrEqual(t, c.Stats().UsedBytes, int64(budget))
	})
}

func TestWritesTakeRoomBackFromFailures(t *testing.T) {
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		const budget = 256 << 10
		c := open[string, int](t, ember.WithMaxMemory(budget), ember.WithPolicy(policy), ember.WithRetryDelay(time.Minute), ember.WithSeed(1))
		failEach(t, c, 1000, yields(0, errSource))
		require.Greater(t, c.Stats().FailureBytes, int64(budget*9/10))
		setRange(t, c, 0, 100, ember.Size(budget/128))
		require.Equal(t, 100, c.Len())
		c.Clear()
		failEach(t, c, 1000, yields(0, errSource))
		mustSet(t, c, "large", 1, ember.Size(budget*99/100))
	})
}

func TestFailuresAreChargedWhatTheyTake(t *testing.T) {
	c := open[string, int](t, ember.WithMaxMemory(4<<20), ember.WithRetryDelay(time.Hour))
	before := heapInUse()
	failEach(t, c, 20_000, func(_ context.Context, key string) (int, error) { return 0, fmt.Errorf("%s: %w", key, errSource) })
	assert.InEpsilon(t, c.Stats().FailureBytes, heapInUse()-before, 0.25)
}

func TestFailuresAreFewUnderAnEntryLimitAndAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithMaxEntries(10), ember.WithRetryDelay(firstDelay))
		setRange(t, c, 0, 10)
		failEach(t, c, 1024, yields(0, errSource))
		most := c.Stats().FailureBytes
		failEach(t, c, 3000, yields(0, errSource))
		assert.InEpsilon(t, most, c.Stats().FailureBytes, 0.05)
		assert.Equal(t, 10, c.Len())
		elapse(70 * firstDelay)
		assert.Zero(t, c.Stats().FailureBytes)
		assert.False(t, c.BackgroundIsAwake())
	})
}

func TestRetryDelayHoldsWhereNoRoomWasKeptFree(t *testing.T) {
	const budget = 2 << 20
	delay := ember.WithRetryDelay(time.Minute)
	full := func(t *testing.T, opts ...ember.Option) *intCache {
		c := open[string, int](t, append(opts, ember.WithSeed(1), ember.WithOnRemove(func(string, int, ember.Cause) {}))...)
		for i := 0; c.Stats().Evicted < 500; i += 100 {
			setRange(t, c, i, i+100, ember.Size(300))
		}
		return c
	}
	bubbleEach(t, map[string]func(*testing.T) (failing, holding *intCache){
		"turned on in a full cache": func(t *testing.T) (_, _ *intCache) {
			c := full(t, ember.WithMaxMemory(budget))
			require.NoError(t, c.Configure(delay))
			return c, c
		},
		"after a lowered limit": func(t *testing.T) (_, _ *intCache) {
			c := full(t, ember.WithMaxMemory(2*budget), delay)
			require.NoError(t, c.Configure(ember.WithMaxMemory(budget)))
			return c, c
		},
		"in a budget that another cache has filled": func(t *testing.T) (_, _ *intCache) {
			b, err := ember.NewBudget(budget)
			require.NoError(t, err)
			return open[string, int](t, ember.WithBudget(b), ember.WithSeed(1), delay), full(t, ember.WithBudget(b))
		},
	}, func(t *testing.T, prepare func(*testing.T) (failing, holding *intCache)) {
		c, holding := prepare(t)
		elapse(time.Second)
		held := holding.Len()
		failEach(t, c, 40, yields(0, errSource))
		failEach(t, c, 40, yields(0, errSource))
		assert.EqualValues(t, 40, c.Stats().Loads)
		failEach(t, c, 2000, yields(0, errSource))
		assert.Greater(t, holding.Len(), held-held/32, "no more goes than the share that is kept free")
	})
}

func TestTurningTheRetryDelayOffEndsIt(t *testing.T) {
	bubbleEach(t, map[string][]ember.Option{
		"missing":   nil,
		"stale":     {ember.WithRefreshAfter(time.Second)},
		"too stale": {ember.WithRefreshAfter(time.Second), ember.WithMaxStale(0)},
	}, func(t *testing.T, opts []ember.Option) {
		c := open[string, int](t, append(opts, ember.WithRetryDelay(time.Hour))...)
		if opts != nil {
			mustSet(t, c, "k", 1)
		}
		elapse(time.Second)
		_, _ = c.GetOrLoad(t.Context(), "k", yields(0, errSource))
		synctest.Wait()
		require.NoError(t, c.Configure(ember.WithRetryDelay(0)))
		_, err := c.GetOrLoad(t.Context(), "k", yields(2, nil))
		require.NoError(t, err)
		synctest.Wait()
		requireValue(t, c, "k", 2)
	})
}
