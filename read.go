package ember

import (
	"sync/atomic"

	"github.com/ember/ember/internal/clock"
)

// Get returns key's value, and whether there is one. It counts as a use of the entry, for
// eviction and for an idle timeout. It allocates nothing, and takes a lock only to remove an
// entry that it finds expired.
func (c *Cache[K, V]) Get(key K) (V, bool) { return c.use(key, nil) }

// A reading is an entry, which may be nil, with the time if that has been read since it was found.
type reading struct {
	entry *entry
	now   int64 // or clock.Past
}

// use is Get that also puts the live entry, which may be a cached absence, in found, unless that is nil.
//
// It settles by itself what the first bucket decides, which is nine calls in ten. Its instructions mostly
// wait for one another, so the fewer there are, the more of the next call the processor can begin meanwhile.
func (c *Cache[K, V]) use(key K, found *reading) (value V, ok bool) {
	hash := c.hasher.Inline()(key)
	t := c.dict.tableFor(hash)
	if t == nil {
		return c.useSlow(hash, reading{}, found)
	}
	b := &t.buckets[t.home(c.dict.position(hash))]
	control := b.control.Load()
	m := matches(control, hash)
	if m == 0 {
		if !t.endsAt(control) {
			return c.useSlow(hash, reading{c.find(hash, key), clock.Past}, found)
		}
		c.miss(hash)
		return value, false
	}
	e, now := b.slots[firstSlot(m)].Load(), clock.Past
	// Reading the clock waits for all earlier loads. So it comes before the first look at e,
	// whose cache miss can then overlap with those of the next call.
	if c.expiring.Load() && isTimed(control, firstSlot(m)) {
		now = c.clock.Now()
	}
	if e == nil || c.item(e).key != key {
		return c.useSlow(hash, reading{c.find(hash, key), clock.Past}, found)
	}
	meta := e.loadMeta()
	if meta&flagDeadline != 0 && (meta&flagExtras != 0 || now == clock.Past || now >= atomic.LoadInt64(e.deadlineWord())) {
		return c.useSlow(hash, reading{e, now}, found)
	}
	if found != nil {
		*found = reading{e, now}
	}
	if !c.recency.isCurrent(meta) {
		c.touch(e)
	}
	if tally := c.tally.Load(); tally != nil {
		tally.Count(true)
	}
	return c.valueOf(e), true
}

// useSlow is use for any entry that the dict held for the key.
func (c *Cache[K, V]) useSlow(hash uint32, stored reading, found *reading) (value V, ok bool) {
	if stored.entry == nil {
		c.miss(hash)
		return value, false
	}
	live := c.checkAndSlide(stored)
	if found != nil {
		*found = live
	}
	e := live.entry
	if e != nil && !c.recency.isCurrent(e.loadMeta()) {
		c.touch(e)
	}
	if c.count(e); !e.present() {
		return value, false
	}
	return c.valueOf(e), true
}

// find returns key's entry, expired or not. It takes no lock.
func (c *Cache[K, V]) find(hash uint32, key K) *entry {
	e, _ := c.locate(hash, key)
	return e
}

// locate is find that also returns the entry's place.
func (c *Cache[K, V]) locate(hash uint32, key K) (*entry, place) {
	if e, at := c.dict.first(hash); e == nil || c.item(e).key == key {
		return e, at
	}
	return c.dict.locate(hash, func(e *entry) bool { return c.item(e).key == key })
}

func (c *core) miss(hash uint32) {
	c.model.Missed(hash, c.recency.now())
	if tally := c.tally.Load(); tally != nil {
		tally.Count(false)
	}
}

func (c *core) count(e *entry) {
	if tally := c.tally.Load(); tally != nil {
		tally.Count(e.present())
	}
}

// lookup returns key's entry if it holds a live value. It does not count as a use.
func (c *Cache[K, V]) lookup(hash uint32, key K) *entry {
	if e := c.live(c.find(hash, key)); e.present() {
		return e
	}
	return nil
}

// Peek is [Cache.Get] that does not count as a use of the entry.
func (c *Cache[K, V]) Peek(key K) (value V, ok bool) {
	e := c.lookup(c.hasher.Hash(key), key)
	if c.count(e); e == nil {
		return value, false
	}
	return c.valueOf(e), true
}
