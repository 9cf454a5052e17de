// Package clock tells time as nanoseconds since a clock was made.
package clock

import (
	"math"
	"sync/atomic"
	"time"
	"weak"
)

const (
	// Never is later than any reading or deadline.
	Never int64 = math.MaxInt64
	// Past is earlier than any reading or deadline.
	Past int64 = math.MinInt64

	// horizon bounds readings to 146 years either way, so that the difference of two cannot overflow.
	horizon = 1<<62 - 1
)

// A Clock reads the monotonic clock, a caller's function, or a copy of either that a timer refreshes.
type Clock struct {
	base    time.Time
	direct  bool
	source  func() time.Time
	coarse  bool
	cached  atomic.Int64
	stopped atomic.Bool
}

// New returns a Clock on source, or on the system's clock if source is nil.
// With a positive resolution, readings come from a copy refreshed that often.
func New(source func() time.Time, resolution time.Duration) *Clock {
	c := &Clock{source: source, coarse: resolution > 0}
	if source == nil {
		c.source, c.direct = time.Now, !c.coarse
	}
	c.base = c.source()
	if c.coarse {
		refreshEvery(weak.Make(c), resolution)
	}
	return c
}

// refreshEvery holds the Clock weakly, so that one dropped without Stop is collected.
func refreshEvery(ref weak.Pointer[Clock], resolution time.Duration) {
	time.AfterFunc(resolution, func() {
		if c := ref.Value(); c != nil && !c.stopped.Load() {
			c.cached.Store(c.Moment().now)
			refreshEvery(ref, resolution)
		}
	})
}

// Stop ends the refreshing of a coarse Clock.
func (c *Clock) Stop() { c.stopped.Store(true) }

// Now returns the current reading.
func (c *Clock) Now() int64 {
	switch {
	case c.direct:
		return int64(time.Since(c.base)) // half the cost of time.Now, which reads two clocks
	case c.coarse:
		return c.cached.Load()
	}
	return c.Moment().now
}

// A Moment pairs a reading with the wall-clock time, to convert between the two.
type Moment struct {
	wall time.Time
	now  int64
}

// Moment returns the present Moment. It is exact on a coarse Clock too.
func (c *Clock) Moment() Moment {
	wall := c.source()
	return Moment{wall, min(max(int64(wall.Sub(c.base)), -horizon), horizon)}
}

// Reading returns what the Clock will read at t.
func (m Moment) Reading(t time.Time) int64 { return Add(m.now, t.Sub(m.wall)) }

// Time returns when the Clock will show reading, or the zero Time for Never.
func (m Moment) Time(reading int64) time.Time {
	if reading == Never {
		return time.Time{}
	}
	return m.wall.Add(Until(reading, m.now))
}

// Add returns reading+d, held strictly between Past and Never.
func Add(reading int64, d time.Duration) int64 {
	switch {
	case d > 0 && reading >= Never-int64(d):
		return Never - 1
	case d < 0 && reading <= Past-int64(d):
		return Past + 1
	}
	return reading + int64(d)
}

// Until returns deadline-now without overflow.
func Until(deadline, now int64) time.Duration {
	return time.Duration(Add(deadline, time.Duration(-now)))
}
