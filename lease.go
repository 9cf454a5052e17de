package ember

// Leases are Redis's reference count. Few values are leased at any moment, so the counts are not in
// the entries but in a map for each shard, and the shard's lock guards them.

import "sync/atomic"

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
func (l Lease[V]) Release() {
	if l.ticket != nil && !l.ticket.released.Swap(true) {
		l.ticket.hold.release()
	}
}

// A hold counts the leases on one value.
type hold struct {
	cache  *core
	shard  *shard
	leases int
	entry  *entry // its key in core.holds, while the value is stored
	owed   notice // once the value has left
}

// Acquire is [Cache.Get] that also takes a lease on the value. Release it when done.
func (c *Cache[K, V]) Acquire(key K) (Lease[V], bool) {
	var found reading
	c.use(key, &found)
	for e := found.entry; e.present(); e = c.lookup(e.hash, key) {
		if lease, ok := c.lease(e); ok {
			return lease, true
		}
	}
	return Lease[V]{}, false
}

// lease takes a lease on e's value, unless e has left the dict.
func (c *Cache[K, V]) lease(e *entry) (Lease[V], bool) {
	if c.listener == nil {
		return Lease[V]{value: c.valueOf(e)}, true
	}
	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, stored := c.dict.placeOf(e); !stored {
		return Lease[V]{}, false
	}
	h := c.holds[s.index].byKey[e]
	if h == nil {
		h = &hold{cache: &c.core, shard: s}
		h.attach(e)
	}
	h.leases++
	return Lease[V]{c.valueOf(e), &ticket{hold: h}}, true
}

func (h *hold) release() {
	c, s := h.cache, h.shard
	var owed notice
	s.mu.Lock()
	if h.leases--; h.leases == 0 {
		if holds := &c.holds[s.index]; holds.byKey[h.entry] == h {
			holds.remove(h.entry)
		}
		owed, h.owed, h.entry = h.owed, owed, nil
	}
	s.mu.Unlock()
	if owed.entry != nil {
		c.lazy.heldObjects.Add(-1)
		c.lazy.heldBytes.Add(-c.cost(owed.entry))
		c.dispatch(owed)
	}
}

// leaveHeld makes n the duty of h's last lease, and reports false if h is nil or has none.
func (c *core) leaveHeld(h *hold, n notice) bool {
	if h == nil || h.leases == 0 {
		return false
	}
	if n.cause != unreported {
		h.owed = n
		c.lazy.heldObjects.Add(1)
		c.lazy.heldBytes.Add(c.cost(n.entry))
	}
	return true
}

// attach makes h the hold on a stored entry.
func (h *hold) attach(e *entry) {
	h.entry = e
	h.cache.holds[h.shard.index].put(e, h)
}

// takeHold removes and returns e's hold, if it has one.
func (c *core) takeHold(s *shard, e *entry) *hold {
	holds := &c.holds[s.index]
	h := holds.byKey[e]
	holds.remove(e)
	return h
}
