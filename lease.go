package ember

// Leases are Redis's reference count. Few values are leased at any moment, so the counts are not in
// the entries but in a map for each shard, and the shard's lock guards them.

import (
	"sync/atomic"

	"github.com/ember/ember/internal/entry"
)

// A Lease keeps a value from being reported to the listener, so that it is not closed or reused
// while someone works with it. It does not keep the value in the cache. The zero Lease is released.
type Lease[V any] struct {
	value  V
	ticket *ticket // nil if there is no listener, and so nothing to hold back
}

type ticket struct {
	released atomic.Bool
	hold     *hold
}

// Value returns the leased value.
func (l Lease[V]) Value() V { return l.value }

// Release ends the lease. If the value has left the cache and this was its last lease, it is
// reported now. Releasing again, also through a copy, does nothing.
func (l Lease[V]) Release() { l.ticket.release() }

// release accepts a nil ticket.
func (t *ticket) release() {
	if t != nil && !t.released.Swap(true) {
		t.hold.release()
	}
}

// A hold counts the leases on one value.
type hold struct {
	cache  *core
	shard  *shard
	leases int
	entry  *entry.Entry // its key in core.holds, while the value is stored
	owed   notice       // once the value has left
}

// Acquire is [Cache.Get] that also takes a lease on the value. Release it when done.
func (c *Cache[K, V]) Acquire(key K) (Lease[V], bool) {
	var found lookup
	value, ok := c.get(key, &found)
	if !ok || c.listener == nil {
		return Lease[V]{value: value}, ok
	}
	e, t := c.core.leaseLatest(found.entry)
	return Lease[V]{c.valueOf(e), t}, e != nil
}

// leaseLatest takes a lease on e's value, or on the one that has replaced it. It returns nil if there is none.
func (c *core) leaseLatest(e *entry.Entry) (*entry.Entry, *ticket) {
	for ; e.Present(); e = c.findValueOf(e) {
		if t, ok := c.lease(e); ok {
			return e, t
		}
	}
	return nil, nil
}

// lease takes a lease on e's value, unless e has left the dict.
func (c *core) lease(e *entry.Entry) (*ticket, bool) {
	if !c.listening {
		return nil, true
	}
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.dict.holds(e) {
		return nil, false
	}
	h := c.holds[s.index].byKey[e]
	if h != nil {
		return h.newTicket(), true
	}
	h, t := c.newHold(s)
	h.attach(e)
	return t, true
}

// newHold returns a hold with its first lease. Most holds have no other, so the two are allocated together.
func (c *core) newHold(s *shard) (*hold, *ticket) {
	both := &struct {
		hold   hold
		ticket ticket
	}{hold: hold{cache: c, shard: s, leases: 1}}
	both.ticket.hold = &both.hold
	return &both.hold, &both.ticket
}

// newTicket adds a lease. The lock is held.
func (h *hold) newTicket() *ticket {
	h.leases++
	return &ticket{hold: h}
}

func (h *hold) release() {
	c, s := h.cache, h.shard
	var owed notice
	s.mu.Lock()
	h.leases--
	if h.leases == 0 {
		if holds := &c.holds[s.index]; holds.byKey[h.entry] == h {
			holds.remove(h.entry)
		}
		owed, h.owed, h.entry = h.owed, owed, nil
	}
	s.mu.Unlock()
	if owed.entry != nil {
		c.lazy.heldObjects.Add(-1)
		c.lazy.heldBytes.Add(-c.layout.Cost(owed.entry))
		c.dispatch(owed)
	}
}

// leaveToLeases makes n the duty of h's last lease, and reports false if h is nil or has none. The lock is held.
func (c *core) leaveToLeases(h *hold, n notice) bool {
	if h == nil || h.leases == 0 {
		return false
	}
	if n.cause != unreported {
		h.owed = n
		c.lazy.heldObjects.Add(1)
		c.lazy.heldBytes.Add(c.layout.Cost(n.entry))
	}
	return true
}

// leaveToLeases is the core's method of that name, for a caller that holds no lock.
func (h *hold) leaveToLeases(n notice) bool {
	h.shard.mu.Lock()
	defer h.shard.mu.Unlock()
	return h.cache.leaveToLeases(h, n)
}

// attach makes h the hold on a stored entry. The lock is held.
func (h *hold) attach(e *entry.Entry) {
	h.entry = e
	h.cache.holds[h.shard.index].put(e, h)
}

// takeHold removes and returns e's hold, if it has one. The lock is held.
func (c *core) takeHold(s *shard, e *entry.Entry) *hold {
	holds := &c.holds[s.index]
	h := holds.byKey[e]
	if h != nil {
		holds.remove(e)
	}
	return h
}
