package ember

// The recency clock stamps entries under every policy but LFU. It ticks as the cache turns over,
// because a process can replace all its entries in milliseconds, and once a second while there are
// uses but no turnover. Adaptive counts age in inserts, so for it the seconds stop at the first eviction.
//
// A short list of marks, which thins out with age, translates ticks to times for Inspect.

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/adaptive"
)

const (
	adaptiveStampMask = 1<<adaptive.StampBits - 1
	ticksPerTurnover  = 256
	maxUncounted      = 64 // inserts that a hand may keep to itself
	maxMarks          = 64
)

type recency struct {
	_ cacheLinePad
	// current holds a mask above a value. A use of an entry would change nothing if its meta,
	// less that value, has no bit of the mask.
	current  atomic.Uint64
	tick     atomic.Uint64
	marked   atomic.Bool // the present second has a mark
	markedAt atomic.Int64
	evicting atomic.Bool
	_        cacheLinePad
	inserts  atomic.Int64 // since the last tick

	mu    sync.Mutex // guards marks, and orders the stores to current and tick
	marks []mark
}

// A mark says that the clock showed tick at a time.
type mark struct {
	tick uint64
	time int64
}

func (r *recency) now() uint32 { return uint32(r.tick.Load()) }

func (r *recency) isCurrent(meta uint32) bool {
	current := r.current.Load()
	return (meta-uint32(current))&uint32(current>>32) == 0
}

func (c *core) advanceTick() {
	r := &c.recency
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(c.config.Load())
}

func (r *recency) advance(cfg *config) {
	tick := uint32(r.tick.Add(1))
	var mask, value uint32
	switch {
	case cfg.policy.ignoresReads(): // every entry is current
	case cfg.format == frequencyField || cfg.clock != nil:
		mask, value = formatMask, formatMask // none is, since no format has that number: each use reads the time
	case cfg.policy == Adaptive:
		mask, value = formatMask|adaptiveStampMask&^adaptive.Rest, uint32(cfg.format)|tick&adaptiveStampMask
	default:
		mask, value = formatMask|fieldMask, uint32(cfg.format)|tick&fieldMask
	}
	r.current.Store(uint64(mask)<<32 | uint64(value))
}

// countInserts advances the clock by the share of h's new keys. Hands count in batches, to spare the shared counter.
func (c *core) countInserts(h *hand, cfg *config) {
	if counted := c.recency.inserts.Add(int64(h.inserts)); counted >= int64(h.tickLength) {
		c.recency.inserts.Store(counted % int64(h.tickLength))
		c.advanceTick()
	}
	h.inserts = 0
	c.followSize(h, cfg)
}

// keepTime must be called, outside locks, before an entry is stamped.
func (c *core) keepTime(cfg *config) {
	if !c.recency.marked.Load() || cfg.clock != nil {
		c.keepTimeSlow(cfg)
	}
}

func (c *core) keepTimeSlow(cfg *config) {
	r, now := &c.recency, c.clock.Now()
	// A caller's clock can jump, so it is followed here and not by the background timer.
	if cfg.clock != nil && !c.endSecond(now) {
		return
	}
	r.mu.Lock()
	r.mark(now)
	r.mu.Unlock()
	if cfg.clock == nil {
		c.background.wake()
	}
}

// endSecond closes the marked second if it is over, and reports whether none is open now.
func (c *core) endSecond(now int64) bool {
	r := &c.recency
	if !r.marked.Load() {
		return true
	}
	if elapsed := now - r.markedAt.Load(); elapsed >= 0 && elapsed < int64(time.Second) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	cfg := c.config.Load()
	if turnedOver := r.marks[len(r.marks)-1].tick != r.tick.Load(); turnedOver && cfg.clock == nil {
		r.mark(now) // no extra tick is needed yet, and a busy cache stays independent of timing
		return false
	}
	r.marked.Store(false)
	if cfg.policy != Adaptive || !r.evicting.Load() {
		r.advance(cfg)
	}
	return true
}

func (r *recency) mark(now int64) {
	r.markedAt.Store(now)
	defer r.marked.Store(true)
	tick := r.tick.Load()
	if len(r.marks) > 0 && r.marks[len(r.marks)-1].tick == tick {
		return
	}
	if len(r.marks) == maxMarks {
		// Drop the mark whose loss blurs idle times least, relative to their length.
		blur := func(i int) float64 {
			return float64(r.marks[i+1].time-r.marks[i-1].time) / (float64(now-r.marks[i+1].time) + 1)
		}
		least := 1
		for i := 2; i < maxMarks-1; i++ {
			if blur(i) < blur(least) {
				least = i
			}
		}
		r.marks = slices.Delete(r.marks, least, least+1)
	}
	r.marks = append(r.marks, mark{tick, now})
}

// timeSince returns about how long ago the clock showed age ticks less.
func (r *recency) timeSince(age uint64, now int64) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.marks) == 0 {
		return 0
	}
	tick := r.tick.Load()
	tick -= min(age, tick)
	after, _ := slices.BinarySearchFunc(r.marks, tick, func(m mark, tick uint64) int {
		if m.tick <= tick {
			return -1
		}
		return 1
	})
	return time.Duration(max(now-r.marks[max(after-1, 0)].time, 0))
}
