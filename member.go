package ember

// A cache as a member of a pool (internal/share), which sets the limit that its writes reserve against.
// The pool is that of a Budget, or one of the cache's own through which the guard acts (guard.go).
// config.maxMemory stays the cap that the caller set.
//
// A pool refers to its caches weakly, and reads their usage from their accounts, so a dropped cache is collected.
// A write calls the pool with no lock and no credit held, since the pool may evict in another cache.

import (
	"fmt"
	"reflect"
	"runtime"
	"sync/atomic"
	"weak"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/forecast"
	"github.com/ember/ember/internal/pressure"
	"github.com/ember/ember/internal/share"
	"github.com/ember/ember/internal/table"
)

func (cfg *config) terms() share.Terms {
	terms := share.Terms{Floor: cfg.minMemory, Cap: cfg.maxMemory, OffHeap: cfg.offHeap}
	if cfg.policy == NoEviction {
		terms.Victims = share.NoEntry
	} else if cfg.policy.class() == table.Timed {
		terms.Victims = share.SomeEntries
	}
	if cfg.retryDelay != 0 {
		terms.SpareDivisor = failureShare
	}
	return terms
}

// sharing is a cache's state as a member. It changes under core.configuring.
type sharing struct {
	member     atomic.Pointer[share.Member] // nil outside a pool
	cleanup    runtime.Cleanup              // ends the membership of a cache that is dropped; only whoever sets or clears member uses it
	guarded    atomic.Bool
	guardable  bool
	valueType  reflect.Type
	sweep      atomic.Pointer[sweep] // nil unless one is under way
	miniatures []miniature
}

// initSharing is the last step of New.
func (c *core) initSharing(value reflect.Type) error {
	cfg := c.config.Load()
	c.sharing.valueType, c.sharing.guardable = value, cfg.mayBeGuarded()
	c.startForecast(cfg)
	if cfg.budget != nil {
		if err := c.joinPool(cfg.budget.pool, cfg); err != nil {
			c.close()
			return fmt.Errorf("ember: WithBudget: %w", err)
		}
	}
	c.joinGuard()
	return nil
}

func (c *core) joinPool(pool *share.Pool, cfg *config) error {
	view := &member{cache: weak.Make(c), account: c.budget, forecast: c.forecast}
	m, err := pool.Join(view, cfg.terms())
	if err == nil {
		view.place.Store(m)
		c.sharing.cleanup = runtime.AddCleanup(c, (*share.Member).Leave, m)
		c.sharing.member.Store(m)
	}
	return err
}

// leavePool ends the membership of a cache that is closed, or no longer has a limit in bytes.
func (c *core) leavePool() {
	if m := c.sharing.member.Swap(nil); m != nil {
		c.sharing.cleanup.Stop() // or it would keep the pool alive for as long as the cache
		c.sharing.cleanup = runtime.Cleanup{}
		m.Leave()
		c.sharing.guarded.Store(false)
	}
}

// checkFloor returns an error if cfg's floor does not fit in the cache's budget.
func (c *core) checkFloor(cfg *config) error {
	if m := c.sharing.member.Load(); m != nil {
		if err := m.CheckFloor(cfg.minMemory); err != nil {
			return fmt.Errorf("ember: WithMinMemory: %w", err)
		}
	}
	return nil
}

// applyLimits puts cfg's limits into force. core.configuring is held.
func (c *core) applyLimits(cfg *config) {
	if cfg.maxMemory == budget.Unlimited {
		c.leavePool()
	}
	if m := c.sharing.member.Load(); m != nil {
		c.budget.SetMaxEntries(cfg.maxEntries)
		m.SetTerms(cfg.terms())
	} else {
		c.budget.SetLimit(budget.Room{Entries: cfg.maxEntries, Bytes: cfg.maxMemory})
	}
	for _, m := range c.sharing.miniatures {
		m.imitate(cfg)
	}
}

// mostBytes returns the limit that a write of need bytes is too large for.
func (c *core) mostBytes(cfg *config, need int64) int64 {
	if cfg.budget == nil {
		return cfg.maxMemory
	}
	return c.mostOfBudget(need)
}

func (c *core) mostOfBudget(need int64) int64 {
	m := c.sharing.member.Load()
	if m == nil {
		return uncapped // the cache has been closed, as the write is about to find
	}
	if limit, enough := c.shareFor(need); enough {
		return limit
	}
	return m.Most(need + smallestTableCost)
}

// shareFor returns the cache's present limit, and whether need bytes would fit in that if it evicted everything.
func (c *core) shareFor(need int64) (limit int64, enough bool) {
	limit = c.budget.MaxBytes()
	return limit, need <= limit-smallestTableCost
}

// askForRoom gives w credit for need bytes if m's pool can find them. If not, the write evicts as usual.
// The room for one more entry is left to the caller, since no credit may be held while the pool is called.
// It reports false if the write has turned out to be too large, so that evicting would empty the cache for nothing.
func (c *core) askForRoom(m *share.Member, w *write, need int64) bool {
	c.readClockIfNeeded(&w.op) // before there is credit to lose to a panic
	c.helpGuard(w, need)
	for !c.budget.Reserve(budget.Room{Bytes: need}, &w.op.credit, c.bytesToLeave(c.config.Load())) { // the pool's terms follow the latest config
		switch _, enough := c.shareFor(need); {
		case w.freeRoomOnly:
			if !m.AskIdle(need) {
				return true
			}
		case c.budget.Frozen() && need <= c.budget.FreeBytes():
			if need > c.budget.FreeBytes()-c.bytesToLeave(c.config.Load()) && m.Ask(need) {
				continue // without the bytes to leave, the write would evict to gather them, even below the floor
			}
			paid, again := m.Collect(need)
			if paid {
				w.op.credit.Bytes += need
			}
			if !again {
				return true
			}
		case !enough && m.Claim(need):
		case !enough && !w.keepsValue && need > c.mostOfBudget(need): // so the next attempt is sure to refuse it
			return false
		case !m.Ask(need):
			return true
		}
	}
	return true
}

// idleBytes returns the bytes that the cache can add with no eviction anywhere.
func (c *core) idleBytes() int64 {
	if m := c.sharing.member.Load(); m != nil {
		return max(m.Idle(), c.budget.FreeBytes())
	}
	return c.budget.FreeBytes()
}

// noteCleared tells the forecast and the pool that the cache is empty.
func (c *core) noteCleared() {
	if c.forecast != nil {
		c.forecast.Clear()
	}
	if m := c.sharing.member.Load(); m != nil {
		c.budget.ReleaseAside()
		m.Emptied()
	}
}

func (c *core) addSharing(stats *Stats) {
	cfg := c.config.Load()
	stats.Name, stats.MinMemory, stats.Forecast = cfg.name, cfg.minMemory, c.forecastOf(stats)
	if cfg.budget != nil && !cfg.closed {
		stats.BudgetBytes = cfg.budget.Size()
		stats.MaxMemory = max(stats.MaxMemory, 1) // a member that has yet to ask for room still has a limit
	}
	if m := c.sharing.member.Load(); m != nil {
		stats.WithheldBytes = m.Withheld()
	}
}

// evictExcess frees about that many bytes of a cache that is above its limit, and reports false if it ran out of victims.
func (c *core) evictExcess(bytes int64, postponed *[]notice) (found bool) {
	c.lazy.owing.Add(1) // Close must wait for the notices, though this call may come from another cache
	defer c.lazy.endOwing()
	o := c.begin()
	c.trimHistory()
	found = c.reclaim(&o, 0, func(_ int, freed int64) bool { return freed < bytes && c.budget.FreeBytes() < 0 })
	if !found && c.budget.Entries() == 0 {
		c.dropEmptyTables()
		found = c.budget.FreeBytes() >= 0
	}
	c.finishInBackground(&o, postponed)
	if c.budget.Exceeded() {
		c.ticker.Wake()
	}
	return found || c.awaitVictims(o.cfg)
}

// awaitVictims is for a cache that has found no victim. If writes under way hold bytes that may become victims,
// it lets them run and reports true. The pool would otherwise count those bytes as kept, and take as many from the others.
func (c *core) awaitVictims(cfg *config) bool {
	if cfg.budget == nil || cfg.policy == NoEviction {
		return false
	}
	used, overhead, stored := c.budget.Bytes(), c.overheadBytes(), c.dict.total()
	if used <= overhead+stored.bytes && cfg.policy.evictable(stored) == 0 {
		return false
	}
	runtime.Gosched()
	return true
}

// evictAndHold is [share.Cache.EvictAndHold]. It also does a step of resizing, and evicts a little toward a smaller table.
// Otherwise writers that outrun the background would empty the cache to pay for its empty buckets.
func (c *core) evictAndHold(bytes int64) (held int64, found bool) {
	o := c.begin()
	c.resizeFor(0, o.cfg)
	found = c.reclaimAsCredit(&o, bytes, func(freed int64) bool {
		gathering := c.budget.Aside() < c.budget.Wanted() && freed < 2*bytes+gatherStep
		return (freed < bytes || gathering) && c.budget.FreeBytes()+o.credit.Bytes < 0
	})
	return o.credit.Bytes, found || c.awaitVictims(o.cfg)
}

// stalled reports whether the cache's budget is above a lowered size, and no member can evict toward it.
func (c *core) stalled() bool {
	m := c.sharing.member.Load()
	return m != nil && c.budget.Frozen() && m.Stalled()
}

// endReclaiming tells the pool that the cache has evicted all that it must, or all that it can.
func (c *core) endReclaiming(cfg *config) {
	m := c.sharing.member.Load()
	if m == nil {
		return
	}
	c.budget.ReleaseAside()
	switch over := c.budget.FreeBytes() < 0; {
	case over && c.awaitVictims(cfg):
		c.ticker.Wake()
	case over:
		m.RanOut()
	case cfg.policy.volatile() && m.Stuck() && c.dict.total().timed > 0:
		m.HasVictims()
	}
	if !c.budget.Frozen() {
		return
	}
	if stalled := m.Stalled(); cfg.policy.class() == table.Timed && c.budget.Frozen() {
		c.shrinkTablesUnpaid(stalled)
	}
}

// shrinkTablesUnpaid shrinks the sparse tables of a frozen cache that has no victims to pay for the smaller ones. That raises
// the usage until the larger ones are freed, so it waits until the pool is stalled, and might never fit otherwise.
func (c *core) shrinkTablesUnpaid(stalled bool) {
	c.dict.eachShard(func(s *shard) {
		t := c.dict.tableOf(s)
		if t == nil || t.Next() != nil {
			return
		}
		switch buckets, _ := c.resizeTarget(s, t.Len()); {
		case buckets >= t.Len():
		case !stalled:
			c.ticker.Wake()
		default:
			c.budget.SetAside(table.Cost(buckets))
			if c.resize(s, 0, 0) {
				c.ticker.Wake()
			}
		}
	})
	c.budget.ReleaseAside()
}

// dropEmptyTables frees what a cache without entries would otherwise hold until its next tick.
func (c *core) dropEmptyTables() {
	c.dropHistory()
	c.dict.eachShard(func(s *shard) {
		if s.count == 0 {
			c.resize(s, 0, 0)
		}
	})
}

// pinnedBytes is [share.Cache.Pinned]. Unless every entry can expire, it counts on none of the overhead being freed.
func (c *core) pinnedBytes(goal int64) (pinned int64, victims bool) {
	lasting := 0
	c.dict.eachShard(func(s *shard) {
		lasting, victims = lasting+s.count-s.timed, victims || s.timed > 0
		if s.timed < s.count {
			pinned += s.bytes
		}
	})
	if lasting == 0 {
		return 0, victims
	}
	pinned += c.overheadBytes()
	var buffer [maxDrawn]*entry.Entry
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		for cursor, ended := 0, false; !ended && pinned > goal; {
			s.mu.Lock()
			var timed []*entry.Entry
			if ended = s.timed == s.count; !ended { // or else the shard was left out above
				timed, ended = c.dict.tableOf(s).Sweep(&cursor, table.Timed, maxBatch, buffer[:0])
			}
			for _, e := range timed {
				pinned -= c.layout.Cost(e)
			}
			s.mu.Unlock()
		}
	}
	return max(pinned, 0), victims
}

// A member is a cache as its pool sees it.
type member struct {
	cache    weak.Pointer[core]
	account  *budget.Account
	forecast *forecast.Forecast // nil in a pool of the cache's own
	place    atomic.Pointer[share.Member]
}

// cacheOrLeave returns the cache, or nil if it was dropped. Then it leaves the pool at once, since the cleanup that
// would do so can be late. The pool's lock is not held.
func (m *member) cacheOrLeave() *core {
	c := m.cache.Value()
	if c == nil {
		m.place.Load().Leave()
	}
	return c
}

func (m *member) Used() (bytes, entries int64)       { return m.account.Bytes(), m.account.Entries() }
func (m *member) Wanted() int64                      { return m.account.Wanted() }
func (m *member) SetLimit(limit int64) int64         { return m.account.SetMaxBytes(limit) }
func (m *member) AddUsed(bytes int64)                { m.account.AddBytes(bytes) }
func (m *member) SetFrozen(frozen bool)              { m.account.SetFrozen(frozen) }
func (m *member) Misses() (forecast.Misses, float64) { return m.forecast.Misses() }
func (m *member) MissCost() float64                  { return m.forecast.MissCost().Seconds() }

func (m *member) Evict(bytes int64) bool {
	c := m.cacheOrLeave()
	return c == nil || c.evictExcess(bytes, nil)
}

func (m *member) EvictAndHold(bytes int64) (int64, bool) {
	if c := m.cacheOrLeave(); c != nil {
		return c.evictAndHold(bytes)
	}
	return 0, true
}

func (m *member) Pinned(goal int64) (int64, bool) {
	if c := m.cacheOrLeave(); c != nil {
		return c.pinnedBytes(goal)
	}
	return 0, false
}

func (m *member) EvictLater(byAddress bool) {
	if c := m.cache.Value(); c != nil {
		if byAddress {
			c.startSweep()
		}
		c.ticker.WakeNow()
	}
}

func (m *member) Warn(limit int64, why pressure.Reading) {
	if c := m.cache.Value(); c != nil {
		c.config.Load().logPressure(limit, why)
	}
}
