// Package share divides one number of bytes among several caches.
//
// A Pool has a size, and each Member a limit, which its cache enforces by itself. A member holds its limit, or more
// while it has yet to evict down to one that was lowered. The rules are:
//
//  1. What the members hold never adds up to more than the size. A limit is raised only by room that is free, or that
//     another member has already let go of.
//  2. After Resize lowers the size, the sum of what they use only falls until it fits (drain.go).
//  3. No member is made to evict below its floor, nor entries that its policy may not evict.
//  4. No member evicts while another has room that it does not use, beyond its floor and room for its next write.
//
// Writes drive everything: a cache calls Ask before it evicts. The pool then finds idle room, or evicts in the member
// to which room is worth least (worth.go), on the writer's goroutine and in proportion to the write (ask.go).
// The guard can put a ceiling under the size (guarded.go).
//
// Pool.mu guards the pool and its members. It is not held while a cache evicts, or looks at its entries.
package share

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/forecast"
	"github.com/ember/ember/internal/pressure"
)

// A Cache is what the pool needs of a member. Except for Evict, EvictAndHold, Pinned and Warn, the methods must not block or call the pool.
type Cache interface {
	// Used returns the bytes that count against the limit, and the entries.
	Used() (bytes, entries int64)
	// Wanted returns the unused room that the cache is gathering for a table.
	Wanted() int64
	// SetLimit returns the most that the cache can use from now on, which is above the limit until it has evicted enough.
	SetLimit(limit int64) (held int64)
	// Evict frees about that many bytes, or fewer if the cache is then within its limit. It returns false if it ran out of victims.
	// It may free nothing and return true, while writes under way hold the bytes.
	Evict(bytes int64) bool
	// EvictAndHold is Evict, except that up to that many of the freed bytes still count as used. It calls no listener itself.
	EvictAndHold(bytes int64) (held int64, found bool)
	// AddUsed changes the bytes that count as used.
	AddUsed(bytes int64)
	// SetFrozen says whether the cache must leave the room under its limit unused.
	SetFrozen(frozen bool)
	// Pinned returns the bytes that would be left of a cache with SomeEntries if it evicted all that it may, and whether
	// it may evict anything. It stops looking once the figure is down to goal.
	Pinned(goal int64) (bytes int64, victims bool)
	// EvictLater has the cache evict down to its limit in the background. With byAddress, it chooses
	// entries that lie together in memory, whatever its policy thinks of them.
	EvictLater(byAddress bool)
	// Misses is as in [forecast.Forecast].
	Misses() (misses forecast.Misses, unit float64)
	// MissCost returns the mean seconds that a miss costs, or 0 if that is not known.
	MissCost() float64
	// Warn logs why the guard has begun to limit the cache.
	Warn(limit int64, why pressure.Reading)
}

// Victims says which entries a member's policy may evict.
type Victims uint8

// The kinds of Victims.
const (
	AnyEntry Victims = iota
	SomeEntries
	NoEntry
)

// Terms are a member's settings.
type Terms struct {
	Floor, Cap int64
	Victims    Victims
	OffHeap    bool // GOMEMLIMIT does not count it, so the guard takes nothing from it
	// SpareDivisor is not 0 if the cache evicts to keep that part of its limit unused.
	SpareDivisor int64
}

// leastShareDivisor sets the part of an equal share that a member gets on asking, whatever its forecast says.
// With less, its miniatures would be too small to show what more room is worth.
const leastShareDivisor = 8

// A Pool is a number of bytes and the members that share it.
type Pool struct {
	mu      sync.Mutex
	size    atomic.Int64 // it may be read without the lock
	members []*Member

	draining bool // the members are frozen, since they use more than the size

	automatic  bool  // the guard sets the size
	watched    bool  // the guard knows of the pool
	ceiling    int64 // the guard's
	warned     bool
	fragmented bool // during a cut that is to free whole spans

	turnover int64 // bytes that members have asked for
	roundAt  int64 // turnover at the end of the last round
}

// A Member is one cache's place in a pool.
type Member struct {
	pool  *Pool
	cache Cache

	// Ask does nothing until unheard reaches patience.
	unheard, patience atomic.Int64

	terms       Terms
	limit, held int64
	left        bool
	newcomer    bool  // it has never had an equal share
	slack       int64 // unused room that is not idle, since its next writes need it
	stuck       bool  // it ran out of victims in this round
	worth       worth
}

// NewPool returns a pool of size bytes.
func NewPool(size int64) *Pool {
	p := &Pool{ceiling: pressure.Unlimited}
	p.size.Store(size)
	return p
}

// Size takes no lock.
func (p *Pool) Size() int64 { return p.size.Load() }

// Join adds a member, and gives it as much of an equal share as is idle.
func (p *Pool) Join(cache Cache, terms Terms) (*Member, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkFloors(terms.Floor, p.Size()); err != nil {
		return nil, err
	}
	m := &Member{pool: p, cache: cache, terms: terms, newcomer: true}
	p.members = append(p.members, m)
	cache.SetFrozen(p.draining)
	used, _ := cache.Used()
	m.setLimit(min(max(used, p.free(m)), terms.Cap))
	p.takeIdle(m, max(terms.Floor, p.room()/int64(len(p.members))))
	for _, other := range p.members {
		if m.limit == 0 && other.limit > other.terms.Floor { // a limit of 0 reads as none
			other.releaseIdle(1)
			m.raise(p.free(m))
		}
	}
	p.fit()
	return m, nil
}

// checkFloors returns an error unless the floors, and extra bytes more, fit in size.
func (p *Pool) checkFloors(extra, size int64) error {
	if floors := p.floors(); extra > size-floors {
		return fmt.Errorf("the floors that WithMinMemory sets would add up to %d bytes, in a budget of %d", uint64(floors+extra), size)
	}
	return nil
}

func (p *Pool) floors() (sum int64) {
	for _, m := range p.members {
		sum += m.terms.Floor
	}
	return sum
}

// CheckFloor returns an error unless m can have that floor.
func (m *Member) CheckFloor(floor int64) error {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.checkFloors(floor-m.terms.Floor, p.Size())
}

// SetTerms changes m's terms. Should another floor have risen since CheckFloor, m's gets what is left.
func (m *Member) SetTerms(terms Terms) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if m.left {
		return
	}
	terms.Floor = min(terms.Floor, p.Size()-p.floors()+m.terms.Floor)
	m.terms, m.stuck = terms, false
	if m.limit > terms.Cap {
		m.setLimit(terms.Cap)
	}
	p.fit()
}

// Leave gives m's room to the others. The cache must be empty or unreachable. Leaving twice is harmless.
func (m *Member) Leave() {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	m.left = true
	p.members = slices.DeleteFunc(p.members, func(other *Member) bool { return other == m })
	m.cache.SetFrozen(false)
	p.checkDrain()
	p.spread()
}

// Emptied tells the others that m has idle room.
func (m *Member) Emptied() {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.slack = 0
	m.pool.checkDrain()
	m.pool.spread()
}

// Resize changes the size.
func (p *Pool) Resize(size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkFloors(0, size); err != nil {
		return err
	}
	if size < p.Size() {
		p.setDraining(true)
	}
	p.size.Store(size)
	p.fit()
	p.checkDrain()
	return nil
}

// Used returns the sum of what the members use. No room moves while that is added up.
func (p *Pool) Used() (used int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		used += min(m.used(), m.held) // anything more is a reservation that is being taken back
	}
	return used
}

func (m *Member) used() int64 {
	bytes, _ := m.cache.Used()
	return bytes
}

func (m *Member) setLimit(limit int64) { m.limit, m.held = limit, m.cache.SetLimit(limit) }

// kept returns what cannot be taken from m.
func (m *Member) kept() int64 {
	bytes, entries := m.cache.Used()
	stuck := m.stuck && (m.terms.Victims != AnyEntry || entries == 0) // any entry that it has stored since is a victim
	if m.terms.Victims == NoEntry || stuck || m.exempt() {
		return max(m.terms.Floor, bytes)
	}
	return m.terms.Floor
}

// exempt reports whether the guard limits the pool, and would gain nothing from m's evictions.
func (m *Member) exempt() bool { return m.terms.OffHeap && m.pool.ceiling != pressure.Unlimited }

// room returns the size, or the guard's ceiling if that is lower.
func (p *Pool) room() int64 { return min(p.Size(), p.ceiling) }

func (p *Pool) leastShare(m *Member) int64 {
	return min(p.room()/int64(leastShareDivisor*len(p.members)), m.terms.Cap)
}

// most returns the highest limit that m can have in that much room.
func (p *Pool) most(m *Member, room int64) int64 {
	for _, other := range p.members {
		if other != m {
			room -= max(other.kept(), other.leastFor(m))
		}
	}
	return min(max(room, m.terms.Floor), m.terms.Cap)
}

// leastFor returns the room that taker must leave to m, whatever m holds.
func (m *Member) leastFor(taker *Member) int64 {
	if taker.terms.Victims == AnyEntry {
		return m.terms.Floor
	}
	return max(m.terms.Floor, m.pool.leastShare(m)) // what it takes may never come back
}

// free returns how far m's limit can rise without taking from anyone.
func (p *Pool) free(m *Member) int64 { return p.freeIn(m, p.room()) }

func (p *Pool) freeIn(m *Member, room int64) int64 {
	unheld, unpromised := p.Size(), room
	for _, other := range p.members {
		if other == m {
			continue
		}
		if other.held > other.limit && other.used() <= other.limit {
			other.setLimit(other.limit) // it has caught up
		}
		unheld -= other.held
		unpromised -= max(other.held, other.terms.Floor)
	}
	return max(min(max(unpromised, min(unheld, m.terms.Floor)), p.most(m, room))-m.limit, 0)
}

// promised returns the sum of the limits, or of what members keep where that is more: a floor that a limit has yet
// to reach, or entries that may not be evicted above a lowered cap.
func (p *Pool) promised() (sum int64) {
	for _, m := range p.members {
		sum += max(m.limit, m.kept())
	}
	return sum
}

// overfull reports whether the members still hold more than a size that was lowered.
func (p *Pool) overfull() bool {
	left := p.Size()
	for _, m := range p.members {
		left -= m.held
	}
	return left < 0
}

// fit makes the limits add up to the room, as far as the members' terms allow.
func (p *Pool) fit() {
	if p.promised() > p.room() || p.overfull() {
		p.shrink()
	}
	p.spread()
}

// shrink takes idle room first, all of it, so that nobody grows while others are still evicting.
func (p *Pool) shrink() {
	for _, m := range p.members {
		m.patience.Store(0) // or it might evict, even below its floor, before it gets room back
		m.releaseIdle(m.limit)
	}
	p.takeInProportion(func(m *Member) int64 { return max(m.kept(), p.leastShare(m)) })
	p.takeInProportion((*Member).kept)
}

// releaseIdle lowers m's limit by up to that many bytes, but not below what it uses.
func (m *Member) releaseIdle(bytes int64) {
	old := m.limit
	if limit := max(old-bytes, m.used()); limit < old {
		m.setLimit(limit)
		if m.held > limit { // a write got there first
			m.setLimit(min(m.held, old))
		}
	}
}

// takeInProportion takes what the limits are in excess of the room from what members have above keep.
func (p *Pool) takeInProportion(keep func(*Member) int64) {
	excess, spare := p.promised()-p.room(), int64(0)
	spares := make([]int64, len(p.members))
	for i, m := range p.members {
		spares[i] = max(m.limit-keep(m), 0)
		spare += spares[i]
	}
	for i, m := range p.members {
		if excess <= 0 || spares[i] == 0 {
			continue
		}
		part := min(int64(float64(excess)*float64(spares[i])/float64(spare))+1, spares[i])
		excess, spare = excess-part, spare-spares[i]
		m.setLimit(m.limit - part)
		m.cache.EvictLater(p.fragmented)
	}
}

// spread hands out free room: up to the floors, then in equal parts. It has every member look for room at its next Ask.
func (p *Pool) spread() {
	for _, m := range p.members {
		m.raise(min(p.free(m), m.terms.Floor-m.limit))
	}
	for i, m := range p.members {
		m.raise(p.free(m) / int64(len(p.members)-i))
		m.patience.Store(0)
	}
}

func (m *Member) raise(bytes int64) {
	if bytes > 0 {
		m.setLimit(m.limit + bytes)
	}
}
