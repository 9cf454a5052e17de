package ember

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/ember/ember/internal/stripe"
)

// Configure changes options on a live cache, like Redis's CONFIG SET: all of them, or with an
// error none. New times apply to later writes.
//
// A lowered limit is worked off in slices (see [WithEvictionTenacity]), the first of them before
// Configure returns; meanwhile no write adds to the usage.
//
// Two changes walk the whole cache. Giving a byte budget to a cache that had none measures the
// stored values, so nobody may be modifying one at that moment. Combining a byte budget with a
// volatile policy or [NoEviction] sets aside room for a deadline in each entry, so that
// [Cache.Expire] works when the cache is full; the old policy may evict for that.
func (c *Cache[K, V]) Configure(opts ...Option) error {
	if err := c.reconfigure(opts); err != nil {
		return err
	}
	c.reclaimSlice()
	c.background.wakeNow()
	return nil
}

func (c *Cache[K, V]) reconfigure(opts []Option) error {
	var walked *entryShape
	defer func() { c.endReshaping(walked) }()
	for {
		old := c.config.Load()
		cfg := *old
		if old.closed {
			return ErrClosed
		}
		if err := cfg.apply(opts, true); err != nil {
			return err
		}
		needed := c.shapeFor(&cfg)
		if c.shapeFor(old).covers(needed) || walked != nil && walked == old.reshaping && walked.covers(needed) {
			if c.install(old, cfg) {
				return nil
			}
		} else if shape := c.beginReshaping(old, needed); shape != nil {
			walked = shape
			if err := c.reshapeStored(*walked); err != nil {
				return fmt.Errorf("ember: WithMaxMemory: %w", err)
			}
		}
	}
}

// install makes cfg the configuration, if old still is.
func (c *Cache[K, V]) install(old *config, cfg config) bool {
	c.deriveShape(&cfg)
	cfg.format = cfg.policy.format()
	switched := old != nil && old.format != cfg.format
	if switched {
		cfg.inherited = c.inheritedField(&cfg)
	}
	if !c.config.CompareAndSwap(old, &cfg) {
		return false
	}
	if cfg.stats && c.tally.Load() == nil {
		c.tally.CompareAndSwap(nil, new(stripe.Tally))
	}
	c.background.setHz(cfg.hz)
	c.advanceTick()
	if switched {
		c.dropHistory()
	}
	c.budget.wanted.Store(0)
	c.budget.bytesWhenLowered.Store(c.budget.bytes.Load())
	return true
}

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
