package ember_test

import (
	"context"
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func replaceWrite(c *intCache, key string, value int, opts ...ember.SetOption) error {
	_, err := c.Replace(key, value, opts...)
	return err
}

func TestWhatAnOverwriteKeeps(t *testing.T) {
	type options = []ember.SetOption
	type row struct {
		write writingCall
		opts  options
		ttl   time.Duration
		tags  []string
	}
	const left, defaultTTL = 7 * time.Second, time.Minute
	set, incr, refresh := creatingCalls["Set"], creatingCalls["Incr"], creatingCalls["Refresh"]
	old, others := []string{"old"}, options{ember.TTL(time.Hour), ember.Tags("new")}
	bubbleEach(t, map[string]row{
		"Set":                  {set, nil, defaultTTL, nil},
		"Set with KeepTTL":     {set, options{ember.KeepTTL()}, left, nil},
		"Set with NoTTL":       {set, options{ember.NoTTL()}, 0, nil},
		"refused Add":          {creatingCalls["Add"], others, left, old},
		"Replace":              {replaceWrite, nil, left, old},
		"Replace with options": {replaceWrite, others, time.Hour, []string{"new"}},
		"Replace with no tags": {replaceWrite, options{ember.Tags()}, left, nil},
		"Replace with NoTTL":   {replaceWrite, options{ember.NoTTL()}, 0, old},
		"Compute":              {computeWrite, nil, left, old},
		"Compute with options": {computeWrite, others, time.Hour, []string{"new"}},
		"Incr":                 {incr, nil, left, old},
		"Incr with options":    {incr, others, left, old},
		"Refresh":              {refresh, nil, defaultTTL, old},
		"Refresh with options": {refresh, others, time.Hour, []string{"new"}},
	}, func(t *testing.T, r row) {
		c := open[string, int](t, ember.WithTTL(defaultTTL))
		mustSet(t, c, "k", 1, ember.TTL(10*time.Second), ember.Tags("old"))
		elapse(3 * time.Second)
		require.NoError(t, r.write(c, "k", 2, r.opts...))
		info := mustInspect(t, c, "k")
		assert.Equal(t, r.ttl, info.TTL)
		assert.Equal(t, r.tags, info.Tags)
	})
}

func TestOptionsOfANewKey(t *testing.T) {
	type row struct {
		opt ember.SetOption
		ttl time.Duration
	}
	bubbleStart := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	bubblePairs(t, creatingCalls, map[string]row{
		"none":        {ember.SetOption{}, time.Minute},
		"KeepTTL":     {ember.KeepTTL(), time.Minute},
		"NoTTL":       {ember.NoTTL(), 0},
		"TTL":         {ember.TTL(time.Hour), time.Hour},
		"ExpireAt":    {ember.ExpireAt(bubbleStart.Add(time.Hour)), time.Hour},
		"IdleTimeout": {ember.IdleTimeout(time.Second), time.Second},
	}, func(t *testing.T, write writingCall, r row) {
		c := open[string, int](t, ember.WithTTL(time.Minute))
		require.NoError(t, write(c, "k", 1, r.opt))
		require.Equal(t, r.ttl, mustInspect(t, c, "k").TTL)
	})
}

func TestBadWriteOptionChangesNothing(t *testing.T) {
	forEach(t, merged(creatingCalls, map[string]writingCall{"Replace": replaceWrite}), func(t *testing.T, write writingCall) {
		c, removed := openRecorded[string, int](t)
		mustSet(t, c, "kept", 1)
		for _, opts := range [][]ember.SetOption{
			{ember.TTL(0)}, {ember.TTL(-1)}, {ember.TTL(math.MinInt64)}, {ember.IdleTimeout(0)}, {ember.IdleTimeout(-1)},
			{ember.TTL(time.Second), ember.NoTTL()}, {ember.KeepTTL(), ember.ExpireAt(time.Now())},
		} {
			require.ErrorIs(t, write(c, "new", 2, opts...), ember.ErrInvalidTTL)
			_ = write(c, "kept", 2, opts...) // a read-through hit need not look at its options
		}
		require.ErrorContains(t, write(c, "new", 2, ember.Size(-1)), "Size(-1)")
		requireMissing(t, c, "new")
		requireValue(t, c, "kept", 1)
		require.Empty(t, removed.take())
	})
}

func TestExpireAtInThePastDeletes(t *testing.T) {
	writes := map[string]writingCall{"Set": (*intCache).Set, "Replace": replaceWrite, "Compute": computeWrite}
	moments := map[string]func() time.Time{"now": time.Now, "long ago": func() time.Time { return time.Time{}.Add(1) }}
	bubblePairs(t, writes, moments, func(t *testing.T, write writingCall, moment func() time.Time) {
		c, removed := openRecorded[string, int](t)
		mustSet(t, c, "k", 1)
		require.NoError(t, write(c, "k", 2, ember.ExpireAt(moment())))
		require.Zero(t, c.Len())
		require.ElementsMatch(t, []report[int]{{1, ember.Deleted}, {2, ember.Expired}}, removed.take())
	})
}

func TestOneRacerWins(t *testing.T) {
	c := open[string, int](t)
	const keys = 300
	for _, name := range []string{"Add", "Take", "Add", "Delete"} {
		var wins atomic.Int32
		together(4, func(int) {
			for i := range keys {
				if probes[name](c, strconv.Itoa(i)) != (name == "Add") {
					wins.Add(1)
				}
			}
		})
		require.EqualValues(t, keys, wins.Load(), name)
	}
}

func TestRefusedValueEvictsTheOldOneIfThePolicyMay(t *testing.T) {
	writes := map[string]writingCall{"Set": (*intCache).Set, "Replace": replaceWrite, "Compute": computeWrite}
	forEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		for name, write := range writes {
			for size, refusal := range map[int]error{5000: ember.ErrTooLarge, -1: ember.ErrUnmeasurable} {
				c, removed := openRecorded[string, int](t, ember.WithPolicy(policy), ember.WithMaxEntrySize(4096),
					ember.WithSizer(func(_ string, size int) int64 { return int64(size) }))
				mustSet(t, c, "timed", 1, ember.TTL(time.Hour))
				mustSet(t, c, "endless", 2)
				for key, evictable := range map[string]bool{"timed": policy != ember.NoEviction, "endless": policy.String()[0] == 'a'} {
					old, _ := c.Peek(key)
					require.ErrorIs(t, write(c, key, size), refusal)
					if evictable && name != "Compute" {
						requireMissing(t, c, key)
						removed.requireOnly(t, old, ember.Evicted)
					} else {
						requireValue(t, c, key, old)
					}
				}
			}
		}
	})
}

func TestRefusedSetEndsALoadInFlight(t *testing.T) {
	c := open[string, int](t, ember.WithMaxEntrySize(1000))
	_, err := c.GetOrLoad(context.Background(), "k", func(context.Context, string) (int, error) {
		require.ErrorIs(t, c.Set("k", 2, ember.Size(1000)), ember.ErrTooLarge)
		return 1, nil
	})
	require.NoError(t, err)
	requireMissing(t, c, "k")
}

func TestMaxEntrySizeHoldsForAValueThatIsOfferedAgain(t *testing.T) {
	c, large := open[string, []byte](t, ember.WithMaxMemory(8<<20), ember.WithMaxEntrySize(1<<10)), make([]byte, 1<<20)
	for i := range 100 {
		require.ErrorIs(t, c.Set(strconv.Itoa(i), large), ember.ErrTooLarge, "write %d", i)
	}
}

func TestUpdateWithATTLKeepsTheIdleTimeout(t *testing.T) {
	forEach(t, map[string]writingCall{"Replace": replaceWrite, "Compute": computeWrite}, func(t *testing.T, write writingCall) {
		c := open[string, int](t)
		mustSet(t, c, "k", 1, ember.IdleTimeout(time.Minute))
		require.NoError(t, write(c, "k", 2, ember.TTL(time.Hour)))
		require.ErrorIs(t, write(c, "k", 3, ember.ExpireAt(time.Time{})), ember.ErrInvalidTTL)
		requireValue(t, c, "k", 2)
		require.LessOrEqual(t, mustInspect(t, c, "k").TTL, time.Minute)
	})
}
