package ember_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

func Example() {
	cache, err := ember.New[string, []byte](ember.WithMaxMemory(64<<20), ember.WithTTL(time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	if err := cache.Set("/about", []byte("<h1>About</h1>")); err != nil {
		log.Fatal(err)
	}
	page, ok := cache.Get("/about")
	fmt.Println(string(page), ok)
	// Output: <h1>About</h1> true
}

func ExampleNew() {
	_, err := ember.New[string, int](ember.WithSamples(0))
	fmt.Println(err)
	// Output: ember: WithSamples: 0 is out of range; use 1 to 64
}

func ExampleWithMaxMemory() {
	cache, _ := ember.New[int, []byte](ember.WithMaxMemory(1 << 20))
	defer cache.Close()

	for i := range 1000 {
		_ = cache.Set(i, make([]byte, 10<<10))
	}
	fmt.Println("within the budget:", cache.Stats().UsedBytes <= 1<<20)

	err := cache.Set(-1, make([]byte, 2<<20))
	fmt.Println("too large:", errors.Is(err, ember.ErrTooLarge))
	// Output:
	// within the budget: true
	// too large: true
}

func ExampleWithMaxEntries() {
	cache, _ := ember.New[int, int](ember.WithMaxEntries(100))
	defer cache.Close()

	for i := range 250 {
		_ = cache.Set(i, i*i)
	}
	fmt.Println(cache.Len(), "kept,", cache.Stats().Evicted, "evicted")
	// Output: 100 kept, 150 evicted
}

func ExampleWithSizer() {
	// The bytes of a mapped file are not on the heap, so only its owner can count them.
	type mappedFile struct{ length int64 }
	cache, _ := ember.New[string, mappedFile](
		ember.WithMaxMemory(1<<30),
		ember.WithSizer(func(_ string, file mappedFile) int64 { return file.length }),
	)
	defer cache.Close()

	_ = cache.Set("a.idx", mappedFile{600 << 20})
	_ = cache.Set("b.idx", mappedFile{600 << 20})
	for name := range cache.All() {
		fmt.Println(name)
	}
	// Output: b.idx
}

func ExampleSize() {
	cache, _ := ember.New[string, string](ember.WithMaxMemory(64 << 20))
	defer cache.Close()

	// A substring keeps the whole text alive, which measuring cannot see.
	text := strings.Repeat("word ", 1<<20)
	_ = cache.Set("first", text[:4], ember.Size(int64(len(text))))

	info, _ := cache.Inspect("first")
	fmt.Println(info.Size>>20, "MiB")
	// Output: 5 MiB
}

func ExampleWithPolicy() {
	cache, _ := ember.New[string, int](ember.WithMaxEntries(2), ember.WithPolicy(ember.VolatileTTL))
	defer cache.Close()

	_ = cache.Set("pinned", 1)
	_ = cache.Set("temporary", 2, ember.TTL(time.Hour))
	_ = cache.Set("also pinned", 3) // evicts the only key with a TTL

	err := cache.Set("one too many", 4)
	fmt.Println(errors.Is(err, ember.ErrOutOfMemory))
	fmt.Println(maps.Collect(cache.All()))
	// Output:
	// true
	// map[also pinned:3 pinned:1]
}

func ExampleWithLFULogFactor() {
	cache, _ := ember.New[string, int](ember.WithPolicy(ember.AllKeysLFU), ember.WithLFULogFactor(0), ember.WithLFUDecayTime(0))
	defer cache.Close()

	_ = cache.Set("k", 1) // the counter starts at 5
	for range 10 {
		cache.Get("k")
	}
	info, _ := cache.Inspect("k")
	fmt.Println(info.Frequency)
	// Output: 15
}

func ExampleParsePolicy() {
	policy, err := ember.ParsePolicy("allkeys-lfu")
	fmt.Println(policy == ember.AllKeysLFU, err)
	// Output: true <nil>
}

func ExamplePolicy_UnmarshalText() {
	var policy ember.Policy
	flags := flag.NewFlagSet("server", flag.ExitOnError)
	flags.TextVar(&policy, "policy", ember.Adaptive, "what a full cache evicts")

	_ = flags.Parse([]string{"-policy", "volatile-ttl"})
	fmt.Println(policy)
	// Output: volatile-ttl
}

func ExampleParseSize() {
	for _, text := range []string{"64mb", "1.5 GiB", "2k"} {
		fmt.Println(ember.ParseSize(text))
	}
	// Output:
	// 67108864 <nil>
	// 1610612736 <nil>
	// 2000 <nil>
}

func ExampleCache_Peek() {
	var minutes atomic.Int64
	sessions, _ := ember.New[string, string](ember.WithClock(func() time.Time { return time.Unix(60*minutes.Load(), 0) }))
	defer sessions.Close()

	_ = sessions.Set("token", "user 42", ember.IdleTimeout(30*time.Minute))
	for range 2 {
		minutes.Add(20)
		_, ok := sessions.Peek("token") // unlike Get, it does not keep the session alive
		fmt.Println(minutes.Load(), "minutes:", ok)
	}
	// Output:
	// 20 minutes: true
	// 40 minutes: false
}

func ExampleCache_Add() {
	seen, _ := ember.New[string, struct{}](ember.WithTTL(time.Hour))
	defer seen.Close()

	for _, id := range []string{"order-1", "order-2", "order-1"} {
		if first, _ := seen.Add(id, struct{}{}); !first {
			fmt.Println("duplicate:", id)
		}
	}
	// Output: duplicate: order-1
}

func ExampleCache_Replace() {
	sessions, _ := ember.New[string, string]()
	defer sessions.Close()

	_ = sessions.Set("token", "light theme", ember.TTL(time.Hour))
	fmt.Println(sessions.Replace("token", "dark theme")) // the deadline stays

	sessions.Delete("token")
	fmt.Println(sessions.Replace("token", "light theme")) // an ended session is not revived
	// Output:
	// true <nil>
	// false <nil>
}

func ExampleCache_Compute() {
	best, _ := ember.New[string, int]()
	defer best.Close()

	for _, score := range []int{40, 75, 60} {
		record, _, _ := best.Compute("level 1", func(old int, found bool) (int, ember.Op) {
			if found && old >= score {
				return old, ember.Keep
			}
			return score, ember.Write
		})
		fmt.Println(record)
	}
	// Output:
	// 40
	// 75
	// 75
}

func ExampleIncr() {
	requests, _ := ember.New[string, int]()
	defer requests.Close()

	// The TTL applies only to the first request, so the window is fixed.
	for range 3 {
		n, _ := ember.Incr(requests, "192.0.2.7", 1, ember.TTL(time.Minute))
		fmt.Println(n, "allowed:", n <= 2)
	}
	// Output:
	// 1 allowed: true
	// 2 allowed: true
	// 3 allowed: false
}

func ExampleCache_Take() {
	codes, _ := ember.New[string, string](ember.WithTTL(10 * time.Minute))
	defer codes.Close()

	_ = codes.Set("one-time code", "user 42")
	for range 2 {
		user, ok := codes.Take("one-time code")
		fmt.Printf("%q %t\n", user, ok)
	}
	// Output:
	// "user 42" true
	// "" false
}

func ExampleCache_DeleteFunc() {
	cache, _ := ember.New[string, int]()
	defer cache.Close()

	for _, path := range []string{"/blog/1", "/blog/2", "/about"} {
		_ = cache.Set(path, 200)
	}
	fmt.Println(cache.DeleteFunc(func(path string, _ int) bool { return strings.HasPrefix(path, "/blog/") }))
	// Output: 2
}

func ExampleCache_DeleteTag() {
	sessions, _ := ember.New[string, string]()
	defer sessions.Close()

	_ = sessions.Set("a1", "laptop", ember.Tags("user:1"))
	_ = sessions.Set("b2", "phone", ember.Tags("user:1"))
	_ = sessions.Set("c3", "tablet", ember.Tags("user:2"))

	fmt.Println(sessions.DeleteTag("user:1"), "ended")
	fmt.Println(maps.Collect(sessions.All()))
	// Output:
	// 2 ended
	// map[c3:tablet]
}

func ExampleCache_Inspect() {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	cache, _ := ember.New[string, int](ember.WithClock(func() time.Time { return noon }))
	defer cache.Close()

	_ = cache.Set("k", 1, ember.ExpireAt(noon.Add(90*time.Minute)), ember.Tags("reports"))
	info, _ := cache.Inspect("k")
	fmt.Println(info.Deadline.Format(time.Kitchen), info.TTL, info.Tags)
	// Output: 1:30PM 1h30m0s [reports]
}

func ExampleKeepTTL() {
	cache, _ := ember.New[string, int](ember.WithTTL(time.Hour))
	defer cache.Close()

	_ = cache.Set("k", 1, ember.TTL(10*time.Minute))
	_ = cache.Set("k", 2, ember.KeepTTL())
	info, _ := cache.Inspect("k")
	fmt.Println(info.TTL.Round(time.Minute))
	// Output: 10m0s
}

func ExampleNoTTL() {
	cache, _ := ember.New[string, int](ember.WithTTL(time.Hour))
	defer cache.Close()

	_ = cache.Set("k", 1, ember.NoTTL())
	info, _ := cache.Inspect("k")
	fmt.Println("has a deadline:", !info.Deadline.IsZero())
	// Output: has a deadline: false
}

func ExampleCache_ExpireIf() {
	cache, _ := ember.New[string, int]()
	defer cache.Close()

	_ = cache.Set("k", 1)
	fmt.Println(cache.Expire("k", time.Hour))
	fmt.Println(cache.ExpireIf("k", time.Minute, ember.GT)) // only ever extend
	fmt.Println(cache.Persist("k"))
	// Output:
	// true
	// false
	// true
}

func ExampleWithIdleTimeout() {
	var minutes atomic.Int64
	sessions, _ := ember.New[string, string](
		ember.WithIdleTimeout(30*time.Minute),
		ember.WithTTL(time.Hour),
		ember.WithClock(func() time.Time { return time.Unix(60*minutes.Load(), 0) }),
	)
	defer sessions.Close()

	_ = sessions.Set("token", "user 42")
	for range 3 {
		minutes.Add(25)
		_, ok := sessions.Get("token")
		fmt.Println(minutes.Load(), "minutes:", ok)
	}
	// Output:
	// 25 minutes: true
	// 50 minutes: true
	// 75 minutes: false
}

func ExampleWithTTLJitter() {
	cache, _ := ember.New[string, int](ember.WithTTL(time.Hour), ember.WithTTLJitter(0.1))
	defer cache.Close()

	_ = cache.Set("k", 1)
	info, _ := cache.Inspect("k")
	fmt.Println(info.TTL > 53*time.Minute && info.TTL <= time.Hour)
	// Output: true
}

func ExampleWithPassiveExpiry() {
	replica, _ := ember.New[string, int](ember.WithPassiveExpiry(true))
	defer replica.Close()

	_ = replica.Set("k", 1, ember.ExpireAt(time.Now().Add(-time.Second)))
	_, ok := replica.Get("k")
	fmt.Println("readable:", ok, "stored:", replica.Len())
	// Output: readable: false stored: 1
}

func ExampleWithCoarseClock() {
	// Reads skip the system's clock, and may be up to 100 ms late to see a deadline.
	cache, _ := ember.New[string, int](ember.WithTTL(time.Hour), ember.WithCoarseClock(100*time.Millisecond))
	defer cache.Close()

	_ = cache.Set("k", 1)
	fmt.Println(cache.Get("k"))
	// Output: 1 true
}

func ExampleWithSeed() {
	survivors := func() map[int]int {
		stopped := func() time.Time { return time.Unix(0, 0) }
		cache, _ := ember.New[int, int](ember.WithMaxEntries(5), ember.WithPolicy(ember.AllKeysRandom), ember.WithSeed(1), ember.WithClock(stopped))
		defer cache.Close()
		for i := range 100 {
			_ = cache.Set(i, i)
		}
		return maps.Collect(cache.All())
	}
	first, second := survivors(), survivors()
	fmt.Println(maps.Equal(first, second))
	// Output: true
}

func ExampleCache_All() {
	cache, _ := ember.New[string, int]()
	defer cache.Close()

	_ = cache.Set("a", 1)
	_ = cache.Set("b", 2)
	for key, value := range cache.All() {
		fmt.Println(key, value)
	}
	// Unordered output:
	// a 1
	// b 2
}

func ExampleCache_Scan() {
	cache, _ := ember.New[int, int]()
	defer cache.Close()
	for i := range 1000 {
		_ = cache.Set(i, i)
	}

	total := 0
	for cursor := uint64(0); ; {
		keys, next := cache.Scan(cursor, 100)
		total += len(keys)
		if cursor = next; cursor == 0 {
			break
		}
	}
	fmt.Println(total)
	// Output: 1000
}

func ExampleWithOnRemove() {
	cache, _ := ember.New[string, int](ember.WithMaxEntries(1), ember.WithOnRemove(func(key string, value int, cause ember.Cause) {
		fmt.Println(key, value, cause)
	}))

	_ = cache.Set("a", 1)
	_ = cache.Set("a", 2)
	_ = cache.Set("b", 3)
	cache.Close()
	// Output:
	// a 1 replaced
	// a 2 evicted
	// b 3 closed
}

func ExampleWithLogger() {
	levelAndMessage := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key != slog.LevelKey && attr.Key != slog.MessageKey {
			return slog.Attr{}
		}
		return attr
	}
	cache, _ := ember.New[string, int](
		ember.WithLogger(slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: levelAndMessage}))),
		ember.WithOnRemove(func(string, int, ember.Cause) { panic("a bug in the listener") }),
	)
	defer cache.Close()

	_ = cache.Set("k", 1)
	fmt.Println("deleted:", cache.Delete("k"))
	// Output:
	// level=ERROR msg="ember: the listener panicked"
	// deleted: true
}

func ExampleCache_Unlink() {
	proceed := make(chan struct{})
	cache, _ := ember.New[string, [][]byte](
		ember.WithLazyFree(ember.LazyFree{}), // Unlink is lazy even with every switch off
		ember.WithOnRemove(func(_ string, buffers [][]byte, _ ember.Cause) {
			<-proceed
			fmt.Println("released", len(buffers), "buffers")
		}),
	)
	defer cache.Close() // waits for the release

	buffers := make([][]byte, 100)
	for i := range buffers {
		buffers[i] = make([]byte, 4096)
	}
	_ = cache.Set("frames", buffers)
	fmt.Println("unlinked:", cache.Unlink("frames"))
	close(proceed)
	// Output:
	// unlinked: true
	// released 100 buffers
}

func ExampleCache_ClearAsync() {
	var released atomic.Int32
	cache, _ := ember.New[int, int](ember.WithOnRemove(func(int, int, ember.Cause) { released.Add(1) }))
	for i := range 1000 {
		_ = cache.Set(i, i)
	}

	cache.ClearAsync()
	fmt.Println(cache.Len(), "entries")
	cache.Close()
	fmt.Println(released.Load(), "released")
	// Output:
	// 0 entries
	// 1000 released
}

func ExampleCache_Acquire() {
	files, _ := ember.New[string, string](ember.WithOnRemove(func(_, file string, _ ember.Cause) {
		fmt.Println("closing", file)
	}))
	defer files.Close()
	_ = files.Set("index", "index.db")

	if lease, ok := files.Acquire("index"); ok {
		files.Delete("index")
		fmt.Println("still reading", lease.Value())
		lease.Release()
	}
	// Output:
	// still reading index.db
	// closing index.db
}

func ExampleCache_AcquireOrLoad() {
	files, _ := ember.New[string, string](ember.WithOnRemove(func(_, file string, _ ember.Cause) {
		fmt.Println("closing", file)
	}))
	defer files.Close()

	lease, err := files.AcquireOrLoad(context.Background(), "index", func(_ context.Context, name string) (string, error) {
		return name + ".db", nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lease.Release()
	fmt.Println("reading", lease.Value())
	// Output:
	// reading index.db
	// closing index.db
}

func ExampleCache_GetOrLoad() {
	titles, _ := ember.New[int, string](ember.WithMaxMemory(16<<20), ember.WithLoadTimeout(5*time.Second))
	defer titles.Close()

	query := func(_ context.Context, id int) (string, error) {
		fmt.Println("querying", id)
		return fmt.Sprint("Chapter ", id), nil
	}
	for range 2 {
		fmt.Println(titles.GetOrLoad(context.Background(), 7, query, ember.TTL(time.Minute)))
	}
	// Output:
	// querying 7
	// Chapter 7 <nil>
	// Chapter 7 <nil>
}

func ExampleCache_GetOrLoadResult() {
	tokens, _ := ember.New[string, string]()
	defer tokens.Close()

	token, _ := tokens.GetOrLoadResult(context.Background(), "billing", func(context.Context, string) (ember.Result[string], error) {
		// Only the issuer's answer says how long the token lasts.
		return ember.Result[string]{Value: "t-123", TTL: 20 * time.Minute, Tags: []string{"issuer:a"}}, nil
	})
	info, _ := tokens.Inspect("billing")
	fmt.Println(token, info.TTL.Round(time.Minute), info.Tags)
	// Output: t-123 20m0s [issuer:a]
}

func ExampleCache_GetOrLoadMany() {
	prices, _ := ember.New[string, int]()
	defer prices.Close()
	_ = prices.Set("tea", 3)

	fmt.Println(prices.GetOrLoadMany(context.Background(), []string{"tea", "coffee", "mead"},
		func(_ context.Context, missing []string) (map[string]int, error) {
			fmt.Println("querying", missing)
			return map[string]int{"coffee": 4}, nil
		}))
	// Output:
	// querying [coffee mead]
	// map[coffee:4 tea:3] <nil>
}

func ExampleCache_Refresh() {
	rates, _ := ember.New[string, float64]()
	defer rates.Close()
	_ = rates.Set("EUR", 1.08)

	_, err := rates.Refresh(context.Background(), "EUR", func(context.Context, string) (float64, error) {
		return 0, errors.New("the feed is down")
	})
	fmt.Println(err)
	fmt.Println(rates.Get("EUR"))
	// Output:
	// the feed is down
	// 1.08 true
}

func ExampleWithRefreshAfter() {
	var minutes atomic.Int64
	replaced := make(chan struct{}, 2)
	cache, _ := ember.New[string, string](
		ember.WithRefreshAfter(time.Minute),
		ember.WithTTL(time.Hour),
		ember.WithClock(func() time.Time { return time.Unix(60*minutes.Load(), 0) }),
		ember.WithOnRemove(func(string, string, ember.Cause) { replaced <- struct{}{} }),
	)
	defer cache.Close()
	load := func(context.Context, string) (string, error) {
		return fmt.Sprint("as of minute ", minutes.Load()), nil
	}

	fmt.Println(cache.GetOrLoad(context.Background(), "report", load))
	minutes.Add(5)
	fmt.Println(cache.GetOrLoad(context.Background(), "report", load)) // stale: served at once, and reloaded
	<-replaced
	fmt.Println(cache.GetOrLoad(context.Background(), "report", load))
	// Output:
	// as of minute 0 <nil>
	// as of minute 0 <nil>
	// as of minute 5 <nil>
}

func ExampleWithNegativeTTL() {
	users, _ := ember.New[int, string](ember.WithNegativeTTL(time.Minute))
	defer users.Close()

	for range 2 {
		_, err := users.GetOrLoad(context.Background(), 404, func(_ context.Context, id int) (string, error) {
			fmt.Println("querying", id)
			return "", ember.ErrNotFound
		})
		fmt.Println(err)
	}
	// Output:
	// querying 404
	// ember: not found
	// ember: not found
}

func ExampleWithLoadTimeout() {
	cache, _ := ember.New[string, int](ember.WithLoadTimeout(time.Millisecond))
	defer cache.Close()

	_, err := cache.GetOrLoad(context.Background(), "k", func(ctx context.Context, _ string) (int, error) {
		<-ctx.Done() // a source that never answers
		return 0, ctx.Err()
	})
	fmt.Println(errors.Is(err, context.DeadlineExceeded))
	// Output: true
}

func ExampleCache_Stats() {
	cache, _ := ember.New[string, int](ember.WithStats())
	defer cache.Close()

	_ = cache.Set("a", 1)
	for _, key := range []string{"a", "a", "a", "b"} {
		cache.Get(key)
	}
	stats := cache.Stats()
	fmt.Println(stats.Hits, stats.Misses, stats.HitRatio())
	// Output: 3 1 0.75
}

func ExampleCache_Configure() {
	cache, _ := ember.New[int, int](ember.WithMaxEntries(1000))
	defer cache.Close()
	for i := range 1000 {
		_ = cache.Set(i, i)
	}

	// At a lower tenacity, Configure leaves most of the evicting to the background.
	err := cache.Configure(ember.WithMaxEntries(100), ember.WithPolicy(ember.AllKeysLRU), ember.WithEvictionTenacity(100))
	fmt.Println(cache.Len(), cache.Stats().Policy, err)
	// Output: 100 allkeys-lru <nil>
}

func ExampleWithMaxEntrySize() {
	cache, _ := ember.New[string, []byte](ember.WithMaxMemory(64<<20), ember.WithMaxEntrySize(1<<20))
	defer cache.Close()

	err := cache.Set("/video", make([]byte, 2<<20))
	fmt.Println(errors.Is(err, ember.ErrTooLarge))
	// Output: true
}

func ExampleWithHz() {
	// Background work runs every 10 ms, so the listener hears soon of a key that nobody reads.
	causes := make(chan ember.Cause, 1)
	cache, _ := ember.New[string, int](ember.WithHz(100), ember.WithOnRemove(func(_ string, _ int, cause ember.Cause) { causes <- cause }))
	defer cache.Close()

	_ = cache.Set("k", 1, ember.TTL(time.Millisecond))
	fmt.Println(<-causes)
	// Output: expired
}

func ExampleWithExpireEffort() {
	cache, _ := ember.New[string, int](ember.WithTTL(time.Minute))
	defer cache.Close()

	// Spend more CPU, and keep fewer expired entries in memory.
	fmt.Println(cache.Configure(ember.WithExpireEffort(5)))
	// Output: <nil>
}
