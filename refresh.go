package ember

// Refresh-ahead. A loading call that finds a stale value returns it and starts a background load.
// It first moves the entry's refresh time a little ahead, which both elects it among the readers
// and spaces out the attempts on a source that is failing.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

const (
	// maxRefreshes bounds the background loads of one cache. Beyond it stale values are just served.
	maxRefreshes = 32

	// A failed refresh is tried again after this share of WithRefreshAfter, or this long if that is less.
	retryShare    = 10
	maxRetryDelay = time.Second
)

// claimRefresh reports whether e is stale and this caller should refresh it. now may be clock.Past.
func (c *Cache[K, V]) claimRefresh(e *entry, now int64) bool {
	refreshAt := e.refreshAt()
	if refreshAt == clock.Never {
		return false
	}
	if now == clock.Past {
		now = c.clock.Now()
	}
	if now < refreshAt || c.loads.refreshing.Load() >= maxRefreshes {
		return false
	}
	after := c.config.Load().refreshAfter
	return after > 0 && atomic.CompareAndSwapInt64(&e.extras().refreshAt, refreshAt, clock.Add(now, min(after/retryShare, maxRetryDelay)))
}

// refresh starts a background load for those of the stale entries that are still current and not being loaded.
func (c *Cache[K, V]) refresh(ctx context.Context, loader loader[K, V], opts []SetOption, stale ...*entry) {
	r := request[K, V]{loader: loader}
	if err := c.prepare(context.Background(), &r, opts); err != nil {
		c.config.Load().log().Warn("ember: a refresh could not start", "error", err)
		return
	}
	l := c.newLoad(ctx, loader, r.terms)
	l.background = true
	if c.loads.refreshing.Add(1) <= maxRefreshes {
		for _, e := range stale {
			s := c.dict.shardOf(e.hash)
			s.mu.Lock()
			if _, stored := c.dict.placeOf(e); stored && !anyDeleted(e.tags()) && c.joinable(s, c.item(e).key) == nil {
				c.startFlight(s, l, e.hash, c.item(e).key, e)
				c.loads.refreshes.Add(1)
			}
			s.mu.Unlock()
		}
	}
	if !l.started {
		c.loads.refreshing.Add(-1)
		return
	}
	go func() {
		// A loader that ignores its deadline must not keep other keys from being refreshed.
		overdue := time.AfterFunc(l.ctx.Left(), func() { c.loads.refreshing.Add(-1) })
		defer c.endRefresh(l, overdue)
		c.fly(l, false)
	}()
}

func (c *Cache[K, V]) endRefresh(l *load[K, V], overdue *time.Timer) {
	if overdue.Stop() {
		c.loads.refreshing.Add(-1)
	}
	// Keys are not logged: they are often secrets.
	if cfg, err := c.config.Load(), l.first.err; err != nil && !errors.Is(err, ErrNotFound) && !cfg.closed {
		cfg.log().Warn("ember: a refresh failed; the old value is served until its deadline", "error", err)
	}
}
