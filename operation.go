package ember

import "github.com/ember/ember/internal/clock"

// An operation collects what one call gains and owes while it holds locks.
type operation struct {
	cfg       *config
	now       int64 // clock.Past until read, and then nothing looks expired
	credit    room  // reserved from the budget, and not used by any entry
	replacing *entry
	// deleteLazily says whether this call's own deletions are a lazy path.
	deleteLazily bool
	unobserved   bool   // it does not count as a use
	reclaiming   bool   // it works off a lowered limit
	first        notice // most calls have at most one notice, and allocate nothing for it
	more         []notice
}

func (c *core) begin() operation {
	cfg := c.config.Load()
	return operation{cfg: cfg, now: clock.Past, deleteLazily: cfg.lazyFree.UserDel}
}

func (c *core) readClock(o *operation) int64 {
	if o.now == clock.Past {
		o.now = c.clock.Now()
	}
	return o.now
}

// readClockIfNeeded prepares o to judge entries that it has not seen yet.
func (c *core) readClockIfNeeded(o *operation) {
	if c.expiring.Load() || o.cfg.format == frequencyField {
		c.readClock(o)
	}
}

// settle returns o's credit to the budget.
func (c *core) settle(o *operation) {
	c.budget.release(o.credit)
	o.credit = room{}
}

// finish ends o, after its locks are released.
func (c *core) finish(o *operation) {
	c.settle(o)
	if o.first.entry != nil {
		c.deliver(o)
	}
}
