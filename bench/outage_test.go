package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/stretchr/testify/assert"

	"github.com/ember/ember"
)

var compareOutages = flag.Bool("outage", false, "print how ember and otter fare in an outage of the source")

const (
	outageCallers     = 1000
	outagePace        = 100 * time.Millisecond // between one caller's requests, and the deadline of each
	outageValueBytes  = 8 << 10
	outageRefresh     = 10 * time.Second
	outageLoadTimeout = 2 * time.Second
	outageMaxLoads    = 16
)

// An outage is a minute in which the source of a full cache is down. Nine requests in ten are for keys that were cached.
type outage struct {
	hangs  bool // or else it fails after 10 ms
	budget int64
}

type (
	outageLoader = func(context.Context, int) ([]byte, error)
	// An outageCache is a cache as an outage's callers use it.
	outageCache struct {
		set    func(key int, value []byte)
		cached func() []int
		get    func(ctx context.Context, key int) ([]byte, error)
		close  func()
	}
)

func emberForOutage(budget int64, load outageLoader) outageCache {
	c := must(ember.New[int, []byte](ember.WithMaxMemory(budget), ember.WithTTL(time.Hour), ember.WithRefreshAfter(outageRefresh),
		ember.WithMaxStale(outageRefresh), ember.WithRetryDelay(time.Second), ember.WithMaxLoads(outageMaxLoads),
		ember.WithLoadTimeout(outageLoadTimeout), ember.WithLogger(slog.New(slog.DiscardHandler))))
	return outageCache{
		set: func(key int, value []byte) { check(c.Set(key, value)) },
		cached: func() (keys []int) {
			for key := range c.All() {
				keys = append(keys, key)
			}
			return keys
		},
		get:   func(ctx context.Context, key int) ([]byte, error) { return c.GetOrLoad(ctx, key, load) },
		close: func() { check(c.Close()) },
	}
}

// pausingRefresh makes otter wait after a failed refresh, for about ember's mean delay in this minute.
type pausingRefresh struct {
	otter.RefreshCalculator[int, []byte]
}

func (pausingRefresh) RefreshAfterReloadFailure(otter.Entry[int, []byte], error) time.Duration {
	return 10 * time.Second
}

// otterForOutage gives otter's loader the timeout and the limit that otter has no options for.
func otterForOutage(budget int64, load outageLoader) outageCache {
	c := otter.Must(&otter.Options[int, []byte]{
		MaximumSize:       int(budget / outageValueBytes),
		ExpiryCalculator:  otter.ExpiryWriting[int, []byte](time.Hour),
		RefreshCalculator: pausingRefresh{otter.RefreshWriting[int, []byte](outageRefresh)},
		Logger:            new(otter.NoopLogger),
	})
	turns := make(chan struct{}, outageMaxLoads)
	loader := otter.LoaderFunc[int, []byte](func(ctx context.Context, key int) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, outageLoadTimeout)
		defer cancel()
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			return load(ctx, key)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return outageCache{
		set: func(key int, value []byte) { c.Set(key, value) },
		cached: func() (keys []int) {
			c.CleanUp()
			for key := range c.All() {
				keys = append(keys, key)
			}
			return keys
		},
		get:   func(ctx context.Context, key int) ([]byte, error) { return c.Get(ctx, key, loader) },
		close: func() { c.StopAllGoroutines() },
	}
}

type outageResult struct {
	keys                         int
	requests, unserved, atSource atomic.Int64 // unserved counts requests for cached keys that got no value
	waited                       atomic.Int64
	goroutines                   int      // the most beside the callers'
	heap                         [2]int64 // after 30 and 60 seconds
}

func (r *outageResult) percentAtSource() float64 {
	return 100 * float64(r.atSource.Load()) / float64(r.requests.Load())
}

// run must be called in a synctest bubble.
func (o outage) run(open func(int64, outageLoader) outageCache) *outageResult {
	r, goroutinesBefore := new(outageResult), runtime.NumGoroutine()
	c := open(o.budget, func(ctx context.Context, _ int) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		r.atSource.Add(1)
		if o.hangs {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		time.Sleep(10 * time.Millisecond)
		return nil, errors.New("connection refused")
	})
	for key := range int(2 * o.budget / outageValueBytes) {
		c.set(key, make([]byte, outageValueBytes))
	}
	time.Sleep(outageRefresh)
	cached := c.cached()
	r.keys = len(cached)

	var callers sync.WaitGroup
	for caller := range outageCallers {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			time.Sleep(outagePace * time.Duration(caller) / outageCallers)
			for range time.Minute / outagePace {
				key := cached[random.IntN(len(cached))]
				if random.IntN(10) == 0 {
					key = -1 - random.IntN(len(cached)/5)
				}
				r.request(c, key)
			}
		})
	}
	for second := 1; second <= 60; second++ {
		time.Sleep(time.Second - time.Millisecond)
		synctest.Wait()
		r.goroutines = max(r.goroutines, runtime.NumGoroutine()-goroutinesBefore-outageCallers)
		if second%30 == 0 {
			r.heap[second/30-1] = liveHeap()
		}
	}
	callers.Wait()
	c.close()
	time.Sleep(2 * outageLoadTimeout)
	return r
}

// request asks for key, which was cached unless it is negative, and takes outagePace in all.
func (r *outageResult) request(c outageCache, key int) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), outagePace)
	value, _ := c.get(ctx, key)
	cancel()
	r.requests.Add(1)
	r.waited.Add(int64(time.Since(start)))
	if key >= 0 && len(value) != outageValueBytes {
		r.unserved.Add(1)
	}
	time.Sleep(outagePace - time.Since(start))
}

var outageKinds = []struct {
	name  string
	hangs bool
}{{"fails", false}, {"hangs", true}}

func TestOutageLosesNoKeyAndSparesTheSource(t *testing.T) {
	if raceEnabled {
		t.Skip("600,000 requests take too long under the race detector")
	}
	for _, kind := range outageKinds {
		t.Run(kind.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := outage{kind.hangs, 4 << 20}.run(emberForOutage)
				assert.Zero(t, r.unserved.Load())
				assert.Less(t, r.percentAtSource(), 1.0)
				assert.LessOrEqual(t, r.goroutines, 2*outageMaxLoads)
				assert.InEpsilon(t, r.heap[0], r.heap[1], 0.05)
			})
		})
	}
}

func TestOutageBesideOtter(t *testing.T) {
	if !*compareOutages {
		t.Skip("it runs only with -outage")
	}
	fmt.Println("| Source | Cache | Keys | Cached but not served | At the source | Mean wait | Goroutines | Heap at 30 s, 60 s |")
	for _, budget := range []int64{4 << 20, 40 << 20} {
		for _, kind := range outageKinds {
			for _, cache := range []struct {
				name string
				open func(int64, outageLoader) outageCache
			}{{"ember", emberForOutage}, {"otter", otterForOutage}} {
				synctest.Test(t, func(*testing.T) {
					r := outage{kind.hangs, budget}.run(cache.open)
					fmt.Printf("| %s | %s | %d | %d | %.2f%% | %.1f ms | %d | %.1f, %.1f MiB |\n", kind.name, cache.name, r.keys, r.unserved.Load(), r.percentAtSource(),
						float64(r.waited.Load()/r.requests.Load())/1e6, r.goroutines, float64(r.heap[0])/(1<<20), float64(r.heap[1])/(1<<20))
				})
			}
		}
	}
}
