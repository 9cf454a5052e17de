package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A pair is a Redis and a cache that have had the same commands.
type pair struct {
	redis   server
	cache   *cache
	history transcript
}

// A transcript prints as its last commands.
type transcript [][]any

func (h transcript) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "after %d commands, ending with:\n", len(h))
	for _, args := range h[max(len(h)-20, 0):] {
		fmt.Fprintln(&text, args...)
	}
	return text.String()
}

// A storage says where a cache keeps its entries.
type storage string

const (
	onHeap  storage = "heap"
	offHeap storage = "offheap"
)

func onAndOffTheHeap(t *testing.T, test func(*testing.T, storage)) {
	t.Helper()
	for _, where := range []storage{onHeap, offHeap} {
		t.Run(string(where), func(t *testing.T) {
			t.Parallel()
			test(t, where)
		})
	}
}

func newPair(t *testing.T, where storage, opts ...ember.Option) *pair {
	t.Helper()
	if where == offHeap {
		opts = append(opts, ember.WithOffHeap())
	}
	p := &pair{redis: startServer(t)}
	var err error
	p.cache, err = ember.New[string, int64](append(opts, ember.WithStats())...)
	require.NoError(t, err)
	t.Cleanup(func() { p.cache.Close() })
	return p
}

// both returns each side's reply.
func (p *pair) both(t *testing.T, cmd command) (fromRedis, fromEmber reply) {
	t.Helper()
	p.history = append(p.history, cmd.args)
	return p.redis.do(t, cmd.args...), cmd.call(p.cache)
}

// same requires one reply from both sides, and returns it.
func (p *pair) same(t *testing.T, cmd command) reply {
	t.Helper()
	want, got := p.both(t, cmd)
	require.Equal(t, want, got, "%v", p.history)
	return got
}

func (p *pair) configure(t *testing.T, setting string, value any, opt ember.Option) {
	t.Helper()
	p.same(t, command{[]any{"CONFIG", "SET", setting, value}, func(c *cache) reply { return status(true, c.Configure(opt)) }})
}

// setPolicy reports false if the server is too old for the policy.
func (p *pair) setPolicy(t *testing.T, policy ember.Policy) bool {
	t.Helper()
	err := p.redis.client.ConfigSet(t.Context(), "maxmemory-policy", policy.String()).Err()
	if (policy == ember.AllKeysLRM || policy == ember.VolatileLRM) && redis.HasErrorPrefix(err, "CONFIG SET failed") {
		return false
	}
	require.NoError(t, err)
	require.NoError(t, p.cache.Configure(ember.WithPolicy(policy)))
	return true
}

// scanCache returns how often a whole Scan meets each key.
func scanCache(c *cache, count int) map[string]int {
	seen := map[string]int{}
	for cursor := uint64(0); ; {
		var keys []string
		keys, cursor = c.Scan(cursor, count)
		for _, key := range keys {
			seen[key]++
		}
		if cursor == 0 {
			return seen
		}
	}
}

// sameKeys compares whole scans. Afterwards neither side holds an expired key.
func (p *pair) sameKeys(t *testing.T, count int) {
	t.Helper()
	require.Equal(t, p.redis.scan(t, count), scanCache(p.cache, count), "%v", p.history)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func keyName(group string, i int) string { return group + ":" + strconv.Itoa(i) }
