package ember

// Eviction is Redis's: for each victim a few entries are sampled, the best candidates are kept in
// a pool, and the best of the pool goes.
//
// Samples are consecutive chains, as in Redis, but each draw resumes where the last one ended.
// Hash order is random, so this is sampling without replacement: no entry is overlooked for long,
// and the processor sees the next buckets coming. Sampling takes no lock. A candidate is checked
// again under its shard's lock, and spared if a use has changed its field since it was sampled.

import "slices"

const (
	maxSamples = 64

	// A large cache draws the samples for several victims at once, up to this many.
	maxBatch = 32
	maxDrawn = maxBatch + 2*bucketSlots // chains are read whole

	// expiredScore is below every other, since an expired entry costs nothing to lose.
	expiredScore = 0

	// searchDraws bounds NoEviction's search for an expired entry, in draws of maxSamples.
	searchDraws = 16
)

// evictOne removes one entry, other than the one that o replaces, and credits o with its room.
// It reports false if a whole lap found no candidate.
func (c *core) evictOne(h *hand, o *operation) bool {
	if !c.recency.evicting.Load() {
		c.recency.evicting.Store(true)
	}
	switch {
	case o.cfg.policy.class() == timedKeys && !c.expiring.Load():
		return false
	case o.cfg.policy == NoEviction:
		return c.evictExpired(h, o)
	case o.cfg.policy == Adaptive:
		c.offerNewcomer(h, o)
	case o.cfg.policy.random():
		c.jump(h)
	}
	for h.owed += o.cfg.samples; ; {
		if h.pool.len == 0 {
			h.owed = max(h.owed, 1)
		}
		found := h.owed <= 0 || c.sample(h, o)
		for h.pool.len > 0 {
			if victim := h.pool.pop(); c.evictCandidate(h, victim, o) {
				if o.cfg.policy == Adaptive && victim.score&newcomerMark != 0 {
					h.owed -= o.cfg.samples - max(o.cfg.samples/newcomerSampleDivisor, 1)
				}
				return true
			}
		}
		if !found {
			return false
		}
		h.owed = o.cfg.samples
	}
}

// evictExpired is all that NoEviction does for a write that has no room.
func (c *core) evictExpired(h *hand, o *operation) bool {
	if o.cfg.passiveExpiry {
		return false
	}
	for range min(searchDraws, h.entries/maxSamples+2) {
		for h.pool.len > 0 {
			if c.evictCandidate(h, h.pool.pop(), o) {
				return true
			}
		}
		if h.owed = maxSamples; !c.sample(h, o) {
			break
		}
	}
	return h.pool.len > 0 && c.evictCandidate(h, h.pool.pop(), o)
}

// jump moves h to a random place with an empty pool, so that nothing carries over between random victims.
func (c *core) jump(h *hand) {
	hash := uint32(h.random.Uint64())
	h.shard, h.cursor, h.owed, h.pool.len = int(c.dict.shardOf(hash).index), 0, 0, 0
	if t := c.dict.tableFor(hash); t != nil {
		h.cursor = t.home(c.dict.position(hash))
	}
}

// sample offers the pool the samples that h owes, or a whole lap if that is fewer.
// It reports whether there were any.
func (c *core) sample(h *hand, o *operation) (found bool) {
	var buffer [maxDrawn]*entry
	for shardsLeft := len(c.dict.shards) + 1; h.owed > 0; {
		want := min(max(h.owed, h.batch), maxBatch)
		drawn, ended := c.dict.sweep(h.shard, &h.cursor, o.cfg.policy.class(), want, buffer[:0])
		if o.replacing != nil {
			drawn = slices.DeleteFunc(drawn, func(e *entry) bool { return e == o.replacing })
		}
		drawn = drawn[:min(len(drawn), len(buffer))] // only colliding hashes make a chain that long
		h.owed -= len(drawn)
		found = found || len(drawn) > 0
		// Reading all the fields before any is judged lets their cache misses overlap.
		for i, e := range drawn {
			h.fields[i] = o.cfg.field(e.loadMeta())
		}
		if o.cfg.policy == Adaptive {
			h.learner.Sample(h.fields[:len(drawn)], h.worths[:], c.recency.now())
			c.offerByWorth(h, drawn, 0, o)
		} else {
			for i, e := range drawn {
				c.offer(h, e, c.score(h, e, h.fields[i], o), o)
			}
		}
		if ended {
			// Hands share one lap, so that none samples what another just did; a search visits every shard.
			if h.shard++; found && c.hands.all[1].Load() != nil {
				h.shard = int(c.hands.lap.Add(1))
			}
			h.shard &= len(c.dict.shards) - 1
			if shardsLeft--; shardsLeft == 0 {
				h.owed = 0
			}
		}
	}
	return found
}

// score returns e's worth under one of Redis's policies. No score depends on the moment that it was taken at
// more than it must, since it is compared with later ones.
func (c *core) score(h *hand, e *entry, field uint32, o *operation) uint64 {
	cfg := o.cfg
	switch cfg.policy {
	case AllKeysLFU, VolatileLFU:
		return 1 + uint64(cfg.decayed(field, minuteOf(o.now)))
	case AllKeysRandom, VolatileRandom:
		return h.random.Uint64()>>1 + 1
	case VolatileTTL, NoEviction:
		return uint64(e.deadline()) ^ 1<<63
	}
	// The stamp is the low bits of a tick that is not in the future.
	tick := c.recency.tick.Load() + uint64(fieldMask) + 1
	return tick - uint64((uint32(tick)-field)&fieldMask)
}

func (c *core) offer(h *hand, e *entry, score uint64, o *operation) {
	if o.now >= e.deadline() && !o.cfg.passiveExpiry {
		score = expiredScore
	} else if o.cfg.policy == NoEviction {
		return
	}
	if score < h.pool.bar(poolSize) {
		h.pool.offer(candidate{score, e.hash, witness(e, score, o.cfg)})
	}
}

// witness returns the part of e that a score rests on.
func witness(e *entry, score uint64, cfg *config) uint32 {
	if score == expiredScore || cfg.policy == VolatileTTL {
		deadline := e.deadline()
		return uint32(deadline ^ deadline>>32)
	}
	return e.loadMeta()
}

// evictCandidate evicts the entry that victim names, if it is still as it was when sampled.
func (c *core) evictCandidate(h *hand, victim candidate, o *operation) bool {
	cfg := o.cfg
	s := c.dict.shardOf(victim.hash)
	s.mu.Lock()
	named := func(e *entry) bool {
		return witness(e, victim.score, cfg) == victim.witness && e != o.replacing && (cfg.policy.class() == allKeys || e.timed())
	}
	e, at := c.dict.first(victim.hash)
	if e != nil && !named(e) {
		e, at = c.dict.locate(victim.hash, named)
	}
	cause := Evicted
	if e != nil && e.expire(o.now) {
		cause = Expired
	} else if e == nil || victim.score == expiredScore {
		s.mu.Unlock()
		return false
	}
	c.unlink(s, e, at, cause, o)
	s.mu.Unlock()
	if cause == Evicted && cfg.policy == Adaptive && !o.reclaiming {
		c.learnEviction(h, e, cfg)
	}
	return true
}
