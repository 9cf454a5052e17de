//go:build unix

package nearcache_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	for field, config := range map[string]textConfig{
		"Namespace":      {},
		"TTL":            {Namespace: "n", TTL: -1},
		"MaxStaleness":   {Namespace: "n", MaxStaleness: time.Millisecond},
		"Timeout":        {Namespace: "n", Timeout: -1},
		"LoadTimeout":    {Namespace: "n", LoadTimeout: -1},
		"RedialInterval": {Namespace: "n", RedialInterval: -1},
		"LocalOptions":   {Namespace: "n", LocalOptions: []ember.Option{ember.WithOnRemove(func(string, string, ember.Cause) {})}},
		"MaxMemory":      {Namespace: "n", MaxMemory: -1},
	} {
		assert.ErrorContains(t, errorOf(nearcache.New(client, config)), "Config."+field)
	}
	assert.ErrorContains(t, errorOf(nearcache.New(client, nearcache.Config[string, func()]{Namespace: "n"})), "Config.Codec")
	assert.ErrorContains(t, errorOf(nearcache.New(client, nearcache.Config[chan int, int]{Namespace: "n"})), "Config.KeyCodec")
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil), new(redis.Ring)} {
		assert.ErrorContains(t, errorOf(nearcache.New(client, textConfig{Namespace: "n"})), "*redis.ClusterClient")
	}
}

func TestLocalCopiesCannotBeOffTheHeap(t *testing.T) {
	t.Parallel()
	config := textConfig{Namespace: "n", LocalOptions: []ember.Option{ember.WithOffHeap()}}
	_, err := nearcache.New(redistest.Start(t).Client(t), config)
	assert.Regexp(t, "Config.LocalOptions.*WithOffHeap.*must stay on the heap", err)
}

func TestCodecFailures(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	assert.ErrorIs(t, open(t, client, nearcache.Config[*int, int]{}).Set(ctx, new(1), 1), nearcache.ErrCodec)
	assert.ErrorIs(t, open(t, client, nearcache.Config[int, any]{}).Set(ctx, 1, t), nearcache.ErrCodec)

	c := open(t, client, nearcache.Config[string, int]{})
	require.NoError(t, client.Set(ctx, must(c.ServerKey("k")), "text", 0).Err())
	_, found, err := c.Get(ctx, "k")
	assert.False(t, found)
	assert.ErrorIs(t, err, nearcache.ErrCodec)
	assert.ErrorIs(t, errorOf(c.GetOrLoad(ctx, "k", loadSeven)), nearcache.ErrCodec)
}

func TestItWorksInFIPSOnlyMode(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^Example$")
	cmd.Env = append(os.Environ(), "GODEBUG=fips140=only")
	output, _ := cmd.CombinedOutput()
	assert.Contains(t, string(output), "--- PASS: Example")
}

func TestClose(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	c := open(t, client, nearcache.Config[string, int]{})
	racing := async(func() map[string]error { return everyCall(ctx, c) })
	require.NoError(t, c.Close())
	require.NoError(t, c.Close())
	<-racing

	for call, err := range everyCall(ctx, c) {
		assert.ErrorIs(t, err, ember.ErrClosed, call)
	}
	assert.ErrorIs(t, errorOf(c.GetOrLoad(ctx, "k", loadSeven)), ember.ErrClosed)
	assert.ErrorIs(t, c.Ready(ctx), ember.ErrClosed)
	eventually(t, func(t *assert.CollectT) {
		assert.Empty(t, must(client.PubSubChannels(ctx, "*").Result()), "the tracking connection is closed and the client open")
	})
}
