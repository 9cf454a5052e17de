package share

// A pool drains from when Resize lowers its size until what the members use fits in it. Limits alone would let the sum rise
// meanwhile, as one member refills its room while another has yet to evict. So every member is frozen, and a write gets bytes
// only from an eviction: its own, or that of a laggard, which is a member above its limit. Bytes pass from one member to
// the other under the pool's lock, so that Used sees no dip either.

import "slices"

func (p *Pool) setDraining(draining bool) {
	p.draining = draining
	for _, m := range p.members {
		m.cache.SetFrozen(draining)
	}
}

// checkDrain thaws the members if they fit, and otherwise sees to it that one evicts if any can. It reports whether none can.
func (p *Pool) checkDrain() (stalled bool) {
	if !p.draining {
		return false
	}
	laggard, _ := p.findLaggard(nil, 1) // before the sum, or one that catches up in between would look like a stall
	left := p.Size()
	for _, m := range p.members {
		left -= m.used()
	}
	if left < 0 {
		// A limit may have been raised for a write since the last division, or a member may have victims again.
		if laggard == nil && slices.ContainsFunc(p.members, func(m *Member) bool { return m.used() > m.kept() }) {
			p.shrink()
			return false
		}
		return laggard == nil
	}
	for _, m := range p.members {
		m.setLimit(m.limit) // brings held up to date
	}
	p.fit() // before the thaw, since idle room under the limits could take the sum past the size again
	p.setDraining(false)
	return false
}

// Stalled reports whether the pool drains, and no member is left that could evict toward the size.
func (m *Member) Stalled() bool {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	return m.pool.checkDrain()
}

// RanOut is called by a cache that is above its limit and has no victims left.
func (m *Member) RanOut() {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.excuse()
}

// Stuck reports whether m is taken to have no victims.
func (m *Member) Stuck() bool {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	return m.stuck
}

// excuse has the others evict what m cannot. The guard learns from it too, and turns to other pools.
func (m *Member) excuse() {
	if p := m.pool; !m.left && (p.draining || m.terms.Victims == SomeEntries) {
		m.stuck = true
		m.setLimit(min(max(m.limit, m.used()), m.terms.Cap))
		p.fit()
	}
}

// Collect is called by a write of need bytes that fits in the limit of a frozen member. If it reports paid, the bytes count
// as used by m, and are the write's credit. Otherwise again says whether to try again, or to evict.
func (m *Member) Collect(need int64) (paid, again bool) {
	var credit int64
	defer func() { // also if a laggard's clock panics
		if !paid {
			m.cache.AddUsed(-credit)
		}
	}()
	for credit < need {
		laggard, bytes, stalled := m.nextLaggard(need - credit)
		if laggard == nil {
			return false, !stalled || credit > 0
		}
		bytes, found := laggard.cache.EvictAndHold(bytes)
		// A laggard that gives nothing may be waiting for the credit that this write holds.
		if !m.takeOver(laggard, bytes, found) || bytes == 0 {
			return false, true
		}
		credit += bytes
	}
	return true, false
}

func (m *Member) nextLaggard(short int64) (laggard *Member, bytes int64, stalled bool) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if stalled = p.checkDrain(); p.draining && !m.left {
		laggard, bytes = p.findLaggard(m, short)
	}
	return laggard, bytes, stalled
}

// takeOver releases the bytes that laggard holds, and reports whether m could take them.
func (m *Member) takeOver(laggard *Member, bytes int64, found bool) (taken bool) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	laggard.cache.AddUsed(-bytes)
	if taken = p.draining && !m.left && !laggard.left && m.used()+bytes <= m.limit; taken {
		m.cache.AddUsed(bytes)
	}
	if !found {
		laggard.excuse()
	}
	return taken
}
