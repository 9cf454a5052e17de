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

func openMember(t *testing.T, b *Budget, opts ...Option) *Cache[int, int] {
	c, err := New[int, int](append(opts, WithBudget(b))...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// beginWrite reserves bytes in c as a write does before it publishes, and returns a function that gives them back.
func beginWrite(t *testing.T, c *core, bytes int64) (end func()) {
	w := &write{op: c.begin()}
	require.True(t, c.askForRoom(c.sharing.member.Load(), w, bytes))
	require.Equal(t, bytes, w.op.credit.Bytes)
	return func() { c.finish(&w.op) }
}

func TestAWriteWaitsForRoomThatAnotherMembersWriteHasReserved(t *testing.T) {
	for _, policy := range []Policy{Adaptive, VolatileLRU} {
		for _, size := range []int64{1 << 20, 600 << 10} {
			b, err := NewBudget(1 << 20)
			require.NoError(t, err)
			busy, c := openMember(t, b, WithPolicy(policy)), openMember(t, b)
			end := beginWrite(t, &busy.core, 700<<10)
			require.NoError(t, b.Resize(size))
			time.AfterFunc(10*time.Millisecond, end)
			assert.NoError(t, c.Set(1, 1, Size(500<<10)), "%v in %d", policy, size)
		}
	}
}

func TestAWriteThatLosesItsRoomToCloseIsNotOutOfMemory(t *testing.T) {
	b, err := NewBudget(1 << 20)
	require.NoError(t, err)
	var c *Cache[int, int]
	c = openMember(t, b, WithSizer(func(int, int) int64 { c.Close(); return 900 << 10 }))
	full := openMember(t, b)
	require.NoError(t, full.Set(1, 1, Size(900<<10)))
	assert.ErrorIs(t, c.Set(1, 1), ErrClosed)
}

func TestOthersDoNotEvictForAWriteThatIsUnderWayWhenABudgetIsLowered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := NewBudget(1 << 20)
		require.NoError(t, err)
		busy, other := openMember(t, b), openMember(t, b)
		for key := range 200 {
			require.NoError(t, other.Set(key, 0, Size(1000)))
		}
		end := beginWrite(t, &busy.core, 700<<10)
		require.NoError(t, b.Resize(1<<19))
		time.Sleep(time.Second)
		assert.Greater(t, other.Len(), 100)
		end()
		time.Sleep(time.Second)
		assert.False(t, other.core.budget.Frozen())
	})
}

func TestADroppedMembersRoomIsFreeBeforeItsCleanupRuns(t *testing.T) {
	for _, policy := range []Policy{Adaptive, VolatileLRU} {
		b, err := NewBudget(1 << 20)
		require.NoError(t, err)
		dropped, err := New[int, int](WithBudget(b), WithPolicy(policy))
		require.NoError(t, err)
		require.NoError(t, dropped.Set(1, 1, Size(900<<10)))
		dropped.core.sharing.cleanup.Stop() // as if it waited behind the program's own
		ref := weak.Make(&dropped.core)
		require.Eventually(t, func() bool { runtime.GC(); return ref.Value() == nil }, time.Minute, time.Millisecond)
		assert.NoError(t, openMember(t, b).Set(1, 1, Size(500<<10)), policy)
	}
}
