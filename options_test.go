package ember_test

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestBadOptionIsNamed(t *testing.T) {
	floats, err := ember.DefaultCodec[float64]()
	require.NoError(t, err)
	for name, opts := range map[string][]ember.Option{
		"WithMaxMemory":        {ember.WithMaxMemory(-1)},
		"WithMaxEntries":       {ember.WithMaxEntries(-1)},
		"WithPolicy":           {ember.WithPolicy(ember.AdaptiveCost + 1)},
		"WithSamples":          {ember.WithSamples(0), ember.WithSamples(65)},
		"WithLFULogFactor":     {ember.WithLFULogFactor(-1)},
		"WithLFUDecayTime":     {ember.WithLFUDecayTime(-time.Minute), ember.WithLFUDecayTime(time.Second)},
		"WithEvictionTenacity": {ember.WithEvictionTenacity(-1), ember.WithEvictionTenacity(101)},
		"WithTTL":              {ember.WithTTL(-1)},
		"WithIdleTimeout":      {ember.WithIdleTimeout(-1)},
		"WithTTLJitter":        {ember.WithTTLJitter(-0.1), ember.WithTTLJitter(1), ember.WithTTLJitter(math.NaN())},
		"WithHz":               {ember.WithHz(0), ember.WithHz(501)},
		"WithExpireEffort":     {ember.WithExpireEffort(0), ember.WithExpireEffort(11)},
		"WithCoarseClock":      {ember.WithCoarseClock(0), ember.WithCoarseClock(time.Microsecond)},
		"WithClock":            {ember.WithClock(nil)},
		"WithRefreshAfter":     {ember.WithRefreshAfter(-1), ember.WithRefreshAfter(time.Hour)},
		"WithNegativeTTL":      {ember.WithNegativeTTL(-1)},
		"WithLoadTimeout":      {ember.WithLoadTimeout(0), ember.WithLoadTimeout(-1)},
		"WithLogger":           {ember.WithLogger(nil)},
		"WithSizer":            {ember.WithSizer[string, int](nil), ember.WithSizer(func(int, int) int64 { return 0 })},
		"WithOnRemove":         {ember.WithOnRemove[string, int](nil), ember.WithOnRemove(func(string, any, ember.Cause) {})},
		"WithCodec":            {ember.WithCodec[int](nil), ember.WithCodec(floats)},
		"WithKeyCodec":         {ember.WithKeyCodec[string](nil), ember.WithKeyCodec(floats)},
		"zero Option":          {{}},
	} {
		for _, opt := range opts {
			c, err := ember.New[string, int](ember.WithTTL(time.Hour), opt)
			assert.ErrorContains(t, err, name)
			assert.Nil(t, c)

			live := open[string, int](t, ember.WithTTL(time.Hour))
			assert.ErrorContains(t, live.Configure(ember.WithMaxEntries(1), opt), name)
			assert.Zero(t, live.Stats().MaxEntries, "a failed Configure applied another of its options")
		}
	}
}

func TestMismatchedCallbackNamesBothTypes(t *testing.T) {
	_, err := ember.New[string, int](ember.WithSizer(func(int, bool) int64 { return 0 }))
	assert.ErrorContains(t, err, "func(int, bool) int64")
	assert.ErrorContains(t, err, "func(string, int) int64")
}

func TestExtremeOptionsWork(t *testing.T) {
	const longest = math.MaxInt64
	bubblePairs(t, evictingPolicies, map[string][]ember.Option{
		"least": {
			ember.WithMaxMemory(0), ember.WithSamples(1), ember.WithLFULogFactor(0), ember.WithLFUDecayTime(0),
			ember.WithEvictionTenacity(0), ember.WithTTL(time.Hour), ember.WithHz(1), ember.WithExpireEffort(1),
		},
		"most": {
			ember.WithMaxMemory(longest - 1), ember.WithSamples(64), ember.WithLFULogFactor(math.MaxInt32),
			ember.WithLFUDecayTime(longest / time.Minute * time.Minute), ember.WithEvictionTenacity(100),
			ember.WithTTL(longest), ember.WithIdleTimeout(longest), ember.WithTTLJitter(0.999), ember.WithHz(500), ember.WithExpireEffort(10),
			ember.WithRefreshAfter(longest - 1), ember.WithNegativeTTL(longest), ember.WithLoadTimeout(longest),
		},
	}, func(t *testing.T, policy ember.Policy, opts []ember.Option) {
		c := open[string, int](t, append([]ember.Option{ember.WithPolicy(policy), ember.WithMaxEntries(10)}, opts...)...)
		elapse(time.Second)
		setRange(t, c, 0, 50)
		value, err := c.GetOrLoad(t.Context(), "k", slowSource(7, nil).load)
		require.NoError(t, err)
		elapse(100 * time.Millisecond)
		requireValue(t, c, "k", value)
		require.Equal(t, 10, c.Len())
	})
}

func TestOptionsForNewOnly(t *testing.T) {
	values, _ := ember.DefaultCodec[int]()
	keys, _ := ember.DefaultCodec[string]()
	for name, opt := range map[string]ember.Option{
		"WithSizer":       ember.WithSizer(func(string, int) int64 { return 0 }),
		"WithOnRemove":    ember.WithOnRemove(func(string, int, ember.Cause) {}),
		"WithCoarseClock": ember.WithCoarseClock(time.Second),
		"WithClock":       ember.WithClock(time.Now),
		"WithSeed":        ember.WithSeed(1),
		"WithCodec":       ember.WithCodec(values),
		"WithKeyCodec":    ember.WithKeyCodec(keys),
	} {
		assert.ErrorContains(t, open[string, int](t, opt).Configure(opt), name+" cannot change")
	}
}

func TestPolicyNamesRoundTrip(t *testing.T) {
	for name, want := range map[string]ember.Policy{
		"adaptive": ember.Adaptive, "adaptive-cost": ember.AdaptiveCost, "noeviction": ember.NoEviction, "volatile-ttl": ember.VolatileTTL,
		"allkeys-lru": ember.AllKeysLRU, "allkeys-lfu": ember.AllKeysLFU, "allkeys-lrm": ember.AllKeysLRM, "allkeys-random": ember.AllKeysRandom,
		"volatile-lru": ember.VolatileLRU, "volatile-lfu": ember.VolatileLFU, "volatile-lrm": ember.VolatileLRM, "volatile-random": ember.VolatileRandom,
	} {
		var got ember.Policy
		require.NoError(t, json.Unmarshal([]byte(`"`+strings.ToUpper(name)+`"`), &got))
		assert.Equal(t, want, got)
		text, err := json.Marshal(got)
		require.NoError(t, err)
		assert.Equal(t, `"`+name+`"`, string(text))
	}
	kept := ember.AllKeysLFU
	assert.ErrorContains(t, kept.UnmarshalText([]byte("lru")), "allkeys-lru")
	assert.Equal(t, ember.AllKeysLFU, kept)
	assert.Equal(t, "Policy(99)", ember.Policy(99).String())
	assert.Equal(t, ember.Adaptive, open[int, int](t).Stats().Policy)
}
