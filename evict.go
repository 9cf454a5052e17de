package ember

// Eviction is Redis's: for each victim a few entries are sampled, the best candidates are kept in
// a pool, and the best of the pool goes.
//
// Samples are consecutive chains, as in Redis, but each draw resumes where the last one ended.
// Hash order is random, so this is sampling without replacement: no entry is overlooked for long,
// and the processor sees the next buckets coming. On the heap, sampling takes no lock. A candidate is checked
// again under its shard's lock, and spared if a use has changed its field since it was sampled.
//
// An evictor is a place in the dict from which to sample, with a pool. Each ranges over the whole
// dict, so the number of shards has no bearing on the choice of victims. A write holds one while it
// makes room and admits its key. A single goroutine always uses the first; goroutines that meet on
// one move apart to others, and then share none of its cache lines.

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/pool"
	"github.com/ember/ember/internal/stripe"
	"github.com/ember/ember/internal/table"
)

const (
	maxSamples  = 64
	maxEvictors = 32

	// A large cache draws the samples for several victims at once, up to this many.
	maxBatch = 32
	maxDrawn = maxBatch + 2*table.Slots // chains are read whole

	// expiredScore is below every other, since an expired entry costs nothing to lose.
	expiredScore = 0

	// searchDraws bounds NoEviction's search for an expired entry, in draws of maxSamples.
	searchDraws = 16
)

type cacheLinePad [64]byte

type evictors struct {
	all       [maxEvictors]atomic.Pointer[evictor] // made on demand
	preferred [stripe.Hints]atomic.Uint32          // by goroutine
	inUse     atomic.Uint32                        // how many of all may be used
	_         cacheLinePad
	lap       atomic.Uint32 // the last shard that any evictor entered, once there are several
	_         cacheLinePad
}

type evictor struct {
	mu     sync.Mutex // guards the rest
	cfg    *config    // under which the pool was filled
	shard  int
	cursor int
	owed   int // samples; chains are read whole, so it can be negative
	batch  int // samples to draw at once
	pool   pool.Pool
	random rand.PCG
	// Scratch space for one draw.
	fields [maxDrawn]uint32
	worths [maxDrawn]float32

	entries     int   // a recent size of the cache
	meanBytes   int64 // a recent mean of its entries, under Adaptive
	tickLength  int   // inserts in a tick of the recency clock
	inserts     int   // not yet added to that clock
	insertBatch int   // how many are added at once
	untilResize int   // evictions before the history next follows the cache's size
	learner     *adaptive.Hand
}

// takeEvictor returns a locked evictor.
func (c *core) takeEvictor(cfg *config) *evictor {
	preferred := &c.evictors.preferred[stripe.Hint()]
	v := c.evictors.all[preferred.Load()%maxEvictors].Load()
	if v == nil || !v.mu.TryLock() {
		v = c.takeEvictorSlow(cfg, preferred)
	}
	if v.cfg != cfg {
		c.resetEvictor(v, cfg)
	}
	return v
}

func (c *core) takeEvictorSlow(cfg *config, preferred *atomic.Uint32) *evictor {
	inUse := c.evictors.inUse.Load()
	if inUse == 0 {
		// Twice the processors, since a goroutine can be preempted while it holds one.
		inUse = uint32(min(2*runtime.GOMAXPROCS(0), maxEvictors))
		c.evictors.inUse.Store(inUse)
	}
	for i := range inUse {
		slot := &c.evictors.all[i]
		if slot.Load() == nil {
			slot.CompareAndSwap(nil, c.newEvictor(cfg, int(i)))
		}
		if v := slot.Load(); v.mu.TryLock() {
			preferred.Store(i)
			return v
		}
	}
	v := c.evictors.all[stripe.Hint()%inUse].Load()
	v.mu.Lock()
	return v
}

func (c *core) newEvictor(cfg *config, index int) *evictor {
	// Evictors start far apart: one right behind another would sample only survivors.
	v := &evictor{shard: index * 37 % len(c.dict.shards), learner: c.model.NewHand()}
	v.random.Seed(c.random(cfg), uint64(index))
	return v
}

func (c *core) resetEvictor(v *evictor, cfg *config) {
	v.cfg, v.owed = cfg, 0
	v.pool.Clear()
	c.followSize(v, cfg)
}

// shareEvictor lets writers that wait for v have it for a moment, so that they do not wait for all of a large write's evictions.
func (c *core) shareEvictor(v *evictor, cfg *config) {
	v.mu.Unlock()
	v.mu.Lock() // a waiter of over a millisecond is handed the lock in between
	if v.cfg != cfg {
		c.resetEvictor(v, cfg)
	}
}

// followSize updates what v knows of the cache's size.
func (c *core) followSize(v *evictor, cfg *config) {
	v.entries, v.batch = int(c.budget.Entries()), 0
	if !cfg.policy.random() {
		v.batch = min(v.entries/64, 6*cfg.samples, maxBatch) // the pool must hold the victims of a batch
	}
	v.tickLength = c.tickLength(v.entries, cfg)
	v.insertBatch = min(v.tickLength/4, maxUncounted)
}

// evictOne removes one entry, other than the one that o replaces, and credits o with its room.
// It reports false if a whole lap found no candidate.
func (c *core) evictOne(v *evictor, o *operation) bool {
	if !c.evicting.Load() {
		c.evicting.Store(true)
	}
	switch policy := o.cfg.policy; {
	case policy.class() == table.Timed && !c.expiring.Load():
		return false
	case policy == NoEviction:
		return c.evictExpired(v, o)
	case o.cfg.format == adaptiveField:
		if v.learner.HasNewcomers() {
			c.offerNewcomers(v, o)
		}
	case policy.random():
		c.moveAtRandom(v)
	}
	for v.owed += o.cfg.samples; ; v.owed = o.cfg.samples {
		if v.pool.Empty() {
			v.owed = max(v.owed, 1)
		}
		found := v.owed <= 0 || c.sample(v, o)
		if c.evictFromPool(v, o) {
			return true
		}
		if !found {
			return false
		}
	}
}

// evictExpired is all that NoEviction does for a write that has no room.
func (c *core) evictExpired(v *evictor, o *operation) bool {
	if o.cfg.passiveExpiry {
		return false
	}
	for range min(searchDraws, v.entries/maxSamples+2) {
		if c.evictFromPool(v, o) {
			return true
		}
		v.owed = maxSamples
		if !c.sample(v, o) {
			break
		}
	}
	return c.evictFromPool(v, o)
}

// moveAtRandom moves v to a random place with an empty pool, so that nothing carries over between random victims.
func (c *core) moveAtRandom(v *evictor) {
	hash := uint32(v.random.Uint64())
	v.shard, v.cursor, v.owed = int(c.dict.shardOf(hash).index), 0, 0
	v.pool.Clear()
	if t := c.dict.tableFor(hash); t != nil {
		v.cursor = t.CursorAt(hash)
	}
}

// sample offers the pool the samples that v owes, or a whole lap if that is fewer. It reports whether there were any.
func (c *core) sample(v *evictor, o *operation) (found bool) {
	var buffer [maxDrawn]*entry.Entry
	for shardsLeft := len(c.dict.shards) + 1; v.owed > 0; {
		want := min(max(v.owed, v.batch), maxBatch)
		s := &c.dict.shards[v.shard]
		c.lockIfOffHeap(s)
		drawn, ended := c.dict.tableOf(s).Sweep(&v.cursor, o.cfg.policy.class(), want, buffer[:0])
		if o.replacing != nil {
			drawn = slices.DeleteFunc(drawn, c.is(o.replacing))
		}
		drawn = drawn[:min(len(drawn), len(buffer))] // only colliding hashes make a chain that long
		v.owed -= len(drawn)
		found = found || len(drawn) > 0
		c.offerSamples(v, drawn, o)
		c.unlockIfOffHeap(s)
		if !ended {
			continue
		}
		// Evictors share one lap, so that none samples what another just did. A search visits every shard.
		v.shard++
		if found && c.evictors.all[1].Load() != nil {
			v.shard = int(c.evictors.lap.Add(1))
		}
		v.shard &= len(c.dict.shards) - 1
		shardsLeft--
		if shardsLeft == 0 {
			v.owed = 0
		}
	}
	return found
}

func (c *core) offerSamples(v *evictor, drawn []*entry.Entry, o *operation) {
	// Reading all the fields before any is judged lets their cache misses overlap.
	for i, e := range drawn {
		v.fields[i] = o.cfg.field(e.Meta())
	}
	if o.cfg.format == adaptiveField {
		v.learner.Sample(v.fields[:len(drawn)], v.worths[:], c.recency.Now())
		c.offerByWorth(v, drawn, 0, o)
		return
	}
	for i, e := range drawn {
		c.offer(v, e, c.score(v, e, v.fields[i], o), o)
	}
}

// score returns e's worth under one of Redis's policies. A score is compared with later ones, so it
// depends as little as it can on the moment at which it was taken.
func (c *core) score(v *evictor, e *entry.Entry, field uint32, o *operation) uint64 {
	switch o.cfg.policy {
	case AllKeysLFU, VolatileLFU:
		return 1 + uint64(o.cfg.decayed(field, minuteOf(o.now)))
	case AllKeysRandom, VolatileRandom:
		return v.random.Uint64()>>1 + 1
	case VolatileTTL, NoEviction:
		return uint64(e.Deadline(c.clock)) ^ 1<<63
	}
	// The stamp is the low bits of a tick that is not in the future.
	tick := c.recency.Tick() + uint64(fieldMask) + 1
	return tick - uint64((uint32(tick)-field)&fieldMask)
}

func (c *core) offer(v *evictor, e *entry.Entry, score uint64, o *operation) {
	if o.now >= e.Deadline(c.clock) && !o.cfg.passiveExpiry {
		score = expiredScore
	} else if o.cfg.policy == NoEviction {
		return
	}
	if score < v.pool.Bar(pool.Size) {
		v.pool.Offer(pool.Candidate{Score: score, Hash: e.Hash(), State: c.sampledState(e, score, o.cfg)})
	}
}

// sampledState returns the part of e that a score rests on.
func (c *core) sampledState(e *entry.Entry, score uint64, cfg *config) uint32 {
	if score == expiredScore || cfg.policy == VolatileTTL {
		deadline := e.Deadline(c.clock)
		return uint32(deadline ^ deadline>>32)
	}
	return uint32(e.Meta())
}

// evictFromPool evicts the best candidate that is still as it was when sampled, and reports whether there was one.
func (c *core) evictFromPool(v *evictor, o *operation) bool {
	for !v.pool.Empty() {
		victim := v.pool.Pop()
		s := c.dict.shardOf(victim.Hash)
		s.mu.Lock()
		t := c.dict.tableOf(s)
		e, at := t.First(victim.Hash)
		if e != nil && !c.isCandidate(e, victim, o) {
			e, at = t.Find(victim.Hash, func(e *entry.Entry) bool { return c.isCandidate(e, victim, o) })
		}
		cause := Evicted
		if e != nil && e.Has(entry.HasDeadline) {
			cause = c.causeOr(e, Evicted, o.now)
		}
		if e == nil || cause == Evicted && victim.Score == expiredScore {
			s.mu.Unlock()
			continue
		}
		meta := e.Meta()
		c.unlinkAndUnlock(s, e, &at, cause, o)
		if o.cfg.format == adaptiveField {
			c.learnEviction(v, meta, victim, cause, o)
		}
		return true
	}
	return false
}

// isCandidate reports whether e is still as it was when it was sampled, and may be evicted. The lock is held.
func (c *core) isCandidate(e *entry.Entry, sampled pool.Candidate, o *operation) bool {
	return c.sampledState(e, sampled.Score, o.cfg) == sampled.State && (o.replacing == nil || !c.same(e, o.replacing)) &&
		(o.cfg.policy.class() == table.All || e.Timed())
}
