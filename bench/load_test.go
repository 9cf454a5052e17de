package main

import (
	"context"
	"testing"

	"github.com/maypok86/otter/v2"
)

// BenchmarkLoad compares loading reads. On a miss each cache is full, so it also evicts.
func BenchmarkLoad(b *testing.B) {
	const entries, hot = 10_000, 8192
	s := setup[int]{entries: entries}
	type loadingRead = func(ctx context.Context, k int)
	caches := []struct {
		name string
		open func() (*cache[int, int], loadingRead)
	}{
		{"ember", func() (*cache[int, int], loadingRead) {
			c := newEmber[int](s)
			return adaptEmber(c), func(ctx context.Context, k int) { must(c.GetOrLoad(ctx, k, loadInt)) }
		}},
		{"otter", func() (*cache[int, int], loadingRead) {
			c, loader := otter.Must(otterOptions[int](s)), otter.Loader[int, int](otter.LoaderFunc[int, int](loadInt))
			return adaptOtter(c), func(ctx context.Context, k int) { must(c.Get(ctx, k, loader)) }
		}},
	}
	for _, contender := range caches {
		run := func(name string, filled int, measure func(*testing.B, *cache[int, int], loadingRead)) {
			b.Run(name+"/"+contender.name, func(b *testing.B) {
				c, read := contender.open()
				defer c.close()
				c.fill(0, filled, func(i int) (int, int) { return i, i })
				measure(b, c, read)
			})
		}
		run("Get", hot, func(b *testing.B, c *cache[int, int], _ loadingRead) {
			eachKey(b, hot, func(k int) { c.get(k) })
		})
		for _, kind := range []struct {
			name string
			ctx  context.Context
		}{{"background", context.Background()}, {"cancellable", b.Context()}} {
			run("hit/"+kind.name, hot, func(b *testing.B, _ *cache[int, int], read loadingRead) {
				eachKey(b, hot, func(k int) { read(kind.ctx, k) })
			})
			run("miss/"+kind.name, entries, func(b *testing.B, _ *cache[int, int], read loadingRead) {
				eachKey(b, 1<<30, func(k int) { read(kind.ctx, entries+k) })
			})
		}
	}
}
