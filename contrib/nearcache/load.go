package nearcache

// A loading call goes in rounds. Each reads the keys that it still wants and claims the missing ones (claim.go). It loads
// those whose claims this process holds (sharedload.go), and only then waits for other processes, so that overlapping
// batches cannot wait for each other.
//
// A loaded value becomes a local copy at its next read, like any other value on the server.

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ember/ember"
)

// maxAwaitedLoads is how many loads of a key by other processes a call waits for. After one that stored nothing, a single
// process tries again. After two, each loads for itself, or a key that the source lacks would make them all queue.
const maxAwaitedLoads = 2

var errNilLoader = errors.New("nearcache: the loader is nil")

// A loader leaves out the keys that its source does not have. With an error, only its results' tags count.
type loader[K comparable, V any] func(context.Context, []K) (map[K]ember.Result[V], error)

// GetOrLoad is [Cache.Get], but if the server has no value of this type it calls load and stores the result,
// unless the key was written or one of the value's tags deleted meanwhile. If the server fails, the loaded
// value is returned and kept nowhere.
//
// Concurrent callers in all processes share one load. Those in other processes wait for it for up to
// [Config.LoadTimeout], and one of them takes over if it fails or its process dies.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context, K) (V, error), opts ...SetOption) (value V, err error) {
	if value, ok := c.hit(key); ok {
		return value, nil
	}
	if load == nil {
		return value, errNilLoader
	}
	return c.loadOne(ctx, key, opts, func(ctx context.Context, key K) (ember.Result[V], error) {
		value, err := load(ctx, key)
		return ember.Result[V]{Value: value}, err
	})
}

// GetOrLoadResult is [Cache.GetOrLoad] for a loader that decides how its value is stored. The result's TTL or
// ExpireAt overrides the options, its tags are added to theirs, and NoStore is heeded. Its other fields are not used.
func (c *Cache[K, V]) GetOrLoadResult(ctx context.Context, key K, load func(context.Context, K) (ember.Result[V], error), opts ...SetOption) (value V, err error) {
	if value, ok := c.hit(key); ok {
		return value, nil
	}
	if load == nil {
		return value, errNilLoader
	}
	return c.loadOne(ctx, key, opts, load)
}

func (c *Cache[K, V]) loadOne(ctx context.Context, key K, opts []SetOption, load func(context.Context, K) (ember.Result[V], error)) (V, error) {
	call := c.newLoadCall(map[K]V{}, opts, func(ctx context.Context, _ []K) (map[K]ember.Result[V], error) {
		result, err := load(ctx, key)
		return map[K]ember.Result[V]{key: result}, err
	})
	err := call.run(ctx, []K{key})
	value, found := call.values[key]
	if !found {
		err = cmp.Or(err, call.notFound, ember.ErrNotFound) // the load that it shared may have been a batch's
	}
	return value, err
}

// GetOrLoadMany is [Cache.GetMany], but calls load once for the keys that are missing and that no process is loading,
// and again for any that it takes over. A key that load leaves out of its map is left out of the result. Otherwise
// the rules are those of [Cache.GetOrLoad]. With an error it also returns the values that it did get.
func (c *Cache[K, V]) GetOrLoadMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error), opts ...SetOption) (map[K]V, error) {
	values, missing := c.hits(keys)
	if len(missing) == 0 {
		return values, nil
	}
	if load == nil {
		return values, errNilLoader
	}
	call := c.newLoadCall(values, opts, func(ctx context.Context, keys []K) (map[K]ember.Result[V], error) {
		loaded, err := load(ctx, keys)
		if errors.Is(err, ember.ErrNotFound) {
			// A batch says "not found" by leaving a key out. Callers must not take its failure for that.
			err = errors.New("nearcache: the batch loader failed: " + err.Error())
		}
		results := make(map[K]ember.Result[V], len(loaded))
		for key, value := range loaded {
			results[key] = ember.Result[V]{Value: value}
		}
		return results, err
	})
	return values, call.run(ctx, missing)
}

// A loadCall is the state of one loading call.
type loadCall[K comparable, V any] struct {
	cache *Cache[K, V]
	load  loader[K, V]
	began instant

	how        settings
	badOptions error // as in ember, it is reported only if there is something to load

	values   map[K]V
	err      error // the first
	notFound error // a loader's ErrNotFound, which is no error to a batch
}

// A wanted is a key that a loading call has no answer for yet.
type wanted[K comparable] struct {
	key     K
	at      place    // zero if the server has never answered
	claim   *claim   // of this round; a shared load or wait may go on reading it
	awaited []string // other processes' claims

	// The latest stored bytes that did not decode, and why.
	undecoded string
	decodeErr error
}

// newLoadCall returns a call that adds its results to values.
func (c *Cache[K, V]) newLoadCall(values map[K]V, opts []SetOption, load loader[K, V]) *loadCall[K, V] {
	call := &loadCall[K, V]{cache: c, load: load, began: now(), values: values}
	call.how, call.badOptions = c.settings(opts)
	return call
}

func (call *loadCall[K, V]) run(ctx context.Context, keys []K) error {
	pending, err := call.locate(ctx, keys)
	for err == nil && len(pending) > 0 {
		pending, err = call.round(ctx, pending)
	}
	return cmp.Or(err, call.err)
}

func (call *loadCall[K, V]) locate(ctx context.Context, keys []K) ([]*wanted[K], error) {
	c := call.cache
	var partitions layout
	if !c.server.unreached.Load() || c.server.knownLayout.Load() != nil {
		var err error
		if partitions, err = c.server.layout(ctx); err != nil && !isServerFailure(err) {
			return nil, err
		}
	}
	pending := make([]*wanted[K], len(keys))
	for i, key := range keys {
		encoded, err := c.encodeKey(key)
		if err != nil {
			return nil, err
		}
		pending[i] = &wanted[K]{key: key}
		if partitions != nil {
			pending[i].at = partitions.place(encoded)
		}
	}
	return pending, nil
}

// round returns the keys that need another.
func (call *loadCall[K, V]) round(ctx context.Context, pending []*wanted[K]) (again []*wanted[K], err error) {
	c := call.cache
	missing, own := call.read(ctx, pending)
	if len(missing)+len(own) == 0 {
		return nil, nil
	}
	if call.badOptions != nil {
		return nil, call.badOptions
	}
	for _, w := range own {
		w.claim = c.serverlessClaim()
	}

	claims := make([]*claim, len(missing))
	for i, w := range missing {
		w.claim = &claim{place: w.at, undecoded: w.undecoded}
		claims[i] = w.claim
	}
	loadsEnded := c.counts.loadsEnded.Load()
	failed := c.claimant.acquire(ctx, claims, call.how.tags)

	var others []*wanted[K]
	for _, w := range missing {
		switch err := failed[w.claim]; {
		case isServerFailure(err):
			w.claim = c.serverlessClaim()
			own = append(own, w)
		case err != nil:
			return nil, err
		case w.claim.denied:
			call.err = cmp.Or(call.err, w.decodeErr)
		case w.claim.id == "":
			again = append(again, w)
		case !w.claim.held && call.willAwait(w):
			others = append(others, w)
		default:
			own = append(own, w)
		}
	}

	overtaken, err := call.share(ctx, own, loadsEnded)
	if err == nil {
		err = call.await(ctx, others)
	}
	return slices.Concat(again, overtaken, others), err
}

// read takes the values that there are. It returns the keys that have none, and those for which the server fails.
func (call *loadCall[K, V]) read(ctx context.Context, pending []*wanted[K]) (missing, unserved []*wanted[K]) {
	var (
		asked   []*wanted[K]
		lookups []*lookup[K, V]
	)
	for _, w := range pending {
		if w.at.partition == nil || w.at.unreachable.Load() {
			unserved = append(unserved, w)
		} else {
			asked, lookups = append(asked, w), append(lookups, &lookup[K, V]{key: w.key, place: w.at})
		}
	}
	call.cache.fetch(ctx, lookups)
	for i, l := range lookups {
		switch w := asked[i]; {
		case l.found:
			call.values[l.key] = l.value
		case l.err == nil || l.otherType:
			missing = append(missing, w)
		case l.undecoded != "" && fingerprint(call.cache.config.Codec) != "":
			// Under ember.InterfaceCodec, only decoding shows that a type has changed.
			w.undecoded, w.decodeErr = l.undecoded, l.err
			missing = append(missing, w)
		case isServerFailure(l.err):
			unserved = append(unserved, w)
		default:
			call.err = cmp.Or(call.err, l.err)
		}
	}
	return missing, unserved
}

func (c *Cache[K, V]) serverlessClaim() *claim {
	return &claim{since: logPosition{count: c.counts.tagDeletions.Load()}}
}

func (call *loadCall[K, V]) patienceLeft() instant {
	return call.began + call.cache.config.LoadTimeout - now()
}

// willAwait notes w's claim, which another process holds, and reports whether to wait for it.
func (call *loadCall[K, V]) willAwait(w *wanted[K]) bool {
	if len(w.awaited) == 0 {
		call.cache.counts.awaitedLoads.Add(1)
	}
	if !slices.Contains(w.awaited, w.claim.id) {
		w.awaited = append(w.awaited, w.claim.id)
	}
	return len(w.awaited) <= maxAwaitedLoads && call.patienceLeft() > 0
}
