package adaptive

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAFieldKeepsItsCostRoundedAndItsUses(t *testing.T) {
	m := New()
	assert.Zero(t, Cost(Field(3, 9)))
	for cost := leastCost; cost < 48*time.Second; cost += cost / 7 {
		field := m.Hit(m.WithCost(Field(1, 9), cost), 12, 1)
		assert.Less(t, field, uint32(1<<24))
		assert.Equal(t, Field(2, 12), field&^gradeMask)
		assert.InDelta(t, 0, math.Log(float64(Cost(field))/float64(cost)), math.Log(gradeRatio)/2+1e-9)
		assert.Equal(t, field, m.WithCost(field, Cost(field)), "a saved cost keeps its grade")
	}
	assert.Equal(t, leastCost, Cost(m.WithCost(0, 1)))
	assert.Equal(t, uint32(grades-1), gradeOf(m.WithCost(0, math.MaxInt64)))
}

func TestWeightsAreRelativeToTheTypicalCost(t *testing.T) {
	m := New()
	assert.InDelta(t, 2, m.ByCost(2, Field(0, 0)), 0, "before any cost")
	for _, typical := range []time.Duration{time.Second, time.Millisecond} {
		var field uint32
		for range 20_000 {
			field = m.WithCost(0, typical)
		}
		assert.InDelta(t, 1, m.ByCost(1, field), 0.01)
		assert.InDelta(t, 1, m.ByCost(1, Field(0, 0)), 0)
		assert.InEpsilon(t, 27, m.ByCost(1, field+3<<gradeShift), 0.1)
	}
}

func TestRankByCostStaysInRange(t *testing.T) {
	assert.LessOrEqual(t, RankByCost(255, 0, math.MaxInt64), uint8(240))
	assert.Greater(t, RankByCost(255, 0, math.MaxInt64), RankByCost(255, 0, 10*time.Second))
	assert.Less(t, RankByCost(0, math.MaxUint64, 1), RankByCost(0, 100, 1))
	assert.Less(t, RankByCost(6, 0, time.Millisecond), RankByCost(0, 32, time.Second))
}
