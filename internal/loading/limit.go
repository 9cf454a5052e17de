package loading

// Under a limit, a call needs a slot to run. Calls wait for one in a queue, and take no goroutine meanwhile.
//
// A loader gives up its slot while it waits for another call, which may need that very slot. Such
// nested calls, and loaders that want their slot back, go to the front of the queue, so that what
// has begun is finished first.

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
	queued   *list.Element // nil if it is not in the queue
	granted  chan struct{} // for a loader that wants its slot back; nil for a call that has not run yet
}

// SetLimit sets how many calls may run at once, or 0 for any number.
func (g *Group) SetLimit(limit int) {
	s := &g.slots
	s.mu.Lock()
	defer s.mu.Unlock()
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
			continue
		}
		c.mu.Lock()
		c.start = time.Now()
		job := c.job
		c.mu.Unlock()
		dispatch(c, job, clock.Simulated(c.start))
	}
}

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
	return c.slot != nil && c.slot.granted == nil && s.unqueue(c.slot)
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
	if c.slot.waits > 0 || c.slot.finished {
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
