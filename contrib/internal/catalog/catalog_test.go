package catalog

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/internal/near"
)

func TestEveryFigureHasOneMetric(t *testing.T) {
	checkFigures(t, Of)
	checkFigures(t, OfNear)
	checkFigures(t, func(f ember.Forecast) []Metric { return Of(ember.Stats{Forecast: f}) })
}

func checkFigures[S ember.Stats | ember.Forecast | near.Stats](t *testing.T, metrics func(S) []Metric) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[S]()) {
		if field.Name == "Name" || field.Name == "Policy" || field.Name == "Forecast" {
			continue
		}
		var stats S
		figure := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index)
		if figure.Kind() == reflect.Bool {
			figure.SetBool(true)
		} else {
			figure.Set(reflect.ValueOf(7).Convert(field.Type))
		}
		var moved []string
		for _, m := range metrics(stats) {
			if m.Value != 0 {
				moved = append(moved, m.Name)
			}
		}
		assert.Len(t, moved, 1, field.Name)
	}
}
