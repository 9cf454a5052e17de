package nearcache

// A local copy is only ever made from a reply that shows that it came from the server of its lease's link.
//
// Copies have no TTL in ember. They carry their own deadline, so that one reading of the clock checks both it
// and the lease. An expired copy is freed when the server announces the expiry, when it is read, or by eviction.

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/ember/ember"
)

type localCopy[V any] struct {
	value    V
	deadline instant
	lease    *lease
}

func (held *localCopy[V]) usableAt(t instant) bool { return t < held.deadline && held.lease.liveAt(t) }

// An answer is what a read found out about one key. Its lease is nil unless it came from the tracked server.
type answer[V any] struct {
	localCopy[V]
	tags  []string
	found bool
	err   error

	otherType bool   // err is for a value with another mark
	undecoded string // the stored bytes, if err is the codec's
}

// A lookup is one caller's read of one key.
type lookup[K comparable, V any] struct {
	key K
	place
	shared *sharedRead[V] // nil if the reply is for this caller alone
	answer[V]
}

// These stand in a reply for the milliseconds that a value has left; see lua/read.lua.
const (
	noDeadline = -1
	noValue    = -2
	otherType  = -3
)

// Get returns the value of key from the local copy, or else from the server.
// A local hit does not wait, and does not look at ctx.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, found bool, err error) {
	if value, ok := c.hit(key); ok {
		return value, true, nil
	}
	at, err := c.locate(ctx, key)
	if err != nil {
		return value, false, err
	}
	l := &lookup[K, V]{key: key, place: at}
	c.fetch(ctx, []*lookup[K, V]{l})
	return l.value, l.found, l.err
}

// GetMany returns the values of those keys that have one. It reads the keys without a local copy in one round
// trip to each node, and not as of one moment. With an error it also returns the values that it did get.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	values, missing := c.hits(keys)
	lookups, room := make([]*lookup[K, V], len(missing)), make([]lookup[K, V], len(missing))
	for i, key := range missing {
		at, err := c.locate(ctx, key)
		if err != nil {
			return values, err
		}
		room[i] = lookup[K, V]{key: key, place: at}
		lookups[i] = &room[i]
	}
	c.fetch(ctx, lookups)
	var firstErr error
	for _, l := range lookups {
		if l.found {
			values[l.key] = l.value
		}
		firstErr = cmp.Or(firstErr, l.err)
	}
	return values, firstErr
}

func (c *Cache[K, V]) hit(key K) (V, bool) {
	beats := c.tracker.beats.Load()
	held, ok := c.local.Get(key)
	if !ok {
		return held.value, false
	}
	usable := held.usableAt(soon()) || held.usableAt(now())
	// A heartbeat since the look-up would vouch for a copy that may have been invalidated in between.
	return held.value, usable && beats == c.tracker.beats.Load()
}

// hits returns the local copies of keys, and each of the other keys once.
func (c *Cache[K, V]) hits(keys []K) (values map[K]V, missing []K) {
	values = make(map[K]V, len(keys))
	var isMissing map[K]bool
	for i, key := range keys {
		if value, ok := c.hit(key); ok {
			values[key] = value
		} else if !isMissing[key] {
			if isMissing == nil {
				isMissing = make(map[K]bool, len(keys)-i)
			}
			missing, isMissing[key] = append(missing, key), true
		}
	}
	return values, missing
}

// fetch answers each lookup from a usable local copy, from another caller's read, or from the server.
func (c *Cache[K, V]) fetch(ctx context.Context, lookups []*lookup[K, V]) {
	began := now()
	var again []*lookup[K, V]
	// Its own reads go before any waiting, so that overlapping batches cannot wait for each other.
	for _, l := range c.readOrJoin(ctx, lookups, began) {
		select {
		case <-l.shared.done:
		case <-ctx.Done():
			l.err = ctx.Err()
			continue
		}
		if l.shared.answers(began) {
			l.answer = l.shared.answer
		} else {
			l.shared = nil
			again = append(again, l)
		}
	}
	c.read(ctx, again)
}

// answers reports whether the finished read r holds for a caller that began later than it did.
func (r *sharedRead[V]) answers(began instant) bool {
	if r.err != nil {
		return isServerFailure(r.err)
	}
	return r.lease != nil && began < r.deadline && !r.since.anyAfter(r.tags)
}

// readOrJoin answers the lookups whose keys nobody else is reading, and returns the others.
func (c *Cache[K, V]) readOrJoin(ctx context.Context, lookups []*lookup[K, V], began instant) (joined []*lookup[K, V]) {
	own, done := make([]*lookup[K, V], 0, len(lookups)), make(chan struct{})
	defer func() {
		for _, l := range own {
			if l.shared != nil {
				c.reads.end(l.key, l.shared)
			}
		}
		close(done)
	}()
	for _, l := range lookups {
		l.shared, l.answer = nil, answer[V]{}
		started := true
		if g := l.liveGrant(began); g != nil {
			if held, ok := c.local.Peek(l.key); ok && held.lease == g.lease && began < held.deadline {
				l.localCopy, l.found = held, true
				continue
			} else if ok {
				c.local.Delete(l.key)
			}
			l.shared, started = c.reads.join(l.key, g, done)
		}
		if started {
			own = append(own, l)
		} else {
			joined = append(joined, l)
		}
	}

	c.read(ctx, own)
	for _, l := range own {
		if l.shared == nil {
			continue
		}
		l.shared.answer = l.answer
		if !l.found || l.lease == nil {
			continue
		}
		if err := c.keep(l.key, l.shared); errors.Is(err, ember.ErrUnmeasurable) {
			l.answer = answer[V]{err: err}
		}
	}
	return joined
}

// keep makes a local copy from r, unless a change has overtaken it.
func (c *Cache[K, V]) keep(key K, r *sharedRead[V]) error {
	// Unlike GetOrLoad, Refresh does not count a second miss for the read.
	_, err := c.local.Refresh(context.Background(), key, func(context.Context, K) (localCopy[V], error) {
		if !c.reads.isCurrent(key, r) {
			return localCopy[V]{}, ember.ErrNotFound
		}
		return r.localCopy, nil
	}, ember.Tags(r.tags...))
	return err
}

// read answers each lookup from the server.
func (c *Cache[K, V]) read(ctx context.Context, lookups []*lookup[K, V]) {
	if len(lookups) == 0 {
		return
	}
	c.counts.serverReads.Add(uint64(len(lookups)))
	groups, requests := batch(readScript, lookups)
	for i, group := range groups {
		if r := group[0].shared; r != nil {
			requests[i].link = r.grant.link
		}
	}
	sent := now()
	for i, reply := range c.server.send(ctx, requests...) {
		items, _ := reply.value.([]any)
		for n, l := range groups[i] {
			if reply.err != nil {
				l.answer = answer[V]{err: reply.err}
				continue
			}
			l.answer = c.parse(items[1+3*n:], sent)
			if items[0] == int64(1) && l.shared != nil && l.shared.grant.link == reply.link {
				l.lease = l.shared.grant.lease
			}
		}
	}
}

// parse reads one key's three items of a reply.
func (c *Cache[K, V]) parse(items []any, sent instant) (a answer[V]) {
	a.deadline = math.MaxInt64
	switch left := items[0].(int64); left {
	case noValue:
		return a
	case otherType:
		a.err, a.otherType = c.mismatch(), true
		return a
	case noDeadline:
	default:
		// This errs early: it counts from before the request, and allows for the server's whole milliseconds.
		a.deadline = sent + time.Duration(min(left, forever.Milliseconds())-1)*time.Millisecond
	}
	stored := items[1].(string)
	if a.value, a.err = c.decode(stored); a.err != nil {
		a.undecoded = stored
	}
	a.found, a.tags = a.err == nil, texts(items[2])
	return a
}

// texts converts a script's array of strings, or its false for none.
func texts(array any) []string {
	items, _ := array.([]any)
	converted := make([]string, len(items))
	for i, item := range items {
		converted[i] = item.(string)
	}
	return converted
}
