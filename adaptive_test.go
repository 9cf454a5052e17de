package ember_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A client is a caller of a seeded cache. Its tests run in bubbles, where no second passes to tick the clock.
type client struct {
	*ember.Cache[int, int]
	t      *testing.T
	random *rand.Rand
	keys   int // handed out by newKey
}

// A workload returns the key of the i-th request.
type workload func(i int) int

func newClient(t *testing.T, opts ...ember.Option) *client {
	t.Helper()
	return &client{Cache: open[int, int](t, append([]ember.Option{ember.WithSeed(1)}, opts...)...), t: t, random: rand.New(rand.NewPCG(1, 2))}
}

// request reads key, writes it if it was missing, and reports whether it was there.
func (c *client) request(key int, opts ...ember.SetOption) bool {
	if _, ok := c.Get(key); ok {
		return true
	}
	if err := c.Set(key, key, opts...); err != nil {
		c.t.Error(err)
	}
	return false
}

// run makes n requests and returns their hit ratio.
func (c *client) run(n int, next workload) float64 {
	hits := 0
	for i := range n {
		if c.request(next(i)) {
			hits++
		}
	}
	return float64(hits) / float64(n)
}

// newKey is the workload of a scan. Its keys are negative, unlike all others.
func (c *client) newKey(int) int {
	c.keys++
	return -c.keys
}

func (c *client) uniform(keys int) workload {
	return func(int) int { return c.random.IntN(keys) }
}

func (c *client) zipf(skew float64, first int) workload {
	ranks := rand.NewZipf(c.random, skew, 4, 20_000)
	return func(int) int { return first + int(ranks.Uint64()) }
}

// recent alternates a new key with one of the latest.
func (c *client) recent(latest int) workload {
	return func(i int) int {
		if i%2 == 0 {
			return c.newKey(i)
		}
		return -c.keys + c.random.IntN(latest)
	}
}

func loopOver(keys int) workload { return func(i int) int { return i % keys } }

func TestAdaptiveBeatsLRUAndMatchesLFUOnSkewedTraffic(t *testing.T) {
	bubbleEach(t, map[string]float64{"mild": 1.01, "steep": 1.3}, func(t *testing.T, skew float64) {
		ratio := func(policy ember.Policy) float64 {
			c := newClient(t, ember.WithMaxEntries(200), ember.WithPolicy(policy))
			return c.run(20_000, c.zipf(skew, 0))
		}
		adaptive := ratio(ember.Adaptive)
		assert.Greater(t, adaptive, ratio(ember.AllKeysLRU)+0.05)
		assert.Greater(t, adaptive, ratio(ember.AllKeysLFU))
	})
}

func TestAdaptiveHoldsPartOfALoopThatDoesNotFit(t *testing.T) {
	const entries = 500
	bubbleEach(t, map[string]int{"just too long": 600, "twice": 1000, "five times": 2500}, func(t *testing.T, keys int) {
		c := newClient(t, ember.WithMaxEntries(entries))
		c.run(keys, loopOver(keys))
		best := entries / float64(keys)
		assert.Greater(t, c.run(8*keys, loopOver(keys)), 0.85*best)
	})
}

func TestAdaptiveRecoversWhenTheWorkloadChanges(t *testing.T) {
	const entries = 500
	bubbleEach(t, map[string]func(*testing.T, *client){
		"from recency to a loop and back": func(t *testing.T, c *client) {
			for range 2 {
				c.run(10_000, c.recent(300))
				assert.Greater(t, c.run(4000, c.recent(300)), 0.45, "recency, where 0.5 is the best")
				c.run(10_000, loopOver(2*entries))
				assert.Greater(t, c.run(4000, loopOver(2*entries)), 0.42, "loop, where 0.5 is the best")
			}
		},
		"a moving hot set": func(t *testing.T, c *client) {
			c.run(10_000, c.zipf(1.1, 0))
			settled := c.run(5000, c.zipf(1.1, 0))
			for move := 1; move <= 3; move++ {
				c.run(10_000, c.zipf(1.1, move*100_000))
				assert.Greater(t, c.run(5000, c.zipf(1.1, move*100_000)), settled-0.04, "move %d", move)
			}
		},
		"a one-off scan": func(t *testing.T, c *client) {
			c.run(15_000, c.zipf(1.1, 0))
			// One window right after a scan is too short to tell a loss from chance, so take several.
			const scans = 10
			var lost float64
			for range scans {
				lost += c.run(4000, c.zipf(1.1, 0))
				c.run(5*entries, c.newKey)
				lost -= c.run(entries, c.zipf(1.1, 0))
			}
			assert.Less(t, lost/scans, 0.04)
		},
	}, func(t *testing.T, scenario func(*testing.T, *client)) {
		scenario(t, newClient(t, ember.WithMaxEntries(entries)))
	})
}

func TestAdaptiveKeepsKeysThatWereReadRightAfterTheirWrite(t *testing.T) {
	bubbleEach(t, map[string]int{"within one tick": 20, "over several": 200}, func(t *testing.T, hot int) {
		c := newClient(t, ember.WithMaxEntries(1000))
		c.run(3*hot, loopOver(hot))
		c.run(3000, c.newKey)
		assert.Greater(t, c.run(hot, loopOver(hot)), 0.9)
	})
}

// logIn writes n new keys between reads of hot ones, reads each after delay more, and returns the share that it found.
// It writes none of them twice.
func (c *client) logIn(n, delay, hot int) float64 {
	found := 0
	for i := range n + delay {
		key := c.newKey(i)
		mustSet(c.t, c.Cache, key, 0)
		c.run(10, c.uniform(hot))
		if i >= delay && second(c.Get(key+delay)) {
			found++
		}
	}
	return float64(found) / float64(n)
}

func TestAdaptiveKeepsLoginsForTheirFirstRead(t *testing.T) {
	const entries = 1000
	delays := map[string]int{"read at once": 1, "read 20 logins later": 20, "read 50 logins later": 50}
	t.Run("from the first", func(t *testing.T) {
		bubbleEach(t, delays, func(t *testing.T, delay int) {
			c := newClient(t, ember.WithMaxEntries(entries))
			c.run(10*entries, loopOver(entries))
			assert.Greater(t, c.logIn(1500, delay, entries), 0.95)
		})
	})
	t.Run("after a time when no new key was read", func(t *testing.T) {
		bubbleEach(t, delays, func(t *testing.T, delay int) {
			c := newClient(t, ember.WithMaxEntries(entries))
			for range 5 {
				c.run(2*entries, loopOver(entries))
				c.run(entries, c.newKey)
			}
			c.logIn(entries, delay, entries)
			assert.Greater(t, c.logIn(entries, delay, entries), 0.95)
		})
	})
}

// A flood writes new keys, of which a few are tokens that are read once.
type flood struct {
	entries, delay int  // the delay is in writes
	tokenEvery     int  // writes
	quietTurnovers int  // before the first token
	strangersAsk   bool // strangers miss their keys before they write them
	usersAsk       bool // so do the others
	hotKeys        int  // one of which is requested with each write
}

// lostShare returns the share of tokens that read did not find.
func (f flood) lostShare(c *client, read func(*client, int) (int, bool)) float64 {
	first, lost, tokens := f.quietTurnovers*f.entries, 0, 0
	isToken := func(i int) bool { return i >= first && i%f.tokenEvery == 0 }
	for i := range first + 4*f.entries {
		if isToken(i) && f.usersAsk || !isToken(i) && f.strangersAsk {
			c.request(-1 - i)
		} else {
			require.NoError(c.t, c.Set(-1-i, 0))
		}
		if f.hotKeys > 0 {
			c.request(c.random.IntN(f.hotKeys))
		}
		if written := i - f.delay; isToken(written) {
			tokens++
			if !second(read(c, -1-written)) {
				lost++
			}
		}
	}
	return float64(lost) / float64(tokens)
}

func TestAdaptiveKeepsFreshTokensInAFlood(t *testing.T) {
	reads := map[string]func(*client, int) (int, bool){"Take": (*client).Take, "Get": (*client).Get}
	bubblePairs(t, reads, map[string]flood{
		"read soon":                     {entries: 3000, delay: 100, tokenEvery: 40},
		"read late":                     {entries: 3000, delay: 2200, tokenEvery: 20},
		"rare":                          {entries: 5000, delay: 1500, tokenEvery: 400},
		"in a small cache":              {entries: 200, delay: 90, tokenEvery: 5},
		"in a tiny cache":               {entries: 24, delay: 12, tokenEvery: 7, quietTurnovers: 20},
		"after the flood began":         {entries: 1500, delay: 600, tokenEvery: 25, quietTurnovers: 8},
		"beside hot keys":               {entries: 2000, delay: 700, tokenEvery: 25, quietTurnovers: 3, hotKeys: 500},
		"among strangers who ask first": {entries: 2000, delay: 500, tokenEvery: 10, quietTurnovers: 3, strangersAsk: true},
		"asked for, in a long flood":    {entries: 1000, delay: 200, tokenEvery: 100, quietTurnovers: 40, strangersAsk: true, usersAsk: true, hotKeys: 200},
	}, func(t *testing.T, read func(*client, int) (int, bool), f flood) {
		assert.LessOrEqual(t, f.lostShare(newClient(t, ember.WithMaxEntries(f.entries)), read), 0.01)
	})
}

func TestAdaptiveKeepsFreshTokensUnderAByteBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, ember.WithMaxMemory(256<<10), ember.WithTTL(time.Hour))
		for c.Stats().Evicted == 0 {
			require.NoError(t, c.Set(c.Len()+1, 0))
		}
		f := flood{entries: c.Len(), delay: c.Len() / 2, tokenEvery: 30, quietTurnovers: 2}
		assert.LessOrEqual(t, f.lostShare(c, (*client).Take), 0.01)
	})
}

func TestAdaptiveKeepsFreshTokensThatAreLargerThanTheFlood(t *testing.T) {
	bubbleEach(t, map[string]int64{"3 times": 300, "20 times": 2000}, func(t *testing.T, size int64) {
		c := newClient(t, ember.WithMaxMemory(512<<10))
		const every, delay, first, last = 50, 1000, 10_000, 25_000 // LRU holds about twice the delay, or more
		lost := 0
		for i := range last {
			stated := int64(100)
			if i%every == 0 {
				stated = size
			}
			require.NoError(t, c.Set(i, 0, ember.Size(stated)))
			if i%every == 0 && !second(c.Take(i-delay)) && i >= first {
				lost++
			}
		}
		assert.LessOrEqual(t, lost, 3, "of 300")
	})
}

func TestAdaptiveKeepsTheFirstTokensInAFloodOfLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, ember.WithMaxEntries(3000), ember.WithNegativeTTL(time.Hour))
		const every, delay, first, last = 300, 600, 24_000, 30_000
		for i := range last {
			_, err := c.GetOrLoad(context.Background(), -1-i, func(context.Context, int) (int, error) { return 0, ember.ErrNotFound })
			require.ErrorIs(t, err, ember.ErrNotFound)
			if i >= first && i%every == 0 {
				require.NoError(t, c.Set(i, 0))
				assert.True(t, i-delay < first || second(c.Take(i-delay)))
			}
		}
	})
}

func TestAdaptiveKeepsABatchUntilItIsRead(t *testing.T) {
	const entries = 2000
	pasts := map[string]func(*client){
		"full of hot keys":     func(c *client) { c.run(5*entries, c.uniform(entries)) },
		"after skewed traffic": func(c *client) { c.run(10*entries, c.zipf(1.01, 0)) },
		"after a long scan":    func(c *client) { c.run(12*entries, c.newKey) },
	}
	bubblePairs(t, pasts, map[string]int{"a fifth": entries / 5, "half": entries / 2, "most": entries * 3 / 4}, func(t *testing.T, past func(*client), batch int) {
		c := newClient(t, ember.WithMaxEntries(entries))
		past(c)
		for round := 1; round <= 3; round++ {
			first := round * 1_000_000
			for i := range batch {
				require.NoError(t, c.Set(first+i, 0))
			}
			assert.Greater(t, c.run(batch, func(i int) int { return first + i }), 0.96, "round %d", round)
		}
	})
}

func TestAdaptiveKeepsBusyKeysInAFloodOfWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries = 2000
		c := newClient(t, ember.WithMaxEntries(entries))
		hot := func(i int) int {
			require.NoError(t, c.Set(c.newKey(i), 0))
			return c.random.IntN(entries / 2)
		}
		c.run(4*entries, hot)
		assert.Greater(t, c.run(4*entries, hot), 0.95, "LRU gets 0.72")
	})
}

// Here hope for old entries is never met: a key returns once, within a turnover, or not at all.
func TestAdaptiveFallsBackWhenLRUWouldDoBetter(t *testing.T) {
	bubbleEach(t, map[string]int{"one key in 4 returns": 4, "one in 20": 20}, func(t *testing.T, every int) {
		const entries = 10_000
		ratio := func(policy ember.Policy) float64 {
			c := newClient(t, ember.WithMaxEntries(entries), ember.WithPolicy(policy))
			return c.run(8*entries, func(i int) int {
				if i%every == 0 {
					return -c.keys + c.random.IntN(entries/2)
				}
				return c.newKey(i)
			})
		}
		assert.Greater(t, ratio(ember.Adaptive), 0.93*ratio(ember.AllKeysLRU))
	})
}

// download loads key, whose value takes that many bytes, and reports whether it was stored.
func (c *client) download(key int, bytes int64, meanwhile func()) bool {
	value, err := c.GetOrLoad(c.t.Context(), key, func(context.Context, int) (int, error) {
		meanwhile()
		return 7, nil
	}, ember.Size(bytes))
	require.NoError(c.t, err)
	require.Equal(c.t, 7, value)
	return second(c.Peek(key))
}

func TestAdaptiveStoresALargeLoadOnlyWhenItIsAskedForAgain(t *testing.T) {
	const budget, large, key = 1 << 20, 800 << 10, 1 << 30
	traffic := func(c *client, requests int) {
		for range requests {
			c.request(c.random.IntN(2000), ember.Size(1000))
		}
	}
	idle := func() {}
	bubbleEach(t, map[string]func(*testing.T, *client){
		"asked for once, and then again": func(t *testing.T, c *client) {
			before := c.Len()
			assert.False(t, c.download(key, large, idle))
			assert.Equal(t, before, c.Len())
			assert.True(t, c.download(key, large, idle))
		},
		"asked for seldom": func(t *testing.T, c *client) {
			for range 3 {
				assert.False(t, c.download(key, large, idle))
				traffic(c, 2000)
			}
		},
		"asked for again at once, but slow to load": func(t *testing.T, c *client) {
			assert.False(t, c.download(key, large, func() { traffic(c, 2000) }))
			assert.True(t, c.download(key, large, func() { traffic(c, 2000) }))
		},
		"a small one is stored at once": func(t *testing.T, c *client) { assert.True(t, c.download(key, 4000, idle)) },
		"so is one for which there is room": func(t *testing.T, c *client) {
			c.DeleteFunc(func(key, _ int) bool { return key%10 != 0 })
			assert.True(t, c.download(key, large, idle))
		},
		"Set stores whatever fits": func(t *testing.T, c *client) {
			require.NoError(t, c.Set(key, 7, ember.Size(large)))
			assert.True(t, second(c.Peek(key)))
		},
		"so do other policies": func(t *testing.T, c *client) {
			require.NoError(t, c.Configure(ember.WithPolicy(ember.AllKeysLRU)))
			assert.True(t, c.download(key, large, idle))
		},
	}, func(t *testing.T, scenario func(*testing.T, *client)) {
		c := newClient(t, ember.WithMaxMemory(budget))
		traffic(c, 5000)
		scenario(t, c)
	})
}

func TestAdaptiveReportsADeclinedLoadAsRejected(t *testing.T) {
	c, removed := openRecorded[int, int](t, ember.WithMaxMemory(1<<20))
	for key := range 900 {
		require.NoError(t, c.Set(key, key, ember.Size(900)))
	}
	_, err := c.GetOrLoad(context.Background(), -1, func(context.Context, int) (int, error) { return -1, nil }, ember.Size(900<<10))
	require.NoError(t, err)
	removed.requireOnly(t, -1, ember.Rejected)
}

func TestAdaptiveWeighsSize(t *testing.T) {
	const budget = 1 << 20
	bubbleEach(t, map[string]func(*testing.T, *client){
		"of equally popular values it keeps the small": func(t *testing.T, c *client) {
			const keys = 2000
			var hits [2]float64
			for range 20_000 {
				key := c.random.IntN(keys)
				if c.request(key, ember.Size(int64(100+key%2*20_000))) {
					hits[key%2] += 1.0 / 10_000
				}
			}
			assert.Greater(t, hits[0], 0.8, "small")
			assert.Less(t, hits[1], 0.1, "large")
		},
		"a value of half the budget that turns hot stays": func(t *testing.T, c *client) {
			small, misses := c.zipf(1.01, 0), 0
			for i := range 30_000 {
				c.request(small(i), ember.Size(500))
				if i >= 10_000 && i%20 == 0 && !c.request(-1, ember.Size(budget/2)) {
					misses++
				}
			}
			assert.LessOrEqual(t, misses, 10, "of 1000 reads")
		},
		"a large value that is hot stays": func(t *testing.T, c *client) {
			small, misses := c.zipf(1.01, 0), 0
			for i := range 30_000 {
				c.request(small(i), ember.Size(500))
				if i%50 == 0 && !c.request(-1, ember.Size(budget/8)) {
					misses++
				}
			}
			require.Greater(t, c.Stats().Evicted, uint64(5000))
			assert.LessOrEqual(t, misses, 6, "of 600 reads")
		},
	}, func(t *testing.T, scenario func(*testing.T, *client)) {
		scenario(t, newClient(t, ember.WithMaxMemory(budget)))
	})
}

func TestAdaptiveDoesAsWellWithConcurrentCallers(t *testing.T) {
	// A caller that is held up while it teaches the model stops the learning. Meeting after each round bounds what that costs.
	const rounds, round = 20, 25_000
	trace := make([]int, rounds*round)
	ratio := func(callers int) float64 {
		c := newClient(t, ember.WithMaxEntries(1000))
		next := c.zipf(1.01, 0)
		for i := range trace {
			trace[i] = next(i)
		}
		var hits atomic.Int64
		for keys := range slices.Chunk(trace, round) {
			var taken atomic.Int64
			together(callers, func(int) {
				for i := taken.Add(1); i <= round; i = taken.Add(1) {
					if c.request(keys[i-1]) {
						hits.Add(1)
					}
				}
			})
		}
		return float64(hits.Load()) / float64(len(trace))
	}
	assert.InDelta(t, ratio(1), ratio(4), 0.01)
}

func TestAdaptiveHistoryIsSmallSteadyAndMadeOnDemand(t *testing.T) {
	limits := map[string]ember.Option{"limited in entries": ember.WithMaxEntries(3000), "limited in bytes": ember.WithMaxMemory(200 << 10)}
	bubbleEach(t, limits, func(t *testing.T, limit ember.Option) {
		c := newClient(t, limit)
		c.run(1000, c.newKey)
		require.Zero(t, c.Stats().HistoryBytes, "before the first eviction")

		for c.Stats().Evicted < 3000 {
			c.run(1000, c.newKey)
		}
		settled := c.Stats().HistoryBytes
		assert.InDelta(t, 5.5, float64(settled)/float64(c.Len()), 1.5, "bytes an entry")
		for range 20 {
			c.run(250, c.newKey)
			require.Equal(t, settled, c.Stats().HistoryBytes)
		}

		c.Clear()
		assert.Zero(t, c.Stats().HistoryBytes, "after Clear")
	})
}
