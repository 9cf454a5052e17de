package realvalues

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const (
	budget    = 2 << 20
	tolerance = 0.15
	maxWrites = 200_000
)

var background = context.Background()

// A kind is one kind of value. If its values point to a service, use does some work with that service.
type kind struct {
	value func(i int) any
	use   func(i int)
}

// kinds maps names to functions that set up a kind and its services.
type kinds map[string]func(t *testing.T) kind

func (all kinds) run(t *testing.T) {
	for name, setUp := range all {
		t.Run(name, func(t *testing.T) { setUp(t).fillsItsBudget(t) })
	}
}

// fillsItsBudget writes until the cache has evicted twice what it holds, while the service is in
// use. Then what the collector frees when the cache is cleared must be close to the budget.
func (k kind) fillsItsBudget(t *testing.T) {
	cache, err := ember.New[int, any](ember.WithMaxMemory(budget), ember.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer cache.Close()

	stop := k.keepInUse()
	defer stop()
	for i := 0; i%64 != 0 || cache.Stats().Evicted <= 2*uint64(cache.Len()); i++ {
		require.NoError(t, cache.Set(i, k.value(i)))
		require.Less(t, i, maxWrites, "the cache never fills")
	}
	stop()

	stats, full := cache.Stats(), liveHeap(t)
	cache.Clear()
	require.Eventually(t, func() bool { return cache.Stats().LazyFreePending == 0 }, time.Minute, time.Millisecond)
	held := full - liveHeap(t)
	t.Logf("heap is %d%% of the budget; %d entries, %d shared bytes, %d estimates", held*100/budget, stats.Entries, stats.SharedBytes, stats.EstimatedWrites)
	assert.InEpsilon(t, budget, held, tolerance)
	runtime.KeepAlive(k)
}

func (k kind) keepInUse() (stop func()) {
	ctx, cancel := context.WithCancel(background)
	var user sync.WaitGroup
	user.Go(func() {
		for i := 0; k.use != nil && ctx.Err() == nil; i++ {
			k.use(i)
			runtime.Gosched()
		}
	})
	return func() {
		cancel()
		user.Wait()
	}
}

// liveHeap waits for a service to work off its backlog, since what is allocated during a collection counts as live.
func liveHeap(t *testing.T) int64 {
	var before, after runtime.MemStats
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		runtime.ReadMemStats(&before)
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc < budget/100 {
			return int64(after.HeapAlloc)
		}
	}
	t.Fatal("the process does not stop allocating")
	return 0
}

// must is for setting up, where an error is a fault in the test.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// words returns a text of n words that differs with i.
func words(i, n int) string { return strings.Repeat(fmt.Sprint("word", i, " "), n) }

// A record is an application's object with a handle to a service.
type record[S any] struct {
	ID      int
	Bio     string
	Roles   []string
	Created time.Time
	Service S
}

// recordsWith is the kind whose values all point to one service.
func recordsWith[S any](service S, use func(i int)) kind {
	return kind{func(i int) any { return newRecord(i, service) }, use}
}

func newRecord[S any](i int, service S) *record[S] {
	return &record[S]{i, words(i, 30), []string{words(i, 2), words(i, 3)}, time.Now(), service}
}
