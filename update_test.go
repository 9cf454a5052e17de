package ember_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var wordUpdates = map[string]func(c *intCache){
	"Replace": func(c *intCache) { _, _ = c.Replace("k", 2) },
	"Incr":    func(c *intCache) { _, _ = ember.Incr(c, "k", 1, ember.TTL(time.Hour)) },
	"Compute": func(c *intCache) { _, _, _ = c.Compute("k", func(int, bool) (int, ember.Op) { return 2, ember.Write }) },
}

func TestUpdateOfAWordAllocatesNothingAndKeepsTheDeadline(t *testing.T) {
	onHeapOnly(t)
	bubbleEach(t, wordUpdates, func(t *testing.T, update func(*intCache)) {
		c := open[string, int](t, ember.WithTTL(time.Minute))
		mustSet(t, c, "k", 1, ember.TTL(3*time.Second))
		time.Sleep(time.Second)
		update(c)
		value, _ := c.Get("k")
		assert.Equal(t, 2, value)
		assert.Zero(t, testing.AllocsPerRun(100, func() { update(c) }))
		info, _ := c.Inspect("k")
		assert.Equal(t, 2*time.Second, info.TTL)
	})
}

func TestUpdateOfAWordBeatsARefreshInFlight(t *testing.T) {
	bubbleEach(t, wordUpdates, func(t *testing.T, update func(*intCache)) {
		c := open[string, int](t)
		mustSet(t, c, "k", 1)
		_, err := c.Refresh(context.Background(), "k", func(context.Context, string) (int, error) {
			update(c)
			return 9, nil
		})
		require.NoError(t, err)
		value, _ := c.Get("k")
		assert.Equal(t, 2, value)
	})
}

func TestUpdateOfAWordDoesNotOutliveItsEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithPassiveExpiry(true)) // so that the expired entry stays in its place
		mustSet(t, c, "k", 1, ember.TTL(time.Second))
		value, _, err := c.Compute("k", func(old int, _ bool) (int, ember.Op) {
			time.Sleep(time.Second)
			return old + 10, ember.Write
		})
		require.NoError(t, err)
		assert.Equal(t, 10, value)
	})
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

func TestOpsAndConditionsPrintTheirNames(t *testing.T) {
	require.Equal(t, "Keep Write Remove Op(3)", fmt.Sprint(ember.Keep, ember.Write, ember.Remove, ember.Op(3)))
	require.Equal(t, "NX XX|GT LT Condition(0)", fmt.Sprint(ember.NX, ember.XX|ember.GT, ember.LT, ember.Condition(0)))
}
