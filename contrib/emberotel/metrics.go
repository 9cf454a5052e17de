// Package emberotel exports an ember cache's figures as OpenTelemetry metrics.
package emberotel

import (
	"context"
	"fmt"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/internal/catalog"
	"github.com/ember/ember/contrib/internal/near"
)

const scope = "github.com/ember/ember/contrib/emberotel"

// ucum spells units as OpenTelemetry does. A count has none.
var ucum = map[catalog.Unit]string{catalog.Bytes: "By", catalog.Seconds: "s", catalog.Ratio: "1"}

// A Source is an [*ember.Cache] of any key and value types.
type Source interface{ Stats() ember.Stats }

// A NearSource is a *nearcache.Cache of any key and value types.
type NearSource interface{ Stats() near.Stats }

// Register makes provider read cache once for each collection, with the attribute cache=name, until
// the result is unregistered. Give each cache its own name. Hits and misses stay at zero unless the
// cache has [ember.WithStats].
func Register(provider metric.MeterProvider, name string, cache Source) (metric.Registration, error) {
	return register(provider, name, cache, catalog.Of)
}

// RegisterNear is [Register] for a near cache. Its metrics begin with ember.near.
func RegisterNear(provider metric.MeterProvider, name string, cache NearSource) (metric.Registration, error) {
	return register(provider, name, cache, catalog.OfNear)
}

func register[S any](provider metric.MeterProvider, name string, cache interface{ Stats() S }, metrics func(S) []catalog.Metric) (metric.Registration, error) {
	if !utf8.ValidString(name) { // an OTLP exporter would fail on it, for every metric in the batch
		return nil, fmt.Errorf("emberotel: the cache name %q is not valid UTF-8", name)
	}
	meter := provider.Meter(scope)
	var instruments []metric.Float64Observable // in the catalog's order
	var observables []metric.Observable
	var zero S
	for _, m := range metrics(zero) {
		instrument, err := newInstrument(meter, m)
		if err != nil {
			return nil, fmt.Errorf("emberotel: %s: %w", m.Name, err)
		}
		instruments, observables = append(instruments, instrument), append(observables, instrument)
	}
	attributes := metric.WithAttributes(attribute.String(catalog.CacheLabel, name))
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for i, m := range metrics(cache.Stats()) {
			observer.ObserveFloat64(instruments[i], m.Value, attributes)
		}
		return nil
	}, observables...)
}

func newInstrument(meter metric.Meter, m catalog.Metric) (metric.Float64Observable, error) {
	description, unit := metric.WithDescription(m.Help), metric.WithUnit(ucum[m.Unit])
	if m.Kind == catalog.Counter {
		return meter.Float64ObservableCounter(m.Name, description, unit)
	}
	return meter.Float64ObservableGauge(m.Name, description, unit)
}
