package ember

// Locks are taken in this order: a hand (hand.go), a shard (dict.go), a stripe of tags (tags.go).
// The others are leaves. No caller's code runs under any of them, not even its clock.

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/keyhash"
	"github.com/ember/ember/internal/stripe"
)

// A Cache maps keys to values within a budget. Make one with [New].
// All methods are safe for concurrent use, and those on one key are linearizable.
type Cache[K comparable, V any] struct {
	core
	hasher  keyhash.Hasher[K]
	word    wordKind
	meter   meter[K, V]
	flights []smallMap[K, *flight[K, V]] // by shard
	loads   loadState
}

// core is the part of a cache that does not depend on the types of its keys and values.
type core struct {
	// Read by most operations, and seldom written.
	dict       dict
	tally      atomic.Pointer[stripe.Tally] // nil without WithStats
	config     atomic.Pointer[config]
	clock      *clock.Clock
	model      *adaptive.Model
	listener   func(*entry, Cause) // nil without WithOnRemove
	expiring   atomic.Bool         // some entry has had a deadline
	snapshots  atomic.Int32        // running now; resizing is avoided meanwhile
	shapeCosts shapeCosts
	holds      []smallMap[*entry, *hold] // by shard, if there is a listener
	hands      hands
	background background

	recency recency
	budget  budget
	tags    tagIndex
	cycle   expiryCycle
	lazy    freeQueue
	overage overage
	draws   atomic.Uint64 // random numbers drawn under WithSeed
	_       cacheLinePad
}

// New returns an empty cache. Without [WithMaxMemory] or [WithMaxEntries] it is unbounded.
// The error names the option at fault.
func New[K comparable, V any](opts ...Option) (*Cache[K, V], error) {
	cfg := defaultConfig()
	if err := cfg.apply(opts, false); err != nil {
		return nil, err
	}
	sizer, sizerErr := typed[func(K, V) int64]("WithSizer", cfg.sizer)
	listener, listenerErr := typed[func(K, V, Cause)]("WithOnRemove", cfg.listener)
	_, keyCodecErr := typed[Codec[K]]("WithKeyCodec", cfg.keyCodec)
	_, valueCodecErr := typed[Codec[V]]("WithCodec", cfg.valueCodec)
	if err := errors.Join(sizerErr, listenerErr, keyCodecErr, valueCodecErr); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{
		core:   core{clock: clock.New(cfg.clock, cfg.coarseness), shapeCosts: newShapeCosts[K, V](), model: adaptive.New()},
		hasher: keyhash.Random[K](),
		word:   wordKindOf[V](),
		meter:  newMeter(sizer),
	}
	if cfg.seeded {
		c.hasher = keyhash.Seeded[K](cfg.seed)
	}
	c.dict.init(shardsFor(&cfg))
	c.flights = make([]smallMap[K, *flight[K, V]], len(c.dict.shards))
	if listener != nil {
		c.listener = func(e *entry, cause Cause) { listener(c.item(e).key, c.item(e).value, cause) }
		c.holds = make([]smallMap[*entry, *hold], len(c.dict.shards))
	}
	c.tags.latest.Store(new(tagDeletion))
	c.loads.spare = new(sync.Pool)
	c.lazy.idle.L = &c.lazy.mu
	c.initBackground()
	c.install(nil, cfg)
	return c, nil
}

// shardsFor gives small limits few shards, since each shard in use costs a table. It keeps at least
// eight where it can, for writers to spread over and in case the limit is raised later.
func shardsFor(cfg *config) int {
	return int(max(min(maxShards, max(cfg.maxEntries/64, 8), cfg.maxMemory/(16<<10)), 1))
}

func (c *core) random(cfg *config) uint64 {
	if cfg.seeded {
		var source rand.PCG
		source.Seed(cfg.seed, c.draws.Add(1))
		return source.Uint64()
	}
	return rand.Uint64()
}

// Len returns the number of entries. As in Redis, it includes expired ones that have not yet been
// reclaimed. It also includes those that concurrent writes are about to add, and never passes the limit.
func (c *Cache[K, V]) Len() int {
	return int(max(c.budget.entries.Load()-c.budget.absences.Load(), 0))
}

// Close empties the cache, reporting each value as [Closed], and stops its background work.
// It waits for the listener's calls that are queued or running in the background, unless it is
// called from a listener, but not for leases or loads. Of the other callbacks, only loaders and
// Compute's function may call it. After it, reads miss and writes fail with
// [ErrClosed]. Closing twice is harmless, and a cache dropped without Close is collected, unreported.
// The error is always nil.
func (c *Cache[K, V]) Close() error {
	for {
		cfg := c.config.Load()
		closed := *cfg
		closed.closed, closed.shortcutShape = true, noShortcut
		if c.config.CompareAndSwap(cfg, &closed) {
			break
		}
	}
	c.clock.Stop()
	c.background.stop()
	c.runInline(c.detachAll(Closed))
	c.drainQueue()
	if !inListener() {
		c.background.wait()
		c.lazy.wait()
	}
	return nil
}
