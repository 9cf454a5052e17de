package ember_test

import (
	"math"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const (
	shortLife = 100 * time.Millisecond // at WithHz(1), it ends long before the first sweep
	oneYear   = 365 * 24 * time.Hour
)

// shortLives are the ways to store 1 under "k" for shortLife.
var shortLives = map[string]func(c *intCache){
	"TTL":         func(c *intCache) { _ = c.Set("k", 1, ember.TTL(shortLife)) },
	"ExpireAt":    func(c *intCache) { _ = c.Set("k", 1, ember.ExpireAt(time.Now().Add(shortLife))) },
	"IdleTimeout": func(c *intCache) { _ = c.Set("k", 1, ember.IdleTimeout(shortLife)) },
	"Expire":      func(c *intCache) { _ = c.Set("k", 1); c.Expire("k", shortLife) },
}

func TestEveryMethodAgreesOnTheDeadline(t *testing.T) {
	all := merged(probes, map[string]probe{"Persist": (*intCache).Persist})
	bubblePairs(t, shortLives, all, func(t *testing.T, store func(*intCache), found probe) {
		early, late := open[string, int](t, ember.WithHz(1)), open[string, int](t, ember.WithHz(1))
		passive := open[string, int](t, ember.WithPassiveExpiry(true))
		store(early)
		store(late)
		store(passive)
		elapse(shortLife - 1)
		require.True(t, found(early, "k"))
		elapse(1)
		require.Equal(t, 1, late.Len(), "it is not swept yet")
		require.False(t, found(late, "k"))
		require.False(t, found(passive, "k"))
	})
}

func TestExpiredValueIsReportedAsExpiredWhoeverFindsIt(t *testing.T) {
	finders := merged(probes, map[string]probe{"Close": func(c *intCache, _ string) bool { return c.Close() != nil }})
	for name, call := range removingCalls {
		finders["removal by "+name] = func(c *intCache, key string) bool { call.remove(c, key); return false }
	}
	bubbleEach(t, finders, func(t *testing.T, find probe) {
		c, removed := openRecorded[string, int](t, ember.WithHz(1))
		mustSet(t, c, "k", 1, ember.TTL(shortLife), ember.Tags("t"))
		elapse(shortLife)
		find(c, "k")
		synctest.Wait()
		removed.requireOnly(t, 1, ember.Expired)
	})
}

func TestWriteOverAnExpiredEntryStartsAfresh(t *testing.T) {
	bubblePairs(t, creatingCalls, map[string]bool{"active": false, "passive": true}, func(t *testing.T, write writingCall, passive bool) {
		c, removed := openRecorded[string, int](t, ember.WithHz(1), ember.WithTTL(time.Hour), ember.WithPassiveExpiry(passive),
			ember.WithPolicy(ember.AllKeysLFU), ember.WithLFULogFactor(0), ember.WithMaxMemory(1<<20))
		mustSet(t, c, "k", 1, ember.TTL(shortLife), ember.IdleTimeout(time.Minute), ember.Tags("old"), ember.Size(5000))
		for range 20 {
			c.Get("k")
		}
		elapse(shortLife)
		require.NoError(t, write(c, "k", 7, ember.KeepTTL()))
		mustSet(t, c, "n", 7)
		requireValue(t, c, "k", 7)
		require.Equal(t, mustInspect(t, c, "n"), mustInspect(t, c, "k"))
		require.Zero(t, c.DeleteTag("old"))
		removed.requireOnly(t, 1, ember.Expired)
	})
}

func TestLongestLifeDoesNotWrap(t *testing.T) {
	const longest = time.Duration(math.MaxInt64)
	bubblePairs(t, map[string]func(*intCache){
		"TTL":         func(c *intCache) { _ = c.Set("k", 1, ember.TTL(longest)) },
		"IdleTimeout": func(c *intCache) { _ = c.Set("k", 1, ember.IdleTimeout(longest)) },
		"ExpireAt":    func(c *intCache) { _ = c.Set("k", 1, ember.ExpireAt(time.Date(99999, 1, 1, 0, 0, 0, 0, time.UTC))) },
		"Expire":      func(c *intCache) { _ = c.Set("k", 1, ember.TTL(1)); c.ExpireIf("k", longest, ember.GT) },
	}, map[string]time.Duration{"later": oneYear, "earlier": -oneYear}, func(t *testing.T, store func(*intCache), shift time.Duration) {
		var clock handClock
		c := open[string, int](t, ember.WithClock(clock.now))
		clock.move(shift)
		store(c)
		clock.move(50 * oneYear)
		elapse(time.Second)
		require.True(t, second(c.Get("k")))
		info := mustInspect(t, c, "k")
		assert.Greater(t, info.TTL, 200*oneYear)
		assert.True(t, info.Deadline.After(clock.now().Add(200*oneYear)))

		require.True(t, c.Expire("k", math.MinInt64))
		requireMissing(t, c, "k")
	})
}

func TestOnlyUsesRestartTheIdleTimeout(t *testing.T) {
	uses := map[string]bool{
		"Get": true, "Acquire": true, "Compute": true, "Replace": true, "Incr": true,
		"GetOrLoad": true, "GetOrLoadResult": true, "GetOrLoadMany": true, "AcquireOrLoad": true,
		"Peek": false, "Inspect": false, "All": false, "Scan": false,
	}
	for name, restarts := range uses {
		synctest.Test(t, func(t *testing.T) {
			c := open[string, int](t, ember.WithIdleTimeout(time.Second))
			mustSet(t, c, "k", 1)
			elapse(time.Second - 1)
			probes[name](c, "k")
			elapse(time.Second - 1)
			assert.Equal(t, restarts, second(c.Peek("k")), name)
			elapse(1)
			requireMissing(t, c, "k")
		})
	}
}

func TestUseNeverExtendsTheTTL(t *testing.T) {
	uses := map[string]probe{"Get": probes["Get"], "Replace": probes["Replace"], "Compute": probes["Compute"], "GetOrLoad": probes["GetOrLoad"]}
	bubbleEach(t, uses, func(t *testing.T, use probe) {
		c := open[string, int](t, ember.WithIdleTimeout(2*time.Second), ember.WithTTL(5*time.Second))
		mustSet(t, c, "k", 1)
		for range 5 {
			require.True(t, use(c, "k"))
			elapse(time.Second)
		}
		require.False(t, use(c, "k"))
	})
}

// A call reads the time just before the deadline and is held up until another has seen the key go.
func TestLateCallDoesNotReviveAKeySeenToExpire(t *testing.T) {
	late := map[string]probe{"Persist": (*intCache).Persist}
	for _, name := range []string{"Get", "Acquire", "GetOrLoad", "Compute", "Replace", "Expire"} {
		late[name] = probes[name]
	}
	bubblePairs(t, late, map[string]bool{"active": false, "passive": true}, func(t *testing.T, call probe, passive bool) {
		for heldReading := int32(1); heldReading <= 6; heldReading++ {
			var clock handClock
			var readings atomic.Int32
			var c *intCache
			seenGone := false
			readings.Store(math.MinInt32)
			c = open[string, int](t, ember.WithPassiveExpiry(passive), ember.WithClock(func() time.Time {
				now := clock.now()
				if readings.Add(1) == heldReading {
					clock.move(1)
					seenGone = !second(c.Peek("k"))
				}
				return now
			}))
			mustSet(t, c, "k", 1, ember.IdleTimeout(time.Second))
			clock.move(time.Second - 1)
			readings.Store(0)
			call(c, "k")
			readings.Store(math.MinInt32)
			require.Equal(t, !seenGone, second(c.Peek("k")), "held at reading %d", heldReading)
		}
	})
}

func TestReaderNeverMissesAKeyThatIsRenewedInTime(t *testing.T) {
	var clock handClock
	c := open[string, int](t, ember.WithClock(func() time.Time { runtime.Gosched(); return clock.now() }), ember.WithTTL(2))
	mustSet(t, c, "k", 1)
	together(3, func(worker int) {
		for range 2000 {
			if worker == 0 {
				clock.move(1)
				assert.NoError(t, c.Set("k", 1))
			} else if !second(c.Get("k")) {
				t.Error("a key that never expired was missed")
				return
			}
		}
	})
}

func TestJitterOnlyShortens(t *testing.T) {
	bubbleEach(t, creatingCalls, func(t *testing.T, write writingCall) {
		c := open[string, int](t, ember.WithTTLJitter(0.25), ember.WithTTL(100*time.Second), ember.WithSeed(1))
		least, most := time.Hour, time.Duration(0)
		for i := range 200 {
			require.NoError(t, write(c, strconv.Itoa(i), i))
			ttl := mustInspect(t, c, strconv.Itoa(i)).TTL
			least, most = min(least, ttl), max(most, ttl)
		}
		assert.InDelta(t, 76, least.Seconds(), 1)
		assert.InDelta(t, 99, most.Seconds(), 1)

		require.NoError(t, write(c, "at", 1, ember.ExpireAt(time.Now().Add(time.Hour))))
		require.NoError(t, replaceWrite(c, "at", 2))
		c.Expire("0", time.Hour)
		assert.Equal(t, time.Hour, mustInspect(t, c, "at").TTL)
		assert.Equal(t, time.Hour, mustInspect(t, c, "0").TTL)
	})
}

func TestPassiveExpiryKeepsExpiredKeysUntilToldOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, int](t, ember.WithPassiveExpiry(true))
		setRange(t, c, 0, 3, ember.TTL(time.Second))
		elapse(time.Hour)
		require.Empty(t, scanAll(c, 10))
		requireMissing(t, c, "0")
		require.Equal(t, 3, c.Len())
		require.False(t, c.Delete("0"))
		removed.requireOnly(t, 0, ember.Expired)

		require.NoError(t, c.Configure(ember.WithPassiveExpiry(false)))
		elapse(time.Second)
		require.Zero(t, c.Len())
	})
}

func TestCoarseClockIsLateByAtMostItsResolution(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const resolution = 30 * time.Millisecond
		c := open[string, int](t, ember.WithCoarseClock(resolution))
		mustSet(t, c, "k", 1, ember.TTL(shortLife))
		elapse(shortLife - 1)
		requireValue(t, c, "k", 1)
		elapse(resolution)
		requireMissing(t, c, "k")
	})
}

func TestFreezeRevealsNoExpiredValue(t *testing.T) {
	bubbleEach(t, probes, func(t *testing.T, found probe) {
		var clock handClock
		c := open[string, int](t, ember.WithClock(clock.now))
		mustSet(t, c, "k", 1, ember.TTL(time.Minute))
		clock.move(time.Minute) // no timer has run meanwhile
		require.False(t, found(c, "k"))
	})
}

func TestClockJumpsCostBoundedWork(t *testing.T) {
	bubbleEach(t, evictingPolicies, func(t *testing.T, policy ember.Policy) {
		var clock handClock
		var readings atomic.Int64
		const keys = 100
		c := open[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(keys), ember.WithTTL(time.Hour),
			ember.WithClock(func() time.Time { readings.Add(1); return clock.now() }))
		setRange(t, c, 0, keys)
		floor := c.Stats().UsedBytes
		for _, jump := range []time.Duration{50 * oneYear, -100 * oneYear, 150 * oneYear, -100 * oneYear} {
			readings.Store(0)
			clock.move(jump)
			elapse(time.Second)
			require.Equal(t, jump < 0, c.Len() > 0)
			setRange(t, c, 0, 3*keys)
			require.Equal(t, time.Hour, mustInspect(t, c, strconv.Itoa(3*keys-1)).TTL)
			require.Less(t, readings.Load(), int64(30*keys))
			require.Less(t, c.Stats().UsedBytes, 3*floor)
			require.GreaterOrEqual(t, mustInspect(t, c, strconv.Itoa(3*keys-1)).Idle, time.Duration(0))
			if jump < 0 {
				require.Equal(t, keys, c.Len())
			}
		}
	})
}

func TestUnreadKeysAreSwept(t *testing.T) {
	bubblePairs(t, map[string]int{"all": 1, "one in a hundred": 100}, map[string]ember.SetOption{
		"TTL": ember.TTL(time.Second), "IdleTimeout": ember.IdleTimeout(time.Second),
	}, func(t *testing.T, every int, life ember.SetOption) {
		const keys = 10_000
		c, removed := openRecorded[int, int](t)
		for i := range keys {
			if i%every == 0 {
				mustSet(t, c, i, i, life)
			} else {
				mustSet(t, c, i, i)
			}
		}
		elapse(2 * time.Second)
		stats := c.Stats()
		assert.Equal(t, keys-keys/every, stats.Entries)
		assert.EqualValues(t, keys/every, stats.ExpiredActive)
		assert.Zero(t, stats.EntriesWithTTL)
		assert.Len(t, removed.take(), keys/every)
	})
}

func TestMassExpiryIsNotPaidForByOneCall(t *testing.T) {
	const keys = 2000
	bubbleEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c, removed := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntries(keys), ember.WithHz(1))
		setRange(t, c, 0, keys, ember.TTL(shortLife))
		elapse(shortLife)
		for name, write := range creatingCalls {
			require.NoError(t, write(c, name, 1))
			require.Len(t, removed.take(), 1, name)
		}
		c.Scan(0, 10)
		require.Less(t, len(removed.take()), 40)
		for name, found := range probes {
			if name != "All" && name != "Scan" && name != "DeleteFunc" {
				found(c, strconv.Itoa(len(name)))
				require.LessOrEqual(t, len(removed.take()), 1, name)
			}
		}
	})
}

// The listener's sleep stands for the time that each removal takes.
func TestMassExpiryIsSweptInSlicesBesideOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, perKey = 20_000, 10 * time.Microsecond
		c := open[string, int](t, ember.WithOnRemove(func(_ string, _ int, cause ember.Cause) {
			if cause == ember.Expired {
				time.Sleep(perKey)
			}
		}))
		setRange(t, c, 0, keys, ember.TTL(time.Second))
		time.Sleep(time.Second)
		start := time.Now()
		for c.Len() > 1 {
			before := time.Now()
			mustSet(t, c, "live", 1)
			requireValue(t, c, "live", 1)
			require.Zero(t, time.Since(before), "a call waited for the sweep")
			require.Less(t, time.Since(start), 3*time.Second)
			time.Sleep(time.Millisecond)
		}
		assert.Greater(t, time.Since(start), 3*keys*perKey, "the sweep may take a quarter of the time")
		assert.NotZero(t, c.Stats().ExpireTimeCapReached)
	})
}

func TestRareShortTTLsAreReclaimedWithinTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const long = 100_000
		c := open[string, int](t)
		setRange(t, c, 0, long, ember.TTL(time.Hour))
		setRange(t, c, long, long+100, ember.TTL(time.Second))
		elapse(3 * time.Second)
		require.Equal(t, long, c.Len())
	})
}

func TestIdleTimeoutOnTheRealClockIsAtMostAThousandthEarly(t *testing.T) {
	const idle = 20 * time.Second
	c := open[string, int](t, ember.WithIdleTimeout(idle))
	mustSet(t, c, "k", 1)
	for range 50 {
		time.Sleep(time.Millisecond)
		before := time.Now()
		c.Get("k")
		left := mustInspect(t, c, "k").TTL
		require.GreaterOrEqual(t, left+time.Since(before), idle-idle/1000)
		require.LessOrEqual(t, left, idle)
	}
}

// A steppedClock is the real clock, whose wall time alone can be moved, as it is by a sleep or by NTP.
type steppedClock struct{ step atomic.Int64 }

func (s *steppedClock) now() time.Time {
	type fields struct { // how a Time that has a monotonic reading starts
		wall      uint64
		monotonic int64
	}
	now := time.Now()
	stepped := now.Add(time.Duration(s.step.Load()))
	(*fields)(unsafe.Pointer(&stepped)).monotonic = (*fields)(unsafe.Pointer(&now)).monotonic
	return stepped
}

func TestOnlyExpireAtFollowsTheWallClock(t *testing.T) {
	forEach(t, probes, func(t *testing.T, found probe) {
		var wall steppedClock
		c := open[string, int](t, ember.WithClock(wall.now))
		at := ember.ExpireAt(time.Now().Add(time.Hour))
		mustSet(t, c, "at", 1, at)
		mustSet(t, c, "at, idle", 1, at, ember.IdleTimeout(2*time.Hour))
		mustSet(t, c, "ttl", 1, ember.TTL(time.Hour))
		wall.step.Store(int64(-5 * time.Hour))
		assert.InDelta(t, 6*time.Hour, mustInspect(t, c, "at").TTL, float64(time.Minute))
		wall.step.Store(int64(5 * time.Hour))
		assert.False(t, found(c, "at"))
		assert.False(t, found(c, "at, idle"))
		assert.True(t, found(c, "ttl"))
	})
}

func TestKeysThatAStepOfTheWallClockExpiredAreReclaimed(t *testing.T) {
	var wall steppedClock
	c := open[string, int](t, ember.WithClock(wall.now), ember.WithHz(1))
	setRange(t, c, 0, 40_000, ember.TTL(time.Hour))
	setRange(t, c, -20, 0, ember.ExpireAt(time.Now().Add(time.Hour)))
	wall.step.Store(int64(2 * time.Hour))
	// Sampling alone would take two minutes.
	require.Eventually(t, func() bool { return c.Stats().Expired == 20 }, 40*time.Second, 50*time.Millisecond)
}
