package ember

const poolSize = 16

// A candidate for eviction names its entry by hash, since a pointer would keep a removed value alive.
type candidate struct {
	score   uint64 // the lowest goes first
	hash    uint32
	witness uint32 // what the score was computed from; if the entry no longer shows it, the score is void
}

// A pool keeps the best candidates among the samples of past evictions.
type pool struct {
	candidates [poolSize]candidate // by falling score, so the next victim is last
	len        int
}

// admits reports whether offer would keep a candidate with that score.
func (p *pool) admits(score uint64) bool {
	return p.len < poolSize || score < p.candidates[0].score
}

// offer adds a candidate that the pool admits. Among equal scores the earlier arrival goes first.
func (p *pool) offer(c candidate) {
	i := p.len
	if i < poolSize {
		for p.len++; i > 0 && p.candidates[i-1].score <= c.score; i-- {
			p.candidates[i] = p.candidates[i-1]
		}
	} else {
		for i = 0; i < poolSize-1 && p.candidates[i+1].score > c.score; i++ {
			p.candidates[i] = p.candidates[i+1]
		}
	}
	p.candidates[i] = c
}

// pop removes the next victim from a pool that is not empty.
func (p *pool) pop() candidate {
	p.len--
	return p.candidates[p.len]
}
