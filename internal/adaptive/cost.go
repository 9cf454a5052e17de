package adaptive

// A cost is the time that a value took to make. A field holds its logarithm, as a grade from 1 to 15, or 0 for none.
//
// An entry's score is multiplied by the weight of its grade, which is its cost over the typical one. So an entry
// with no cost counts as typical. Weights are read with no lock, and a writer that finds their lock busy moves on.

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	grades     = 16
	leastCost  = 10 * time.Microsecond // of grade 1
	gradeRatio = 3                     // so that grade 15 is 48 seconds

	// The typical grade is a mean of the first costs, and then a moving mean of one cost in costsPerSample.
	typicalSamples = 64
	costsPerSample = 32

	// Timings of equal work differ, and fall on both sides of a grade's edge. A difference from the typical
	// grade counts half at this size, and less below it.
	gradeNoise = 0.5
)

type costs struct {
	weights [grades]atomic.Uint32 // float32 bits
	_       [cacheLine]byte
	count   atomic.Uint64
	mu      sync.Mutex // guards the rest
	samples int
	typical float64
}

func gradeOf(field uint32) uint32 { return field >> gradeShift % grades }

func gradeFor(cost time.Duration) uint32 {
	steps := math.Log(float64(max(cost, leastCost))/float64(leastCost)) / math.Log(gradeRatio)
	return uint32(min(math.Round(steps)+1, grades-1))
}

// Cost returns the cost that a field records, which is rounded, or 0 if there is none.
func Cost(field uint32) time.Duration {
	grade := gradeOf(field)
	if grade == 0 {
		return 0
	}
	return leastCost * time.Duration(math.Pow(gradeRatio, float64(grade-1)))
}

// WithCost returns field with that cost, and counts it toward the typical one.
func (m *Model) WithCost(field uint32, cost time.Duration) uint32 {
	grade := gradeFor(cost)
	c := m.costs.Load()
	if c == nil {
		c = new(costs)
		c.sample(grade)
		m.costs.CompareAndSwap(nil, c)
	} else if n := c.count.Add(1); n < typicalSamples || n%costsPerSample == 0 {
		c.sample(grade)
	}
	return field&^gradeMask | grade<<gradeShift
}

// HasCosts reports whether any field has been given a cost.
func (m *Model) HasCosts() bool { return m.costs.Load() != nil }

func (c *costs) sample(grade uint32) {
	if !c.mu.TryLock() {
		return
	}
	defer c.mu.Unlock()
	c.samples = min(c.samples+1, typicalSamples)
	c.typical += (float64(grade) - c.typical) / float64(c.samples)
	c.weights[0].Store(math.Float32bits(1))
	for grade := 1; grade < grades; grade++ {
		above := float64(grade) - c.typical
		above *= above * above / (above*above + gradeNoise*gradeNoise)
		c.weights[grade].Store(math.Float32bits(float32(math.Exp(above * math.Log(gradeRatio)))))
	}
}

// weight returns 1 if c is nil.
func (c *costs) weight(grade uint32) float32 {
	if c == nil {
		return 1
	}
	return math.Float32frombits(c.weights[grade].Load())
}

// ByCost weighs a score by the cost in the entry's field. It comes after PerByte, which needs the score as it was.
func (m *Model) ByCost(score float32, field uint32) float32 {
	return score * m.costs.Load().weight(gradeOf(field))
}

// RankByCost orders entries that are not in a cache, such as a snapshot's, from 0 to 240: more is better. It takes an
// entry's rate to rise with its uses and fall with its age. With no cost it counts as one of the middle grade.
func RankByCost(uses int, age uint64, cost time.Duration) uint8 {
	const stepsPerDoubling = 7
	grade := uint32(grades / 2)
	if cost > 0 {
		grade = gradeFor(cost)
	}
	rate := float64(1+min(uses, classes-reused)) * (maxAge + TicksPerTurnover) / float64(min(age, maxAge)+TicksPerTurnover)
	return uint8(stepsPerDoubling * (math.Log2(rate) + float64(grade)*math.Log2(gradeRatio)))
}
