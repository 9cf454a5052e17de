// Package emberprom exports an ember cache's figures to Prometheus.
package emberprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/internal/catalog"
	"github.com/ember/ember/contrib/internal/near"
)

// A Source is an [*ember.Cache] of any key and value types.
type Source interface{ Stats() ember.Stats }

// A NearSource is a *nearcache.Cache of any key and value types.
type NearSource interface{ Stats() near.Stats }

type collector struct {
	read  func() []catalog.Metric
	descs []*prometheus.Desc // in the catalog's order
}

// NewCollector returns a collector that reads cache once for each scrape, and labels its metrics
// cache="name". Caches with different names can share a registry. Hits and misses stay at zero
// unless the cache has [ember.WithStats].
func NewCollector(name string, cache Source) prometheus.Collector {
	return newCollector(name, cache, catalog.Of)
}

// NewNearCollector is [NewCollector] for a near cache. Its metrics begin with ember_near.
func NewNearCollector(name string, cache NearSource) prometheus.Collector {
	return newCollector(name, cache, catalog.OfNear)
}

func newCollector[S any](name string, cache interface{ Stats() S }, metrics func(S) []catalog.Metric) *collector {
	c := &collector{read: func() []catalog.Metric { return metrics(cache.Stats()) }}
	var zero S
	for _, m := range metrics(zero) {
		c.descs = append(c.descs, prometheus.NewDesc(nameOf(m), m.Help, nil, prometheus.Labels{catalog.CacheLabel: name}))
	}
	return c
}

func nameOf(m catalog.Metric) string {
	name := strings.ReplaceAll(m.Name, ".", "_")
	if m.Unit != catalog.Count {
		name += "_" + string(m.Unit)
	}
	if m.Kind == catalog.Counter {
		name += "_total"
	}
	return name
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for i, m := range c.read() {
		kind := prometheus.GaugeValue
		if m.Kind == catalog.Counter {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[i], kind, m.Value)
	}
}
