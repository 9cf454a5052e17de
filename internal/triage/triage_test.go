package triage

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

type item struct {
	rank   uint8
	weight float64
}

// fill returns the weighted sum of the ranks of the items that are admitted and fit.
func fill(items []item, room float64, admit func(uint8, float64, float64) bool) (worth float64) {
	for _, it := range items {
		if admit(it.rank, it.weight, room) && it.weight <= room {
			room -= it.weight
			worth += float64(it.rank) * it.weight
		}
	}
	return worth
}

func everything(uint8, float64, float64) bool { return true }

func TestNearlyAsGoodAsSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	items := make([]item, 20_000)
	for i := range items {
		items[i] = item{uint8(random.IntN(256)), random.ExpFloat64()}
	}
	sorted := slices.SortedFunc(slices.Values(items), func(a, b item) int { return cmp.Compare(b.rank, a.rank) })
	for _, room := range []float64{200, 2000, 10_000, 18_000} {
		assert.InEpsilon(t, fill(sorted, room, everything), fill(items, room, New(uint64(len(items))).Admit), 0.02, "room %v", room)
	}
}

func TestAdmitsAllOfAStreamThatFits(t *testing.T) {
	s := New(256)
	for i := range 256 {
		assert.True(t, s.Admit(uint8(255-i), 1, float64(256-i)), i)
	}
}

func TestAStreamLongerThanAnnouncedTakesWhatIsLeft(t *testing.T) {
	s := New(1)
	assert.True(t, s.Admit(9, 1, 2))
	assert.True(t, s.Admit(0, 1, 1))
	assert.False(t, s.Admit(9, 1, 0))
}

func TestRecoversFromAMisleadingStart(t *testing.T) {
	items := make([]item, 10_000)
	for i := range items {
		if items[i].weight = 1; i >= 2000 && i%10 == 0 {
			items[i].rank = 1
		}
	}
	assert.InEpsilon(t, 800, fill(items, 2000, New(uint64(len(items))).Admit), 0.01)
}
