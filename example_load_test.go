package ember_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

func ExampleWithRetryDelay() {
	prices, _ := ember.New[string, int](ember.WithRetryDelay(time.Minute))
	defer prices.Close()

	queries := 0
	query := func(context.Context, string) (int, error) {
		queries++
		return 0, errors.New("the database is down")
	}
	var err error
	for range 1000 {
		_, err = prices.GetOrLoad(context.Background(), "tea", query)
	}
	fmt.Println(err)
	fmt.Println("queries:", queries)
	// Output:
	// the database is down
	// queries: 1
}

func ExampleWithMaxStale() {
	var clock handClock
	prices, _ := ember.New[string, int](
		ember.WithRefreshAfter(time.Minute),
		ember.WithMaxStale(0), // after that minute, callers wait for a new price
		ember.WithTTL(time.Hour),
		ember.WithClock(clock.now),
	)
	defer prices.Close()
	_ = prices.Set("tea", 3)

	clock.move(2 * time.Minute)
	fmt.Println(prices.GetOrLoad(context.Background(), "tea", func(context.Context, string) (int, error) { return 4, nil }))

	clock.move(2 * time.Minute)
	fmt.Println(prices.GetOrLoad(context.Background(), "tea", func(context.Context, string) (int, error) {
		return 0, errors.New("the database is down")
	}))
	// Output:
	// 4 <nil>
	// 4 <nil>
}

func ExampleOnStale() {
	var clock handClock
	prices, _ := ember.New[string, int](ember.WithRefreshAfter(time.Minute), ember.WithMaxStale(0), ember.WithClock(clock.now))
	defer prices.Close()
	_ = prices.Set("tea", 3)
	clock.move(2 * time.Minute)

	query := func(context.Context, string) (int, error) { return 0, errors.New("the database is down") }
	price, _ := prices.GetOrLoad(context.Background(), "tea", query, ember.OnStale(func(cause error) {
		fmt.Println("this price may be out of date:", cause)
	}))
	fmt.Println(price)
	// Output:
	// this price may be out of date: the database is down
	// 3
}

func ExampleWithMaxLoads() {
	squares, _ := ember.New[int, int](ember.WithMaxLoads(2))
	defer squares.Close()

	var connections atomic.Int32
	query := func(_ context.Context, n int) (int, error) {
		defer connections.Add(-1)
		if connections.Add(1) > 2 {
			return 0, errors.New("too many connections")
		}
		time.Sleep(time.Millisecond)
		return n * n, nil
	}
	var callers sync.WaitGroup
	for n := range 20 {
		callers.Go(func() { _, _ = squares.GetOrLoad(context.Background(), n, query) })
	}
	callers.Wait()
	fmt.Println(squares.Len(), "loaded,", squares.Stats().LoadFailures, "failed")
	// Output: 20 loaded, 0 failed
}

// A loader sees the value that it is to replace through Peek, and returns it if the source says that it still holds.
func ExampleResult_revalidation() {
	type page struct{ etag, body string }
	var clock handClock
	pages, _ := ember.New[string, *page](ember.WithMaxStale(0), ember.WithTTL(time.Hour), ember.WithClock(clock.now))
	defer pages.Close()

	load := func(_ context.Context, url string) (ember.Result[*page], error) {
		const etagAtOrigin = "v1"
		p, cached := pages.Peek(url)
		if cached && p.etag == etagAtOrigin {
			fmt.Println("304 Not Modified")
		} else {
			fmt.Println("200 OK")
			p = &page{etagAtOrigin, "hello"}
		}
		return ember.Result[*page]{Value: p, RefreshAfter: time.Minute}, nil
	}
	for range 3 {
		p, _ := pages.GetOrLoadResult(context.Background(), "/", load)
		fmt.Println(p.body)
		clock.move(40 * time.Second)
	}
	// Output:
	// 200 OK
	// hello
	// hello
	// 304 Not Modified
	// hello
}

func ExamplePanicError() {
	c, err := ember.New[string, int](ember.WithLogger(slog.New(slog.DiscardHandler)), ember.WithRetryDelay(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	load := func(context.Context, string) (int, error) { panic("no connection") }

	func() {
		defer func() { fmt.Println("its own caller:", recover()) }()
		_, _ = c.GetOrLoad(context.Background(), "k", load)
	}()

	_, err = c.GetOrLoad(context.Background(), "k", load)
	var crash *ember.PanicError
	if errors.As(err, &crash) {
		fmt.Println("other callers:", crash)
	}
	// Output:
	// its own caller: no connection
	// other callers: ember: the loader panicked: no connection
}
