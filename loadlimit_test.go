package ember_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/internal/loading"
)

// A gauge counts the loaders that are running.
type gauge struct{ now, most, calls atomic.Int32 }

func (g *gauge) counting(load intLoader) intLoader {
	return func(ctx context.Context, key string) (int, error) {
		g.calls.Add(1)
		n := g.now.Add(1)
		defer g.now.Add(-1)
		for most := g.most.Load(); n > most && !g.most.CompareAndSwap(most, n); {
			most = g.most.Load()
		}
		return load(ctx, key)
	}
}

func hangs(ctx context.Context, _ string) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// occupy starts a load of another key, and returns once that is running or queued.
func occupy(t *testing.T, c *intCache, key string, load intLoader) {
	go func() { _, _ = c.GetOrLoad(t.Context(), key, load) }()
	synctest.Wait()
}

func TestAbandonedLoadsAreBounded(t *testing.T) {
	bubbleEach(t, loadingCalls, func(t *testing.T, call loadingCall) {
		c, src := open[string, int](t, ember.WithRetryDelay(time.Hour)), slowSource(7, nil)
		var running gauge
		waited := call.begin(t.Context(), c, src.load)
		together(loading.MaxAbandoned+100, func(i int) {
			_, err := call(c, within(t, time.Millisecond), strconv.Itoa(i), running.counting(src.load))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		require.Error(t, call.begin(within(t, time.Millisecond), c, src.load).failure())
		synctest.Wait()
		assert.EqualValues(t, loading.MaxAbandoned, running.now.Load())
		assert.Zero(t, c.Stats().FailureBytes, "a cancelled load starts no retry delay")
		waited.requireResult(t, 7)
		elapse(sourceDelay)
		assert.Equal(t, loading.MaxAbandoned+1, c.Len())
	})
}

func TestCloseEndsTheWaitForALoad(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, start := open[string, int](t), time.Now()
		starter, waiter := call.begin(ctx, c, hangs), call.begin(ctx, c, hangs)
		require.NoError(t, c.Close())
		require.ErrorIs(t, starter.failure(), ember.ErrClosed)
		require.ErrorIs(t, waiter.failure(), ember.ErrClosed)
		require.Zero(t, time.Since(start))
	})
}

func TestCloseCancelsARefresh(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		var log logBook
		var running gauge
		c, _ := openStale(t, log.option())
		call.begin(t.Context(), c, running.counting(hangs)).requireResult(t, 1)
		require.EqualValues(t, 1, running.now.Load())
		require.NoError(t, c.Close())
		synctest.Wait()
		require.Zero(t, running.now.Load())
		require.Empty(t, log.String())
	})
}

func TestCloseStartsNoQueuedLoad(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c, src := open[string, int](t, ember.WithMaxLoads(1)), slowSource(7, nil)
		occupy(t, c, "other", hangs)
		queued := call.begin(ctx, c, src.ignoringContext)
		require.NoError(t, c.Close())
		require.ErrorIs(t, queued.failure(), ember.ErrClosed)
		require.Zero(t, src.calls.Load())
	})
}

func TestMaxLoadsCapsRunningLoaders(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		// Waiting for a turn takes longer than the load timeout, and is no part of it.
		c, start := open[string, int](t, ember.WithMaxLoads(3), ember.WithLoadTimeout(2*sourceDelay)), time.Now()
		var running gauge
		together(24, func(i int) {
			_, err := call(c, ctx, strconv.Itoa(i/2), running.counting(slowSource(7, nil).load))
			assert.NoError(t, err)
		})
		assert.EqualValues(t, 3, running.most.Load())
		assert.EqualValues(t, 12, running.calls.Load())
		assert.Equal(t, 4*sourceDelay, time.Since(start))
		assert.Equal(t, 12*sourceDelay, c.Stats().LoadTime)
	})
}

func TestQueuedLoadRunsOnlyIfSomeoneStillWaits(t *testing.T) {
	bubblePairs(t, loadingCalls, map[string]int{"nobody": 0, "a joiner": 1}, func(t *testing.T, call loadingCall, staying int) {
		c, src := open[string, int](t, ember.WithMaxLoads(1), ember.WithRetryDelay(time.Hour)), slowSource(7, nil)
		occupy(t, c, "other", slowSource(1, nil).load)
		starter := call.begin(within(t, sourceDelay/2), c, src.load)
		if staying == 1 {
			call.begin(t.Context(), c, src.load).requireResult(t, 7)
		}
		require.ErrorIs(t, starter.failure(), context.DeadlineExceeded)
		elapse(2 * sourceDelay)
		assert.EqualValues(t, staying, src.calls.Load())
		assert.EqualValues(t, 1+staying, c.Stats().Loads)
		assert.Zero(t, c.Flights())
		call.begin(t.Context(), c, src.load).requireResult(t, 7)
	})
}

func TestConfigureRaisesMaxLoadsAtOnce(t *testing.T) {
	bubbleEach(t, map[string]int{"raised": 2, "lifted": 0}, func(t *testing.T, limit int) {
		c := open[string, int](t, ember.WithMaxLoads(1))
		occupy(t, c, "other", hangs)
		queued, start := loadingCalls["GetOrLoad"].begin(t.Context(), c, yields(7, nil)), time.Now()
		require.NoError(t, c.Configure(ember.WithMaxLoads(limit)))
		queued.requireResult(t, 7)
		require.Zero(t, time.Since(start))
	})
}

func TestLoaderCrashFreesItsTurn(t *testing.T) {
	bubblePairs(t, loadingCalls, crashes, func(t *testing.T, call loadingCall, crash func()) {
		c := open[string, int](t, ember.WithMaxLoads(1))
		call.begin(t.Context(), c, func(context.Context, string) (int, error) { crash(); return 0, nil })
		call.begin(t.Context(), c, yields(7, nil)).requireResult(t, 7)
	})
}

func TestRefreshDoesNotQueueForATurn(t *testing.T) {
	bubbleEach(t, readThroughCalls, func(t *testing.T, call loadingCall) {
		c, _ := openStale(t, ember.WithMaxLoads(1))
		occupy(t, c, "other", slowSource(1, nil).load)
		call.begin(t.Context(), c, yields(2, nil)).requireResult(t, 1)
		elapse(sourceDelay)
		call.begin(t.Context(), c, yields(3, nil)).requireResult(t, 1)
		requireValue(t, c, "k", 3)
	})
}

func TestNestedLoadsDoNotDeadlockOnMaxLoads(t *testing.T) {
	passesContext := map[string]func(depth int) bool{
		"always":    func(int) bool { return true },
		"never":     func(int) bool { return false },
		"sometimes": func(depth int) bool { return depth%2 == 1 },
	}
	bubblePairs(t, loadingCalls, passesContext, func(t *testing.T, call loadingCall, passes func(int) bool) {
		c := open[string, int](t, ember.WithMaxLoads(1))
		var atSource gauge
		query := atSource.counting(slowSource(0, nil).load)
		var load intLoader
		load = func(ctx context.Context, key string) (int, error) {
			if _, err := query(ctx, key); err != nil || len(key) == 1 {
				return 1, err
			}
			if !passes(len(key)) {
				ctx = context.Background()
			}
			n, err := call(c, ctx, key[1:], load)
			return n + 1, err
		}
		keys := []string{"abcd", "wxyz", "cd", "z"}
		together(len(keys), func(i int) {
			n, err := call(c, t.Context(), keys[i], load)
			assert.NoError(t, err)
			assert.Len(t, keys[i], n)
		})
		assert.EqualValues(t, 1, atSource.most.Load())
	})
}

func TestListenerThatLoadsWaitsForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *intCache
		var running gauge
		load := running.counting(slowSource(7, nil).load)
		c = open[string, int](t, ember.WithMaxLoads(1), ember.WithOnRemove(func(_ string, _ int, cause ember.Cause) {
			if cause == ember.Replaced {
				_, _ = c.GetOrLoad(t.Context(), "from the listener", load)
			}
		}))
		mustSet(t, c, "k", 1)
		loadingCalls["Refresh"].begin(t.Context(), c, load)
		occupy(t, c, "other", load)
		elapse(3 * sourceDelay)
		assert.Equal(t, 3, c.Len())
		assert.EqualValues(t, 1, running.most.Load())
	})
}

func TestLoadCycleFailsAtOnceFromAnyEnds(t *testing.T) {
	type ring struct{ entered, caches, maxLoads int }
	rings := map[string]ring{
		"one end": {1, 1, 0}, "two ends": {2, 1, 0}, "every end": {3, 1, 0},
		"across caches": {3, 3, 0}, "under a limit": {3, 1, 1}, "across caches under a limit": {2, 2, 1},
	}
	bubblePairs(t, loadingCalls, rings, func(t *testing.T, call loadingCall, r ring) {
		var caches []*intCache
		for range r.caches {
			caches = append(caches, open[string, int](t, ember.WithMaxLoads(r.maxLoads), ember.WithRetryDelay(time.Hour)))
		}
		var get func(ctx context.Context, i int) (int, error)
		get = func(ctx context.Context, i int) (int, error) {
			return call(caches[i%r.caches], ctx, strconv.Itoa(i), func(ctx context.Context, _ string) (int, error) {
				time.Sleep(time.Millisecond)
				return get(ctx, (i+1)%3)
			})
		}
		start := time.Now()
		together(r.entered, func(i int) {
			_, err := get(context.Background(), i)
			assert.ErrorIs(t, err, ember.ErrLoadCycle)
		})
		assert.LessOrEqual(t, time.Since(start), 3*time.Millisecond)
		assert.Zero(t, caches[0].Stats().FailureBytes, "a cycle starts no retry delay")
	})
}

func TestLoadTimeCountsEachCallOfALoaderOnce(t *testing.T) {
	eachLoad(t, loadingCalls, func(ctx context.Context, t *testing.T, call loadingCall) {
		c := open[string, int](t)
		require.Error(t, call.begin(ctx, c, slowSource(0, errSource).load).failure())
		call.begin(ctx, c, slowSource(7, nil).load)
		call.begin(ctx, c, hangs).requireResult(t, 7)
		_, err := c.GetOrLoadMany(ctx, []string{"a", "b"}, func(context.Context, []string) (map[string]int, error) {
			time.Sleep(sourceDelay)
			return nil, nil
		})
		require.NoError(t, err)
		assert.Equal(t, 3*sourceDelay, c.Stats().LoadTime)
		assert.EqualValues(t, 4, c.Stats().Loads)
	})
}

// In each case a loader waits with its one turn taken, and its context does not say which loader it is.
func TestLoaderThatDoesNotPassItsContextGivesUpItsTurn(t *testing.T) {
	via := func(c *intCache, call loadingCall, key string, pass func(context.Context) context.Context, load intLoader) intLoader {
		return func(ctx context.Context, _ string) (int, error) {
			time.Sleep(time.Millisecond) // so that the other callers queue
			return call(c, pass(ctx), key, load)
		}
	}
	own := func(ctx context.Context) context.Context { return ctx }
	none := func(context.Context) context.Context { return context.Background() }
	leaf := yields(7, nil)
	type entrance struct {
		cache *intCache
		load  intLoader
	}
	bubblePairs(t, readThroughCalls, map[string]func(a, b *intCache, call loadingCall) []entrance{
		"for a loader that has given up its own": func(a, _ *intCache, call loadingCall) []entrance {
			return []entrance{{a, via(a, call, "leaf", own, leaf)}, {a, via(a, call, "0", none, leaf)}}
		},
		"with the context of the loader around it": func(a, _ *intCache, call loadingCall) []entrance {
			return []entrance{{a, func(outer context.Context, _ string) (int, error) {
				return call(a, outer, "middle", via(a, call, "leaf", func(context.Context) context.Context { return outer }, leaf))
			}}}
		},
		"in two caches that load from each other": func(a, b *intCache, call loadingCall) []entrance {
			return []entrance{{a, via(b, call, "leaf", none, leaf)}, {b, via(a, call, "leaf", none, leaf)}}
		},
	}, func(t *testing.T, call loadingCall, scenario func(a, b *intCache, call loadingCall) []entrance) {
		entrances := scenario(open[string, int](t, ember.WithMaxLoads(1)), open[string, int](t, ember.WithMaxLoads(1)), call)
		together(len(entrances), func(i int) {
			time.Sleep(time.Duration(i))
			n, err := call(entrances[i].cache, t.Context(), strconv.Itoa(i), entrances[i].load)
			assert.NoError(t, err)
			assert.Equal(t, 7, n)
		})
	})
}

func TestNestedLoadRunsInItsLoadersTurn(t *testing.T) {
	bubblePairs(t, readThroughCalls, map[string]bool{"with its context": true, "without": false}, func(t *testing.T, call loadingCall, passes bool) {
		c := open[string, int](t, ember.WithMaxLoads(1))
		lock := make(chan struct{}, 1) // a stranger that got the turn would wait for it, and keep the turn
		together(4, func(i int) {
			_, err := call(c, t.Context(), strconv.Itoa(i), func(ctx context.Context, key string) (int, error) {
				lock <- struct{}{}
				defer func() { <-lock }()
				time.Sleep(time.Millisecond)
				if !passes {
					ctx = context.Background()
				}
				return call(c, ctx, "part of "+key, yields(7, nil))
			})
			assert.NoError(t, err)
		})
	})
}
