package ember

// A hand is one evictor: a place in the dict from which it samples, and a pool. Every hand ranges
// over the whole keyspace, so the number of shards has no bearing on the choice of victims.
//
// A write holds a hand while it makes room and admits its key. A single goroutine always uses the
// first. Goroutines that meet on one move apart to others, and then share no evictor's cache lines.

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/stripe"
)

const maxHands = 32

type hands struct {
	all       [maxHands]atomic.Pointer[hand] // made on demand
	preferred [stripe.Hints]atomic.Uint32    // by goroutine
	inUse     atomic.Uint32                  // how many of all may be used
	_         cacheLinePad
	lap       atomic.Uint32 // the last shard that any hand entered, once there are several
	_         cacheLinePad
}

type hand struct {
	mu     sync.Mutex // guards the rest
	cfg    *config    // under which the pool was filled
	shard  int
	cursor int
	owed   int // samples; chains are read whole, so it can be negative
	batch  int // samples to draw at once
	pool   pool
	random rand.PCG
	// Scratch space for one draw.
	fields [maxDrawn]uint32
	worths [maxDrawn]float32

	entries     int // a recent size of the cache
	tickLength  int
	inserts     int // not yet added to the recency clock
	insertBatch int // how many are added at once
	evictions   uint32
	learner     *adaptive.Hand
}

// takeHand returns a locked hand.
func (c *core) takeHand(cfg *config) *hand {
	preferred := &c.hands.preferred[stripe.Hint()]
	h := c.hands.all[preferred.Load()%maxHands].Load()
	if h == nil || !h.mu.TryLock() {
		h = c.takeHandSlow(cfg, preferred)
	}
	if h.cfg != cfg {
		h.cfg, h.pool.len, h.owed = cfg, 0, 0
		c.followSize(h, cfg)
	}
	return h
}

func (c *core) takeHandSlow(cfg *config, preferred *atomic.Uint32) *hand {
	inUse := c.hands.inUse.Load()
	if inUse == 0 {
		// Twice the processors, since a goroutine can be preempted with a hand.
		inUse = uint32(min(2*runtime.GOMAXPROCS(0), maxHands))
		c.hands.inUse.Store(inUse)
	}
	for i := range inUse {
		slot := &c.hands.all[i]
		if slot.Load() == nil {
			slot.CompareAndSwap(nil, c.newHand(cfg, int(i)))
		}
		if h := slot.Load(); h.mu.TryLock() {
			preferred.Store(i)
			return h
		}
	}
	h := c.hands.all[stripe.Hint()%inUse].Load()
	h.mu.Lock()
	return h
}

func (c *core) newHand(cfg *config, index int) *hand {
	// Hands start far apart: one right behind another would sample only survivors.
	h := &hand{shard: index * 37 % len(c.dict.shards)}
	h.random.Seed(c.random(cfg), uint64(index))
	h.learner = c.model.NewHand()
	return h
}

// followSize updates what h knows of the cache's size.
func (c *core) followSize(h *hand, cfg *config) {
	h.entries = int(c.budget.entries.Load())
	h.tickLength = max(h.entries/ticksPerTurnover, 1)
	if h.batch = 0; !cfg.policy.random() {
		h.batch = min(h.entries/64, 6*cfg.samples, maxBatch) // the pool must hold the victims of a batch
	}
	if cfg.policy == Adaptive {
		h.tickLength = c.adaptiveTickLength(h.entries, cfg)
	}
	h.insertBatch = min(h.tickLength/4, maxUncounted)
}
