//go:build unix

package nearcache_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	const ttl = time.Second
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
		writer, reader, admin := steady(t, s.Client(t)), open(t, n.client(t, s), textConfig{}), s.Client(t)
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
