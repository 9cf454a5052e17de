package ember

// What the Adaptive policy adds to eviction. The model itself is in internal/adaptive.

import (
	"math"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/clock"
)

const (
	// newcomerMark is the low bit of the score of a candidate that was not sampled but newly inserted.
	newcomerMark = 1
	// Such a victim takes nothing from the sampled candidates, so it is charged only this part of
	// the samples, to keep the model learning. On real traces the hit ratio is the same.
	newcomerSampleDivisor = 5
)

// evictionsPerResize is how often a hand lets the history follow the cache's size.
const evictionsPerResize = 16

// adaptiveTickLength goes by the entries that the cache will hold when it is full, so that ages
// mean the same while it fills as afterwards.
func (c *core) adaptiveTickLength(entries int, cfg *config) int {
	full := float64(cfg.maxEntries)
	if cfg.maxMemory != unlimited {
		full = min(full, float64(entries)*float64(cfg.maxMemory)/float64(c.budget.bytes.Load()+1))
	} else if cfg.maxEntries == unlimited {
		full = float64(entries)
	}
	return adaptive.TickLength(int(min(full, math.MaxInt32)))
}

// weighsSize reports whether bytes are what is scarce.
func (c *core) weighsSize(cfg *config) bool {
	return cfg.maxMemory != unlimited && (cfg.maxEntries == unlimited || c.budget.entries.Load() < cfg.maxEntries)
}

// offerByWorth offers the pool entries that the model has rated in h.worths.
func (c *core) offerByWorth(h *hand, entries []*entry, mark uint64, o *operation) {
	worths := h.worths[:len(entries)]
	if c.weighsSize(o.cfg) {
		for i, e := range entries {
			worths[i] = adaptive.PerByte(worths[i], c.cost(e))
		}
	}
	// A candidate worse than half a pool would hardly ever be the victim, so it is not worth sorting in.
	const enough = poolSize / 2
	bar, now := h.pool.bar(enough), o.now
	for i, e := range entries {
		score := uint64(math.Float32bits(worths[i]))<<1 + 2 + mark // floats that are not negative sort as their bits do
		if now != clock.Past && now >= e.deadline() {
			c.offer(h, e, score, o)
		} else if score < bar {
			h.pool.offer(candidate{score, e.hash, e.loadMeta()})
		} else {
			continue
		}
		bar = h.pool.bar(enough)
	}
}

// offerNewcomer puts recent inserts before the pool, so that a key used only once need not wait to be sampled.
func (c *core) offerNewcomer(h *hand, o *operation) {
	hashes := h.learner.Newcomers()
	if len(hashes) == 0 {
		return
	}
	// Finding them all before scoring any lets their cache misses overlap.
	var found [adaptive.NewcomerBatch]*entry
	n := 0
	for _, hash := range hashes {
		if found[n], _ = c.dict.first(hash); found[n] != nil && found[n] != o.replacing {
			n++
		}
	}
	for i, e := range found[:n] {
		h.worths[i] = c.model.Score(o.cfg.field(e.loadMeta()), c.recency.now())
	}
	c.offerByWorth(h, found[:n], newcomerMark, o)
}

func (c *core) learnEviction(h *hand, e *entry, cfg *config) {
	h.learner.Evicted(e.hash, cfg.field(e.loadMeta()), c.recency.now(), h.entries)
	if h.evictions++; h.evictions%evictionsPerResize == 0 {
		freed := c.model.Resize(h.entries, func(bytes int64) bool {
			return c.budget.reserveOverhead(bytes, cfg.maxMemory, true)
		})
		c.budget.release(room{bytes: freed})
	}
}

// trimHistory drops a history that is far too large for what the cache holds now.
func (c *core) trimHistory() {
	if c.model.HistoryBytes() > 10*c.budget.entries.Load() {
		c.dropHistory()
	}
}

func (c *core) dropHistory() {
	c.budget.release(room{bytes: c.model.DropHistory()})
}
