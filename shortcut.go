package ember

// A shortcut for the commonest write: Set, with at most a TTL for options, in a cache with no
// listener and no need for extras. It takes store's three steps without the questions that only
// other writes raise. When anything unusual turns up (an expired entry, a conflict, no room) it
// leaves the key as it is, and Set goes through store.
//
// If the value is one word and the entry has no size or deadline, the word is replaced in place,
// which saves the allocation. A published value is therefore read with valueOf, and a version of a
// key is an entry together with its value.

import (
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

// noShortcut is a config.shortcutShape that no entry has.
const noShortcut = 1

// shortcutShape returns the shape that Set gives every entry under cfg, if the shortcut can make it.
func (c *Cache[K, V]) shortcutShape(cfg *config) (shape uint32) {
	if cfg.closed || c.listener != nil || cfg.baseFlags != 0 || cfg.policy.ignoresReads() || cfg.idle > 0 || cfg.refreshAfter > 0 || cfg.jitter > 0 {
		return noShortcut
	}
	if cfg.ttl > 0 {
		shape |= flagDeadline
	}
	if cfg.measures {
		shape |= flagSize
	}
	return shape
}

// onlyTTL reports whether opts are nothing or one valid TTL, which it returns.
func onlyTTL(opts []SetOption) (ttl time.Duration, ok bool) {
	if len(opts) == 1 && opts[0].kind == ttlOption && opts[0].number > 0 {
		return time.Duration(opts[0].number), true
	}
	return 0, len(opts) == 0
}

// A sighting is what the shortcut saw of a key before it took the lock.
type sighting[K comparable, V any] struct {
	cfg   *config
	shard *shard[K, V]
	table *table[K, V]
	old   *entry[K, V]
	slot  *atomic.Pointer[entry[K, V]]
}

// trySet reports whether it stored value. If not, it may return an entry that it has measured.
func (c *Cache[K, V]) trySet(hash uint32, key K, value V, ttl time.Duration) (stored bool, weighed *entry[K, V], err error) {
	seen := sighting[K, V]{cfg: c.config.Load(), shard: c.dict.shardOf(hash)}
	shape := seen.cfg.shortcutShape
	shard, _ := c.dict.split(hash) // not through seen.shard, whose cache line writers contend for
	if seen.table = c.dict.tables[shard].Load(); seen.table == nil || shape == noShortcut {
		return false, nil, nil
	}
	if ttl > 0 {
		shape |= flagDeadline
	} else {
		ttl = seen.cfg.ttl
	}
	if seen.old, seen.slot = c.dict.findSlot(hash, key); seen.old == nil {
		if !c.hasher.Findable(key) {
			return false, nil, nil
		}
	} else if seen.old.loadMeta()&shapeMask != shape {
		return false, nil, nil
	} else if shape == 0 && c.word != notAWord && seen.table.next.Load() == nil {
		seen.shard.mu.Lock()
		if stored = c.stillHolds(&seen) && seen.slot.Load() == seen.old; stored {
			c.storeWord(seen.old, value)
			seen.shard.endFlight(key)
		}
		seen.shard.mu.Unlock()
		if stored && !c.recency.isCurrent(seen.old.loadMeta()) {
			c.touch(seen.old)
		}
		return stored, nil, nil
	}
	e := allocEntry[K, V](shape)
	e.meta, e.hash, e.key, e.value = shape, hash, key, value
	if shape&flagSize != 0 {
		size, err := c.meter.size(e, &noTerms)
		if err != nil {
			return false, nil, err
		}
		e.setSize(size)
	}
	return c.tryPublish(e, ttl, &seen), e, nil
}

var noTerms terms

// stillHolds requires the shard's lock. The slots of a cleared table stay filled, so the table is checked too.
func (c *Cache[K, V]) stillHolds(seen *sighting[K, V]) bool {
	return seen.shard.table.Load() == seen.table && c.config.Load() == seen.cfg
}

func (c *Cache[K, V]) tryPublish(e *entry[K, V], ttl time.Duration, seen *sighting[K, V]) (stored bool) {
	cfg, s, old := seen.cfg, seen.shard, seen.old
	o := operation[K, V]{cfg: cfg, now: clock.Past, replacing: old}
	timed, need := ttl > 0, room{1, c.cost(e)}
	if need.bytes > cfg.maxMemory-smallestTableCost {
		return false
	}
	if timed {
		*e.deadlineWord() = clock.Add(c.readClock(&o), ttl)
	}
	if old != nil {
		if need = (room{0, need.bytes - c.cost(old)}); old.timed() != timed || o.now >= old.deadline() {
			return false
		}
	}
	if timed && !c.expiring.Load() || !c.reserve(e, old, need, &o) {
		c.settle(&o)
		return false
	}

	s.mu.Lock()
	if stored = c.stillHolds(seen); stored && old == nil {
		if stored = c.dict.find(e.hash, e.key) == nil; stored {
			c.add(s, e, timed)
			s.charge(need, timed, &o)
		}
	} else if stored = stored && seen.slot.Load() == old && o.now < old.deadline(); stored {
		seen.slot.Store(e)
		s.charge(need, timed, &o)
	}
	if stored {
		s.endFlight(e.key)
		c.afterWrite(s, &o)
	}
	s.mu.Unlock()
	c.budget.release(o.credit)
	if timed {
		c.background.wake()
	}
	return stored
}

// A version is what a key held at some moment. Its entry is nil if it held nothing.
type version[K comparable, V any] struct {
	entry *entry[K, V]
	value V
}

func (c *Cache[K, V]) versionOf(e *entry[K, V]) (v version[K, V]) {
	if e != nil {
		v.entry, v.value = e, c.valueOf(e)
	}
	return v
}

// isVersion reports whether e, which may be nil, is still v. The answer lasts while the shard's lock is held.
func (c *Cache[K, V]) isVersion(e *entry[K, V], v *version[K, V]) bool {
	return e == v.entry && (e == nil || c.word == notAWord || atomic.LoadUintptr(asWord(&e.value)) == *asWord(&v.value))
}
