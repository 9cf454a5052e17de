package ember

import "math"

const poolSize = 16

// A candidate for eviction names its entry by hash, since a pointer would keep a removed value alive.
type candidate struct {
	score   uint64 // the lowest goes first
	hash    uint32
	witness uint32 // what the score was computed from; if the entry no longer shows it, the score is void
}

// A pool keeps the best candidates among the samples of past evictions. It is a ring, by falling
// score, so that neither dropping the worst nor taking the best moves the others.
type pool struct {
	ring       [poolSize]candidate
	first, len uint
}

func (p *pool) at(i uint) *candidate { return &p.ring[(p.first+i)%poolSize] }

// bar returns the score that a candidate must be below to be kept. Once the pool holds enough, that is its worst.
func (p *pool) bar(enough uint) uint64 {
	if p.len < enough {
		return math.MaxUint64
	}
	return p.at(0).score
}

// offer adds a candidate that is below the bar, moving the shorter side. Among equal scores the earlier arrival goes first.
func (p *pool) offer(c candidate) {
	ring, first, end := &p.ring, p.first, p.first+p.len
	if p.len == poolSize {
		first++
	}
	var i uint
	if first == end || c.score < ring[(first+(end-first)/2)%poolSize].score {
		for i, end = end, end+1; i != first && ring[(i-1)%poolSize].score <= c.score; i-- {
			ring[i%poolSize] = ring[(i-1)%poolSize]
		}
	} else {
		first--
		for i = first; ring[(i+1)%poolSize].score > c.score; i++ { // it stops at the middle
			ring[i%poolSize] = ring[(i+1)%poolSize]
		}
	}
	ring[i%poolSize] = c
	p.first, p.len = first, end-first
}

// pop removes the next victim from a pool that is not empty.
func (p *pool) pop() candidate {
	p.len--
	return *p.at(p.len)
}
