package ember

// A shortcut for the commonest write: Set, with at most a TTL for options, in a cache with no
// listener and no need for extras. It takes store's three steps without the questions that only
// other writes raise. When anything unusual turns up (an expired entry, another key with the same
// hash, a conflict, no room) it leaves the key as it is, and Set goes through store.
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
func (c *core) shortcutShape(cfg *config) (shape uint32) {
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

func (c *Cache[K, V]) set(key K, value V, opts []SetOption) error {
	hash, cfg := c.hasher.Inline()(key), c.config.Load()
	shape, ttl := cfg.shortcutShape, cfg.ttl
	if len(opts) == 1 && opts[0].kind == ttlOption && opts[0].number > 0 {
		shape, ttl = shape|flagDeadline, time.Duration(opts[0].number)
	} else if len(opts) != 0 {
		shape = noShortcut
	}
	if shape&noShortcut != 0 {
		return c.setSlow(hash, key, value, nil, opts)
	}

	old, at := c.dict.first(hash)
	if old == nil && !c.hasher.Findable(key) || old != nil && (c.item(old).key != key || old.loadMeta()&shapeMask != shape) {
		return c.setSlow(hash, key, value, nil, opts)
	}
	if old != nil && shape == 0 && c.word != notAWord && c.tryInPlace(hash, old, at, value, cfg) {
		return nil
	}

	it := newItem(shape, hash, key, value)
	if shape&flagSize != 0 {
		size, err := c.meter.size(it, &noTerms)
		if err != nil {
			return err
		}
		it.setSize(size)
	}
	if c.tryPublish(&it.entry, old, at, ttl, cfg) {
		return nil
	}
	return c.setSlow(hash, key, value, &it.entry, opts)
}

var noTerms terms

// tryInPlace gives e, which was found at a place, another one-word value. It declines during a
// resize, which every write must advance.
func (c *Cache[K, V]) tryInPlace(hash uint32, e *entry, at place, value V, cfg *config) bool {
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	if c.dict.tableFor(hash) != at.table || at.table.next.Load() != nil || at.entry() != e || c.config.Load() != cfg {
		s.mu.Unlock()
		return false
	}
	c.storeWord(e, value)
	c.flightsOf(s).remove(c.item(e).key)
	s.mu.Unlock()
	if !c.recency.isCurrent(e.loadMeta()) {
		c.touch(e)
	}
	return true
}

// tryPublish gives e its deadline and room, and stores it as a new key or in the place where old was found.
func (c *Cache[K, V]) tryPublish(e, old *entry, at place, ttl time.Duration, cfg *config) (stored bool) {
	o := operation{cfg: cfg, now: clock.Past, replacing: old}
	timed, need := ttl > 0, room{1, c.cost(e)}
	if need.bytes > cfg.maxMemory-smallestTableCost || timed && !c.expiring.Load() {
		return false
	}
	if timed {
		o.now = c.clock.Now()
		*e.deadlineWord() = clock.Add(o.now, ttl)
	}
	if old == nil {
		stored = c.reserveNew(e, need, &o)
	} else {
		need = room{0, need.bytes - c.cost(old)}
		stored = old.timed() == timed && o.now < old.deadline() && c.reserveReplacement(e, old, need, &o)
	}
	if !stored {
		c.settle(&o)
		return false
	}

	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	t := c.dict.tableFor(e.hash)
	switch {
	case t == nil || c.config.Load() != cfg:
		stored = false
	case old == nil:
		rival, _ := c.dict.first(e.hash)
		if stored = rival == nil; stored {
			c.dict.add(t, e, timed)
		}
	default:
		// The slots of a cleared table stay filled, so the table is checked too.
		if stored = (at.table == t || at.table == t.next.Load()) && at.entry() == old && o.now < old.deadline(); stored {
			at.bucket.slots[at.slot].Store(e)
		}
	}
	if stored {
		s.charge(need, timed, &o)
		c.flightsOf(s).remove(c.item(e).key)
		if t.unsettled(s.count) {
			c.resizeOnWrite(s, t, &o)
		}
	}
	s.mu.Unlock()
	c.budget.release(o.credit)
	if timed {
		c.background.wake()
	}
	return stored
}

// A version is what a key held at some moment. Its entry is nil if it held nothing.
type version[V any] struct {
	entry *entry
	value V
}

func (c *Cache[K, V]) versionOf(e *entry) (v version[V]) {
	if e != nil {
		v.entry, v.value = e, c.valueOf(e)
	}
	return v
}

// isVersion reports whether e, which may be nil, is still v. The answer lasts while the shard's lock is held.
func (c *Cache[K, V]) isVersion(e *entry, v *version[V]) bool {
	return e == v.entry && (e == nil || c.word == notAWord || atomic.LoadUintptr(asWord(&c.item(e).value)) == *asWord(&v.value))
}
