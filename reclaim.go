package ember

// A lowered limit is worked off in slices of time: the first in Configure, and the rest in the background.

import (
	"math"
	"sync"
	"time"
)

// sliceFor returns how long one slice of eviction may run, by Redis's formula.
func sliceFor(tenacity int) time.Duration {
	switch {
	case tenacity <= 10:
		return time.Duration(tenacity) * 50 * time.Microsecond
	case tenacity < 100:
		return time.Duration(float64(500*time.Microsecond) * math.Pow(1.15, float64(tenacity-10)))
	}
	return math.MaxInt64
}

// reclaimSlice evicts toward a lowered limit for one slice of time.
// It reports whether another slice would get further.
func (c *core) reclaimSlice() bool {
	const victimsPerCheck = 16
	start, slice := time.Now(), sliceFor(c.config.Load().tenacity)
	for {
		o := c.begin()
		over := c.budget.exceeds(o.cfg)
		if c.overage.observe(over); !over {
			return false
		}
		c.trimHistory()
		// Tables shrink first, or entries would be evicted to pay for empty buckets.
		if c.budget.bytes.Load() > o.cfg.maxMemory && c.resizeFor(slice-time.Since(start), o.cfg) {
			return true
		}
		o.reclaiming = true
		c.readClockIfNeeded(&o)
		h := c.takeHand(o.cfg)
		evicting := true
		for i := 0; i < victimsPerCheck && evicting && c.budget.exceeds(o.cfg); i++ {
			evicting = c.evictOne(h, &o)
			c.settle(&o)
		}
		h.mu.Unlock()
		c.finish(&o)
		if !evicting {
			return c.resizeFor(slice, o.cfg) // smaller tables are all that is left to gain
		}
		if time.Since(start) >= slice {
			return true
		}
	}
}

// overage times how long the cache is above a lowered limit.
type overage struct {
	mu    sync.Mutex
	since time.Time // zero while within the limit
	past  time.Duration
}

func (o *overage) observe(over bool) (current, total time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.since.IsZero() {
		current = time.Since(o.since)
	} else if over {
		o.since = time.Now()
	}
	if !over {
		o.since, o.past, current = time.Time{}, o.past+current, 0
	}
	return current, o.past + current
}
