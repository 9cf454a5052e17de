package loading

// A loader may wait for other calls, of any cache. Those waits form a graph, and one that would close
// a cycle is refused. Only waits inside a loader touch the graph, so its one lock is seldom taken.

import (
	"context"
	"slices"
	"sync"
)

var graphMu sync.Mutex

// nesting is a call's part of the graph.
type nesting struct {
	waitsFor []*Call
}

// Enclosing returns the innermost Call that ctx is derived from, or nil.
func Enclosing(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}

// BeginWait records that c's loader waits for other, unless other waits for c, however indirectly.
// If it reports true, EndWait must follow. c is nil for a caller that is no loader.
func (c *Call) BeginWait(other *Call) bool {
	if c == nil {
		return true
	}
	graphMu.Lock()
	cycle := other.reaches(c, map[*Call]bool{})
	if !cycle {
		if c.nesting == nil {
			c.nesting = new(nesting)
		}
		c.nesting.waitsFor = append(c.nesting.waitsFor, other)
	}
	graphMu.Unlock()
	if !cycle {
		c.suspend(other)
	}
	return !cycle
}

// EndWait ends a wait that BeginWait allowed.
func (c *Call) EndWait(other *Call) {
	if c == nil {
		return
	}
	graphMu.Lock()
	i := slices.Index(c.nesting.waitsFor, other)
	c.nesting.waitsFor = slices.Delete(c.nesting.waitsFor, i, i+1)
	graphMu.Unlock()
	c.resume()
}

func (c *Call) reaches(target *Call, seen map[*Call]bool) bool {
	if c == target {
		return true
	}
	if c.nesting == nil || seen[c] {
		return false
	}
	seen[c] = true
	return slices.ContainsFunc(c.nesting.waitsFor, func(next *Call) bool { return next.reaches(target, seen) })
}
