package ember

// Running a load (flight.go) and landing its flights. Whatever the loader does, each flight lands
// once: it stores its value, has it reported as Rejected, or fails, and then wakes its waiters.

import (
	"errors"
	"runtime/debug"
)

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
