// Package sizeof measures the heap that a Go value keeps alive.
//
// A type is compiled once into a plan (plan.go): the offsets at which its values refer to other
// memory. A walk (walk.go) follows the plans and charges each object what the allocator hands out
// for it (alloc.go, maps.go). It stays out of what is shared or guarded by a lock (rules.go).
// The simplest values need no walk (shallow.go). All unsafe code is in layout.go.
package sizeof

import (
	"errors"
	"fmt"
	"reflect"
)

// ErrUnmeasurable means that a value cannot be measured safely.
var ErrUnmeasurable = errors.New("ember: cannot measure the value")

// A Sizer measures values of type T. It is safe for concurrent use.
type Sizer[T any] struct{ plan *plan }

// For returns the Sizer of T.
func For[T any]() *Sizer[T] { return &Sizer[T]{planFor(reflect.TypeFor[T]())} }

// Fixed reports whether Heap is zero for every value of T.
func (s *Sizer[T]) Fixed() bool { return s.plan.flat() }

// Heap returns the bytes reachable from *v, without *v itself.
//
// A value with a CacheSize() int64 method, at any depth, is asked and not walked: the result
// stands for all that the value refers to. A panic in that method reaches the caller.
func (s *Sizer[T]) Heap(v *T) (int64, error) {
	if bytes, ok := s.plan.shallow(addressOf(v)); ok {
		return bytes, nil
	}
	return s.plan.walk(addressOf(v))
}

// Effort returns about how many allocations *v refers to, or some number above limit if there are
// more than that. It iterates no map, reads nothing beside a lock and calls no method.
func (s *Sizer[T]) Effort(v *T, limit int) int {
	t := tally{limit: limit}
	t.scan(s.plan, addressOf(v), 0)
	return t.count
}

// A refusal is why a walk stopped. Its path grows as the walk unwinds.
type refusal struct{ path, reason string }

// within returns r, which may be nil, with its path extended toward the root.
func (r *refusal) within(path string) *refusal {
	if r != nil {
		r.path = path + r.path
	}
	return r
}

func (r *refusal) asError(root reflect.Type) error {
	return fmt.Errorf("%w: (%v)%s %s; use WithSizer, pass Size with the write, or give the type a CacheSize() int64 method",
		ErrUnmeasurable, root, r.path, r.reason)
}
