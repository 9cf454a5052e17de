package ember

// Refresh-ahead. A loading call that finds a stale value returns it and starts a background load.
// It first moves the entry's next attempt a little ahead, which both elects it among the readers
// and spaces out the attempts on a source that is failing.

import (
	"context"
	"errors"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
)

const (
	// maxRefreshes bounds the background loads of one cache. Beyond it stale values are just served.
	maxRefreshes = 32

	// Attempts are this share of WithRefreshAfter apart, or this long if that is less.
	attemptShare  = 10
	maxAttemptGap = time.Second
)

// claimRefresh reports whether e is stale and this caller should refresh it.
func (c *core) claimRefresh(e *entry.Entry, now int64) bool {
	next := e.NextAttempt()
	cfg, due, failures := c.config.Load(), next.Due(), next.Failures()
	if failures > 0 && cfg.retryDelay == 0 { // the delay has been turned off since
		due, failures = clock.Past, 0
	}
	if now < max(e.StaleAt(), due) || c.loads.refreshing.Load() >= maxRefreshes || c.loads.group.Full() {
		return false
	}
	gap := maxAttemptGap
	if after := cfg.refreshAfter; after > 0 {
		gap = min(gap, after/attemptShare)
	}
	claimed := false
	c.withStored(e, func(e *entry.Entry) {
		claimed = e.MoveAttempt(next, entry.NewAttempt(clock.Add(now, gap), failures))
	})
	return claimed
}

// refresh starts a background load for those of the stale entries that are still current and not being loaded.
func (c *core) refresh(ctx context.Context, loader any, opts []SetOption, stale []*entry.Entry) {
	r := request{loader: loader}
	if err := c.prepareLoad(ctx, &r, opts); err != nil {
		c.config.Load().log().Warn("ember: a refresh could not start", "error", err)
		return
	}
	r.onCaller = false
	l := c.newLoad(ctx, &r, len(stale)) // its first waiter never leaves, so it is never abandoned
	l.background = true
	l.refreshing.Store(true)
	if c.loads.refreshing.Add(1) <= maxRefreshes {
		for _, e := range stale {
			c.startRefresh(l, e)
		}
	}
	if l.count == 0 {
		c.stopCountingRefresh(l)
		return
	}
	l.call.Start(false)
}

func (c *core) startRefresh(l *load, e *entry.Entry) {
	holder, s := c.typed.holdKeyOf(e), c.dict.shardOf(e.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	f := c.validFlight(s, e)
	if c.inDict(e) && !e.Tags().AnyDeleted() && (f == nil || f.load == nil || f.load != l && !f.load.call.Usable()) {
		c.startFlight(s, l, holder, e, f)
		c.loads.refreshes.Add(1)
	}
}

// stopCountingRefresh is also called when a refresh times out, since a loader that ignores its
// deadline must not keep other keys from being refreshed.
func (c *core) stopCountingRefresh(l *load) {
	if l.background && l.refreshing.Swap(false) {
		c.loads.refreshing.Add(-1)
	}
}

// endRefresh is called after every load's loader has returned.
func (c *core) endRefresh(l *load) {
	c.stopCountingRefresh(l)
	// Keys are not logged: they are often secrets.
	if cfg, err := c.config.Load(), l.first.err; l.background && err != nil && !errors.Is(err, ErrNotFound) && !cfg.closed {
		cfg.log().Warn("ember: a refresh failed; the old value is served until its deadline", "error", err)
	}
}
