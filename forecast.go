package ember

// A cache's forecast (internal/forecast). Its miniatures are caches too, so they follow every policy exactly.
// They have no background work, and keep an entry's deadline as its value. The hooks here are called with no lock held.

import (
	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/forecast"
)

// A Forecast is what [Stats.HitRatio] would be by now if the cache's limits had been half, twice or four times as high.
// For a cache without limits, the sizes are multiples of what it holds.
type Forecast struct{ Half, Double, Quadruple float64 }

// WithForecast fills in [Stats.Forecast], by running four miniature caches on a sample of the keys. They take a few
// hundred KiB outside the budget. It implies [WithStats], and is for [New] only.
func WithForecast() Option {
	return always("WithForecast", func(cfg *config) { cfg.newMiniature = newMiniature }).atNewOnly()
}

func (c *core) startForecast(cfg *config) {
	if cfg.newMiniature == nil {
		return
	}
	c.forecast = forecast.New(func() forecast.Miniature {
		m := cfg.newMiniature(cfg)
		c.sharing.miniatures = append(c.sharing.miniatures, m)
		return m
	})
}

// forecastLookup records a lookup of a sampled key, which found e or nil.
func (c *core) forecastLookup(hash uint32, e *entry.Entry) {
	if e != nil && c.forecast.JustHit(hash) {
		return
	}
	now := clock.Past
	if c.expiring.Load() {
		now = c.clock.Now()
	}
	if e == nil {
		c.forecast.Miss(hash, now)
		return
	}
	c.forecast.Hit(hash, c.describeForForecast(e), now)
	c.resizeForecast()
}

func (c *core) forecastHitOffHeap(hash uint32) {
	if c.forecast.JustHit(hash) {
		return
	}
	if e := c.findCopy(hash, func(*entry.Entry) bool { return true }); e.Present() {
		c.forecastLookup(hash, e)
	}
}

// forecastWrite records that w stored e, whose key is sampled.
func (c *core) forecastWrite(w *write, e *entry.Entry) {
	if w.absent || w.expired {
		c.forecast.Delete(w.hash) // a lookup that finds an absence counts as a miss
	} else if !w.unobserved {
		c.forecast.Write(w.hash, c.describeForForecast(e))
		c.resizeForecast()
	}
}

func (c *core) forecastDelete(hash uint32) {
	if c.forecast.Samples(hash) {
		c.forecast.Delete(hash)
	}
}

func (c *core) describeForForecast(e *entry.Entry) forecast.Entry {
	described := forecast.Entry{Bytes: c.layout.Cost(e), Deadline: e.Deadline(c.clock), Sliding: e.Lifetime().Idle != 0}
	if cfg := c.config.Load(); cfg.policy == AdaptiveCost {
		described.Cost = adaptive.Cost(cfg.field(e.Meta()))
	}
	return described
}

func (c *core) resizeForecast() {
	if !c.forecast.Stale() {
		return
	}
	used, limit := c.budget.Bytes(), forecast.Size(c.budget.Limit())
	held := forecast.Size{Entries: c.budget.Entries(), Bytes: max(used-c.overheadBytes(), 1)}
	if limit.Bytes != budget.Unlimited {
		limit.Bytes = int64(float64(min(limit.Bytes, maxMiniatureBytes)) * float64(held.Bytes) / float64(max(used, held.Bytes)))
	}
	c.forecast.Follow(held, limit)
}

func (c *core) forecastOf(stats *Stats) Forecast {
	if c.forecast == nil {
		return Forecast{}
	}
	ratios := c.forecast.HitRatios(stats.Hits, stats.Misses)
	return Forecast{ratios[forecast.Half], ratios[forecast.Double], ratios[forecast.Quadruple]}
}

const (
	// A miniature states sizes this many times too large, so that its own overhead hardly counts.
	miniatureScale    = 64
	maxMiniatureBytes = 1 << 50 // no limit overflows when it is scaled
)

// A miniature is a forecast.Miniature that follows a cache's configuration.
// It is an interface so that a program without forecasts links no code for them.
type miniature interface {
	forecast.Miniature
	imitate(cfg *config)
}

type hashCache struct{ cache *Cache[uint32, int64] }

func newMiniature(of *config) miniature {
	cache, err := New[uint32, int64](always("miniature", func(cfg *config) {
		cfg.isMiniature, cfg.seeded, cfg.seed = true, of.seeded, of.seed
		cfg.maxMemory, cfg.tenacity = 1, 100 // one shard is enough, and there is no background to finish a slice
	}))
	if err != nil {
		panic(err) // the options are fixed
	}
	cache.core.ticker.Stop()
	m := hashCache{cache}
	m.Resize(forecast.Size{Entries: forecast.Unlimited, Bytes: forecast.Unlimited})
	m.imitate(of)
	return m
}

func (m hashCache) configure(set func(*config)) {
	_ = m.cache.Configure(always("miniature", set)) // it fails only on a closed cache, or for a value that cannot be measured
}

// imitate gives the miniature of's policy, or the nearest one that needs no deadlines.
func (m hashCache) imitate(of *config) {
	policy := of.policy
	switch policy {
	case VolatileLRU, VolatileTTL, NoEviction:
		policy = AllKeysLRU
	case VolatileLFU:
		policy = AllKeysLFU
	case VolatileLRM:
		policy = AllKeysLRM
	case VolatileRandom:
		policy = AllKeysRandom
	}
	m.configure(func(cfg *config) {
		cfg.policy, cfg.samples, cfg.logFactor, cfg.decayMinutes = policy, of.samples, of.logFactor, of.decayMinutes
	})
}

func (m hashCache) Resize(limit forecast.Size) {
	if limit.Bytes != forecast.Unlimited {
		limit.Bytes *= miniatureScale
	}
	m.configure(func(cfg *config) { cfg.maxEntries, cfg.maxMemory = limit.Entries, limit.Bytes })
}

func (m hashCache) Use(hash uint32) (int64, bool) { return m.cache.Get(hash) }

func (m hashCache) Has(hash uint32) bool {
	_, ok := m.cache.Peek(hash)
	return ok
}

func (m hashCache) Store(hash uint32, e forecast.Entry) {
	const ownBytes = 56 // an entry of the miniature, with its part of the table
	opts := []SetOption{Size(max(e.Bytes*miniatureScale-ownBytes, 0)), Cost(e.Cost)}
	if e.Cost == 0 {
		opts = opts[:1]
	}
	_ = m.cache.Set(hash, e.Deadline, opts...) // what is too large stays a miss
}

func (m hashCache) Delete(hash uint32) { m.cache.Delete(hash) }

func (m hashCache) DeleteFunc(unwanted func(uint32) bool) {
	m.cache.DeleteFunc(func(hash uint32, _ int64) bool { return unwanted(hash) })
}
