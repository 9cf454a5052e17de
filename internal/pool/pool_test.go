package pool

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPoolKeepsTheLowestScoresInOrderOfArrival(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var p Pool
	var want []Candidate
	for i := range uint32(5000) {
		if p.len > 0 && random.IntN(3) == 0 {
			require.Equal(t, want[0], p.Pop())
			want = want[1:]
			continue
		}
		offered := Candidate{Score: random.Uint64N(20), Hash: i}
		if offered.Score < p.Bar(Size) {
			p.Offer(offered)
		}
		want = append(want, offered)
		slices.SortStableFunc(want, func(a, b Candidate) int { return cmp.Compare(a.Score, b.Score) })
		want = want[:min(len(want), 16)]
		require.Equal(t, len(want), int(p.len))
	}
}
