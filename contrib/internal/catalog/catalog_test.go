package catalog

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ember/ember"
)

func TestEveryFigureHasOneMetric(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[ember.Stats]()) {
		if field.Name == "Policy" {
			continue
		}
		var stats ember.Stats
		reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(7).Convert(field.Type))
		var moved []string
		for _, m := range Of(stats) {
			if m.Value != 0 {
				moved = append(moved, m.Name)
			}
		}
		assert.Len(t, moved, 1, field.Name)
	}
}
