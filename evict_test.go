package ember

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/table"
)

// forEachPolicy runs test in a bubble for the policies from first to last.
func forEachPolicy(t *testing.T, first, last Policy, test func(*testing.T, Policy)) {
	for policy := first; policy <= last; policy++ {
		inBubble(t, policy.String(), func(t *testing.T) { test(t, policy) })
	}
}

func getSpan(c *intCache, first, end int) {
	for key := first; key < end; key++ {
		c.Get(key)
	}
}

func TestEvictionChoosesEachPolicysVictims(t *testing.T) {
	// Each group of keys is the worst by one measure, and the lasting ones are worse still.
	const (
		longUnread = iota
		seldomRead
		longUnwritten
		soonestDue
		lasting
		groups
		size = 100
	)
	losers := map[Policy][]int{
		AllKeysLRU: {longUnread, lasting}, VolatileLRU: {longUnread},
		AllKeysLFU: {seldomRead, lasting}, VolatileLFU: {seldomRead},
		AllKeysLRM: {longUnwritten, lasting}, VolatileLRM: {longUnwritten},
		VolatileTTL:    {soonestDue},
		AllKeysRandom:  {longUnread, seldomRead, longUnwritten, soonestDue, lasting},
		VolatileRandom: {longUnread, seldomRead, longUnwritten, soonestDue},
	}
	forEachPolicy(t, AllKeysLRU, VolatileTTL, func(t *testing.T, policy Policy) {
		c := openInts(t, WithPolicy(policy), WithMaxEntries(groups*size), WithSamples(16), WithLFULogFactor(0))
		write := func(group int, ttl SetOption) { setSpan(t, c, group*size, (group+1)*size, ttl) }
		read := func(times int, groups ...int) {
			elapse(3 * time.Second)
			for _, group := range slices.Repeat(groups, times) {
				getSpan(c, group*size, (group+1)*size)
			}
		}
		write(lasting, NoTTL())
		write(longUnwritten, TTL(2*time.Hour))
		write(longUnread, TTL(2*time.Hour))
		write(seldomRead, TTL(2*time.Hour))
		write(soonestDue, TTL(time.Hour))
		read(9, longUnread)
		read(9, longUnwritten, soonestDue)
		read(1, seldomRead)

		evictions := min(len(losers[policy])*size-size/2, 2*size)
		require.NoError(t, c.Configure(WithMaxEntries(groups*size-evictions)))
		var lost []int
		for group := range groups {
			if countSpan(c, group*size, (group+1)*size) < size {
				lost = append(lost, group)
			}
		}
		assert.Equal(t, losers[policy], lost)
		assert.EqualValues(t, evictions, c.Stats().Evicted)
	})
}

func TestEvictionKeepsEveryWriteWithinTheBudget(t *testing.T) {
	const limit = 100 << 10
	forEachPolicy(t, Adaptive, VolatileTTL, func(t *testing.T, policy Policy) {
		c := openInts(t, WithPolicy(policy), WithMaxMemory(limit))
		random := rand.New(rand.NewPCG(1, 2))
		var peak int64
		for range 2000 {
			key := random.IntN(1000)
			setSpan(t, c, key, key+1, TTL(time.Hour), Size(random.Int64N(1000)))
			require.Equal(t, 1, countSpan(c, key, key+1))
			peak = max(peak, c.core.budget.Bytes())
		}
		assert.LessOrEqual(t, peak, int64(limit))
		assert.Greater(t, c.Stats().UsedBytes, int64(limit*95/100))
		assert.NotZero(t, c.Stats().Evicted)
	})
}

func TestEvictionOfKeysWithoutATTL(t *testing.T) {
	const limit = 300
	forEachPolicy(t, Adaptive, NoEviction, func(t *testing.T, policy Policy) {
		c := openInts(t, WithPolicy(policy), WithMaxEntries(limit))
		setSpan(t, c, 0, limit)
		err := c.Set(-1, 0, TTL(time.Hour))
		if policy <= AllKeysRandom {
			assert.NoError(t, err)
			assert.Equal(t, limit-1, countSpan(c, 0, limit))
			return
		}
		assert.ErrorIs(t, err, ErrOutOfMemory)
		_, err = Incr(c, -1, 1)
		assert.ErrorIs(t, err, ErrOutOfMemory)
		assert.EqualValues(t, 2, c.Stats().RefusedWrites)
		setSpan(t, c, 0, 1) // an overwrite needs no room

		// One candidate among many keys is found, again and again.
		require.True(t, c.Expire(0, time.Hour))
		if policy != NoEviction {
			setSpan(t, c, limit, 2*limit, TTL(time.Hour))
			assert.True(t, c.Persist(2*limit-1))
		}
		assert.ErrorIs(t, c.Set(-1, 0), ErrOutOfMemory)
		assert.Equal(t, limit-1, countSpan(c, 1, limit))
	})
}

// In Redis, EXPIRE and PERSIST work on a full server. They are how one gets out of that state.
func TestEvictionNeverRefusesATTL(t *testing.T) {
	for _, filledUnder := range []Policy{NoEviction, AllKeysLRU} {
		t.Run("filled under "+filledUnder.String(), func(t *testing.T) {
			forEachPolicy(t, VolatileTTL, NoEviction, func(t *testing.T, policy Policy) {
				const keys = 200
				c := openInts(t, WithPolicy(filledUnder), WithMaxMemory(1<<20))
				setSpan(t, c, 0, keys)
				require.NoError(t, c.Configure(WithPolicy(policy)))
				elapse(time.Second)
				require.NoError(t, c.Configure(WithMaxMemory(c.Stats().UsedBytes)))
				for key := range keys {
					require.True(t, c.Expire(key, time.Hour), "key %d", key)
					require.True(t, c.Persist(key), "key %d", key)
				}
				assert.Equal(t, keys, c.Len())
			})
		})
	}
}

func TestEvictionLetsAKeyLargerThanALoweredLimitExpire(t *testing.T) {
	c := openInts(t, WithPolicy(NoEviction), WithMaxMemory(1<<20))
	setSpan(t, c, 0, 1, Size(100<<10))
	require.NoError(t, c.Configure(WithMaxMemory(64<<10)))
	assert.True(t, c.Expire(0, time.Hour))
	assert.True(t, c.Persist(0))
}

func TestEvictionTakesAnExpiredSampleFirst(t *testing.T) {
	const half = 25
	forEachPolicy(t, Adaptive, NoEviction, func(t *testing.T, policy Policy) {
		c := openInts(t, WithPolicy(policy), WithMaxEntries(2*half), WithSamples(maxSamples))
		setSpan(t, c, 0, half, TTL(time.Hour))
		setSpan(t, c, -half, 0, TTL(time.Millisecond))
		getSpan(c, -half, 0)
		elapse(time.Millisecond) // before the first tick
		setSpan(t, c, half, 2*half, TTL(time.Hour))
		assert.Equal(t, 2*half, countSpan(c, 0, 2*half))
		assert.EqualValues(t, half, c.Stats().Expired)
		assert.Zero(t, c.Stats().Evicted)
	})
}

func TestEvictionUnderPassiveExpiry(t *testing.T) {
	for policy, want := range map[Policy]error{AllKeysLRU: nil, NoEviction: ErrOutOfMemory} {
		inBubble(t, policy.String(), func(t *testing.T) {
			c := openInts(t, WithPolicy(policy), WithMaxEntries(10), WithPassiveExpiry(true))
			setSpan(t, c, 0, 10, TTL(time.Second))
			elapse(time.Minute)
			assert.ErrorIs(t, c.Set(10, 0), want)
			assert.Equal(t, 10, c.Len())
		})
	}
}

func TestEvictionAtRandomReachesEveryKey(t *testing.T) {
	const keys, rounds = 100, 60
	for _, policy := range []Policy{AllKeysRandom, VolatileRandom} {
		inBubble(t, policy.String(), func(t *testing.T) {
			var victim int
			c := openInts(t, WithPolicy(policy), WithMaxEntries(keys), WithOnRemove(func(key, _ int, _ Cause) { victim = key }))
			setSpan(t, c, 0, keys+1, TTL(time.Hour))
			chosen := make([]int, keys+1)
			for range keys * rounds {
				chosen[victim]++
				setSpan(t, c, victim, victim+1, TTL(time.Hour))
			}
			assert.Greater(t, slices.Min(chosen), rounds/4)
			assert.Less(t, slices.Max(chosen), rounds*3)
		})
	}
}

// With 64 samples of 20 keys, the first eviction leaves the next victims in the pool.
func TestEvictionRechecksAPooledCandidate(t *testing.T) {
	const keys, next = 20, 1
	for name, test := range map[string]struct {
		policy Policy
		change func(*intCache)
		spared bool
	}{
		"left alone":     {AllKeysLRU, func(*intCache) {}, false},
		"peeked":         {AllKeysLRU, func(c *intCache) { c.Peek(next) }, false},
		"read":           {AllKeysLRU, func(c *intCache) { c.Get(next) }, true},
		"read under LRM": {AllKeysLRM, func(c *intCache) { c.Get(next) }, false},
		"recreated":      {AllKeysLRU, func(c *intCache) { c.Delete(next); _ = c.Set(next, 0) }, true},
		"persisted":      {VolatileLRU, func(c *intCache) { c.Persist(next) }, true},
		"extended":       {VolatileTTL, func(c *intCache) { c.Expire(next, 100*time.Hour) }, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := openInts(t, WithPolicy(test.policy), WithMaxEntries(keys), WithSamples(maxSamples))
			for key := range keys + 1 {
				setSpan(t, c, key, key+1, TTL(time.Duration(1+key)*time.Hour))
			}
			require.Zero(t, countSpan(c, 0, 1))
			pooled := c.core.evictors.all[0].Load().pool
			best := pooled.Pop()
			if best.Hash == c.hasher.Hash(0) { // a lap ends in the shard where it began, and may sample a key twice
				best = pooled.Pop()
			}
			require.Equal(t, c.hasher.Hash(next), best.Hash)

			test.change(c)
			setSpan(t, c, -1, 0)
			assert.Equal(t, test.spared, countSpan(c, next, next+1) == 1)
			assert.Equal(t, keys-2, countSpan(c, next+2, keys+1))
		})
	}
}

func TestEvictionDrawsItsNumberOfSamplesOnAverage(t *testing.T) {
	const keys, evictions = 4000, 50
	for _, samples := range []int{1, 5, 20, 64} {
		inBubble(t, fmt.Sprint(samples), func(t *testing.T) {
			c := openInts(t, WithPolicy(AllKeysLRU), WithMaxEntries(keys), WithSamples(samples))
			setSpan(t, c, 0, keys)
			// A resize would move entries past the evictor, and under a seed resizeFor would not finish growth.
			unseeded := defaultConfig()
			require.False(t, c.core.resizeFor(time.Hour, &unseeded))
			h := c.core.evictors.all[0].Load()
			ahead := func() (entries int) { // of the evictor, in its first lap
				for shard, cursor := h.shard, h.cursor; shard < len(c.core.dict.shards); shard++ {
					rest, _ := c.core.dict.tableOf(&c.core.dict.shards[shard]).Sweep(&cursor, table.All, math.MaxInt, nil)
					entries += len(rest)
				}
				return entries
			}
			require.Equal(t, keys, ahead())
			require.NoError(t, c.Configure(WithMaxEntries(keys-evictions)))
			// Samples are drawn ahead in batches.
			assert.Less(t, -h.owed, maxDrawn)
			assert.Equal(t, samples*evictions-h.owed, keys-ahead())
		})
	}
}

func TestEvictionTenacityScale(t *testing.T) {
	assert.Zero(t, sliceFor(0))
	for tenacity, want := range map[int]time.Duration{
		1: 50 * time.Microsecond, 10: 500 * time.Microsecond, 20: 2022 * time.Microsecond, 50: 134 * time.Millisecond, 99: 126 * time.Second,
	} {
		assert.InEpsilon(t, want, sliceFor(tenacity), 0.005, "tenacity %d", tenacity)
	}
}

// The listener sleeps, so that each victim costs a known time.
func TestEvictionAfterALoweredLimitComesInSlices(t *testing.T) {
	const keys, limit, perVictim = 1000, 200, 10 * time.Microsecond
	// The time is looked at after every 16 victims.
	for tenacity, firstSlice := range map[int]time.Duration{0: 16, 10: 64, 20: 208, 100: keys - limit} {
		inBubble(t, fmt.Sprint("tenacity ", tenacity), func(t *testing.T) {
			c := openInts(t, WithPolicy(AllKeysLRU), WithEvictionTenacity(tenacity), WithOnRemove(func(_, _ int, cause Cause) {
				if cause == Evicted {
					time.Sleep(perVictim)
				}
			}))
			setSpan(t, c, 0, keys)
			start := time.Now()
			require.NoError(t, c.Configure(WithMaxEntries(limit)))
			assert.Equal(t, firstSlice, time.Since(start)/perVictim)
			assert.Equal(t, tenacity < 100, c.Stats().OverLimitTime > 0)

			elapse(time.Second)
			stats := c.Stats()
			assert.Equal(t, limit, stats.Entries)
			assert.Zero(t, stats.OverLimitTime)
			assert.InDelta(t, (keys-limit)*perVictim, stats.TotalOverLimitTime, float64(16*perVictim))
		})
	}
}

// Just below the ends of the Adaptive stamp, the recency stamp and the word that they are cut from.
var ticksBeforeAWrap = []uint64{1<<16 - 10, 1<<24 - 10, 1<<32 - 10}

func TestEvictionOrderSurvivesTheRecencyClocksWrap(t *testing.T) {
	const keys = 20
	for _, start := range ticksBeforeAWrap {
		for _, policy := range []Policy{AllKeysLRU, AllKeysLRM} {
			inBubble(t, fmt.Sprintf("%v/%#x", policy, start), func(t *testing.T) {
				c := openInts(t, WithPolicy(policy), WithMaxEntries(keys), WithSamples(maxSamples))
				c.core.recency.Advance(start)
				setSpan(t, c, 0, keys)
				for key := range 2 * keys {
					setSpan(t, c, keys+key, keys+key+1)
					require.Zero(t, countSpan(c, key, key+1), "the oldest, %d, is still there", key)
				}
			})
		}
	}
}

func TestEvictionIdleTimeSurvivesTheRecencyClocksWrap(t *testing.T) {
	const keys, gap = 20, 10 * time.Second
	for _, start := range ticksBeforeAWrap {
		for _, policy := range []Policy{AllKeysLRU, Adaptive} {
			inBubble(t, fmt.Sprintf("%v/%#x", policy, start), func(t *testing.T) {
				c := openInts(t, WithPolicy(policy))
				c.core.recency.Advance(start)
				for key := range keys {
					setSpan(t, c, key, key+1)
					elapse(gap)
				}
				require.Greater(t, c.core.recency.Tick(), start+10)
				for key := range keys {
					require.InDelta(t, time.Duration(keys-key)*gap, infoOf(t, c, key).Idle, float64(time.Second), "key %d", key)
				}
			})
		}
	}
}

func TestEvictionUnderAdaptiveSurvivesTheWrapOfItsStamp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hitsFrom := func(tick uint64) float64 {
			c := openInts(t, WithMaxEntries(studyCapacity))
			c.core.recency.Advance(tick)
			hits := replayTrace(t, c, zipfTrace(studyCapacity), func(int) {})
			require.Greater(t, c.core.recency.Tick(), tick+500)
			return hits
		}
		assert.InDelta(t, hitsFrom(1000), hitsFrom(1<<16-300), 0.5)
	})
}

// In so small a cache each admitted key is one tick.
func TestSetIntoAnEmptyShardIsAdmittedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t, WithMaxEntries(20))
		before := c.core.recency.Now()
		require.NoError(t, c.Set(1, 1))
		require.Equal(t, before+1, c.core.recency.Now())
	})
}

// With one evictor, a small write could otherwise end only after all the evictions of the large one.
// The large one sweeps the shards in order, so unlocking them one at a time sets its pace on any number of processors.
func TestSmallWriteGetsATurnDuringALargeWritesEvictions(t *testing.T) {
	const limit, keys = 4 << 20, 40_000
	c := openInts(t, WithMaxMemory(limit), WithPolicy(AllKeysLRU))
	c.core.evictors.inUse.Store(1)
	setSpan(t, c, 0, keys)
	first, locked := &c.core.dict.shards[0], c.core.dict.shards[1:]
	var writers sync.WaitGroup
	write := func(key int, size int64) <-chan struct{} {
		for c.core.dict.shardOf(c.hasher.Hash(key)) != first {
			key++
		}
		done := make(chan struct{})
		writers.Go(func() {
			defer close(done)
			assert.NoError(t, c.Set(key, 0, Size(size)))
		})
		return done
	}
	for i := range locked {
		locked[i].mu.Lock()
	}
	defer func() {
		for i := range locked {
			locked[i].mu.Unlock()
		}
		writers.Wait()
	}()

	large := write(keys, limit*9/10)
	require.Eventually(t, func() bool {
		first.mu.Lock()
		defer first.mu.Unlock()
		return first.evicted > 0
	}, time.Minute, time.Millisecond)
	small := write(2*keys, 0)
	for pause := 10 * time.Millisecond; len(locked) > 1; pause += 10 * time.Millisecond {
		select {
		case <-small:
			return
		case <-large:
			require.FailNow(t, "the large write ended first")
		case <-time.After(pause):
			locked[0].mu.Unlock()
			locked = locked[1:]
		}
	}
	t.Error("the small write waited")
}

func TestShardFillsACacheLine(t *testing.T) {
	if bits.UintSize == 64 {
		assert.Equal(t, unsafe.Sizeof(cacheLinePad{}), unsafe.Sizeof(shard{}))
	}
}

func TestConcurrentConfiguresKeepTheHz(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openInts(t)
		for round := range 200 {
			hz := 1 + round%2*99
			var callers sync.WaitGroup
			for _, option := range []Option{WithSamples(3), WithHz(hz), WithSamples(4)} {
				callers.Go(func() { assert.NoError(t, c.Configure(option)) })
			}
			callers.Wait()
			elapse(2 * time.Second)
			setSpan(t, c, 0, 1, TTL(time.Microsecond))
			elapse(20 * time.Millisecond)
			require.Equal(t, hz == 1, c.Len() == 1, "round %d", round)
			elapse(3 * time.Second)
		}
	})
}
