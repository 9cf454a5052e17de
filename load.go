package ember

// The caller's side of loading: answering from the cache, or waiting for a flight (flight.go).
//
// A value is fresh until its refresh time, and stale afterwards. A stale value is served at once while
// a background load replaces it, until it is too stale (WithMaxStale). Then callers wait for the
// reload, and the old value is only their fallback.

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/loading"
	"github.com/ember/ember/internal/tags"
)

// A Result is what a loader passed to [Cache.GetOrLoadResult] returns.
// Its fields, where they are set, add to or override the call's options.
type Result[V any] struct {
	Value        V
	TTL          time.Duration // as the TTL option
	ExpireAt     time.Time     // as the ExpireAt option; set at most one of the two
	Tags         []string      // added to the call's tags; they also apply to a cached ErrNotFound
	Size         int64         // as the Size option
	NoStore      bool          // give Value to the callers that wait, and do not cache it
	RefreshAfter time.Duration // as WithRefreshAfter, for this value
}

// GetOrLoad returns key's value, calling load to make and store it if it is missing. Concurrent
// callers share one load for each key, and a write or removal of the key meanwhile wins over it.
//
// load's context has ctx's values and the deadline of [WithLoadTimeout], but is not cancelled with
// ctx: a caller whose ctx ends returns at once, and the load goes on for the others. Up to 1,024 loads
// also go on with nobody waiting; further ones are cancelled, as are all at [Cache.Close]. If ctx cannot
// be cancelled, load may run on the caller's goroutine, which then depends on load to heed the deadline.
//
// Errors are returned to all who wait, and not cached, except under [WithNegativeTTL] and [WithRetryDelay].
// If load panics, so does the caller that started it; the others get a [PanicError]. A value that
// does not fit or cannot be measured is returned all the same. So is one that [Adaptive] declines
// because it would evict many others; that is stored if it is soon asked for again.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (V, error) {
	var found lookup
	if value, ok := c.get(key, &found); ok && (!found.entry.Has(entry.HasRefresh) || c.core.isFresh(found)) {
		return value, nil
	}
	a := c.serve(ctx, key, found.entry, &request{loader: load}, opts)
	return c.valueOf(a.entry), a.err
}

// GetOrLoadResult is [Cache.GetOrLoad] for a loader that chooses its value's times, tags or size, or not to store it.
func (c *Cache[K, V]) GetOrLoadResult(ctx context.Context, key K, load func(context.Context, K) (Result[V], error), opts ...SetOption) (V, error) {
	var found lookup
	if value, ok := c.get(key, &found); ok && (!found.entry.Has(entry.HasRefresh) || c.core.isFresh(found)) {
		return value, nil
	}
	a := c.serve(ctx, key, found.entry, &request{loader: load}, opts)
	return c.valueOf(a.entry), a.err
}

// AcquireOrLoad is [Cache.GetOrLoad] that also takes a lease on the value, whether or not it was stored.
func (c *Cache[K, V]) AcquireOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (Lease[V], error) {
	var found lookup
	if value, ok := c.get(key, &found); ok && (!found.entry.Has(entry.HasRefresh) || c.core.isFresh(found)) {
		if c.listener == nil {
			return Lease[V]{value: value}, nil
		}
		if t, leased := c.core.lease(found.entry); leased {
			return Lease[V]{value, t}, nil
		}
	}
	a := c.serve(ctx, key, found.entry, &request{loader: load, lease: c.listener != nil}, opts)
	return Lease[V]{c.valueOf(a.entry), a.ticket}, a.err
}

// Refresh loads key even if it is present or its last load failed, or joins a load that is in flight,
// and returns the result. Readers get the old value meanwhile, and it stays if load fails; [ErrNotFound]
// removes it. The new value has a fresh deadline, and the old one's tags unless opts give others.
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (V, error) {
	a := c.serve(ctx, key, nil, &request{loader: load, force: true}, opts)
	return c.valueOf(a.entry), a.err
}

// serve answers from e, the key's live entry or nil, and loads if it cannot.
func (c *Cache[K, V]) serve(ctx context.Context, key K, e *entry.Entry, r *request, opts []SetOption) answer {
	if e != nil {
		if a, ok := c.core.answerFrom(ctx, e, r, opts); ok {
			return a
		}
	}
	return c.core.fetch(ctx, c.holdKey(key), r, opts)
}

// GetOrLoadMany returns the values of keys, calling load once for those that are missing and that
// nobody is loading already. A key that load leaves out of its map is not found: it is left out of
// the result too, and remembered under [WithNegativeTTL]. Otherwise the rules are those of
// [Cache.GetOrLoad]. With an error it also returns the values that it did get.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error), opts ...SetOption) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	var stale []*entry.Entry
	missing := make([]*entry.Entry, 0, smallBatch)
	for i, key := range keys {
		if i%smallBatch == 0 {
			c.prefetch(keys[i:min(i+smallBatch, len(keys))])
		}
		var found lookup
		value, ok := c.get(key, &found)
		switch {
		case ok && (!found.entry.Has(entry.HasRefresh) || c.core.servesInBatch(found, &stale)):
			values[key] = value
		case ok || found.entry == nil:
			missing = append(missing, c.holdKey(key))
		}
	}
	if len(missing)+len(stale) == 0 {
		return values, nil
	}
	err := c.core.fetchMany(ctx, missing, stale, &request{loader: load}, opts, func(e *entry.Entry) { values[c.keyOf(e)] = c.valueOf(e) })
	return values, err
}

// smallBatch is how many keys of a batch are fetched from memory together. It also sizes the scratch space on the stack.
const smallBatch = 16

// prefetch lets the cache misses of up to smallBatch reads overlap.
func (c *Cache[K, V]) prefetch(keys []K) {
	hashes := make([]uint32, 0, smallBatch)
	for _, key := range keys {
		hashes = append(hashes, c.hasher.Hash(key))
	}
	c.core.prefetch(hashes)
}

// distinct removes the holders of repeated keys, which could get two flights for one value.
func (c *core) distinct(holders []*entry.Entry) []*entry.Entry {
	if len(holders) < 2 {
		return holders
	}
	size := 2 * len(holders)
	seen := append(make([]*entry.Entry, 0, 2*smallBatch), make([]*entry.Entry, size)...) // a hash table with linear probing
	return slices.DeleteFunc(holders, func(holder *entry.Entry) bool {
		if holder == nil {
			return false
		}
		i := int(uint64(holder.Hash()) * uint64(size) >> 32)
		for ; seen[i] != nil; i = (i + 1) % size {
			if seen[i].Hash() == holder.Hash() && c.typed.sameKey(seen[i], holder) {
				return true
			}
		}
		seen[i] = holder
		return false
	})
}

// A request is what one caller wants of a load.
type request struct {
	loader any // one of the three types of function that callers pass; typed.go tells which
	lease  bool
	force  bool // load even if the key is present

	options  writeOptions
	caller   loading.Caller
	onCaller bool  // its load runs on the caller's goroutine
	load     *load // its own
	left     bool  // its context ended before its own load did
}

// An answer is what a loading call returns.
type answer struct {
	entry  *entry.Entry // it has the value; nil with an error
	ticket ticket
	err    error
}

// A waiter is one caller's place in a flight.
type waiter struct {
	holder *entry.Entry // of the key
	flight *flight      // nil if the cache had the answer after all
	own    bool
	joined tags.Position
	old    *entry.Entry // the live entry when it joined, if any
	answer answer       // the cache's; with a flight, only its ticket is set
}

func (c *core) isFresh(found lookup) bool {
	if found.bound == clock.Past {
		found.bound = c.clock.Bound()
	}
	return found.bound < found.entry.StaleAt()
}

// tooStale reports whether callers should wait for e's reload.
func (cfg *config) tooStale(e *entry.Entry, now int64) bool {
	return cfg.maxStale != unboundedStale && e.Has(entry.HasRefresh) && now >= clock.Add(e.StaleAt(), cfg.maxStale)
}

// answerFrom returns what e says, and has it refreshed if it is stale. It fails if e is too stale, or if r wants a lease and e has just left.
func (c *core) answerFrom(ctx context.Context, e *entry.Entry, r *request, opts []SetOption) (answer, bool) {
	if now := c.timeFor(e.StaleAt()); now >= e.StaleAt() {
		if cfg := c.config.Load(); cfg.tooStale(e, now) {
			if !cfg.retryIsDelayed(e, now) {
				return answer{}, false
			}
			return c.fallBack(e, errRetryDelayed, r, opts)
		}
		if c.claimRefresh(e, now) {
			defer c.refresh(ctx, r.loader, opts, []*entry.Entry{e}) // after the answer, which a quick refresh would overtake
		}
	}
	return c.answerWith(e, r)
}

func (c *core) answerWith(e *entry.Entry, r *request) (a answer, ok bool) {
	if !e.Present() {
		return answer{err: ErrNotFound}, true
	}
	a.entry = e
	if r.lease {
		a.ticket, ok = c.lease(e)
	} else {
		ok = c.ensureValue(e)
	}
	return a, ok
}

// servesInBatch reports whether a batch may return the value that it found. If that is due for a refresh, it is added to stale.
func (c *core) servesInBatch(found lookup, stale *[]*entry.Entry) bool {
	if c.isFresh(found) {
		return true
	}
	now := c.clock.Now()
	if c.config.Load().tooStale(found.entry, now) {
		return false
	}
	if c.claimRefresh(found.entry, now) {
		*stale = append(*stale, found.entry)
	}
	return true
}

// fallBack answers with old, a value that is too stale, unless it has left the cache.
func (c *core) fallBack(old *entry.Entry, cause error, r *request, opts []SetOption) (answer, bool) {
	// Expire stores the value in another entry, but any new value has another refresh time.
	e := c.findValueOf(old)
	if e == nil || e.StaleAt() != old.StaleAt() {
		return answer{}, false
	}
	a, ok := c.answerWith(e, r)
	if !ok {
		return a, false
	}
	c.loads.fallbacks.Add(1)
	reported := false
	defer func() {
		if !reported {
			a.ticket.release()
		}
	}()
	for i := range opts {
		if opts[i].onStale != nil {
			opts[i].onStale(cause)
		}
	}
	reported = true
	return a, true
}

// prepareLoad checks what a request needs before its first flight.
func (c *core) prepareLoad(ctx context.Context, r *request, opts []SetOption) error {
	if reflect.ValueOf(r.loader).IsNil() {
		return errors.New("ember: the loader is nil")
	}
	r.caller, r.onCaller = c.loads.group.Caller(ctx), ctx.Done() == nil && !c.loads.group.Limited()
	return r.options.add(opts, c.clock)
}

// nowForLoads returns the time, or clock.Past if join needs it for nothing but an entry that it finds.
func (c *core) nowForLoads() int64 {
	if cfg := c.config.Load(); cfg.maxStale != unboundedStale || c.loads.failures.bytes.Load() != 0 {
		return c.clock.Now()
	}
	return c.nowIfNoBound()
}

// fetch gets the value of the key in holder from a flight. holder is nil for a key that is not valid.
func (c *core) fetch(ctx context.Context, holder *entry.Entry, r *request, opts []SetOption) answer {
	if err := c.prepareLoad(ctx, r, opts); err != nil {
		return answer{err: err}
	}
	for {
		w := waiter{holder: holder}
		r.load = c.newLoad(ctx, r, 1)
		c.join(&w, r, c.nowForLoads(), ctx.Err())
		own := c.runOwn(ctx, r)
		a, ok := c.collect(ctx, &w, r, opts)
		c.releaseLoad(own)
		if ok {
			return a
		}
		holder = c.typed.holdKeyOf(holder) // others may still read the value in the old one
	}
}

// fetchMany is fetch for a batch. It passes each value to found, and has the stale entries refreshed.
func (c *core) fetchMany(ctx context.Context, holders, stale []*entry.Entry, r *request, opts []SetOption, found func(*entry.Entry)) (firstErr error) {
	if len(stale) != 0 {
		c.refresh(ctx, r.loader, opts, stale)
	}
	if len(holders) != 0 {
		firstErr = c.prepareLoad(ctx, r, opts)
	}
	var buffer [smallBatch / 2]waiter
	for holders = c.distinct(holders); firstErr == nil && len(holders) != 0; {
		waiters, now, ended := append(buffer[:0], make([]waiter, len(holders))...), c.nowForLoads(), ctx.Err()
		r.load = c.newLoad(ctx, r, len(holders))
		for i, holder := range holders {
			waiters[i].holder = holder
			c.join(&waiters[i], r, now, ended)
		}
		// Its own load goes before any other waiting, so that overlapping batches cannot wait for each other.
		own := c.runOwn(ctx, r)
		holders = holders[:0]
		for i := range waiters {
			switch a, ok := c.collect(ctx, &waiters[i], r, opts); {
			case !ok:
				holders = append(holders, c.typed.holdKeyOf(waiters[i].holder))
			case a.err == nil:
				found(a.entry)
			case firstErr == nil && !errors.Is(a.err, ErrNotFound):
				firstErr = a.err
			}
		}
		c.releaseLoad(own)
	}
	return firstErr
}

// join gives w a place in its key's flight, which it adds to r's load if there is none, or else an answer.
// ended is the error of the caller's context. It runs none of the caller's code, which could panic or come to wait for r's earlier flights.
func (c *core) join(w *waiter, r *request, now int64, ended error) {
	if w.holder == nil {
		w.answer.err = ErrInvalidKey
		return
	}
	s := c.dict.shardOf(w.holder.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg := c.config.Load()
	if current, _ := c.findKeyLocked(w.holder); c.causeOr(current, unreported, c.timeUnderLock(current, now)) == unreported {
		w.old = c.export(current)
	}
	switch {
	case cfg.closed:
		w.answer.err = ErrClosed
		return
	case w.old != nil && !r.force && !cfg.tooStale(w.old, now):
		w.answer.entry = w.old
		return
	case ended != nil:
		w.answer.err = ended
		return
	}
	w.joined = c.tagLog.Position()
	f := c.validFlight(s, w.holder)
	switch {
	case f != nil && f.load != nil && f.load.call.Join():
		f.load.shared.Store(true)
	default:
		if err := delayError(f, w.old, now, cfg); err != nil && !r.force {
			w.answer.err = err
			return
		}
		f, w.own = c.startFlight(s, r.load, w.holder, w.old, f), true
	}
	w.flight = f
	if f.done == nil && !w.own {
		f.done = make(chan struct{})
	}
	if r.lease {
		if f.hold == nil {
			f.hold = &hold{cache: c, shard: s}
		}
		w.answer.ticket = f.hold.newTicket()
	}
}

// runOwn starts r's load, and waits for it as long as ctx allows. It returns the load, or nil if that has no flight.
func (c *core) runOwn(ctx context.Context, r *request) *load {
	l := r.load
	r.load, r.left = nil, false
	if l.count == 0 {
		l.recycle()
		return nil
	}
	call := l.call
	r.caller.BeginWait(call) // a call that has not started waits for nothing, so this is no cycle
	defer r.caller.EndWait(call)
	if r.onCaller {
		call.Start(true)
		return l
	}
	pooled := call.OutsideBubble() // a channel cannot cross the border of a synctest bubble
	if pooled {
		l.done, l.spareDone = l.spareDone, nil
	}
	if l.done == nil {
		l.done = make(chan struct{}, 1)
	}
	call.Start(false)
	if told := l.await(ctx, l.done, r); told && pooled {
		l.spareDone = l.done
	} else if !told && l.last.state.Load() == pending {
		r.left = true
		call.Leave()
	}
	return l
}

// await reports whether done was ready before ctx ended.
func (l *load) await(ctx context.Context, done <-chan struct{}, r *request) bool {
	l.call.Prioritize(r.caller)
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitOther waits for a flight of another caller's load.
func (f *flight) awaitOther(ctx context.Context, r *request) error {
	if f.state.Load() != pending {
		return nil
	}
	if !r.caller.BeginWait(f.load.call) {
		f.load.call.Leave()
		return ErrLoadCycle
	}
	defer r.caller.EndWait(f.load.call)
	if !f.load.await(ctx, f.done, r) && f.state.Load() == pending {
		f.load.call.Leave()
		return ctx.Err()
	}
	return nil
}

// collect returns w's answer. It fails if the caller must start again: because it came after the deletion
// of a tag that the result turned out to have, or because its lease would protect nothing.
func (c *core) collect(ctx context.Context, w *waiter, r *request, opts []SetOption) (answer, bool) {
	f, a := w.flight, w.answer
	if a.entry != nil {
		return c.answerWith(a.entry, r)
	}
	switch {
	case f == nil:
	case !w.own:
		a.err = f.awaitOther(ctx, r)
	case r.left:
		a.err = ctx.Err() // and not the error with which its leaving made the load end
	}
	if a.err == nil && f.state.Load() == timedOut && (!w.own || !r.onCaller) {
		a.err = errLoadTimeout
	}
	if a.err == nil {
		a.err = f.err
		if a.err == nil && r.lease && f.unheld || !w.own && c.tagLog.Deleted(f.tags, f.load.since, w.joined) {
			a.ticket.release()
			return answer{}, false
		}
	}
	if a.err == nil {
		a.entry = f.holder
		return a, true
	}
	a.ticket.release()
	return c.answerFailure(ctx, w, a.err, r, opts)
}

// answerFailure returns the answer of a waiter that got no value: the old one if it may fall back on that, or else err.
func (c *core) answerFailure(ctx context.Context, w *waiter, err error, r *request, opts []SetOption) (answer, bool) {
	if crash, ok := err.(*loaderCrash); ok { //nolint:errorlint // it is never wrapped
		if w.own && crash.Value != nil {
			panic(crash.Value)
		}
		err = crash.PanicError
	}
	if w.old != nil && !r.force && !errors.Is(err, ErrNotFound) && !errors.Is(ctx.Err(), context.Canceled) {
		if a, ok := c.fallBack(w.old, err, r, opts); ok {
			return a, true
		}
	}
	// A delay holds only for the old value, which has just left.
	return answer{err: err}, err != errRetryDelayed //nolint:errorlint // it is never wrapped
}
