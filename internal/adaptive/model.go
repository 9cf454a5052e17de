// Package adaptive ranks cache entries by the hits that they are expected to earn for the time that they are held.
// It builds on LHD (Beckmann, Chen and Cidon, NSDI 2018).
//
// Time is counted in inserts. A turnover is as many inserts as the cache has entries, and a tick is 1/32 of that.
// The cache owns the clock and passes the current tick as now. Hashes are 32 well-mixed bits.
//
// Readers call Model.Hit and Model.Missed, which take no lock. Each evictor has a Hand, which buffers what it sees and
// merges it into the model now and then. Only a merge, a rebuild of the scores and a change of the history's size take a lock.
package adaptive

import (
	"math"
	"sync/atomic"
)

const cacheLine = 64

// Model is what a cache has learned about its workload. It is safe for concurrent use.
type Model struct {
	ratings  [ratedCells]atomic.Uint32
	history  atomic.Pointer[history]
	learner  atomic.Pointer[learner]  // nil until the first eviction
	costs    atomic.Pointer[costs]    // nil until the first cost
	refusals atomic.Pointer[refusals] // nil until the first refusal
	sizing   sizing
}

// A rating is a cell's score as float32 bits, with the sign and the low bits of the mantissa given over to flags.
const (
	// Ties go by age, which is XORed into these bits. They are clear to evict the younger entry, which in
	// a loop is the further from its next use, and set to evict the older.
	olderFirst = maxAge
	// hotFlag marks a cell whose entries may be very hot: they were used in this tick or the last, and earn
	// hotRate or more. It also marks entries that wait for a likely first read.
	hotFlag = maxAge + 1
	hotRate = 2.0 / TicksPerTurnover
	// waitingFlag marks the cells of unasked keys in their first turnover.
	waitingFlag = 1 << 31
	// A tick of fewer inserts than this hides few hits, so then only the last class may be very hot.
	longTick = 20
)

func rating(score float32, flags uint32) uint32 {
	return math.Float32bits(score)&^(olderFirst|hotFlag) | flags
}

// New returns a model that has learned nothing. It evicts unread entries before others, the oldest first.
func New() *Model {
	m := &Model{}
	for cell := range m.ratings {
		class, span := cell/spans%classes, cell%spans
		if class != unread {
			m.ratings[cell].Store(rating(hopedRate(class), olderFirst|hotFlag))
		} else if span < youngSpans {
			m.ratings[cell].Store(rating(awaitedScore/spanEnd[span]*spanEnd[youngSpans-1], olderFirst|hotFlag))
		} else {
			m.ratings[cell].Store(rating(recencyWeight/spanEnd[span], olderFirst))
		}
	}
	return m
}

// Hit records a use of an entry, and returns the entry's new field. A read that removes the entry is a use too.
func (m *Model) Hit(field, now, hash uint32) uint32 {
	class, age, random := classOf(field), ageOf(field, now), dice(hash, now)
	if age == 0 && class != unread {
		return field // it rests, or now is stale
	}
	if l := m.learner.Load(); l != nil {
		if age > 0 {
			cell := cellOf(class, age)
			count(&l.hits[cell], l.strides[cell].Load(), random)
		}
		if class == classes-1 && age <= hotAge {
			now += Rest
		}
	}
	return field&gradeMask | pack(promoted(class, age, random), now)
}

// Missed records a read that found nothing. It counts the first read of a key that was evicted unread, because Admit
// may never hear of it: a caller who has lost a login does not write it again. It takes no lock.
func (m *Model) Missed(hash, now uint32) {
	past := m.history.Load()
	if past == nil {
		return
	}
	if past.demand.watches(hash) {
		past.demand.recordMiss(hash)
	}
	set := past.setOf(hash)
	if set == nil {
		return
	}
	ghosts := ghostSet(set.Load())
	// Most misses end here, so the one hash in 256 whose fingerprint is not its low bits goes uncounted.
	way, found := ghosts.find(unread<<fingerprintBits|ghost(hash&fingerprintMask), identityMask)
	if !found || hash&fingerprintMask == 0 {
		return
	}
	if age, l := ghosts.at(way).age(now), m.learner.Load(); age > 0 && l != nil {
		cell := cellOf(unread, age)
		count(&l.lostReads[cell], l.strides[cell].Load(), dice(hash, now))
		set.Store(uint64(ghosts.with(way, newGhost(hash, pack(echoed, now), now))))
	}
}

// count counts one hit in a stride as that many. The stride is skipped+1, a power of two. It reads random above
// its low byte, which is for promoted.
func count(counter *atomic.Uint32, skipped, random uint32) {
	if random>>8&skipped == 0 {
		counter.Add(skipped + 1)
	}
}

// Score returns what an entry is worth, in hits a tick. Its sign is a flag for PerByte, and the lowest magnitude should go first.
func (m *Model) Score(field, now uint32) float32 {
	age := ageOf(field, now)
	return m.score(cellOf(rowOf(field), age), age)
}

func (m *Model) score(cell, age uint32) float32 {
	return math.Float32frombits(m.ratings[cell].Load() ^ age)
}

// PerByte weighs a Score by the entry's size. An entry that may be very hot stays above all that are not: its field
// shows at most one hit a tick however hot it is, and evicting it would free its room only briefly.
//
// A key that waits for its first reader counts as one of the mean size, or a flood of small keys would push out the
// larger ones long before LRU would. Only one that is far larger than the mean pays for that.
func PerByte(score float32, bytes, meanBytes int64) float32 {
	const mostForgiven = 64 // times the mean
	if flags := math.Float32bits(score); flags&(hotFlag|waitingFlag) != 0 {
		if flags&hotFlag != 0 {
			score *= 1 << 64
		}
		if flags&waitingFlag != 0 {
			score, bytes = -score, max(meanBytes, bytes/mostForgiven, 1)
		}
	}
	return score / float32(bytes)
}
