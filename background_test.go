package ember_test

import (
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A bubble fails if a goroutine outlives it.
func TestDroppedCacheIsCollected(t *testing.T) {
	bubbleEach(t, map[string]ember.Option{"default": ember.WithHz(10), "coarse clock": ember.WithCoarseClock(10 * time.Millisecond)}, func(t *testing.T, opt ember.Option) {
		dropped := func() weak.Pointer[intCache] {
			c, err := ember.New[string, int](opt, ember.WithOnRemove(func(string, int, ember.Cause) {}))
			require.NoError(t, err)
			callEveryMethod(c, "k")
			setRange(t, c, 0, 100, ember.TTL(time.Hour), ember.Tags("t"))
			return weak.Make(c)
		}()
		elapse(time.Second)
		runtime.GC()
		require.Nil(t, dropped.Value())
		elapse(oneYear) // this would take hours if a timer were still running
	})
}

func TestIdleCacheStopsItsTimer(t *testing.T) {
	bubblePairs(t, everyPolicy, map[string]func(*intCache){
		"unused":         func(*intCache) {},
		"used":           func(c *intCache) { callEveryMethod(c, "k") },
		"after eviction": func(c *intCache) { floodIgnoringRefusals(c) },
		"after expiry":   func(c *intCache) { floodIgnoringRefusals(c, ember.TTL(time.Second)) },
	}, func(t *testing.T, policy ember.Policy, use func(*intCache)) {
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxMemory(8<<10))
		use(c)
		elapse(5 * time.Second)
		require.False(t, c.BackgroundIsAwake())
	})
}

func floodIgnoringRefusals(c *intCache, opts ...ember.SetOption) {
	for i := range 300 {
		_ = c.Set(strconv.Itoa(i), i, opts...)
	}
}

func TestDistantDeadlinesCostLittleBackgroundWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int64
		c := open[string, int](t, ember.WithClock(func() time.Time { readings.Add(1); return time.Now() }))
		setRange(t, c, 0, 10_000, ember.TTL(time.Hour))
		readings.Store(0)
		elapse(time.Second)
		require.Less(t, readings.Load(), int64(10*20), "each of ten ticks takes a few rounds, and each round reads the clock")
	})
}

// hookedValue runs its hook whenever the cache asks it something.
type hookedValue struct{ hook func() }

func (v hookedValue) CacheSize() int64 { v.hook(); return 100 }
func (v hookedValue) FreeEffort() int  { v.hook(); return 1 }
