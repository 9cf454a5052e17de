// Package prefetch asks the processor for memory that is about to be used.
//
// Unlike a load, such a request holds up nothing that follows it, and cannot fault. So it may name memory
// that has been unmapped, or that belongs to someone else. Where there is no assembly for it, it does nothing.
package prefetch

import "unsafe"

const lineBytes = 64

// Line asks for the cache line at p.
func Line(p unsafe.Pointer) { lines(uintptr(p), 1) }

// Bytes asks for the cache lines of n bytes from p on.
func Bytes(p unsafe.Pointer, n int) { Around(p, 0, n) }

// Around is Bytes for n bytes that start some bytes before p.
func Around(p unsafe.Pointer, before uintptr, n int) {
	start := uintptr(p) - before
	lines(start, int((start%lineBytes+uintptr(n)+lineBytes-1)/lineBytes))
}
