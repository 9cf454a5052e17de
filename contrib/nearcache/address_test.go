//go:build unix

package nearcache_test

import (
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// unhurried leaves it to the calls to notice a new server.
var unhurried = textConfig{MaxStaleness: time.Hour}

// openConnections leaves the client with idle connections to wherever its name leads now.
func openConnections(t *testing.T, client *redis.Client, count int) {
	for range count {
		conn := client.Conn()
		defer conn.Close()
		require.NoError(t, conn.Ping(t.Context()).Err())
	}
}

func TestOldConnectionsAnswerNoCallOnceTheNameHasMoved(t *testing.T) {
	t.Parallel()
	ctx, old, successor := t.Context(), redistest.Start(t), redistest.Start(t)
	var n network
	client := n.client(t, old)
	openConnections(t, client, 8)
	require.NoError(t, steady(t, old.Client(t)).Set(ctx, "k", "old"))

	n.target.Store(&successor.Addr)
	c := open(t, client, unhurried)
	assert.Equal(t, absent, get(c, "k"))
	var writers sync.WaitGroup
	for _, key := range numbered(8) {
		writers.Go(func() { assert.NoError(t, c.Set(ctx, key, "new")) })
	}
	writers.Wait()
	assert.Len(t, successor.Client(t).Keys(ctx, "ember:*").Val(), 8)
	assert.Len(t, old.Client(t).Keys(ctx, "ember:*").Val(), 1)
	assert.Zero(t, c.Stats().TrackingFailures)
}

func TestACallOnANewConnectionMovesTheTracking(t *testing.T) {
	t.Parallel()
	ctx, old, successor := t.Context(), redistest.Start(t), redistest.Start(t)
	var n network
	c := holding(t, n.client(t, old), unhurried)
	n.target.Store(&successor.Addr)
	n.cutData()

	require.NoError(t, c.Set(ctx, "session", "v"))
	assert.Equal(t, absent, get(c, "k"))
	holds(t, c, "session", "v")
	assert.True(t, must(steady(t, successor.Client(t)).Delete(ctx, "session")))
	sees(t, c, "session", absent)
}

func TestAProcessThatOnlyHitsNoticesThatTheNameHasMoved(t *testing.T) {
	t.Parallel()
	var n network
	c := holding(t, n.client(t, redistest.Start(t)), brisk)
	n.target.Store(&redistest.Start(t).Addr)
	sees(t, c, "k", absent)
}

func TestAServerThatTakesNoNewConnectionsIsStillTracked(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c, admin := holding(t, s.Client(t), textConfig{MaxStaleness: time.Hour, RedialInterval: 10 * time.Millisecond}), s.Client(t)
	require.NoError(t, admin.ConfigSet(t.Context(), "maxclients", "1").Err())
	eventually(t, func(collect *assert.CollectT) {
		assert.Regexp(collect, `rejected_connections:\d\d`, admin.Info(t.Context(), "stats").Val())
	})
	assert.Zero(t, c.Stats().TrackingFailures)
}

func TestADemotedPrimaryAnswersNoReadUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	c := holding(t, s.Client(t), brisk)
	s.Demote(t, redistest.Start(t))
	time.Sleep(staleness)
	_, _, err := c.Get(ctx, "k")
	assert.ErrorIs(t, err, nearcache.ErrUnavailable)
	assert.False(t, c.Stats().Tracking)
	assert.Equal(t, "v", must(c.GetOrLoad(ctx, "k", loaded("v"))))

	s.Promote(t)
	holds(t, c, "k", "old")
}

func TestAPrimaryAnswersReadsWithoutItsDiskButNotWithoutItsReplicas(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	c, admin := steady(t, s.Client(t)), s.Client(t)
	require.NoError(t, c.Set(ctx, "k", "v"))

	require.NoError(t, admin.ConfigSet(ctx, "min-replicas-to-write", "1").Err())
	assert.Contains(t, get(c, "k"), nearcache.ErrUnavailable.Error())
	require.NoError(t, admin.ConfigSet(ctx, "min-replicas-to-write", "0").Err())

	s.FailToSave(t)
	assert.ErrorContains(t, c.Set(ctx, "k", "new"), "MISCONF")
	assert.Equal(t, "v", get(c, "k"))
}
