//go:build unix

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// BenchmarkColdKeys reads 100 keys that have no local copy, singly and as a batch. The ways take turns, and each reports its median.
func BenchmarkColdKeys(b *testing.B) {
	const batch = 100
	ctx, s := b.Context(), redistest.Start(b)
	admin, c := s.Client(b), openCache(b, s)
	peer, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Addr}})
	require.NoError(b, err)
	defer peer.Close()

	// Each way is given the keys and their names on the server, and returns how many values it got.
	ways := map[string]func(keys, names []string) int{
		"Get": func(keys, _ []string) (got int) {
			for _, key := range keys {
				if _, found, _ := c.Get(ctx, key); found {
					got++
				}
			}
			return got
		},
		"GetMany": func(keys, _ []string) int {
			values, _ := c.GetMany(ctx, keys)
			return len(values)
		},
		"rueidis-DoCache": func(_, names []string) (got int) {
			for _, name := range names {
				if peer.DoCache(ctx, peer.B().Get().Key(name).Cache(), ttl).Error() == nil {
					got++
				}
			}
			return got
		},
		"rueidis-MGetCache": func(_, names []string) (got int) {
			values, _ := rueidis.MGetCache(peer, ctx, ttl, names)
			for _, value := range values {
				if value.IsString() {
					got++
				}
			}
			return got
		},
	}

	times := map[string][]time.Duration{}
	for round := 0; b.Loop(); round++ {
		for way, read := range ways {
			keys, names, pipe := make([]string, batch), make([]string, batch), admin.Pipeline()
			for i := range keys {
				keys[i] = fmt.Sprintf("%20s:%08d:%03d", way, round, i)
				names[i], err = c.ServerKey(keys[i])
				require.NoError(b, err)
				pipe.Set(ctx, names[i], strings.Repeat("v", valueSize), ttl)
			}
			_, err := pipe.Exec(ctx)
			require.NoError(b, err)
			time.Sleep(time.Millisecond) // for the announcements of those writes

			began := time.Now()
			got := read(keys, names)
			times[way] = append(times[way], time.Since(began))
			require.Equal(b, batch, got, way)
		}
	}
	b.ReportMetric(0, "ns/op")
	for way, taken := range times {
		slices.Sort(taken)
		b.ReportMetric(float64(taken[len(taken)/2].Microseconds()), way+"-µs")
	}
}

// BenchmarkLargeTag reports the longest that any script holds the server while
// the last keys of a tag of a million are written and read, and the tag is deleted.
func BenchmarkLargeTag(b *testing.B) {
	const (
		keys   = 1_000_000
		direct = keys - 10_000
		// Writing all of the keys through the cache would take minutes.
		populate = `for i = ARGV[1], ARGV[1] + 9999 do
			redis.call('HSET', 'ember:{bench:0}' .. i, 'v', ARGV[2], '#tag', '')
			redis.call('ZADD', 'ember-tag:{bench:0}tag', 'inf', 'ember:{bench:0}' .. i)
		end return 0`
	)
	ctx, s := b.Context(), redistest.Start(b, "--slowlog-log-slower-than", "200", "--slowlog-max-len", "1000000")
	admin, value := s.Client(b), strings.Repeat("v", 50)
	var longest, deleting time.Duration
	for b.Loop() {
		for first := 0; first < direct; first += 10_000 {
			require.NoError(b, admin.Eval(ctx, populate, nil, first, value).Err())
		}
		require.NoError(b, admin.Do(ctx, "slowlog", "reset").Err())
		c := openCache(b, s)
		for i := direct; i < keys; i++ {
			require.NoError(b, c.Set(ctx, fmt.Sprint(i), value, nearcache.Tags("tag")))
			_, _, err := c.Get(ctx, fmt.Sprint(i))
			require.NoError(b, err)
		}

		began := time.Now()
		deleted, err := c.DeleteTag(ctx, "tag")
		deleting = time.Since(began)
		require.NoError(b, err)
		require.Equal(b, keys, deleted)

		slow, err := admin.SlowLogGet(ctx, -1).Result()
		require.NoError(b, err)
		for _, command := range slow {
			longest = max(longest, command.Duration)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(longest.Seconds()*1000, "longest-script-ms")
	b.ReportMetric(deleting.Seconds(), "DeleteTag-s")
}
