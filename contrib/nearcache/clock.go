package nearcache

import "time"

// An instant is a reading of the monotonic clock, as the time since origin.
type instant = time.Duration

// forever caps durations, so that a few of them can be added to an instant without overflow.
const forever = 50 * 365 * 24 * time.Hour

var origin = time.Now()

// now reads one clock, where time.Now reads two.
func now() instant { return time.Since(origin) }

// millis rounds up, since to the scripts 0 means no TTL.
func millis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}
