package sizeof

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type tableRow struct {
	Name string
	Pad  [10]int64
}

// An indexedTable has its index first, so a walk meets the rows before their array.
type indexedTable struct {
	ByRank []*tableRow
	Rows   []tableRow
}

func newIndexedTable() *indexedTable {
	table := &indexedTable{make([]*tableRow, 32), make([]tableRow, 32)}
	for i := range table.Rows {
		table.Rows[i].Name, table.ByRank[i] = text(32), &table.Rows[i]
	}
	return table
}

// assertAlways checks both sampled walks and the others.
func assertAlways[T any](t *testing.T, want int64, build func() T) {
	t.Helper()
	m := meterOf[T]()
	for i := range 2 * overlapWalks {
		require.Equal(t, want, measure(t, m, i, build()).Bytes, "write %d", i)
	}
	alone, err := Of(build())
	require.NoError(t, err)
	assert.Equal(t, want, alone)
}

func TestAnObjectInsideAnotherCountsOnce(t *testing.T) {
	unindexed := newIndexedTable()
	clear(unindexed.ByRank)
	assertAlways(t, heapOf(t, unindexed), newIndexedTable)

	type document struct {
		Text  string
		Lines []string
	}
	assertAlways(t, heapOf(t, &document{text(1024), make([]string, 32)}), func() *document {
		whole := strings.Repeat(text(31)+"\n", 32)
		return &document{whole, strings.SplitN(whole, "\n", 32)}
	})
}

func TestOverlapsInAParentCountOnce(t *testing.T) {
	type query struct{ Table *indexedTable }
	m, table := meterOf[*query](), newIndexedTable()
	measure(t, m, 1, &query{table})
	shares := measure(t, m, 2, &query{table}).Shares
	require.NotNil(t, shares)
	assert.Equal(t, heapOf(t, table), shares.graph.bytes)
}

func TestListingStopsWhenOverlapsDo(t *testing.T) {
	m := meterOf[*indexedTable]()
	measure(t, m, 0, newIndexedTable())
	for i := range overlapWalks {
		require.Positive(t, m.tracker.Load().overlaps.Load())
		measure(t, m, i, &indexedTable{Rows: make([]tableRow, 4)})
	}
	assert.Zero(t, m.tracker.Load().overlaps.Load())
}
