// Package adaptive ranks cache entries by the hits that they are expected to earn for the time that they are held.
// It builds on LHD (Beckmann, Chen and Cidon, NSDI 2018).
//
// Time is counted in inserts. A turnover is as many inserts as the cache has entries, and a tick is 1/32 of that.
// The cache owns the clock and passes the current tick as now. Hashes are 32 well-mixed bits.
//
// Readers call Model.Hit, which takes no lock. Each evictor has a Hand, which buffers what it sees and merges it into
// the model now and then. Only a merge, a rebuild of the scores and a change of the history's size take a lock.
package adaptive

import (
	"math"
	"sync/atomic"
)

const cacheLine = 64

// Model is what a cache has learned about its workload. It is safe for concurrent use.
type Model struct {
	// ratings is written once an epoch and hits all the time, so they keep to their own cache lines.
	ratings [cells]atomic.Uint32
	history atomic.Pointer[history]
	learner atomic.Pointer[learner] // nil until the first eviction
	_       [cacheLine]byte
	hits    [cells]atomic.Uint32 // of residents, in this epoch
	sizing  sizing
}

// A rating is a cell's score as float32 bits, with the low bits of the mantissa given over to the cell's stride:
// one hit in stride is counted, as stride hits. A stride is a power of two, or zero to count nothing.
const strideMask = maxAge

func rating(score float32, stride uint32) uint32 { return math.Float32bits(score)&^strideMask | stride }

// New returns a model that has learned nothing.
func New() *Model {
	m := &Model{}
	for class := range classes {
		for span := range spans {
			score := hopedRate(class)
			if class == unread && span < youngSpans {
				score += awaitedScore
			}
			m.ratings[class*spans+span].Store(rating(score, 0))
		}
	}
	return m
}

// Hit records a use of an entry, and returns the entry's new field.
func (m *Model) Hit(field, now, hash uint32) uint32 {
	class, age, random := classOf(field), ageOf(field, now), dice(hash, now)
	if age > 0 {
		m.countHit(cellOf(class, age), random)
	} else if class != unread {
		return field // it rests, or now is stale
	}
	if class == classes-1 && age <= hotAge && m.learner.Load() != nil {
		now += Rest
	}
	return pack(promoted(class, age, random), now)
}

// Missed records a read that found nothing. It counts the first read of a key that was evicted unread, because Admit
// may never hear of it: a caller who has lost a login does not write it again. It takes no lock.
func (m *Model) Missed(hash, now uint32) {
	set := m.history.Load().setOf(hash)
	if set == nil {
		return
	}
	ghosts := ghostSet(set.Load())
	way, found := ghosts.find(unread<<fingerprintBits|fingerprint(hash), identityMask)
	if !found {
		return
	}
	if age := ghosts.at(way).age(now); age > 0 {
		m.countHit(cellOf(unread, age), dice(hash, now))
		set.Store(uint64(ghosts.with(way, newGhost(hash, pack(echoed, now), now))))
	}
}

// countHit reads random above its low byte, which is for promoted.
func (m *Model) countHit(cell, random uint32) {
	if stride := m.ratings[cell].Load() & strideMask; stride != 0 && random>>8&(stride-1) == 0 {
		m.hits[cell].Add(stride)
	}
}

// Score returns what an entry is worth, in hits a tick. It is positive, and the lowest should go first.
func (m *Model) Score(field, now uint32) float32 {
	age := ageOf(field, now)
	return m.score(cellOf(classOf(field), age), age)
}

// score breaks ties in favour of the older entry, which in a loop is the nearer to its next use.
func (m *Model) score(cell, age uint32) float32 {
	return math.Float32frombits(m.ratings[cell].Load()&^strideMask | age)
}

// PerByte weighs a score by the entry's size. An entry that is expected to earn two hits a turnover or more stays above all
// that are not: its field shows at most one hit a tick however hot it is, and evicting it would free its room only briefly.
func PerByte(score float32, bytes int64) float32 {
	const hot = 2.0 / TicksPerTurnover
	if score >= hot {
		score *= 1 << 64
	}
	return score / float32(bytes)
}
