package emberprom_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberprom"
	"github.com/ember/ember/contrib/internal/near"
)

type fixed ember.Stats

func (f fixed) Stats() ember.Stats { return ember.Stats(f) }

type fixedNear near.Stats

func (f fixedNear) Stats() near.Stats { return near.Stats(f) }

func TestScrape(t *testing.T) {
	cache, err := ember.New[int, int](ember.WithMaxEntries(2), ember.WithMaxMemory(1<<19), ember.WithStats())
	require.NoError(t, err)
	defer cache.Close()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(
		emberprom.NewCollector("live", cache),
		emberprom.NewCollector("a\"b\n", fixed{ExpireCycleTime: 1500 * time.Millisecond, ExpiredStalePercent: 25}),
		emberprom.NewNearCollector("live", fixedNear{Tracking: true, ServerReads: 4}),
	)
	for key := range 5 {
		cache.Get(key)
		require.NoError(t, cache.Set(key, key))
	}
	cache.Get(4)

	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	assert.Subset(t, strings.Split(response.Body.String(), "\n"), []string{
		`# TYPE ember_hits_total counter`,
		`ember_hits_total{cache="live"} 1`,
		`ember_misses_total{cache="live"} 5`,
		`ember_evictions_total{cache="live"} 3`,
		`# TYPE ember_entries_stored gauge`,
		`ember_entries_stored{cache="live"} 2`,
		`ember_memory_limit_bytes{cache="live"} 524288`,
		`ember_expiry_cycle_time_seconds_total{cache="a\"b\n"} 1.5`,
		`ember_expiry_stale_ratio{cache="a\"b\n"} 0.25`,
		`ember_near_tracking{cache="live"} 1`,
		`ember_near_server_reads_total{cache="live"} 4`,
	})
}

func TestNamesFollowTheConventions(t *testing.T) {
	for _, collector := range []prometheus.Collector{emberprom.NewCollector("users", fixed{}), emberprom.NewNearCollector("users", fixedNear{})} {
		problems, err := testutil.CollectAndLint(collector)
		require.NoError(t, err)
		assert.Empty(t, problems)
	}
}

func TestBadNamesAreRefusedAtRegistration(t *testing.T) {
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(emberprom.NewCollector("users", fixed{})))
	assert.ErrorAs(t, registry.Register(emberprom.NewCollector("users", fixed{})), new(prometheus.AlreadyRegisteredError))
	assert.ErrorContains(t, registry.Register(emberprom.NewCollector("\xff", fixed{})), "UTF-8")
}
