//go:build unix

package nearcache_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

func TestALocalHitDoesNotAllocate(t *testing.T) {
	ctx, s := t.Context(), redistest.Start(t)
	c := steady(t, s.Client(t))
	require.NoError(t, c.Set(ctx, "k", "v"))
	drained(t, c, s.Client(t))
	holds(t, c, "k", "v")
	load := loaded("other")
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		get(c, "k")
		must(c.GetOrLoad(ctx, "k", load, nearcache.TTL(time.Hour)))
	}))
}

func TestACopyDoesNotOutliveTheServersTTL(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second // the first read must reach the server in this time
	s := redistest.Start(t)
	var n network
	c := steady(t, n.client(t, s))
	n.silent.Store(true)
	require.NoError(t, c.Set(t.Context(), "k", "v", nearcache.TTL(ttl)))
	expired := time.After(ttl + 2*time.Millisecond)

	// The time that the reply spends on its way must not be added to the copy's life.
	reply := newGate()
	n.heldReply.Store(reply)
	time.AfterFunc(ttl/2, reply.open)
	require.Equal(t, "v", get(c, "k"))
	require.Equal(t, 1, c.Stats().Entries)
	<-expired
	assert.Equal(t, absent, get(c, "k"))
	assert.Zero(t, c.Stats().Entries)
}

func TestAReplyThatRacedWithAChangeIsNotKept(t *testing.T) {
	forEach(t, allChanges, func(t *testing.T, ch change, s *redistest.Server) {
		var n network
		writer, reader, admin := steady(t, s.Client(t)), steady(t, n.client(t, s)), s.Client(t)
		require.NoError(t, writer.Set(t.Context(), "k", "old", nearcache.Tags("tag")))
		drained(t, reader, admin)

		reply := newGate()
		n.heldReply.Store(reply)
		early := async(func() string { return get(reader, "k") })
		<-reply.reached
		require.NoError(t, ch.apply(t.Context(), writer, admin))
		drained(t, reader, admin)
		assert.Equal(t, ch.want, get(reader, "k"), "a later caller does not wait for the old reply")
		reply.open()
		assert.Equal(t, "old", <-early)
		assert.Equal(t, ch.want, get(reader, "k"))
	})
}

func TestCallersShareOneReadAndOutliveItsStarter(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var n network
	c := steady(t, n.client(t, s))
	require.NoError(t, c.Set(t.Context(), "k", "v"))
	drained(t, c, s.Client(t))

	reply := newGate()
	defer reply.open()
	n.heldReply.Store(reply)
	ctx, cancel := context.WithCancel(t.Context())
	first := async(func() string { return describe(c.Get(ctx, "k")) })
	<-reply.reached
	second := async(func() string { return get(c, "k") })
	assert.Never(t, func() bool { return len(second) > 0 }, 100*time.Millisecond, 10*time.Millisecond)
	cancel()
	assert.Equal(t, context.Canceled.Error(), <-first)
	assert.Equal(t, "v", <-second)
}

func TestGetManyTakesOneRoundTripAndMakesCopies(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	var n network
	keys, writer := numbered(100), steady(t, s.Client(t))
	want := must(writer.GetOrLoadMany(ctx, keys[:50], loadedMany("plain")))
	maps.Copy(want, must(writer.GetOrLoadMany(ctx, keys[50:], loadedMany("tagged"), nearcache.Tags("tag"))))
	require.NoError(t, s.Client(t).LPush(ctx, must(writer.ServerKey("list")), "not a value").Err())

	c := steady(t, n.client(t, s))
	n.silent.Store(true)
	trips := n.scriptTrips.Load()
	assert.Equal(t, want, must(c.GetMany(ctx, slices.Concat(keys, []string{"0", "absent", "list"}))))
	assert.Equal(t, want, must(c.GetMany(ctx, keys)))
	assert.Empty(t, must(c.GetMany(ctx, nil)))
	assert.Equal(t, trips+1, n.scriptTrips.Load())
	assert.EqualValues(t, 102, c.Stats().ServerReads)

	must(c.DeleteTag(ctx, "tag"))
	assert.Len(t, must(c.GetMany(ctx, keys)), 50)
}

func TestNoLocalOptionKeepsAChangeFromBeingSeen(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	c := open(t, client, textConfig{MaxStaleness: time.Hour, LocalOptions: []ember.Option{
		ember.WithStats(), ember.WithNegativeTTL(time.Hour), ember.WithRefreshAfter(time.Nanosecond),
		ember.WithMaxStale(time.Hour), ember.WithRetryDelay(time.Hour), ember.WithMaxLoads(1),
		ember.WithPassiveExpiry(true), ember.WithPolicy(ember.NoEviction), ember.WithMaxEntries(1),
	}})
	assert.Equal(t, absent, get(c, "k"))
	for _, value := range []string{"old", "new"} {
		require.NoError(t, client.Set(ctx, must(c.ServerKey("k")), value, 0).Err())
		holds(t, c, "k", value)
	}
	require.NoError(t, c.Set(ctx, "no room", "v"))
	assert.Equal(t, "v", get(c, "no room"))
	assert.Positive(t, c.Stats().LocalHits)
	assert.EqualValues(t, 64<<20, c.Stats().MaxMemory)

	larger := create(t, client, textConfig{LocalOptions: []ember.Option{ember.WithMaxMemory(1 << 30)}})
	assert.EqualValues(t, 1<<30, larger.Stats().MaxMemory)
}

func TestLocalCopiesCanUseAllOfABudget(t *testing.T) {
	t.Parallel()
	const size, values = 128 << 20, 90 // MiB: more than the default limit
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	budget := must(ember.NewBudget(size))
	c := open(t, client, textConfig{MaxStaleness: time.Hour, LocalOptions: []ember.Option{ember.WithBudget(budget)}})
	value := strings.Repeat("v", 1<<20)
	for i := range values {
		key := strconv.Itoa(i)
		require.NoError(t, client.Set(ctx, must(c.ServerKey(key)), value, 0).Err())
		drained(t, c, client)
		require.Len(t, get(c, key), len(value))
	}
	assert.Greater(t, c.Stats().UsedBytes, int64(64<<20))
	assert.LessOrEqual(t, c.Stats().MaxMemory, int64(size))
}

func TestLocalCopiesKeepToMaxMemory(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	c := open(t, client, textConfig{MaxMemory: limit, MaxStaleness: time.Hour})
	for i, size := range []int{limit / 4, limit / 4, limit / 4, limit / 4, limit / 4, 2 * limit} {
		key, value := strconv.Itoa(i), strings.Repeat("v", size)
		require.NoError(t, c.Set(ctx, key, value))
		drained(t, c, client)
		assert.True(t, value == get(c, key), "a value too large to keep is still returned")
		assert.LessOrEqual(t, c.Stats().UsedBytes, int64(limit))
		assert.Positive(t, c.Stats().Entries)
	}
}

type guarded struct {
	sync.Mutex
	Words []string
}

type guardedCodec struct{}

func (guardedCodec) Append(dst []byte, g *guarded) ([]byte, error) {
	return append(dst, strings.Join(g.Words, " ")...), nil
}

func (guardedCodec) Decode(data []byte) (*guarded, error) {
	return &guarded{Words: strings.Fields(string(data))}, nil
}

func TestOwnCodecAndSizer(t *testing.T) {
	t.Parallel()
	type key struct {
		Tenant string
		ID     int
	}
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	config := nearcache.Config[key, *guarded]{Codec: guardedCodec{}, Sizer: func(key, *guarded) int64 { return 1 << 20 }}
	writer, reader := open(t, client, config), open(t, client, config)
	for _, word := range []string{"old", "new"} {
		require.NoError(t, writer.Set(ctx, key{"t", 1}, &guarded{Words: []string{word}}))
		eventually(t, func(t *assert.CollectT) {
			got, _, err := reader.Get(ctx, key{"t", 1})
			require.NoError(t, err)
			assert.Equal(t, []string{word}, got.Words)
			assert.Greater(t, reader.Stats().UsedBytes, int64(1<<20))
		})
	}
}

// lateContext is past its deadline but has not ended yet, as every context with one is for a moment.
type lateContext struct{ context.Context }

func (lateContext) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

func TestACallersDeadlineIsNotTakenForAFailureOfTheServer(t *testing.T) {
	t.Parallel()
	c := steady(t, dial(t, redis.Options{Addr: redistest.Start(t).Addr, ContextTimeoutEnabled: true, MaxRetries: -1}))
	_, _, err := c.Get(lateContext{t.Context()}, "k")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, nearcache.ErrUnavailable, "callers that share the read would get this too")
	assert.Zero(t, c.Stats().ServerFailures)
}

func TestLocalOptionsThatNeedALimitGetTheDefault(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	for name, option := range map[string]ember.Option{
		"WithMinMemory":    ember.WithMinMemory(1 << 20),
		"WithMaxEntrySize": ember.WithMaxEntrySize(1 << 20),
		"WithForecast":     ember.WithForecast(),
	} {
		t.Run(name, func(t *testing.T) {
			c := create(t, client, textConfig{LocalOptions: []ember.Option{option}})
			assert.EqualValues(t, 64<<20, c.Stats().MaxMemory)
		})
	}
}
