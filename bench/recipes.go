package main

// The manual's recipes, as a service configures them: string keys of 26 bytes, values that point to a
// struct of strings, a byte budget, statistics, a TTL, and a context that can be cancelled.
// otter is given the nearest that it offers, and a weigher.

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/ember/ember"
)

const (
	recipeKeyBytes = 26
	idleTimeout    = 30 * time.Minute
	keysPerBatch   = 16
	// userBytes of a key name its user, which gives most users a few sessions.
	userBytes = recipeKeyBytes - 1
)

// A profile is the cached value. Only the recipe for leases uses its count, and only with otter.
type profile struct {
	Name, Email string
	leases      atomic.Int64
}

func newProfile(key string) *profile { return &profile{Name: key[10:], Email: key} }

const (
	profileBytes = 48 + 16 + 32 // with its strings, as the allocator rounds them
	// recipeWeight is what otter is told that an entry costs. It is near what ember measures, so that a budget holds about as many in each.
	recipeWeight = profileBytes + 92
)

// A service is one cache, set up for a recipe.
type service struct {
	add   func(key string)                         // as the recipe first stores a key
	serve func(ctx context.Context, keys []string) // one operation for each key
	stats func() (entries int, hitRatio float64)
	close func()
}

type recipe struct {
	name         string
	evicts       bool // there are more keys than fit; otherwise all are present
	counts       bool // values are ints
	ember, otter func(budget int64) service
}

func (r recipe) String() string { return r.name }

var allRecipes = []recipe{
	{name: "reads", ember: emberReads(), otter: otterReads(otter.ExpiryWriting[string, *profile](longTTL))},
	{name: "session-reads", ember: emberReads(ember.WithIdleTimeout(idleTimeout)), otter: otterReads(otter.ExpiryAccessing[string, *profile](idleTimeout))},
	{name: "sessions", ember: emberSessions, otter: otterSessions},
	{name: "tokens", ember: emberTokens, otter: otterTokens},
	{name: "counters", counts: true, ember: emberCounters, otter: otterCounters},
	{name: "results", ember: emberResults(ember.WithTTLJitter(0.1)), otter: otterResults(withJitter)},
	{name: "results-refresh", ember: emberResults(ember.WithRefreshAfter(longTTL / 2)), otter: otterResults(withRefresh)},
	{name: "results-evicting", evicts: true, ember: emberResults(), otter: otterResults(func(*otterProfileOptions) {})},
	{name: "batches", evicts: true, ember: emberBatches, otter: otterBatches},
	{name: "listener", evicts: true, ember: emberListener, otter: otterListener},
	{name: "leases", ember: emberLeases, otter: otterLeases},
}

type (
	emberProfiles       = ember.Cache[string, *profile]
	otterProfiles       = otter.Cache[string, *profile]
	otterProfileOptions = otter.Options[string, *profile]
)

func newEmberService[V any](budget int64, value func(string) V, options ...ember.Option) (*ember.Cache[string, V], service) {
	c := must(ember.New[string, V](append([]ember.Option{ember.WithMaxMemory(budget), ember.WithStats(), ember.WithTTL(longTTL)}, options...)...))
	return c, service{
		add:   func(key string) { check(c.Set(key, value(key))) },
		stats: func() (int, float64) { return c.Len(), c.Stats().HitRatio() },
		close: func() { check(c.Close()) },
	}
}

func newOtterService[V any](budget int64, value func(string) V, change func(*otter.Options[string, V])) (*otter.Cache[string, V], service) {
	counter := stats.NewCounter()
	options := &otter.Options[string, V]{
		MaximumWeight: uint64(budget), Weigher: func(string, V) uint32 { return recipeWeight },
		ExpiryCalculator: otter.ExpiryWriting[string, V](longTTL), StatsRecorder: counter,
	}
	change(options)
	c := otter.Must(options)
	return c, service{
		add:   func(key string) { c.Set(key, value(key)) },
		stats: func() (int, float64) { c.CleanUp(); return c.EstimatedSize(), counter.Snapshot().HitRatio() },
		close: func() { c.StopAllGoroutines() },
	}
}

func emberReads(options ...ember.Option) func(int64) service {
	return func(budget int64) service {
		c, s := newEmberService(budget, newProfile, options...)
		s.serve = emberReader(c)
		return s
	}
}

//go:noinline
func emberReader(c *emberProfiles) func(context.Context, []string) {
	return func(_ context.Context, keys []string) {
		for _, key := range keys {
			c.Get(key)
		}
	}
}

func otterReads(expiry otter.ExpiryCalculator[string, *profile]) func(int64) service {
	return func(budget int64) service {
		c, s := newOtterService(budget, newProfile, func(o *otterProfileOptions) { o.ExpiryCalculator = expiry })
		s.serve = otterReader(c)
		return s
	}
}

//go:noinline
func otterReader(c *otterProfiles) func(context.Context, []string) {
	return func(_ context.Context, keys []string) {
		for _, key := range keys {
			c.GetIfPresent(key)
		}
	}
}

// Of 100 requests to the sessions, one logs out and in again, nine update the session, and the rest read it.
const (
	loginEvery  = 100
	updateEvery = 10
)

func emberSessions(budget int64) service {
	c, s := newEmberService(budget, newProfile, ember.WithIdleTimeout(idleTimeout))
	login := func(key string) { check(c.Set(key, newProfile(key), ember.Tags(key[:userBytes]))) }
	s.add, s.serve = login, func(_ context.Context, keys []string) {
		for i, key := range keys {
			switch {
			case i%loginEvery == 0:
				c.Delete(key)
				login(key)
			case i%updateEvery == 0:
				must(c.Replace(key, newProfile(key)))
			default:
				c.Get(key)
			}
		}
	}
	return s
}

// otterSessions keeps each user's sessions in a map beside the cache, since otter has no tags.
func otterSessions(budget int64) service {
	c, s := newOtterService(budget, newProfile, func(o *otterProfileOptions) {
		o.ExpiryCalculator = otter.ExpiryAccessing[string, *profile](idleTimeout)
	})
	byUser := xsync.NewMap[string, []string]()
	login := func(key string) {
		byUser.Compute(key[:userBytes], func(keys []string, _ bool) ([]string, xsync.ComputeOp) { return append(keys, key), xsync.UpdateOp })
		c.Set(key, newProfile(key))
	}
	s.add, s.serve = login, func(_ context.Context, keys []string) {
		for i, key := range keys {
			switch {
			case i%loginEvery == 0:
				c.Invalidate(key)
				byUser.Compute(key[:userBytes], func(keys []string, _ bool) ([]string, xsync.ComputeOp) {
					return slices.DeleteFunc(keys, func(other string) bool { return other == key }), xsync.UpdateOp
				})
				login(key)
			case i%updateEvery == 0:
				c.ComputeIfPresent(key, func(*profile) (*profile, otter.ComputeOp) { return newProfile(key), otter.WriteOp })
			default:
				c.GetIfPresent(key)
			}
		}
	}
	return s
}

// Each operation on the tokens takes one and issues it again.
func emberTokens(budget int64) service {
	c, s := newEmberService(budget, newProfile)
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			c.Take(key)
			check(c.Set(key, newProfile(key), ember.TTL(longTTL)))
		}
	}
	return s
}

func otterTokens(budget int64) service {
	c, s := newOtterService(budget, newProfile, func(*otterProfileOptions) {})
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			c.Invalidate(key)
			c.Set(key, newProfile(key))
		}
	}
	return s
}

func one(string) int64 { return 1 }

func emberCounters(budget int64) service {
	c, s := newEmberService(budget, one)
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			must(ember.Incr(c, key, 1, ember.TTL(longTTL)))
		}
	}
	return s
}

func otterCounters(budget int64) service {
	c, s := newOtterService(budget, one, func(o *otter.Options[string, int64]) {
		o.ExpiryCalculator = otter.ExpiryCreating[string, int64](longTTL)
	})
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			c.Compute(key, func(n int64, _ bool) (int64, otter.ComputeOp) { return n + 1, otter.WriteOp })
		}
	}
	return s
}

func loadProfile(_ context.Context, key string) (*profile, error) { return newProfile(key), nil }

func loadProfiles(_ context.Context, keys []string) (map[string]*profile, error) {
	found := make(map[string]*profile, len(keys))
	for _, key := range keys {
		found[key] = newProfile(key)
	}
	return found, nil
}

func emberResults(options ...ember.Option) func(int64) service {
	return func(budget int64) service {
		c, s := newEmberService(budget, newProfile, options...)
		s.serve = emberLoader(c)
		return s
	}
}

//go:noinline
func emberLoader(c *emberProfiles) func(context.Context, []string) {
	return func(ctx context.Context, keys []string) {
		for _, key := range keys {
			must(c.GetOrLoad(ctx, key, loadProfile))
		}
	}
}

func withJitter(o *otterProfileOptions) {
	o.ExpiryCalculator = otter.ExpiryWritingFunc(func(otter.Entry[string, *profile]) time.Duration { return longTTL - rand.N(longTTL/10) })
}

func withRefresh(o *otterProfileOptions) {
	o.RefreshCalculator = otter.RefreshWriting[string, *profile](longTTL / 2)
}

func otterResults(change func(*otterProfileOptions)) func(int64) service {
	return func(budget int64) service {
		c, s := newOtterService(budget, newProfile, change)
		s.serve = otterLoader(c)
		return s
	}
}

//go:noinline
func otterLoader(c *otterProfiles) func(context.Context, []string) {
	return func(ctx context.Context, keys []string) {
		for _, key := range keys {
			must(c.Get(ctx, key, otter.LoaderFunc[string, *profile](loadProfile)))
		}
	}
}

func emberBatches(budget int64) service {
	c, s := newEmberService(budget, newProfile)
	s.serve = func(ctx context.Context, keys []string) {
		for batch := range slices.Chunk(keys, keysPerBatch) {
			must(c.GetOrLoadMany(ctx, batch, loadProfiles))
		}
	}
	return s
}

func otterBatches(budget int64) service {
	c, s := newOtterService(budget, newProfile, func(*otterProfileOptions) {})
	s.serve = func(ctx context.Context, keys []string) {
		for batch := range slices.Chunk(keys, keysPerBatch) {
			must(c.BulkGet(ctx, batch, otter.BulkLoaderFunc[string, *profile](loadProfiles)))
		}
	}
	return s
}

func emberListener(budget int64) service {
	c, s := newEmberService(budget, newProfile, ember.WithOnRemove(func(string, *profile, ember.Cause) {}))
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			if _, ok := c.Get(key); !ok {
				check(c.Set(key, newProfile(key)))
			}
		}
	}
	return s
}

func otterListener(budget int64) service {
	c, s := newOtterService(budget, newProfile, func(o *otterProfileOptions) {
		o.OnAtomicDeletion = func(otter.DeletionEvent[string, *profile]) {} // OnDeletion would start a goroutine for each
	})
	s.serve = func(_ context.Context, keys []string) {
		for _, key := range keys {
			if _, ok := c.GetIfPresent(key); !ok {
				c.Set(key, newProfile(key))
			}
		}
	}
	return s
}

func emberLeases(budget int64) service {
	c, s := newEmberService(budget, newProfile, ember.WithOnRemove(func(string, *profile, ember.Cause) {}))
	s.serve = func(ctx context.Context, keys []string) {
		for _, key := range keys {
			must(c.AcquireOrLoad(ctx, key, loadProfile)).Release()
		}
	}
	return s
}

// otterLeases counts leases in the value, since otter has none. The count is negative once the value has left.
func otterLeases(budget int64) service {
	const left = -1 << 62
	c, s := newOtterService(budget, newProfile, func(o *otterProfileOptions) {
		o.OnAtomicDeletion = func(e otter.DeletionEvent[string, *profile]) { e.Value.leases.Add(left) }
	})
	s.serve = func(ctx context.Context, keys []string) {
		for _, key := range keys {
			for leased := false; !leased; {
				p := must(c.Get(ctx, key, otter.LoaderFunc[string, *profile](loadProfile)))
				leased = p.leases.Add(1) > 0
				p.leases.Add(-1)
			}
		}
	}
	return s
}
