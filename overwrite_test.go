package ember_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

type visitor struct{ Name string }

func visitorOf(nameBytes int) *visitor { return &visitor{strings.Repeat("n", nameBytes)} }

func TestPointerOfTheSameSizeIsReplacedWithoutAllocating(t *testing.T) {
	onHeapOnly(t)
	c := open[string, *visitor](t, ember.WithMaxMemory(1<<20), ember.WithTTL(time.Hour), ember.WithIdleTimeout(time.Minute))
	first, second := visitorOf(20), visitorOf(21)
	mustSet(t, c, "plain", first)
	mustSet(t, c, "tagged", first, ember.Tags("user"))
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_ = c.Set("plain", second)
		_, _ = c.Replace("tagged", second)
	}))
	requireValue(t, c, "plain", second)
	requireValue(t, c, "tagged", second)
	assert.Equal(t, 1, c.DeleteTag("user"))
}

// Whether or not a write is done in place, the key must end up as if it had been deleted first.
func TestSetOverAnEntryEqualsSetOfANewKey(t *testing.T) {
	long := ember.TTL(3 * time.Minute)
	type write struct {
		bytes int
		opts  []ember.SetOption
	}
	writes := map[string]write{
		"plain": {20, nil}, "a little longer": {21, nil}, "large": {900, nil},
		"a minute": {20, []ember.SetOption{ember.TTL(time.Minute)}}, "long": {20, []ember.SetOption{long}},
		"large and long":  {900, []ember.SetOption{long}},
		"idle":            {20, []ember.SetOption{ember.IdleTimeout(time.Minute)}},
		"idle and long":   {20, []ember.SetOption{long, ember.IdleTimeout(time.Minute)}},
		"idle for longer": {20, []ember.SetOption{long, ember.IdleTimeout(2 * time.Minute)}},
		"a date":          {20, []ember.SetOption{ember.ExpireAt(time.Date(2000, 1, 1, 0, 9, 0, 0, time.UTC))}},
		"tagged":          {20, []ember.SetOption{long, ember.Tags("t")}},
		"stated":          {20, []ember.SetOption{long, ember.Size(500)}},
	}
	t.Run("pointers", func(t *testing.T) {
		bubblePairs(t, writes, writes, func(t *testing.T, first, second write) {
			c := open[string, *visitor](t, ember.WithMaxMemory(1<<20), ember.WithHz(1))
			requireSetForgetsThePast(t, c, visitorOf(first.bytes), visitorOf(second.bytes), first.opts, second.opts)
		})
	})
	t.Run("off the heap", func(t *testing.T) {
		bubblePairs(t, writes, writes, func(t *testing.T, first, second write) {
			c := open[string, string](t, ember.WithOffHeap(), ember.WithHz(1))
			requireSetForgetsThePast(t, c, strings.Repeat("a", first.bytes), strings.Repeat("b", second.bytes), first.opts, second.opts)
		})
	})
}

func requireSetForgetsThePast[V any](t *testing.T, c *ember.Cache[string, V], old, value V, oldOpts, opts []ember.SetOption) {
	t.Helper()
	mustSet(t, c, "old", old, oldOpts...)
	elapse(time.Second)
	mustSet(t, c, "old", value, opts...)
	mustSet(t, c, "new", value, opts...)
	requireValue(t, c, "old", value)
	requireValue(t, c, "new", value)
	got, want := mustInspect(t, c, "old"), mustInspect(t, c, "new")
	require.Equal(t, []any{want.TTL, want.Size, want.Tags}, []any{got.TTL, got.Size, got.Tags})
	if want.TTL > 0 {
		elapse(want.TTL + 3*time.Second)
		require.Zero(t, c.Len(), "both are reclaimed without a read")
	}
}

func TestOverwriteHeedsALoweredEntrySize(t *testing.T) {
	c := open[string, *visitor](t, ember.WithMaxMemory(1<<20))
	mustSet(t, c, "k", visitorOf(900))
	require.NoError(t, c.Configure(ember.WithMaxEntrySize(500)))
	require.ErrorIs(t, c.Set("k", visitorOf(900)), ember.ErrTooLarge)
}

func TestSnapshotPairsEachValueWithItsOwnDeadline(t *testing.T) {
	c := open[string, int](t)
	mustSet(t, c, "k", 1, ember.TTL(time.Hour))
	var done atomic.Bool
	together(2, func(worker int) {
		if worker == 0 {
			for hours := 2; !done.Load() && hours < 1e6; hours++ {
				assert.NoError(t, c.Set("k", hours, ember.TTL(time.Duration(hours)*time.Hour)))
			}
			return
		}
		defer done.Store(true)
		restored := open[string, int](t)
		for range 300 {
			var file bytes.Buffer
			assert.NoError(t, c.Save(&file))
			restored.Clear()
			assert.NoError(t, restored.Restore(&file))
			hours, _ := restored.Get("k")
			info, _ := restored.Inspect("k")
			assert.InDelta(t, hours, info.TTL.Hours(), 0.1)
		}
	})
}

func TestOverwriteOffHeapAllocatesNothingAndKeepsValuesWhole(t *testing.T) {
	c := open[string, []byte](t, ember.WithOffHeap(), ember.WithMaxMemory(16<<20), ember.WithTTL(time.Hour))
	for _, size := range []int{0, 1, 60, 1000, 5000, 40_000} {
		for i, value := range [][]byte{bytes.Repeat([]byte{1}, size+1), bytes.Repeat([]byte{2}, size), nil, {}, bytes.Repeat([]byte{3}, size+2)} {
			mustSet(t, c, "k", value)
			requireValue(t, c, "k", value)
			assert.Zero(t, testing.AllocsPerRun(100, func() { _ = c.Set("k", value) }), "size %d, value %d", size, i)
			requireValue(t, c, "k", value)
		}
	}
}

func TestInspectShowsNoLongerTTLThanWasGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock handClock
		var c *intCache
		writes := 0
		c = open[string, int](t, ember.WithTTL(time.Minute), ember.WithPassiveExpiry(true), ember.WithClock(func() time.Time {
			now := clock.now()
			if writes > 0 { // time passes, and another caller writes, right after each of Inspect's readings
				left := writes - 1
				writes = 0
				clock.move(time.Second)
				mustSet(t, c, "k", 2)
				writes = left
			}
			return now
		}))
		mustSet(t, c, "k", 1)
		writes = 2
		assert.LessOrEqual(t, mustInspect(t, c, "k").TTL, time.Minute)
	})
}

// A hookedKey calls its function when it is measured.
type hookedKey struct{ measured *func() }

func (k hookedKey) CacheSize() int64 {
	if call := *k.measured; call != nil {
		*k.measured = nil
		call()
	}
	return 8
}

func TestMeasuringStoredEntriesKeepsARestartedIdleTimeout(t *testing.T) {
	onHeapOnly(t)
	var clock handClock
	c, key := open[hookedKey, int](t, ember.WithIdleTimeout(time.Minute), ember.WithClock(clock.now)), hookedKey{new(func())}
	mustSet(t, c, key, 1)
	clock.move(59 * time.Second)
	*key.measured = func() { mustSet(t, c, key, 1) }
	require.NoError(t, c.Configure(ember.WithMaxMemory(1<<20)))
	require.Nil(t, *key.measured)
	clock.move(2 * time.Second)
	requireValue(t, c, key, 1)
}
