//go:build unix

package redistest

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const slots = 16384

// A Node is a member of a Cluster.
type Node struct {
	*Server
	ID      string
	Admin   *redis.Client
	busPort string
}

// A Cluster has three primaries, and a replica of the first.
type Cluster struct {
	Primaries []*Node
	Replica   *Node
}

// StartCluster runs a cluster until the test ends.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	ctx := t.Context()
	nodes := make([]*Node, 4)
	for i := range nodes {
		n := startNode(t)
		require.NoError(t, n.Admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		nodes[i] = n
	}
	c := &Cluster{Primaries: nodes[:3], Replica: nodes[3]}
	for i, n := range c.Primaries {
		require.NoError(t, n.Admin.ClusterAddSlotsRange(ctx, i*slots/3, (i+1)*slots/3-1).Err())
	}
	for i, n := range nodes {
		for _, other := range nodes[:i] {
			require.NoError(t, n.Admin.Do(ctx, "cluster", "meet", host, other.port(), other.busPort).Err())
		}
	}

	settle(t, func(t *assert.CollectT) { assert.NoError(t, c.Replica.Admin.ClusterReplicate(ctx, nodes[0].ID).Err()) })
	settle(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
		for _, n := range nodes {
			assert.Contains(t, n.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok")
			assert.Equal(t, 1, strings.Count(n.Admin.ClusterNodes(ctx).Val(), "slave"))
		}
	})
	return c
}

// StartClusterOfOne runs a node that has every slot until the test ends.
func StartClusterOfOne(t testing.TB) *Node {
	t.Helper()
	ctx, n := t.Context(), startNode(t)
	require.NoError(t, n.Admin.ClusterAddSlotsRange(ctx, 0, slots-1).Err())
	settle(t, func(t *assert.CollectT) { assert.Contains(t, n.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok") })
	return n
}

func startNode(t testing.TB) *Node {
	t.Helper()
	bus, err := claimPort()
	require.NoError(t, err)
	t.Cleanup(bus.release)
	n := &Node{busPort: bus.port}
	// The timeout is long so that no node is taken for dead on a busy machine. Tests ask for their failovers.
	n.Server = Start(t, "--cluster-enabled", "yes", "--cluster-port", n.busPort, "--cluster-node-timeout", "20000",
		"--repl-diskless-sync-delay", "0", "--cluster-replica-validity-factor", "0", "--cluster-announce-ip", host)
	n.Admin = n.Client(t)
	n.ID, err = n.Admin.ClusterMyID(t.Context()).Result()
	require.NoError(t, err)
	return n
}

func settle(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, 30*time.Second, 20*time.Millisecond)
}

// Client returns a cluster client, which is closed when the test ends.
func (c *Cluster) Client(t testing.TB, options redis.ClusterOptions) *redis.ClusterClient {
	for _, n := range c.Primaries {
		options.Addrs = append(options.Addrs, n.Addr)
	}
	client := redis.NewClusterClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

// MoveSlot reshards a slot key by key. It calls midway once the first key has moved.
func (c *Cluster) MoveSlot(t testing.TB, slot int, from, to *Node, midway func()) {
	t.Helper()
	ctx := t.Context()
	require.NoError(t, to.Admin.Do(ctx, "cluster", "setslot", slot, "importing", from.ID).Err())
	require.NoError(t, from.Admin.Do(ctx, "cluster", "setslot", slot, "migrating", to.ID).Err())
	for {
		keys, err := from.Admin.ClusterGetKeysInSlot(ctx, slot, 1).Result()
		require.NoError(t, err)
		if len(keys) == 0 {
			break
		}
		require.NoError(t, from.Admin.Migrate(ctx, host, to.port(), keys[0], 0, 5*time.Second).Err())
		if midway != nil {
			midway()
			midway = nil
		}
	}
	for _, n := range append([]*Node{to, from}, c.Primaries...) {
		require.NoError(t, n.Admin.Do(ctx, "cluster", "setslot", slot, "node", to.ID).Err())
	}
}

// Promote makes the replica take the place of the first primary, with CLUSTER FAILOVER and its options.
func (c *Cluster) Promote(t testing.TB, options ...any) {
	t.Helper()
	ctx := t.Context()
	require.NoError(t, c.Replica.Admin.Do(ctx, append([]any{"cluster", "failover"}, options...)...).Err())
	c.Primaries[0], c.Replica = c.Replica, c.Primaries[0]
	settle(t, func(t *assert.CollectT) {
		for _, n := range c.Primaries {
			assert.Regexp(t, c.Primaries[0].ID+` \S+ (myself,)?master`, n.Admin.ClusterNodes(ctx).Val())
		}
	})
}
