package nearcache

// Callers in one process share a load only if the server gave them the same claim, so a caller never joins a load that
// a finished write of the key has overtaken. Whether a deleted tag has overtaken it is known only at its end, and a
// caller for whom that may be so goes another round. They share the wait for another process's claim in the same way.
//
// The sharing is done by an ember cache that stores nothing.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ember/ember"
)

// neverStore gives a shared load's outcome a deadline that has passed.
var neverStore = ember.ExpireAt(time.Unix(1, 0))

type loadKey[K comparable] struct {
	key     K
	claimID string
	waiting bool
}

// An outcome is the end of one key's load.
type outcome[V any] struct {
	value V
	found bool
	err   error

	began  instant
	since  logPosition
	unsure bool // it has tags, and the server has not confirmed that none was deleted
}

// loadLimit covers a loader and the exchanges around it: a read, a fill and a release.
func (c *Cache[K, V]) loadLimit() time.Duration { return c.config.LoadTimeout + 3*c.config.Timeout }

// loadKeys returns the names under which callers share the work for pending, and the claim of each.
func loadKeys[K comparable](pending []*wanted[K], waiting bool) (names []loadKey[K], claims map[K]*claim) {
	claims = make(map[K]*claim, len(pending))
	for _, w := range pending {
		names, claims[w.key] = append(names, loadKey[K]{w.key, w.claim.id, waiting}), w.claim
	}
	return names, claims
}

// await waits until other processes' claims change, or the call's patience ends.
func (call *loadCall[K, V]) await(ctx context.Context, others []*wanted[K]) error {
	if len(others) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, call.patienceLeft())
	defer cancel()
	names, claims := loadKeys(others, true)
	// Whatever ended the wait, the next round finds out how things stand.
	_, _ = call.cache.loads.GetOrLoadMany(limited, names, func(ctx context.Context, names []loadKey[K]) (map[loadKey[K]]outcome[V], error) {
		watched := make([]*claim, len(names))
		for i, name := range names {
			watched[i] = claims[name.key]
		}
		call.cache.claimant.awaitChange(ctx, watched)
		return nil, nil
	})
	return ctx.Err()
}

// share loads own, or joins the loads of it that are running. It returns the keys whose load may have been
// overtaken before the call began. loadsEnded is the count of that name from before the claims were made.
func (call *loadCall[K, V]) share(ctx context.Context, own []*wanted[K], loadsEnded uint64) (overtaken []*wanted[K], _ error) {
	if len(own) == 0 {
		return nil, nil
	}
	c := call.cache
	names, claims := loadKeys(own, false)
	outcomes, err := c.loads.GetOrLoadMany(ctx, names, func(ctx context.Context, names []loadKey[K]) (map[loadKey[K]]outcome[V], error) {
		defer c.counts.loadsEnded.Add(1)
		l := &sharedLoad[K, V]{cache: c, how: call.how, claims: claims, outcomes: map[loadKey[K]]outcome[V]{}}
		if c.counts.loadsEnded.Load() != loadsEnded {
			names = l.withoutStored(ctx, names)
		}
		if len(names) > 0 {
			l.run(ctx, names, call.load)
		}
		return l.outcomes, nil
	}, neverStore)

	for i, w := range own {
		switch o := outcomes[names[i]]; {
		case o.unsure && o.began < call.began && w.claim.since.isAfter(o.since):
			overtaken = append(overtaken, w)
		case o.found:
			call.values[w.key] = o.value
		case errors.Is(o.err, ember.ErrNotFound):
			call.notFound = o.err
		default:
			call.err = cmp.Or(call.err, o.err)
		}
	}
	return overtaken, err
}

// A sharedLoad is one call of a loader.
type sharedLoad[K comparable, V any] struct {
	cache    *Cache[K, V]
	how      settings
	claims   map[K]*claim
	outcomes map[loadKey[K]]outcome[V]
}

// withoutStored answers the keys that another load stored between their being claimed and this load's start.
func (l *sharedLoad[K, V]) withoutStored(ctx context.Context, names []loadKey[K]) (rest []loadKey[K]) {
	var (
		claimed []loadKey[K]
		lookups []*lookup[K, V]
	)
	for _, name := range names {
		if name.claimID == "" {
			rest = append(rest, name)
		} else {
			claimed, lookups = append(claimed, name), append(lookups, &lookup[K, V]{key: name.key, place: l.claims[name.key].place})
		}
	}
	l.cache.read(ctx, lookups)
	for i, name := range claimed {
		if lookups[i].found {
			l.outcomes[name] = outcome[V]{value: lookups[i].value, found: true}
		} else {
			rest = append(rest, name)
		}
	}
	return rest
}

// run calls load and stores its values. Whatever load does, it releases the claims under which nothing was stored.
func (l *sharedLoad[K, V]) run(ctx context.Context, names []loadKey[K], load loader[K, V]) {
	c := l.cache
	keys := make([]K, len(names))
	var claims []*claim
	for i, name := range names {
		keys[i] = name.key
		if name.claimID != "" {
			claims = append(claims, l.claims[name.key])
		}
	}
	filled := map[*claim]bool{}
	defer func() {
		c.claimant.release(ctx, slices.DeleteFunc(slices.Clone(claims), func(each *claim) bool { return filled[each] }))
	}()

	limited, cancel := context.WithTimeout(ctx, c.config.LoadTimeout)
	defer cancel()
	if len(claims) > 0 {
		go c.claimant.renew(limited, claims)
	}
	c.counts.loads.Add(uint64(len(keys)))
	began := now()
	results, err := load(limited, keys)

	var (
		fills   []request
		filling []loadKey[K]
	)
	for _, name := range names {
		result, found := results[name.key]
		o := outcome[V]{err: err, began: began, since: l.claims[name.key].since, unsure: len(l.how.tags)+len(result.Tags) > 0}
		if found && err == nil {
			var fill *request
			if fill, o.err = l.fillRequest(l.claims[name.key], result); fill != nil {
				fills, filling = append(fills, *fill), append(filling, name)
			}
			o.value, o.found = result.Value, o.err == nil
		}
		l.outcomes[name] = o
	}

	var failure error
	for i, reply := range c.server.send(ctx, fills...) {
		name := filling[i]
		if reply.value == int64(1) {
			filled[l.claims[name.key]] = true
			l.outcomes[name] = outcome[V]{value: l.outcomes[name].value, found: true}
		} else {
			c.counts.unstoredLoads.Add(1)
			failure = cmp.Or(failure, reply.err)
		}
	}
	if failure != nil {
		c.config.Logger.WarnContext(ctx, "nearcache: a loaded value was not stored", "error", failure)
	}
}

// fillRequest returns the request that stores result, or nil if there is nothing to store or nowhere to store it.
func (l *sharedLoad[K, V]) fillRequest(under *claim, result ember.Result[V]) (*request, error) {
	how, err := l.how.withResult(result.TTL, result.ExpireAt, result.Tags)
	if err != nil {
		return nil, err
	}
	ttl := how.millis()
	if result.NoStore || ttl < 0 {
		return nil, nil
	}
	encoded, err := l.cache.encode(result.Value)
	if err != nil {
		return nil, err
	}
	if under.id == "" {
		l.cache.counts.unstoredLoads.Add(1)
		return nil, nil
	}
	return new(under.request(fillScript, withTags(how.tags, under.id, under.since.id, under.since.count, encoded, ttl)...)), nil
}
