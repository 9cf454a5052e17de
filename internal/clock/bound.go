package clock

// Reading the system's clock takes about 30 ns, and waits for all earlier cache misses. Most callers
// only need to know that a distant deadline has not come. The processor's counter is much cheaper,
// and although it does not tell the time, it can prove that little has passed since the last reading.
// If it has moved too far, or backwards, the clock is read.

import (
	"sync/atomic"
	"time"
)

// Margin is how far a Bound is ahead of the reading that it rests on. It is many times the half
// millisecond that the counter vouches for, so that counters that differ between cores do no harm.
const Margin = int64(16 * time.Millisecond)

type recentReading struct {
	window  uint64        // ticks that take under half a millisecond; 0 if the counter is not used
	counter atomic.Uint64 // read before now
	now     atomic.Int64  // it only grows, so it is never older than counter
}

// Estimates reports whether Bound is Margin ahead of a recent reading. Otherwise it is Now.
func (c *Clock) Estimates() bool { return c.recent.window != 0 }

// Bound returns a time that is not before the current reading.
func (c *Clock) Bound() int64 {
	r := &c.recent
	if r.window == 0 {
		return c.Now()
	}
	ticks := counter()
	if ticks-r.counter.Load() < r.window {
		return r.now.Load() + Margin
	}
	now := c.Now()
	if raise(&r.now, now) {
		r.counter.Store(ticks)
	}
	return now + Margin
}
