package emberotel_test

import (
	"context"
	"fmt"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberotel"
)

func ExampleRegister() {
	reader := sdk.NewManualReader() // a service has a periodic reader with an exporter
	provider := sdk.NewMeterProvider(sdk.WithReader(reader))

	pages, err := ember.New[string, []byte](ember.WithMaxEntries(500), ember.WithStats())
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	if _, err := emberotel.Register(provider, "pages", pages); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "ember.entries.limit" {
			fmt.Println("limit:", m.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
		}
	}
	// Output: limit: 500
}
