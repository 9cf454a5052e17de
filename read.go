package ember

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

// Get returns key's value, and whether there is one. It counts as a use of the entry, for
// eviction and for an idle timeout. It allocates nothing, and takes a lock only to remove an
// entry that it finds expired.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	value, ok, _, _ = c.use(key)
	return
}

// use is Get. It also returns the live entry, which may be a cached absence, and the time if it
// had to read it, or else clock.Past.
//
// It repeats dict.find's loop, and leaves all else to useSlow, because the fewer instructions a
// read takes, the more of the next read's cache misses overlap with its own.
func (c *Cache[K, V]) use(key K) (value V, ok bool, e *entry[K, V], now int64) {
	var hash uint32
	if c.hasher.IsWord() {
		hash = c.hasher.Word(key)
	} else {
		hash = c.hasher.Hash(key)
	}
	shard, position := c.dict.split(hash)
	for t := c.dict.tables[shard].Load(); t != nil; t = t.next.Load() {
		for b := &t.buckets[t.home(position)]; b != nil; b = b.next.Load() {
			for m := matches(b.control.Load(), hash); m != 0; m &= m - 1 {
				if e = b.slots[bits.TrailingZeros64(m)/8].Load(); e == nil || e.key != key {
					continue
				}
				meta := e.loadMeta()
				if now = clock.Past; meta&(flagDeadline|flagExtras) == flagDeadline && e.timed() {
					now = c.clock.Now()
				}
				if meta&flagDeadline != 0 && (meta&flagExtras != 0 || now >= e.deadline()) {
					return c.useSlow(e)
				}
				if !c.recency.isCurrent(meta) {
					c.touch(e)
				}
				if tally := c.tally.Load(); tally != nil {
					tally.Count(true)
				}
				return c.valueOf(e), true, e, now
			}
		}
	}
	c.model.Missed(hash, c.recency.now())
	if tally := c.tally.Load(); tally != nil {
		tally.Count(false)
	}
	return value, false, nil, clock.Past
}

// useSlow is use for an entry that has extras or looks expired.
func (c *Cache[K, V]) useSlow(found *entry[K, V]) (value V, ok bool, e *entry[K, V], now int64) {
	e, now = c.checkAndSlide(found)
	if e != nil && !c.recency.isCurrent(e.loadMeta()) {
		c.touch(e)
	}
	if c.count(e); e.present() {
		value, ok = c.valueOf(e), true
	}
	return value, ok, e, now
}

// present reports whether e holds a value.
func (e *entry[K, V]) present() bool {
	return e != nil && atomic.LoadUint32(&e.meta)&flagAbsent == 0
}

func (c *Cache[K, V]) count(e *entry[K, V]) {
	if tally := c.tally.Load(); tally != nil {
		tally.Count(e.present())
	}
}

// lookup returns key's entry if it holds a live value. It does not count as a use.
func (c *Cache[K, V]) lookup(hash uint32, key K) *entry[K, V] {
	if e, _ := c.check(c.dict.find(hash, key)); e.present() {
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

// Info describes an entry.
type Info struct {
	// Deadline is when the entry expires unless it is used again, or zero if it never does.
	Deadline time.Time
	// TTL is the time left until Deadline, or 0 if there is none.
	TTL time.Duration
	// Size is what the entry takes of the budget. Without WithMaxMemory, the heap that its key and value refer to is left out.
	Size int64
	// Idle is about how long ago the entry was last used, or under LRM last modified.
	// Under LFU it is in whole minutes. Under Adaptive, in a full cache with few writes, it may be far too long.
	Idle time.Duration
	// Frequency is the logarithmic counter under LFU, a small use count under Adaptive, and otherwise 0.
	Frequency int
	// Tags are the entry's tags, sorted.
	Tags []string
}

// Inspect describes key's entry. It does not count as a use.
func (c *Cache[K, V]) Inspect(key K) (Info, bool) {
	moment, now := c.clock.Moment(), c.clock.Now()
	e := c.lookup(c.hasher.Hash(key), key)
	if c.count(e); e == nil {
		return Info{}, false
	}
	info := Info{Size: c.cost(e), Tags: tagNames(e.tags())}
	// Another caller may have seen the entry expire since the lookup.
	if deadline := max(e.deadline(), now+1); deadline != clock.Never {
		info.Deadline, info.TTL = moment.Time(deadline), clock.Until(deadline, now)
	}
	info.Idle, info.Frequency = c.usage(c.config.Load(), e, now)
	return info, true
}
