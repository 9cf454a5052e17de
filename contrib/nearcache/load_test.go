//go:build unix

package nearcache_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// startLoad begins a load of "old" that names its tag only as it ends. finish lets it end, and returns its value.
func startLoad(t *testing.T, c *textCache, key string) (finish func() string) {
	g := newGate()
	result := async(func() string {
		value, err := c.GetOrLoadResult(t.Context(), key, func(context.Context, string) (ember.Result[string], error) {
			g.pass()
			return ember.Result[string]{Value: "old", Tags: []string{"tag"}}, nil
		})
		return describe(value, true, err)
	})
	<-g.reached
	return func() string {
		g.open()
		return <-result
	}
}

func TestAChangeBeatsALoad(t *testing.T) {
	forEach(t, allChanges, func(t *testing.T, ch change, s *redistest.Server) {
		var n network
		loader, writer := steady(t, n.client(t, s)), steady(t, s.Client(t))
		n.silent.Store(true) // the server alone must decide
		finish := startLoad(t, loader, "k")
		assert.Equal(t, absent, get(writer, "k"), "a claim is not a value")
		require.NoError(t, ch.apply(t.Context(), writer, s.Client(t)))
		assert.Equal(t, "old", finish())
		assert.Equal(t, ch.want, get(loader, "k"))
		assert.EqualValues(t, 1, loader.Stats().UnstoredLoads)
	})
}

func TestALaterCallerDoesNotJoinAnOvertakenLoad(t *testing.T) {
	forEach(t, allChanges, func(t *testing.T, ch change, s *redistest.Server) {
		loader, writer := steady(t, s.Client(t)), steady(t, s.Client(t))
		finish := startLoad(t, loader, "k")
		require.NoError(t, ch.apply(t.Context(), writer, s.Client(t)))
		assert.Equal(t, "new", must(loader.GetOrLoad(t.Context(), "k", loaded("new"), nearcache.Tags("tag"))))
		assert.Equal(t, "old", finish())
		assert.Equal(t, "new", get(loader, "k"))
	})
}

func TestTheLogOfDeletedTags(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := steady(t, admin)
	const log = "ember-log:{test:0}"

	must(c.DeleteTag(ctx, "tag"))
	assert.Zero(t, admin.Exists(ctx, log).Val(), "there is no log without loads")
	finish := startLoad(t, c, "unaffected")
	must(c.DeleteTag(ctx, "other"))
	finish()
	assert.Equal(t, "old", get(c, "unaffected"))

	finish = startLoad(t, c, "overflowed")
	must(c.DeleteTag(ctx, "tag"))
	for i := range 1100 {
		must(c.DeleteTag(ctx, strconv.Itoa(i)))
	}
	must(c.GetOrLoad(ctx, "starts a new log", loaded("")))
	assert.Less(t, admin.HLen(ctx, log).Val(), int64(1030))
	assert.Positive(t, admin.PTTL(ctx, log).Val())
	finish()
	assert.Equal(t, absent, get(c, "overflowed"))
}

func TestCallersShareOneLoad(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c, other := steady(t, s.Client(t)), steady(t, s.Client(t))
	const keys = 20
	for i := range keys {
		var callers sync.WaitGroup
		for range 16 {
			callers.Go(func() { assert.Equal(t, "v", must(c.GetOrLoad(t.Context(), strconv.Itoa(i), loaded("v")))) })
		}
		callers.Wait()
	}
	assert.EqualValues(t, keys, c.Stats().Loads)
	holds(t, c, "0", "v")
	assert.Equal(t, "v", must(other.GetOrLoad(t.Context(), "0", loaded("again"))))
}

func TestALoadThatStoresNothingLeavesNothing(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := open(t, admin, textConfig{LoadTimeout: 50 * time.Millisecond})
	type result = ember.Result[string]
	try := func(load func(context.Context) (result, error)) error {
		defer func() { assert.Zero(t, admin.Exists(ctx, must(c.ServerKey("k"))).Val()) }()
		return errorOf(c.GetOrLoadResult(ctx, "k", func(ctx context.Context, _ string) (result, error) { return load(ctx) }))
	}
	giving := func(r result, err error) error { return try(func(context.Context) (result, error) { return r, err }) }

	broken := errors.New("broken")
	assert.ErrorIs(t, giving(result{}, broken), broken)
	assert.ErrorIs(t, giving(result{}, ember.ErrNotFound), ember.ErrNotFound)
	assert.ErrorIs(t, giving(result{TTL: -1}, nil), ember.ErrInvalidTTL)
	assert.NoError(t, giving(result{NoStore: true}, nil))
	assert.NoError(t, giving(result{ExpireAt: time.Now()}, nil))
	assert.Panics(t, func() { _ = try(func(context.Context) (result, error) { panic("loader") }) })
	assert.ErrorIs(t, try(func(ctx context.Context) (result, error) {
		<-ctx.Done()
		return result{}, ctx.Err()
	}), context.DeadlineExceeded)
}

func TestALoadersPanicReachesTheLogger(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	c := open(t, redistest.Start(t).Client(t), textConfig{Logger: logger})
	assert.Panics(t, func() {
		_, _ = c.GetOrLoad(t.Context(), "k", func(context.Context, string) (string, error) { panic("broken") })
	})
	assert.Contains(t, log.String(), "panic=broken")
}

func TestALoadersResultSetsItsDeadlineAndTags(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := steady(t, admin)
	for tag, result := range map[string]ember.Result[string]{
		"option": {TTL: time.Hour},
		"result": {ExpireAt: time.Now().Add(time.Hour), Tags: []string{"result"}},
	} {
		load := func(context.Context, string) (ember.Result[string], error) { return result, nil }
		must(c.GetOrLoadResult(ctx, "k", load, nearcache.TTL(time.Minute), nearcache.Tags("option")))
		assert.InDelta(t, 1, admin.PTTL(ctx, must(c.ServerKey("k"))).Val().Hours(), 0.1)
		assert.Equal(t, 1, must(c.DeleteTag(ctx, tag)))
	}
}

func TestAnUnrelatedTagLeavesALoadShared(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]nearcache.SetOption{"untagged": nil, "tagged": {nearcache.Tags("kept")}} {
		t.Run(name, func(t *testing.T) {
			ctx, admin := t.Context(), redistest.Start(t).Client(t)
			c, g := steady(t, admin), newGate()
			var callers sync.WaitGroup
			for i := range 20 {
				must(c.DeleteTag(ctx, strconv.Itoa(i)))
				scripts := scriptRuns(t, admin)
				callers.Go(func() { assert.Equal(t, "v", must(c.GetOrLoad(ctx, "k", g.loader("v"), opts...))) })
				eventually(t, func(collect *assert.CollectT) { assert.GreaterOrEqual(collect, scriptRuns(t, admin), scripts+2) })
			}
			g.open()
			callers.Wait()
			assert.EqualValues(t, 1, c.Stats().Loads)
		})
	}
}

func TestALaterCallerDoesNotGetAValueWhoseOwnTagWasDeleted(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	c, admin := steady(t, s.Client(t)), s.Client(t)
	finish := startLoad(t, c, "k")
	must(steady(t, admin).DeleteTag(ctx, "tag"))
	scripts := scriptRuns(t, admin)
	later := async(func() string { return must(c.GetOrLoad(ctx, "k", loaded("new"))) })
	eventually(t, func(collect *assert.CollectT) { assert.GreaterOrEqual(collect, scriptRuns(t, admin), scripts+2) })
	assert.Equal(t, "old", finish())
	assert.Equal(t, "new", <-later)
}

func TestGetOrLoadMany(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	c := steady(t, s.Client(t))
	require.NoError(t, c.Set(ctx, "stored", "before"))
	var asked [][]string
	load := func(ctx context.Context, keys []string) (map[string]string, error) {
		asked = append(asked, keys)
		return map[string]string{"new": "loaded", "written": "loaded", "unasked": "loaded"}, c.Set(ctx, "written", "meanwhile")
	}
	keys := []string{"stored", "new", "new", "written", "unknown"}
	assert.Equal(t, map[string]string{"stored": "before", "new": "loaded", "written": "loaded"}, must(c.GetOrLoadMany(ctx, keys, load)))
	assert.Equal(t, [][]string{{"new", "written", "unknown"}}, asked)
	assert.Equal(t, map[string]string{"stored": "before", "new": "loaded", "written": "meanwhile"}, must(c.GetMany(ctx, append(keys, "unasked"))))
	assert.Zero(t, s.Client(t).Exists(ctx, must(c.ServerKey("unknown"))).Val(), "its claim is released")

	values, err := c.GetOrLoadMany(ctx, []string{"stored", "failing"}, func(context.Context, []string) (map[string]string, error) {
		return map[string]string{"failing": "partial"}, ember.ErrNotFound
	})
	assert.Equal(t, map[string]string{"stored": "before"}, values)
	assert.ErrorContains(t, err, "the batch loader failed")
	assert.NotErrorIs(t, err, ember.ErrNotFound)
	assert.Equal(t, absent, get(c, "failing"))
	assert.ErrorContains(t, errorOf(c.GetOrLoadMany(ctx, []string{"k"}, nil)), "nil")

	s.Kill()
	for _, value := range []string{"first", "second"} {
		assert.Equal(t, map[string]string{"k": value}, must(c.GetOrLoadMany(ctx, []string{"k"}, loadedMany(value))), "nothing is kept")
	}
}

func TestACancelledCallerDoesNotEndTheLoad(t *testing.T) {
	t.Parallel()
	c := steady(t, redistest.Start(t).Client(t))
	ctx, cancel := context.WithCancel(t.Context())
	g := newGate()
	first := async(func() error {
		return errorOf(c.GetOrLoad(ctx, "k", func(ctx context.Context, _ string) (string, error) {
			g.pass()
			return "v", ctx.Err()
		}))
	})
	<-g.reached
	cancel()
	assert.ErrorIs(t, <-first, context.Canceled)
	g.open()
	sees(t, c, "k", "v")
}

// Whichever kind of call began the load, each reports a key that the source lacks in its own way.
func TestSingleAndBatchCallersShareALoadThatFindsNothing(t *testing.T) {
	t.Parallel()
	type call func(t *testing.T, c *textCache, source func())
	single := func(t *testing.T, c *textCache, source func()) {
		_, err := c.GetOrLoad(t.Context(), "k", func(context.Context, string) (string, error) {
			source()
			return "", ember.ErrNotFound
		})
		assert.ErrorIs(t, err, ember.ErrNotFound)
	}
	batch := func(t *testing.T, c *textCache, source func()) {
		values, err := c.GetOrLoadMany(t.Context(), []string{"k"}, func(context.Context, []string) (map[string]string, error) {
			source()
			return nil, nil
		})
		assert.NoError(t, err)
		assert.Empty(t, values)
	}
	for name, calls := range map[string][2]call{"single first": {single, batch}, "batch first": {batch, single}} {
		t.Run(name, func(t *testing.T) {
			admin := redistest.Start(t).Client(t)
			c := steady(t, admin)
			// The second caller may come too late to join, which only the count of loads shows.
			for shared := false; !shared; {
				g, loads := newGate(), c.Stats().Loads
				var callers sync.WaitGroup
				callers.Go(func() { calls[0](t, c, g.pass) })
				<-g.reached
				scripts := scriptRuns(t, admin)
				callers.Go(func() { calls[1](t, c, func() {}) })
				eventually(t, func(collect *assert.CollectT) { assert.GreaterOrEqual(collect, scriptRuns(t, admin), scripts+2) })
				g.open()
				callers.Wait()
				shared = c.Stats().Loads == loads+1
			}
		})
	}
}
