package ember

// A load is one call of a loader, and a flight is one key's part in it. A key's flight is
// registered in its shard, under the shard's lock, and callers that miss the key join it.
//
// Every write or removal of the key ends the registration. The flight still gives its result to
// those who already wait, but cannot store it, and later callers start another.
//
// Tags that the loader returns cannot be known in advance, so a flight is checked against the log
// of deleted tags when it stores its result, and so is each caller that joined it after a deletion.

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/loadctx"
)

type loadState struct {
	spare                                *sync.Pool // of *load; apart, since the runtime would keep the cache alive through it
	failures, refreshes, refreshFailures atomic.Uint64
	refreshing                           atomic.Int32 // background loads running now
}

// A loader is one of the three forms of function that callers pass.
type loader[K comparable, V any] struct {
	plain  func(context.Context, K) (V, error)
	result func(context.Context, K) (Result[V], error)
	many   func(context.Context, []K) (map[K]V, error)
}

type load[K comparable, V any] struct {
	ctx        *loadctx.Context // allocated apart: a value that keeps its context must not keep the load
	loader     loader[K, V]
	terms      terms
	since      *tagDeletion
	background bool
	first      flight[K, V] // in the same allocation, since most loads have no other
	others     []*flight[K, V]
	started    bool // first is in use
	landing    bool // Close waits for its notices
	// notices wait until every flight has landed, so that a listener cannot come to wait for one.
	notices []notice
}

type flight[K comparable, V any] struct {
	load      *load[K, V]
	key       K
	hash      uint32
	refreshed *entry   // the live entry when it began, if any
	inherited []string // that entry's tags

	// Set under the shard's lock, while the flight is registered.
	done chan struct{} // made for the first waiter
	hold *hold         // for callers that want a lease

	// Set before done is closed.
	stored  bool
	landed  bool
	unheld  bool // the value belongs to another entry, so hold does not protect it
	crashed *PanicError
	value   V
	err     error
	tags    []string
}

func (c *Cache[K, V]) newLoad(ctx context.Context, loader loader[K, V], given terms) *load[K, V] {
	l, _ := c.loads.spare.Get().(*load[K, V])
	if l == nil {
		l = new(load[K, V])
	}
	l.ctx, l.loader, l.terms, l.since = loadctx.New(ctx, c.config.Load().loadTimeout), loader, given, c.tags.latest.Load()
	return l
}

// recycle keeps f's load for another, if nobody but its own caller can have seen it: it had no
// waiters, and stored its value, so that no Close took it from its shard.
func (c *Cache[K, V]) recycle(f *flight[K, V]) {
	if l := f.load; f.done == nil && f.stored {
		*l = load[K, V]{}
		c.loads.spare.Put(l)
	}
}

func (l *load[K, V]) flights(yield func(*flight[K, V]) bool) {
	if !l.started || !yield(&l.first) {
		return
	}
	for _, f := range l.others {
		if !yield(f) {
			return
		}
	}
}

func (l *load[K, V]) postpone(o *operation) { l.notices = o.takeNotices(l.notices) }

// flightsOf returns the flights that are registered in s, whose lock is held.
func (c *Cache[K, V]) flightsOf(s *shard) *smallMap[K, *flight[K, V]] { return &c.flights[s.index] }

// dropFlights ends every registration in s, and returns the flights.
func (c *Cache[K, V]) dropFlights(s *shard) map[K]*flight[K, V] {
	flights := c.flightsOf(s).byKey
	*c.flightsOf(s) = smallMap[K, *flight[K, V]]{}
	return flights
}

// startFlight registers a flight of l for key. current is the live entry that it refreshes, if any.
func (c *Cache[K, V]) startFlight(s *shard, l *load[K, V], hash uint32, key K, current *entry) *flight[K, V] {
	f := &l.first
	if l.started {
		f = new(flight[K, V])
		l.others = append(l.others, f)
	}
	l.started = true
	f.load, f.key, f.hash, f.refreshed, f.inherited = l, key, hash, current, tagNames(current.tags())
	c.flightsOf(s).put(key, f)
	s.loads++
	return f
}

// joinable returns key's flight if its result is still of use to a new caller.
func (c *Cache[K, V]) joinable(s *shard, key K) *flight[K, V] {
	f := c.flightsOf(s).byKey[key]
	if f == nil || f.load.ctx.Left() <= 0 || f.load.since.covers(f.load.terms.tags, nil) || f.load.since.covers(f.inherited, nil) {
		return nil
	}
	return f
}

// handOverHold ties the leases that f's callers asked for to the entry that it stored. f may be nil.
func (f *flight[K, V]) handOverHold(e *entry) {
	if f != nil && f.hold != nil && f.hold.leases > 0 && e.present() {
		f.hold.attach(e)
	}
}

func cancelRefreshes[K comparable, V any](flights map[K]*flight[K, V]) {
	for _, f := range flights {
		if f.load.background {
			f.load.ctx.Cancel()
		}
	}
}
