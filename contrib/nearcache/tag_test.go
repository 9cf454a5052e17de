//go:build unix

package nearcache_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

func TestTagSetsStayBounded(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := steady(t, admin)
	const set = "ember-tag:{test:0}tag"

	require.NoError(t, c.Set(ctx, "kept", "", nearcache.Tags("tag")))
	for i := range 300 {
		key := strconv.Itoa(i)
		require.NoError(t, c.Set(ctx, key, "", nearcache.Tags("tag")))
		require.NoError(t, admin.Del(ctx, must(c.ServerKey(key))).Err()) // as eviction or expiry would
	}
	assert.EqualValues(t, 2, admin.ZCard(ctx, set).Val())

	require.NoError(t, c.Set(ctx, "brief", "", nearcache.Tags("tag"), nearcache.TTL(50*time.Millisecond)))
	assert.True(t, must(c.Delete(ctx, "kept")))
	eventually(t, func(t *assert.CollectT) { assert.Zero(t, admin.Exists(ctx, set).Val()) })
}

func TestAnEvictedTagSetHidesNothingFromDeleteTag(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	writer, reader, admin := steady(t, s.Client(t)), steady(t, s.Client(t)), s.Client(t)
	require.NoError(t, writer.Set(ctx, "k", "v", nearcache.Tags("tag")))
	drained(t, reader, admin)
	holds(t, reader, "k", "v")

	require.EqualValues(t, 1, admin.Del(ctx, "ember-tag:{test:0}tag").Val())
	must(writer.DeleteTag(ctx, "tag"))
	assert.Equal(t, absent, get(writer, "k"))
	sees(t, reader, "k", absent)
}

// tagMany stores more keys under the tag "tag" than one slice frees.
func tagMany(t *testing.T, c *textCache) []string {
	keys := numbered(1000)
	must(c.GetOrLoadMany(t.Context(), keys, loadedMany("old"), nearcache.Tags("tag", "other")))
	return keys
}

// startDeleteTag returns once the first script of a DeleteTag has run. The others wait for the gate.
func startDeleteTag(ctx context.Context, c *textCache, n *network) (*gate, <-chan error) {
	first, rest := newGate(), newGate()
	n.heldReply.Store(first)
	result := async(func() error { return errorOf(c.DeleteTag(ctx, "tag")) })
	<-first.reached
	n.heldRequest.Store(rest)
	first.open()
	<-rest.reached
	return rest, result
}

func TestDeleteTagWorksInSlices(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := steady(t, admin)
	keys := tagMany(t, c)
	scripts := scriptRuns(t, admin)
	assert.Equal(t, len(keys), must(c.DeleteTag(ctx, "tag")))
	assert.GreaterOrEqual(t, scriptRuns(t, admin)-scripts, len(keys)/100)
	for _, pattern := range []string{"ember:*", "ember-tag:*", "ember-swe*"} {
		assert.Empty(t, admin.Keys(ctx, pattern).Val())
	}
}

func TestDeleteTagTakesEffectAtOnceAndSparesLaterWrites(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var n network
	c, other, admin := steady(t, n.client(t, s)), steady(t, s.Client(t)), s.Client(t)
	keys := tagMany(t, other)
	holds(t, c, "997", "old")
	holds(t, other, "997", "old")

	ctx, cancel := context.WithCancel(t.Context())
	rest, result := startDeleteTag(ctx, c, &n)
	assert.Empty(t, must(c.GetMany(ctx, keys)))
	sees(t, other, "997", absent)
	require.NoError(t, other.Set(ctx, "998", "new", nearcache.Tags("tag")))
	assert.True(t, must(other.Add(ctx, "999", "new")))

	cancel()
	err := <-result
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "are deleted")
	rest.open()
	ctx = t.Context()
	eventually(t, func(t *assert.CollectT) { assert.Empty(t, admin.Keys(ctx, "ember-swe*").Val()) })
	assert.Len(t, admin.Keys(ctx, "ember:*").Val(), 2)
	assert.Equal(t, map[string]string{"998": "new", "999": "new"}, must(c.GetMany(ctx, keys)))
}

func TestAnotherProcessFinishesAnAbandonedSweep(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	var n network
	c, admin := steady(t, n.client(t, s)), s.Client(t)
	tagMany(t, c)
	rest, _ := startDeleteTag(ctx, c, &n)
	defer rest.open()

	const backlog = "ember-sweeps:{test:0}"
	sweep := must(admin.ZRange(ctx, backlog, 0, -1).Result())[0]
	require.NoError(t, admin.ZIncrBy(ctx, backlog, -float64(time.Hour.Milliseconds()), sweep).Err())
	steady(t, admin)
	eventually(t, func(t *assert.CollectT) { assert.Empty(t, admin.Keys(ctx, "ember-swe*").Val()) })
	assert.Empty(t, admin.Keys(ctx, "ember:*").Val())
}

func TestCloseDuringASweep(t *testing.T) {
	t.Parallel()
	var n network
	c := steady(t, n.client(t, redistest.Start(t)))
	tagMany(t, c)
	rest, result := startDeleteTag(t.Context(), c, &n)
	defer rest.open()
	require.NoError(t, c.Close())
	err := <-result
	assert.ErrorIs(t, err, ember.ErrClosed)
	assert.NotErrorIs(t, err, context.Canceled, "the caller's context has not ended")
}
