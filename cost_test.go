package ember_test

import (
	"bytes"
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// costOfKey makes one key in ten cost a hundred times more than the others.
func costOfKey(key int) time.Duration {
	if key%10 == 0 {
		return 100 * time.Millisecond
	}
	return time.Millisecond
}

func errorOf[T any](_ T, err error) error { return err }

// costlyShare returns the share of the costly keys below n that are in the cache.
func (c *client) costlyShare(n int) float64 {
	held := 0
	for key := 0; key < n; key += 10 {
		if second(c.Peek(key)) {
			held++
		}
	}
	return float64(held) / float64(n/10)
}

func TestAdaptiveCostKeepsWhatIsCostlyToMake(t *testing.T) {
	const keys = 1000
	slowly := func(_ context.Context, key int) (int, error) {
		time.Sleep(costOfKey(key) + 7) // so that no load ends at the very moment of a tick, which would leave their order to chance
		return key, nil
	}
	limits := map[string]ember.Option{"entries": ember.WithMaxEntries(keys / 5), "bytes": ember.WithMaxMemory(10 << 10)}
	bubblePairs(t, limits, map[string]func(*client, int) error{
		"stated by a write": func(c *client, key int) error {
			c.request(key, ember.Cost(costOfKey(key)))
			return nil
		},
		"stated only for the cheap": func(c *client, key int) error {
			if key%10 == 0 {
				c.request(key)
			} else {
				c.request(key, ember.Cost(time.Millisecond))
			}
			c.request(-1-key%20, ember.Cost(time.Minute)) // these raise the typical cost
			c.Delete(-1 - key%20)
			return nil
		},
		"timed in a load": func(c *client, key int) error { return errorOf(c.GetOrLoad(c.t.Context(), key, slowly)) },
		"timed in a batch": func(c *client, key int) error {
			return errorOf(c.GetOrLoadMany(c.t.Context(), []int{key}, func(ctx context.Context, _ []int) (map[int]int, error) {
				value, err := slowly(ctx, key)
				return map[int]int{key: value}, err
			}))
		},
		"stated for a load, against its time": func(c *client, key int) error {
			misleading := func(ctx context.Context, key int) (int, error) { return slowly(ctx, key+1) }
			return errorOf(c.GetOrLoad(c.t.Context(), key, misleading, ember.Cost(costOfKey(key))))
		},
	}, func(t *testing.T, limit ember.Option, request func(*client, int) error) {
		share := func(policy ember.Policy, seed uint64) float64 {
			c := newClient(t, limit, ember.WithPolicy(policy), ember.WithSeed(seed))
			for range 8 * keys {
				require.NoError(t, request(c, c.random.IntN(keys)))
			}
			return c.costlyShare(keys)
		}
		// In so small a cache, one run can be three points off the mean.
		assert.Greater(t, (share(ember.AdaptiveCost, 1)+share(ember.AdaptiveCost, 2)+share(ember.AdaptiveCost, 3))/3, 0.9)
		assert.Less(t, share(ember.Adaptive, 1), 0.5)
	})
}

func TestAdaptiveCostHitsAsOftenWhenCostsAreEqual(t *testing.T) {
	medians := map[string]time.Duration{"at the middle of a grade": 2430 * time.Microsecond, "at its edge": 4209 * time.Microsecond}
	bubbleEach(t, medians, func(t *testing.T, median time.Duration) {
		misses := func(policy ember.Policy) (n float64) {
			c := newClient(t, ember.WithMaxEntries(500), ember.WithPolicy(policy))
			next := c.zipf(1.1, 0)
			for i := range 30_000 {
				if !c.request(next(i), ember.Cost(time.Duration(float64(median)*math.Exp(0.3*c.random.NormFloat64())))) {
					n++
				}
			}
			return n
		}
		assert.Less(t, misses(ember.AdaptiveCost), 1.03*misses(ember.Adaptive))
	})
}

// withCosts returns a cache that holds that many keys, each with its cost.
func withCosts(t *testing.T, keys int) *client {
	t.Helper()
	c := newClient(t, ember.WithMaxEntries(keys), ember.WithPolicy(ember.AdaptiveCost))
	for key := range keys {
		require.NoError(t, c.Set(key, key, ember.Cost(costOfKey(key))))
	}
	return c
}

func (c *client) saved() *bytes.Buffer {
	var snapshot bytes.Buffer
	require.NoError(c.t, c.Save(&snapshot))
	return &snapshot
}

func TestACostLasts(t *testing.T) {
	const keys = 1000
	bubbleEach(t, map[string]func(*testing.T, *client) *client{
		"through reads and overwrites": func(t *testing.T, c *client) *client {
			for key := range keys {
				c.request(key)
				require.NoError(t, c.Set(key, 0, ember.Tags("t")))
				c.Expire(key, time.Hour)
			}
			return c
		},
		"through a snapshot": func(t *testing.T, c *client) *client {
			restored := newClient(t, ember.WithMaxEntries(keys), ember.WithPolicy(ember.AdaptiveCost))
			require.NoError(t, restored.Restore(c.saved()))
			return restored
		},
		"through a snapshot that does not fit": func(t *testing.T, c *client) *client {
			restored := newClient(t, ember.WithMaxEntries(keys/3), ember.WithPolicy(ember.AdaptiveCost))
			require.NoError(t, restored.Restore(c.saved()))
			return restored
		},
	}, func(t *testing.T, change func(*testing.T, *client) *client) {
		c := change(t, withCosts(t, keys))
		require.NoError(t, c.Configure(ember.WithMaxEntries(keys/3), ember.WithEvictionTenacity(100)))
		assert.Greater(t, c.costlyShare(keys), 0.8, "a third is left by chance")
	})
}

func TestOnlyACacheWithCostsSavesFormat2(t *testing.T) {
	format := func(c *client) byte { return c.saved().Bytes()[len("EMBERSNP")] }
	c := withCosts(t, 10)
	assert.Equal(t, byte(2), format(c))

	plain := newClient(t)
	require.NoError(t, plain.Restore(c.saved()))
	require.NoError(t, plain.Set(-1, 0, ember.Cost(time.Second)))
	assert.Equal(t, 11, plain.Len())
	assert.Equal(t, byte(1), format(plain), "another policy")

	unused := newClient(t, ember.WithPolicy(ember.AdaptiveCost))
	require.NoError(t, unused.Restore(plain.saved()))
	assert.Equal(t, byte(1), format(unused), "no cost was given")

	require.NoError(t, c.Configure(ember.WithPolicy(ember.Adaptive)))
	assert.Equal(t, byte(1), format(c), "the way back to an older version")
}

func TestAdaptiveCostStoresALargeLoadThatIsWorthItsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, ember.WithMaxMemory(1<<20), ember.WithPolicy(ember.AdaptiveCost))
		for key := range 2000 {
			c.request(key, ember.Size(1000), ember.Cost(time.Millisecond))
		}
		assert.False(t, c.download(-1, 100<<10, func() { time.Sleep(time.Millisecond) }))
		assert.True(t, c.download(-2, 100<<10, func() { time.Sleep(time.Second) }))
	})
}

func TestANegativeCostIsRefused(t *testing.T) {
	c := newClient(t, ember.WithPolicy(ember.AdaptiveCost))
	require.ErrorContains(t, c.Set(1, 1, ember.Cost(-time.Second)), "Cost(-1s) is negative")
	assert.Zero(t, c.Len())
	require.NoError(t, c.Set(1, 1, ember.Cost(0)))
	require.NoError(t, c.Set(2, 2, ember.Cost(math.MaxInt64)))
}
