package ember

import (
	"fmt"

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
