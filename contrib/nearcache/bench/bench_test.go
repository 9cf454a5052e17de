//go:build unix

package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

const (
	keyCount  = 1024
	valueSize = 100
	ttl       = time.Hour
)

// A reader reads keys from one subject. get returns "" on any failure.
type reader struct {
	get func(key string) string
	set func(key, value string) // through another client, if there is a server
}

type subject struct {
	name string
	open func(testing.TB) reader
}

var (
	remote = []subject{{"nearcache", openNearCache}, {"rueidis-cache", openRueidis}, {"go-redis", openGoRedis}}
	all    = append([]subject{{"ember-no-ttl", openEmber(ember.NoTTL())}, {"ember-ttl", openEmber(ember.TTL(ttl))}}, remote...)
)

// openEmber has the budget that the near cache has by default.
func openEmber(lifetime ember.SetOption) func(testing.TB) reader {
	return func(t testing.TB) reader {
		c, err := ember.New[string, string](ember.WithMaxMemory(64 << 20))
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		return reader{
			get: func(key string) string { value, _ := c.Get(key); return value },
			set: func(key, value string) { require.NoError(t, c.Set(key, value, lifetime)) },
		}
	}
}

func openCache(t testing.TB, s *redistest.Server) *nearcache.Cache[string, string] {
	c, err := nearcache.New(s.Client(t), nearcache.Config[string, string]{Namespace: "bench"})
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	require.NoError(t, c.Ready(t.Context()))
	return c
}

func openNearCache(t testing.TB) reader {
	ctx, s := t.Context(), redistest.Start(t)
	c, set := openCache(t, s), setter(t, s.Client(t))
	return reader{
		get: func(key string) string { value, _, _ := c.Get(ctx, key); return value },
		set: func(key, value string) {
			name, err := c.ServerKey(key)
			require.NoError(t, err)
			set(name, value)
		},
	}
}

func openRueidis(t testing.TB) reader {
	ctx, s := t.Context(), redistest.Start(t)
	c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Addr}})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return reader{
		get: func(key string) string {
			value, _ := c.DoCache(ctx, c.B().Get().Key(key).Cache(), ttl).ToString()
			return value
		},
		set: setter(t, s.Client(t)),
	}
}

func openGoRedis(t testing.TB) reader {
	ctx, s := t.Context(), redistest.Start(t)
	c := s.Client(t)
	return reader{get: func(key string) string { return c.Get(ctx, key).Val() }, set: setter(t, s.Client(t))}
}

func setter(t testing.TB, writer *redis.Client) func(key, value string) {
	return func(key, value string) { require.NoError(t, writer.Set(t.Context(), key, value, ttl).Err()) }
}

// warm stores the keys and reads them until any local copies have settled.
func warm(r reader) (keys [keyCount]string) {
	for i := range keys {
		keys[i] = fmt.Sprintf("session:%016d", i)
		r.set(keys[i], strings.Repeat("v", valueSize))
	}
	for range 2 {
		for _, key := range keys {
			r.get(key)
		}
	}
	return keys
}

func BenchmarkRead(b *testing.B) {
	for _, s := range all {
		b.Run(s.name, func(b *testing.B) {
			r := s.open(b)
			keys := warm(r)
			read := func(b *testing.B, i int) {
				if len(r.get(keys[i%keyCount])) != valueSize {
					b.Error("a read failed")
				}
			}
			b.Run("serial", func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					read(b, i)
				}
				reportRate(b)
			})
			b.Run("parallel", func(b *testing.B) {
				b.RunParallel(func(pb *testing.PB) {
					for i := 0; pb.Next(); i++ {
						read(b, i)
					}
				})
				reportRate(b)
			})
		})
	}
}

func reportRate(b *testing.B) {
	b.ReportAllocs()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "reads/s")
}

// BenchmarkInvalidation times from just before another client sends SET until a reader that had the old value
// returns the new one. For go-redis, which keeps no copy, that is a write and a read, and the floor for the others.
func BenchmarkInvalidation(b *testing.B) {
	for _, s := range remote {
		b.Run(s.name, func(b *testing.B) {
			r := s.open(b)
			var delays []time.Duration
			for i := 0; b.Loop(); i++ {
				value := strconv.Itoa(i)
				began := time.Now()
				r.set("key", value)
				for r.get("key") != value {
					if time.Since(began) > 10*time.Second {
						b.Fatal("the new value never came")
					}
					runtime.Gosched()
				}
				delays = append(delays, time.Since(began))
			}
			slices.Sort(delays)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(delays[len(delays)/2].Microseconds()), "p50-µs")
			b.ReportMetric(float64(delays[len(delays)*99/100].Microseconds()), "p99-µs")
		})
	}
}

func TestEverySubjectReadsWhatWasWritten(t *testing.T) {
	for _, s := range all {
		r := s.open(t)
		require.Len(t, r.get(warm(r)[0]), valueSize, s.name)
	}
}
