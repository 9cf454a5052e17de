//go:build unix

package nearcache_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// fleet returns caches that share nothing but the server.
func fleet(t *testing.T, s *redistest.Server, size int, config textConfig) []*textCache {
	caches := make([]*textCache, size)
	for i := range caches {
		caches[i] = open(t, s.Client(t), config)
	}
	return caches
}

// startWaiting has each cache ask for "k", and returns once all wait for another's load. finish returns their results.
func startWaiting(t *testing.T, caches []*textCache, load func(context.Context, string) (string, error)) (finish func() []string) {
	results := make([]string, len(caches))
	var callers sync.WaitGroup
	for i, c := range caches {
		callers.Go(func() {
			value, err := c.GetOrLoad(t.Context(), "k", load)
			results[i] = describe(value, true, err)
		})
		eventually(t, func(t *assert.CollectT) { assert.Positive(t, c.Stats().AwaitedLoads) })
	}
	return func() []string {
		callers.Wait()
		return slices.Compact(results)
	}
}

func loadsOf(caches []*textCache) (loads int) {
	for _, c := range caches {
		loads += int(c.Stats().Loads)
	}
	return loads
}

func TestTwentyProcessesThatMissTogetherLoadOnce(t *testing.T) {
	t.Parallel()
	caches := fleet(t, redistest.Start(t), 20, textConfig{})
	keys := numbered(3)
	for _, key := range keys {
		var callers sync.WaitGroup
		for _, c := range caches {
			for range 2 {
				callers.Go(func() { assert.Equal(t, "v", must(c.GetOrLoad(t.Context(), key, loaded("v")))) })
			}
		}
		callers.Wait()
	}
	assert.Equal(t, len(keys), loadsOf(caches))
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	t.Parallel()
	caches, keys := fleet(t, redistest.Start(t), 5, textConfig{}), numbered(100)
	var callers sync.WaitGroup
	for i, c := range caches {
		callers.Go(func() { assert.Len(t, must(c.GetOrLoadMany(t.Context(), keys[10*i:][:60], loadedMany("v"))), 60) })
	}
	callers.Wait()
	assert.Equal(t, len(keys), loadsOf(caches))
}

func TestALivingHolderIsAwaitedPastItsTerm(t *testing.T) {
	t.Parallel()
	caches := fleet(t, redistest.Start(t), 3, textConfig{})
	finishLoad := startLoad(t, caches[0], "k")
	finish := startWaiting(t, caches[1:], loaded("new"))
	time.Sleep(2500 * time.Millisecond)
	finishLoad()
	assert.Equal(t, []string{"old"}, finish())
}

func TestOneProcessTakesOverFromAHolderThatDies(t *testing.T) {
	t.Parallel()
	caches := fleet(t, redistest.Start(t), 5, textConfig{LoadTimeout: time.Hour})
	defer startLoad(t, caches[0], "k")()
	finish := startWaiting(t, caches[1:], loaded("new"))
	require.NoError(t, caches[0].Close())
	assert.Equal(t, []string{"new"}, finish())
	assert.Equal(t, 1, loadsOf(caches[1:]))
}

func TestOneProcessTakesOverFromAnOvertakenLoad(t *testing.T) {
	t.Parallel()
	caches := fleet(t, redistest.Start(t), 5, textConfig{})
	finishLoad := startLoad(t, caches[0], "k")
	finish := startWaiting(t, caches[1:], loaded("new"))
	must(caches[0].DeleteTag(t.Context(), "tag"))
	finishLoad()
	assert.Equal(t, []string{"new"}, finish())
	assert.Equal(t, 1, loadsOf(caches[1:]))
}

func TestProcessesDoNotQueueForAKeyThatTheSourceLacks(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c, admin := fleet(t, s, 1, textConfig{LoadTimeout: time.Hour})[0], s.Client(t)
	// Other processes' loads follow each other without a gap, and none stores anything.
	claim := func(id int) {
		require.NoError(t, admin.HSet(t.Context(), must(c.ServerKey("k")), "claim", id, "holder", "other", "until", time.Now().Add(time.Hour).UnixMilli()).Err())
	}
	claim(0)
	finish := startWaiting(t, []*textCache{c}, func(context.Context, string) (string, error) { return "", ember.ErrNotFound })
	for id, deadline := 1, time.Now().Add(patience); c.Stats().Loads == 0; id++ {
		require.True(t, time.Now().Before(deadline))
		claim(id)
		time.Sleep(20 * time.Millisecond)
	}
	assert.Equal(t, []string{ember.ErrNotFound.Error()}, finish())
}

func TestTheWaitForAHolderIsBounded(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	holder, hasty := steady(t, s.Client(t)), open(t, s.Client(t), textConfig{LoadTimeout: 100 * time.Millisecond})
	finish := startLoad(t, holder, "k")

	patient := steady(t, s.Client(t))
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, errorOf(patient.GetOrLoad(brief, "k", loaded("unused"))), context.DeadlineExceeded)

	assert.Equal(t, "new", must(hasty.GetOrLoad(t.Context(), "k", loaded("new"))))
	assert.Equal(t, "old", finish())
	assert.Equal(t, "new", get(holder, "k"), "the first load to end is stored")
}
