package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestTheHeapStaysAtTheBudget(t *testing.T) {
	const budgetMiB = 8.0
	var out strings.Builder
	require.NoError(t, run(&out, budgetMiB<<20, ember.Adaptive, 50_001))

	var requests, entries, evictions int
	var fetched, hitRatio, accounted, heap float64
	lastRow := strings.Split(out.String(), "\n")[2+reports]
	_, err := fmt.Sscanf(lastRow, "%d %f MiB %f%% %d %d %f MiB %f MiB", &requests, &fetched, &hitRatio, &entries, &evictions, &accounted, &heap)
	require.NoError(t, err, lastRow)

	assert.Equal(t, 50_001, requests)
	assert.Greater(t, fetched, 5*budgetMiB)
	assert.InDelta(t, float64(requests)*(1-hitRatio/100), entries+evictions, 50, "every miss is cached or was evicted")
	assert.LessOrEqual(t, accounted, budgetMiB)
	assert.InEpsilon(t, budgetMiB, heap, 0.05)
}
