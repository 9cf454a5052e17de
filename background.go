package ember

// Background work runs on one timer: active expiry, resizing, the recency clock's seconds, and
// eviction toward a lowered limit. The timer is armed only while there is work, and holds the
// cache weakly, so an idle cache costs no CPU and a dropped one is collected.
//
// Whoever makes work calls wake afterwards. A run clears the wanted flag before it looks for work,
// so either it sees that work or the flag is set again.

import (
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

type background struct {
	wanted atomic.Bool

	mu      sync.Mutex // guards the fields below; nextTick and busy belong to the run in progress
	ended   sync.Cond
	run     func()
	timer   *time.Timer
	period  time.Duration
	running bool
	urgent  bool // wakeNow was called during the run
	stopped bool

	nextTick time.Time
	busy     bool // the last tick left work
}

func (c *core) initBackground() {
	ref := weak.Make(c)
	c.background.ended.L = &c.background.mu
	c.background.run = func() {
		if c := ref.Value(); c != nil {
			c.runBackground()
		}
	}
}

// wake makes sure that a tick follows.
func (b *background) wake() {
	if !b.wanted.Load() {
		b.wakeSlow()
	}
}

func (b *background) wakeSlow() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.wanted.Swap(true) && !b.running {
		b.arm(b.period)
	}
}

// wakeNow makes a run follow at once.
func (b *background) wakeNow() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wanted.Store(true)
	if b.urgent = true; !b.running {
		b.arm(0)
	}
}

func (b *background) setHz(hz int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.period = time.Second / time.Duration(hz)
}

func (b *background) arm(delay time.Duration) {
	switch {
	case b.stopped:
	case b.timer == nil:
		b.timer = time.AfterFunc(delay, b.run)
	default:
		b.timer.Reset(delay)
	}
}

func (b *background) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped = true; b.timer != nil {
		b.timer.Stop()
	}
}

// wait returns when no run is in progress.
func (b *background) wait() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.running {
		b.ended.Wait()
	}
}

// start begins a run unless one is in progress, and reports whether a tick is due.
func (b *background) start() (period time.Duration, due, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running || b.stopped {
		return 0, false, false
	}
	now := time.Now()
	if due = !now.Before(b.nextTick) || b.nextTick.Sub(now) > b.period; due {
		b.nextTick = now.Add(b.period)
		b.wanted.Store(false)
	}
	b.running, b.urgent = true, false
	return b.period, due, true
}

// end finishes a run, and arms the timer for the next tick or after soon, whichever comes first.
func (b *background) end(soon time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running = false
	b.ended.Broadcast()
	if b.urgent {
		soon = 0
	}
	if b.busy || soon < b.period || b.wanted.Load() {
		b.wanted.Store(true)
		b.arm(min(soon, time.Until(b.nextTick)))
	}
}

func (c *core) runBackground() {
	b := &c.background
	period, due, ok := b.start()
	if !ok {
		return
	}
	cfg, soon := c.config.Load(), period
	defer func() { // also if the caller's clock panics or its listener calls runtime.Goexit
		if problem := recover(); problem != nil {
			cfg.log().Error("ember: background work panicked", "panic", problem, "stack", string(debug.Stack()))
		}
		b.end(soon)
	}()

	tuning := tuningFor(cfg.effort)
	expires := c.expiring.Load() && !cfg.passiveExpiry
	if due {
		b.busy = true
		c.cycle.allowance = period * tuning.cpuPercent / 100
		timedKeysLeft := expires && c.runExpiryCycle(tuning, c.cycle.allowance)
		// A simulation leaves resizing to its writes, so that nothing depends on real time.
		simulated := cfg.seeded && cfg.clock != nil
		resizing := !simulated && (c.snapshots.Load() > 0 || c.resizeFor(backgroundBudget, cfg))
		if !simulated {
			c.trimHistory()
		}
		secondOpen := cfg.clock == nil && !c.endSecond(c.clock.Now())
		if wanted := c.budget.wanted.Load(); !simulated && wanted <= cfg.maxMemory-c.budget.bytes.Load() {
			c.budget.wanted.CompareAndSwap(wanted, 0) // the room is there, and nobody claimed it
		}
		b.busy = timedKeysLeft || resizing || secondOpen || c.budget.exceeds(cfg)
	} else if expires && c.cycle.wantsFastCycle(tuning) {
		c.runExpiryCycle(tuning, tuning.fastBudget)
	}

	if c.reclaimSlice() {
		soon = 0
	} else if expires && c.cycle.wantsFastCycle(tuning) {
		soon = 2 * tuning.fastBudget
	}
}
