package ember

// A shortcut for the commonest write: Set, with no options, over a live entry that takes the same
// room. It needs no credit, owes no notice, and ends no load, so it skips store and all it does
// for those. Whenever that does not hold, it changes nothing and Set goes the usual way.
//
// If the value is one word and the entry has no deadline, the word is replaced in place, which
// saves the allocation. A published value is therefore read with valueOf, and a version of a key is
// an entry together with its value.

import (
	"sync/atomic"

	"github.com/ember/ember/internal/clock"
)

// noShortcut is a config.shortcutShape that no entry has.
const noShortcut = 1

// shortcutShape returns the shape that Set gives every entry under cfg, if overwrite can make it.
func (c *Cache[K, V]) shortcutShape(cfg *config) uint32 {
	switch {
	case cfg.closed, c.listener != nil, cfg.entryShape != entryShape{}, cfg.policy.ignoresReads(), cfg.idle > 0, cfg.refreshAfter > 0, cfg.jitter > 0:
		return noShortcut
	case cfg.ttl > 0:
		return flagDeadline
	}
	return 0
}

// overwrite reports whether it could store value.
func (c *Cache[K, V]) overwrite(hash uint32, key K, value V) bool {
	cfg := c.config.Load()
	if cfg.shortcutShape == noShortcut {
		return false
	}
	shard, _ := c.dict.split(hash)
	t := c.dict.tables[shard].Load()
	old, slot := c.dict.findSlot(hash, key)
	if old == nil || old.loadMeta()&shapeMask != cfg.shortcutShape || t == nil || t.next.Load() != nil {
		return false
	}
	now := clock.Past
	if cfg.ttl > 0 {
		if now = c.clock.Now(); !old.timed() || now >= old.deadline() {
			return false
		}
	}
	if !c.recency.isCurrent(old.loadMeta()) {
		c.touch(old)
	}
	var e *entry[K, V]
	if cfg.ttl > 0 || c.word == notAWord {
		e = allocEntry[K, V](cfg.shortcutShape)
		e.meta, e.hash, e.key, e.value = old.loadMeta(), hash, key, value
		if cfg.ttl > 0 {
			*e.deadlineWord() = clock.Add(now, cfg.ttl)
		}
	}

	s := &c.dict.shards[shard]
	s.mu.Lock()
	// The slots of a cleared table stay filled, so the table is checked too.
	ok := slot.Load() == old && c.dict.tables[shard].Load() == t && len(s.flights) == 0 && c.config.Load() == cfg && now < old.deadline()
	if ok && e != nil {
		slot.Store(e)
	} else if ok {
		c.storeWord(old, value)
	}
	s.mu.Unlock()
	return ok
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
