package ember

// The cache and its basic methods. docs/architecture.md has the glossary, and the path of a read, a write and a load.
//
// Only a thin layer knows the types of keys and values: the exported methods and typed.go. It puts
// them into entries, and the rest of the work is done by a core, which is compiled only once.
//
// Locks are taken in this order, and none of the caller's code runs under any, not even its clock:
//
//	a pool's lock  the limits of the caches that share a budget; it is never held together with the next three
//	evictor.mu     one evictor's cursor and pool; or sweep.mu, the cursor of the guard's evictions
//	reclaiming     evictions toward a lowered limit
//	shard.mu       a shard's tables, counters, flights and holds
//	all the rest   each guards one structure, and takes none of the above

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/forecast"
	"github.com/ember/ember/internal/keyhash"
	"github.com/ember/ember/internal/recency"
	"github.com/ember/ember/internal/stackmark"
	"github.com/ember/ember/internal/stripe"
	"github.com/ember/ember/internal/table"
	"github.com/ember/ember/internal/tags"
	"github.com/ember/ember/internal/ticker"
)

// A Cache maps keys to values within a budget. Make one with [New].
// All methods are safe for concurrent use, and those on one key are linearizable.
type Cache[K comparable, V any] struct {
	hasher   keyhash.Hasher[K]
	listener func(K, V, Cause)
	sizer    func(K, V) int64
	core     core
}

// core is the part of a cache that does not depend on the types of its keys and values.
type core struct {
	// Most operations read these, and few write them.
	layout    entry.Layout
	tally     atomic.Pointer[stripe.Tally] // nil without WithStats
	forecast  *forecast.Forecast           // nil without WithForecast
	config    atomic.Pointer[config]
	clock     *clock.Clock
	budget    *budget.Account
	model     *adaptive.Model
	typed     typed
	offHeap   *offHeap       // nil without WithOffHeap
	listening bool           // there is a listener
	mark      stackmark.Mark // on the stack while the listener runs
	expiring  atomic.Bool    // some entry has had a deadline
	evicting  atomic.Bool    // some write has had to make room
	snapshots atomic.Int32   // running now; resizing is avoided meanwhile
	tags      tags.Index
	dict      dict
	meter     meter
	leases    leases
	evictors  evictors
	ticker    ticker.Ticker

	sharing     sharing
	recency     recency.Clock
	configuring sync.Mutex // orders changes of config, with what follows from them
	reclaiming  sync.Mutex // held from seeing an excess until its victim's room is released, so that no two evict for the same
	counts      counts
	tagLog      tags.Log
	loads       loads
	cycle       expiryCycle
	lazy        freeQueue
	overage     overage
	draws       atomic.Uint64 // random numbers drawn under WithSeed
}

// New returns an empty cache. Without [WithMaxMemory] or [WithMaxEntries] it is unbounded.
// The error names the option at fault.
func New[K comparable, V any](opts ...Option) (*Cache[K, V], error) {
	cfg := defaultConfig()
	if err := cfg.apply(opts, false); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{hasher: keyhash.Random[K]()}
	if cfg.seeded {
		c.hasher = keyhash.Seeded[K](cfg.seed)
	}
	err := errors.Join(
		assign("WithSizer", cfg.sizer, &c.sizer),
		assign("WithOnRemove", cfg.listener, &c.listener),
		assign("WithKeyCodec", cfg.keyCodec, new(Codec[K])),
		assign("WithCodec", cfg.valueCodec, new(Codec[V])),
	)
	if err != nil {
		return nil, err
	}
	c.core.typed, c.core.layout = c, entry.LayoutOf[K, V]()
	if err := c.core.init(cfg, reflect.TypeFor[K](), reflect.TypeFor[V]()); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *core) init(cfg config, key, value reflect.Type) error {
	c.clock, c.budget, c.model = clock.New(cfg.clock, cfg.coarseness), new(budget.Account), adaptive.New()
	c.initMeter(&cfg, key, value)
	c.dict.init(shardsFor(&cfg))
	if cfg.listener != nil {
		c.listening, c.mark = true, stackmark.New()
		c.leases.holds = make([]smallMap[entryID, *hold], len(c.dict.shards))
	}
	if cfg.offHeap {
		if err := c.initOffHeap(&cfg, key); err != nil {
			c.clock.Stop()
			return err
		}
	}
	c.tagLog.Capacity = tagLogCapacity(&cfg)
	c.loads.init(len(c.dict.shards))
	c.lazy.idle.L = &c.lazy.mu
	c.initTicker()
	c.install(nil, cfg)
	return c.initSharing(value)
}

func (c *core) random(cfg *config) uint64 {
	if cfg.seeded {
		var source rand.PCG
		source.Seed(cfg.seed, c.draws.Add(1))
		return source.Uint64()
	}
	return rand.Uint64()
}

// randomFraction returns a number from 0 to below 1.
func (c *core) randomFraction(cfg *config) float64 { return float64(c.random(cfg)>>11) / (1 << 53) }

// Get returns key's value, and whether there is one. It counts as a use of the entry, for
// eviction and for an idle timeout. On the heap it allocates nothing, and takes a lock only to
// remove an entry that it finds expired.
func (c *Cache[K, V]) Get(key K) (V, bool) { return c.get(key, nil) }

// A lookup is an entry that a read found, which may be nil.
type lookup struct {
	entry *entry.Entry
	bound int64 // the clock's Bound as of the read, or clock.Past if that was not needed
}

// get is Get that also puts the key's live entry, which may be a cached absence, in found, unless that is nil.
//
// It probes the first bucket itself, which decides nine calls in ten. Its instructions mostly wait
// for one another, so the fewer there are, the more of the next call the processor can begin meanwhile.
func (c *Cache[K, V]) get(key K, found *lookup) (value V, ok bool) {
	hash := c.hasher.Inline()(key)
	if c.core.offHeap != nil {
		return c.getOffHeap(hash, key, found)
	}
	deletingTags := c.core.tags.Deleting() // before the entry is found, as its documentation says
	var e *entry.Entry
	if t := c.core.dict.tableFor(hash); t != nil {
		b := t.Bucket(t.Home(hash))
		control := b.Control()
		if m := control.Matches(hash); m != 0 {
			e = b.Entry(m.First())
		} else if t.EndsAt(control) {
			c.core.countMiss(hash)
			return value, false
		}
	}
	if e == nil || !entry.HasKey[K](&c.core.layout)(e, key) {
		e, _ = c.find(hash, key)
		if e == nil {
			c.core.countMiss(hash)
			return value, false
		}
	}
	meta, bound := e.Meta(), clock.Past
	if meta.Has(entry.HasDeadline) {
		if e.DeadlineWord() != clock.Never {
			bound = c.core.clock.Bound()
		}
		if bound >= e.DeadlineWord() || meta.Has(entry.HasIdle|entry.HasExtras) && !c.core.useIfSurelyLive(e, bound, deletingTags) {
			e = c.core.useIfLive(e)
			if !e.Present() {
				c.core.countAbsence(hash, e, found)
				return value, false
			}
			meta, bound = e.Meta(), clock.Past
		}
	}
	if found != nil {
		*found = lookup{e, bound}
	}
	if !c.core.recency.IsCurrent(uint32(meta)) {
		c.core.touch(e)
	}
	if tally := c.core.tally.Load(); tally != nil {
		tally.Count(true)
		if c.core.forecast.Samples(hash) {
			c.core.forecastLookup(hash, e)
		}
	}
	return entry.Value[V](&c.core.layout, e), true
}

// keepInlinable is never called. get is compiled in the package that chooses K and V, where a function
// of another package is inlined only if this package has inlined it in code that is not generic.
//
//nolint:unused // as above
func keepInlinable(c *core, t *table.Table, e *entry.Entry) bool {
	control := t.Bucket(t.Home(0)).Control()
	return c.tags.Deleting() || e.DeadlineWord() == 0 || t.EndsAt(control) || t.Bucket(0).Entry(control.Matches(0).First()) == e
}

// countMiss records a use of a key that has no live entry.
func (c *core) countMiss(hash uint32) {
	c.model.Missed(hash, c.recency.Now())
	c.countLookup(hash, nil)
}

// countAbsence ends a get that has no value. e is the key's cached absence, or nil.
func (c *core) countAbsence(hash uint32, e *entry.Entry, found *lookup) {
	if e == nil {
		c.countMiss(hash)
		return
	}
	if found != nil {
		*found = lookup{e, clock.Past}
	}
	c.touch(e)
	c.countLookup(hash, nil)
}

// countHit is countLookup for a use that found a value off the heap, and no longer has its entry.
func (c *core) countHit(hash uint32) {
	if tally := c.tally.Load(); tally != nil {
		tally.Count(true)
		if c.forecast.Samples(hash) {
			c.forecastHitOffHeap(hash)
		}
	}
}

// countLookup records a lookup that found the value in e, or none if that is nil.
func (c *core) countLookup(hash uint32, e *entry.Entry) {
	if tally := c.tally.Load(); tally != nil {
		tally.Count(e != nil)
		if c.forecast.Samples(hash) {
			c.forecastLookup(hash, e)
		}
	}
}

// Peek is [Cache.Get] that does not count as a use of the entry.
func (c *Cache[K, V]) Peek(key K) (value V, ok bool) {
	hash := c.hasher.Hash(key)
	e := c.core.readable(c.findValue(hash, key))
	c.core.countLookup(hash, e)
	return c.valueOf(e), e != nil
}

// Set stores value under key, with a fresh deadline and tags, evicting other entries if it must.
// If it returns nil the value is visible at once. If it returns an error, the caller still owns value.
//
// With [ErrTooLarge] or [ErrUnmeasurable] it evicts the key's old value, if the policy may evict
// that key, so that nobody goes on reading it. With any other error, key is as it was.
func (c *Cache[K, V]) Set(key K, value V, opts ...SetOption) error {
	hash := c.hasher.Inline()(key)
	if c.core.offHeap != nil {
		return c.setOffHeap(hash, key, value, opts)
	}
	stored, at := c.find(hash, key)
	if len(opts) == 0 && stored != nil && c.core.config.Load().setsInPlace && !stored.Timed() && c.core.overwrite(stored, at, unsafe.Pointer(&value), nil, nil) {
		return nil
	}
	var w write // a literal would be built apart and then copied
	w.hash, w.stored, w.at, w.evictsIfRefused = hash, stored, at, true
	_, err := c.put(&w, key, value, opts)
	return err
}

// Add is [Cache.Set] only if key is absent. It reports whether it stored value.
func (c *Cache[K, V]) Add(key K, value V, opts ...SetOption) (bool, error) {
	var w write
	w.hash, w.requires = c.hasher.Hash(key), missing
	w.stored, w.at = c.find(w.hash, key)
	return c.put(&w, key, value, opts)
}

// Replace is [Cache.Set] only if key is present, and reports whether it stored value.
// The entry keeps its TTL, idle timeout and tags, except for those that opts give.
func (c *Cache[K, V]) Replace(key K, value V, opts ...SetOption) (bool, error) {
	hash := c.hasher.Hash(key)
	stored, at := c.find(hash, key)
	if len(opts) == 0 && stored != nil && c.core.overwrite(stored, at, unsafe.Pointer(&value), nil, nil) {
		return true, nil
	}
	var w write
	w.hash, w.stored, w.at, w.evictsIfRefused, w.requires, w.keepsOptions = hash, stored, at, true, present, true
	return c.put(&w, key, value, opts)
}

// Delete removes key, and reports whether it held a value. It also discards a load of key that is in flight.
func (c *Cache[K, V]) Delete(key K) bool {
	o := c.core.begin()
	e, _ := c.remove(c.hasher.Hash(key), key, Deleted, nil, &o)
	return e != nil
}

// Len returns the number of entries. As in Redis, it includes expired ones that have not yet been
// reclaimed. It also includes those that concurrent writes are about to add, and never passes the limit.
func (c *Cache[K, V]) Len() int { return c.core.len() }

func (c *core) len() int { return int(max(c.budget.Entries()-c.counts.absences.Load(), 0)) }

// Close empties the cache, reporting each value as [Closed], cancels the contexts of its loaders,
// and stops its background work. After it, reads miss and writes fail with [ErrClosed].
//
// It waits for the listener's calls that are queued or running in the background, unless it is called
// from that listener. It does not wait for leases or loaders. Do not call it from a sizer, codec or clock.
//
// Closing twice is harmless, and a cache dropped without Close is collected, unreported. The error is always nil.
func (c *Cache[K, V]) Close() error {
	c.core.close()
	return nil
}

func (c *core) close() {
	c.markClosed()
	c.clock.Stop()
	c.ticker.Stop()
	cleared := c.clear(Closed)
	c.leavePool()
	c.loads.group.Close()
	c.runInline(cleared)
	c.drainQueue()
	if c.offHeap != nil {
		c.offHeap.store.ReleaseSpares(true)
	}
	c.awaitBackground()
}
