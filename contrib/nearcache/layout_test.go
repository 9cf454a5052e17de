//go:build unix

package nearcache_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// agree checks that two clients of the same servers use the same keys, in one partition or in many.
func agree(t *testing.T, first, second redis.UniversalClient, split bool) {
	a, b := create(t, first, textConfig{}), open(t, second, textConfig{})
	scopes := map[string]bool{}
	for _, key := range numbered(10) {
		assert.True(t, must(a.Add(t.Context(), key, "v")))
		assert.False(t, must(b.Add(t.Context(), key, "v")))
		scopes[strings.TrimSuffix(must(a.ServerKey(key)), key)] = true
	}
	assert.Equal(t, split, len(scopes) > 1)
	holds(t, b, "0", "v")
	assert.True(t, must(a.Delete(t.Context(), "0")))
	sees(t, b, "0", absent)
}

func clusterClient(t *testing.T, options redis.ClusterOptions) *redis.ClusterClient {
	client := redis.NewClusterClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestSentinelClientsAgreeWhetherOrNotTheyRoute(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t, redistest.Start(t))
	agree(t, sentinel.Client(t, false), sentinel.Client(t, true), false)
}

func TestClientsOfAClusterOfOneAgree(t *testing.T) {
	t.Parallel()
	node := redistest.StartClusterOfOne(t)
	agree(t, node.Client(t), clusterClient(t, redis.ClusterOptions{Addrs: []string{node.Addr}}), true)
}

func TestSingleServersInASlotMapCountAsACluster(t *testing.T) {
	t.Parallel()
	slots := []redis.ClusterSlot{
		{Start: 0, End: 8191, Nodes: []redis.ClusterNode{{Addr: redistest.Start(t).Addr}}},
		{Start: 8192, End: 16383, Nodes: []redis.ClusterNode{{Addr: redistest.Start(t).Addr}}},
	}
	options := redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slots, nil }}
	agree(t, clusterClient(t, options), clusterClient(t, options), true)
}

func TestAFrozenNodeCostsABatchOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	ctx, healthy, frozen := t.Context(), redistest.Start(t), redistest.Start(t)
	client := clusterClient(t, redis.ClusterOptions{ReadTimeout: -1, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{
			{Start: 0, End: 8191, Nodes: []redis.ClusterNode{{Addr: healthy.Addr}}},
			{Start: 8192, End: 16383, Nodes: []redis.ClusterNode{{Addr: frozen.Addr}}},
		}, nil
	}})
	keys := numbered(20)
	must(open(t, client, textConfig{}).GetOrLoadMany(ctx, keys, loadedMany("v")))
	reachable := len(healthy.Client(t).Keys(ctx, "ember:*").Val())
	require.NotZero(t, reachable)

	c := open(t, client, textConfig{Timeout: 300 * time.Millisecond, MaxStaleness: staleness})
	frozen.Pause(t)
	eventually(t, func(t *assert.CollectT) {
		values, err := c.GetMany(ctx, keys)
		assert.ErrorIs(t, err, nearcache.ErrUnavailable)
		assert.Len(t, values, reachable)
	})
}
