package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShortSoak(t *testing.T) {
	require.NoError(t, run(settings{duration: 4 * time.Second, phase: 80 * time.Millisecond, workers: 8, seed: 1, progress: t.Output()}))
}

func TestShortSoakOffTheHeap(t *testing.T) {
	require.NoError(t, run(settings{duration: 3 * time.Second, phase: 80 * time.Millisecond, workers: 8, seed: 1, offHeap: true, progress: t.Output()}))
}

func TestLedgerNoticesWrongReports(t *testing.T) {
	for name, misreport := range map[string]func(*ledger, *item){
		"twice":             func(l *ledger, it *item) { l.settle("key", it, reported); l.settle("key", it, reported) },
		"after a refusal":   func(l *ledger, it *item) { l.settle("key", it, returned); l.settle("key", it, reported) },
		"damaged":           func(l *ledger, it *item) { it.payload[len(it.payload)-1]++; l.settle("key", it, reported) },
		"under another key": func(l *ledger, it *item) { l.settle("other", it, reported) },
	} {
		var l ledger
		misreport(&l, l.issue("key"))
		assert.Error(t, l.failure(), name)
	}
}
