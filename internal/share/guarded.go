package share

// A pool as a member of the guard. A cache outside any budget is guarded as the only member of a pool of its own.

import "github.com/ember/ember/internal/pressure"

// NewAutomaticPool returns a pool whose size the guard sets, once Watch is called. The process must have a limit.
func NewAutomaticPool() *Pool {
	p := NewPool(pressure.AutomaticSize())
	p.automatic = true
	return p
}

// Automatic reports whether the guard sets p's size.
func (p *Pool) Automatic() bool { return p.automatic }

// Watch puts m's pool under the guard until it has no members.
func (m *Member) Watch() {
	p := m.pool
	p.mu.Lock()
	watched := p.watched
	p.watched = true
	p.mu.Unlock()
	switch {
	case watched:
	case p.automatic:
		pressure.JoinAutomatic(watchedPool{p})
	default:
		pressure.Join(watchedPool{p})
	}
}

// Withheld returns the bytes that the guard keeps m's pool from using.
func (m *Member) Withheld() int64 {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.usable()-p.ceiling, 0)
}

// usable returns the size, or the sum of the caps if that is less.
func (p *Pool) usable() (sum int64) {
	for _, m := range p.members {
		sum += min(m.terms.Cap, p.Size()-sum)
	}
	return sum
}

type watchedPool struct{ *Pool }

func (p watchedPool) Usage() (pressure.Usage, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := pressure.Usage{Cap: p.usable(), Turnover: p.turnover}
	if p.automatic {
		u.Cap = pressure.Unlimited
	}
	for _, m := range p.members {
		if m.terms.OffHeap && !p.automatic {
			u.Cap -= m.used()
		} else {
			u.Used, u.Floor = u.Used+m.used(), u.Floor+m.kept()
		}
	}
	if len(p.members) == 0 {
		p.watched, p.ceiling = false, pressure.Unlimited
	}
	return u, p.watched
}

func (p watchedPool) SetCeiling(ceiling int64, why pressure.Reading) (report func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fragmented = why.Fragmented()
	defer func() { p.fragmented = false }()
	if p.automatic {
		if ceiling != pressure.Unlimited {
			p.size.Store(max(ceiling, p.floors()))
			p.fit()
		}
		return nil
	}
	var largest *Member
	var kept, used, offHeap int64
	for _, m := range p.members {
		if m.terms.OffHeap {
			offHeap += max(m.used(), m.terms.Floor)
			continue
		}
		kept, used = kept+m.kept(), used+m.used()
		if m.terms.Victims != NoEntry && (largest == nil || m.limit > largest.limit) {
			largest = m
		}
	}
	ceiling = max(ceiling, kept)
	if largest == nil || ceiling >= p.usable()-offHeap {
		if p.ceiling != pressure.Unlimited {
			p.ceiling = pressure.Unlimited
			p.fit()
		}
		return nil
	}
	p.ceiling = ceiling + offHeap
	p.fit()
	if p.warned || used < ceiling-ceiling/16 {
		return nil
	}
	p.warned = true
	return func() { largest.cache.Warn(ceiling, why) }
}
