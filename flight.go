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
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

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

// fly runs l's loader and lands every flight, whatever the loader does.
// A panic goes on up this goroutine's stack if inline, and otherwise is logged.
func (c *Cache[K, V]) fly(l *load[K, V], inline bool) {
	returned := false
	defer func() {
		if l.landing {
			defer c.lazy.addLanding(-1)
		}
		var problem any
		if !returned {
			problem = recover()
			c.crash(l, &PanicError{Value: problem, Stack: debug.Stack()}, inline)
		}
		l.ctx.Cancel()
		if len(l.notices) != 0 {
			c.runInline(&job{notices: l.notices})
		}
		if problem != nil && inline {
			panic(problem)
		}
	}()
	switch f := &l.first; {
	case l.loader.plain != nil:
		value, err := l.loader.plain(l.ctx, f.key)
		c.land(f, &Result[V]{Value: value}, err)
	case l.loader.result != nil:
		result, err := l.loader.result(l.ctx, f.key)
		c.land(f, &result, err)
	default:
		c.flyMany(l)
	}
	returned = true
}

// beginLanding is called once the loader has returned, and before any caller is woken.
func (c *Cache[K, V]) beginLanding(l *load[K, V]) {
	if c.listener != nil && !l.landing {
		l.landing = true
		c.lazy.addLanding(1)
	}
}

func (c *Cache[K, V]) crash(l *load[K, V], problem *PanicError, inline bool) {
	if !inline && !l.background { // a refresh's failure is logged anyway
		c.config.Load().log().Error("ember: a loader panicked", "panic", problem.Value, "stack", string(problem.Stack))
	}
	for f := range l.flights {
		if !f.landed {
			f.crashed = problem
			c.fail(f, problem)
		}
	}
}

func (c *Cache[K, V]) flyMany(l *load[K, V]) {
	keys := make([]K, 0, 1+len(l.others))
	for f := range l.flights {
		keys = append(keys, f.key)
	}
	values, err := l.loader.many(l.ctx, keys)
	c.beginLanding(l)
	used := 0
	for f := range l.flights {
		value, found := values[f.key]
		switch {
		case errors.Is(err, ErrNotFound):
			// A batch says "not found" by leaving a key out. Callers must not take its failure for that.
			c.fail(f, errors.New("ember: the batch loader failed: "+err.Error()))
		case err != nil:
			c.fail(f, err)
		case found:
			used++
			c.land(f, &Result[V]{Value: value}, nil)
		default:
			c.land(f, &Result[V]{}, ErrNotFound)
		}
	}
	if c.listener == nil || used == len(values) {
		return
	}
	asked := make(map[K]bool, len(keys))
	for f := range l.flights {
		asked[f.key] = err == nil
	}
	for key, value := range values {
		if !asked[key] {
			c.reject(l, key, value, nil)
		}
	}
}

// land stores what the loader returned for f, if f is still registered, and wakes its waiters.
func (c *Cache[K, V]) land(f *flight[K, V], result *Result[V], err error) {
	c.beginLanding(f.load)
	absent := err != nil && errors.Is(err, ErrNotFound)
	if err != nil && !absent {
		c.fail(f, err)
		return
	}
	w := write[K, V]{key: f.key, hash: f.hash, terms: f.load.terms, absent: absent, flight: f}
	var problem error
	if f.load.loader.result != nil {
		problem = w.terms.add(result.options(), c.clock)
	}
	if !w.terms.tagged {
		w.terms.tags = f.inherited
	}
	f.tags = w.terms.tags
	keep := !result.NoStore
	if absent {
		ttl := c.config.Load().negativeTTL
		keep = keep && ttl > 0
		w.terms = terms{expiry: ttlOption, limit: int64(ttl), tags: f.tags}
	} else {
		w.value = result.Value
		if c.listener != nil && f.refreshed.present() && sameReference(&c.item(f.refreshed).value, &w.value) {
			w.requires, w.seen = unchanged, c.versionOf(f.refreshed) // if it has left, the listener has released it
		}
	}
	if keep && problem == nil {
		f.stored, problem = c.store(&w)
	}
	// The caller has its value whether or not there was room, but must learn of a mistake of its own.
	if problem != nil && !isAboutRoom(problem) && !errors.Is(problem, ErrClosed) {
		if !absent {
			c.reject(f.load, f.key, w.value, f)
		}
		c.fail(f, problem)
		return
	}
	if !f.stored {
		c.abandon(f, true)
		if !absent {
			c.reject(f.load, f.key, w.value, f)
		}
	}
	f.wake(w.value, err)
}

// abandon ends the registration of a flight that stores nothing. If the source has answered, it also
// removes the value that f was to refresh, which is now known to be out of date.
func (c *Cache[K, V]) abandon(f *flight[K, V], answered bool) {
	o := c.begin()
	if answered {
		c.readClockIfNeeded(&o)
	}
	s := c.dict.shardOf(f.hash)
	s.mu.Lock()
	if c.flightsOf(s).byKey[f.key] == f {
		c.flightsOf(s).remove(f.key)
		if e, at := c.locate(f.hash, f.key); e != nil && answered {
			c.unlink(s, e, at, e.causeOr(Deleted, o.now), &o)
		}
	}
	s.mu.Unlock()
	if answered {
		f.load.postpone(&o)
		c.settle(&o)
	}
}

// reject reports a loaded value that was not stored, after the leases on f if there are any.
func (c *Cache[K, V]) reject(l *load[K, V], key K, value V, f *flight[K, V]) {
	if c.listener == nil {
		return
	}
	e := &newItem(0, c.hasher.Hash(key), key, value).entry
	if c.meter.heavy(c.item(e)) {
		e.meta = flagHeavy
	}
	// A loader may return the very object that the cache holds, or the one that it was to refresh.
	same := func(other *entry) bool { return other.present() && c.sameObject(other, e) }
	if same(c.find(e.hash, key)) || f != nil && same(f.refreshed) {
		if f != nil {
			f.unheld = true
		}
		return
	}
	o := c.begin()
	n := o.noticeOf(e, Rejected)
	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if f == nil || !c.leaveHeld(f.hold, n) {
		l.notices = append(l.notices, n)
	}
}

func (c *Cache[K, V]) fail(f *flight[K, V], err error) {
	c.loads.failures.Add(1)
	if f.load.background {
		c.loads.refreshFailures.Add(1)
	}
	c.abandon(f, false)
	var none V
	f.wake(none, err)
}

// wake publishes the result of a flight that is no longer registered.
func (f *flight[K, V]) wake(value V, err error) {
	f.value, f.err, f.landed = value, err, true
	if f.done != nil {
		close(f.done)
	}
}

// await waits for f to land, and returns an error if ctx or the load's time ends first.
func (c *Cache[K, V]) await(ctx context.Context, f *flight[K, V]) error {
	select {
	case <-f.done:
		return nil
	default:
	}
	timer := time.NewTimer(f.load.ctx.Left())
	defer timer.Stop()
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		c.abandon(f, false)
		return fmt.Errorf("ember: the loader did not return in time; see WithLoadTimeout: %w", context.DeadlineExceeded)
	}
}
