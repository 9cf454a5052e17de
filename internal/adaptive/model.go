// Package adaptive ranks cache entries by the hits that they are expected to earn for the time that they are held.
package adaptive

import (
	"math"
	"sync"
	"sync/atomic"
)

// Model is what a cache has learned about its workload. It is safe for concurrent use.
type Model struct {
	scores  [cells]atomic.Uint32
	history history
	hits    [cells]atomic.Uint32

	mu             sync.Mutex
	pastHits, held [cells]float32
}

// New returns a model that has learned nothing.
func New() *Model {
	m := &Model{}
	m.rebuild()
	return m
}

// Hit records a use of an entry and returns its new field.
func (m *Model) Hit(field, now, hash uint32) uint32 {
	m.hits[cellOf(field, now)].Add(1)
	uses := Uses(field)
	if uses < 3 || (hash+now)*0x9e3779b1>>(34-uses) == 0 {
		uses++
	}
	return Field(uses, now)
}

// Score returns the worth of an entry; the lowest goes first.
func (m *Model) Score(field, now uint32) float32 {
	return math.Float32frombits(m.scores[cellOf(field, now)].Load())
}

func (m *Model) rebuild() {
	for class := range classes {
		var rate [ages]float32
		for age := range ages {
			c := class*ages + age
			prior := 3 * float32(1+2*class) / ticksPerTurnover
			rate[age] = (m.pastHits[c] + 8*prior) / (m.held[c] + 8)
		}
		for from := range ages {
			var hits, held, best float32
			alive := float32(1)
			for age := from; age < ages; age++ {
				time := alive * ageWidth(age) / (1 + rate[age]*ageWidth(age))
				hits, held, alive = hits+time*rate[age], held+time, alive-time*rate[age]
				best = max(best, hits/held)
			}
			m.scores[class*ages+from].Store(math.Float32bits(best))
		}
	}
}
