// Package loadctx provides the context that a loader runs in.
package loadctx

import (
	"context"
	"sync"
	"time"
)

// A Context has a parent's values and a deadline of its own, and is not cancelled with the parent.
// It is context.WithTimeout over context.WithoutCancel, but sets those up only when the loader
// first looks, which saves a fast loader a timer and several allocations.
type Context struct {
	parent  context.Context
	start   time.Time
	timeout time.Duration

	mu        sync.Mutex // guards the rest
	real      context.Context
	cancel    context.CancelFunc
	cancelled bool
}

// New returns a Context whose timeout starts now.
func New(parent context.Context, timeout time.Duration) *Context {
	return &Context{parent: parent, start: time.Now(), timeout: timeout}
}

// Left returns the time until the deadline.
func (c *Context) Left() time.Duration { return c.timeout - time.Since(c.start) }

// Cancel cancels the Context and releases its timer.
func (c *Context) Cancel() {
	c.mu.Lock()
	c.cancelled = true
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

// Encloses reports whether ctx is derived from c.
func (c *Context) Encloses(ctx context.Context) bool { return ctx.Value(c) != nil }

func (c *Context) realize() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.real == nil {
		c.real, c.cancel = context.WithDeadline(context.WithoutCancel(c.parent), c.start.Add(c.timeout))
		if c.cancelled {
			c.cancel()
		}
	}
	return c.real
}

// Deadline implements context.Context.
func (c *Context) Deadline() (time.Time, bool) { return c.start.Add(c.timeout), true }

// Done implements context.Context.
func (c *Context) Done() <-chan struct{} { return c.realize().Done() }

// Err implements context.Context.
func (c *Context) Err() error { return c.realize().Err() }

// Value implements context.Context.
func (c *Context) Value(key any) any {
	if key == c {
		return c
	}
	return c.realize().Value(key)
}
