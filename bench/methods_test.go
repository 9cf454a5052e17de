package main

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/ember/ember"
)

type intCache = ember.Cache[int, int]

var methodSizes = []int{1e3, 1e6}

// newFilled returns a cache that maps 0 to n-1 to themselves, with room to spare.
func newFilled(n int, options ...ember.Option) *intCache {
	return refill(newEmber[int](setup[int]{entries: 2 * n, options: options}), n)
}

func refill(c *intCache, n int) *intCache {
	for k := range n {
		check(c.Set(k, k))
	}
	return c
}

func loadInt(_ context.Context, k int) (int, error) { return k, nil }

func loadInts(_ context.Context, keys []int) (map[int]int, error) {
	values := make(map[int]int, len(keys))
	for _, k := range keys {
		values[k] = k
	}
	return values, nil
}

// eachKey times call on the keys below n in turn.
func eachKey(b *testing.B, n int, call func(k int)) {
	b.ReportAllocs()
	for k := 0; b.Loop(); k++ {
		if k == n {
			k = 0
		}
		call(k)
	}
}

// keyMethods leave their key present. One that removes it is timed with the write that puts it back.
var keyMethods = []struct {
	name string
	call func(c *intCache, k int)
}{
	{"Get", func(c *intCache, k int) { c.Get(k) }},
	{"GetMiss", func(c *intCache, k int) { c.Get(^k) }},
	{"Peek", func(c *intCache, k int) { c.Peek(k) }},
	{"Inspect", func(c *intCache, k int) { c.Inspect(k) }},
	{"Len", func(c *intCache, _ int) { c.Len() }},
	{"Stats", func(c *intCache, _ int) { c.Stats() }},
	{"Configure", func(c *intCache, k int) { check(c.Configure(ember.WithSamples(5 + k%2))) }},
	{"Set", func(c *intCache, k int) { check(c.Set(k, k)) }},
	{"SetTTL", func(c *intCache, k int) { check(c.Set(k, k, ember.TTL(longTTL))) }},
	{"SetIdleTimeout", func(c *intCache, k int) { check(c.Set(k, k, ember.IdleTimeout(longTTL))) }},
	{"SetTags", func(c *intCache, k int) { check(c.Set(k, k, ember.Tags("table"))) }},
	{"AddPresent", func(c *intCache, k int) { must(c.Add(k, k)) }},
	{"Replace", func(c *intCache, k int) { must(c.Replace(k, k)) }},
	{"Compute", func(c *intCache, k int) {
		_, _, err := c.Compute(k, func(old int, _ bool) (int, ember.Op) { return old + 1, ember.Write })
		check(err)
	}},
	{"Incr", func(c *intCache, k int) { must(ember.Incr(c, k, 1)) }},
	{"Delete+Add", func(c *intCache, k int) { c.Delete(k); must(c.Add(k, k)) }},
	{"Unlink+Add", func(c *intCache, k int) { c.Unlink(k); must(c.Add(k, k)) }},
	{"Take+Add", func(c *intCache, k int) { c.Take(k); must(c.Add(k, k)) }},
	{"Add+DeleteTag", func(c *intCache, k int) { must(c.Add(^k, k, ember.Tags("user"))); c.DeleteTag("user") }},
	{"Expire", func(c *intCache, k int) { c.Expire(k, longTTL) }},
	{"ExpireIf", func(c *intCache, k int) { c.ExpireIf(k, longTTL, ember.LT) }},
	{"Expire+Persist", func(c *intCache, k int) { c.Expire(k, longTTL); c.Persist(k) }},
	{"Acquire", func(c *intCache, k int) { lease, _ := c.Acquire(k); lease.Release() }},
	{"AcquireOrLoad", func(c *intCache, k int) {
		lease := must(c.AcquireOrLoad(context.Background(), k, loadInt))
		lease.Release()
	}},
	{"Refresh", func(c *intCache, k int) { must(c.Refresh(context.Background(), k, loadInt)) }},
	{"GetOrLoadResult", func(c *intCache, k int) {
		must(c.GetOrLoadResult(context.Background(), k, func(context.Context, int) (ember.Result[int], error) {
			return ember.Result[int]{}, nil
		}))
	}},
	{"GetOrLoadMany4", func(c *intCache, k int) {
		must(c.GetOrLoadMany(context.Background(), []int{k, k ^ 1, k ^ 2, k ^ 3}, loadInts))
	}},
}

func BenchmarkKeyMethod(b *testing.B) {
	for _, method := range keyMethods {
		for _, n := range methodSizes {
			b.Run(method.name+"/"+countText(n), func(b *testing.B) {
				c := newFilled(n)
				defer c.Close()
				eachKey(b, n, func(k int) { method.call(c, k) })
			})
		}
	}
}

// timeOnly reports the mean time of call, which runs after each prepare. The framework is left to
// see both, or it would repeat a slow prepare millions of times for a quick call.
func timeOnly(b *testing.B, prepare, call func()) time.Duration {
	var total time.Duration
	for b.Loop() {
		prepare()
		start := time.Now()
		call()
		total += time.Since(start)
	}
	b.ReportMetric(float64(total)/float64(b.N), "ns/op")
	return total / time.Duration(b.N)
}

func BenchmarkWholeCache(b *testing.B) {
	methods := []struct {
		name string
		call func(c *intCache)
	}{
		{"All", func(c *intCache) {
			for range c.All() {
				continue
			}
		}},
		{"Scan", func(c *intCache) {
			for _, cursor := c.Scan(0, 100); cursor != 0; {
				_, cursor = c.Scan(cursor, 100)
			}
		}},
		{"DeleteFuncHalf", func(c *intCache) { c.DeleteFunc(func(k, _ int) bool { return k%2 == 0 }) }},
		{"Clear", (*intCache).Clear},
		{"Close", func(c *intCache) { check(c.Close()) }},
	}
	for _, method := range methods {
		for _, n := range methodSizes {
			b.Run(method.name+"/"+countText(n), func(b *testing.B) {
				c := newFilled(1)
				mean := timeOnly(b, func() { check(c.Close()); c = newFilled(n) }, func() { method.call(c) })
				b.ReportMetric(float64(mean)/float64(n), "ns/entry")
				check(c.Close())
			})
		}
	}
}

func BenchmarkDeleteTag(b *testing.B) {
	const tagged = 100
	for _, n := range methodSizes {
		b.Run(strconv.Itoa(tagged)+"of"+countText(n), func(b *testing.B) {
			c := newFilled(n)
			defer c.Close()
			timeOnly(b, func() {
				for k := range tagged {
					check(c.Set(k, k, ember.Tags("user")))
				}
			}, func() { c.DeleteTag("user") })
		})
	}
}

func BenchmarkNewAndClose(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		check(must(ember.New[string, []byte](ember.WithMaxMemory(1 << 30))).Close())
	}
}

// BenchmarkSizing rewrites a few entries. Sizing is the difference between the two limits.
func BenchmarkSizing(b *testing.B) {
	for _, s := range allShapes {
		for _, limit := range []struct {
			name   string
			option ember.Option
		}{{"entries", ember.WithMaxEntries(1e3)}, {"bytes", ember.WithMaxMemory(16 << 20)}} {
			b.Run(fmt.Sprintf("%v/%s", s, limit.name), func(b *testing.B) {
				const variants = 64
				c := s.open(limit.option)
				defer func() { check(c.close()) }()
				var writes [variants]func()
				for i := range writes {
					writes[i] = c.rewrite(i)
				}
				eachKey(b, variants, func(i int) { writes[i]() })
			})
		}
	}
}
