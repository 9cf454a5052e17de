package ember

// A write that changes nothing but a value of one word replaces that word in the entry, which saves
// the allocation. That needs what the shortcut for Set needs, and an entry with no size or extras.
//
// A published value is therefore read with valueOf, and a version of a key is an entry together with its value.

import (
	"sync/atomic"

	"github.com/ember/ember/internal/clock"
)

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

// updateInPlace reports whether it replaced key's live value, keeping its lifetime. Unless seen is nil, that must be key's version.
func (c *Cache[K, V]) updateInPlace(hash uint32, key K, value V, seen *version[V]) bool {
	cfg := c.config.Load()
	if c.word == notAWord || cfg.shortcutShape&^flagDeadline != 0 {
		return false
	}
	e, at := c.locate(hash, key)
	if e == nil || e.has(flagSize) {
		return false
	}
	now := clock.Past
	if e.timed() {
		now = c.clock.Now()
	}
	return c.overwrite(hash, e, at, value, seen, now, cfg)
}

// overwrite gives e another value, if e is still at its place and live. It declines during a resize,
// which every write must advance. Its hash is passed so that the wait for the lock need not follow the wait for e.
func (c *Cache[K, V]) overwrite(hash uint32, e *entry, at place, value V, seen *version[V], now int64, cfg *config) bool {
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	moved := c.dict.tableFor(hash) != at.table || at.table.next.Load() != nil || at.entry() != e
	if moved || now >= e.deadline() || c.config.Load() != cfg || seen != nil && !c.isVersion(e, seen) {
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
