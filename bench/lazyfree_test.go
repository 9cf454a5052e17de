package main

import (
	"runtime"
	"testing"
	"time"

	"github.com/ember/ember"
)

// A resource takes a while to release.
type resource struct {
	effort  int
	release time.Duration
}

func (r *resource) FreeEffort() int { return r.effort }

func BenchmarkUnlink(b *testing.B) {
	const pause = 100 * time.Millisecond
	for _, value := range []struct {
		name string
		resource
	}{{"tiny", resource{effort: 1}}, {"100ms", resource{effort: 1e6, release: pause}}} {
		b.Run(value.name, func(b *testing.B) {
			c := must(ember.New[int, *resource](ember.WithOnRemove(func(_ int, r *resource, _ ember.Cause) { time.Sleep(r.release) })))
			defer c.Close()
			timeOnly(b, func() {
				time.Sleep(pause) // lets the last release end, and leaves the processor as cold for either value
				check(c.Set(0, &value.resource))
			}, func() { c.Unlink(0) })
		})
	}
}

// BenchmarkClearAsync has a listener, so that each cleared entry needs a visit.
func BenchmarkClearAsync(b *testing.B) {
	for _, n := range []int{100, 5e6} {
		b.Run(countText(n), func(b *testing.B) {
			c := newFilled(1)
			timeOnly(b, func() {
				check(c.Close())
				c = newFilled(n, ember.WithOnRemove(func(int, int, ember.Cause) {}))
				runtime.GC()
			}, func() { c.ClearAsync() })
			check(c.Close())
		})
	}
}
