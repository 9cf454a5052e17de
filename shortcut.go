package ember

// A shortcut for the commonest write: Set, with at most a TTL for options, in a cache with no
// listener and no need for extras. It takes store's three steps without the questions that only
// other writes raise. When anything unusual turns up (an empty shard, an expired entry, another
// key with the same hash, a conflict, no room) it leaves the key as it is, and Set goes through store.
//
// A value of one word may be replaced in place instead; see inplace.go.

import (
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
	switch {
	case old == nil:
		if c.dict.tableFor(hash) == nil || !c.hasher.Findable(key) {
			return c.setSlow(hash, key, value, nil, opts)
		}
	case c.item(old).key != key || old.loadMeta()&shapeMask != shape:
		return c.setSlow(hash, key, value, nil, opts)
	case shape == 0 && c.word != notAWord && c.overwrite(hash, old, at, value, nil, clock.Past, cfg):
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
