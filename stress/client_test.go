package stress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ember/ember"
)

const tag = "tag"

// A client makes random calls on one goroutine, and records them.
type client struct {
	*round
	id      int
	random  *rand.Rand
	history []porcupine.Operation
	given   int   // values handed to the cache, less those taken back
	err     error // the first that no call should return
}

func (c *client) check(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *client) begin(e *event) {
	e.start, e.clock.earliest = c.order.Add(1), c.now()
}

// end records e once for each action.
func (c *client) end(e event, actions ...action) {
	e.clock.latest = c.now()
	end := c.order.Add(1)
	for _, action := range actions {
		if action == set || action == compute || e.ok && (action == add || action == replace) || action == endLoad && e.outcome == loadFound {
			c.given++
		}
		recorded := e
		recorded.action = action
		c.history = append(c.history, porcupine.Operation{ClientId: c.id, Input: &recorded, Call: e.start, Return: end})
	}
}

func (c *client) duration() int64 { return (1 + c.random.Int64N(6)) * int64(c.tick()) }

func (c *client) key() int {
	if c.extends {
		return c.random.IntN(2)
	}
	return c.random.IntN(watchedKeys)
}

func (c *client) terms() (t terms) {
	if c.extends {
		if c.random.IntN(3) == 0 {
			return terms{keepTTL: true, tagged: true}
		}
		return terms{ttl: c.duration()}
	}
	if c.timed {
		switch c.random.IntN(6) {
		case 0:
			t.ttl = c.duration()
		case 1, 2:
			t.idle = c.duration()
		case 3:
			t.ttl, t.idle = 2*c.duration(), c.duration()
		case 4:
			t.keepTTL = true
		}
	}
	t.tagged = c.tags && c.random.IntN(3) == 0 || c.deletesTags
	return t
}

func (t terms) options() (opts []ember.SetOption) {
	if t.ttl > 0 {
		opts = append(opts, ember.TTL(time.Duration(t.ttl)))
	}
	if t.idle > 0 {
		opts = append(opts, ember.IdleTimeout(time.Duration(t.idle)))
	}
	if t.keepTTL {
		opts = append(opts, ember.KeepTTL())
	}
	if t.tagged {
		opts = append(opts, ember.Tags(tag))
	}
	return opts
}

func (c *client) call() {
	// Values are random, so that Incr's sums are distinct too.
	e := event{key: c.key(), value: 1 + c.random.Int64N(1<<48), terms: c.terms()}
	c.begin(&e)
	switch choice := c.random.IntN(100); {
	case choice < 15 && c.deletesTags:
		c.cache.DeleteTag(tag)
		c.endForAllKeys(e, deleteTag)
	case choice < 50:
		c.read(e)
	case choice < 52:
		c.writeTooMuch(e)
	case choice < 75:
		c.write(e)
	case choice < 83 && c.timed:
		c.retime(e)
	case choice < 89:
		c.remove(e)
	default:
		c.load(e)
	}
}

func (c *client) read(e event) {
	switch c.random.IntN(8) {
	case 0:
		e.seen, e.ok = c.cache.Peek(e.key)
		c.end(e, peek)
	case 1:
		info, ok := c.cache.Inspect(e.key)
		e.terms, e.ok = terms{ttl: int64(info.TTL), tagged: len(info.Tags) > 0}, ok
		c.end(e, inspect)
	case 2:
		lease, ok := c.cache.Acquire(e.key)
		e.seen, e.ok = lease.Value(), ok
		c.end(e, peek, mayUse)
		lease.Release()
	default:
		e.seen, e.ok = c.cache.Get(e.key)
		c.end(e, get)
	}
}

func (c *client) write(e event) {
	var err error
	switch opts := e.terms.options(); c.random.IntN(7) {
	case 0:
		e.ok, err = c.cache.Add(e.key, e.value, opts...)
		c.end(e, add)
	case 1:
		e.ok, err = c.cache.Replace(e.key, e.value, opts...)
		c.end(e, replace)
	case 2:
		delta := e.value
		e.value, err = ember.Incr(c.cache, e.key, delta)
		e.seen, e.terms = e.value-delta, terms{}
		c.end(e, compute)
	case 3, 4:
		op := []ember.Op{ember.Write, ember.Write, ember.Keep, ember.Remove}[c.random.IntN(4)]
		_, _, err = c.cache.Compute(e.key, func(old value, found bool) (value, ember.Op) {
			e.seen, e.ok = old, found
			dawdle()
			return e.value, op
		}, opts...)
		c.end(e, map[ember.Op][]action{ember.Write: {compute}, ember.Keep: {peek, mayUse}, ember.Remove: {take}}[op]...)
	default:
		err = c.cache.Set(e.key, e.value, opts...)
		c.end(e, set)
	}
	c.check(err)
}

func (c *client) writeTooMuch(e event) {
	var err error
	switch opts := append(e.terms.options(), ember.Size(maxEntrySize)); c.random.IntN(3) {
	case 0:
		err = c.cache.Set(e.key, e.value, opts...)
		c.end(e, refuse)
	case 1:
		if e.ok, err = c.cache.Replace(e.key, e.value, opts...); err == nil && !e.ok {
			c.end(e, replace)
			return
		}
		c.end(e, refuse)
	default:
		_, _, err = c.cache.Compute(e.key, func(old value, found bool) (value, ember.Op) {
			e.seen, e.ok = old, found
			return e.value, ember.Write
		}, opts...)
		c.end(e, peek)
	}
	if !errors.Is(err, ember.ErrTooLarge) {
		c.check(errors.Join(errors.New("a write above the limit for one entry did not get ErrTooLarge"), err))
	}
}

func (c *client) retime(e event) {
	if c.random.IntN(3) == 0 {
		e.ok = c.cache.Persist(e.key)
		c.end(e, persist)
		return
	}
	e.terms.ttl, e.condition = c.duration(), []ember.Condition{0, 0, ember.NX, ember.XX, ember.GT, ember.LT}[c.random.IntN(6)]
	e.ok = c.cache.ExpireIf(e.key, time.Duration(e.terms.ttl), e.condition)
	c.end(e, expire)
}

func (c *client) remove(e event) {
	switch choice := c.random.IntN(100); {
	case choice == 0 || choice < 30 && c.clears:
		c.cache.ClearAsync()
		c.endForAllKeys(e, clearAll)
	case choice < 40 && c.tags:
		c.cache.DeleteTag(tag)
		c.endForAllKeys(e, deleteTag)
	case choice%3 == 0:
		e.ok = c.cache.Delete(e.key)
		c.end(e, remove)
	case choice%3 == 1:
		e.ok = c.cache.Unlink(e.key)
		c.end(e, remove)
	default:
		if e.seen, e.ok = c.cache.Take(e.key); e.ok {
			c.given--
		}
		c.end(e, take)
	}
}

func (c *client) endForAllKeys(e event, action action) {
	for e.key = range watchedKeys {
		c.end(e, action)
	}
}

// A loadError names the load that it came from.
type loadError struct {
	load    value
	outcome loadOutcome
}

func (e loadError) Error() string { return fmt.Sprintf("load %d has no value", e.load) }

func (e loadError) Is(target error) bool {
	return target == ember.ErrNotFound && e.outcome == loadNotFound
}

func (c *client) load(e event) {
	// What DeleteTag does to a load is not atomic with what it does to entries, so loads have no tags.
	e.terms.tagged, e.forced = false, !c.tags && c.random.IntN(4) == 0
	e.outcome = []loadOutcome{loadFound, loadFound, loadFound, loadNotFound, loadFailed}[c.random.IntN(5)]
	ran := false
	loader := func(context.Context, int) (value, error) {
		ran = true
		c.end(e, startLoad, mayUse) // AcquireOrLoad may have used a value that left before it got a lease
		runtime.Gosched()
		if c.begin(&e); e.outcome != loadFound {
			return 0, loadError{e.value, e.outcome}
		}
		return e.value, nil
	}
	seen, err := c.callLoading(e, loader)
	if failure := (loadError{}); errors.As(err, &failure) {
		seen = failure.load
	} else if !errors.Is(err, ember.ErrNotFound) {
		c.check(err)
	}
	if e.seen = seen; !ran {
		c.end(e, share, mayUse)
		return
	}
	if c.end(e, endLoad); seen != e.value {
		c.check(fmt.Errorf("a call whose loader made %d got %d", e.value, seen))
	}
}

func (c *client) callLoading(e event, loader func(context.Context, int) (value, error)) (value, error) {
	ctx, opts := context.Background(), e.terms.options()
	if c.random.IntN(2) == 0 {
		ctx = c.cancellable // which moves the loader to another goroutine
	}
	switch choice := c.random.IntN(4); {
	case e.forced:
		return c.cache.Refresh(ctx, e.key, loader, opts...)
	case choice == 0:
		lease, err := c.cache.AcquireOrLoad(ctx, e.key, loader, opts...)
		defer lease.Release()
		return lease.Value(), err
	case choice == 1:
		return c.cache.GetOrLoadResult(ctx, e.key, func(ctx context.Context, key int) (ember.Result[value], error) {
			loaded, err := loader(ctx, key)
			return ember.Result[value]{Value: loaded}, err
		}, opts...)
	}
	return c.cache.GetOrLoad(ctx, e.key, loader, opts...)
}

// dawdle sometimes lets others run. Callbacks use it to stop a call half-way.
func dawdle() {
	if rand.IntN(4) == 0 {
		runtime.Gosched()
	}
}
