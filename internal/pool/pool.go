// Package pool keeps the best candidates for eviction among the samples of past evictions, as Redis's eviction pool does.
package pool

import "math"

// Size is the most candidates that a Pool holds.
const Size = 16

// A Candidate names its entry by hash, since a pointer would keep a removed value alive.
type Candidate struct {
	Score uint64 // the lowest goes first
	Hash  uint32
	State uint32 // what the score was computed from; if the entry no longer shows it, the score is void
}

// A Pool is a ring, by falling score, so that neither dropping the worst nor taking the best moves the others.
// It is not safe for concurrent use.
type Pool struct {
	ring       [Size]Candidate
	first, len uint
}

// Empty reports whether there is no candidate.
func (p *Pool) Empty() bool { return p.len == 0 }

// Clear drops all candidates.
func (p *Pool) Clear() { p.len = 0 }

// Bar returns the score that a candidate must be below to be kept. Once the pool holds enough, that is its worst.
func (p *Pool) Bar(enough uint) uint64 {
	if p.len < enough {
		return math.MaxUint64
	}
	return p.ring[p.first%Size].Score
}

// Offer adds a candidate that is below the bar, moving the shorter side. Among equal scores the earlier arrival goes first.
func (p *Pool) Offer(c Candidate) {
	ring, first, end := &p.ring, p.first, p.first+p.len
	if p.len == Size {
		first++
	}
	var i uint
	if first == end || c.Score < ring[(first+(end-first)/2)%Size].Score {
		for i, end = end, end+1; i != first && ring[(i-1)%Size].Score <= c.Score; i-- {
			ring[i%Size] = ring[(i-1)%Size]
		}
	} else {
		first--
		for i = first; ring[(i+1)%Size].Score > c.Score; i++ { // it stops at the middle
			ring[i%Size] = ring[(i+1)%Size]
		}
	}
	ring[i%Size] = c
	p.first, p.len = first, end-first
}

// Pop removes the next victim from a pool that is not empty.
func (p *Pool) Pop() Candidate {
	p.len--
	return p.ring[(p.first+p.len)%Size]
}
