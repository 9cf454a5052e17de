package ember

// Step 1 of a write (store.go): making its entry. No lock is held, and the caller's code may run.

import (
	"time"

	"github.com/ember/ember/internal/clock"
)

// build makes w's entry, all but its field, and returns the names of its tags.
func (c *Cache[K, V]) build(w *write[K, V], old *entry, o *operation) (*entry, []string, error) {
	cfg := o.cfg
	life, tags, refreshAt := c.lifetimeFor(w, old, o), w.terms.tags, clock.Never
	if w.mode >= updating && old != nil && !w.terms.tagged {
		tags = tagNames(old.tags())
	}
	switch {
	case w.mode >= retiming:
		refreshAt, w.weighed = old.refreshAt(), old
	case w.restored != nil:
		refreshAt = w.restored.refreshAt
	case cfg.refreshAfter > 0 && !w.absent:
		refreshAt = clock.Add(c.readClock(o), cfg.refreshAfter)
	}

	flags := cfg.baseFlags
	if life.limit != clock.Never || life.idle != 0 {
		flags |= flagDeadline
		c.readClock(o)
	}
	if cfg.measures || w.terms.stated || w.weighed != nil && w.weighed.measured() {
		flags |= flagSize
	}
	if life.idle != 0 || len(tags) != 0 || refreshAt != clock.Never {
		flags |= shapeMask
	}
	if w.absent {
		flags |= shapeMask | flagAbsent
	}
	e := &newItem(flags, w.hash, w.key, w.value).entry
	if flags&flagDeadline != 0 {
		*e.deadlineWord() = life.deadline(o.now)
		if w.mode == remeasuring {
			*e.deadlineWord() = old.deadline()
		} else if w.restored != nil {
			*e.deadlineWord() = w.restored.deadline
		}
	}
	if flags&flagExtras != 0 {
		*e.extras() = extras{refreshAt: refreshAt, idle: life.idle, limit: life.limit, tags: make([]tagLink, len(tags))}
		*e.sizeWord(flags) = linksCost(len(tags))
	}
	if flags&flagSize == 0 && c.listener == nil {
		return e, tags, nil
	}
	return e, tags, c.weigh(w, e, cfg)
}

// weigh gives e its size and free effort.
func (c *Cache[K, V]) weigh(w *write[K, V], e *entry, cfg *config) error {
	known := w.weighed
	if known != nil {
		e.meta |= known.loadMeta() & flagHeavy
	} else if c.listener != nil && !w.absent && c.meter.heavy(c.item(e)) {
		e.meta |= flagHeavy
	}
	switch {
	case known != nil && known.measured():
		e.setSize(known.size())
		e.meta |= known.loadMeta() & flagStated
	case cfg.measures || w.terms.stated:
		size, err := c.meter.size(c.item(e), &w.terms)
		if err != nil {
			return err
		}
		if e.setSize(size); w.terms.stated {
			e.meta |= flagStated
		}
	}
	w.weighed = e
	return nil
}

// lifetimeFor returns the lifetime that w gives its entry, which replaces old unless that is nil.
func (c *Cache[K, V]) lifetimeFor(w *write[K, V], old *entry, o *operation) lifetime {
	t, life, ttl := &w.terms, lifetime{clock.Never, o.cfg.idle}, o.cfg.ttl
	switch {
	case t.expiry == exactLifetime:
		return lifetime{t.limit, t.idle}
	case t.expiry == ttlOption:
		ttl = time.Duration(t.limit)
	case t.expiry == expireAtOption:
		life.limit, ttl = t.limit, 0
	case t.expiry == noTTLOption:
		life.idle, ttl = 0, 0
	case old != nil && (t.expiry == keepTTLOption || w.mode >= updating):
		life, ttl = old.lifetime(), 0
	}
	if t.idle > 0 {
		life.idle = t.idle
	}
	if ttl > 0 {
		if o.cfg.jitter > 0 {
			share := o.cfg.jitter * float64(c.random(o.cfg)>>11) / (1 << 53)
			ttl = max(ttl-time.Duration(share*float64(ttl)), 1)
		}
		life.limit = clock.Add(c.readClock(o), ttl)
	}
	return life
}
