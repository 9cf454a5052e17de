package entry

import (
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

// The places of the times, in words before the header.
const (
	deadlineWord = 1
	idleWord     = 3
	limitWord    = 4
)

// A Lifetime says when an entry expires.
type Lifetime struct {
	Limit int64         // the deadline that use cannot extend, or clock.Never
	Idle  time.Duration // 0 if none
	Wall  bool          // Limit is a wall reading, and so follows steps of the wall clock
}

// Endless is the Lifetime of an entry that never expires.
var Endless = Lifetime{Limit: clock.Never}

// Shape returns the parts that an entry needs to keep l.
func (l Lifetime) Shape() Shape {
	switch {
	case l.Idle != 0 || l.Wall:
		return HasIdle
	case l.Limit != clock.Never:
		return HasDeadline
	}
	return 0
}

// SteadyLimit returns the limit as a reading of c.
func (l Lifetime) SteadyLimit(c *clock.Clock) int64 {
	if l.Wall {
		return clock.Add(l.Limit, -c.Skew())
	}
	return l.Limit
}

// SteadyDeadline returns the steady deadline of an entry that is used now. It leaves out a limit on the wall clock.
func (l Lifetime) SteadyDeadline(now int64) int64 {
	deadline := l.Limit
	if l.Wall {
		deadline = clock.Never - 1
	}
	if l.Idle != 0 {
		return min(deadline, clock.Add(now, l.Idle))
	}
	return deadline
}

// InitLifetime gives an unpublished entry with HasDeadline its lifetime and its steady deadline.
func (e *Entry) InitLifetime(life Lifetime, deadline int64) {
	*e.word(deadlineWord) = deadline
	if Meta(e.meta).Has(HasIdle) {
		*e.word(idleWord), *e.word(limitWord) = int64(life.Idle), life.Limit
		if life.Wall {
			*e.word(2) |= int64(wallLimit)
		}
	}
}

// Lifetime returns the lifetime that e was given.
func (e *Entry) Lifetime() Lifetime {
	if e.Has(HasIdle) {
		return Lifetime{atomic.LoadInt64(e.word(limitWord)), time.Duration(*e.word(idleWord)), Flags(*e.word(2))&wallLimit != 0}
	}
	return Lifetime{Limit: e.SteadyDeadline()}
}

// Extends reports whether l differs from old in nothing but a later limit, so that Extend can change one into the other.
func (l Lifetime) Extends(old Lifetime) bool {
	return l.Limit >= old.Limit && l.Idle == old.Idle && l.Wall == old.Wall && (l.Limit != clock.Never || old.Limit == clock.Never)
}

// Extend moves the limit and the steady deadline of a published entry with HasDeadline to later times.
// The shard's lock is held, and e has not expired.
func (e *Entry) Extend(limit, deadline int64) {
	if e.Has(HasIdle) && *e.word(limitWord) != limit {
		atomic.StoreInt64(e.word(limitWord), limit)
	}
	for old := e.DeadlineWord(); old < deadline && !atomic.CompareAndSwapInt64(e.word(deadlineWord), old, deadline); {
		old = e.DeadlineWord() // a reader has restarted the idle timeout
	}
}

// SteadyDeadline is Deadline without regard to a limit on the wall clock. For an entry without HasIdle the two are the same.
func (e *Entry) SteadyDeadline() int64 {
	if !e.Has(HasDeadline) {
		return clock.Never
	}
	return e.DeadlineWord()
}

// DeadlineWord is SteadyDeadline for an entry that is known to have HasDeadline.
func (e *Entry) DeadlineWord() int64 { return atomic.LoadInt64(e.word(deadlineWord)) }

// Deadline returns the reading of c at which e expires unless it is used again, or clock.Never.
func (e *Entry) Deadline(c *clock.Clock) int64 {
	deadline := e.SteadyDeadline()
	if e.Has(HasIdle) && Flags(*e.word(2))&wallLimit != 0 {
		return min(deadline, clock.Add(atomic.LoadInt64(e.word(limitWord)), -c.Skew()))
	}
	return deadline
}

// Timed reports whether e can expire. The answer never changes.
func (e *Entry) Timed() bool { return e.SteadyDeadline() != clock.Never }

// Expire reports whether e has expired, and if so makes that final by setting its deadline to clock.Past.
// From then on every caller agrees, however old its own reading of the clock.
func (e *Entry) Expire(now int64, c *clock.Clock) bool {
	for {
		steady := e.SteadyDeadline()
		if now < e.Deadline(c) {
			return false
		}
		if atomic.CompareAndSwapInt64(e.word(deadlineWord), steady, clock.Past) {
			return true
		}
	}
}

// Slide moves the deadline of an entry with HasIdle to later, unless that would gain no more than step.
// It reports false if e had expired by now.
func (e *Entry) Slide(now, later, step int64) bool {
	for {
		deadline := atomic.LoadInt64(e.word(deadlineWord))
		if now >= deadline {
			return false
		}
		if later-step <= deadline || atomic.CompareAndSwapInt64(e.word(deadlineWord), deadline, later) {
			return true
		}
	}
}

// An Attempt says when a stale value may next be reloaded, and how many reloads in a row have failed.
// The count takes the low bits of the time, so that the two change together.
type Attempt int64

// MaxFailures is where an Attempt stops counting.
const MaxFailures = 7

// NewAttempt returns the Attempt that is due at that reading.
func NewAttempt(due int64, failures int) Attempt {
	return Attempt(due&^MaxFailures | int64(min(failures, MaxFailures)))
}

// Due returns the reading from which the attempt may be made.
func (a Attempt) Due() int64 { return int64(a) &^ MaxFailures }

// Failures returns how many reloads in a row have failed.
func (a Attempt) Failures() int { return int(a & MaxFailures) }

// refreshWord returns the place of the time at which e turns stale. Its next attempt is in the word before.
func (e *Entry) refreshWord() int { return 3 + 2*int(Shape(e.Meta())&HasIdle/HasIdle) }

// InitStaleAt tells an unpublished entry with HasRefresh when it turns stale.
func (e *Entry) InitStaleAt(staleAt int64) {
	*e.word(e.refreshWord()), *e.word(e.refreshWord() + 1) = staleAt, int64(NewAttempt(staleAt, 0))
}

// StaleAt returns when e turns stale, or clock.Never.
func (e *Entry) StaleAt() int64 {
	if !e.Has(HasRefresh) {
		return clock.Never
	}
	return *e.word(e.refreshWord())
}

// NextAttempt returns the next attempt to reload an entry with HasRefresh.
func (e *Entry) NextAttempt() Attempt { return Attempt(atomic.LoadInt64(e.word(e.refreshWord() + 1))) }

// MoveAttempt changes the next attempt to reload an entry with HasRefresh, if that is still old.
func (e *Entry) MoveAttempt(old, next Attempt) bool {
	return atomic.CompareAndSwapInt64(e.word(e.refreshWord()+1), int64(old), int64(next))
}
