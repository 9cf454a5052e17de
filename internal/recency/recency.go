// Package recency is the clock that stamps entries when they are used.
//
// It ticks as the cache turns over, because a process can replace all its entries in milliseconds,
// and once a second while there are uses but no turnover. A short list of checkpoints, which thins
// out with age, translates ticks to times.
package recency

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const maxCheckpoints = 64

// A Pattern describes the entries that another use in the present tick would not change: those
// whose field, less Base and the bits of the tick in Stamp, has no bit of Mask.
type Pattern struct{ Mask, Base, Stamp uint32 }

// A Clock is safe for concurrent use. Its lock is a leaf.
type Clock struct {
	_            [64]byte
	current      atomic.Uint64 // the pattern's mask above its value at this tick
	tick         atomic.Uint64
	secondOpen   atomic.Bool // the present second has a checkpoint
	secondOpenAt atomic.Int64
	_            [64]byte
	inserts      atomic.Int64 // since the last tick

	mu          sync.Mutex // guards the rest, and orders the stores to current and tick
	pattern     Pattern
	checkpoints []checkpoint
}

// A checkpoint says that the clock showed tick at a time.
type checkpoint struct {
	tick uint64
	time int64
}

// Tick returns the present tick.
func (c *Clock) Tick() uint64 { return c.tick.Load() }

// Now returns the low bits of the present tick.
func (c *Clock) Now() uint32 { return uint32(c.tick.Load()) }

// IsCurrent reports whether field fits the pattern.
func (c *Clock) IsCurrent(field uint32) bool {
	current := c.current.Load()
	return (field-uint32(current))&uint32(current>>32) == 0
}

// SetPattern changes the pattern, and ticks.
func (c *Clock) SetPattern(p Pattern) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pattern = p
	c.advance(1)
}

// Advance moves the clock on by some ticks.
func (c *Clock) Advance(ticks uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(ticks)
}

func (c *Clock) advance(ticks uint64) {
	tick, p := uint32(c.tick.Add(ticks)), c.pattern
	c.current.Store(uint64(p.Mask)<<32 | uint64(p.Base|tick&p.Stamp))
}

// CountInserts ticks once for every tickLength inserts.
func (c *Clock) CountInserts(inserts, tickLength int) {
	if counted := c.inserts.Add(int64(inserts)); counted >= int64(tickLength) {
		c.inserts.Store(counted % int64(tickLength))
		c.Advance(1)
	}
}

// SecondOpen reports whether the present second has a checkpoint. If not, call OpenSecond before stamping an entry.
func (c *Clock) SecondOpen() bool { return c.secondOpen.Load() }

// OpenSecond records that the present tick is in use at that time.
func (c *Clock) OpenSecond(now int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.openSecond(now)
}

// EndSecond closes the open second if it is over, and reports whether none is open now. It then ticks,
// if told to. With renew, a second in which the clock has ticked anyway is followed by another at once,
// so that a busy cache stays independent of timing.
func (c *Clock) EndSecond(now int64, tick, renew bool) bool {
	if !c.secondOpen.Load() {
		return true
	}
	if elapsed := now - c.secondOpenAt.Load(); elapsed >= 0 && elapsed < int64(time.Second) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if renew && c.checkpoints[len(c.checkpoints)-1].tick != c.tick.Load() {
		c.openSecond(now)
		return false
	}
	c.secondOpen.Store(false)
	if tick {
		c.advance(1)
	}
	return true
}

func (c *Clock) openSecond(now int64) {
	c.secondOpenAt.Store(now)
	defer c.secondOpen.Store(true)
	tick, points := c.tick.Load(), c.checkpoints
	if len(points) > 0 && points[len(points)-1].tick == tick {
		return
	}
	if len(points) == maxCheckpoints {
		// Drop the checkpoint whose loss blurs idle times least, relative to their length.
		blur := func(i int) float64 {
			return float64(points[i+1].time-points[i-1].time) / (float64(now-points[i+1].time) + 1)
		}
		least := 1
		for i := 2; i < maxCheckpoints-1; i++ {
			if blur(i) < blur(least) {
				least = i
			}
		}
		points = slices.Delete(points, least, least+1)
	}
	c.checkpoints = append(points, checkpoint{tick, now})
}

// TimeSince returns about how long ago the clock showed age ticks less.
func (c *Clock) TimeSince(age uint64, now int64) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.checkpoints) == 0 {
		return 0
	}
	tick := c.tick.Load()
	tick -= min(age, tick)
	after, _ := slices.BinarySearchFunc(c.checkpoints, tick, func(p checkpoint, tick uint64) int {
		if p.tick <= tick {
			return -1
		}
		return 1
	})
	return time.Duration(max(now-c.checkpoints[max(after-1, 0)].time, 0))
}
