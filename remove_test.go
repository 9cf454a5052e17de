package ember_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestDeleteTagRemovesJustItsEntries(t *testing.T) {
	bubbleEach(t, creatingCalls, func(t *testing.T, write writingCall) {
		c, removed := openRecorded[string, int](t)
		require.Zero(t, c.DeleteTag("a"))
		for key, tags := range map[string][]string{"a": {"a", "a"}, "ab": {"b", "a"}, "b": {"b"}, "blank": {""}, "prefix": {"aa"}, "none": nil} {
			require.NoError(t, write(c, key, 1, ember.Tags(tags...)))
		}
		require.Equal(t, 2, c.DeleteTag("a"))
		require.Equal(t, []report[int]{{1, ember.Deleted}, {1, ember.Deleted}}, removed.take())
		require.Equal(t, 1, c.DeleteTag("b"))
		require.Equal(t, 1, c.DeleteTag(""))
		require.ElementsMatch(t, []string{"prefix", "none"}, scanAll(c, 10))

		require.NoError(t, write(c, "again", 1, ember.Tags("a")))
		requireValue(t, c, "again", 1)
		require.Equal(t, 1, c.DeleteTag("a"))
	})
}

func TestDeleteTagFollowsRewrites(t *testing.T) {
	c := open[string, int](t)
	setRange(t, c, 0, 6, ember.Tags("t"))
	mustSet(t, c, "0", 0)
	mustSet(t, c, "1", 1, ember.Tags("u"))
	require.NoError(t, replaceWrite(c, "2", 2))
	require.NoError(t, creatingCalls["Incr"](c, "3", 1))
	require.True(t, c.Expire("4", time.Hour))
	require.True(t, c.Delete("5"))
	require.Equal(t, 3, c.DeleteTag("t"))
	require.ElementsMatch(t, []string{"0", "1"}, scanAll(c, 10))
}

func TestTagSlicesStayTheCallers(t *testing.T) {
	c, tags := open[string, int](t), []string{"b", "a", "spare"}
	mustSet(t, c, "k", 1, ember.Tags(tags[:2]...), ember.Tags("c"))
	require.Equal(t, []string{"b", "a", "spare"}, tags)
	clear(tags)
	clear(mustInspect(t, c, "k").Tags)
	require.Equal(t, []string{"a", "b", "c"}, mustInspect(t, c, "k").Tags)
}

func TestReadersLoseATagAtOneMoment(t *testing.T) {
	const keys = 500
	c := open[string, int](t)
	for range 10 {
		setRange(t, c, 0, keys, ember.Tags("t"))
		together(2, func(worker int) {
			if worker == 0 {
				c.DeleteTag("t")
				return
			}
			for second(c.Get(strconv.Itoa(keys-1))) && second(c.Get("0")) {
				runtime.Gosched()
			}
			for i := range keys {
				if second(c.Get(strconv.Itoa(i))) {
					t.Errorf("key %d outlived another with its tag", i)
					return
				}
			}
		})
	}
}

func TestUpdateDoesNotEscapeDeleteTag(t *testing.T) {
	forEach(t, map[string]probe{"Replace": probes["Replace"], "Expire": probes["Expire"]}, func(t *testing.T, update probe) {
		c := open[string, int](t)
		var done atomic.Bool
		together(2, func(worker int) {
			for worker == 0 && !done.Load() {
				update(c, "k")
				runtime.Gosched()
			}
			for round := 0; worker == 1 && round < 2000 && !t.Failed(); round++ {
				assert.NoError(t, c.Set("k", 1, ember.Tags("t")))
				runtime.Gosched()
				c.DeleteTag("t")
				assert.False(t, second(c.Get("k")))
			}
			done.Store(true)
		})
	})
}

// A walk of the cache would come upon the expired entries, and reclaim them.
func TestDeleteTagVisitsNoOtherEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithHz(1))
		setRange(t, c, 0, 1000, ember.TTL(shortLife), ember.Tags("other"))
		setRange(t, c, 1000, 1003, ember.Tags("t"))
		mustSet(t, c, "expired", 1, ember.TTL(shortLife), ember.Tags("t"))
		elapse(shortLife)
		require.Equal(t, 3, c.DeleteTag("t"))
		require.Equal(t, 1000, c.Len())
	})
}

func TestTagIndexIsInsideTheBudget(t *testing.T) {
	onHeapOnly(t)
	const budget = 1 << 20
	before := heapInUse()
	c := open[int, int](t, ember.WithMaxMemory(budget))
	for i := range 6000 {
		mustSet(t, c, i, i, ember.Tags("shared", strconv.Itoa(i), strings.Repeat("x", 100)+strconv.Itoa(i)))
	}
	stats := c.Stats()
	assert.InEpsilon(t, budget, heapInUse()-before, 0.1)
	assert.Greater(t, stats.TagBytes, int64(budget/4))
	assert.Equal(t, stats.Entries, c.DeleteTag("shared"))
	assert.Zero(t, c.Stats().TagBytes)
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

func TestClearFreesTheRoomOfTagsBeforeItsReports(t *testing.T) {
	const budget = 256 << 10
	proceed := make(chan struct{})
	c := open[string, int](t, ember.WithMaxMemory(budget), ember.WithOnRemove(func(string, int, ember.Cause) { <-proceed }))
	defer close(proceed)
	for i := range 500 {
		mustSet(t, c, strconv.Itoa(i), i, ember.Tags(strconv.Itoa(i)))
	}
	c.ClearAsync()
	require.Zero(t, c.Stats().UsedBytes)
	mustSet(t, c, "large", 1, ember.Size(budget-1024), ember.Tags("7"))
	require.Positive(t, c.Stats().TagBytes, "a record that is used again is charged again")
}

func TestDeleteFuncDropsCachedAbsences(t *testing.T) {
	c := open[string, int](t, ember.WithNegativeTTL(time.Hour))
	_, err := c.GetOrLoad(context.Background(), "k", yields(0, ember.ErrNotFound))
	require.ErrorIs(t, err, ember.ErrNotFound)
	require.Zero(t, c.DeleteFunc(func(string, int) bool { return true }))
	require.Zero(t, c.Stats().Absences)
}

func TestDeleteTagReportsAsItGoes(t *testing.T) {
	const keys = 1000
	var c *intCache
	reported, mostWaiting := 0, 0
	c = open[string, int](t, ember.WithOnRemove(func(string, int, ember.Cause) {
		mostWaiting = max(mostWaiting, keys-c.Len()-reported)
		reported++
	}))
	setRange(t, c, 0, keys, ember.Tags("t"))
	require.Equal(t, keys, c.DeleteTag("t"))
	require.LessOrEqual(t, mostWaiting, 32)
}

func TestTagsTakeNoMoreHeapThanTheyAreCharged(t *testing.T) {
	before, key := heapInUse(), 0
	c := open[int, int](t, ember.WithMaxMemory(2<<20), ember.WithPolicy(ember.AllKeysLRU))
	// Many records, then more, and then few: an index that does not shrink keeps the memory of its peak.
	for _, phase := range []struct{ tags, writes int }{{1, 30_000}, {6, 8000}, {0, 60_000}} {
		for range phase.writes {
			key++
			names := make([]string, phase.tags)
			for i := range names {
				names[i] = strconv.Itoa(key*6 + i)
			}
			mustSet(t, c, key, 0, ember.Tags(names...))
		}
		assert.Less(t, heapInUse()-before, c.Stats().UsedBytes*105/100, "%d tags", phase.tags)
	}
}

func TestStuckLoadKeepsFewDeletionsOfTags(t *testing.T) {
	for tag, stored := range map[string]bool{"": true, "first": false} {
		c := open[string, int](t, ember.WithMaxMemory(1<<20))
		_, err := c.GetOrLoadResult(context.Background(), "k", func(context.Context, string) (ember.Result[int], error) {
			c.DeleteTag("first")
			before := heapInUse()
			for i := range 50_000 {
				c.DeleteTag(strconv.Itoa(i))
			}
			assert.Less(t, heapInUse()-before, int64(100<<10))
			return ember.Result[int]{Tags: strings.Fields(tag)}, nil
		})
		require.NoError(t, err)
		assert.Equal(t, stored, c.Len() == 1, "tag %q", tag)
	}
}
