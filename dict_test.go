package ember_test

import (
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// openOneShard gives a cache a single table, and then lifts the small budget that brought that about.
func openOneShard[K comparable, V any](t *testing.T) *ember.Cache[K, V] {
	t.Helper()
	c := open[K, V](t, ember.WithMaxMemory(1<<10))
	require.NoError(t, c.Configure(ember.WithMaxMemory(0)))
	synctest.Wait()
	return c
}

func TestEachWriteMovesAFewBucketsAndEachReadNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, mostBuckets = 10_000, 50
		c := openOneShard[int, int](t)
		var before ember.Stats
		largest := 0
		check := func(key int) {
			after := c.Stats()
			moved := after.RehashedBuckets - before.RehashedBuckets
			if after.RehashingShards == 0 {
				moved += before.RehashBuckets
			}
			c.Get(key / 2)
			if moved > mostBuckets && c.Len() > 0 || c.Stats().RehashedBuckets != after.RehashedBuckets {
				t.Fatalf("at key %d a write moved %d buckets, or a read moved some", key, moved)
			}
			before, largest = after, max(largest, after.RehashBuckets)
		}
		for i := range keys {
			mustSet(t, c, i, i)
			check(i)
		}
		for i := range keys {
			c.Delete(i)
			check(i)
		}
		require.Greater(t, largest, 20*mostBuckets)
	})
}

func TestIdleCacheFinishesItsResize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := openOneShard[int, int](t)
		for i := 0; c.Stats().RehashBuckets < 200; i++ {
			mustSet(t, c, i, i)
		}
		during := c.Stats()
		require.Len(t, scanAll(c, 10), during.Entries)
		elapse(time.Second)
		require.Zero(t, c.Stats().RehashingShards)
		require.Equal(t, during.TableBytes-during.RehashBytes, c.Stats().TableBytes)
	})
}

func TestTablesShrinkAfterMostKeysLeave(t *testing.T) {
	const keys = 20_000
	bubbleEach(t, map[string]func(*ember.Cache[int, int]){
		"DeleteFunc": func(c *ember.Cache[int, int]) { c.DeleteFunc(func(key, _ int) bool { return key >= keys/100 }) },
		"DeleteTag":  func(c *ember.Cache[int, int]) { c.DeleteTag("t") },
		"expiry":     func(*ember.Cache[int, int]) { time.Sleep(time.Second) },
		"Configure":  func(c *ember.Cache[int, int]) { _ = c.Configure(ember.WithMaxEntries(keys / 100)) },
	}, func(t *testing.T, thin func(*ember.Cache[int, int])) {
		empty := heapInUse()
		c := open[int, int](t)
		for i := range keys {
			if i < keys/100 {
				mustSet(t, c, i, i)
			} else {
				mustSet(t, c, i, i, ember.Tags("t"), ember.TTL(3*time.Second))
			}
		}
		fullTables, full := c.Stats().TableBytes, heapInUse()-empty+c.Stats().MappedBytes
		thin(c)
		elapse(2500 * time.Millisecond)
		assert.Equal(t, keys/100, c.Len())
		assert.Less(t, c.Stats().TableBytes, fullTables/10)
		assert.Less(t, heapInUse()-empty, full/20)
	})
}

func TestReadersMissNothingWhileTablesResize(t *testing.T) {
	const stable = 100
	c := open[int, int](t, ember.WithMaxMemory(1<<10), ember.WithHz(500))
	require.NoError(t, c.Configure(ember.WithMaxMemory(0)))
	for i := range stable {
		mustSet(t, c, i, i)
	}
	whileResizing(t, c, func() {
		for i := range stable {
			if got, ok := c.Get(i); !ok || got != i {
				t.Errorf("key %d read as %d, %t", i, got, ok)
			}
		}
	})
}

// whileResizing repeats work while another goroutine grows and shrinks c with negative keys.
func whileResizing(t *testing.T, c *ember.Cache[int, int], work func()) {
	var done atomic.Bool
	together(2, func(worker int) {
		if worker == 0 {
			for !done.Load() && !t.Failed() {
				work()
			}
			return
		}
		defer done.Store(true)
		for range 5 {
			for i := range 3000 {
				assert.NoError(t, c.Set(-1-i, 0))
			}
			for i := range 3000 {
				c.Delete(-1 - i)
			}
		}
	})
}

func TestRemovedValuesAreCollected(t *testing.T) {
	type value = [128]byte
	type cache = ember.Cache[string, []*value]
	const keys = 100
	eachKey := func(do func(*cache, string)) func(*cache) {
		return func(c *cache) {
			for i := range keys {
				do(c, strconv.Itoa(i))
			}
		}
	}
	removals := map[string]func(*cache){
		"overwrite":  eachKey(func(c *cache, key string) { _ = c.Set(key, nil) }),
		"Take":       eachKey(func(c *cache, key string) { c.Take(key) }),
		"lease":      eachKey(func(c *cache, key string) { lease, _ := c.Acquire(key); c.Unlink(key); lease.Release() }),
		"DeleteTag":  func(c *cache) { c.DeleteTag("t") },
		"ClearAsync": (*cache).ClearAsync,
		"expiry":     func(*cache) { time.Sleep(time.Second) },
	}
	bubblePairs(t, map[string]ember.Policy{"adaptive": ember.Adaptive, "volatile-ttl": ember.VolatileTTL}, removals, func(t *testing.T, policy ember.Policy, remove func(*cache)) {
		c := open[string, []*value](t, ember.WithPolicy(policy), ember.WithMaxEntries(keys/2), ember.WithTTL(3*time.Second),
			ember.WithOnRemove(func(string, []*value, ember.Cause) {}))
		var refs []weak.Pointer[value]
		eachKey(func(c *cache, key string) {
			parts := make([]*value, 1+len(refs)%2*70) // every other one is heavy
			for i := range parts {
				parts[i] = new(value)
			}
			refs = append(refs, weak.Make(parts[0]))
			mustSet(t, c, key, parts, ember.Tags("t"))
		})(c)
		remove(c)
		elapse(2500 * time.Millisecond)
		runtime.GC()
		for i, ref := range refs {
			require.Nil(t, ref.Value(), "value %d is still reachable", i)
		}
	})
}
