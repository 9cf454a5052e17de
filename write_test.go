package ember_test

import (
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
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

func TestComputeDoesWhatItIsTold(t *testing.T) {
	type row struct {
		exists  bool
		op      ember.Op
		value   int
		present bool
	}
	forEach(t, map[string]row{
		"keep":           {true, ember.Keep, 1, true},
		"keep nothing":   {false, ember.Keep, 0, false},
		"overwrite":      {true, ember.Write, 11, true},
		"create":         {false, ember.Write, 10, true},
		"remove":         {true, ember.Remove, 0, false},
		"remove nothing": {false, ember.Remove, 0, false},
	}, func(t *testing.T, r row) {
		c := open[string, int](t)
		if r.exists {
			mustSet(t, c, "k", 1)
		}
		value, present, err := c.Compute("k", func(old int, found bool) (int, ember.Op) {
			assert.Equal(t, r.exists, found)
			return old + 10, r.op
		})
		require.NoError(t, err)
		stored, found := c.Get("k")
		assert.Equal(t, []any{r.value, r.present, r.value, r.present}, []any{value, present, stored, found})
	})
	_, _, err := open[string, int](t).Compute("k", func(int, bool) (int, ember.Op) { return 0, 9 })
	require.ErrorContains(t, err, "Op(9)")
}

func TestComputeRunsAgainIfTheKeyChanged(t *testing.T) {
	type row struct {
		change func(c *intCache)
		next   int
	}
	changes := map[string]row{
		"Set":    {func(c *intCache) { _ = c.Set("k", 5) }, 5},
		"expiry": {func(*intCache) { time.Sleep(time.Second) }, 0},
	}
	for name, call := range removingCalls {
		changes[name] = row{func(c *intCache) { call.remove(c, "k") }, 0}
	}
	bubblePairs(t, changes, map[string]ember.Op{"Write": ember.Write, "Remove": ember.Remove}, func(t *testing.T, r row, op ember.Op) {
		c := open[string, int](t)
		mustSet(t, c, "k", 1, ember.TTL(time.Second), ember.Tags("t"))
		var seen []int
		_, _, err := c.Compute("k", func(old int, _ bool) (int, ember.Op) {
			if seen = append(seen, old); len(seen) == 1 {
				r.change(c)
			}
			return old + 10, op
		})
		require.NoError(t, err)
		require.Equal(t, []int{1, r.next}, seen)
	})
}

func TestIncrLosesNoUpdate(t *testing.T) {
	c := open[string, int](t)
	together(4, func(int) {
		for range 500 {
			_, _ = ember.Incr(c, "k", 3)
			_, _ = ember.Incr(c, "k", -1)
			c.Expire("k", time.Hour)
		}
	})
	requireValue(t, c, "k", 4000)
}

func TestIncrRefusesToOverflow(t *testing.T) {
	signed, unsigned := open[string, int8](t), open[string, uint8](t)
	edges := []int{-128, -127, -1, 0, 1, 126, 127}
	for _, start := range edges {
		for _, delta := range edges {
			mustSet(t, signed, "k", int8(start))
			want := start + delta
			if _, err := ember.Incr(signed, "k", int8(delta)); want < math.MinInt8 || want > math.MaxInt8 {
				require.ErrorIs(t, err, ember.ErrOverflow)
				want = start
			} else {
				require.NoError(t, err)
			}
			requireValue(t, signed, "k", int8(want))
		}
	}
	sum, err := ember.Incr(unsigned, "k", 255)
	require.NoError(t, err)
	require.EqualValues(t, 255, sum)
	_, err = ember.Incr(unsigned, "k", 1)
	require.ErrorIs(t, err, ember.ErrOverflow)
}

func TestIncrCountsInAFixedWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t)
		var counts []int
		for range 7 {
			n, err := ember.Incr(c, "k", 1, ember.TTL(3*time.Second))
			require.NoError(t, err)
			counts = append(counts, n)
			elapse(time.Second)
		}
		require.Equal(t, []int{1, 2, 3, 1, 2, 3, 1}, counts)
	})
}

func TestDeleteFuncJudgesTheCurrentValue(t *testing.T) {
	c := open[string, int](t)
	setRange(t, c, 0, 100)
	removed := c.DeleteFunc(func(key string, value int) bool {
		if value == 10 {
			mustSet(t, c, key, 11)
		}
		return value%2 == 0
	})
	require.Equal(t, 49, removed)
	require.Equal(t, 51, c.Len())
	requireValue(t, c, "10", 11)
}
