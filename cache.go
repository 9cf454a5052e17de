package ember

// Locks are taken in this order: a hand (evict.go), a shard (dict.go), a stripe of tags (tags.go).
// The others are leaves. No caller's code runs under any of them, not even its clock.

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/keyhash"
	"github.com/ember/ember/internal/stripe"
)

// A Cache maps keys to values within a budget. Make one with [New].
// All methods are safe for concurrent use, and those on one key are linearizable.
type Cache[K comparable, V any] struct {
	// Read by most operations, and seldom written.
	hasher     keyhash.Hasher[K]
	word       wordKind
	tally      atomic.Pointer[stripe.Tally] // nil without WithStats
	config     atomic.Pointer[config]
	clock      *clock.Clock
	expiring   atomic.Bool  // some entry has had a deadline
	snapshots  atomic.Int32 // running now; resizing is avoided meanwhile
	dict       dict[K, V]
	shapeCosts shapeCosts
	meter      meter[K, V]
	listener   func(K, V, Cause)
	model      *adaptive.Model
	hands      hands
	background background

	recency recency
	budget  budget
	tags    tagIndex
	cycle   expiryCycle
	lazy    freeQueue[K, V]
	loads   loadCounters
	overage overage
	draws   atomic.Uint64 // random numbers drawn under WithSeed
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
		hasher:     keyhash.Random[K](),
		word:       wordKindOf[V](),
		clock:      clock.New(cfg.clock, cfg.coarseness),
		shapeCosts: newShapeCosts[K, V](),
		meter:      newMeter(sizer),
		listener:   listener,
		model:      adaptive.New(),
	}
	if cfg.seeded {
		c.hasher = keyhash.Seeded[K](cfg.seed)
	}
	c.dict.init(shardsFor(&cfg))
	c.tags.latest.Store(new(tagDeletion))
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

func (c *Cache[K, V]) random(cfg *config) uint64 {
	if cfg.seeded {
		var source rand.PCG
		source.Seed(cfg.seed, c.draws.Add(1))
		return source.Uint64()
	}
	return rand.Uint64()
}

// Get returns key's value, and whether there is one. It counts as a use of the entry, for
// eviction and for an idle timeout. It allocates nothing, and takes a lock only to remove an
// entry that it finds expired.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	value, ok, _, _ = c.use(key)
	return
}

// use is Get. It also returns the live entry, which may be a cached absence, and the time if it
// had to read it, or else clock.Past.
//
// It repeats dict.find's loop, and leaves all else to useSlow, because the fewer instructions a
// read takes, the more of the next read's cache misses overlap with its own.
func (c *Cache[K, V]) use(key K) (value V, ok bool, e *entry[K, V], now int64) {
	var hash uint32
	if c.hasher.IsWord() {
		hash = c.hasher.Word(key)
	} else {
		hash = c.hasher.Hash(key)
	}
	shard, position := c.dict.split(hash)
	for t := c.dict.tables[shard].Load(); t != nil; t = t.next.Load() {
		for b := &t.buckets[t.home(position)]; b != nil; b = b.next.Load() {
			for m := matches(b.control.Load(), hash); m != 0; m &= m - 1 {
				if e = b.slots[bits.TrailingZeros64(m)/8].Load(); e == nil || e.key != key {
					continue
				}
				meta := e.loadMeta()
				if now = clock.Past; meta&(flagDeadline|flagExtras) == flagDeadline && e.timed() {
					now = c.clock.Now()
				}
				if meta&flagDeadline != 0 && (meta&flagExtras != 0 || now >= e.deadline()) {
					return c.useSlow(e)
				}
				if !c.recency.isCurrent(meta) {
					c.touch(e)
				}
				if tally := c.tally.Load(); tally != nil {
					tally.Count(true)
				}
				return c.valueOf(e), true, e, now
			}
		}
	}
	c.model.Missed(hash, c.recency.now())
	if tally := c.tally.Load(); tally != nil {
		tally.Count(false)
	}
	return value, false, nil, clock.Past
}

// useSlow is use for an entry that has extras or looks expired.
func (c *Cache[K, V]) useSlow(found *entry[K, V]) (value V, ok bool, e *entry[K, V], now int64) {
	e, now = c.checkAndSlide(found)
	if e != nil && !c.recency.isCurrent(e.loadMeta()) {
		c.touch(e)
	}
	if c.count(e); e.present() {
		value, ok = c.valueOf(e), true
	}
	return value, ok, e, now
}

// present reports whether e holds a value.
func (e *entry[K, V]) present() bool {
	return e != nil && atomic.LoadUint32(&e.meta)&flagAbsent == 0
}

func (c *Cache[K, V]) count(e *entry[K, V]) {
	if tally := c.tally.Load(); tally != nil {
		tally.Count(e.present())
	}
}

// lookup returns key's entry if it holds a live value. It does not count as a use.
func (c *Cache[K, V]) lookup(hash uint32, key K) *entry[K, V] {
	if e, _ := c.check(c.dict.find(hash, key)); e.present() {
		return e
	}
	return nil
}

// Peek is [Cache.Get] that does not count as a use of the entry.
func (c *Cache[K, V]) Peek(key K) (value V, ok bool) {
	e := c.lookup(c.hasher.Hash(key), key)
	if c.count(e); e == nil {
		return value, false
	}
	return c.valueOf(e), true
}

// Info describes an entry.
type Info struct {
	// Deadline is when the entry expires unless it is used again, or zero if it never does.
	Deadline time.Time
	// TTL is the time left until Deadline, or 0 if there is none.
	TTL time.Duration
	// Size is what the entry takes of the budget. Without WithMaxMemory, the heap that its key and value refer to is left out.
	Size int64
	// Idle is about how long ago the entry was last used, or under LRM last modified.
	// Under LFU it is in whole minutes. Under Adaptive, in a full cache with few writes, it may be far too long.
	Idle time.Duration
	// Frequency is the logarithmic counter under LFU, a small use count under Adaptive, and otherwise 0.
	Frequency int
	// Tags are the entry's tags, sorted.
	Tags []string
}

// Inspect describes key's entry. It does not count as a use.
func (c *Cache[K, V]) Inspect(key K) (Info, bool) {
	moment, now := c.clock.Moment(), c.clock.Now()
	e := c.lookup(c.hasher.Hash(key), key)
	if c.count(e); e == nil {
		return Info{}, false
	}
	info := Info{Size: c.cost(e), Tags: tagNames(e.tags())}
	// Another caller may have seen the entry expire since the lookup.
	if deadline := max(e.deadline(), now+1); deadline != clock.Never {
		info.Deadline, info.TTL = moment.Time(deadline), clock.Until(deadline, now)
	}
	info.Idle, info.Frequency = c.usage(c.config.Load(), e, now)
	return info, true
}

// Len returns the number of entries. As in Redis, it includes expired ones that have not yet been
// reclaimed. It also includes those that concurrent writes are about to add, and never passes the limit.
func (c *Cache[K, V]) Len() int {
	return int(max(c.budget.entries.Load()-c.budget.absences.Load(), 0))
}

// Close empties the cache, reporting each value as [Closed], and stops its background work.
// It waits for the listener's calls that are queued or running in the background, unless it is
// called from a listener, but not for leases or loads. After it, reads miss and writes fail with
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
