package ember

// An entry is gone once now >= its deadline, or one of its tags was deleted.
//
// Whoever finds an entry expired confirms it under the shard's lock and sets its deadline to
// clock.Past. From then on every caller agrees, however old its own reading of the clock: a late
// sliding touch or a late Expire cannot bring back a key that someone saw go.

import (
	"sync/atomic"

	"github.com/ember/ember/internal/clock"
)

func (e *entry) gone(now int64) bool {
	return now >= e.deadline() || anyDeleted(e.tags())
}

// expire reports whether e has expired, and if so makes that final. The shard's lock is held.
func (e *entry) expire(now int64) bool {
	for {
		deadline := e.deadline()
		if now < deadline {
			return false
		}
		if atomic.CompareAndSwapInt64(e.deadlineWord(), deadline, clock.Past) {
			return true
		}
	}
}

// causeOr returns why e is gone, or live if it is not. The shard's lock is held.
func (e *entry) causeOr(live Cause, now int64) Cause {
	switch {
	case e.expire(now):
		return Expired
	case anyDeleted(e.tags()):
		return Deleted
	}
	return live
}

// nowIfExpiring returns the time, or clock.Past if no entry has ever had a deadline.
func (c *core) nowIfExpiring() int64 {
	if c.expiring.Load() {
		return c.clock.Now()
	}
	return clock.Past
}

// isGone is gone, reading the clock only if e has a deadline.
func (c *core) isGone(e *entry, o *operation) bool {
	if e.timed() {
		c.readClock(o)
	}
	return e.gone(o.now)
}

// live returns e, which may be nil, if it is not gone, and otherwise its key's live entry, if there is one by now.
func (c *Cache[K, V]) live(e *entry) *entry { return c.check(reading{e, clock.Past}).entry }

// check is live for a reading. It reads the clock if it must.
func (c *Cache[K, V]) check(r reading) reading {
	for r.entry != nil {
		if r.now == clock.Past && r.entry.timed() {
			r.now = c.clock.Now()
		}
		if !r.entry.gone(r.now) {
			break
		}
		r = reading{c.checkSlow(r), clock.Past}
	}
	return r
}

// checkSlow reaps an entry that looked gone, and returns the next one to consider.
func (c *Cache[K, V]) checkSlow(r reading) *entry {
	o := c.begin()
	o.now = r.now
	gone := c.reap(r.entry, &o)
	c.finish(&o)
	if gone {
		return nil
	}
	return c.find(r.entry.hash, c.item(r.entry).key) // it was replaced, or used just in time
}

// reap reports whether e is still in the dict and gone, and if so removes it, unless it is to stay under passive expiry.
func (c *core) reap(e *entry, o *operation) (gone bool) {
	if o.cfg.passiveExpiry && e.deadline() == clock.Past {
		return true
	}
	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	at, stored := c.dict.placeOf(e)
	if !stored {
		return false
	}
	cause := e.causeOr(unreported, o.now)
	if cause == Deleted || cause == Expired && !o.cfg.passiveExpiry {
		c.unlink(s, e, at, cause, o)
	}
	return cause != unreported
}

// checkAndSlide is check for a use, which restarts the idle timeout.
func (c *Cache[K, V]) checkAndSlide(r reading) reading {
	for {
		r = c.check(r)
		e := r.entry
		if e == nil || !e.has(flagExtras) || e.extras().idle == 0 {
			return r
		}
		deadline, later := e.deadline(), e.lifetime().deadline(r.now)
		if r.now < deadline && (later <= deadline || atomic.CompareAndSwapInt64(e.deadlineWord(), deadline, later)) {
			return r
		}
	}
}
