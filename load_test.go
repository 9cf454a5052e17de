package ember_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const sourceDelay = time.Second

// A source answers after sourceDelay, unless its context ends first.
type source struct {
	value int
	err   error
	calls atomic.Int32
}

func slowSource(value int, err error) *source { return &source{value: value, err: err} }

func (s *source) load(ctx context.Context, _ string) (int, error) {
	s.calls.Add(1)
	select {
	case <-time.After(sourceDelay):
		return s.value, s.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// ignoringContext is load, for a loader that does not look at its context.
func (s *source) ignoringContext(_ context.Context, key string) (int, error) {
	return s.load(context.Background(), key)
}

// A pending is a loading call for "k" on a goroutine of its own.
type pending struct {
	done     chan struct{}
	value    int
	err      error
	returned bool
	panicked any
}

// begin returns once the call has ended or is blocked.
func (call loadingCall) begin(ctx context.Context, c *intCache, load intLoader, opts ...ember.SetOption) *pending {
	p := &pending{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.returned, p.panicked = isolated(func() { p.value, p.err = call(c, ctx, "k", load, opts...) })
	}()
	synctest.Wait()
	return p
}

func (p *pending) failure() error {
	<-p.done
	return p.err
}

func (p *pending) requireResult(t *testing.T, want int) {
	t.Helper()
	require.NoError(t, p.failure())
	require.Equal(t, want, p.value)
}

// A loader runs on its caller's goroutine or on another, depending on the context.
var contexts = map[string]func(*testing.T) context.Context{
	"uncancellable": func(*testing.T) context.Context { return context.Background() },
	"cancellable":   (*testing.T).Context,
}

// eachLoad runs test in a bubble for each loading method and each kind of context.
func eachLoad(t *testing.T, calls map[string]loadingCall, test func(context.Context, *testing.T, loadingCall)) {
	t.Helper()
	bubblePairs(t, calls, contexts, func(t *testing.T, call loadingCall, ctx func(*testing.T) context.Context) {
		test(ctx(t), t, call)
	})
}

func TestStampedeLoadsOnce(t *testing.T) {
	calls := slices.Collect(maps.Values(readThroughCalls))
	forEach(t, contexts, func(t *testing.T, ctx func(*testing.T) context.Context) {
		c, removed := openRecorded[string, int](t)
		var loads [1000]atomic.Int32
		together(8, func(worker int) {
			for i := range loads {
				value, err := calls[worker%len(calls)](c, ctx(t), strconv.Itoa(i), func(context.Context, string) (int, error) {
					if loads[i].Add(1); i%2 == 0 {
						runtime.Gosched()
					}
					return i, nil
				})
				if err != nil || value != i {
					t.Errorf("key %d gave %d, %v", i, value, err)
				}
			}
		})
		for i := range loads {
			require.EqualValues(t, 1, loads[i].Load(), "loads of key %d", i)
		}
		require.EqualValues(t, len(loads), c.Stats().Loads)
		require.Empty(t, removed.take())
		require.Zero(t, c.Flights())
	})
}

func TestEveryLoadingMethodSharesAFlight(t *testing.T) {
	bubblePairs(t, loadingCalls, loadingCalls, func(t *testing.T, first, joining loadingCall) {
		c, src := open[string, int](t), slowSource(7, nil)
		a, b := first.begin(context.Background(), c, src.load), joining.begin(t.Context(), c, src.load)
		a.requireResult(t, 7)
		b.requireResult(t, 7)
		require.EqualValues(t, 1, src.calls.Load())
	})
}

func TestLoadErrorIsSharedAndNotCached(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openRecorded[string, int](t, ember.WithNegativeTTL(time.Hour))
		src := slowSource(7, errSource)
		a, b := call.begin(ctx, c, src.load), call.begin(ctx, c, src.load)
		require.ErrorIs(t, a.failure(), errSource)
		require.ErrorIs(t, b.failure(), errSource)
		require.EqualValues(t, 1, c.Stats().LoadFailures)
		call.begin(ctx, c, yields(8, nil)).requireResult(t, 8)
		require.Empty(t, removed.take())
	})
}

// interruptions change "k", whose load has the tag "t", and return what it should hold from then on, or 0.
var interruptions = func() map[string]func(*intCache) int {
	all := map[string]func(*intCache) int{
		"Take":            func(c *intCache) int { c.Take("k"); return 0 },
		"Set":             func(c *intCache) int { _ = c.Set("k", 5); return 5 },
		"Compute a value": func(c *intCache) int { _ = computeWrite(c, "k", 5); return 5 },
		"Set in the past": func(c *intCache) int { _ = c.Set("k", 5, ember.ExpireAt(time.Now())); return 0 },
		"Set and Delete":  func(c *intCache) int { _ = c.Set("k", 5); c.Delete("k"); return 0 },
		"Set and expiry":  func(c *intCache) int { _ = c.Set("k", 5, ember.TTL(1)); time.Sleep(time.Nanosecond); return 0 },
	}
	for name, call := range removingCalls {
		all[name] = func(c *intCache) int { call.remove(c, "k"); return 0 }
	}
	return all
}()

func requireOutcome(t *testing.T, c *intCache, want int) {
	t.Helper()
	got, ok := c.Peek("k")
	require.Equal(t, want != 0, ok)
	require.Equal(t, want, got)
}

func TestWriteBeatsALoadInFlight(t *testing.T) {
	bubblePairs(t, loadingCalls, interruptions, func(t *testing.T, call loadingCall, interrupt func(*intCache) int) {
		c, removed := openRecorded[string, int](t)
		src := slowSource(7, nil)
		starter, waiter := call.begin(context.Background(), c, src.load, ember.Tags("t")), call.begin(t.Context(), c, src.load)
		want := interrupt(c)
		starter.requireResult(t, 7)
		waiter.requireResult(t, 7)
		requireOutcome(t, c, want)
		require.Contains(t, removed.take(), report[int]{7, ember.Rejected})
	})
}

func TestLaterCallerDoesNotJoinABeatenLoad(t *testing.T) {
	bubblePairs(t, loadingCalls, interruptions, func(t *testing.T, call loadingCall, interrupt func(*intCache) int) {
		c := open[string, int](t)
		early := call.begin(t.Context(), c, slowSource(7, nil).load, ember.Tags("t"))
		elapse(sourceDelay / 2)
		interrupt(c)
		// The beaten load lands while this one is still in flight.
		loadingCalls["Refresh"].begin(t.Context(), c, slowSource(8, nil).load, ember.Tags("t")).requireResult(t, 8)
		early.requireResult(t, 7)
		requireValue(t, c, "k", 8)
	})
}

func TestDeleteTagBeatsATagThatTheLoaderSetsLater(t *testing.T) {
	for _, outcome := range []error{nil, ember.ErrNotFound} {
		eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
			c := open[string, int](t, ember.WithNegativeTTL(time.Hour))
			go func() {
				_, _ = c.GetOrLoadResult(ctx, "k", func(context.Context, string) (ember.Result[int], error) {
					time.Sleep(sourceDelay)
					return ember.Result[int]{Value: 7, Tags: []string{"t"}}, outcome
				})
			}()
			synctest.Wait()
			before := call.begin(ctx, c, yields(0, errSource))
			c.DeleteTag("t")
			call.begin(ctx, c, yields(8, nil)).requireResult(t, 8)
			require.ErrorIs(t, before.failure(), outcome)
			requireValue(t, c, "k", 8)
		})
	}
}

func TestUnrelatedCallsLeaveALoadAlone(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c := open[string, int](t)
		c.CollideAllHashes()
		c.DeleteTag("t")
		p := call.begin(ctx, c, slowSource(7, nil).load, ember.Tags("t"))
		mustSet(t, c, "other", 1, ember.Tags("u"))
		c.DeleteTag("u")
		require.NoError(t, replaceWrite(c, "k", 1))
		require.Error(t, c.Set("k", 1, ember.TTL(0)))
		require.NoError(t, c.Configure(ember.WithPolicy(ember.AllKeysLFU)))
		p.requireResult(t, 7)
		requireValue(t, c, "k", 7)
	})
}

// A source changes and then invalidates. Nobody who asks after that may get the older version.
func TestInvalidationIsNeverUndoneByARacingLoad(t *testing.T) {
	calls := slices.Collect(maps.Values(loadingCalls))
	for name, invalidate := range removingCalls {
		t.Run(name, func(t *testing.T) {
			c := open[string, int](t, ember.WithRefreshAfter(time.Microsecond))
			var version, invalidated atomic.Int32
			load := func(context.Context, string) (int, error) {
				defer runtime.Gosched()
				return int(version.Load()), nil
			}
			const rounds = 300
			together(len(calls)+1, func(worker int) {
				for ; invalidated.Load() < rounds; runtime.Gosched() {
					if worker == len(calls) {
						next := version.Add(1)
						invalidate.remove(c, "k")
						invalidated.Store(next)
						continue
					}
					least := int(invalidated.Load())
					if got, err := calls[worker](c, t.Context(), "k", load, ember.Tags("t")); err != nil || got < least {
						t.Errorf("got version %d, %v after version %d was announced", got, err, least)
						return
					}
				}
			})
			// A refresh that is under way holds room, which would look like a leak.
			require.Eventually(t, func() bool { return c.Refreshing() == 0 }, time.Minute, time.Millisecond)
			require.NoError(t, c.Close())
		})
	}
}

func TestCancellationFailsOnlyItsOwnCaller(t *testing.T) {
	bubblePairs(t, loadingCalls, map[string]int{"starter": 0, "waiter": 1}, func(t *testing.T, call loadingCall, quitter int) {
		c, removed := openRecorded[string, int](t)
		src, start := slowSource(7, nil), time.Now()
		doomed, cancel := context.WithCancel(t.Context())
		ctxs := []context.Context{t.Context(), t.Context()}
		ctxs[quitter] = doomed
		callers := []*pending{call.begin(ctxs[0], c, src.load), call.begin(ctxs[1], c, src.load)}
		cancel()
		require.ErrorIs(t, callers[quitter].failure(), context.Canceled)
		require.Zero(t, time.Since(start))
		callers[1-quitter].requireResult(t, 7)
		require.True(t, c.Delete("k"))
		removed.requireOnly(t, 7, ember.Deleted)
	})
}

func TestLoadOutlivesAllItsCallers(t *testing.T) {
	bubbleEach(t, loadingCalls, func(t *testing.T, call loadingCall) {
		c, src := open[string, int](t), slowSource(7, nil)
		ctx, cancel := context.WithTimeout(t.Context(), sourceDelay/2)
		defer cancel()
		require.ErrorIs(t, call.begin(ctx, c, src.load).failure(), context.DeadlineExceeded)
		elapse(sourceDelay)
		requireValue(t, c, "k", 7)

		_, err := call(c, ctx, "other", src.load)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.EqualValues(t, 1, c.Stats().Loads, "a caller that has given up starts no load")
	})
}

func TestLoaderContext(t *testing.T) {
	type traceKey struct{}
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		var given context.Context
		call.begin(context.WithValue(ctx, traceKey{}, "trace"), open[string, int](t), func(ctx context.Context, key string) (int, error) {
			given = ctx
			return len(key), ctx.Err()
		}).requireResult(t, 1)
		deadline, _ := given.Deadline()
		assert.Equal(t, time.Minute, time.Until(deadline))
		assert.Equal(t, "trace", given.Value(traceKey{}))
		assert.ErrorIs(t, given.Err(), context.Canceled, "it ends with the load")
	})
}

func TestLoadTimeoutEndsTheLoadersContext(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, start := open[string, int](t, ember.WithLoadTimeout(sourceDelay/2)), time.Now()
		require.ErrorIs(t, call.begin(ctx, c, slowSource(7, nil).load).failure(), context.DeadlineExceeded)
		require.Equal(t, sourceDelay/2, time.Since(start))
	})
}

func TestLoaderThatIgnoresItsDeadlineBlocksNobodyElse(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openRecorded[string, int](t, ember.WithLoadTimeout(time.Second))
		start := time.Now()
		call.begin(ctx, c, func(context.Context, string) (int, error) { time.Sleep(time.Minute); return 7, nil })
		assert.ErrorIs(t, call.begin(ctx, c, yields(0, errSource)).failure(), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		call.begin(ctx, c, yields(8, nil)).requireResult(t, 8)
		elapse(time.Minute)
		requireValue(t, c, "k", 8)
		removed.requireOnly(t, 7, ember.Rejected)
	})
}

func TestLoaderCrashHangsNoWaiter(t *testing.T) {
	forEach(t, crashes, func(t *testing.T, crash func()) {
		_, problem := isolated(crash)
		eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
			c, removed := openRecorded[string, int](t, ember.WithNegativeTTL(time.Hour))
			starter := call.begin(ctx, c, func(context.Context, string) (int, error) { time.Sleep(sourceDelay); crash(); return 7, nil })
			var crashed *ember.PanicError
			require.ErrorAs(t, call.begin(ctx, c, yields(0, errSource)).failure(), &crashed)
			assert.Equal(t, problem, crashed.Value)
			assert.Contains(t, string(crashed.Stack), "TestLoaderCrashHangsNoWaiter")
			assert.Regexp(t, "panicked: boom|Goexit", crashed.Error())
			assert.True(t, starter.failure() != nil || !starter.returned)
			assert.Equal(t, problem, starter.panicked)
			assert.EqualValues(t, 1, c.Stats().LoadFailures)
			call.begin(ctx, c, yields(8, nil)).requireResult(t, 8)
			assert.Empty(t, removed.take())
		})
	})
}

func TestLoaderMayCallTheCache(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, _ := openRecorded[string, int](t)
		call.begin(ctx, c, func(_ context.Context, key string) (int, error) {
			callEveryMethod(c, "other")
			return 7, c.Set(key, 5)
		}).requireResult(t, 7)
		requireValue(t, c, "k", 5)
	})
}

func TestLoaderThatAsksForItsOwnKeyGetsAnError(t *testing.T) {
	bubblePairs(t, loadingCalls, loadingCalls, func(t *testing.T, outer, inner loadingCall) {
		c, start := open[string, int](t), time.Now()
		_, err := outer(c, t.Context(), "k", func(ctx context.Context, _ string) (int, error) {
			return inner(c, ctx, "between", func(ctx context.Context, _ string) (int, error) {
				return inner(c, ctx, "k", yields(7, nil))
			})
		})
		require.ErrorIs(t, err, ember.ErrLoadCycle)
		require.Zero(t, time.Since(start))
	})
}

func TestNilLoaderIsAnError(t *testing.T) {
	c := open[string, int](t)
	_, err := c.GetOrLoad(t.Context(), "k", nil)
	assert.ErrorContains(t, err, "loader is nil")
	_, err = c.GetOrLoadMany(t.Context(), []string{"k"}, nil)
	assert.ErrorContains(t, err, "loader is nil")
}

func TestNotFoundIsCachedOnlyUnderNegativeTTL(t *testing.T) {
	eachLoad(t, readThroughCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openRecorded[string, int](t, ember.WithTTL(time.Hour))
		src := slowSource(7, fmt.Errorf("no such row: %w", ember.ErrNotFound))
		requireCalls := func(want int32) {
			t.Helper()
			require.ErrorIs(t, call.begin(ctx, c, src.load, ember.TTL(time.Minute)).failure(), ember.ErrNotFound)
			require.Equal(t, want, src.calls.Load())
		}
		requireCalls(1)
		require.NoError(t, c.Configure(ember.WithNegativeTTL(time.Second)))
		requireCalls(2)
		elapse(time.Second - 1)
		requireCalls(2)
		elapse(1)
		requireCalls(3)
		stats := c.Stats()
		assert.Equal(t, []int{1, 0, 0}, []int{stats.Absences, stats.Entries, stats.EntriesWithTTL})
		assert.Zero(t, stats.LoadFailures)
		assert.Empty(t, removed.take())
	})
}

func cacheAbsence(t *testing.T, c *intCache, key string) {
	t.Helper()
	_, err := c.GetOrLoad(context.Background(), key, yields(0, ember.ErrNotFound), ember.Tags("t"))
	require.ErrorIs(t, err, ember.ErrNotFound)
}

func TestCachedAbsenceReadsAsMissing(t *testing.T) {
	bubbleEach(t, probes, func(t *testing.T, found probe) {
		c := open[string, int](t, ember.WithNegativeTTL(time.Hour))
		cacheAbsence(t, c, "k")
		require.False(t, found(c, "k"))
	})
	bubbleEach(t, directWrites, func(t *testing.T, write writingCall) {
		c, removed := openRecorded[string, int](t, ember.WithNegativeTTL(time.Hour), ember.WithMaxEntries(1), ember.WithPolicy(ember.NoEviction))
		cacheAbsence(t, c, "k")
		require.NoError(t, write(c, "k", 7))
		info := mustInspect(t, c, "k")
		require.Zero(t, info.TTL)
		require.Empty(t, info.Tags)
		require.Empty(t, removed.take())
	})
}

func TestInvalidationForgetsACachedAbsence(t *testing.T) {
	for name, call := range removingCalls {
		if name == "DeleteFunc" {
			continue // it has no value to show to its function
		}
		c := open[string, int](t, ember.WithNegativeTTL(time.Hour))
		cacheAbsence(t, c, "k")
		call.remove(c, "k")
		_, err := c.GetOrLoad(t.Context(), "k", yields(7, nil))
		assert.NoError(t, err, name)
		assert.NoError(t, c.Close())
	}
}

func TestCachedAbsencesCountAgainstTheLimits(t *testing.T) {
	forEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		counted := open[string, int](t, ember.WithPolicy(policy), ember.WithNegativeTTL(time.Hour), ember.WithMaxEntries(10))
		weighed := open[string, int](t, ember.WithPolicy(policy), ember.WithNegativeTTL(time.Hour), ember.WithMaxMemory(8<<10))
		for i := range 200 {
			cacheAbsence(t, counted, strconv.Itoa(i))
			cacheAbsence(t, weighed, strconv.Itoa(i))
		}
		assert.Equal(t, 10, counted.Stats().Absences)
		assert.InDelta(t, 6<<10, weighed.Stats().UsedBytes, 2<<10)
	})
}

func TestResultSetsItsOwnOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, int](t, ember.WithMaxMemory(1<<20))
		load := func(key string, result ember.Result[int]) error {
			result.Value = 7
			value, err := c.GetOrLoadResult(t.Context(), key, func(context.Context, string) (ember.Result[int], error) {
				return result, nil
			}, ember.TTL(time.Minute), ember.Tags("call"))
			assert.Equal(t, err == nil, value == 7)
			synctest.Wait()
			return err
		}
		require.NoError(t, load("ttl", ember.Result[int]{TTL: time.Hour, Tags: []string{"a"}, Size: 5000}))
		info := mustInspect(t, c, "ttl")
		assert.Equal(t, time.Hour, info.TTL)
		assert.Equal(t, []string{"a", "call"}, info.Tags)
		assert.Greater(t, info.Size, int64(5000))

		require.NoError(t, load("at", ember.Result[int]{ExpireAt: time.Now().Add(time.Second)}))
		assert.Equal(t, time.Second, mustInspect(t, c, "at").TTL)

		for _, unstored := range []struct {
			result ember.Result[int]
			err    error
		}{
			{ember.Result[int]{NoStore: true}, nil},
			{ember.Result[int]{ExpireAt: time.Now()}, nil},
			{ember.Result[int]{Size: 2 << 20}, nil},
			{ember.Result[int]{TTL: -1}, ember.ErrInvalidTTL},
			{ember.Result[int]{TTL: 1, ExpireAt: time.Now()}, ember.ErrInvalidTTL},
		} {
			require.ErrorIs(t, load("k", unstored.result), unstored.err)
			requireMissing(t, c, "k")
			removed.requireOnly(t, 7, ember.Rejected)
		}
	})
}

func TestLoadedValueWithNoRoomIsStillReturned(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, removed := openRecorded[string, int](t, ember.WithMaxEntries(1), ember.WithPolicy(ember.NoEviction))
		mustSet(t, c, "kept", 1)
		call.begin(ctx, c, yields(7, nil)).requireResult(t, 7)
		requireMissing(t, c, "k")
		removed.requireOnly(t, 7, ember.Rejected)
	})
}

func TestTTLOfALoadedValueStartsWhenItIsStored(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c := open[string, int](t)
		call.begin(ctx, c, slowSource(7, nil).load, ember.TTL(time.Minute)).requireResult(t, 7)
		require.Equal(t, time.Minute, mustInspect(t, c, "k").TTL)
	})
}

func TestBatchLoadsOnlyWhatNobodyHas(t *testing.T) {
	bubbleEach(t, contexts, func(t *testing.T, ctx func(*testing.T) context.Context) {
		c, removed := openRecorded[string, int](t, ember.WithNegativeTTL(time.Hour))
		mustSet(t, c, "stored", 1)
		cacheAbsence(t, c, "absent")
		loadingCalls["GetOrLoad"].begin(ctx(t), c, slowSource(2, nil).load)
		var asked [][]string
		for range 2 {
			values, err := c.GetOrLoadMany(ctx(t), []string{"stored", "absent", "k", "new", "unknown", "new"}, func(_ context.Context, keys []string) (map[string]int, error) {
				asked = append(asked, slices.Clone(keys))
				clear(keys)
				return map[string]int{"new": 3, "stored": 4}, nil
			})
			require.NoError(t, err)
			require.Equal(t, map[string]int{"stored": 1, "k": 2, "new": 3}, values)
		}
		require.Equal(t, [][]string{{"new", "unknown"}}, asked)
		removed.requireOnly(t, 4, ember.Rejected)
	})
}

func TestFailedBatchCachesNoAbsence(t *testing.T) {
	failures := map[string]error{"error": errSource, "ErrNotFound": errors.Join(errSource, ember.ErrNotFound)}
	bubblePairs(t, failures, contexts, func(t *testing.T, failure error, ctx func(*testing.T) context.Context) {
		c, removed := openRecorded[string, int](t, ember.WithNegativeTTL(time.Hour))
		mustSet(t, c, "stored", 1)
		values, err := c.GetOrLoadMany(ctx(t), []string{"stored", "a", "b"}, func(context.Context, []string) (map[string]int, error) {
			return map[string]int{"a": 2}, failure
		})
		synctest.Wait()
		require.ErrorContains(t, err, errSource.Error())
		require.NotErrorIs(t, err, ember.ErrNotFound)
		require.Equal(t, map[string]int{"stored": 1}, values)
		require.Zero(t, c.Stats().Absences)
		require.EqualValues(t, 2, c.Stats().LoadFailures)
		removed.requireOnly(t, 2, ember.Rejected)
	})
}

func TestOverlappingBatchesDoNotWaitForEachOther(t *testing.T) {
	bubbleEach(t, contexts, func(t *testing.T, ctx func(*testing.T) context.Context) {
		c := open[int, int](t)
		const rounds, width = 100, 6
		together(width, func(worker int) {
			for round := range rounds {
				keys := make([]int, width)
				for i := range keys {
					keys[i] = round*width + (i+worker)%width
				}
				values, err := c.GetOrLoadMany(ctx(t), keys, func(_ context.Context, keys []int) (map[int]int, error) {
					time.Sleep(time.Millisecond)
					values := map[int]int{}
					for _, key := range keys {
						values[key] = key
					}
					return values, nil
				})
				assert.NoError(t, err)
				assert.Len(t, values, width)
			}
		})
		require.EqualValues(t, rounds*width, c.Stats().Loads)
	})
}
