// Package emberprom exports an ember cache's figures to Prometheus.
package emberprom

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/internal/catalog"
)

// A Source is an [*ember.Cache] of any key and value types.
type Source interface{ Stats() ember.Stats }

type collector struct {
	source Source
	descs  []*prometheus.Desc // in the catalog's order
}

// NewCollector returns a collector that reads cache once for each scrape, and labels its metrics
// cache="name". Caches with different names can share a registry. Hits and misses stay at zero
// unless the cache has [ember.WithStats].
func NewCollector(name string, cache Source) prometheus.Collector {
	c := &collector{source: cache}
	for _, m := range catalog.Of(ember.Stats{}) {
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
	for i, m := range catalog.Of(c.source.Stats()) {
		kind := prometheus.GaugeValue
		if m.Kind == catalog.Counter {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[i], kind, m.Value)
	}
}
