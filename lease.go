package ember

// Leases are Redis's reference count. Few values are leased at any moment, so the counts are not in the entries.
//
// A hold counts the leases on one value, and its shard's lock guards it. Most leases end before their
// value leaves, and need no hold: such a lease only shows its entry in a slot that belongs to its
// goroutine's stripe, and then checks that the entry is still stored. Whoever removes an entry looks at
// the slots afterwards, so one of the two sees the other, and moves the leases that it finds to a hold.

import (
	"runtime"
	"sync/atomic"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/stripe"
)

// A Lease keeps a value from being reported to the listener, so that it is not closed or reused
// while someone works with it. It does not keep the value in the cache. The zero Lease is released.
type Lease[V any] struct {
	value  V
	ticket ticket // zero if there is no listener, and so nothing to hold back
}

// Value returns the leased value.
func (l Lease[V]) Value() V { return l.value }

// Release ends the lease. If the value has left the cache and this was its last lease, it is
// reported now. Releasing again, also through a copy, does nothing.
func (l Lease[V]) Release() { l.ticket.release() }

// A ticket is one lease. It is released once its slot has another generation.
type ticket struct {
	slot       *leaseSlot
	generation uint64
}

type leaseSlot struct {
	generation atomic.Uint64
	entry      atomic.Pointer[entry.Entry] // nil while the slot is free, and movedToHold once hold counts the lease
	hold       atomic.Pointer[hold]
}

var movedToHold = new(entry.Entry)

// leaseSlots has a cache line of slots for each stripe.
type leaseSlots [16]struct {
	slots [2]leaseSlot
	_     [16]byte
}

type leases struct {
	slots atomic.Pointer[leaseSlots] // made for the first lease
	holds []smallMap[entryID, *hold] // by shard, if there is a listener
}

// A hold counts the leases on one value.
type hold struct {
	cache  *core
	shard  *shard
	leases int
	entry  entryID // its key in leases.holds, while the value is stored
	owed   notice  // once the value has left
	shared ticket  // its own lease on another hold, if the value had that one first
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
func (c *core) leaseLatest(e *entry.Entry) (*entry.Entry, ticket) {
	for ; e.Present(); e = c.findValueOf(e) {
		if t, ok := c.lease(e); ok {
			return e, t
		}
	}
	return nil, ticket{}
}

// lease takes a lease on e's value and makes that readable, unless e has left the dict.
func (c *core) lease(e *entry.Entry) (ticket, bool) {
	switch {
	case !c.ensureValue(e):
		return ticket{}, false
	case !c.listening:
		return ticket{}, true
	case c.offHeap != nil:
		return c.leaseWithHold(e) // a slot could not tell a copy from another
	}
	if c.leases.slots.Load() == nil {
		c.leases.slots.CompareAndSwap(nil, new(leaseSlots))
	}
	all := c.leases.slots.Load()
	own := &all[stripe.Hint()%uint32(len(all))].slots
	for i := range own {
		if slot := &own[i]; slot.entry.Load() == nil && slot.entry.CompareAndSwap(nil, e) {
			t := ticket{slot, slot.generation.Load()}
			if c.inDict(e) {
				return t, true
			}
			t.release()
			return ticket{}, false
		}
	}
	return c.leaseWithHold(e)
}

func (c *core) leaseWithHold(e *entry.Entry) (ticket, bool) {
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.inDict(e) {
		return ticket{}, false
	}
	return c.holdOn(s, e).newTicket(), true
}

// holdOn returns e's hold, which it makes if need be. The lock is held.
func (c *core) holdOn(s *shard, e *entry.Entry) *hold {
	h := c.leases.holds[s.index].byKey[c.idOf(e)]
	if h == nil {
		h = &hold{cache: c, shard: s}
		h.attach(e)
	}
	return h
}

// newTicket adds a lease, with a slot of its own. The lock is held.
func (h *hold) newTicket() ticket {
	h.leases++
	slot := new(leaseSlot)
	slot.entry.Store(movedToHold)
	slot.hold.Store(h)
	return ticket{slot: slot}
}

// moveLeasesToHolds gives holds to the leases in slots whose entries belong to s and have left it: only, or
// all if that is nil. The lock is held.
func (c *core) moveLeasesToHolds(s *shard, only *entry.Entry) {
	all := c.leases.slots.Load()
	if all == nil {
		return
	}
	for i := range all {
		for j := range all[i].slots {
			slot := &all[i].slots[j]
			e := slot.entry.Load()
			if e == nil || e != only && (only != nil || e == movedToHold || c.dict.shardOf(e.Hash()) != s) {
				continue
			}
			if slot.entry.CompareAndSwap(e, movedToHold) {
				h := c.holdOn(s, e)
				h.leases++
				slot.hold.Store(h)
			}
		}
	}
}

func (t ticket) release() {
	slot := t.slot
	if slot == nil || !slot.generation.CompareAndSwap(t.generation, t.generation+1) {
		return
	}
	if e := slot.entry.Load(); e != movedToHold && slot.entry.CompareAndSwap(e, nil) {
		return
	}
	h := slot.hold.Swap(nil)
	for ; h == nil; h = slot.hold.Swap(nil) {
		runtime.Gosched() // the lease is being moved right now
	}
	slot.entry.Store(nil)
	h.release()
}

func (h *hold) release() {
	c, s := h.cache, h.shard
	var owed notice
	var shared ticket
	s.mu.Lock()
	h.leases--
	if h.leases == 0 {
		if holds := &c.leases.holds[s.index]; holds.byKey[h.entry] == h {
			holds.remove(h.entry)
		}
		owed, h.owed, h.entry = h.owed, owed, entryID{}
		shared = h.shared
	}
	s.mu.Unlock()
	shared.release()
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

// attach makes h a hold on a stored entry. That has one already if a loader returned a value that is leased. The lock is held.
func (h *hold) attach(e *entry.Entry) {
	holds := &h.cache.leases.holds[h.shard.index]
	id := h.cache.idOf(e)
	if first := holds.byKey[id]; first != nil {
		h.shared = first.newTicket()
		return
	}
	h.entry = id
	holds.put(id, h)
}

// takeHold removes and returns the hold on e, which has left the dict, or nil if it has no leases. The lock is held.
func (c *core) takeHold(s *shard, e *entry.Entry) *hold {
	c.moveLeasesToHolds(s, e)
	holds := &c.leases.holds[s.index]
	if len(holds.byKey) == 0 {
		return nil
	}
	h := holds.byKey[c.idOf(e)]
	if h != nil {
		holds.remove(h.entry)
	}
	return h
}

// takeHolds is takeHold for all entries of a shard that has been cleared.
func (c *core) takeHolds(s *shard) map[entryID]*hold {
	c.moveLeasesToHolds(s, nil)
	holds := c.leases.holds[s.index].byKey
	c.leases.holds[s.index] = smallMap[entryID, *hold]{}
	return holds
}
