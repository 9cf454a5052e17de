package loading

// Under a limit, a call needs a slot to run. Calls wait for one in a queue, and take no goroutine meanwhile.
//
// A loader gives up its slot while it waits for another call, which may need that very slot. If that
// call has yet to run, it gets the slot and hands it back, so no stranger comes to wait for a lock that
// the loader holds. Other nested calls, and loaders that want their slot back, go to the front of the
// queue, so that what has begun is finished first.

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

type slots struct {
	limited atomic.Bool

	mu    sync.Mutex // guards the rest, and every slot
	limit int        // 0 for none
	used  int
	queue list.List // of *Call
}

// A slot is a call's standing under the limit.
type slot struct {
	held     bool
	finished bool
	waits    int           // calls that its loader is waiting for
	lender   *slot         // of the loader in whose place it started, if any
	borrower *slot         // of the call that runs in its place, while its loader waits for that alone
	queued   *list.Element // nil if it is not in the queue
	granted  chan struct{} // for a loader that wants its slot back; nil for a call that has not run yet
}

// SetLimit sets how many calls may run at once, or 0 for any number.
func (g *Group) SetLimit(limit int) {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLimit(limit)
}

func (s *slots) setLimit(limit int) {
	s.limit = limit
	s.limited.Store(limit > 0)
	s.grant()
}

// Limited reports whether there is a limit.
func (g *Group) Limited() bool { return g.slots.limited.Load() }

// Full reports whether a new call would have to wait.
func (g *Group) Full() bool {
	s := &g.slots
	if !s.limited.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit > 0 && s.used >= s.limit
}

// grant gives free slots to the calls at the front of the queue.
func (s *slots) grant() {
	for s.queue.Len() > 0 && (s.limit == 0 || s.used < s.limit) {
		c := s.queue.Front().Value.(*Call)
		s.unqueue(c.slot)
		s.used++
		c.slot.held = true
		if c.slot.granted != nil {
			close(c.slot.granted)
		} else {
			s.run(c)
		}
	}
}

func (s *slots) run(c *Call) {
	c.mu.Lock()
	c.start = time.Now()
	job := c.job
	c.mu.Unlock()
	dispatch(c, job, clock.Simulated(c.start))
}

// close lifts the limit, and returns the calls that had not had their turn.
func (s *slots) close() (dropped []*Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for e := s.queue.Front(); e != nil; e = e.Next() {
		if c := e.Value.(*Call); c.slot.awaitsTurn() {
			dropped = append(dropped, c)
		}
	}
	for _, c := range dropped {
		s.unqueue(c.slot)
	}
	s.setLimit(0)
	return dropped
}

// awaitsTurn reports whether the call is queued and has not run yet. of may be nil.
func (of *slot) awaitsTurn() bool { return of != nil && of.queued != nil && of.granted == nil }

func (s *slots) unqueue(of *slot) (was bool) {
	if of.queued == nil {
		return false
	}
	s.queue.Remove(of.queued)
	of.queued = nil
	return true
}

// giveUp frees a slot, or withdraws the request for one.
func (s *slots) giveUp(of *slot) {
	if s.unqueue(of) {
		close(of.granted)
	}
	if of.held {
		of.held = false
		s.used--
		s.grant()
	}
}

func (g *Group) enqueue(c *Call) {
	nested := Enclosing(c.parent) != nil
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !c.makeSlot(): // it has been lent one
		s.run(c)
	case nested:
		c.slot.queued = s.queue.PushFront(c)
	default:
		c.slot.queued = s.queue.PushBack(c)
	}
	s.grant()
}

// makeSlot reports whether c needed a slot and had none. Its group's lock is held.
func (c *Call) makeSlot() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slot != nil || !c.start.IsZero() {
		return false
	}
	c.slot = new(slot)
	return true
}

// dequeue withdraws a call that has not run yet, and reports whether it was in time for that.
func (g *Group) dequeue(c *Call) bool {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.slot.awaitsTurn() && s.unqueue(c.slot)
}

// Prioritize moves c to the front of the queue if by, which is about to wait for it, is a loader.
func (c *Call) Prioritize(by Caller) {
	s := &c.group.slots
	if by == (Caller{}) || !s.limited.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.slot.awaitsTurn() {
		s.queue.MoveToFront(c.slot.queued)
	}
}

func (g *Group) release(c *Call) {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	c.slot.finished = true
	if lender := c.slot.lender; c.slot.held && lender != nil && lender.borrower == c.slot && !lender.finished {
		c.slot.held, lender.held = false, true
	}
	c.slot.lender = nil
	s.giveUp(c.slot)
}

// suspend gives up c's slot while its loader waits for other.
func (c *Call) suspend(other *Call) {
	if c.slot == nil {
		return
	}
	s := &c.group.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	c.slot.waits++
	c.slot.borrower = nil
	lends := c.slot.held && other.group == c.group
	switch {
	case lends && other.makeSlot(): // it is about to be started
		c.slot.lendTo(other.slot)
	case lends && other.slot.awaitsTurn():
		s.unqueue(other.slot)
		c.slot.lendTo(other.slot)
		s.run(other)
	default:
		s.giveUp(c.slot)
	}
}

func (of *slot) lendTo(borrower *slot) {
	of.held, of.borrower = false, borrower
	borrower.held, borrower.lender = true, of
}

// resume waits for c's slot after its loader's last wait. A loader whose time is up goes on without one.
func (c *Call) resume() {
	if c.slot == nil {
		return
	}
	s, granted := &c.group.slots, make(chan struct{})
	s.mu.Lock()
	c.slot.waits--
	c.slot.borrower = nil
	if c.slot.waits > 0 || c.slot.finished || c.slot.held {
		s.mu.Unlock()
		return
	}
	c.slot.granted, c.slot.queued = granted, s.queue.PushFront(c)
	s.grant()
	s.mu.Unlock()
	select {
	case <-granted:
	case <-c.Done():
	}
}
