package conformance

// The two sides sample differently and spend different bytes on a key, so these tests compare
// which kinds of key go, and not which keys.

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const (
	groupSize = 100
	// valueBytes dwarfs each side's overhead for a key, and the changes in Redis's own buffers.
	valueBytes = 16000
)

var bigValue = strings.Repeat("v", valueBytes)

// setBig is SET of a large value, whose size the cache is told.
func setBig(key string, e expiry) command {
	cmd := set(key, 0, e.and(expiry{opts: []ember.SetOption{ember.Size(valueBytes)}}))
	cmd.args[2] = bigValue
	return cmd
}

func touch(key string) command {
	return command{[]any{"TOUCH", key}, func(c *cache) reply {
		_, found := c.Get(key)
		return integer(found)
	}}
}

func (p *pair) fill(t *testing.T, group string, e expiry) {
	for i := range groupSize {
		require.Equal(t, "OK", p.same(t, setBig(keyName(group, i), e)))
	}
	p.history = nil // too large to print
}

// lowerLimit sets each side's limit some values below its usage, and lets it evict what it can.
func (p *pair) lowerLimit(t *testing.T, values int64) {
	p.configure(t, "maxmemory-eviction-tenacity", 100, ember.WithEvictionTenacity(100))
	p.redis.do(t, "CONFIG", "SET", "lazyfree-lazy-eviction", "no")
	p.redis.do(t, "CONFIG", "SET", "maxmemory", p.redis.info(t, "Memory", "used_memory")-values*valueBytes)
	require.NoError(t, p.cache.Configure(ember.WithMaxMemory(p.cache.Stats().UsedBytes-values*valueBytes)))
}

// losers returns the groups of which some key is not among keys.
func losers(keys map[string]int, groups ...string) (lost []string) {
	for _, group := range groups {
		for i := range groupSize {
			if keys[keyName(group, i)] == 0 {
				lost = append(lost, group)
				break
			}
		}
	}
	return lost
}

func TestPoliciesChooseTheSameVictims(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		type expectation struct {
			evictions int64 // enough to reach into every group that should lose
			lost      []string
		}
		groups := []string{"lasting", "unused", "read", "refused", "rewritten", "retimed", "soonest"}
		expectations := map[ember.Policy]expectation{
			ember.AllKeysLRU:     {130, []string{"lasting", "unused"}},
			ember.AllKeysLFU:     {130, []string{"lasting", "unused"}},
			ember.AllKeysLRM:     {330, []string{"lasting", "unused", "read", "refused"}},
			ember.AllKeysRandom:  {200, groups},
			ember.VolatileLRU:    {50, []string{"unused"}},
			ember.VolatileLFU:    {50, []string{"unused"}},
			ember.VolatileLRM:    {230, []string{"unused", "read", "refused"}},
			ember.VolatileRandom: {200, groups[1:]},
			ember.VolatileTTL:    {50, []string{"soonest"}},
			ember.NoEviction:     {50, nil},
		}
		pairs, filledAt := map[ember.Policy]*pair{}, map[ember.Policy]int64{}
		lruClock := func(t *testing.T, p *pair) int64 { return p.redis.info(t, "Server", "lru_clock") }
		for policy := range expectations {
			p := newPair(t, where, ember.WithSeed(1), ember.WithMaxMemory(1<<30))
			if !p.setPolicy(t, policy) {
				continue
			}
			pairs[policy] = p
			p.configure(t, "maxmemory-samples", 64, ember.WithSamples(64))
			p.configure(t, "lfu-decay-time", 0, ember.WithLFUDecayTime(0))
			for _, group := range groups {
				if group == "lasting" {
					p.fill(t, group, expiry{})
				} else {
					p.fill(t, group, px(2*time.Hour))
				}
			}
			filledAt[policy] = lruClock(t, p)
		}
		time.Sleep(2500 * time.Millisecond) // once for all: Redis's LRU clock counts whole seconds

		for _, policy := range slices.Sorted(maps.Keys(expectations)) {
			t.Run(policy.String(), func(t *testing.T) {
				p, want := pairs[policy], expectations[policy]
				if p == nil {
					t.Skip("this server lacks the policy")
				}
				// That clock moves on a timer, which a server that was not scheduled has yet to run.
				require.True(t, waitFor(func() bool { return lruClock(t, p) != filledAt[policy] }))
				p.fill(t, "rewritten", keepTTL)
				for i := range groupSize {
					p.same(t, touch(keyName("read", i)))
					p.same(t, setNX(keyName("refused", i), 1, expiry{}))
					p.same(t, pexpire(keyName("refused", i), time.Hour, ember.NX))
					p.same(t, pexpire(keyName("retimed", i), 3*time.Hour, 0))
					p.same(t, pexpire(keyName("soonest", i), time.Hour, 0))
				}
				p.lowerLimit(t, want.evictions)
				p.redis.do(t, "CONFIG", "SET", "maxmemory", 0) // or a buffer that grows would evict one more

				inRedis, inEmber := p.redis.scan(t, 100), scanCache(p.cache, 100)
				assert.Equal(t, want.lost, losers(inRedis, groups...), "Redis")
				assert.Equal(t, want.lost, losers(inEmber, groups...), "ember")
				assert.EqualValues(t, len(groups)*groupSize-len(inRedis), p.redis.info(t, "Stats", "evicted_keys"))
				assert.EqualValues(t, len(groups)*groupSize-len(inEmber), p.cache.Stats().Evicted)
				assert.InDelta(t, len(inRedis), len(inEmber), float64(want.evictions)/5)
			})
		}
	})
}

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		for policy := ember.AllKeysLRU; policy <= ember.NoEviction; policy++ {
			t.Run(policy.String(), func(t *testing.T) {
				p := newPair(t, where, ember.WithMaxMemory(1<<30))
				if !p.setPolicy(t, policy) {
					t.Skip("this server lacks the policy")
				}
				p.fill(t, "lasting", expiry{})
				p.fill(t, "timed", px(time.Hour))
				p.same(t, set("counter", 1, expiry{}))
				p.lowerLimit(t, groupSize*3/2)

				answer := p.same(t, setBig("new", expiry{}))
				if strings.HasPrefix(policy.String(), "allkeys") {
					assert.Equal(t, "OK", answer)
					return
				}
				assert.Equal(t, ember.ErrOutOfMemory, answer)
				p.history = nil
				for range 10 * groupSize {
					// Redis 8 gives up when its samples of a sparse table are empty, and goes on with the next command.
					if policy == ember.NoEviction || p.redis.keyspace(t, "expires") == 0 {
						break
					}
					time.Sleep(time.Millisecond)
				}
				p.sameKeys(t, 100)
				assert.EqualValues(t, p.redis.info(t, "Stats", "evicted_keys"), p.cache.Stats().Evicted)
				for _, cmd := range []command{set("new", 1, px(time.Hour)), setNX("new", 1, expiry{}), incrBy("new", 1)} {
					assert.Equal(t, ember.ErrOutOfMemory, p.same(t, cmd))
				}
				for _, cmd := range []command{
					get("counter"), exists("new"), persist("timed:0"), del("lasting:0"), unlink("lasting:1"),
					pexpire("lasting:2", time.Hour, 0), getDel("counter"),
				} {
					p.same(t, cmd)
				}

				// A listed difference: ember accepts a write that needs no more room.
				fromRedis, fromEmber := p.both(t, set("lasting:3", 1, expiry{}))
				assert.Equal(t, ember.ErrOutOfMemory, fromRedis)
				assert.Equal(t, "OK", fromEmber)

				p.same(t, flushSync)
				p.redis.do(t, "CONFIG", "SET", "maxmemory", p.redis.info(t, "Memory", "maxmemory")+1<<18) // its buffers have grown
				assert.Equal(t, "OK", p.same(t, set("new", 1, expiry{})))
			})
		}
	})
}

func TestSettingsAcceptTheSameRange(t *testing.T) {
	t.Parallel()
	p := newPair(t, onHeap)
	for setting, option := range map[string]func(int) ember.Option{
		"maxmemory-samples":           ember.WithSamples,
		"maxmemory-eviction-tenacity": ember.WithEvictionTenacity,
		"active-expire-effort":        ember.WithExpireEffort,
		"lfu-log-factor":              ember.WithLFULogFactor,
		"lfu-decay-time":              func(n int) ember.Option { return ember.WithLFUDecayTime(time.Duration(n) * time.Minute) },
	} {
		for _, n := range []int{-1, 0, 1, 10, 11, 64, 100, 101} {
			if setting == "maxmemory-samples" && n > 64 {
				continue // Redis 7.0 has no upper limit
			}
			redisErr := p.redis.client.ConfigSet(t.Context(), setting, decimal(int64(n))).Err()
			assert.Equal(t, redisErr == nil, p.cache.Configure(option(n)) == nil, "%s %d", setting, n)
		}
	}

	// A listed difference: Redis clamps hz.
	assert.Equal(t, "OK", p.redis.do(t, "CONFIG", "SET", "hz", 501))
	assert.Error(t, p.cache.Configure(ember.WithHz(501)))
}

func TestSizesParseAsInRedisConf(t *testing.T) {
	t.Parallel()
	redis := startServer(t)
	for _, text := range []string{"0", "1000", "1k", "1kb", "64m", "64mb", "64MB", "2g", "2gb", "3Gb"} {
		redis.do(t, "CONFIG", "SET", "maxmemory", text)
		size, err := ember.ParseSize(text)
		require.NoError(t, err)
		assert.Equal(t, redis.info(t, "Memory", "maxmemory"), size, text)
	}
}
