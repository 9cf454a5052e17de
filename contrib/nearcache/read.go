package nearcache

// A local copy is only ever made by a read from the server, inside one of ember's loads. An
// announcement deletes the key from ember, which also discards a reply that is still on its way.
//
// Copies have no TTL in ember. They carry their own deadline, so that one reading of the clock checks both it
// and the lease. An expired copy is freed when the server announces the expiry, when it is read, or by eviction.

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/ember/ember"
)

type localCopy[V any] struct {
	value    V
	deadline instant
	lease    *lease // nil if the value may not be kept
}

// errAbsent ends a shared read that found nothing.
var errAbsent = errors.New("absent")

// Get returns the value of key from the local copy, or else from the server.
// A local hit does not wait, and does not look at ctx.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (value V, found bool, err error) {
	if value, ok := c.hit(key); ok {
		return value, true, nil
	}
	at, err := c.locate(key)
	if err != nil {
		return value, false, err
	}
	return c.fetch(ctx, key, at)
}

func (c *Cache[K, V]) hit(key K) (V, bool) {
	beats := c.tracker.beats.Load()
	held, ok := c.local.Get(key)
	if !ok {
		return held.value, false
	}
	t := now()
	// A heartbeat since the look-up would vouch for a copy that may have been invalidated in between.
	return held.value, t < held.deadline && held.lease.liveAt(t) && beats == c.tracker.beats.Load()
}

// fetch returns a usable local copy, shares a read that makes one, or reads the server without keeping the reply.
func (c *Cache[K, V]) fetch(ctx context.Context, key K, at place) (value V, found bool, err error) {
	began := now()
	g := at.liveGrant(began)
	if g == nil {
		return c.readThrough(ctx, at)
	}
	usable := func(held localCopy[V]) bool { return held.lease == g.lease && began < held.deadline }
	if held, ok := c.local.Peek(key); ok && !usable(held) {
		c.local.Delete(key)
	}

	shared, err := c.local.GetOrLoadResult(ctx, key, func(ctx context.Context, _ K) (ember.Result[localCopy[V]], error) {
		result, err := c.read(ctx, at, g)
		if err != nil {
			return result, &readError{err, g.lease}
		}
		return result, nil
	})
	applies := err != nil || usable(shared) // the shared read may have begun long before this call
	if failed, ok := errors.AsType[*readError](err); ok {
		applies, err = failed.lease == g.lease, failed.error
	}
	// The shared read's own deadline passes only if the process was frozen.
	if !applies || errors.Is(err, context.DeadlineExceeded) && !isServerFailure(err) {
		return c.readThrough(ctx, at)
	}
	return outcome(shared.value, err)
}

// A readError names the lease of a shared read that failed or found nothing.
// A read under an earlier lease may have missed announcements, so it answers for no later caller.
type readError struct {
	error
	lease *lease
}

func (c *Cache[K, V]) readThrough(ctx context.Context, at place) (V, bool, error) {
	result, err := c.read(ctx, at, nil)
	return outcome(result.Value.value, err)
}

func outcome[V any](value V, err error) (V, bool, error) {
	if errors.Is(err, errAbsent) {
		return value, false, nil
	}
	return value, err == nil, err
}

// read asks the granted node, whose link covers the reply, or with no grant whichever node has the key.
func (c *Cache[K, V]) read(ctx context.Context, at place, g *grant) (result ember.Result[localCopy[V]], err error) {
	type answer struct {
		fields []string
		lease  *lease
	}
	c.counts.serverReads.Add(1)
	sent := now()
	reply, err := exchange(ctx, c.server, func(ctx context.Context) (answer, error) {
		if g != nil {
			cmd, err := eval(ctx, g.node, readScript, at, nil)
			// A cluster's client may get further than its node did, by a redirection or a retry.
			if err == nil || g.node == c.server.client {
				fields, err := cmd.StringSlice()
				return answer{fields, g.lease}, err
			}
		}
		cmd, _ := c.server.route(ctx, readScript, at, nil)
		fields, err := cmd.StringSlice()
		return answer{fields, nil}, err
	})
	if err != nil {
		return result, err
	}
	if len(reply.fields) == 0 {
		return result, errAbsent
	}

	held := localCopy[V]{lease: reply.lease}
	if held.deadline, err = deadline(sent, reply.fields[1]); err != nil {
		return result, err
	}
	if held.value, err = c.decode(reply.fields[0]); err != nil {
		return result, err
	}
	return ember.Result[localCopy[V]]{Value: held, Tags: reply.fields[2:], NoStore: held.lease == nil}, nil
}

// deadline errs early: it counts from before the request, and allows for the server's whole milliseconds.
func deadline(sent instant, millisLeft string) (instant, error) {
	left, err := strconv.ParseFloat(millisLeft, 64) // Lua writes large numbers with an exponent
	if left < 0 {
		return math.MaxInt64, err
	}
	return sent + time.Duration(min(left, float64(forever.Milliseconds()))-1)*time.Millisecond, err
}

// invalidate applies the server's announcement that name has changed.
func (c *Cache[K, V]) invalidate(name string) {
	if encoded, ok := c.tracker.suffix(valueKind, name); ok {
		// A name that does not decode is no key of ours, and has no copy.
		if key, err := c.config.KeyCodec.Decode([]byte(encoded)); err == nil {
			c.local.Delete(key)
		}
	} else if tag, ok := c.tracker.suffix(noticeKind, name); ok {
		c.local.DeleteTag(tag)
	}
	c.counts.invalidations.Add(1)
}

// sweepOn frees the copies under revoked leases at each request. It has
// its own goroutine because a walk of the cache would hold up heartbeats.
func (c *Cache[K, V]) sweepOn(ctx context.Context, requests <-chan struct{}) {
	for {
		select {
		case <-requests:
			c.local.DeleteFunc(func(_ K, held localCopy[V]) bool { return held.lease.revoked() })
		case <-ctx.Done():
			return
		}
	}
}
