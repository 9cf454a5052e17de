package ember

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Result is what a loader passed to [Cache.GetOrLoadResult] returns.
// Its fields, where they are set, add to or override the call's options.
type Result[V any] struct {
	Value    V
	TTL      time.Duration // as the TTL option
	ExpireAt time.Time     // as the ExpireAt option; set at most one of the two
	Tags     []string      // added to the call's tags; they also apply to a cached ErrNotFound
	Size     int64         // as the Size option
	NoStore  bool          // give Value to the callers that wait, and do not cache it
}

func (r *Result[V]) options() (opts []SetOption) {
	if r.TTL != 0 {
		opts = append(opts, TTL(r.TTL))
	}
	if !r.ExpireAt.IsZero() {
		opts = append(opts, ExpireAt(r.ExpireAt))
	}
	if len(r.Tags) != 0 {
		opts = append(opts, Tags(r.Tags...))
	}
	if r.Size != 0 {
		opts = append(opts, Size(r.Size))
	}
	return opts
}

// GetOrLoad returns key's value, calling load to make and store it if it is missing. Concurrent
// callers share one load for each key, and a write or removal of the key meanwhile wins over it.
//
// load's context has ctx's values and the deadline of [WithLoadTimeout], but is not cancelled with
// ctx: a caller whose ctx ends returns at once, and the load goes on for the others. If ctx cannot
// be cancelled, load runs on the caller's goroutine, which then depends on load to heed the deadline.
//
// Errors are returned to all who wait, and not cached, except [ErrNotFound] under [WithNegativeTTL].
// If load panics, so does the caller that started it; the others get a [PanicError]. A value for
// which there is no room is returned all the same.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (V, error) {
	var found reading
	if value, ok := c.use(key, &found); ok && !found.entry.has(flagExtras) {
		return value, nil
	}
	return c.serveValue(ctx, key, found, loader[K, V]{plain: load}, opts)
}

// GetOrLoadResult is [Cache.GetOrLoad] for a loader that chooses its value's TTL, tags or size, or not to store it.
func (c *Cache[K, V]) GetOrLoadResult(ctx context.Context, key K, load func(context.Context, K) (Result[V], error), opts ...SetOption) (V, error) {
	var found reading
	if value, ok := c.use(key, &found); ok && !found.entry.has(flagExtras) {
		return value, nil
	}
	return c.serveValue(ctx, key, found, loader[K, V]{result: load}, opts)
}

func (c *Cache[K, V]) serveValue(ctx context.Context, key K, found reading, loader loader[K, V], opts []SetOption) (V, error) {
	lease, err := c.serve(ctx, key, found, &request[K, V]{loader: loader}, opts)
	return lease.value, err
}

// AcquireOrLoad is [Cache.GetOrLoad] that also takes a lease on the value, whether or not it was stored.
func (c *Cache[K, V]) AcquireOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (Lease[V], error) {
	var found reading
	c.use(key, &found)
	return c.serve(ctx, key, found, &request[K, V]{loader: loader[K, V]{plain: load}, lease: c.listener != nil}, opts)
}

// Refresh loads key even if it is present, or joins a load that is in flight, and returns the result.
// Readers get the old value meanwhile, and it stays if load fails; [ErrNotFound] removes it.
// The new value has a fresh deadline, and the old one's tags unless opts give others.
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (V, error) {
	lease, err := c.fetch(ctx, key, &request[K, V]{loader: loader[K, V]{plain: load}, force: true}, opts)
	return lease.value, err
}

// A request is what one caller wants of a load.
type request[K comparable, V any] struct {
	loader loader[K, V]
	lease  bool
	force  bool // load even if the key is present

	terms terms
	load  *load[K, V] // its own, made for its first flight
}

// A seat is one caller's place in a flight, or else the entry that made a flight needless.
type seat[K comparable, V any] struct {
	entry  *entry
	flight *flight[K, V]
	own    bool
	joined *tagDeletion
	ticket *ticket
}

// serve answers from what use found, and loads if it cannot.
func (c *Cache[K, V]) serve(ctx context.Context, key K, found reading, r *request[K, V], opts []SetOption) (Lease[V], error) {
	if e := found.entry; e != nil {
		if c.claimRefresh(e, found.now) {
			c.refresh(ctx, r.loader, opts, e)
		}
		if lease, ok, err := c.answer(e, r); ok {
			return lease, err
		}
	}
	return c.fetch(ctx, key, r, opts)
}

// answer returns what e says. It fails if r wants a lease and e has just left.
func (c *Cache[K, V]) answer(e *entry, r *request[K, V]) (lease Lease[V], ok bool, err error) {
	switch {
	case !e.present():
		return lease, true, ErrNotFound
	case r.lease:
		lease, ok = c.lease(e)
		return lease, ok, nil
	}
	return Lease[V]{value: c.valueOf(e)}, true, nil
}

// prepare checks what a request needs before its first flight.
func (c *Cache[K, V]) prepare(ctx context.Context, r *request[K, V], opts []SetOption) error {
	if r.loader.plain == nil && r.loader.result == nil && r.loader.many == nil {
		return errors.New("ember: the loader is nil")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.terms.add(opts, c.clock)
}

func (c *Cache[K, V]) fetch(ctx context.Context, key K, r *request[K, V], opts []SetOption) (Lease[V], error) {
	if err := c.prepare(ctx, r, opts); err != nil {
		return Lease[V]{}, err
	}
	for {
		seat, err := c.board(ctx, key, c.nowIfExpiring(), r)
		if err != nil {
			return Lease[V]{}, err
		}
		if seat.entry != nil {
			if lease, ok, err := c.answer(seat.entry, r); ok {
				return lease, err
			}
			continue
		}
		c.takeOff(ctx, r)
		if lease, ok, err := c.collect(ctx, seat); ok {
			if seat.own {
				c.recycle(seat.flight)
			}
			return lease, err
		}
	}
}

// board joins key's flight or adds one to r's load, unless key turns out to be present.
// It runs none of the caller's code, which could panic or come to wait for r's earlier flights.
func (c *Cache[K, V]) board(ctx context.Context, key K, now int64, r *request[K, V]) (seat[K, V], error) {
	hash := c.hasher.Hash(key)
	if !c.hasher.Findable(key) {
		return seat[K, V]{}, ErrInvalidKey
	}
	if r.load == nil {
		r.load = c.newLoad(ctx, r.loader, r.terms)
	}
	s, cancellable := c.dict.shardOf(hash), ctx.Done() != nil
	s.mu.Lock()
	current := c.find(hash, key)
	if current != nil && current.causeOr(unreported, now) != unreported {
		current = nil
	}
	if closed := c.config.Load().closed; closed || current != nil && !r.force {
		s.mu.Unlock()
		if closed {
			return seat[K, V]{}, ErrClosed
		}
		return seat[K, V]{entry: current}, nil
	}
	taken := seat[K, V]{joined: c.tags.latest.Load(), flight: c.joinable(s, key)}
	if taken.flight == nil {
		taken.flight = c.startFlight(s, r.load, hash, key, current)
	}
	f := taken.flight
	taken.own = f.load == r.load
	if f.done == nil && (!taken.own || cancellable) {
		f.done = make(chan struct{})
	}
	if r.lease {
		if f.hold == nil {
			f.hold = &hold{cache: &c.core, shard: s}
		}
		f.hold.leases++
		taken.ticket = &ticket{hold: f.hold}
	}
	s.mu.Unlock()
	return taken, nil
}

// takeOff runs r's load, if it has any flight.
func (c *Cache[K, V]) takeOff(ctx context.Context, r *request[K, V]) {
	l := r.load
	r.load = nil
	switch {
	case l == nil || !l.started:
	case ctx.Done() == nil:
		c.fly(l, true)
	default:
		go c.fly(l, false)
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

// collect returns the result of a seat's flight. It fails if the caller must load again, because
// it came after the deletion of a tag that the result turned out to have, or its lease would protect nothing.
func (c *Cache[K, V]) collect(ctx context.Context, seat seat[K, V]) (lease Lease[V], ok bool, err error) {
	f := seat.flight
	if !seat.own && f.load.ctx.Encloses(ctx) {
		err = ErrLoadCycle
	} else if !seat.own || ctx.Done() != nil {
		err = c.await(ctx, f)
	}
	lease.ticket = seat.ticket
	if err != nil {
		lease.Release()
		return Lease[V]{}, true, err
	}
	ok = seat.own || !f.load.since.covers(f.tags, seat.joined)
	if ok = ok && (seat.ticket == nil || !f.unheld || f.err != nil); ok && f.err == nil {
		lease.value = f.value
		return lease, true, nil
	}
	lease.Release()
	if seat.own && f.crashed != nil && f.crashed.Value != nil {
		panic(f.crashed.Value)
	}
	return Lease[V]{}, ok, f.err
}
