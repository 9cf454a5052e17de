//go:build unix

package nearcache_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/constraints"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// A change is one way to alter "k", which holds "old" or is being loaded, under the tag "tag".
type change struct {
	name  string
	apply func(ctx context.Context, c *textCache, admin *redis.Client) error
	want  string
}

func errorOf[T any](_ T, err error) error { return err }

var ownChanges = []change{
	{"Set", func(ctx context.Context, c *textCache, _ *redis.Client) error { return c.Set(ctx, "k", "new") }, "new"},
	{"Delete", func(ctx context.Context, c *textCache, _ *redis.Client) error { return errorOf(c.Delete(ctx, "k")) }, absent},
	{"DeleteTag", func(ctx context.Context, c *textCache, _ *redis.Client) error {
		return errorOf(c.DeleteTag(ctx, "tag"))
	}, absent},
	{"Expire now", func(ctx context.Context, c *textCache, _ *redis.Client) error { return errorOf(c.Expire(ctx, "k", 0)) }, absent},
	{"Take", func(ctx context.Context, c *textCache, _ *redis.Client) error {
		_, _, err := c.Take(ctx, "k")
		return err
	}, absent},
}

var allChanges = append([]change{
	{"SET", func(ctx context.Context, c *textCache, admin *redis.Client) error {
		return admin.Set(ctx, must(c.ServerKey("k")), "new", 0).Err()
	}, "new"},
	{"DEL", func(ctx context.Context, c *textCache, admin *redis.Client) error {
		return admin.Del(ctx, must(c.ServerKey("k"))).Err()
	}, absent},
	{"FLUSHALL", func(ctx context.Context, _ *textCache, admin *redis.Client) error { return admin.FlushAll(ctx).Err() }, absent},
}, ownChanges...)

func forEach(t *testing.T, changes []change, test func(*testing.T, change, *redistest.Server)) {
	t.Parallel()
	for _, ch := range changes {
		t.Run(ch.name, func(t *testing.T) { test(t, ch, redistest.Start(t)) })
	}
}

func TestAChangeByAnyClientReachesOtherCopies(t *testing.T) {
	forEach(t, allChanges, func(t *testing.T, ch change, s *redistest.Server) {
		writer, reader := steady(t, s.Client(t)), steady(t, s.Client(t))
		require.NoError(t, writer.Set(t.Context(), "k", "old", nearcache.Tags("tag")))
		holds(t, reader, "k", "old")
		require.NoError(t, ch.apply(t.Context(), writer, s.Client(t)))
		sees(t, reader, "k", ch.want)
	})
}

func TestOwnWritesAreSeenWithoutAnAnnouncement(t *testing.T) {
	forEach(t, ownChanges, func(t *testing.T, ch change, s *redistest.Server) {
		var n network
		c := steady(t, n.client(t, s))
		n.silent.Store(true)
		require.NoError(t, c.Set(t.Context(), "k", "old", nearcache.Tags("tag")))
		holds(t, c, "k", "old")
		require.NoError(t, ch.apply(t.Context(), c, nil))
		assert.Equal(t, ch.want, get(c, "k"))
	})
}

func TestDeadlinesAndTagsOfWrites(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := open(t, admin, textConfig{TTL: time.Hour})
	hoursLeft := func() float64 { return admin.PTTL(ctx, must(c.ServerKey("k"))).Val().Hours() }

	assert.False(t, must(c.Replace(ctx, "k", "0")))
	assert.False(t, must(c.Expire(ctx, "k", time.Hour)))
	assert.False(t, must(c.Delete(ctx, "k")))
	assert.True(t, must(c.Add(ctx, "k", "1")))
	assert.False(t, must(c.Add(ctx, "k", "2")))
	assert.Equal(t, "1", get(c, "k"))
	assert.InDelta(t, 1, hoursLeft(), 0.1)

	require.NoError(t, c.Set(ctx, "k", "3", nearcache.TTL(2*time.Hour), nearcache.Tags("a")))
	assert.True(t, must(c.Replace(ctx, "k", "4")))
	assert.Equal(t, "4", get(c, "k"))
	assert.InDelta(t, 2, hoursLeft(), 0.1, "Replace keeps the deadline")
	assert.True(t, must(c.Expire(ctx, "k", 3*time.Hour)))
	assert.InDelta(t, 3, hoursLeft(), 0.1)
	assert.InDelta(t, 3, admin.PTTL(ctx, "ember-tag:{test:0}a").Val().Hours(), 0.1)
	assert.Equal(t, 1, must(c.DeleteTag(ctx, "a")), "Replace keeps the tags")

	require.NoError(t, c.Set(ctx, "k", "5", nearcache.Tags("a")))
	assert.True(t, must(c.Replace(ctx, "k", "6", nearcache.Tags("b"), nearcache.NoTTL())))
	assert.Negative(t, hoursLeft())
	assert.Zero(t, must(c.DeleteTag(ctx, "a")))
	require.NoError(t, c.Set(ctx, "k", ""))
	assert.Zero(t, must(c.DeleteTag(ctx, "b")), "Set gives fresh tags")
	assert.Empty(t, describe(c.Take(ctx, "k")), "an empty value is a value")

	// Redis 7.2.0 to 7.2.4 would write these round numbers with an exponent.
	const long = 1000 * time.Hour
	require.NoError(t, c.Set(ctx, "k", "", nearcache.TTL(long)))
	assert.InDelta(t, 1000, hoursLeft(), 0.1)
	assert.True(t, must(c.Delete(ctx, "k")))
	slow := open(t, admin, textConfig{Timeout: long, LoadTimeout: long})
	must(slow.GetOrLoad(ctx, "k", loaded(""), nearcache.TTL(long), nearcache.Tags("a")))
	assert.InDelta(t, 1000, hoursLeft(), 0.1)

	require.NoError(t, c.Set(ctx, "k", "7", nearcache.TTL(math.MaxInt64), nearcache.Tags("a")))
	holds(t, c, "k", "7")
	assert.True(t, must(c.Delete(ctx, "k")))
	require.NoError(t, c.Set(ctx, "k", "8", nearcache.TTL(time.Nanosecond)))
	sees(t, c, "k", absent)

	assert.ErrorIs(t, c.Set(ctx, "k", "", nearcache.TTL(0)), ember.ErrInvalidTTL)
}

func TestALostReplyDoesNotRepeatAWrite(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	var n network
	c, other := steady(t, n.client(t, s)), steady(t, s.Client(t))
	counters := open(t, n.client(t, s), nearcache.Config[string, int]{Namespace: "counters"})
	losing := func(write func()) {
		n.lostReplies.Store(2)
		write()
		assert.Zero(t, n.lostReplies.Load())
	}

	losing(func() { assert.True(t, must(c.Add(ctx, "token", "secret"))) })
	losing(func() { assert.Equal(t, "secret", describe(c.Take(ctx, "token"))) })
	losing(func() { assert.Equal(t, absent, describe(c.Take(ctx, "token"))) })
	losing(func() { assert.Equal(t, 5, must(nearcache.Incr(ctx, counters, "n", 5))) })
	losing(func() { assert.Equal(t, 6, must(nearcache.Incr(ctx, counters, "n", 1))) })

	// The token is taken between a Set and its repeat.
	reply := newGate()
	n.heldReply.Store(reply)
	losing(func() {
		set := async(func() error { return c.Set(ctx, "token", "secret") })
		<-reply.reached
		assert.Equal(t, "secret", describe(other.Take(ctx, "token")))
		reply.open()
		assert.NoError(t, <-set)
	})
	assert.Equal(t, absent, describe(other.Take(ctx, "token")))
}

func TestAnAbandonedWriteDoesNotOvertakeTheNextOnItsLane(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var n network
	c, admin := steady(t, n.client(t, s)), s.Client(t)
	request := newGate()
	n.heldRequest.Store(request)
	ctx, cancel := context.WithCancel(t.Context())
	first := async(func() error { return c.Set(ctx, "k", "first") })
	<-request.reached
	cancel()
	require.ErrorIs(t, <-first, context.Canceled)

	require.NoError(t, c.Set(t.Context(), "k", "second"))
	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())
	request.open()
	eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, admin.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:")
	})
	assert.Equal(t, "second", get(c, "k"))
}

func TestIncr(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	c := open(t, client, nearcache.Config[string, int]{})

	var adders sync.WaitGroup
	for range 8 {
		adders.Go(func() {
			for range 50 {
				assert.NoError(t, errorOf(nearcache.Incr(ctx, c, "n", 1, nearcache.TTL(time.Hour), nearcache.Tags("a"))))
			}
		})
	}
	adders.Wait()
	assert.Equal(t, 399, must(nearcache.Incr(ctx, c, "n", -1, nearcache.NoTTL(), nearcache.Tags("b"))))
	assert.Positive(t, client.PTTL(ctx, must(c.ServerKey("n"))).Val(), "options apply on creation only")
	assert.Equal(t, 1, must(c.DeleteTag(ctx, "a")))
	assert.LessOrEqual(t, len(client.Keys(ctx, "ember-receipt:*").Val()), 8, "receipts are reused")

	require.NoError(t, client.Set(ctx, must(c.ServerKey("text")), "x", 0).Err())
	_, err := nearcache.Incr(ctx, c, "text", 1)
	assert.ErrorIs(t, err, nearcache.ErrRefused)
	assert.ErrorContains(t, err, "not an integer")

	binary := open(t, client, nearcache.Config[string, int]{Codec: must(ember.DefaultCodec[int]())})
	assert.ErrorIs(t, errorOf(nearcache.Incr(ctx, binary, "n", 1)), nearcache.ErrCodec)

	reachesLimit[int8](t, client, math.MaxInt8-1, 1)
	reachesLimit[int8](t, client, math.MinInt8+1, -1)
	reachesLimit[uint32](t, client, math.MaxUint32-1, 1)
	reachesLimit[int64](t, client, math.MaxInt64-1, 1)
	reachesLimit[int64](t, client, math.MinInt64+1, -1)
	reachesLimit[uint64](t, client, math.MaxInt64-1, 1)
	wide := open(t, client, nearcache.Config[string, uint64]{})
	assert.ErrorIs(t, errorOf(nearcache.Incr(ctx, wide, "new", math.MaxUint64)), ember.ErrOverflow)
	require.NoError(t, wide.Set(ctx, "large", math.MaxInt64+1))
	assert.ErrorIs(t, errorOf(nearcache.Incr(ctx, wide, "large", 1)), ember.ErrOverflow)
}

func reachesLimit[V constraints.Integer](t *testing.T, client *redis.Client, start, step V) {
	ctx, c := t.Context(), open(t, client, nearcache.Config[string, V]{})
	for _, tags := range [][]string{nil, {"a"}} {
		require.NoError(t, c.Set(ctx, "n", start, nearcache.Tags(tags...)))
		assert.Equal(t, start+step, must(nearcache.Incr(ctx, c, "n", step)))
		assert.ErrorIs(t, errorOf(nearcache.Incr(ctx, c, "n", step)), ember.ErrOverflow, "%T", step)
		assert.Equal(t, start+step, must(nearcache.Incr(ctx, c, "n", 0)))
	}
}

func TestAFullServerRefusesGrowthAndAllowsTheRest(t *testing.T) {
	t.Parallel()
	ctx, admin := t.Context(), redistest.Start(t).Client(t)
	c := open(t, admin, brisk)
	for _, key := range []string{"a", "b"} {
		require.NoError(t, c.Set(ctx, key, "old", nearcache.Tags("tag")))
	}
	require.NoError(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())

	err := c.Set(ctx, "a", "new")
	assert.ErrorIs(t, err, nearcache.ErrRefused)
	assert.ErrorContains(t, err, "OOM")
	holds(t, c, "a", "old")
	assert.Equal(t, "v", must(c.GetOrLoad(ctx, "c", loaded("v"))))
	assert.Equal(t, "old", describe(c.Take(ctx, "a")))
	assert.Equal(t, 1, must(c.DeleteTag(ctx, "tag")))
}

func TestNamesWithAnyBytesDoNotCollide(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	names := []string{"a", "a:0}", "a:0}a", "a%3A0%7D", "{a}", "}", "a b", "a+b", "\x00\xff\r\n", "*", "v", "#", "claim"}
	keys := append([]string{"", strings.Repeat("k", 1<<16)}, names...)

	caches := make([]*textCache, len(names))
	for i, name := range names {
		caches[i] = open(t, client, textConfig{Namespace: name, MaxStaleness: time.Hour})
		for j, key := range keys {
			require.NoError(t, caches[i].Set(ctx, key, fmt.Sprint(i, j), nearcache.Tags(key)))
		}
	}
	for i, c := range caches {
		for j, key := range keys {
			assert.Equal(t, fmt.Sprint(i, j), get(c, key))
			assert.Equal(t, 1, must(c.DeleteTag(ctx, key)))
		}
	}

	c := caches[1]
	for _, key := range keys {
		require.NoError(t, c.Set(ctx, key, "old"))
		drained(t, c, client)
		holds(t, c, key, "old")
		require.NoError(t, client.Set(ctx, must(c.ServerKey(key)), "new", 0).Err())
		sees(t, c, key, "new")
	}
}
