package ember

// The loader's side of loading. A load is one call of a loader, and a flight is one key's part in it.
// internal/loading decides when and where a load runs.
//
// A key's flight is registered in its shard, under the shard's lock, and callers that miss the key
// join it. Every write or removal of the key ends the registration. The flight still gives its result
// to those who already wait, but cannot store it, and later callers start another.
//
// Whatever the loader does, each flight is completed once: it stores its value, has it reported as
// Rejected, or fails, and then wakes its waiters.
//
// Tags that the loader returns cannot be known in advance, so a flight is checked against the log
// of deleted tags when it stores its result, and so is each caller that joined it after a deletion.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/loading"
	"github.com/ember/ember/internal/tags"
)

var errLoadTimeout = fmt.Errorf("ember: the loader did not return in time; see WithLoadTimeout: %w", context.DeadlineExceeded)

// loads is a cache's state for loading.
type loads struct {
	byShard []*shardLoads // each made for its shard's first flight
	group   loading.Group

	_                                                       cacheLinePad
	failures                                                failures
	refreshing                                              atomic.Int32 // background loads running now
	failed, refreshes, refreshesFailed, fallbacks, declined atomic.Uint64
}

func (l *loads) init(shards int) {
	l.byShard = make([]*shardLoads, shards)
	l.group.Init()
}

// shardLoads is guarded by its shard's lock.
type shardLoads struct {
	// These need no lock. A batch counts in the shard of its first key.
	started atomic.Uint64
	time    atomic.Int64 // spent in loaders

	flights flightIndex
}

// A flightIndex has the first flight for each hash. A shard seldom has many, so a few stand beside its counters, in one cache line.
type flightIndex struct {
	hashes [4]uint32
	few    [4]*flight
	rest   smallMap[uint32, *flight]
	_      [48]byte
}

func (x *flightIndex) first(hash uint32) *flight {
	for i, f := range &x.few {
		if f != nil && x.hashes[i] == hash {
			return f
		}
	}
	if len(x.rest.byKey) == 0 {
		return nil
	}
	return x.rest.byKey[hash]
}

// all returns the first flight for each hash, and some nils.
func (x *flightIndex) all() []*flight { return slices.AppendSeq(x.few[:], maps.Values(x.rest.byKey)) }

// replace makes f the first flight for hash in place of old. One of the two may be nil.
func (x *flightIndex) replace(hash uint32, old, f *flight) {
	switch i := slices.Index(x.few[:], old); {
	case i >= 0:
		x.few[i], x.hashes[i] = f, hash
	case f != nil:
		x.rest.put(hash, f)
	default:
		x.rest.remove(hash)
	}
}

type load struct {
	cache      *core
	call       *loading.Call // allocated apart: a value that keeps its context must not keep the load
	loader     any
	options    writeOptions
	since      tags.Position
	onCaller   bool
	background bool
	askedAt    uint32 // a tick of the LRU clock
	first      flight // in the same allocation, since most loads have no other
	last       *flight
	count      int           // of flights
	spare      []flight      // for the rest of a batch, in one allocation
	done       chan struct{} // told when the last flight has ended; nil if its caller does not wait for that
	spareDone  chan struct{} // an empty one, for a later load

	// Only the loader's goroutine uses these.
	returned bool
	elapsed  time.Duration
	notices  []notice // they wait until every flight is completed, so that a listener cannot come to wait for one

	shared     atomic.Bool  // another caller has joined a flight
	irregular  bool         // it timed out or crashed
	users      atomic.Int32 // of its caller and its loader's goroutine, how many are not done with it
	refreshing atomic.Bool  // it is counted in loads.refreshing
}

var spareLoads = sync.Pool{New: func() any { return new(load) }}

// The states of a flight.
const (
	pending uint32 = iota
	completed
	timedOut // its waiters have gone, but it is still to be completed
)

type flight struct {
	load      *load        // nil for a failure that is remembered (retry.go)
	holder    *entry.Entry // of its key, and then of its value
	sibling   atomic.Pointer[flight]
	old       *entry.Entry // the live entry when it began, if any
	inherited []string     // that entry's tags
	failures  int          // of the key's loads, in a row, before this one
	failure   *failure

	// These are guarded by the shard's lock, and change only while the flight is registered.
	next    *flight       // another with the same hash
	checked tags.Position // up to here none of the tags that are known in advance was deleted
	done    chan struct{} // made for the first waiter from another load
	hold    *hold         // for callers that want a lease

	// These are set by the loader's goroutine, before state is completed.
	state    atomic.Uint32
	ended    bool
	unheld   bool // the value belongs to another entry, so hold does not protect it
	err      error
	tags     []string      // of the result
	watched  []string      // those whose deletion keeps the result from being stored
	verified tags.Position // up to here none of them was deleted
}

// A loaderCrash is the error of a flight whose loader panicked. It tells that from a PanicError that a loader only passes on.
type loaderCrash struct{ *PanicError }

// resultOptions is a Result without its value. It is nil for a loader that returns only a value.
type resultOptions struct {
	ttl          time.Duration
	expireAt     time.Time
	refreshAfter time.Duration
	tags         []string
	size         int64
	noStore      bool
}

func (r *resultOptions) addTo(options *writeOptions, c *core) error {
	if r == nil {
		return nil
	}
	opts := make([]SetOption, 0, 5)
	if r.ttl != 0 {
		opts = append(opts, TTL(r.ttl))
	}
	if !r.expireAt.IsZero() {
		opts = append(opts, ExpireAt(r.expireAt))
	}
	if r.refreshAfter != 0 {
		opts = append(opts, SetOption{kind: refreshOption, number: int64(r.refreshAfter)})
	}
	if len(r.tags) != 0 {
		opts = append(opts, Tags(r.tags...))
	}
	if r.size != 0 {
		opts = append(opts, Size(r.size))
	}
	return options.add(opts, c.clock)
}

// newLoad returns a load with room for that many flights.
func (c *core) newLoad(ctx context.Context, r *request, flights int) *load {
	l := spareLoads.Get().(*load)
	l.cache, l.loader, l.options, l.since, l.onCaller = c, r.loader, r.options, c.tagLog.Position(), r.onCaller
	l.call = c.loads.group.New(ctx, c.config.Load().loadTimeout, l, r.onCaller)
	l.askedAt = c.recency.Now()
	if len(l.spare) < flights-1 {
		l.spare = make([]flight, flights-1)
	}
	l.users.Store(2)
	return l
}

// releaseLoad says that one user is done with l, which may be nil. After the last, l is kept for another load, if nobody else can have seen it.
func (c *core) releaseLoad(l *load) {
	if l != nil && l.users.Add(-1) == 0 && !l.shared.Load() && !l.irregular {
		l.recycle()
	}
}

func (l *load) recycle() {
	const mostSpare = 64
	spare, done := l.spare, l.spareDone
	if len(spare) > mostSpare {
		spare = nil
	} else if l.count > 1 {
		clear(spare[:l.count-1])
	}
	*l = load{}
	l.spare, l.spareDone = spare, done
	spareLoads.Put(l)
}

// counters returns where l, which has a flight, is counted.
func (l *load) counters() *shardLoads {
	return l.cache.loads.byShard[l.cache.dict.shardOf(l.first.holder.Hash()).index]
}

// findFlight returns what is registered for a key. The lock is held.
func (c *core) findFlight(s *shard, hash uint32, isKey func(*entry.Entry) bool) *flight {
	if s.flights == 0 {
		return nil
	}
	f := c.loads.byShard[s.index].flights.first(hash)
	for f != nil && !isKey(f.holder) {
		f = f.next
	}
	return f
}

// validFlight returns what is registered for the key in holder, unless one of its tags was deleted. The lock is held.
func (c *core) validFlight(s *shard, holder *entry.Entry) *flight {
	f := c.findFlight(s, holder.Hash(), c.hasKeyOf(holder))
	if f == nil {
		return nil
	}
	now := c.tagLog.Position()
	if c.tagLog.Deleted(f.inherited, f.checked, now) || f.load != nil && c.tagLog.Deleted(f.load.options.tags, f.checked, now) {
		c.budget.ReleaseBytes(c.unregister(s, f))
		return nil
	}
	f.checked = now
	return f
}

func (c *core) isRegistered(s *shard, f *flight) bool {
	return c.findFlight(s, f.holder.Hash(), func(holder *entry.Entry) bool { return holder == f.holder }) == f
}

// register adds f, whose key has no flight. The lock is held.
func (c *core) register(s *shard, f *flight) {
	if c.loads.byShard[s.index] == nil {
		c.loads.byShard[s.index] = new(shardLoads)
	}
	flights, hash := &c.loads.byShard[s.index].flights, f.holder.Hash()
	f.next = flights.first(hash)
	flights.replace(hash, f.next, f)
	s.flights++
}

// unregister removes f, which is registered, and returns the bytes that this frees. The lock is held.
func (c *core) unregister(s *shard, f *flight) (freed int64) {
	flights, hash := &c.loads.byShard[s.index].flights, f.holder.Hash()
	if before := flights.first(hash); before == f {
		flights.replace(hash, f, f.next)
	} else {
		for before.next != f {
			before = before.next
		}
		before.next = f.next
	}
	f.next = nil
	s.flights--
	return c.loads.failures.remove(f)
}

// endFlight ends the registration of a key's flight, or its retry delay, if it has one. The lock is held.
func (c *core) endFlight(s *shard, hash uint32, isKey func(*entry.Entry) bool, o *operation) {
	if f := c.findFlight(s, hash, isKey); f != nil {
		o.credit.Bytes += c.unregister(s, f)
	}
}

// endFlights is endFlight for every key of s. It returns the bytes that this frees.
func (c *core) endFlights(s *shard) (freed int64) {
	if s.flights == 0 {
		return 0
	}
	flights := &c.loads.byShard[s.index].flights
	for _, f := range flights.all() {
		for ; f != nil; f = f.next {
			freed += c.loads.failures.remove(f)
		}
	}
	*flights, s.flights = flightIndex{}, 0
	return freed
}

// startFlight registers a flight of l for the key in holder, in place of previous. old is the key's live entry.
// Either may be nil. The lock is held.
func (c *core) startFlight(s *shard, l *load, holder, old *entry.Entry, previous *flight) *flight {
	f := &l.first
	if l.count > 0 {
		f = &l.spare[l.count-1]
	}
	f.load, f.holder, f.old, f.inherited, f.checked = l, holder, old, old.Tags().Names(), c.tagLog.Position()
	if old != nil && old.Has(entry.HasRefresh) {
		f.failures = old.NextAttempt().Failures()
	}
	if previous != nil {
		f.failures = max(f.failures, previous.failures)
		c.budget.ReleaseBytes(c.unregister(s, previous))
	}
	if l.count > 0 {
		l.last.sibling.Store(f)
	}
	l.last = f
	l.count++
	c.register(s, f)
	return f
}

// Drop ends the flights of a load that never runs. Anyone still waits for it only if the cache is closed.
func (l *load) Drop() {
	l.cache.stopCountingRefresh(l)
	for f := &l.first; f != nil; f = f.sibling.Load() {
		l.cache.endUnstored(f, false)
		f.wake(ErrClosed)
	}
}

// Run calls l's loader and completes every flight, whatever the loader does.
// A panic goes on up this goroutine's stack if that is the caller's, and otherwise is logged.
func (l *load) Run() {
	c, crashed := l.cache, true
	defer func() {
		var problem any
		if crashed {
			problem = recover()
			c.failAll(l, &PanicError{Value: problem, Stack: debug.Stack()})
		}
		l.irregular = !l.call.Finish() || crashed
		c.endRefresh(l)
		notices, onCaller := l.notices, l.onCaller
		c.releaseLoad(l)
		if c.listening {
			defer c.lazy.endOwing()
			c.reportAll(notices)
		}
		if problem != nil && onCaller {
			panic(problem)
		}
	}()
	l.counters().started.Add(uint64(l.count))
	l.call.Do(func() { c.typed.callLoader(l) })
	crashed = false
}

// TimeOut wakes the waiters of a load whose loader has not returned in time.
func (l *load) TimeOut() {
	c := l.cache
	c.stopCountingRefresh(l)
	if !l.call.Waited() && c.config.Load().retryDelay == 0 {
		return // its value may still be stored
	}
	for f := &l.first; f != nil; f = f.sibling.Load() {
		c.endFailed(f, errLoadTimeout, l.options.tags)
		f.end(timedOut)
	}
}

func (c *core) reportAll(notices []notice) {
	switch len(notices) {
	case 0:
	case 1:
		c.dispatch(notices[0])
	default:
		c.runInline(&job{notices: notices})
	}
}

// loaderReturned is called before any of l's flights is completed.
func (c *core) loaderReturned(l *load) {
	if l.returned {
		return
	}
	l.returned, l.elapsed = true, l.call.RunningFor()
	l.counters().time.Add(int64(l.elapsed))
	if c.listening {
		c.lazy.owing.Add(1)
	}
}

func (c *core) failAll(l *load, problem *PanicError) {
	c.loaderReturned(l)
	if !l.onCaller && !l.background { // a refresh's failure is logged anyway
		c.config.Load().log().Error("ember: a loader panicked", "panic", problem.Value, "stack", string(problem.Stack))
	}
	for f := &l.first; f != nil; f = f.sibling.Load() {
		if !f.ended {
			c.countFailure(l)
			c.endFailed(f, problem, l.options.tags)
			f.wake(&loaderCrash{problem})
		}
	}
}

// batchError returns the error of one key of a batch.
func batchError(err error, found bool) error {
	switch {
	case errors.Is(err, ErrNotFound):
		// A batch says "not found" by leaving a key out. Callers must not take its failure for that.
		return errors.New("ember: the batch loader failed: " + err.Error())
	case err == nil && !found:
		return ErrNotFound
	}
	return err
}

// complete stores what the loader returned for f, if f is still registered, and wakes its waiters.
func (c *core) complete(f *flight, result *resultOptions, err error) {
	l := f.load
	c.loaderReturned(l)
	var w write
	w.options, w.optional, w.loaded, w.askedAt, w.gate, w.postponed = l.options, true, true, l.askedAt, f, &l.notices
	w.absent = err != nil && errors.Is(err, ErrNotFound)
	problem := result.addTo(&w.options, c)
	if !w.options.tagged {
		w.options.tags = f.inherited
	}
	if err != nil && !w.absent {
		c.fail(f, err, w.options.tags)
		return
	}
	f.tags = w.options.tags

	stored := false
	if problem != nil {
		_ = c.countRefusal(problem)
	} else if result == nil || !result.noStore {
		stored = c.storeLoaded(f, &w)
	}
	if !stored {
		c.endUnstored(f, problem == nil)
		if !w.absent {
			c.rejectLoaded(l, f.holder, w.size, f)
		}
	}
	// Callers get their value whether or not it could be stored, but must learn of a mistake in the Result.
	if problem != nil {
		c.countFailure(l)
		err = problem
	}
	f.wake(err)
}

func (c *core) storeLoaded(f *flight, w *write) bool {
	f.watched, f.verified = f.tags, f.load.since
	if w.options.tagged && len(f.inherited) != 0 {
		f.watched = slices.Concat(f.tags, f.inherited)
	}
	if c.tagLog.DeletedSince(f.watched, &f.verified) { // now, so that little of the log is left to read under the lock
		return false
	}
	if w.absent {
		ttl := c.config.Load().negativeTTL
		if ttl == 0 {
			return false
		}
		w.options = writeOptions{expiry: ttlOption, life: entry.Lifetime{Limit: int64(ttl)}, tags: f.tags, cost: w.options.cost}
	} else if c.listening && f.old.Present() && c.sameObject(f.old, f.holder) {
		w.requires, w.seen = unchanged, version{f.old, c.layout.Word(f.old)} // if it has left, the listener has released it
	}
	if w.options.cost == 0 && c.config.Load().policy == AdaptiveCost {
		w.options.cost = max(f.load.elapsed/time.Duration(f.load.count), 1) // the keys of a batch share its time
	}
	stored, _ := c.storeCopy(w, f.holder)
	return stored
}

// allows is asked after the entry's tags are attached, so a DeleteTag that is not in the log yet will find the entry.
func (f *flight) allows(s *shard, _ *entry.Entry) bool {
	c := f.load.cache
	return c.isRegistered(s, f) && !c.tagLog.DeletedSince(f.watched, &f.verified)
}

// published ties the leases that f's callers asked for to the entry that it stored.
func (f *flight) published(e *entry.Entry) {
	if f.hold != nil && f.hold.leases > 0 && e.Present() {
		f.hold.attach(e)
	}
}

// endUnstored ends the registration of a flight that stores nothing. If it still had one and the source
// has answered, it also removes the value that f was to replace, which is now known to be out of date.
func (c *core) endUnstored(f *flight, answered bool) {
	o := c.begin()
	if answered {
		c.readClockIfNeeded(&o)
	}
	c.unlinkIf(f.holder.Hash(), c.hasKeyOf(f.holder), &o, func(s *shard, e *entry.Entry) (Cause, bool) {
		registered := c.isRegistered(s, f)
		if registered {
			c.unregister(s, f)
		}
		return c.causeOr(e, Deleted, o.now), registered && answered
	})
	if answered {
		f.load.notices = o.takeNotices(f.load.notices)
		c.releaseCredit(&o)
	}
}

// rejectLoaded reports the value in holder, which l made and did not store, after the leases on f if there are any.
// f is nil or no longer registered.
func (c *core) rejectLoaded(l *load, holder *entry.Entry, size entrySize, f *flight) {
	if !c.listening {
		return
	}
	// A loader may return the very object that the cache holds, or the one that it was to replace.
	same := func(other *entry.Entry) bool { return other.Present() && c.sameObject(other, holder) }
	if current, _ := c.findKeyOf(holder); same(current) || f != nil && same(f.old) {
		if f != nil {
			f.unheld = true
		}
		return
	}
	n := c.rejection(holder, size)
	if f == nil || f.hold == nil || !f.hold.leaveToLeases(n) {
		l.notices = append(l.notices, n)
	}
}

func (c *core) countFailure(l *load) {
	c.loads.failed.Add(1)
	if l.background {
		c.loads.refreshesFailed.Add(1)
	}
}

func (c *core) fail(f *flight, err error, tags []string) {
	c.countFailure(f.load)
	if c.config.Load().closed && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%w: %w", ErrClosed, err)
	}
	c.endFailed(f, err, tags)
	f.wake(err)
}

// wake publishes the result of a flight that is no longer registered.
func (f *flight) wake(err error) {
	f.err, f.ended = err, true
	f.end(completed)
}

// end wakes f's waiters, unless that has been done. A load's flights end in order.
func (f *flight) end(state uint32) {
	if !f.state.CompareAndSwap(pending, state) {
		return
	}
	if f.done != nil {
		close(f.done)
	}
	if l := f.load; l.done != nil && f == l.last {
		l.done <- struct{}{}
	}
}
