package ember

// What the Adaptive and AdaptiveCost policies add to eviction. The model itself is in internal/adaptive.

import (
	"math"
	"time"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/pool"
)

const (
	// newcomerBit is the low bit of the score of a candidate that was not sampled but newly inserted.
	newcomerBit = 1
	// Such a victim takes nothing from the sampled candidates, so it is charged only this part of
	// the samples, to keep the model learning. On real traces the hit ratio is the same.
	newcomerSampleDivisor = 5

	// evictionsPerResize is how often an evictor lets the history follow the cache's size.
	evictionsPerResize = 16
)

// adaptiveTickLength goes by the entries that the cache will hold when it is full, so that ages
// mean the same while it fills as afterwards.
func (c *core) adaptiveTickLength(entries int) int {
	limit := c.budget.Limit()
	full := float64(limit.Entries)
	if limit.Bytes != budget.Unlimited {
		full = min(full, float64(entries)*float64(limit.Bytes)/float64(c.budget.Bytes()+1))
	} else if limit.Entries == budget.Unlimited {
		full = float64(entries)
	}
	return adaptive.TickLength(int(min(full, math.MaxInt32)))
}

// weighsSize reports whether bytes are what is scarce.
func (c *core) weighsSize() bool {
	limit := c.budget.Limit()
	return limit.Bytes != budget.Unlimited && (limit.Entries == budget.Unlimited || c.budget.Entries() < limit.Entries)
}

// offerByWorth offers the pool entries that the model has rated in v.worths.
func (c *core) offerByWorth(v *evictor, entries []*entry.Entry, lowBit uint64, o *operation) {
	worths := v.worths[:len(entries)]
	if c.weighsSize() {
		for i, e := range entries {
			worths[i] = adaptive.PerByte(worths[i], c.layout.Cost(e), v.meanBytes)
		}
	}
	if o.cfg.policy == AdaptiveCost {
		for i, e := range entries {
			worths[i] = c.model.ByCost(worths[i], o.cfg.field(e.Meta()))
		}
	}
	// A candidate worse than half a pool would hardly ever be the victim, so it is not worth sorting in.
	const enough = pool.Size / 2
	bar, now := v.pool.Bar(enough), o.now
	for i, e := range entries {
		score := uint64(math.Float32bits(worths[i])<<1) + 2 + lowBit // without the sign, floats sort as their bits do
		if now != clock.Past && (now >= e.SteadyDeadline() || e.Has(entry.HasIdle) && now >= e.Deadline(c.clock)) {
			c.offer(v, e, score, o)
		} else if score < bar {
			v.pool.Offer(pool.Candidate{Score: score, Hash: e.Hash(), State: uint32(e.Meta())})
		} else {
			continue
		}
		bar = v.pool.Bar(enough)
	}
}

// offerNewcomers puts recent inserts before the pool, so that a key used only once need not wait to be sampled.
func (c *core) offerNewcomers(v *evictor, o *operation) {
	hashes := v.learner.Newcomers()
	if c.offHeap == nil {
		c.offerHashes(v, hashes, o)
		return
	}
	for _, hash := range hashes {
		c.dict.tableFor(hash).Prefetch(hash)
	}
	for i, hash := range hashes {
		s := c.dict.shardOf(hash)
		s.mu.Lock()
		c.offerHashes(v, hashes[i:i+1], o)
		s.mu.Unlock()
	}
}

func (c *core) offerHashes(v *evictor, hashes []uint32, o *operation) {
	// Finding them all before scoring any lets their cache misses overlap.
	var buffer [adaptive.NewcomerBatch]*entry.Entry
	found := buffer[:0]
	for _, hash := range hashes {
		if e, _ := c.dict.tableFor(hash).First(hash); e != nil && !c.same(e, o.replacing) {
			found = append(found, e)
		}
	}
	for i, e := range found {
		v.worths[i] = c.model.Score(o.cfg.field(e.Meta()), c.recency.Now())
	}
	c.offerByWorth(v, found, newcomerBit, o)
}

// learnEviction is told that the victim, which had that meta, has left for that cause.
func (c *core) learnEviction(v *evictor, meta entry.Meta, victim pool.Candidate, cause Cause, o *operation) {
	if victim.Score&newcomerBit != 0 {
		v.owed -= o.cfg.samples - max(o.cfg.samples/newcomerSampleDivisor, 1)
	}
	if cause != Evicted || o.reclaiming {
		return
	}
	v.learner.Evicted(victim.Hash, o.cfg.field(meta), c.recency.Now(), v.entries)
	v.untilResize--
	if v.untilResize <= 0 {
		v.untilResize, v.meanBytes = evictionsPerResize, c.budget.Bytes()/int64(max(v.entries, 1))
		c.budget.ReleaseBytes(c.model.Resize(v.entries, func(bytes int64) bool {
			return c.budget.ReserveOverhead(bytes, c.budget.MaxBytes(), true)
		}))
	}
}

// acceptsLoad reports whether w, the load of a new key, should evict for that many bytes.
func (c *core) acceptsLoad(w *write, bytes int64) bool {
	short := bytes - max(c.budget.FreeBytes(), 0)
	if short <= 0 || w.op.cfg.format != adaptiveField {
		return true
	}
	load := adaptive.Load{Hash: w.hash, Began: w.askedAt, Displaced: float64(short) / float64(c.budget.Bytes()+1), Entries: int(c.budget.Entries())}
	if w.op.cfg.policy == AdaptiveCost {
		load.Cost = w.options.cost
	}
	return c.model.Accepts(load, c.recency.Now()) || bytes <= c.idleBytes()
}

// initCost records in the field of e, which is not yet published, how long its value took to make.
func (c *core) initCost(e *entry.Entry, cost time.Duration, cfg *config) {
	if cfg.policy == AdaptiveCost {
		e.InitField(cfg.formatted(c.model.WithCost(cfg.field(e.Meta()), cost)))
	}
}

// trimHistory drops a history that is far too large for what the cache holds now.
func (c *core) trimHistory() {
	if c.model.HistoryBytes() > 10*c.budget.Entries() {
		c.dropHistory()
	}
}

func (c *core) dropHistory() { c.budget.ReleaseBytes(c.model.DropHistory()) }
