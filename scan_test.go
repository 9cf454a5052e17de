package ember_test

import (
	"maps"
	"math"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var walks = map[string]func(c *ember.Cache[int, int], visit func(key int)){
	"All": func(c *ember.Cache[int, int], visit func(int)) {
		for key := range c.All() {
			visit(key)
		}
	},
	"DeleteFunc": func(c *ember.Cache[int, int], visit func(int)) {
		c.DeleteFunc(func(key, _ int) bool { visit(key); return false })
	},
	"Scan": func(c *ember.Cache[int, int], visit func(int)) {
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			var keys []int
			keys, cursor = c.Scan(cursor, 3)
			for _, key := range keys {
				visit(key)
			}
		}
	},
}

const stableKeys = 200

func openWithStableKeys(t *testing.T) *ember.Cache[int, int] {
	c := open[int, int](t, ember.WithHz(500))
	for i := range stableKeys {
		mustSet(t, c, i, i)
	}
	return c
}

func assertStableKeysSeenOnce(t *testing.T, seen map[int]int) {
	t.Helper()
	stable := 0
	for key, times := range seen {
		if key >= 0 {
			stable++
		}
		if times > 1 {
			t.Errorf("key %d was seen %d times", key, times)
		}
	}
	assert.Equal(t, stableKeys, stable)
}

func TestWalkSeesStableKeysOnceWhileOthersWrite(t *testing.T) {
	forEach(t, walks, func(t *testing.T, walk func(*ember.Cache[int, int], func(int))) {
		c := openWithStableKeys(t)
		whileResizing(t, c, func() {
			seen := map[int]int{}
			walk(c, func(key int) {
				if seen[key]++; key%50 == 0 {
					runtime.Gosched()
				}
			})
			assertStableKeysSeenOnce(t, seen)
		})
	})
}

func TestWalkSeesStableKeysOnceWhileItsBodyResizes(t *testing.T) {
	bubbleEach(t, walks, func(t *testing.T, walk func(*ember.Cache[int, int], func(int))) {
		c, seen, steps := openWithStableKeys(t), map[int]int{}, 0
		walk(c, func(key int) {
			if seen[key]++; key < 0 {
				return
			}
			mustSet(t, c, key, -key)
			switch steps++; steps % 40 {
			case 10:
				for i := range 2000 {
					mustSet(t, c, -1-i, 0)
				}
			case 30:
				c.DeleteFunc(func(key, _ int) bool { return key < 0 })
				elapse(time.Second)
			}
		})
		assertStableKeysSeenOnce(t, seen)
	})
}

func TestAllYieldsNothingThatLeftMeanwhile(t *testing.T) {
	bubbleEach(t, map[string]func(*intCache){
		"expiry":    func(*intCache) { time.Sleep(shortLife) },
		"DeleteTag": func(c *intCache) { c.DeleteTag("t") },
		"Clear":     (*intCache).Clear,
		"Close":     func(c *intCache) { _ = c.Close() },
	}, func(t *testing.T, empty func(*intCache)) {
		c := open[string, int](t, ember.WithHz(1))
		c.CollideAllHashes()
		setRange(t, c, 0, 20, ember.TTL(shortLife), ember.Tags("t"))
		yielded := 0
		for range c.All() {
			yielded++
			empty(c)
		}
		require.Equal(t, 1, yielded)
	})
}

func TestLoopBodyMayCallTheCacheAndBreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openRecorded[string, int](t)
		setRange(t, c, 0, 20)
		all := c.All()
		for key := range all {
			callEveryMethod(c, key)
			break
		}
		mustSet(t, c, "k", 1)
		require.Equal(t, map[string]int{"k": 1}, maps.Collect(all), "an iterator can be used again")
	})
}

func TestScanPages(t *testing.T) {
	c := open[string, int](t)
	require.Empty(t, scanAll(c, 10))
	setRange(t, c, 0, 2000)
	for count, least := range map[int]int{-1: 10, 0: 10, 1: 1, 100: 100, math.MaxInt: 2000} {
		keys, next := c.Scan(0, count)
		assert.InDelta(t, least+15, len(keys), 15, "count "+strconv.Itoa(count))
		assert.Equal(t, least == 2000, next == 0)
		assert.Len(t, scanAll(c, count), 2000)
	}
	for _, cursor := range []uint64{1 << 32, 1 << 63, math.MaxUint64} {
		keys, next := c.Scan(cursor, 10)
		assert.Empty(t, keys)
		assert.Zero(t, next)
	}
}
