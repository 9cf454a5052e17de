package nearcache

// Before a loader runs, a claim is put on the server in the place of the missing value. Any write to the
// key by any client replaces or removes the claim, and the loaded value is stored only if the claim still
// stands. A value's tags are known only after the load, so a claim also notes a position in the partition's
// log of deleted tags, and the value is refused if one of its tags has been logged since.
//
// Callers in one process share a load only if the server gave them the same claim and position, so a caller
// never joins a load that a finished write has overtaken. Processes do not wait for each other: the first to finish stores.
//
// A loaded value becomes a local copy at its next read, like any other value on the server.

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/ember/ember"
)

// A claim is the permission to store a loaded value. The zero claim stands for a load without the server.
type claim struct {
	id, logID, logCount string
}

type loadKey[K comparable] struct {
	key K
	claim
}

// GetOrLoad is [Cache.Get], but if the server has no value it calls load and stores the result, unless
// the key was written or one of the value's tags deleted meanwhile. Concurrent callers in this
// process share one load. If the server fails, the loaded value is returned and kept nowhere.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (V, error) {
	if value, ok := c.hit(key); ok {
		return value, nil
	}
	return c.loadSlow(ctx, key, opts, func(ctx context.Context, key K) (ember.Result[V], error) {
		value, err := load(ctx, key)
		return ember.Result[V]{Value: value}, err
	})
}

// GetOrLoadResult is [Cache.GetOrLoad] for a loader that decides how its value is stored.
// The result's TTL or ExpireAt overrides the options, its tags are added to theirs, and its Size is not used.
func (c *Cache[K, V]) GetOrLoadResult(ctx context.Context, key K, load func(context.Context, K) (ember.Result[V], error), opts ...SetOption) (V, error) {
	if value, ok := c.hit(key); ok {
		return value, nil
	}
	return c.loadSlow(ctx, key, opts, load)
}

// loadLimit covers a loader and the exchanges around it: a read, a fill and a release.
func (c *Cache[K, V]) loadLimit() time.Duration { return c.config.LoadTimeout + 3*c.config.Timeout }

func (c *Cache[K, V]) loadSlow(ctx context.Context, key K, opts []SetOption, load func(context.Context, K) (ember.Result[V], error)) (value V, err error) {
	how, err := c.settings(opts)
	if err != nil {
		return value, err
	}
	at, err := c.locate(key)
	if err != nil {
		return value, err
	}

	var held claim
	for held == (claim{}) && !at.unreachable.Load() {
		var found bool
		if value, found, err = c.fetch(ctx, key, at); err == nil && !found {
			held, err = c.claim(ctx, at)
		}
		if isServerFailure(err) {
			break
		}
		if err != nil || found {
			return value, err
		}
	}

	return c.loads.GetOrLoadResult(ctx, loadKey[K]{key, held}, func(ctx context.Context, _ loadKey[K]) (ember.Result[V], error) {
		value, err := c.loadUnder(ctx, held, at, how, func(ctx context.Context) (ember.Result[V], error) { return load(ctx, key) })
		return ember.Result[V]{Value: value, NoStore: true}, err
	})
}

// claim returns the zero claim if a value has appeared.
func (c *Cache[K, V]) claim(ctx context.Context, at place) (claim, error) {
	cmd, err := c.server.run(ctx, claimScript, at, rand.Text(), millis(c.loadLimit()))
	if err != nil {
		return claim{}, err
	}
	fields, err := cmd.StringSlice()
	if len(fields) == 0 {
		return claim{}, err
	}
	return claim{id: fields[0], logID: fields[1], logCount: fields[2]}, nil
}

func (c *Cache[K, V]) loadUnder(ctx context.Context, held claim, at place, how settings, load func(context.Context) (ember.Result[V], error)) (V, error) {
	var zero V
	standing := held != claim{}
	if standing {
		// Another load under this claim may have ended between the caller's getting it and coming here.
		if value, found, _ := c.readThrough(ctx, at); found {
			return value, nil
		}
		defer func() {
			if standing {
				// If this fails, the claim expires by itself.
				_, _ = c.server.run(context.WithoutCancel(ctx), releaseScript, at, held.id)
			}
		}()
	}

	c.counts.loads.Add(1)
	limited, cancel := context.WithTimeout(ctx, c.config.LoadTimeout)
	defer cancel()
	result, err := load(limited)
	if err != nil {
		return zero, err
	}
	how, keep, err := withResult(how, result)
	if err != nil {
		return zero, err
	}
	if !keep {
		return result.Value, nil
	}
	encoded, err := c.encode(result.Value)
	if err != nil {
		return zero, err
	}
	if standing && c.fill(ctx, held, at, encoded, how) {
		standing = false
	} else {
		c.counts.unstoredLoads.Add(1)
	}
	return result.Value, nil
}

// withResult applies a loader's choices to how, and reports whether there is anything to store.
func withResult[V any](how settings, result ember.Result[V]) (_ settings, keep bool, _ error) {
	switch {
	case result.TTL < 0:
		return how, false, fmt.Errorf("%w: the loader's TTL is %v", ember.ErrInvalidTTL, result.TTL)
	case result.TTL > 0 && !result.ExpireAt.IsZero():
		return how, false, fmt.Errorf("%w: the loader gave both TTL and ExpireAt", ember.ErrInvalidTTL)
	case result.TTL > 0:
		how.ttl = result.TTL
	case !result.ExpireAt.IsZero():
		if how.ttl = time.Until(result.ExpireAt).Truncate(time.Millisecond); how.ttl <= 0 {
			return how, false, nil
		}
	}
	how.tags = slices.Concat(how.tags, result.Tags)
	return how, !result.NoStore, nil
}

// fill reports whether the server stored the value.
func (c *Cache[K, V]) fill(ctx context.Context, held claim, at place, encoded string, how settings) bool {
	cmd, err := c.server.run(ctx, fillScript, at, how.withTags(held.id, held.logID, held.logCount, encoded, millis(how.ttl))...)
	if err != nil {
		c.config.Logger.WarnContext(ctx, "nearcache: a loaded value was not stored", "error", err)
		return false
	}
	return cmd.Val() == int64(1)
}
