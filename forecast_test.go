package ember_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestTheForecastIsWhatOtherSizesGet(t *testing.T) {
	type ints = *ember.Cache[int, int]
	for name, c := range map[string]struct {
		option  ember.Option
		entries bool
		between func(c ints, request, key int)
	}{
		"in entries":   {option: ember.WithPolicy(ember.Adaptive), entries: true},
		"in bytes":     {option: ember.WithPolicy(ember.Adaptive)},
		"off the heap": {option: ember.WithOffHeap()},
		"under LFU":    {option: ember.WithPolicy(ember.AllKeysLFU)},
		"with a TTL": {option: ember.WithTTL(5 * time.Second), between: func(_ ints, request, _ int) {
			if request%1000 == 0 {
				elapse(time.Second)
			}
		}},
		"with deletions": {option: ember.WithPolicy(ember.AllKeysLRU), between: func(c ints, request, key int) {
			if request%4 == 0 {
				c.Delete(key)
			}
		}},
		"with Clear": {option: ember.WithPolicy(ember.AllKeysLRU), between: func(c ints, request, _ int) {
			if request%5000 == 0 {
				c.Clear()
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				replay := func(entries int, watch ember.Option) ember.Stats {
					limit := ember.WithMaxMemory(int64(entries) * 400)
					if c.entries {
						limit = ember.WithMaxEntries(entries)
					}
					cache := sizedInts(t, limit, c.option, watch, ember.WithSeed(1))
					keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 100, 30_000)
					for request := range 30_000 {
						key := int(keys.Uint64())
						if _, ok := cache.Get(key); !ok {
							require.NoError(t, cache.Set(key, 100+key*7919%500))
						}
						if c.between != nil {
							c.between(cache, request, key)
						}
					}
					return cache.Stats()
				}
				forecast := replay(1500, ember.WithForecast()).Forecast
				for entries, ratio := range map[int]float64{750: forecast.Half, 3000: forecast.Double, 6000: forecast.Quadruple} {
					assert.InDelta(t, replay(entries, ember.WithStats()).HitRatio(), ratio, 0.025, "at %d entries", entries)
				}
			})
		})
	}
}

func TestTheForecastSeesWritesThatFollowNoMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each token is taken 150 writes after it was stored, which is too late for a cache of 100.
		c := sizedInts(t, ember.WithMaxEntries(100), ember.WithPolicy(ember.AllKeysLRU), ember.WithForecast())
		for key := range 5000 {
			setSized(t, c, key, key+1)
			c.Take(key - 150)
		}
		stats := c.Stats()
		assert.Less(t, stats.HitRatio(), 0.3)
		assert.Greater(t, stats.Forecast.Double, 0.9)
	})
}

func TestTheForecastOfAnUnboundedCacheGoesByWhatItHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := sizedInts(t, ember.WithForecast(), ember.WithSeed(1))
		readEvenly(t, c, 3000, 60_000)
		stats := c.Stats()
		assert.InDelta(t, stats.HitRatio(), stats.Forecast.Double, 0.02)
		assert.InDelta(t, 0.5, stats.Forecast.Half, 0.12)
	})
}
