package nearcache

import (
	"time"

	"github.com/ember/ember/internal/clock"
)

// An instant is a reading of a steady clock, which counts the machine's sleep where the system reports it.
type instant = time.Duration

// forever caps durations, so that a few of them can be added to an instant without overflow.
const forever = 50 * 365 * 24 * time.Hour

var steadyClock = clock.New(nil, 0)

func now() instant { return instant(steadyClock.Now()) }

// soon returns an instant that is not before now, and is cheaper to get.
func soon() instant { return instant(steadyClock.Bound()) }

// millis rounds up, since to the scripts 0 means no TTL.
func millis(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}
