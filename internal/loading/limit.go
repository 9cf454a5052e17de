package loading

// Under a limit, a call needs a slot to run. Calls wait for one in a queue, and take no goroutine meanwhile.
//
// A loader gives up its slot while it waits for another call, which may need that very slot. Such
// nested calls, and loaders that want their slot back, go to the front of the queue, so that what
// has begun is finished first.
//
// A loader that does not pass its context on cannot be identified, and so keeps its slot. A mark on
// its stack shows that it has one, and the call that it waits for borrows that.

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/stackmark"
)

type slots struct {
	limited atomic.Bool
	mark    stackmark.Mark // on the stack of every loader that started under a limit

	mu    sync.Mutex // guards the rest, and every slot
	limit int        // 0 for none
	used  int
	queue list.List // of *Call
}

// A slot is a call's standing under the limit.
type slot struct {
	held     bool
	borrowed bool // it runs in the place of a loader that waits for it; fixed once it runs
	finished bool
	waits    int           // calls that its loader is waiting for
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

// Do calls loader, which is c's. Under a limit it marks the stack meanwhile.
func (c *Call) Do(loader func()) {
	if c.slot == nil {
		loader()
	} else {
		stackmark.Call(c.group.slots.mark, loader)
	}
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
	c.mu.Lock()
	c.slot = new(slot)
	c.mu.Unlock()
	if nested {
		c.slot.queued = s.queue.PushFront(c)
	} else {
		c.slot.queued = s.queue.PushBack(c)
	}
	s.grant()
}

// dequeue withdraws a call that has not run yet, and reports whether it was in time for that.
func (g *Group) dequeue(c *Call) bool {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.slot.awaitsTurn() && s.unqueue(c.slot)
}

// Prioritize is called by a goroutine that is about to wait for c, with the Enclosing call of its
// context. If that goroutine runs a loader, c goes first, or at once if the loader has kept its slot.
func (c *Call) Prioritize(enclosing *Call) {
	s := &c.group.slots
	if !s.limited.Load() || c.Elapsed() > 0 {
		return
	}
	gaveUpSlot := enclosing != nil && enclosing.group == c.group && enclosing.slot != nil && !enclosing.slot.borrowed
	borrows := !gaveUpSlot && slices.Contains(stackmark.Marks(), s.mark)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !c.slot.awaitsTurn():
	case borrows:
		s.unqueue(c.slot)
		c.slot.borrowed = true
		s.run(c)
	case enclosing != nil:
		s.queue.MoveToFront(c.slot.queued)
	}
}

func (g *Group) release(c *Call) {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	c.slot.finished = true
	s.giveUp(c.slot)
}

// suspend gives up c's slot while its loader waits.
func (c *Call) suspend() {
	if c.slot == nil {
		return
	}
	s := &c.group.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	c.slot.waits++
	s.giveUp(c.slot)
}

// resume waits for c's slot after its loader's last wait. A loader whose time is up goes on without one.
func (c *Call) resume() {
	if c.slot == nil {
		return
	}
	s, granted := &c.group.slots, make(chan struct{})
	s.mu.Lock()
	c.slot.waits--
	if c.slot.waits > 0 || c.slot.finished || c.slot.borrowed {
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
