package loading

// A worker serves many callers, so it takes each one's profiler labels for the time of the call.

import (
	"context"
	"runtime/pprof"
)

// keepLabels copies the labels of c's parent, which may not be in use any more when a worker needs them.
func (c *Call) keepLabels() {
	pprof.ForLabels(c.parent, func(string, string) bool {
		c.labelled = true
		return false
	})
	if c.labelled {
		c.parent = pprof.WithLabels(c.parent, pprof.Labels())
	}
}

func (c *Call) labelGoroutine() {
	if c.labelled {
		pprof.SetGoroutineLabels(c.parent)
	} else {
		pprof.SetGoroutineLabels(context.Background())
	}
}
