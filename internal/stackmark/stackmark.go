// Package stackmark lets a goroutine find out on whose behalf it runs.
//
// Go has no goroutine identity, but a goroutine can read its own stack. Call spells a mark in binary,
// with one stack frame for each digit, and Marks reads the digits back. Marking costs a few
// nanoseconds and shares no memory between goroutines; reading costs microseconds.
package stackmark

import (
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"
)

// A Mark is a number above zero. Its highest set bit is not spelled, since it ends the digits.
type Mark uint64

var last atomic.Uint64

// New returns a Mark that differs from all others.
func New() Mark { return Mark(last.Add(1)) }

// Call calls f with m on the stack.
func Call(m Mark, f func()) {
	switch {
	case m == 1:
		end(f)
	case m&1 == 0:
		zero(m>>1, f)
	default:
		one(m>>1, f)
	}
}

//go:noinline
func zero(rest Mark, f func()) { Call(rest, f) }

//go:noinline
func one(rest Mark, f func()) { Call(rest, f) }

//go:noinline
func end(f func()) { f() }

// Marks returns the marks on the calling goroutine's stack, the innermost first.
func Marks() (marks []Mark) {
	callers := make([]uintptr, 64)
	for runtime.Callers(0, callers) == len(callers) {
		callers = make([]uintptr, 2*len(callers))
	}
	// Frames are told apart by name: with a profile, the compiler inlines other functions into these.
	digits, ending := []string{nameOf(zero), nameOf(one)}, nameOf(end)
	for frames, more := runtime.CallersFrames(callers), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.Function == ending {
			marks = append(marks, 1)
		} else if digit := slices.Index(digits, frame.Function); digit >= 0 && len(marks) > 0 {
			marks[len(marks)-1] = marks[len(marks)-1]<<1 | Mark(digit)
		}
	}
	return marks
}

func nameOf(function any) string {
	return runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
}
