// Package clock tells time as nanoseconds since a clock was made.
//
// A reading is steady: it follows the monotonic clock, counts the machine's sleep where the system
// reports that, and ignores steps of the wall clock. The skew is how far the wall clock has moved
// beyond it, so a wall reading is a reading plus the skew.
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

	// wallInterval is how often a busy clock looks at the wall clock, which doubles the cost of a reading.
	// Going to sleep and waking take longer than this on the monotonic clock, so the first reading afterwards looks.
	wallInterval = int64(time.Millisecond)
	// skewNoise is more than the usual time between the two readings of time.Now.
	skewNoise = int64(20 * time.Microsecond)
)

// A Clock reads the system's clocks, a caller's function, or a copy of either that a timer refreshes.
type Clock struct {
	recent recentReading // see bound.go

	base   time.Time
	source func() time.Time
	direct bool // readings come straight from the system
	coarse bool

	sleep     func() int64 // the machine's total sleep; nil for a caller's function
	baseSleep int64

	wallReadAt atomic.Int64 // the monotonic time of the last look at the wall clock
	offset     atomic.Int64 // how far the wall clock has moved beyond the monotonic one
	slept      atomic.Int64 // the part of offset that was sleep
	cached     atomic.Int64 // the reading of a coarse Clock
	stopped    atomic.Bool
}

// New returns a Clock on source, or on the system's clock if source is nil.
// With a positive resolution, readings come from a copy refreshed that often.
func New(source func() time.Time, resolution time.Duration) *Clock {
	c := &Clock{source: source, coarse: resolution > 0}
	if source == nil {
		c.source, c.direct = time.Now, !c.coarse
		c.sleep, c.baseSleep = systemSleep, systemSleep()
	}
	c.base = c.source()
	if c.direct && !Simulated(c.base) {
		c.recent.window = counterWindow()
	}
	if c.coarse {
		refreshEvery(weak.Make(c), resolution)
	}
	return c
}

// Simulated reports whether now, a result of time.Now, comes from a testing/synctest bubble,
// where times have no monotonic reading.
func Simulated(now time.Time) bool {
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading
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
	if c.coarse {
		return c.cached.Load()
	}
	if c.direct {
		monotonic := int64(time.Since(c.base))
		if uint64(monotonic-c.wallReadAt.Load()) < uint64(wallInterval) {
			return monotonic + c.slept.Load()
		}
	}
	return c.Moment().now
}

// Skew returns how far the wall clock had moved beyond the steady one at the last reading.
func (c *Clock) Skew() time.Duration {
	offset := c.offset.Load() // before slept, which is stored first, so that a sleep is never counted twice
	return time.Duration(offset - c.slept.Load())
}

// A Moment pairs a reading with the wall-clock time, to convert between the two.
type Moment struct {
	wall time.Time
	now  int64
	skew time.Duration
}

// Moment returns the present Moment. It is exact on a coarse Clock too.
func (c *Clock) Moment() Moment {
	wall, monotonic, offset := c.read()
	if known := c.offset.Load(); offset < known-skewNoise || offset > known+skewNoise {
		// Being preempted inside time.Now looks like a step back, so a second look must confirm it.
		if wall2, monotonic2, offset2 := c.read(); offset2 > offset {
			wall, monotonic, offset = wall2, monotonic2, offset2
		}
		c.countSleep()
		c.offset.Store(offset)
	}
	if c.direct {
		c.wallReadAt.Store(monotonic)
	}
	return Moment{wall, monotonic + c.slept.Load(), c.Skew()}
}

func (c *Clock) read() (wall time.Time, monotonic, offset int64) {
	wall = c.source()
	monotonic = clamp(wall.Sub(c.base))
	return wall, monotonic, clamp(wall.Round(0).Sub(c.base)) - monotonic
}

func clamp(d time.Duration) int64 { return min(max(int64(d), -horizon), horizon) }

// countSleep asks the system whether a jump of the wall clock was sleep.
func (c *Clock) countSleep() {
	if c.sleep == nil {
		return
	}
	if slept := c.sleep() - c.baseSleep; slept > c.slept.Load()+wallInterval {
		raise(&c.slept, slept)
	}
}

// raise stores value in word unless that holds more, and reports whether it did.
func raise(word *atomic.Int64, value int64) bool {
	for {
		old := word.Load()
		if value < old {
			return false
		}
		if word.CompareAndSwap(old, value) {
			return true
		}
	}
}

// Reading returns what the Clock will read at t, if the wall clock is not stepped meanwhile.
func (m Moment) Reading(t time.Time) int64 { return Add(m.now, t.Round(0).Sub(m.wall)) }

// WallReading returns the reading plus the skew at t, however the wall clock is stepped meanwhile.
func (m Moment) WallReading(t time.Time) int64 { return Add(m.Reading(t), m.skew) }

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
