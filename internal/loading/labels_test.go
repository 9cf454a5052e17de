package loading

import (
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// labelsOfProfiler returns the labels of the goroutine that calls it, as a profile prints them.
func labelsOfProfiler(t *testing.T) string {
	var profile strings.Builder
	assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		if _, rest, found := strings.Cut(record, "# labels: "); found && strings.Contains(rest, "labelsOfProfiler") {
			labels, _, _ := strings.Cut(rest, "\n")
			return labels
		}
	}
	return ""
}

func TestALoaderHasOnlyItsOwnCallersProfilerLabels(t *testing.T) {
	for limit := range 2 {
		g := newGroup(limit)
		for _, route := range []string{"a", "b", "", "c", ""} {
			ctx, want := t.Context(), ""
			if route != "" {
				ctx, want = pprof.WithLabels(ctx, pprof.Labels("route", route)), `{"route":"`+route+`"}`
			}
			pprof.SetGoroutineLabels(ctx)
			<-start(ctx, g, time.Hour, func(*Call) { assert.Equal(t, want, labelsOfProfiler(t)) }).done
		}
	}
}
