package emberotel_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberotel"
	"github.com/ember/ember/contrib/internal/near"
)

// collect returns a line for each data point.
func collect(t *testing.T, reader sdk.Reader) (lines []string) {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(kind string, points []metricdata.DataPoint[float64]) {
				for _, point := range points {
					cache, _ := point.Attributes.Value("cache")
					lines = append(lines, fmt.Sprintf("%s %s %s %v%s", cache.AsString(), kind, m.Name, point.Value, m.Unit))
				}
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				assert.True(t, data.IsMonotonic)
				add("counter", data.DataPoints)
			case metricdata.Gauge[float64]:
				add("gauge", data.DataPoints)
			}
		}
	}
	return lines
}

func register(t *testing.T, provider metric.MeterProvider, name string) (*ember.Cache[string, int], metric.Registration) {
	cache, err := ember.New[string, int](ember.WithMaxMemory(65536), ember.WithStats())
	require.NoError(t, err)
	t.Cleanup(func() { cache.Close() })
	registration, err := emberotel.Register(provider, name, cache)
	require.NoError(t, err)
	return cache, registration
}

func TestTwoCachesShareAProvider(t *testing.T) {
	reader := sdk.NewManualReader()
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	users, _ := register(t, provider, "users")
	_, pages := register(t, provider, "pages")

	require.NoError(t, users.Set("ada", 1))
	users.Get("ada")
	before := collect(t, reader)
	assert.Subset(t, before, []string{
		"users counter ember.hits 1",
		"pages counter ember.hits 0",
		"users gauge ember.entries.stored 1",
		"users gauge ember.memory.limit 65536By",
		"users counter ember.over_limit.time 0s",
	})

	require.NoError(t, pages.Unregister())
	users.Get("ada")
	after := collect(t, reader)
	assert.Contains(t, after, "users counter ember.hits 2")
	assert.Len(t, after, len(before)/2)
}

type fixedNear near.Stats

func (f fixedNear) Stats() near.Stats { return near.Stats(f) }

func TestANearCacheSharesAProviderWithACache(t *testing.T) {
	reader := sdk.NewManualReader()
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))
	register(t, provider, "users")
	_, err := emberotel.RegisterNear(provider, "sessions", fixedNear{Tracking: true, ServerReads: 4, UsedBytes: 100})
	require.NoError(t, err)
	assert.Subset(t, collect(t, reader), []string{
		"users counter ember.hits 0",
		"sessions gauge ember.near.tracking 1",
		"sessions counter ember.near.server_reads 4",
		"sessions gauge ember.near.memory.used 100By",
	})
}

func TestANameThatCannotBeExportedIsRefused(t *testing.T) {
	_, err := emberotel.Register(sdk.NewMeterProvider(), "\xff", nil)
	assert.ErrorContains(t, err, "not valid UTF-8")
}
