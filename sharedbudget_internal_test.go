package ember

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWriterDoesNotRunTheListenerOfAMemberThatIsClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := NewBudget(1 << 20)
		require.NoError(t, err)
		release, reported := make(chan struct{}), 0
		closing, err := New[int, int](WithBudget(b), WithOnRemove(func(int, int, Cause) { <-release; reported++ }))
		require.NoError(t, err)
		require.NoError(t, closing.Set(1, 1, Size(900<<10)))
		writing, err := New[int, int](WithBudget(b))
		require.NoError(t, err)
		defer writing.Close()

		closing.core.markClosed()
		require.NoError(t, writing.Set(1, 1, Size(900<<10)))
		close(release)
		closing.Close()
		assert.Equal(t, 1, reported)
	})
}

func TestMiniaturesStaySmallWhenSmallEntriesExpireBesideLargeOnes(t *testing.T) {
	now := time.Now()
	c, err := New[int, int](WithForecast(), WithMaxMemory(1<<30), WithSeed(1), WithClock(func() time.Time { return now }))
	require.NoError(t, err)
	defer c.Close()
	c.core.ticker.Stop()
	for key := range 200 {
		require.NoError(t, c.Set(-key-1, 0, Size(4<<20)))
	}
	for key := range 25_000 {
		require.NoError(t, c.Set(key, 0, TTL(time.Second)))
		now = now.Add(time.Minute)
		c.Inspect(key) // it reaps the entry, as the expiry cycle would
	}
	for _, m := range c.core.sharing.miniatures {
		assert.Less(t, m.(hashCache).cache.Len(), 20_000)
	}
}

func TestAClosedCacheDoesNotHoldItsMembership(t *testing.T) {
	b, err := NewBudget(1 << 20)
	require.NoError(t, err)
	c, err := New[int, int](WithBudget(b))
	require.NoError(t, err)
	membership := weak.Make(c.core.sharing.member.Load())
	require.NoError(t, c.Close())
	runtime.GC()
	assert.Nil(t, membership.Value())
	runtime.KeepAlive(c)
}
