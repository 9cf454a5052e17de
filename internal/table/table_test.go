package table

import (
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBucketFillsACacheLine(t *testing.T) {
	if strconv.IntSize != 64 {
		t.Skip("it is laid out for 64-bit platforms")
	}
	require.EqualValues(t, 64, bucketBytes)
}

func TestBitmapFindsRareBitsThroughItsLevels(t *testing.T) {
	const buckets = 10_000
	m := bitmap{make([]atomic.Uint64, indexWords(buckets)), wordsFor(buckets)}
	for _, i := range []int{buckets - 1, 4096, 4095, 64, 63} {
		m.set(i, true)
		require.Equal(t, i, m.next(0))
	}
	for _, i := range []int{63, 64, 4095, 4096, buckets - 1} {
		require.Equal(t, i, m.next(1))
		m.set(i, false)
	}
	require.GreaterOrEqual(t, m.next(0), buckets)
}

// Bits are planted in words that the summary says are empty, so a search that read those words would find them.
func TestSearchForATimedChainSkipsEmptyWords(t *testing.T) {
	const buckets, wanted = 1 << 19, 1<<19 - 7
	chains := New(buckets, 1, nil).timedChains()
	chains.set(wanted, true)
	for word := 1; word < wanted/64; word++ {
		chains.words[word].Store(1)
	}
	require.Equal(t, wanted, chains.next(0))
}
