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
	hold     interface{ release() }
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
type hold[K comparable, V any] struct {
	cache  *Cache[K, V]
	shard  *shard[K, V]
	leases int
	entry  *entry[K, V] // its key in shard.holds, while the value is stored
	owed   notice[K, V] // once the value has left
}

// Acquire is [Cache.Get] that also takes a lease on the value. Release it when done.
func (c *Cache[K, V]) Acquire(key K) (Lease[V], bool) {
	for _, _, e, _ := c.use(key); e.present(); e = c.lookup(e.hash, key) {
		if lease, ok := c.lease(e); ok {
			return lease, true
		}
	}
	return Lease[V]{}, false
}

// lease takes a lease on e's value, unless e has left the dict.
func (c *Cache[K, V]) lease(e *entry[K, V]) (Lease[V], bool) {
	if c.listener == nil {
		return Lease[V]{value: c.valueOf(e)}, true
	}
	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.dict.find(e.hash, e.key) != e {
		return Lease[V]{}, false
	}
	h := s.holds[e]
	if h == nil {
		h = &hold[K, V]{cache: c, shard: s}
		s.putHold(h, e)
	}
	h.leases++
	return Lease[V]{e.value, &ticket{hold: h}}, true
}

func (h *hold[K, V]) release() {
	c, s := h.cache, h.shard
	var owed notice[K, V]
	s.mu.Lock()
	if h.leases--; h.leases == 0 {
		if s.holds[h.entry] == h {
			s.takeHold(h.entry)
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
func (c *Cache[K, V]) leaveHeld(h *hold[K, V], n notice[K, V]) bool {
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

func (s *shard[K, V]) putHold(h *hold[K, V], e *entry[K, V]) {
	if s.holds == nil {
		s.holds = make(map[*entry[K, V]]*hold[K, V])
	}
	h.entry, s.holds[e] = e, h
	s.manyHolds = s.manyHolds || len(s.holds) > smallMap
}

// smallMap is the most that a Go map holds without growing. Maps never shrink, so one that has
// held more is dropped when it is empty.
const smallMap = 8

// takeHold removes and returns e's hold, if it has one.
func (s *shard[K, V]) takeHold(e *entry[K, V]) *hold[K, V] {
	if len(s.holds) == 0 {
		return nil
	}
	h := s.holds[e]
	if delete(s.holds, e); len(s.holds) == 0 && s.manyHolds {
		s.holds, s.manyHolds = nil, false
	}
	return h
}

// moveHold follows a value from one entry to the next.
func (s *shard[K, V]) moveHold(from, to *entry[K, V]) {
	if h := s.takeHold(from); h != nil {
		s.putHold(h, to)
	}
}
