// Package stripe spreads goroutines over copies of a structure, so that they seldom share a cache line.
package stripe

import (
	"sync/atomic"
	"unsafe"
)

// Hints is the number of values that Hint returns.
const Hints = 1 << hintBits

const hintBits = 6

// Hint returns a number below Hints that tends to stay the same for a goroutine and to differ
// between goroutines. It comes from the stack's address, and may change at any time.
func Hint() uint32 {
	var local byte
	return uint32(uintptr(unsafe.Pointer(&local))>>11) * 0x9e3779b1 >> (32 - hintBits)
}

// A Tally counts hits and misses from many goroutines.
type Tally [Hints / 4]struct {
	hits, misses atomic.Uint64
	_            [48]byte
}

// Count adds one hit or one miss.
func (t *Tally) Count(hit bool) {
	if cell := &t[Hint()%uint32(len(t))]; hit {
		cell.hits.Add(1)
	} else {
		cell.misses.Add(1)
	}
}

// Sum returns the totals.
func (t *Tally) Sum() (hits, misses uint64) {
	for i := range t {
		hits += t[i].hits.Load()
		misses += t[i].misses.Load()
	}
	return hits, misses
}
