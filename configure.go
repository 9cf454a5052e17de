package ember

// A cache's configuration is immutable, and Configure swaps in another.
//
// Some configurations need more of each entry than others. Configure switches to one in three
// steps: it makes new entries have what is needed, rewrites the stored ones, and only then installs
// the rest. It holds no lock meanwhile, since the rewriting runs the caller's code. Other calls carry
// config.upgrading along, and one that needs the same walks beside it.

import (
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"time"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/stripe"
	"github.com/ember/ember/internal/table"
)

// unboundedStale is config.maxStale without WithMaxStale.
const unboundedStale time.Duration = math.MaxInt64

type config struct {
	maxMemory, maxEntries, maxEntrySize int64 // budget.Unlimited if not set
	policy                              Policy
	samples                             int
	logFactor                           int
	decayMinutes                        int64
	tenacity                            int

	ttl, idle     time.Duration
	jitter        float64
	hz            int
	effort        int
	passiveExpiry bool
	coarseness    time.Duration
	clock         func() time.Time

	refreshAfter, maxStale   time.Duration
	negativeTTL, loadTimeout time.Duration
	retryDelay               time.Duration
	maxLoads                 int

	lazyFree LazyFree
	stats    bool
	offHeap  bool
	seeded   bool
	seed     uint64
	logger   *slog.Logger
	schema   uint64
	shared   []reflect.Type

	budget       *Budget
	minMemory    int64
	name         string
	newMiniature func(*config) miniature // nil without a forecast
	isMiniature  bool

	// Options are not generic, so these have types that only New can check.
	sizer, listener, keyCodec, valueCodec any

	// What follows is derived from the above.
	needs                entryNeeds  // of new entries
	upgrading            *entryNeeds // what a Configure call is giving the stored ones now
	updatesInPlace       bool        // a write may replace a value in its entry
	setsInPlace          bool        // Set needs no plan for that, if the entry has no deadline
	overwritesStored     bool        // Set may rewrite an entry off the heap
	keepsRoomForFailures bool        // there is a retry delay, and a limit in bytes
	timeless             bool        // by default an entry neither expires nor turns stale
	format               fieldFormat // the policy's
	inherited            uint32      // the field that stands for one written under another policy
	closed               bool
}

func defaultConfig() config {
	return config{
		maxMemory: budget.Unlimited, maxEntries: budget.Unlimited, maxEntrySize: budget.Unlimited,
		samples: 5, logFactor: 10, decayMinutes: 1, tenacity: 10,
		hz: 10, effort: 1, loadTimeout: time.Minute, maxStale: unboundedStale,
		lazyFree: LazyFree{Eviction: true, Expire: true, ServerDel: true, UserDel: true, UserFlush: true},
	}
}

func (cfg *config) apply(opts []Option, live bool) error {
	for i, opt := range opts {
		switch {
		case opt.apply == nil:
			return fmt.Errorf("ember: option %d is the zero Option; use a With function", i+1)
		case live && opt.onlyNew:
			return fmt.Errorf("ember: %s cannot change on a live cache; pass it to New", opt.name)
		}
		if err := opt.apply(cfg); err != nil {
			return fmt.Errorf("ember: %s: %w", opt.name, err)
		}
	}
	if cfg.refreshAfter > 0 && cfg.ttl > 0 && cfg.refreshAfter >= cfg.ttl {
		return fmt.Errorf("ember: WithRefreshAfter: %v is not shorter than WithTTL's %v, so nothing would be refreshed", cfg.refreshAfter, cfg.ttl)
	}
	return cfg.settleSharing()
}

// admitsAs reports whether an entry that was built and given room under other is good under cfg.
func (cfg *config) admitsAs(other *config) bool {
	return !cfg.closed && other.needs.covers(cfg.needs) && cfg.maxMemory >= other.maxMemory && cfg.maxEntries >= other.maxEntries
}

func (cfg *config) log() *slog.Logger {
	if cfg.logger == nil {
		return slog.Default()
	}
	return cfg.logger
}

// Configure changes options on a live cache, like Redis's CONFIG SET: all of them, or with an
// error none. New times apply to later writes.
//
// A lowered limit is worked off in slices (see [WithEvictionTenacity]), the first of them before
// Configure returns; meanwhile no write adds to the usage.
//
// Two changes walk the whole cache. Giving a limit in bytes to a cache that had none measures the
// stored values, so nobody may be modifying one at that moment. Combining a byte budget with a
// volatile policy or [NoEviction] sets aside room for a deadline in each entry, so that
// [Cache.Expire] works when the cache is full; the old policy may evict for that.
func (c *Cache[K, V]) Configure(opts ...Option) error { return c.core.configure(opts) }

func (c *core) configure(opts []Option) error {
	if err := c.applyOptions(opts); err != nil {
		return err
	}
	c.reclaimSlice()
	c.ticker.WakeNow()
	return nil
}

func (c *core) applyOptions(opts []Option) error {
	var walked *entryNeeds
	defer func() { c.endUpgrade(walked) }()
	for {
		old := c.config.Load()
		cfg := *old
		if old.closed {
			return ErrClosed
		}
		if err := cfg.apply(opts, true); err != nil {
			return err
		}
		if err := c.checkFloor(&cfg); err != nil {
			return err
		}
		needed := c.needsOf(&cfg)
		if c.needsOf(old).covers(needed) || walked != nil && walked == old.upgrading && walked.covers(needed) {
			if c.install(old, cfg) {
				return nil
			}
		} else if needs := c.beginUpgrade(old, needed); needs != nil {
			walked = needs
			if err := c.upgradeStored(*walked); err != nil {
				return fmt.Errorf("ember: WithMaxMemory and WithMaxEntrySize measure the stored values: %w", err)
			}
		}
	}
}

// swap derives the rest of cfg, and makes it the configuration if old still is.
func (c *core) swap(old, cfg *config) bool {
	cfg.needs = c.needsOf(cfg)
	if cfg.upgrading != nil {
		cfg.needs = cfg.needs.with(*cfg.upgrading)
	}
	cfg.updatesInPlace = c.layout.WordValues() && !cfg.offHeap && !cfg.closed && !c.listening && !cfg.policy.ignoresReads() && cfg.refreshAfter == 0
	// Overwriting off the heap stamps the entry under its lock, where a clock of the caller's must not run.
	cfg.overwritesStored = cfg.offHeap && c.layout.ValueForm != entry.Encoded && !c.listening && !cfg.needs.measures && cfg.clock == nil
	cfg.keepsRoomForFailures = cfg.retryDelay != 0 && cfg.maxMemory != budget.Unlimited
	cfg.timeless = cfg.ttl == 0 && cfg.idle == 0 && cfg.refreshAfter == 0
	cfg.setsInPlace = cfg.updatesInPlace && cfg.timeless
	return c.config.CompareAndSwap(old, cfg)
}

// install is swap for a configuration with other options, which it also puts into effect.
func (c *core) install(old *config, cfg config) bool {
	cfg.format = cfg.policy.format()
	switched := old != nil && old.format != cfg.format
	if switched {
		cfg.inherited = c.inheritedField(&cfg)
	}
	c.configuring.Lock()
	defer c.configuring.Unlock()
	if !c.swap(old, &cfg) {
		return false
	}
	if cfg.stats && c.tally.Load() == nil {
		c.tally.Store(new(stripe.Tally))
	}
	c.ticker.SetPeriod(time.Second / time.Duration(cfg.hz))
	c.recency.SetPattern(cfg.currentPattern())
	c.loads.group.SetLimit(cfg.maxLoads)
	if switched {
		c.dropHistory()
	}
	c.applyLimits(&cfg)
	return true
}

func (c *core) markClosed() {
	c.configuring.Lock()
	defer c.configuring.Unlock()
	for {
		old := c.config.Load()
		cfg := *old
		cfg.closed = true
		if c.swap(old, &cfg) {
			return
		}
	}
}

// entryNeeds are what a configuration needs every entry to have.
type entryNeeds struct {
	measures bool        // its size
	shape    entry.Shape // at least these parts
}

func (n entryNeeds) with(other entryNeeds) entryNeeds {
	return entryNeeds{n.measures || other.measures, n.shape | other.shape}
}

func (n entryNeeds) covers(other entryNeeds) bool { return n.with(other) == n }

func (c *core) needsOf(cfg *config) (needs entryNeeds) {
	if min(cfg.maxMemory, cfg.maxEntrySize) != budget.Unlimited && c.sizesVary() {
		needs = entryNeeds{measures: true, shape: entry.HasSize}
	}
	if cfg.offHeap {
		needs.shape |= entry.HasSize
	}
	if cfg.maxMemory != budget.Unlimited && cfg.policy.class() == table.Timed {
		needs.shape |= entry.HasDeadline // so that Expire needs no room in a cache that cannot make any
	}
	return needs
}

// beginUpgrade makes new entries have at least what is needed. It returns nil if old is no longer the configuration.
func (c *core) beginUpgrade(old *config, needed entryNeeds) *entryNeeds {
	if old.upgrading != nil {
		if old.upgrading.covers(needed) {
			return old.upgrading
		}
		needed = needed.with(*old.upgrading)
	}
	cfg := *old
	cfg.upgrading = &needed
	if !c.swap(old, &cfg) {
		return nil
	}
	return &needed
}

func (c *core) endUpgrade(needs *entryNeeds) {
	for old := c.config.Load(); needs != nil && old.upgrading == needs; old = c.config.Load() {
		cfg := *old
		cfg.upgrading = nil
		c.swap(old, &cfg)
	}
}

func needsMetBy(e *entry.Entry) entryNeeds {
	if e.Is(entry.Copy) {
		return entryNeeds{e.Is(entry.Measured), e.Origin().Shape}
	}
	return entryNeeds{e.Is(entry.Measured), e.Meta().Shape()}
}

// upgradeStored rewrites the entries that lack what is needed, and drops such ones that hold no live value.
func (c *core) upgradeStored(needs entryNeeds) error {
	for e := range c.walk {
		for ; e != nil && !needsMetBy(e).covers(needs); e, _ = c.findKeyOf(e) {
			if !c.config.Load().needs.covers(needs) {
				return nil // another call ended the upgrade; Configure will notice
			}
			if c.findValueOf(e) == nil {
				c.discard(e)
				continue
			}
			life := e.Lifetime()
			_, err := c.rewrite(e, life, life, true)
			if isAboutRoom(err) {
				break
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
