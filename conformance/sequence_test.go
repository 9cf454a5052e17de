package conformance

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var (
	seeds = flag.Uint64("seeds", 2, "random sequences for each setup")
	steps = flag.Int("steps", 3000, "steps in each random sequence")
)

// shortTTL is the only TTL that runs out during a sequence.
const shortTTL = 40 * time.Millisecond

func TestRandomSequences(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		setups := []struct {
			policy ember.Policy
			keys   int
		}{
			{ember.NoEviction, 8},
			{ember.AllKeysLRU, 400},
			{ember.AllKeysLFU, 12},
			{ember.VolatileLFU, 60},
			{ember.Adaptive, 30},
		}
		for _, setup := range setups {
			for seed := range *seeds {
				t.Run(fmt.Sprintf("%v/seed=%d", setup.policy, seed), func(t *testing.T) {
					t.Parallel()
					s := sequence{
						pair: newPair(t, where, ember.WithSeed(seed)), t: t, keys: setup.keys, start: time.Now(),
						random: rand.New(rand.NewPCG(seed, uint64(setup.policy))),
						lfu:    setup.policy == ember.AllKeysLFU || setup.policy == ember.VolatileLFU,
					}
					if setup.policy != ember.Adaptive {
						s.setPolicy(t, setup.policy)
					}
					// Never reached. Without a limit, Redis shares small integers and their counters between keys.
					s.configure(t, "maxmemory", 1<<30, ember.WithMaxMemory(1<<30))
					s.configure(t, "lfu-log-factor", 0, ember.WithLFULogFactor(0))
					s.configure(t, "lfu-decay-time", 0, ember.WithLFUDecayTime(0))
					for range *steps {
						s.step()
					}
					for i := range s.keys {
						s.compareKey(keyName("key", i))
					}
					s.compareCounters()
					t.Logf("%d commands, %d keys expired", len(s.history), s.cache.Stats().Expired)
				})
			}
		}
	})
}

// A sequence sends random commands to a pair, on the real clock.
type sequence struct {
	*pair
	t      *testing.T
	random *rand.Rand
	keys   int
	lfu    bool
	start  time.Time

	ttls map[time.Duration]bool // used so far
	// pastDeadlines is the part of expired_keys that came from deadlines set in the past.
	pastDeadlines int64

	// Redis counts PTTL, PEXPIRETIME and OBJECT as lookups, and ember does not count Inspect.
	inspectedHits, inspectedMisses int64
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *sequence) step() {
	key := keyName("key", s.random.IntN(s.keys))
	switch n := s.random.IntN(1000); {
	case n < 300:
		s.same(s.t, s.write(key, s.expiry()))
	case n < 340:
		s.same(s.t, pick(s.random, replace, compute)(key, s.value()))
	case n < 420:
		s.same(s.t, incrBy(key, s.value()))
	case n < 560:
		s.same(s.t, pexpire(key, s.longTTL(), s.condition()))
	case n < 760:
		s.same(s.t, pick(s.random, get, get, exists, persist)(key))
	case n < 820:
		s.same(s.t, pick(s.random, del, unlink, getDel)(key))
	case n < 965:
		s.compareKey(key)
	case n < 985:
		s.setPastDeadline(key)
	case n < 993:
		s.compareCounters()
	case n < 999:
		s.letKeysExpire()
	default:
		s.compareCounters()
		s.same(s.t, pick(s.random, flushSync, flushAsync))
	}
}

func (s *sequence) write(key string, e expiry) command {
	return pick(s.random, set, set, setNX, setXX)(key, s.value(), e)
}

func (s *sequence) value() int64 {
	small := s.random.Int64N(10)
	return pick(s.random, small, -small, s.random.Int64(), math.MaxInt64-small, math.MinInt64+small)
}

func (s *sequence) condition() ember.Condition {
	return pick(s.random, 0, ember.NX, ember.XX, ember.GT, ember.LT, ember.XX|ember.GT, ember.XX|ember.LT)
}

// longTTL returns a new whole number of hours, so that GT and LT do not depend on when a command arrives.
func (s *sequence) longTTL() time.Duration {
	if s.ttls == nil {
		s.ttls = map[time.Duration]bool{}
	}
	for {
		if ttl := time.Duration(1+s.random.IntN(2_000_000)) * time.Hour; !s.ttls[ttl] {
			s.ttls[ttl] = true
			return ttl
		}
	}
}

func (s *sequence) expiry() expiry {
	ttl := s.longTTL()
	invalid := pick(s.random, px(0), px(-ttl), px(ttl).and(keepTTL), px(ttl).and(pxat(s.start.Add(ttl))))
	return pick(s.random, expiry{}, expiry{}, px(ttl), px(ttl), pxat(s.start.Add(ttl)), keepTTL, keepTTL, invalid)
}

// compareKey compares what both sides know of a key, its value last since reading that is a use.
func (s *sequence) compareKey(key string) {
	for _, cmd := range []command{pttl(key), pexpireTime(key)} {
		want, got := s.both(s.t, cmd)
		s.countInspection(want != int64(-2))
		tolerance := patience.Milliseconds()
		if want.(int64) < 0 {
			tolerance = 0
		}
		require.InDelta(s.t, want, got, float64(tolerance), "%v", s.history)
	}
	if s.lfu {
		s.countInspection(s.same(s.t, objectFreq(key)) != nil)
	}
	s.same(s.t, get(key))
}

func (s *sequence) countInspection(found bool) {
	if found {
		s.inspectedHits++
	} else {
		s.inspectedMisses++
	}
}

func (s *sequence) compareCounters() {
	s.sameKeys(s.t, 1+s.random.IntN(100))
	// Len counts an entry that the expiry cycle has removed until the cycle gives back its room.
	keys := s.redis.keyspace(s.t, "keys")
	waitFor(func() bool { return int64(s.cache.Len()) <= keys })
	s.same(s.t, dbSize)
	type counters struct{ keys, expires, hits, misses, expired, evicted int64 }
	info := func(field string) int64 { return s.redis.info(s.t, "Stats", field) }
	stats := s.cache.Stats()
	require.Equal(s.t, counters{
		keys, s.redis.keyspace(s.t, "expires"),
		info("keyspace_hits") - s.inspectedHits, info("keyspace_misses") - s.inspectedMisses,
		info("expired_keys") - s.pastDeadlines, info("evicted_keys"),
	}, counters{
		int64(stats.Entries), int64(stats.EntriesWithTTL),
		int64(stats.Hits), int64(stats.Misses), int64(stats.Expired), int64(stats.Evicted),
	}, "%v", s.history)
}

// setPastDeadline leaves the command out of expired_keys, since servers disagree on whether it is an expiry.
func (s *sequence) setPastDeadline(key string) {
	s.sameKeys(s.t, 100)
	before := s.redis.info(s.t, "Stats", "expired_keys")
	s.same(s.t, pick(s.random,
		s.write(key, pxat(s.start.Add(-time.Hour))),
		pexpire(key, pick(s.random, 0, -time.Hour), s.condition())))
	s.sameKeys(s.t, 100)
	s.pastDeadlines += s.redis.info(s.t, "Stats", "expired_keys") - before
}

// letKeysExpire gives some keys a short TTL and waits it out. No command meets a key while its fate is open.
func (s *sequence) letKeysExpire() {
	for _, i := range s.random.Perm(s.keys)[:1+s.keys/4] {
		key := keyName("key", i)
		s.same(s.t, pick(s.random, s.write(key, px(shortTTL)), pexpire(key, shortTTL, s.condition())))
	}
	time.Sleep(shortTTL + 5*time.Millisecond)
}
