package share

// How a member that is full gets more room. One move evicts what the write needs, or a few entries if that is more.

const (
	// A member that found no room looks again after this many evictions, or after this part of the pool if that is sooner.
	evictionsPerLook = 32
	lookDivisor      = 1024

	entriesPerMove = 16
	moveDivisor    = 256 // a move is at most this part of the pool, unless the write needs more
)

// Ask is called, with no lock held, by a write of need bytes that does not fit in m's limit.
// It reports whether to try again. If not, the cache should evict.
func (m *Member) Ask(need int64) bool {
	if m.unheard.Add(need) < m.patience.Load() {
		return false
	}
	return m.obtain(need, false)
}

// Claim is Ask for a write that would otherwise fail. It takes from anyone, and passes the guard's ceiling.
// It reports false only if the bytes are not to be had.
func (m *Member) Claim(need int64) bool { return m.obtain(need, true) }

// AskIdle is Ask for a write that must make nobody evict.
func (m *Member) AskIdle(need int64) bool {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	if m.pool.checkDrain(); m.left || m.pool.draining {
		return false
	}
	wanted := m.occupied() + need
	m.pool.takeIdle(m, wanted)
	return m.limit >= wanted
}

// Idle returns about how many bytes m could add without anyone evicting.
func (m *Member) Idle() int64 {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := p.room()
	for _, other := range p.members {
		if other != m {
			limit -= other.needed()
		}
	}
	return min(limit, p.most(m, p.room())) - m.used()
}

// occupied returns the part of m's limit that a write cannot have without evicting.
func (m *Member) occupied() int64 {
	bytes := m.used() + m.cache.Wanted()
	if m.terms.SpareDivisor != 0 {
		bytes += m.limit / m.terms.SpareDivisor
	}
	return bytes
}

// needed returns the part of m's limit that is not idle.
func (m *Member) needed() int64 {
	return max(m.occupied()+min(m.slack, m.limit/4), m.terms.Floor, 1) // a limit of 0 reads as none
}

// obtain reports whether it got any further. A donor that turns out to have no victims is not chosen again in this round.
func (m *Member) obtain(need int64, urgent bool) bool {
	if need > m.pool.Size()/moveDivisor && !m.couldAdd(need) {
		return m.AskIdle(need) // nobody should evict for a write that is bound to fail
	}
	for {
		donor, bytes, raised := m.plan(need, urgent)
		if donor == nil {
			return raised
		}
		if m.move(donor, bytes) {
			return true
		}
	}
}

func (m *Member) move(donor *Member, bytes int64) (evicted bool) {
	defer func() { m.receive(donor, bytes, evicted) }() // also if the donor's clock panics
	return donor.cache.Evict(2 * bytes)                 // so that a donor that has fallen behind catches up
}

// plan raises m's limit if that takes no eviction. Otherwise it may lower a donor's by bytes.
func (m *Member) plan(need int64, urgent bool) (donor *Member, bytes int64, raised bool) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if m.left {
		return nil, 0, false
	}
	stalled := p.checkDrain()
	p.addTurnover(m.unheard.Swap(0))
	m.slack = max(m.slack, need)
	m.patience.Store(0)
	wanted, old := m.occupied()+need, m.limit
	if wanted <= old {
		return nil, 0, !urgent || !stalled // another write has got room meanwhile, or m is frozen
	}
	if p.takeIdle(m, wanted); m.limit >= wanted {
		return nil, 0, true
	}
	if donor, bytes = p.chooseDonor(m, min(wanted-m.limit, need), urgent); donor != nil {
		donor.setLimit(donor.limit - bytes)
		return donor, bytes, false
	}
	if urgent || m.limit < m.terms.Floor {
		if donor, bytes = p.findLaggard(m, min(wanted, p.most(m, p.room()))-m.limit); donor != nil {
			return donor, bytes, false
		}
		if p.takeIdle(m, wanted); m.limit >= wanted { // the last laggard has just caught up
			return nil, 0, true
		}
	}
	if urgent {
		m.raise(min(p.freeIn(m, p.Size()), wanted-m.limit+m.limit/64))
		return nil, 0, m.limit > old
	}
	m.patience.Store(min(evictionsPerLook*m.meanEntry(), p.room()/lookDivisor))
	return nil, 0, false
}

// receive ends a move.
func (m *Member) receive(donor *Member, bytes int64, evicted bool) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	held := donor.held
	if !donor.left {
		donor.setLimit(donor.limit)
	}
	if !evicted && !donor.left {
		donor.stuck = true
		donor.setLimit(min(donor.held, donor.limit+bytes, donor.terms.Cap))
	}
	if !m.left {
		// What the donor let go of is m's even in a pool that is above its size: the sum does not rise.
		m.raise(max(p.free(m), min(held-donor.held, bytes, p.most(m, p.room())-m.limit)))
		m.slack = max(m.slack, bytes)
	}
	if !evicted && p.draining {
		donor.excuse()
	}
}

func (m *Member) meanEntry() int64 {
	bytes, entries := m.cache.Used()
	return bytes / max(entries, 1)
}

// takeIdle raises m's limit toward wanted with room that nobody uses. It takes half of another's idle room
// if that is more than it needs, so that a cache fills in few steps.
func (p *Pool) takeIdle(m *Member, wanted int64) {
	m.raise(p.free(m))
	for _, other := range p.members {
		if other == m || m.limit >= wanted {
			continue
		}
		keep := other.needed()
		if bytes := min(other.limit-keep, p.most(m, p.room())-m.limit); bytes > 0 {
			other.releaseIdle(min(bytes, max(wanted-m.limit, (other.limit-keep)/2)))
			m.raise(p.free(m))
		}
	}
}

// findLaggard returns a member that has yet to evict down to its limit, and how much of short bytes it owes. It may return nil.
func (p *Pool) findLaggard(m *Member, short int64) (donor *Member, bytes int64) {
	for _, other := range p.members {
		if bytes = min(short, min(other.used(), other.held)-max(other.limit, other.kept())); other != m && bytes > 0 {
			return other, bytes
		}
	}
	return nil, 0
}

// chooseDonor returns the member that should evict for m, which lacks short bytes, and how much. It may return nil.
func (p *Pool) chooseDonor(m *Member, short int64, urgent bool) (donor *Member, bytes int64) {
	equal := p.room() / int64(len(p.members))
	m.newcomer = m.newcomer && m.limit < min(equal, m.terms.Cap)
	owed := urgent || m.limit < max(m.terms.Floor, p.leastShare(m))
	for _, other := range p.members {
		spare := other.limit - max(other.kept(), p.leastShare(other))
		switch {
		case other == m:
			continue
		case urgent && m.terms.Victims == AnyEntry, m.limit < m.terms.Floor:
			spare = other.limit - other.kept()
		case owed:
		case m.newcomer && other.limit > equal:
			spare = min(spare, other.limit-equal)
		default:
			spare = min(spare, m.allowance(other))
		}
		if spare > 0 && (donor == nil || other.worth.loss < donor.worth.loss) {
			donor, bytes = other, spare
		}
	}
	if donor == nil {
		return nil, 0
	}
	if !p.overfull() { // or else m would grow later into the room that it does not need now
		short = max(short, min(entriesPerMove*donor.meanEntry(), p.room()/moveDivisor))
	}
	bytes = min(bytes, short, p.most(m, p.room())-m.limit)
	if bytes <= 0 {
		return nil, 0
	}
	donor.worth.given += bytes
	return donor, bytes
}
