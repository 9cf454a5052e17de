// Package ticker runs background work on a timer that is armed only while there is work.
//
// Whoever makes work calls Wake afterwards. A run clears the wanted flag before it looks for work,
// so either it sees that work or the flag is set again. At most one run is in progress.
package ticker

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Ticker must be given its function with Init, and a period, before it is woken.
type Ticker struct {
	wanted atomic.Bool

	mu       sync.Mutex // guards the rest
	ended    sync.Cond
	fire     func()
	timer    *time.Timer
	period   time.Duration
	nextTick time.Time
	running  bool
	busy     bool // the last tick left work
	urgent   bool // WakeNow was called during the run
	stopped  bool
}

// A Run is one turn of background work. The work fills in Busy and Again.
type Run struct {
	Period time.Duration
	Tick   bool          // a period has passed since the last tick; otherwise the run is an extra one
	Busy   bool          // the next tick has work to do
	Again  time.Duration // how soon another run is wanted; at Period, none but the next tick
}

// Init sets what the timer calls, which should call Do. The timer keeps fire alive, but not t.
func (t *Ticker) Init(fire func()) { t.fire, t.ended.L = fire, &t.mu }

// SetPeriod sets the time between ticks.
func (t *Ticker) SetPeriod(period time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.period = period
}

// Awake reports whether a run is to follow.
func (t *Ticker) Awake() bool { return t.wanted.Load() }

// Wake makes sure that a tick follows.
func (t *Ticker) Wake() {
	if !t.wanted.Load() {
		t.wakeSlow()
	}
}

func (t *Ticker) wakeSlow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.wanted.Swap(true) && !t.running {
		t.arm(t.period)
	}
}

// WakeNow makes a run follow at once.
func (t *Ticker) WakeNow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wanted.Store(true)
	t.urgent = true
	if !t.running {
		t.arm(0)
	}
}

func (t *Ticker) arm(delay time.Duration) {
	switch {
	case t.stopped:
	case t.timer == nil:
		t.timer = time.AfterFunc(delay, t.fire)
	default:
		t.timer.Reset(delay)
	}
}

// Stop prevents all further runs.
func (t *Ticker) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	if t.timer != nil {
		t.timer.Stop()
	}
}

// Pause waits for the run in progress, and lets no other start until resume is called.
func (t *Ticker) Pause() (resume func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.running {
		t.ended.Wait()
	}
	t.running = true
	run := &Run{Busy: t.busy}
	return func() { t.end(run) }
}

// Do calls work, unless a run is in progress, and then arms the timer as work asked.
// It does so also if work panics or ends the goroutine.
func (t *Ticker) Do(work func(*Run)) {
	if run, ok := t.begin(); ok {
		defer t.end(&run)
		work(&run)
	}
}

func (t *Ticker) begin() (run Run, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running || t.stopped {
		return run, false
	}
	now := time.Now()
	tick := !now.Before(t.nextTick) || t.nextTick.Sub(now) > t.period
	if tick {
		t.nextTick = now.Add(t.period)
		t.wanted.Store(false)
	}
	t.running, t.urgent = true, false
	return Run{Period: t.period, Tick: tick, Busy: tick || t.busy, Again: t.period}, true
}

func (t *Ticker) end(run *Run) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.busy = false, run.Busy
	t.ended.Broadcast()
	if t.urgent {
		run.Again = 0
	}
	if t.busy || run.Again < t.period || t.wanted.Load() {
		t.wanted.Store(true)
		t.arm(min(run.Again, time.Until(t.nextTick)))
	}
}
