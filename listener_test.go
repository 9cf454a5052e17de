package ember_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestWhatDoesNotLeaveIsNotReported(t *testing.T) {
	onHeapOnly(t)
	forEach(t, map[string]any{"pointer": new(int), "map": map[int]int{}, "slice": make([]byte, 8), "channel": make(chan int)}, func(t *testing.T, value any) {
		c, removed := openRecorded[string, any](t, ember.WithMaxMemory(1<<20))
		mustSet(t, c, "k", value)
		mustSet(t, c, "k", value, ember.Tags("t"))
		_, _ = c.Replace("k", value)
		_, _, _ = c.Compute("k", func(old any, _ bool) (any, ember.Op) { return old, ember.Write })
		_, _ = c.Refresh(context.Background(), "k", func(context.Context, string) (any, error) { return value, nil })
		_, _ = c.Add("k", "refused")
		_, _ = c.Replace("missing", "refused")
		require.True(t, c.Expire("k", time.Hour))
		require.True(t, c.Persist("k"))
		require.True(t, second(c.Take("k")))
		require.NoError(t, c.Close())
		require.Empty(t, removed.take())
	})
}

func TestEveryOwnedValueIsReportedOnce(t *testing.T) {
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		var causes [ember.Rejected + 1]atomic.Uint64
		c := open[int, *tracked](t, ember.WithPolicy(policy), ember.WithMaxEntries(20), ember.WithTTL(100*time.Millisecond),
			ember.WithRefreshAfter(10*time.Millisecond), ember.WithOnRemove(func(_ int, v *tracked, cause ember.Cause) {
				if v.reports.Add(1); v.leases.Load() != 0 {
					t.Errorf("a leased value was reported as %v", cause)
				}
				causes[cause].Add(1)
			}))
		const workers, steps = 4, 1000
		values := make([]tracked, workers*steps)
		together(workers, func(worker int) {
			random := rand.New(rand.NewPCG(uint64(policy), uint64(worker)))
			for step := range steps {
				v, key := &values[worker*steps+step], random.IntN(40)
				v.effort = lightValue + freeEffort(step%2)
				load := func(context.Context, int) (*tracked, error) { v.owned.Store(true); runtime.Gosched(); return v, nil }
				use := func(lease ember.Lease[*tracked], ok bool) {
					if ok {
						lease.Value().leases.Add(1)
						runtime.Gosched()
						assert.Zero(t, lease.Value().reports.Load())
						lease.Value().leases.Add(-1)
						lease.Release()
					}
				}
				switch op := random.IntN(100); {
				case worker == 0 && step == steps-20:
					assert.NoError(t, c.Close())
				case op < 35:
					v.owned.Store(c.Set(key, v, ember.Tags("t"), ember.TTL(time.Duration(1+random.IntN(50))*time.Millisecond)) == nil)
				case op < 45:
					replaced, _ := c.Replace(key, v)
					v.owned.Store(replaced)
				case op < 55:
					lease, err := c.AcquireOrLoad(t.Context(), key, load)
					use(lease, err == nil)
				case op < 60:
					_, _ = c.Refresh(context.Background(), key, load)
				case op < 70:
					use(c.Acquire(key))
				case op < 75:
					c.Expire(key, time.Duration(random.IntN(3))*time.Millisecond)
				case op < 80:
					c.Unlink(key)
				case op < 83:
					if taken, ok := c.Take(key); ok {
						taken.taken.Store(true)
					}
				case op == 83:
					[]func(){c.Clear, c.ClearAsync, func() { c.DeleteTag("t") }}[step%3]()
				default:
					time.Sleep(time.Millisecond)
				}
			}
		})
		synctest.Wait()
		for i := range values {
			if v := &values[i]; v.reports.Load() > 1 || (v.owned.Load() && !v.taken.Load()) != (v.reports.Load() == 1) {
				t.Fatalf("value %d, owned %t, was reported %d times", i, v.owned.Load(), v.reports.Load())
			}
		}
		assert.Equal(t, c.Stats().Evicted, causes[ember.Evicted].Load())
		for _, cause := range []ember.Cause{ember.Deleted, ember.Replaced, ember.Expired, ember.Cleared} {
			assert.NotZero(t, causes[cause].Load(), cause)
		}
	})
}

// requireTenDepartures runs depart, with a listener that calls inListener for each of the ten values.
func requireTenDepartures(t *testing.T, depart func(*intCache), inListener func(*intCache), opts ...ember.Option) {
	t.Helper()
	var c *intCache
	var seen [10]atomic.Int32
	c = open[string, int](t, append(opts, ember.WithMaxMemory(departureBudget), ember.WithOnRemove(func(_ string, value int, _ ember.Cause) {
		if value >= 100 {
			seen[value-100].Add(1)
			inListener(c)
		}
	}))...)
	setRange(t, c, 100, 110, ember.TTL(5*time.Second), ember.Tags("old"), ember.Size(1000))
	_, panicked := isolated(func() { depart(c) })
	require.Nil(t, panicked)
	elapse(2 * time.Second)
	for i := range seen {
		require.EqualValues(t, 1, seen[i].Load(), "reports of value %d", i)
	}
}

func TestListenerMayCallTheCache(t *testing.T) {
	bubblePairs(t, departures, map[string]func(*intCache){
		"every method":    func(c *intCache) { callEveryMethod(c, "other") },
		"the loading key": func(c *intCache) { _, _ = c.Refresh(context.Background(), "huge", yields(-1, nil)) },
		"Close":           func(c *intCache) { _ = c.Close() },
	}, func(t *testing.T, depart, call func(*intCache)) {
		requireTenDepartures(t, depart, call)
	})
}

func TestListenerCrashLosesNoOtherReport(t *testing.T) {
	bubblePairs(t, departures, crashes, func(t *testing.T, depart func(*intCache), crash func()) {
		var log logBook
		requireTenDepartures(t, depart, func(*intCache) { crash() }, log.option())
		if _, problem := isolated(crash); problem != nil {
			assert.Contains(t, log.String(), "listener panicked")
		}
	})
}

func TestCauseNames(t *testing.T) {
	var names []string
	for _, cause := range []ember.Cause{ember.Deleted, ember.Replaced, ember.Expired, ember.Evicted, ember.Cleared, ember.Closed, ember.Rejected, 0, 99} {
		names = append(names, cause.String())
	}
	assert.Equal(t, []string{"deleted", "replaced", "expired", "evicted", "cleared", "closed", "rejected", "Cause(0)", "Cause(99)"}, names)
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

func TestCloseWaitsForTheListenerInTheBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, released := openSlowRelease[freeEffort](t)
		mustSet(t, c, 1, lightValue, ember.TTL(time.Second))
		elapse(2 * time.Second)
		require.NoError(t, c.Close())
		require.EqualValues(t, 1, released.Load())
	})
}

func TestCloseFromAnotherCachesListenerWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, released := openSlowRelease[freeEffort](t)
		a := open[int, freeEffort](t, ember.WithOnRemove(func(int, freeEffort, ember.Cause) { b.Close() }))
		mustSet(t, a, 0, lightValue)
		mustSet(t, b, 0, heavyValue)
		b.Delete(0)
		synctest.Wait()
		a.Delete(0)
		require.EqualValues(t, 1, released.Load())
	})
}

func TestListenersMayCloseEachOthersCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var caches [2]*ember.Cache[int, freeEffort]
		var closed atomic.Int32
		for i := range caches {
			caches[i] = open[int, freeEffort](t, ember.WithOnRemove(func(int, freeEffort, ember.Cause) {
				time.Sleep(time.Second)
				caches[1-i].Close()
				closed.Add(1)
			}))
			mustSet(t, caches[i], 0, heavyValue)
		}
		caches[0].Delete(0)
		caches[1].Delete(0)
		elapse(time.Second)
		require.EqualValues(t, 2, closed.Load())
	})
}
