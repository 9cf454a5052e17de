package ember_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/internal/offheap"
)

type (
	intCache  = ember.Cache[string, int]
	intLoader = func(context.Context, string) (int, error)
)

func init() { offheap.Poison.Store(true) }

var allOffHeap = flag.Bool("offheap", false, "give WithOffHeap to every cache that open makes")

// onHeapOnly skips, under -offheap, a test of how values are shared with the caller, measured or allocated.
func onHeapOnly(t *testing.T) {
	t.Helper()
	if *allOffHeap {
		t.Skip("off the heap, values are copies, and their bytes are their size")
	}
}

var errSource = errors.New("the source is down")

// open returns a cache whose structure is validated, and which is closed, when the test ends.
func open[K comparable, V any](t testing.TB, opts ...ember.Option) *ember.Cache[K, V] {
	t.Helper()
	opts = append([]ember.Option{ember.WithLogger(slog.New(slog.DiscardHandler))}, opts...)
	if *allOffHeap {
		opts = append(opts, ember.WithOffHeap())
	}
	c, err := ember.New[K, V](opts...)
	if *allOffHeap && err != nil && strings.Contains(err.Error(), "WithOffHeap") {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() {
		defer c.Close()
		for !t.Failed() && c.Stats().LazyFreePending > 0 {
			time.Sleep(time.Millisecond)
		}
		if !t.Failed() {
			require.NoError(t, c.CheckInvariants())
			require.NoError(t, c.Close())
			for wait := 0; wait < 60_000 && c.Stats().MappedBytes > 0 && c.Stats().LeasedPending == 0; wait++ {
				time.Sleep(time.Millisecond) // for loaders that are just returning
			}
			if stats := c.Stats(); stats.LeasedPending == 0 {
				require.Zero(t, stats.MappedBytes, "memory off the heap has leaked")
			}
		}
	})
	return c
}

// openRecorded is open with a listener that records what it is told.
func openRecorded[K comparable, V any](t *testing.T, opts ...ember.Option) (*ember.Cache[K, V], *reports[V]) {
	t.Helper()
	r := new(reports[V])
	listener := ember.WithOnRemove(func(_ K, value V, cause ember.Cause) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.list = append(r.list, report[V]{value, cause})
	})
	return open[K, V](t, append([]ember.Option{listener}, opts...)...), r
}

type report[V any] struct {
	value V
	cause ember.Cause
}

type reports[V any] struct {
	mu   sync.Mutex
	list []report[V]
}

// take returns the reports since it was last called.
func (r *reports[V]) take() []report[V] {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := r.list
	r.list = nil
	return list
}

// requireOnly requires that there was one report since the last take.
func (r *reports[V]) requireOnly(t *testing.T, value V, cause ember.Cause) {
	t.Helper()
	require.Equal(t, []report[V]{{value, cause}}, r.take())
}

// forEach runs a subtest for each row of a table.
func forEach[T any](t *testing.T, table map[string]T, test func(*testing.T, T)) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(table)) {
		t.Run(name, func(t *testing.T) { test(t, table[name]) })
	}
}

// bubbleEach is forEach with each subtest in a synctest bubble.
func bubbleEach[T any](t *testing.T, table map[string]T, test func(*testing.T, T)) {
	t.Helper()
	forEach(t, table, func(t *testing.T, row T) {
		synctest.Test(t, func(t *testing.T) { test(t, row) })
	})
}

// bubblePairs is bubbleEach for each pair of rows from two tables.
func bubblePairs[A, B any](t *testing.T, as map[string]A, bs map[string]B, test func(*testing.T, A, B)) {
	t.Helper()
	forEach(t, as, func(t *testing.T, a A) {
		bubbleEach(t, bs, func(t *testing.T, b B) { test(t, a, b) })
	})
}

// elapse moves a bubble's time on, and lets the work that falls due finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// together runs work on n goroutines and waits for them.
func together(n int, work func(worker int)) {
	var wg sync.WaitGroup
	for worker := range n {
		wg.Go(func() { work(worker) })
	}
	wg.Wait()
}

func policiesFrom(first, last ember.Policy) map[string]ember.Policy {
	policies := map[string]ember.Policy{}
	for p := first; p <= last; p++ {
		policies[p.String()] = p
	}
	return policies
}

var (
	everyPolicy      = policiesFrom(ember.Adaptive, ember.AdaptiveCost)
	evictingPolicies = policiesFrom(ember.Adaptive, ember.VolatileTTL)
	refusingPolicies = policiesFrom(ember.VolatileLRU, ember.NoEviction)
)

// A loadingCall is a method that loads one key, in the shape of GetOrLoad.
type loadingCall func(c *intCache, ctx context.Context, key string, load intLoader, opts ...ember.SetOption) (int, error)

// readThroughCalls load a key only if it is missing.
var readThroughCalls = map[string]loadingCall{
	"GetOrLoad": (*intCache).GetOrLoad,
	"GetOrLoadResult": func(c *intCache, ctx context.Context, key string, load intLoader, opts ...ember.SetOption) (int, error) {
		return c.GetOrLoadResult(ctx, key, func(ctx context.Context, key string) (ember.Result[int], error) {
			value, err := load(ctx, key)
			return ember.Result[int]{Value: value}, err
		}, opts...)
	},
	"AcquireOrLoad": func(c *intCache, ctx context.Context, key string, load intLoader, opts ...ember.SetOption) (int, error) {
		lease, err := c.AcquireOrLoad(ctx, key, load, opts...)
		defer lease.Release()
		return lease.Value(), err
	},
	"GetOrLoadMany": func(c *intCache, ctx context.Context, key string, load intLoader, opts ...ember.SetOption) (int, error) {
		values, err := c.GetOrLoadMany(ctx, []string{key}, func(ctx context.Context, keys []string) (map[string]int, error) {
			switch value, err := load(ctx, keys[0]); {
			case err == nil:
				return map[string]int{keys[0]: value}, nil
			case errors.Is(err, ember.ErrNotFound):
				return nil, nil
			default:
				return nil, err
			}
		}, opts...)
		if err == nil && len(values) == 0 {
			err = ember.ErrNotFound
		}
		return values[key], err
	},
}

var loadingCalls = merged(readThroughCalls, map[string]loadingCall{"Refresh": (*intCache).Refresh})

func merged[T any](a, b map[string]T) map[string]T {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return all
}

func yields(value int, err error) intLoader {
	return func(context.Context, string) (int, error) { return value, err }
}

// A writingCall is a method that can store a value, in the shape of Set.
type writingCall func(c *intCache, key string, value int, opts ...ember.SetOption) error

func computeWrite(c *intCache, key string, value int, opts ...ember.SetOption) error {
	_, _, err := c.Compute(key, func(int, bool) (int, ember.Op) { return value, ember.Write }, opts...)
	return err
}

// directWrites are the methods that create a key without a loader.
var directWrites = map[string]writingCall{
	"Set":     (*intCache).Set,
	"Compute": computeWrite,
	"Add": func(c *intCache, key string, value int, opts ...ember.SetOption) error {
		_, err := c.Add(key, value, opts...)
		return err
	},
	"Incr": func(c *intCache, key string, value int, opts ...ember.SetOption) error {
		_, err := ember.Incr(c, key, value, opts...)
		return err
	},
}

// creatingCalls are all the methods that create a key.
var creatingCalls = func() map[string]writingCall {
	calls := maps.Clone(directWrites)
	for name, call := range loadingCalls {
		calls[name] = func(c *intCache, key string, value int, opts ...ember.SetOption) error {
			_, err := call(c, context.Background(), key, yields(value, nil), opts...)
			return err
		}
	}
	return calls
}()

// A probe is a call that shows whether it found a key. It may change the key.
type probe func(c *intCache, key string) bool

func second[T any](_ T, ok bool) bool { return ok }

var probes = func() map[string]probe {
	all := map[string]probe{
		"Get":      func(c *intCache, key string) bool { return second(c.Get(key)) },
		"Peek":     func(c *intCache, key string) bool { return second(c.Peek(key)) },
		"Inspect":  func(c *intCache, key string) bool { return second(c.Inspect(key)) },
		"Take":     func(c *intCache, key string) bool { return second(c.Take(key)) },
		"Delete":   (*intCache).Delete,
		"Unlink":   (*intCache).Unlink,
		"Expire":   func(c *intCache, key string) bool { return c.Expire(key, time.Hour) },
		"ExpireIf": func(c *intCache, key string) bool { return c.ExpireIf(key, 0, ember.LT) },
		"All":      func(c *intCache, key string) bool { _, ok := maps.Collect(c.All())[key]; return ok },
		"Scan":     func(c *intCache, key string) bool { return slices.Contains(scanAll(c, 10), key) },
		"Acquire": func(c *intCache, key string) bool {
			lease, ok := c.Acquire(key)
			lease.Release()
			return ok
		},
		"Add":     func(c *intCache, key string) bool { added, err := c.Add(key, -1); return !added && err == nil },
		"Replace": func(c *intCache, key string) bool { replaced, _ := c.Replace(key, -1); return replaced },
		"Incr":    func(c *intCache, key string) bool { n, _ := ember.Incr(c, key, 1); return n > 1 },
		"DeleteFunc": func(c *intCache, key string) bool {
			return c.DeleteFunc(func(k string, _ int) bool { return k == key }) > 0
		},
		"Compute": func(c *intCache, key string) bool {
			_, present, _ := c.Compute(key, func(int, bool) (int, ember.Op) { return 0, ember.Keep })
			return present
		},
	}
	for name, call := range readThroughCalls {
		all[name] = func(c *intCache, key string) bool {
			_, err := call(c, context.Background(), key, yields(0, errSource))
			return err == nil
		}
	}
	return all
}()

// removingCalls are the ways to remove a key that has the tag "t", by the cause that they report.
var removingCalls = map[string]struct {
	remove func(c *intCache, key string)
	cause  ember.Cause
}{
	"Delete":     {func(c *intCache, key string) { c.Delete(key) }, ember.Deleted},
	"Unlink":     {func(c *intCache, key string) { c.Unlink(key) }, ember.Deleted},
	"DeleteFunc": {func(c *intCache, key string) { probes["DeleteFunc"](c, key) }, ember.Deleted},
	"DeleteTag":  {func(c *intCache, _ string) { c.DeleteTag("t") }, ember.Deleted},
	"Clear":      {func(c *intCache, _ string) { c.Clear() }, ember.Cleared},
	"ClearAsync": {func(c *intCache, _ string) { c.ClearAsync() }, ember.Cleared},
	"Compute": {func(c *intCache, key string) {
		_, _, _ = c.Compute(key, func(int, bool) (int, ember.Op) { return 0, ember.Remove })
	}, ember.Deleted},
}

// callEveryMethod makes every call on key but Close, whatever the results.
func callEveryMethod(c *intCache, key string) {
	for _, write := range creatingCalls {
		_ = write(c, key, 1, ember.Tags("t"), ember.TTL(time.Minute))
	}
	for _, found := range probes {
		_ = c.Set(key, 1)
		found(c, key)
	}
	for _, call := range removingCalls {
		_ = c.Set(key, 1, ember.Tags("t"))
		call.remove(c, key)
	}
	c.Persist(key)
	c.Stats()
	_ = c.Configure(ember.WithSamples(7))
}

func scanAll[K comparable, V any](c *ember.Cache[K, V], count int) []K {
	keys, cursor := c.Scan(0, count)
	for cursor != 0 {
		var page []K
		page, cursor = c.Scan(cursor, count)
		keys = append(keys, page...)
	}
	return keys
}

// mustSet is quiet unless it fails, which keeps long loops quick.
func mustSet[K comparable, V any](t *testing.T, c *ember.Cache[K, V], key K, value V, opts ...ember.SetOption) {
	if err := c.Set(key, value, opts...); err != nil {
		t.Helper()
		require.NoError(t, err, "key %v", key)
	}
}

// setRange stores each number in [from, to) under its decimal form.
func setRange(t *testing.T, c *intCache, from, to int, opts ...ember.SetOption) {
	t.Helper()
	for i := from; i < to; i++ {
		mustSet(t, c, strconv.Itoa(i), i, opts...)
	}
}

func requireValue[K comparable, V any](t *testing.T, c *ember.Cache[K, V], key K, want V) {
	t.Helper()
	got, ok := c.Peek(key)
	require.True(t, ok, "key %v is missing", key)
	require.Equal(t, want, got)
}

func requireMissing[K comparable, V any](t *testing.T, c *ember.Cache[K, V], key K) {
	t.Helper()
	got, ok := c.Peek(key)
	require.False(t, ok, "key %v holds %v", key, got)
	require.Zero(t, got)
}

func mustInspect[K comparable, V any](t *testing.T, c *ember.Cache[K, V], key K) ember.Info {
	t.Helper()
	info, ok := c.Inspect(key)
	require.True(t, ok, "key %v is missing", key)
	return info
}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// A handClock moves only when it is told to.
type handClock struct{ offset atomic.Int64 }

func (h *handClock) now() time.Time       { return time.Unix(1_800_000_000, h.offset.Load()) }
func (h *handClock) move(d time.Duration) { h.offset.Add(int64(d)) }

// A logBook collects what a cache logs.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) option() ember.Option {
	return ember.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// crashes are the ways in which a callback can fail to return.
var crashes = map[string]func(){
	"panic":  func() { panic("boom") },
	"Goexit": runtime.Goexit,
}

// isolated runs call on a goroutine of its own, and tells how it ended.
func isolated(call func()) (returned bool, panicked any) {
	together(1, func(int) {
		defer func() { panicked = recover() }()
		call()
		returned = true
	})
	return returned, panicked
}
