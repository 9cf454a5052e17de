// Package loading runs a cache's loaders: when each may start, on which goroutine, in what context,
// and when it is given up. It knows nothing of keys and values.
//
// A Call is one call of a loader, and is the context that the loader runs in. A Group is the calls
// of one cache. A call that nobody waits for any more is abandoned; up to MaxAbandoned of them go
// on, since otherwise a slow source would never fill the cache.
//
// Locks are taken in this order: a Group's, a Call's. The caller's code runs under neither.
package loading

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

// MaxAbandoned is the most calls of a Group that go on with nobody waiting for them.
const MaxAbandoned = 1024

// A Job is the work of a Call.
type Job interface {
	// Run calls the loader through Call.Do, and then Call.Finish.
	Run()
	// TimeOut is called at most once, if the Call's time ends before it finishes and anyone has had to wait for it.
	TimeOut()
	// Drop is called in place of Run, if the Call is still waiting for its turn when its last waiter leaves or its Group is closed.
	Drop()
}

// A Group is the calls of one cache. Call Init before any other method.
type Group struct {
	closing   context.Context // the parent of every call's cancellation
	close     context.CancelFunc
	abandoned atomic.Int32
	slots     slots
}

// Init prepares g.
func (g *Group) Init() {
	g.closing, g.close = context.WithCancel(context.Background())
	g.closing.Done() // makes the channel here, and not in whichever synctest bubble first loads
}

// Close cancels the context of every call, now and later, and drops those that wait for their turn.
func (g *Group) Close() {
	dropped := g.slots.close() // first, or a cancelled loader would hand its slot to one of them
	g.close()
	for _, c := range dropped {
		c.drop()
	}
}

// A Call is a context with its parent's values and a deadline of its own, which is not cancelled
// with the parent. It sets up a real context only when the loader first looks, which saves a fast
// loader a timer and several allocations.
type Call struct {
	group   *Group
	parent  context.Context
	timeout time.Duration
	nesting *nesting // made when the loader first waits for another call; guarded by graphMu

	mu       sync.Mutex // guards the rest
	start    time.Time  // zero until the call is about to run
	job      Job        // nil once finished, since a value that keeps its context must not keep the job
	real     *realContext
	timer    *time.Timer // for an inline call that others wait for
	waiters  int32
	state    state
	labelled bool  // parent answers for its profiler labels by itself; fixed
	slot     *slot // nil unless it started under a limit; fixed from then on
}

type state uint8

const (
	inline    state = 1 << iota // it runs on its caller's goroutine, so no worker watches its time
	abandoned                   // it is counted in its group
	cancelled
	timedOut
)

type realContext struct {
	context.Context
	cancel context.CancelFunc
}

// New returns a Call with one waiter. Unless onCaller is set, it will run on another goroutine.
func (g *Group) New(parent context.Context, timeout time.Duration, job Job, onCaller bool) *Call {
	c := &Call{group: g, parent: parent, timeout: timeout, job: job, waiters: 1}
	if onCaller {
		c.state = inline
	} else {
		c.keepLabels()
	}
	if onCaller || !g.slots.limited.Load() {
		c.start = time.Now()
	}
	return c
}

// Start runs c's job: on this goroutine, on another, or later if the group is at its limit.
func (c *Call) Start(onCaller bool) {
	switch job := c.job; {
	case onCaller:
		job.Run()
	case !c.start.IsZero():
		dispatch(c, job, clock.Simulated(c.start))
	default:
		c.group.enqueue(c)
	}
}

// Elapsed returns how long c has been running.
func (c *Call) Elapsed() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.elapsed()
}

// RunningFor is Elapsed for c's job, which needs no lock for it.
func (c *Call) RunningFor() time.Duration { return time.Since(c.start) }

// OutsideBubble reports whether c, which has yet to start, is known to be in no synctest bubble.
func (c *Call) OutsideBubble() bool { return !c.start.IsZero() && !clock.Simulated(c.start) }

func (c *Call) elapsed() time.Duration {
	if c.start.IsZero() {
		return 0
	}
	return time.Since(c.start)
}

// Usable reports whether c's result may still be of use to a new waiter.
func (c *Call) Usable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usable()
}

func (c *Call) usable() bool { return c.state&cancelled == 0 && c.elapsed() < c.timeout }

// TimedOutWithin reports whether c's time has ended, less than d ago.
func (c *Call) TimedOutWithin(d time.Duration) bool {
	over := c.Elapsed() - c.timeout
	return over >= 0 && over < d
}

// Join adds a waiter, if c is Usable.
func (c *Call) Join() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usable() {
		return false
	}
	c.waiters++
	c.unabandon()
	if c.state&inline != 0 && c.timer == nil && c.job != nil {
		c.timer = time.AfterFunc(c.timeout-c.elapsed(), c.timeOut)
	}
	return true
}

func (c *Call) unabandon() {
	if c.state&abandoned != 0 {
		c.state &^= abandoned
		c.group.abandoned.Add(-1)
	}
}

// Leave removes a waiter. If that was the last, c is abandoned, or else cancelled, or dropped if it has not had its turn.
func (c *Call) Leave() {
	c.mu.Lock()
	c.waiters--
	queued := c.start.IsZero()
	if c.waiters == 0 && c.job != nil {
		c.state |= abandoned
		if c.group.abandoned.Add(1) > MaxAbandoned || queued {
			c.unabandon()
			c.cancel()
		}
	}
	giveUp := queued && c.waiters == 0
	c.mu.Unlock()
	if giveUp && c.group.dequeue(c) {
		c.drop()
	}
}

// drop is called by whoever took c out of the queue.
func (c *Call) drop() {
	job := c.job
	c.Finish()
	job.Drop()
}

// Waited reports whether anyone waits for c now.
func (c *Call) Waited() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiters > 0
}

// Interrupted reports whether c was cancelled for want of waiters or because its group was closed.
// Its loader's error then says nothing about the source.
func (c *Call) Interrupted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state&cancelled != 0 || c.group.closing.Err() != nil
}

func (c *Call) cancel() {
	c.state |= cancelled
	if c.real != nil {
		c.real.cancel()
	}
}

func (c *Call) timeOut() {
	c.mu.Lock()
	job, first := c.job, c.state&timedOut == 0
	if job != nil {
		c.state |= timedOut
	}
	c.mu.Unlock()
	if job != nil && first {
		job.TimeOut()
	}
}

// Finish ends c and cancels its context. It reports false if Job.TimeOut has been called or is about to be.
func (c *Call) Finish() (inTime bool) {
	c.mu.Lock()
	c.job = nil
	c.unabandon()
	c.cancel()
	if c.timer != nil {
		c.timer.Stop()
	}
	inTime, limited := c.state&timedOut == 0, c.slot != nil
	c.mu.Unlock()
	if limited {
		c.group.release(c)
	}
	return inTime
}

func (c *Call) realize() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.real == nil {
		ctx, cancel := context.WithDeadline(c.group.closing, c.start.Add(c.timeout))
		c.real = &realContext{ctx, cancel}
		if c.state&cancelled != 0 {
			cancel()
		}
	}
	return c.real.Context
}

// Deadline implements context.Context.
func (c *Call) Deadline() (time.Time, bool) { return c.start.Add(c.timeout), true }

// Done implements context.Context.
func (c *Call) Done() <-chan struct{} { return c.realize().Done() }

// Err implements context.Context.
func (c *Call) Err() error { return c.realize().Err() }

// callKey is the key under which a context has the Call that it is derived from.
type callKey struct{}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if _, ok := key.(callKey); ok {
		return c
	}
	// The real context has no values but its own cancellation, which must hide the parent's.
	if value := c.realize().Value(key); value != nil {
		return value
	}
	return c.parent.Value(key)
}
