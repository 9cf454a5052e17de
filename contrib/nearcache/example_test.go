//go:build unix

package nearcache_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
)

func Example() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer client.Close()
	names, err := nearcache.New(client, nearcache.Config[int, string]{Namespace: "names", TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	fmt.Println(names.GetOrLoad(ctx, 7, func(context.Context, int) (string, error) { return "Ada", nil }))
	fmt.Println(names.Replace(ctx, 7, "Grace"))
	fmt.Println(names.Get(ctx, 7))
	fmt.Println(names.ServerKey(7))
	// Output:
	// Ada <nil>
	// true <nil>
	// Grace true <nil>
	// ember:{names:0}7 <nil>
}

func ExampleCache_Take() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer client.Close()
	resets, err := nearcache.New(client, nearcache.Config[string, int]{Namespace: "password-resets"})
	if err != nil {
		log.Fatal(err)
	}
	defer resets.Close()

	if err := resets.Set(ctx, "token", 7, nearcache.TTL(15*time.Minute)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(resets.Take(ctx, "token"))
	fmt.Println(resets.Take(ctx, "token"))
	// Output:
	// 7 true <nil>
	// 0 false <nil>
}

func ExampleCache_DeleteTag() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer client.Close()
	pages, err := nearcache.New(client, nearcache.Config[string, string]{Namespace: "pages"})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()

	render := func(_ context.Context, path string) (ember.Result[string], error) {
		return ember.Result[string]{Value: "page " + path, TTL: time.Hour, Tags: []string{"product:7"}}, nil
	}
	fmt.Println(pages.GetOrLoadResult(ctx, "/", render))
	fmt.Println(pages.GetOrLoadResult(ctx, "/products/7", render))
	fmt.Println(pages.DeleteTag(ctx, "product:7"))
	// Output:
	// page / <nil>
	// page /products/7 <nil>
	// 2 <nil>
}

func ExampleCache_GetOrLoadMany() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer client.Close()
	prices, err := nearcache.New(client, nearcache.Config[string, int]{Namespace: "prices", TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close()

	query := func(_ context.Context, products []string) (map[string]int, error) {
		fmt.Println("loading", products)
		return map[string]int{"tea": 3, "cake": 5}, nil
	}
	fmt.Println(prices.GetOrLoadMany(ctx, []string{"tea"}, query))
	fmt.Println(prices.GetOrLoadMany(ctx, []string{"tea", "cake", "soup"}, query))
	fmt.Println(prices.GetMany(ctx, []string{"cake", "soup"}))
	// Output:
	// loading [tea]
	// map[tea:3] <nil>
	// loading [cake soup]
	// map[cake:5 tea:3] <nil>
	// map[cake:5] <nil>
}

func ExampleIncr() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer client.Close()
	attempts, err := nearcache.New(client, nearcache.Config[string, int]{Namespace: "login-attempts"})
	if err != nil {
		log.Fatal(err)
	}
	defer attempts.Close()

	for range 2 {
		// The first attempt opens a window of one minute.
		fmt.Println(nearcache.Incr(ctx, attempts, "alice", 1, nearcache.TTL(time.Minute)))
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
}
