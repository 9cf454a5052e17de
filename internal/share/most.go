package share

// Whether a large write can succeed, which must be known before anybody evicts for it. Members do not count the bytes that
// their policies may evict, since every write would pay for that. They look on demand, and only until they have found enough.

// Most returns the highest limit that m could have now. It is exact if that is less than wanted, and otherwise at least wanted.
func (m *Member) Most(wanted int64) int64 {
	most, terms, prospects := m.surelyMost()
	for _, d := range prospects {
		if most >= wanted {
			break
		}
		pinned, victims := d.cache.Pinned(d.used - (wanted - most))
		if victims {
			d.HasVictims()
		}
		most += max(d.used-max(pinned, d.least), 0)
	}
	return min(max(most, terms.Floor), terms.Cap)
}

// A prospect is a member that may be able to evict from used bytes down to least.
type prospect struct {
	*Member
	used, least int64
}

// surelyMost returns what the others leave m if those with SomeEntries evict nothing, and lists these. It leaves out one that owesEvictions.
func (m *Member) surelyMost() (most int64, terms Terms, prospects []prospect) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	most = p.Size()
	for _, other := range p.members {
		if other == m {
			continue
		}
		kept := max(other.kept(), other.leastFor(m))
		if other.terms.Victims == SomeEntries && !other.exempt() && !other.owesEvictions() {
			used, least := other.used(), other.leastFor(m)
			if kept = max(used, least); used > least {
				prospects = append(prospects, prospect{other, used, least})
			}
		}
		most -= kept
	}
	return most, m.terms, prospects
}

// owesEvictions reports whether m has yet to evict toward a lowered size. It is then taken to have enough victims until it runs out:
// looking would walk all of its excess, and count tables that are about to shrink.
func (m *Member) owesEvictions() bool { return m.pool.draining && !m.stuck && m.used() > m.limit }

// HasVictims lets m be asked to evict again, should it have run out of victims before.
func (m *Member) HasVictims() {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.stuck = false
}

// couldAdd reports whether need more bytes would fit in m after every eviction that is allowed, its own included.
func (m *Member) couldAdd(need int64) bool {
	m.pool.mu.Lock()
	victims, pinned := m.terms.Victims, m.used()
	if victims == SomeEntries && m.owesEvictions() {
		victims = AnyEntry
	}
	m.pool.mu.Unlock()
	if victims == AnyEntry {
		pinned = 0
	}
	most := m.Most(pinned + need)
	if victims == SomeEntries && most < pinned+need {
		pinned, _ = m.cache.Pinned(most - need)
	}
	return pinned+need <= most
}
