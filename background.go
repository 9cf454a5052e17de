package ember

// Background work runs on one ticker: active expiry, resizing, the LRU clock's seconds, forgetting
// failed loads, compaction off the heap, and eviction toward a lowered limit. The ticker is armed only while there is work,
// and holds the cache weakly, so an idle cache costs no CPU and a dropped one is collected.

import (
	"runtime/debug"
	"weak"

	"github.com/ember/ember/internal/ticker"
)

func (c *core) initTicker() {
	ref := weak.Make(c)
	c.ticker.Init(func() {
		if c := ref.Value(); c != nil {
			c.ticker.Do(c.runBackground)
		}
	})
}

func (c *core) runBackground(run *ticker.Run) {
	cfg := c.config.Load()
	defer func() { // the caller's clock may panic
		if problem := recover(); problem != nil {
			cfg.log().Error("ember: background work panicked", "panic", problem, "stack", string(debug.Stack()))
		}
	}()

	tuning := tuningFor(cfg.effort)
	expires := c.expiring.Load() && !cfg.passiveExpiry
	if run.Tick {
		c.joinGuard()
		timedKeysLeft := expires && c.runSlowCycle(tuning, run.Period)
		resizing := c.resizeOnTick(cfg)
		secondOpen := cfg.clock == nil && !c.endSecond(c.clock.Now(), cfg)
		failuresLeft := c.forgetOldFailures(run.Period / 10)
		gapsLeft := c.compactFor(run.Period / 10)
		run.Busy = gapsLeft || timedKeysLeft || resizing || secondOpen || failuresLeft || c.budget.Exceeded()
	} else if expires && c.cycle.wantsFastCycle(tuning) {
		c.runExpiryCycle(tuning, tuning.fastBudget)
	}

	if c.reclaimSlice() {
		run.Again = 0
	} else if expires && c.cycle.wantsFastCycle(tuning) {
		run.Again = 2 * tuning.fastBudget
	}
}

// resizeOnTick fits the tables and the history to the cache, and reports whether any work is left.
func (c *core) resizeOnTick(cfg *config) bool {
	if cfg.seeded && cfg.clock != nil {
		return false // a simulation leaves this to its writes, so that nothing depends on real time
	}
	resizing := c.snapshots.Load() > 0 || c.resizeFor(backgroundBudget, cfg)
	c.trimHistory()
	c.budget.EndGathering()
	return resizing
}
