package ember

// Every write of an entry goes through store, or its shortcut (shortcut.go), in three steps:
//
//  1. With no lock, look at the key, build the new entry and measure it. See build.go.
//  2. Reserve room for it, evicting with a hand if need be.
//  3. Under the shard's lock, publish it if the key and the configuration are as they were. See commit.go.
//
// Then spare room is released and removed values are reported. If step 3 found a change, the write starts again.

import "fmt"

// A requirement is what a write expects of its key.
type requirement uint8

const (
	anything requirement = iota
	absence
	presence
	unchanged // the key's live version is write.seen
)

// A writeMode says how much of the old entry a write keeps. Each keeps what those before it do.
type writeMode uint8

const (
	setting     writeMode = iota // its eviction field, with one more use
	updating                     // its lifetime and tags, unless the terms give others
	retiming                     // its value, which therefore does not leave
	remeasuring                  // everything: the write cannot be observed
)

type write[K comparable, V any] struct {
	key      K
	value    V
	hash     uint32
	requires requirement
	mode     writeMode
	absent   bool // it caches an ErrNotFound
	seen     version[V]
	terms    terms
	flight   *flight[K, V] // the load that made the value, if any
	restored *record[K, V] // the snapshot record that it comes from, if any

	weighed *entry // from an earlier attempt, so that a value is measured once
	expired bool   // a result: the deadline had passed, so the key reads as missing
}

// rewrite returns a write of e's own value, which holds only if e is unchanged.
func (c *Cache[K, V]) rewrite(e *entry, mode writeMode) write[K, V] {
	seen := c.versionOf(e)
	return write[K, V]{key: c.item(e).key, value: seen.value, hash: e.hash, requires: unchanged, seen: seen, mode: mode}
}

func (w *write[K, V]) allows(old *entry) bool {
	switch w.requires {
	case absence:
		return old == nil
	case presence:
		return old != nil
	case unchanged:
		return old == w.seen.entry
	}
	return true
}

type outcome uint8

const (
	conflicted outcome = iota
	declined
	committed
)

// store carries out w, and reports whether its requirement was met.
func (c *Cache[K, V]) store(w *write[K, V]) (bool, error) {
	for {
		o := c.begin()
		result, err := c.attempt(w, &o)
		if w.flight != nil {
			w.flight.load.postpone(&o)
		}
		c.finish(&o)
		if result != conflicted || err != nil {
			return result == committed, err
		}
	}
}

func (c *Cache[K, V]) attempt(w *write[K, V], o *operation) (outcome, error) {
	if o.cfg.closed {
		return declined, ErrClosed
	}
	// stored is what the dict holds for the key, and old is that if it is a live value.
	stored := c.find(w.hash, w.key)
	old := stored
	if stored == nil {
		if !c.hasher.Findable(w.key) {
			return declined, ErrInvalidKey
		}
	} else if stored.has(flagDeadline) && (c.isGone(stored, o) || !stored.present()) {
		if old = nil; stored.present() && (!c.reap(stored, o) || c.find(w.hash, w.key) != stored) {
			return conflicted, nil // only under passive expiry does an entry that is gone stay to be replaced
		}
	}
	if !w.allows(old) {
		if w.requires == absence && w.restored == nil {
			c.touch(old) // as a refused SET NX does
		}
		return declined, nil
	}

	e, tags, err := c.build(w, old, o)
	if err != nil {
		return declined, err
	}
	if w.expired = e.deadline() <= o.now; w.expired && !o.cfg.passiveExpiry {
		if old != nil && old.gone(o.now) {
			return conflicted, nil // e inherited the deadline of an entry that a reader just saw expire
		}
		return c.commitExpired(w, stored, e, o), nil
	}
	cost := c.cost(e)
	need := room{1, cost + tagsCost(tags, old.tags())}
	if need.bytes > o.cfg.maxMemory-smallestTableCost && (w.mode < retiming || cost > c.cost(old)) {
		return declined, fmt.Errorf("%w (it needs %d bytes of %d)", ErrTooLarge, need.bytes+smallestTableCost, o.cfg.maxMemory)
	}
	if stored != nil {
		need = room{0, need.bytes - c.cost(stored)}
	}
	if c.dict.tableFor(w.hash) == nil {
		need.bytes += smallestTableCost
	}
	o.replacing, o.unobserved = stored, w.mode == remeasuring
	switch {
	case w.restored != nil:
		c.keepTime(o.cfg)
		e.meta = o.cfg.withField(e.meta, c.restoredField(w.restored, o))
		if !c.budget.cover(o.cfg, need, &o.credit) {
			return declined, ErrOutOfMemory
		}
	case old == nil && !c.reserveNew(e, need, o), old != nil && !c.reserveReplacement(e, old, need, o):
		c.settle(o)
		return conflicted, c.confirmFull(o.cfg, need, w, stored)
	}
	return c.commit(w, stored, old, e, tags, o), nil
}

// reserveNew gives o credit for need, and e the field of a new key. It reports false if there is no room to be had.
func (c *core) reserveNew(e *entry, need room, o *operation) bool {
	// The clock comes first: should it panic, no credit is held.
	c.keepTime(o.cfg)
	c.readClockIfNeeded(o)
	h := c.takeHand(o.cfg)
	fits := c.makeRoom(h, need, o)
	if fits {
		var field uint32
		if o.cfg.policy == Adaptive {
			field = h.learner.Admit(e.hash, c.recency.now())
		} else {
			field = c.newField(o.cfg, o.now)
		}
		e.meta = o.cfg.withField(e.meta, field)
		if h.inserts++; h.inserts >= h.insertBatch {
			c.countInserts(h, o.cfg)
		}
	}
	h.mu.Unlock()
	return fits
}

// reserveReplacement is reserveNew for an entry that replaces a live one, and inherits its field.
func (c *core) reserveReplacement(e, old *entry, need room, o *operation) bool {
	cfg, meta := o.cfg, old.loadMeta()
	field := cfg.field(meta)
	if !o.unobserved && (!c.recency.isCurrent(meta) || cfg.policy.ignoresReads()) {
		field = c.usedField(cfg, field, e.hash)
	}
	e.meta = cfg.withField(e.meta, field)
	if need.bytes <= 0 {
		return true
	}
	if c.readClockIfNeeded(o); c.budget.cover(cfg, need, &o.credit) {
		return true
	}
	h := c.takeHand(cfg)
	fits := c.makeRoom(h, need, o)
	h.mu.Unlock()
	return fits
}
