package ember

// Entries in a form that does not depend on the dict or the policy, for snapshots.

import (
	"time"

	"github.com/ember/ember/internal/adaptive"
)

// A record is an entry with all that a snapshot keeps of it. Times are readings of the cache's
// clock, or clock.Never; a clock.Moment converts them to and from the wall clock.
type record[K comparable, V any] struct {
	key       K
	value     V
	deadline  int64
	life      lifetime
	refreshAt int64
	stated    bool
	size      int64    // as given to Size, if stated
	tags      []string // sorted and distinct
	idle      time.Duration
	frequency int // as in Info, under the policy of the cache that it came from
}

// records yields every live entry, reusing one record. Resizing is avoided meanwhile.
func (c *Cache[K, V]) records(yield func(*record[K, V]) bool) {
	c.snapshots.Add(1)
	defer c.snapshots.Add(-1)
	cfg, now := c.config.Load(), c.clock.Now()
	var r record[K, V]
	for e := range c.entries {
		r = record[K, V]{
			key: e.key, value: e.value, deadline: e.deadline(), life: e.lifetime(),
			refreshAt: e.refreshAt(), stated: e.has(flagStated), tags: tagNames(e.tags()),
		}
		if r.stated {
			r.size = e.size() - c.meter.keySize(e)
		}
		r.idle, r.frequency = c.usage(cfg, e, now)
		if !yield(&r) {
			return
		}
	}
}

// addRecord stores r unless its key is present or it has expired. It evicts nothing: without
// room it returns ErrOutOfMemory.
func (c *Cache[K, V]) addRecord(r *record[K, V]) (bool, error) {
	w := write[K, V]{key: r.key, value: r.value, hash: c.hasher.Hash(r.key), requires: absence, restored: r}
	w.terms = terms{expiry: exactLifetime, limit: r.life.limit, idle: r.life.idle, stated: r.stated, size: r.size, tags: r.tags}
	return c.store(&w)
}

// restoredField returns the eviction field for r's entry. No lock is held.
func (c *Cache[K, V]) restoredField(r *record[K, V], o *operation[K, V]) uint32 {
	switch o.cfg.policy.format() {
	case frequencyField:
		return minuteOf(c.readClock(o))<<8 | uint32(min(r.frequency, maxFrequency))
	case adaptiveField:
		return adaptive.Field(r.frequency, c.recency.now())
	}
	return c.recency.now()
}
