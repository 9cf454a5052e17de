package ember

// What a user of Redis expects of commands, expiry, lazy free and resizing. Time is synctest's, so
// it stands still unless a test or its listener sleeps. The module in conformance/ asks a real server.

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/table"
)

// What redisTTL returns in place of a duration, as Redis's TTL does.
const (
	ttlOfMissingKey time.Duration = -2
	ttlOfLastingKey time.Duration = -1
)

func redisTTL(c *intCache, key int) time.Duration {
	switch info, ok := c.Inspect(key); {
	case !ok:
		return ttlOfMissingKey
	case info.Deadline.IsZero():
		return ttlOfLastingKey
	default:
		return info.TTL
	}
}

func TestRedisKeyGoesExactlyAtItsDeadline(t *testing.T) {
	const ttl = 1500 * time.Microsecond
	for name, give := range map[string]func(*testing.T, *intCache){
		"TTL":      func(t *testing.T, c *intCache) { setSpan(t, c, 0, 1, TTL(ttl)) },
		"ExpireAt": func(t *testing.T, c *intCache) { setSpan(t, c, 0, 1, ExpireAt(time.Now().Add(ttl))) },
		"Expire":   func(t *testing.T, c *intCache) { require.True(t, c.Expire(0, ttl)) },
		"the last of several": func(t *testing.T, c *intCache) {
			for _, d := range []time.Duration{time.Hour, time.Microsecond, ttl} {
				require.True(t, c.Expire(0, d))
			}
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := openInts(t)
			setSpan(t, c, 0, 1)
			give(t, c)
			deadline := time.Now().Add(ttl)
			assert.Equal(t, ttl, redisTTL(c, 0))
			elapse(ttl - 1)
			assert.Equal(t, time.Nanosecond, redisTTL(c, 0))
			assert.WithinDuration(t, deadline, infoOf(t, c, 0).Deadline, 0)
			elapse(1)
			assert.Equal(t, ttlOfMissingKey, redisTTL(c, 0))
		})
	}
}

func TestRedisWritesAndTheTTL(t *testing.T) {
	const old, given, missing, lasting = time.Hour, time.Minute, ttlOfMissingKey, ttlOfLastingKey
	type result struct {
		value int
		ttl   time.Duration
	}
	set := func(c *intCache, opts ...SetOption) (bool, error) { return true, c.Set(0, 1, opts...) }
	add := func(c *intCache, opts ...SetOption) (bool, error) { return c.Add(0, 1, opts...) }
	replace := func(c *intCache, opts ...SetOption) (bool, error) { return c.Replace(0, 1, opts...) }
	incr := func(c *intCache, opts ...SetOption) (bool, error) {
		_, err := Incr(c, 0, 1, opts...)
		return true, err
	}
	past := ExpireAt(time.Unix(1, 0))
	for _, test := range []struct {
		name                string
		write               func(*intCache, ...SetOption) (bool, error)
		option              SetOption
		ifAbsent, ifPresent result // the old value is 7
	}{
		{"SET", set, SetOption{}, result{1, lasting}, result{1, lasting}},
		{"SET PX", set, TTL(given), result{1, given}, result{1, given}},
		{"SET KEEPTTL", set, KeepTTL(), result{1, lasting}, result{1, old}},
		{"SET PXAT past", set, past, result{0, missing}, result{0, missing}},
		{"SET NX", add, SetOption{}, result{1, lasting}, result{7, old}},
		{"SET NX PX", add, TTL(given), result{1, given}, result{7, old}},
		{"SET NX PXAT past", add, past, result{0, missing}, result{7, old}},
		{"SET XX", replace, NoTTL(), result{0, missing}, result{1, lasting}},
		{"SET XX PX", replace, TTL(given), result{0, missing}, result{1, given}},
		{"SET XX KEEPTTL", replace, SetOption{}, result{0, missing}, result{1, old}},
		{"INCR", incr, SetOption{}, result{1, lasting}, result{8, old}},
		{"INCR and EXPIRE NX", incr, TTL(given), result{1, given}, result{8, old}},
	} {
		inBubble(t, test.name, func(t *testing.T) {
			for present, want := range map[bool]result{false: test.ifAbsent, true: test.ifPresent} {
				c := openInts(t)
				if present {
					require.NoError(t, c.Set(0, 7, TTL(old)))
				}
				stored, err := test.write(c, test.option)
				require.NoError(t, err)
				value, _ := c.Get(0)
				assert.Equal(t, want, result{value, redisTTL(c, 0)}, "present: %v", present)
				if test.option.kind != expireAtOption {
					assert.Equal(t, value == 1 || value == 8, stored)
				}
			}
		})
	}
}

func TestRedisBadTTLWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t)
		setSpan(t, c, 0, 1, TTL(time.Hour))
		for _, opts := range [][]SetOption{
			{TTL(0)}, {TTL(-time.Second)}, {TTL(math.MinInt64)}, {TTL(time.Second), KeepTTL()},
			{TTL(time.Second), ExpireAt(time.Now().Add(time.Second))}, {KeepTTL(), NoTTL()}, {ExpireAt(time.Time{})},
		} {
			assert.ErrorIs(t, c.Set(0, 9, opts...), ErrInvalidTTL)
			assert.ErrorIs(t, c.Set(1, 9, opts...), ErrInvalidTTL)
		}
		assert.Equal(t, map[int]int{0: 0}, maps.Collect(c.All()))
		assert.Equal(t, time.Hour, redisTTL(c, 0))
	})
}

func TestRedisExtremeTTLsDoNotWrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const century = 100 * 365 * 24 * time.Hour
		c := openInts(t)
		setSpan(t, c, 0, 2)
		elapse(time.Hour)
		require.True(t, c.Expire(0, math.MaxInt64))
		setSpan(t, c, 2, 3, TTL(math.MaxInt64))
		setSpan(t, c, 3, 4, ExpireAt(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
		for _, key := range []int{0, 2, 3} {
			assert.Greater(t, redisTTL(c, key), 2*century)
		}
		assert.True(t, c.Expire(1, math.MinInt64))
		setSpan(t, c, 2, 3, ExpireAt(time.Time{}.Add(1)))
		assert.Zero(t, countSpan(c, 1, 3))
	})
}

func TestRedisIncrOverflowChangesNothing(t *testing.T) {
	c := openInts(t)
	for value, delta := range map[int]int{math.MaxInt: 1, math.MinInt: -1, -1: math.MinInt} {
		require.NoError(t, c.Set(0, value))
		_, err := Incr(c, 0, delta)
		assert.ErrorIs(t, err, ErrOverflow)
		assert.Equal(t, map[int]int{0: value}, maps.Collect(c.All()))
	}
}

func TestRedisExpireConditions(t *testing.T) {
	const old = time.Hour
	proposals := []time.Duration{-time.Second, 0, old - 1, old, old + 1}
	// For each proposal, y if it applies.
	for cond, applies := range map[Condition]struct{ lasting, timed string }{
		0: {"yyyyy", "yyyyy"}, NX: {"yyyyy", "-----"}, XX: {"-----", "yyyyy"},
		GT: {"-----", "----y"}, LT: {"yyyyy", "yyy--"}, XX | GT: {"-----", "----y"}, XX | LT: {"-----", "yyy--"},
		NX | XX: {"-----", "-----"}, NX | GT: {"-----", "-----"}, NX | LT: {"-----", "-----"}, GT | LT: {"-----", "-----"},
	} {
		inBubble(t, fmt.Sprintf("%04b", cond), func(t *testing.T) {
			c := openInts(t)
			for i, d := range proposals {
				setSpan(t, c, 0, 1)
				setSpan(t, c, 1, 2, TTL(old))
				for key, row := range []string{applies.lasting, applies.timed, "-----"} {
					want := redisTTL(c, key)
					if row[i] == 'y' {
						if want = d; d <= 0 {
							want = ttlOfMissingKey
						}
					}
					assert.Equal(t, row[i] == 'y', c.ExpireIf(key, d, cond), "key %d, %v", key, d)
					assert.Equal(t, want, redisTTL(c, key), "key %d, %v", key, d)
				}
			}
			assert.Zero(t, c.Stats().Expired, "a deadline in the past is a deletion")
		})
	}
}

func TestRedisPersistAndGetDel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t)
		setSpan(t, c, 5, 6, TTL(time.Second))
		assert.True(t, c.Persist(5))
		assert.False(t, c.Persist(5), "no TTL is left")
		assert.False(t, c.Persist(6), "a missing key")
		elapse(time.Minute)
		assert.Equal(t, ttlOfLastingKey, redisTTL(c, 5))

		value, ok := c.Take(5)
		assert.True(t, ok)
		assert.Equal(t, 5, value)
		_, ok = c.Take(5)
		assert.False(t, ok)
	})
}

func TestRedisEveryCommandExpiresLazily(t *testing.T) {
	for name, finds := range map[string]func(*intCache) bool{
		"Get":     func(c *intCache) bool { _, ok := c.Get(0); return ok },
		"Peek":    func(c *intCache) bool { _, ok := c.Peek(0); return ok },
		"Inspect": func(c *intCache) bool { _, ok := c.Inspect(0); return ok },
		"Take":    func(c *intCache) bool { _, ok := c.Take(0); return ok },
		"Replace": func(c *intCache) bool { ok, _ := c.Replace(0, 1); return ok },
		"Delete":  func(c *intCache) bool { return c.Delete(0) },
		"Unlink":  func(c *intCache) bool { return c.Unlink(0) },
		"Expire":  func(c *intCache) bool { return c.Expire(0, time.Hour) },
		"Persist": func(c *intCache) bool { return c.Persist(0) },
		"Scan":    func(c *intCache) bool { keys, _ := c.Scan(0, 100); return len(keys) > 0 },
		"All":     func(c *intCache) bool { return len(maps.Collect(c.All())) > 0 },
	} {
		inBubble(t, name, func(t *testing.T) {
			c := openInts(t)
			setSpan(t, c, 0, 1, TTL(time.Millisecond))
			elapse(time.Millisecond) // before the first tick
			assert.Equal(t, 1, c.Len())
			assert.False(t, finds(c))
			stats := c.Stats()
			assert.Zero(t, stats.Entries)
			assert.EqualValues(t, 1, stats.Expired)
			assert.Zero(t, stats.ExpiredActive)
		})
	}
}

func TestRedisActiveExpiryFindsRareKeysAndShrinksTables(t *testing.T) {
	for name, size := range map[string]struct{ lasting, due int }{"all due": {0, 10000}, "few due": {10000, 5}} {
		inBubble(t, name, func(t *testing.T) {
			c := openInts(t)
			setSpan(t, c, 0, size.lasting)
			setSpan(t, c, -size.due, 0, TTL(time.Second))
			elapse(time.Second - 1)
			assert.Equal(t, size.due, c.Stats().EntriesWithTTL)
			elapse(500 * time.Millisecond)
			stats := c.Stats()
			assert.Equal(t, size.lasting, stats.Entries)
			assert.EqualValues(t, size.due, stats.Expired)
			assert.EqualValues(t, size.due, stats.ExpiredActive)
			assert.Zero(t, stats.ExpireTimeCapReached)
			assert.Equal(t, size.lasting == 0, stats.UsedBytes == 0)
		})
	}
}

func TestRedisHzSetsTheTick(t *testing.T) {
	for _, hz := range []int{1, 10, 500} {
		inBubble(t, fmt.Sprint(hz), func(t *testing.T) {
			c := openInts(t, WithHz(hz))
			for range 3 {
				setSpan(t, c, 0, 1, TTL(time.Microsecond))
				elapse(time.Second/time.Duration(hz) - 1)
				assert.Equal(t, 1, c.Len())
				elapse(1)
				assert.Zero(t, c.Len())
			}
		})
	}
	inBubble(t, "raised on a live cache", func(t *testing.T) {
		c := openInts(t, WithHz(1))
		setSpan(t, c, 0, 1, TTL(1100*time.Millisecond))
		elapse(time.Second)
		require.NoError(t, c.Configure(WithHz(100)))
		elapse(110 * time.Millisecond)
		assert.Zero(t, c.Len())
	})
}

// The listener sleeps, so that each expired key costs a known time.
func TestRedisExpiryCycleKeepsToItsShareOfTime(t *testing.T) {
	const keys, perKey = 12000, 50 * time.Microsecond
	for effort, share := range map[int]float64{1: 0.25, 10: 0.43} {
		inBubble(t, fmt.Sprint("effort ", effort), func(t *testing.T) {
			c := openInts(t, WithExpireEffort(effort), WithHz(1), WithOnRemove(func(_, _ int, cause Cause) {
				if cause == Expired {
					time.Sleep(perKey)
				}
			}))
			setSpan(t, c, 0, keys, TTL(time.Millisecond))
			elapse(2*time.Second - 1) // one tick, and the fast cycles after it
			stats := c.Stats()
			overrun := roundsPerCheck * time.Duration(tuningFor(effort).keysPerRound+2*table.Slots) * perKey
			assert.GreaterOrEqual(t, stats.ExpireCycleTime.Seconds(), share)
			assert.Less(t, stats.ExpireCycleTime.Seconds(), share+overrun.Seconds())
			assert.EqualValues(t, 1, stats.ExpireTimeCapReached)
			assert.InDelta(t, 5, stats.ExpiredStalePercent, 1e-9, "a twentieth of the way to 100")
			assert.Equal(t, keys-int(stats.ExpireCycleTime/perKey), stats.Entries)
			elapse(3 * time.Second)
			assert.Zero(t, c.Len())
		})
	}
}

func TestRedisEffortFigures(t *testing.T) {
	assert.Equal(t, expiryTuning{20, 1000 * time.Microsecond, 25, 10}, tuningFor(1))
	assert.Equal(t, expiryTuning{65, 3250 * time.Microsecond, 43, 1}, tuningFor(10))
}

func TestRedisEffortSetsHowManyExpiredKeysMayStay(t *testing.T) {
	const live, due = 9500, 500
	left := map[int]int{}
	for _, effort := range []int{1, 10} {
		synctest.Test(t, func(t *testing.T) {
			c := openInts(t, WithExpireEffort(effort), WithMaxMemory(1<<30), WithMaxEntries(1<<20))
			setSpan(t, c, 0, live, TTL(time.Hour))
			setSpan(t, c, -due, 0, TTL(time.Millisecond))
			elapse(100 * time.Millisecond)
			left[effort] = c.Len() - live
			elapse(10 * time.Second)
			assert.Equal(t, live, c.Len(), "a lap finds them all in the end")
			assert.InEpsilon(t, time.Hour, c.Stats().AverageTTL, 0.01)
		})
	}
	assert.Greater(t, left[1], due*3/4, "5% is acceptable at effort 1")
	assert.Less(t, left[10], due/2)
}

func TestRedisFastCycleRunsOnlyOnABacklog(t *testing.T) {
	for name, test := range map[string]struct {
		stale float64
		left  int
	}{"9% stale": {0.09, 1}, "50% stale": {0.5, 0}} {
		inBubble(t, name, func(t *testing.T) {
			c := openInts(t)
			setSpan(t, c, 0, 1, TTL(110*time.Millisecond))
			c.core.cycle.staleShare.Store(math.Float64bits(test.stale))
			elapse(120 * time.Millisecond) // the second tick is 80 ms away
			assert.Equal(t, test.left, c.Len())
		})
	}
}

func TestRedisPassiveExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t, WithPassiveExpiry(true))
		setSpan(t, c, 0, 9, TTL(time.Second))
		setSpan(t, c, 9, 10, ExpireAt(time.Now().Add(-time.Second)))
		elapse(time.Minute)
		assert.Zero(t, countSpan(c, 0, 10))
		assert.Empty(t, maps.Collect(c.All()))
		assert.False(t, c.Expire(0, time.Hour))
		assert.False(t, c.Persist(0))
		assert.Equal(t, 10, c.Len())
		assert.Zero(t, c.Stats().Expired)

		assert.False(t, c.Delete(0))
		assert.Equal(t, 9, c.Len())
		sum, err := Incr(c, 5, 1)
		require.NoError(t, err)
		assert.Equal(t, 1, sum, "a write does not see the expired value")
		assert.Equal(t, 9, c.Len())

		require.NoError(t, c.Configure(WithPassiveExpiry(false)))
		elapse(time.Second)
		assert.Equal(t, 1, c.Len(), "a promoted replica expires its keys")
	})
}

func TestRedisWhatCountsAsAUseAndAsALookup(t *testing.T) {
	for name, test := range map[string]struct {
		call                  func(*intCache)
		uses, modifies, looks bool
	}{
		"Get":            {func(c *intCache) { c.Get(0) }, true, false, true},
		"Peek":           {func(c *intCache) { c.Peek(0) }, false, false, true},
		"Inspect":        {func(c *intCache) { c.Inspect(0) }, false, false, false},
		"Scan":           {func(c *intCache) { c.Scan(0, 100) }, false, false, false},
		"Set":            {func(c *intCache) { _ = c.Set(0, 1) }, true, true, false},
		"Incr":           {func(c *intCache) { _, _ = Incr(c, 0, 1) }, true, true, false},
		"refused Add":    {func(c *intCache) { _, _ = c.Add(0, 1) }, true, false, false},
		"Expire":         {func(c *intCache) { c.Expire(0, time.Hour) }, true, true, false},
		"refused Expire": {func(c *intCache) { c.ExpireIf(0, time.Hour, NX) }, true, false, false},
		"Persist":        {func(c *intCache) { c.Persist(0) }, true, true, false},
	} {
		for policy, stamps := range map[Policy]bool{AllKeysLRU: test.uses, Adaptive: test.uses, AllKeysLRM: test.modifies} {
			inBubble(t, name+"/"+policy.String(), func(t *testing.T) {
				c := openInts(t, WithPolicy(policy), WithStats())
				setSpan(t, c, 0, 1, TTL(time.Hour))
				elapse(10 * time.Second)
				test.call(c)
				assert.Equal(t, test.looks, c.Stats().Hits == 1)
				want := 10 * time.Second
				if stamps {
					want = 0
				}
				assert.InDelta(t, want, infoOf(t, c, 0).Idle, float64(time.Second))
			})
		}
	}
}

func TestRedisScanMissesNothing(t *testing.T) {
	const kept, passing = 200, 4000
	for name, test := range map[string]struct {
		before  int
		between func(c *intCache, key int)
	}{
		"steady":    {0, func(*intCache, int) {}},
		"growing":   {0, func(c *intCache, key int) { _ = c.Set(key, 0) }},
		"shrinking": {passing, func(c *intCache, key int) { c.Delete(key) }},
	} {
		for _, count := range []int{0, 1, 7} {
			inBubble(t, fmt.Sprintf("%s/count %d", name, count), func(t *testing.T) {
				c := openInts(t, WithMaxEntries(1<<20), WithMaxMemory(1<<30))
				setSpan(t, c, -kept, -kept/2)
				setSpan(t, c, -kept/2, test.before, TTL(time.Hour))
				var seen []int
				resized := false
				for cursor, changed := uint64(0), 0; ; {
					var page []int
					page, cursor = c.Scan(cursor, count)
					if seen = append(seen, page...); cursor == 0 {
						break
					}
					for end := min(changed+200, passing); changed < end; changed++ {
						test.between(c, changed)
					}
					resized = resized || c.Stats().RehashingShards > 0
				}
				slices.Sort(seen)
				firstPassing, _ := slices.BinarySearch(seen, 0)
				assert.Equal(t, kept, firstPassing)
				assert.Equal(t, len(seen), len(slices.Compact(seen)), "a key came twice")
				assert.True(t, resized || name == "steady")
			})
		}
	}
}

func TestRedisScanCountBoundsAPage(t *testing.T) {
	c := openInts(t)
	setSpan(t, c, 0, 2000)
	for count, want := range map[int]int{0: 10, 1: 1, 100: 100} {
		page, next := c.Scan(0, count)
		assert.GreaterOrEqual(t, len(page), want)
		assert.Less(t, len(page), want+3*table.Slots)
		assert.NotZero(t, next)
	}
}

func TestRedisTablesAvoidResizingDuringASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New[int, int]() // with a seed, only writes grow a table
		require.NoError(t, err)
		defer c.Close()
		const keys = 64 * 60
		setSpan(t, c, 0, keys)
		elapse(time.Second)
		before := c.Stats().TableBytes

		c.core.snapshots.Add(1)
		setSpan(t, c, keys, 2*keys)
		elapse(time.Second)
		assert.Equal(t, before, c.Stats().TableBytes)

		c.core.snapshots.Add(-1)
		elapse(time.Second)
		grown := c.Stats()
		assert.Greater(t, grown.TableBytes, before*3/2)
		assert.Zero(t, grown.RehashingShards)

		c.DeleteFunc(func(key, _ int) bool { return key > 0 })
		elapse(time.Second)
		assert.Equal(t, smallestTableCost, c.Stats().TableBytes)
	})
}

func TestRedisNothingIsEvictedForATableThatDoesNotFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t, WithPolicy(AllKeysLRU), WithMaxMemory(31<<10)) // one shard
		keys := 0
		for s := &c.core.dict.shards[0]; keys < 200 || s.count != c.core.dict.tableOf(s).Len()*growLoad; keys++ {
			setSpan(t, c, keys, keys+1)
		}
		const more = 10
		before := c.Stats()
		require.NoError(t, c.Configure(WithMaxMemory(before.UsedBytes+more*infoOf(t, c, 0).Size)))
		setSpan(t, c, keys, keys+more)
		elapse(time.Second)
		assert.Equal(t, keys+more, c.Len())
		assert.Equal(t, before.TableBytes, c.Stats().TableBytes)

		require.NoError(t, c.Configure(WithMaxMemory(1<<20)))
		setSpan(t, c, -1, 0)
		assert.Greater(t, c.Stats().TableBytes, before.TableBytes, "it grows once there is room")
	})
}

// statedEffort is a value that costs as much to free as it says.
type statedEffort int

func (e statedEffort) FreeEffort() int { return int(e) }

// slowRelease is how long the listener of openLazy takes. A caller that waits for it loses that time.
const slowRelease = time.Millisecond

func openLazy(t *testing.T, switches LazyFree) (*Cache[int, statedEffort], *atomic.Int64) {
	var released atomic.Int64
	c, err := New[int, statedEffort](WithLazyFree(switches), WithPolicy(AllKeysLRU), WithOnRemove(func(_ int, _ statedEffort, cause Cause) {
		if cause != Closed {
			time.Sleep(slowRelease)
			released.Add(1)
		}
	}))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c, &released
}

func TestRedisLazyFreeSwitches(t *testing.T) {
	type lazyCache = Cache[int, statedEffort]
	allBut := func(on LazyFree) LazyFree {
		return LazyFree{!on.Eviction, !on.Expire, !on.ServerDel, !on.UserDel, !on.UserFlush}
	}
	for name, path := range map[string]struct {
		on     LazyFree // the zero value if the path is always lazy
		remove func(*lazyCache)
	}{
		"eviction":      {LazyFree{Eviction: true}, func(c *lazyCache) { _ = c.Set(1, 0) }},
		"expiry":        {LazyFree{Expire: true}, func(c *lazyCache) { c.Get(-1) }},
		"past deadline": {LazyFree{Expire: true}, func(c *lazyCache) { c.Expire(0, -1) }},
		"overwrite":     {LazyFree{ServerDel: true}, func(c *lazyCache) { _ = c.Set(0, 0) }},
		"Delete":        {LazyFree{UserDel: true}, func(c *lazyCache) { c.Delete(0) }},
		"Clear":         {LazyFree{UserFlush: true}, func(c *lazyCache) { c.Clear() }},
		"Unlink":        {LazyFree{}, func(c *lazyCache) { c.Unlink(0) }},
	} {
		for _, test := range []struct {
			switches LazyFree
			effort   statedEffort
			lazy     bool
		}{{path.on, 65, true}, {path.on, 64, false}, {allBut(path.on), 65, name == "Unlink"}} {
			inBubble(t, name, func(t *testing.T) {
				c, released := openLazy(t, test.switches)
				require.NoError(t, c.Configure(WithMaxEntries(1)))
				if name == "expiry" {
					require.NoError(t, c.Set(-1, test.effort, TTL(1)))
				} else {
					require.NoError(t, c.Set(0, test.effort))
				}
				elapse(1)
				start := time.Now()
				path.remove(c)
				assert.Equal(t, test.lazy, time.Since(start) == 0, "%+v", test)
				assert.Equal(t, test.lazy, c.Stats().LazyFreePending == 1, "%+v", test)
				elapse(slowRelease)
				assert.EqualValues(t, 1, released.Load())
				assert.Equal(t, test.lazy, c.Stats().LazyFreed == 1, "%+v", test)
				assert.Zero(t, c.Stats().LazyFreePending)
			})
		}
	}
}

func TestRedisFlush(t *testing.T) {
	for name, test := range map[string]struct {
		async, userFlush bool
		keys             int
		lazy             bool
	}{
		"ClearAsync of one":      {true, false, 1, true},
		"ClearAsync of many":     {true, false, 500, true},
		"Clear":                  {false, false, 500, false},
		"lazy Clear of 64 light": {false, true, 64, false},
		"lazy Clear of 65 light": {false, true, 65, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			c, released := openLazy(t, LazyFree{UserFlush: test.userFlush})
			for key := range test.keys {
				require.NoError(t, c.Set(key, 1))
			}
			var deferred int
			if test.lazy {
				deferred = test.keys
			}
			if test.async {
				c.ClearAsync()
			} else {
				c.Clear()
			}
			stats := c.Stats()
			assert.Zero(t, stats.Entries)
			assert.Zero(t, stats.UsedBytes)
			assert.EqualValues(t, deferred, stats.LazyFreePending)
			assert.EqualValues(t, test.keys-deferred, released.Load())
			elapse(time.Second)
			assert.EqualValues(t, test.keys, released.Load())
			assert.EqualValues(t, deferred, c.Stats().LazyFreed)
			assert.Zero(t, c.Stats().LazyFreePendingBytes)
		})
	}
}

func TestRedisFreeEffortCountsAllocationsNotBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New[int, [][]byte](WithOnRemove(func(int, [][]byte, Cause) {}))
		require.NoError(t, err)
		defer c.Close()
		var many [][]byte
		for range 100 {
			many = append(many, make([]byte, 16))
		}
		for wantFreed, value := range [][][]byte{{make([]byte, 1<<20)}, many} {
			require.NoError(t, c.Set(0, value))
			c.Unlink(0)
			synctest.Wait()
			assert.EqualValues(t, wantFreed, c.Stats().LazyFreed)
		}
	})
}
