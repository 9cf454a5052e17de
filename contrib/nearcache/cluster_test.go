//go:build unix

package nearcache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// keyOn returns a key that node has, and its slot.
func keyOn(t *testing.T, c *textCache, node *redistest.Node) (key string, slot int) {
	for i := 0; ; i++ {
		key = fmt.Sprint("placed", i)
		name := must(c.ServerKey(key))
		if _, moved := redis.IsMovedError(node.Admin.Exists(t.Context(), name).Err()); !moved {
			return key, int(must(node.Admin.ClusterKeySlot(t.Context(), name).Result()))
		}
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), redistest.StartCluster(t)
	// Reading from replicas is on, to show that the cache does not.
	newClient := func() redis.UniversalClient { return cluster.Client(t, redis.ClusterOptions{ReadOnly: true}) }
	writer, reader := steady(t, newClient()), steady(t, newClient())

	t.Run("DeleteTag spans the nodes", func(t *testing.T) {
		const keys = 100
		for i := range keys {
			require.NoError(t, writer.Set(ctx, fmt.Sprintf("{%d}", i), "v", nearcache.Tags("tag")))
		}
		for _, node := range cluster.Primaries {
			assert.NotEmpty(t, node.Admin.Keys(ctx, "ember:*").Val())
			key, _ := keyOn(t, writer, node)
			require.NoError(t, writer.Set(ctx, key, "v", nearcache.Tags("tag")))
			holds(t, reader, key, "v")
		}
		finish := startLoad(t, reader, "loading")

		assert.Equal(t, keys+len(cluster.Primaries), must(writer.DeleteTag(ctx, "tag")))
		finish()
		for _, node := range cluster.Primaries {
			assert.Empty(t, node.Admin.Keys(ctx, "ember:*").Val())
			key, _ := keyOn(t, writer, node)
			sees(t, reader, key, absent)
		}
	})

	t.Run("batches span the nodes", func(t *testing.T) {
		keys := numbered(200)
		want := must(writer.GetOrLoadMany(ctx, keys, loadedMany("v"), nearcache.Tags("batch")))
		assert.Len(t, want, len(keys))
		assert.Equal(t, want, must(reader.GetMany(ctx, keys)))
		holds(t, reader, "199", "v")
		assert.Equal(t, len(keys), must(writer.DeleteTag(ctx, "batch")))
	})

	t.Run("the documented permissions are enough", func(t *testing.T) {
		rule := strings.Fields("on >secret " + permissions + " +cluster|slots +cluster|shards +command +readonly")
		for _, node := range append([]*redistest.Node{cluster.Replica}, cluster.Primaries...) {
			require.NoError(t, node.Admin.ACLSetUser(ctx, "app", rule...).Err())
		}
		client := cluster.Client(t, redis.ClusterOptions{Username: "app", Password: "secret"})
		for call, err := range everyCall(ctx, open(t, client, nearcache.Config[string, int]{Namespace: "limited"})) {
			assert.NoError(t, err, call)
		}
	})

	// From here on slots move, which only heartbeats follow.
	writer, reader = open(t, newClient(), brisk), open(t, newClient(), brisk)

	t.Run("calls wait for a moving slot", func(t *testing.T) {
		from, to := cluster.Primaries[1], cluster.Primaries[2]
		key, slot := keyOn(t, writer, from)
		require.NoError(t, writer.Set(ctx, key, "old", nearcache.Tags("tag")))
		holds(t, reader, key, "old")

		var replaced <-chan bool
		cluster.MoveSlot(t, slot, from, to, func() {
			replaced = async(func() bool { return must(writer.Replace(ctx, key, "new")) })
			time.Sleep(staleness)
			assert.Empty(t, replaced)
		})
		assert.True(t, <-replaced)
		holds(t, reader, key, "new")
		assert.Equal(t, 1, must(writer.DeleteTag(ctx, "tag")))
		sees(t, reader, key, absent)
	})

	t.Run("three processes agree", func(t *testing.T) {
		w := newWorkload(t, brisk, func() redis.UniversalClient { return cluster.Client(t, redis.ClusterOptions{}) })
		w.lossless = true
		w.through(t, func() {
			from, to := cluster.Primaries[2], cluster.Primaries[1]
			for range 3 {
				_, slot := keyOn(t, writer, from)
				cluster.MoveSlot(t, slot, from, to, nil)
			}
		})
		w.through(t, func() { cluster.Promote(t) })
	})

	t.Run("a primary dies", func(t *testing.T) {
		old := cluster.Primaries[0]
		eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, cluster.Replica.Admin.Info(ctx, "replication").Val(), "master_link_status:up")
		})
		lost, _ := keyOn(t, writer, old)
		kept, _ := keyOn(t, writer, cluster.Primaries[1])
		for _, key := range []string{lost, kept} {
			require.NoError(t, writer.Set(ctx, key, "old"))
			holds(t, reader, key, "old")
		}

		old.Kill()
		cluster.Promote(t, "takeover")
		eventually(t, func(t *assert.CollectT) { assert.NoError(t, writer.Set(ctx, lost, "new")) })
		time.Sleep(staleness)
		assert.NotEqual(t, "old", get(reader, lost))
		holds(t, reader, lost, "new")
		holds(t, reader, kept, "old")
	})
}

func TestLoadersWorkBeforeAClusterIsFound(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	s.Pause(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.Addr}})
	defer client.Close()
	c := create(t, client, brisk)
	eventually(t, func(collect *assert.CollectT) {
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		assert.NoError(collect, errorOf(c.GetOrLoad(brief, "k", loaded("v"))))
	})
}
