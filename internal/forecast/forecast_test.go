package forecast

import (
	"container/list"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

// lru is an exact LRU cache, limited in entries. It stands for real caches and for miniatures.
type lru struct {
	order list.List
	at    map[uint32]*list.Element
	limit int64
	uses  int
}

type stored struct {
	hash     uint32
	deadline int64
}

func newLRU(limit int64) *lru { return &lru{at: map[uint32]*list.Element{}, limit: limit} }

func (c *lru) Use(hash uint32) (int64, bool) {
	c.uses++
	if !c.Has(hash) {
		return 0, false
	}
	c.order.MoveToFront(c.at[hash])
	return c.at[hash].Value.(stored).deadline, true
}

func (c *lru) Has(hash uint32) bool { return c.at[hash] != nil }

func (c *lru) Store(hash uint32, e Entry) {
	c.Delete(hash)
	c.at[hash] = c.order.PushFront(stored{hash, e.Deadline})
	c.Resize(Size{Entries: c.limit})
}

func (c *lru) Delete(hash uint32) {
	if c.Has(hash) {
		c.order.Remove(c.at[hash])
		delete(c.at, hash)
	}
}

func (c *lru) DeleteFunc(unwanted func(uint32) bool) {
	for hash := range c.at {
		if unwanted(hash) {
			c.Delete(hash)
		}
	}
}

func (c *lru) Resize(limit Size) {
	for c.limit = limit.Entries; int64(len(c.at)) > c.limit; {
		c.Delete(c.order.Back().Value.(stored).hash)
	}
}

// watched is a cache with a forecast.
type watched struct {
	*lru
	forecast     *Forecast
	hits, misses uint64
}

func watch(limit int64) *watched {
	return &watched{lru: newLRU(limit), forecast: New(func() Miniature { return newLRU(Unlimited) })}
}

func hashOf(key uint64) uint32 { return uint32(rand.NewPCG(key, 1).Uint64()) }

func (w *watched) readThrough(key uint64, now, ttl int64) {
	hash, f := hashOf(key), w.forecast
	deadline, ok := w.Use(hash)
	if ok && now < deadline {
		w.hits++
		if f.Samples(hash) && !f.JustHit(hash) {
			f.Hit(hash, Entry{Deadline: deadline}, now)
		}
	} else {
		w.misses++
		e := Entry{Deadline: now + ttl}
		w.Store(hash, e)
		if f.Samples(hash) {
			f.Miss(hash, now)
			f.Write(hash, e)
		}
	}
	if f.Stale() {
		f.Follow(Size{Entries: int64(len(w.at))}, Size{w.limit, Unlimited})
	}
}

func (w *watched) replay(requests, ttl int64) *watched {
	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.05, 20, 100_000)
	for now := range requests {
		w.readThrough(keys.Uint64(), now, ttl)
	}
	return w
}

func (w *watched) miniature(size int) *lru { return w.forecast.miniatures[size].(*lru) }

const longTTL = 1 << 40

func TestHitRatiosAreThoseOfRealCaches(t *testing.T) {
	const limit, requests = 4000, 100_000
	for _, ttl := range []int64{longTTL, 15_000} {
		w := watch(limit).replay(requests, ttl)
		for size, ratio := range w.forecast.HitRatios(w.hits, w.misses) {
			other := watch(int64(limit*factors[size])).replay(requests, ttl)
			assert.InDelta(t, float64(other.hits)/requests, ratio, 0.015, "%v times the size, TTL %d", factors[size], ttl)
		}
	}
}

func TestTheRateFollowsTheSize(t *testing.T) {
	w := watch(0)
	for _, w.limit = range []int64{20_000, 2000, 100, 5000} {
		w.replay(60_000, longTTL)
		assert.InDelta(t, min(w.limit, plannedEntries), w.miniature(Present).limit, 1)
		for hash := range w.miniature(Quadruple).at {
			assert.True(t, w.forecast.Samples(hash))
		}
	}
}

func TestKeysThatJoinTheSampleAreNoMisses(t *testing.T) {
	w := watch(100_000)
	lap := func() {
		for key := range uint64(10_000) {
			w.readThrough(key, 0, longTTL)
		}
	}
	lap()
	before, _ := w.forecast.Misses()
	w.limit = 20_000
	w.forecast.Follow(Size{Entries: 10_000}, Size{w.limit, Unlimited})
	lap()
	after, _ := w.forecast.Misses()
	assert.Equal(t, before[Present], after[Present])
}

func TestAHotKeyLeavesTheMiniaturesAlone(t *testing.T) {
	w := watch(100)
	for range 1000 {
		w.readThrough(1, 0, longTTL)
	}
	assert.Equal(t, 2, w.miniature(Present).uses)
}

func TestRemovedKeysMissAtEverySize(t *testing.T) {
	w := watch(100)
	w.readThrough(1, 0, longTTL)
	w.forecast.Delete(hashOf(1))
	w.forecast.Miss(hashOf(1), 0)
	w.readThrough(2, 0, longTTL)
	w.forecast.Clear()
	w.forecast.Miss(hashOf(2), 0)
	misses, _ := w.forecast.Misses()
	assert.Equal(t, Misses{4, 4, 4, 4}, misses)
}

func TestSlidingDeadlinesDoNotLag(t *testing.T) {
	f := watch(100).forecast
	f.Write(1, Entry{Deadline: 10, Sliding: true})
	f.Hit(1, Entry{Deadline: 60, Sliding: true}, 50)
	misses, _ := f.Misses()
	assert.Zero(t, misses)
	f.Miss(1, 60)
	misses, _ = f.Misses()
	assert.Equal(t, Misses{1, 1, 1, 1}, misses)
}
