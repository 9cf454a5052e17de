package sizeof

// The Ledger charges each parent (sharing.go) once, from its first holder to its last. A holder is
// an entry in the cache, or another parent that has a holder. Meanwhile the parent's members are in
// an index, which keeps them alive, so an address there always means the same object.
//
// Some parents are exempt from the charge (exempt.go).
//
// The mutex is a leaf: it may be taken under any other lock. A call takes constant time, except
// that a parent's first holder and its last take time in proportion to its members.

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// indexSlotBytes is a slot of the index, at a map's usual load.
	indexSlotBytes = 5 * wordSize
	// minShrunkIndex is the size from which an index that has mostly emptied is rebuilt.
	minShrunkIndex = 64
)

// Shares is what an entry holds together with others: a parent, or a list of them.
// Once it has been attached, its Ledger's mutex guards it.
type Shares struct {
	bytes   int64 // of the bookkeeping
	holds   []*Shares
	graph   *graph // nil for a list
	holders int
	summed  uint64 // the last of the Ledger's sums that included it
	charged uint64 // one more than the Ledger's count of write-offs when it was charged, or 0
}

// A graph is what only a parent has.
type graph struct {
	members []object // the first is the one through which it was found
	plan    *plan
	origin  origin // of the write that measured it
	shared  bool   // an unrelated write has reached it
	exempt  bool
	bytes   int64  // of the members
	since   uint64 // the Ledger's count of attachments when it was last charged, or 0
}

func allocOf[T any]() int64 { return Alloc(reflect.TypeFor[T]().Size(), true) }

func newShares(holds []*Shares) *Shares {
	s := &Shares{holds: append([]*Shares(nil), holds...)}
	s.bytes = allocOf[Shares]() + Alloc(uintptr(cap(s.holds))*wordSize, true)
	return s
}

func newParent(bytes int64, holds []*Shares, g graph) *Shares {
	s := newShares(holds)
	s.graph, g.bytes = &g, bytes
	s.bytes += allocOf[graph]() + g.indexBytes()
	return s
}

func (g *graph) indexBytes() int64 {
	return int64(len(g.members))*indexSlotBytes + int64(cap(g.members))*2*wordSize
}

// A Ledger accounts for the Shares of a cache's entries. Its methods accept nil Shares, and cost nothing for them.
type Ledger struct {
	used  atomic.Bool
	bytes atomic.Int64

	mu        sync.Mutex // guards what follows
	index     map[address]member
	peak      int // of len(index)
	exempt    exemptions
	entries   uint64 // that are attached now
	attached  uint64 // so far
	writeOffs uint64
	sums      uint64
}

type member struct {
	parent *Shares
	size   uintptr
}

// Used reports whether any Shares have ever been attached.
func (l *Ledger) Used() bool { return l.used.Load() }

// SharedBytes returns what is charged now.
func (l *Ledger) SharedBytes() int64 { return l.bytes.Load() }

// parentOf returns the parent that has o as a member, or nil. One that only related writes have
// reached is not returned, since a value is stored again in order to be measured again.
func (l *Ledger) parentOf(o object, from origin) (parent *Shares, newlyShared bool) {
	if !l.Used() {
		return nil, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.find(o, from)
}

// shorterView returns the parent that has only the end of the array o, and the size of that end.
func (l *Ledger) shorterView(o object, from origin) (parent *Shares, size uintptr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if size = l.index[o.at].size; size < o.size {
		if parent, _ = l.find(object{o.at, size}, from); parent != nil {
			return parent, size
		}
	}
	return nil, 0
}

func (l *Ledger) find(o object, from origin) (parent *Shares, newlyShared bool) {
	m := l.index[o.at]
	if m.parent == nil || m.size < o.size {
		return nil, false
	}
	g := m.parent.graph
	if g.shared {
		return m.parent, false
	}
	if g.origin.related(from) {
		return nil, false
	}
	g.shared = true
	return m.parent, true
}

// Cost returns the bytes that attaching s would add now to a cache with that budget.
func (l *Ledger) Cost(s *Shares, budget int64) int64 {
	if s == nil {
		return 0
	}
	return l.costSlow(s, budget)
}

func (l *Ledger) costSlow(s *Shares, budget int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cost(s, budget)
}

// Attach records that an entry holds s, and returns the change in what is charged, which may be
// negative. If that would be more than credit it does nothing and reports false: the write must start again.
func (l *Ledger) Attach(s *Shares, budget, credit int64) (change int64, ok bool) {
	if s == nil {
		return 0, true
	}
	return l.attachSlow(s, budget, credit)
}

func (l *Ledger) attachSlow(s *Shares, budget, credit int64) (change int64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cost(s, budget) > max(credit, 0) {
		return 0, false
	}
	if !l.Used() {
		l.used.Store(true)
	}
	before := l.bytes.Load()
	l.entries++
	l.attached++
	l.charge(s, budget)
	l.addHolder(s, budget)
	return l.bytes.Load() - before, true
}

// Detach undoes one Attach, and returns the bytes that are no longer charged.
func (l *Ledger) Detach(s *Shares) (freed int64) {
	if s == nil {
		return 0
	}
	return l.detachSlow(s)
}

func (l *Ledger) detachSlow(s *Shares) (freed int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.bytes.Load()
	l.entries--
	l.removeHolder(s)
	return before - l.bytes.Load()
}

// WriteOff takes all Shares out of the budget at once, and returns their bytes. Their holders must
// still be detached. Shares that get a new holder meanwhile are charged again.
func (l *Ledger) WriteOff() (freed int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writeOffs++
	l.index, l.peak, l.exempt = nil, 0, exemptions{}
	return l.bytes.Swap(0)
}

func (l *Ledger) isCharged(s *Shares) bool { return s.charged == l.writeOffs+1 }

// cost returns what charge would add. On the way it decides which parents are too large to charge.
func (l *Ledger) cost(s *Shares, budget int64) int64 {
	l.sums++
	oversizedLeft := 1
	var sum func(*Shares) int64
	sum = func(s *Shares) (bytes int64) {
		if l.isCharged(s) || s.summed == l.sums {
			return 0
		}
		s.summed = l.sums
		l.merge(s)
		if g := s.graph; g != nil {
			if g.exempt = oversizedLeft > 0 && s.cannotFit(budget) && l.exempt.allow(g, budget); g.exempt {
				oversizedLeft--
				s.trim(budget)
			}
		}
		bytes = s.due()
		for _, held := range s.holds {
			bytes = min(bytes+sum(held), maxStated)
		}
		return bytes
	}
	return sum(s)
}

// merge turns a new parent into a list of the one that a concurrent write has made for the same object.
func (l *Ledger) merge(s *Shares) {
	if g := s.graph; g != nil && g.since == 0 {
		if first, _ := l.find(g.members[0], g.origin); first != nil {
			list := newShares([]*Shares{first})
			s.bytes, s.holds, s.graph = list.bytes, list.holds, nil
		}
	}
}

// due returns what s counts for while it is charged.
func (s *Shares) due() int64 {
	if s.graph == nil || s.graph.exempt {
		return s.bytes
	}
	return s.bytes + s.graph.bytes
}

// addHolder requires s to be charged.
func (l *Ledger) addHolder(s *Shares, budget int64) {
	if s.holders++; s.holders == 1 {
		for _, held := range s.holds {
			l.addHolder(held, budget)
		}
	}
	if g := s.graph; g != nil && !g.exempt && l.attached-g.since > turnovers*l.entries && l.exempt.allow(g, budget) {
		g.exempt = true
		l.exempt.add(g, budget)
		l.bytes.Add(-g.bytes)
	}
}

func (l *Ledger) charge(s *Shares, budget int64) {
	if l.isCharged(s) {
		return
	}
	s.charged = l.writeOffs + 1
	l.bytes.Add(s.due())
	for _, held := range s.holds {
		l.charge(held, budget)
	}
	if s.graph == nil {
		return
	}
	if s.graph.since = l.attached; s.graph.exempt {
		l.exempt.add(s.graph, budget)
	}
	if l.index == nil {
		l.index = map[address]member{}
	}
	// Backward, so that a struct wins over its first field.
	for _, o := range slices.Backward(s.graph.members) {
		l.index[o.at] = member{s, o.size}
	}
	l.peak = max(l.peak, len(l.index))
}

func (l *Ledger) removeHolder(s *Shares) {
	if s.holders--; s.holders > 0 {
		return
	}
	if l.isCharged(s) {
		s.charged = 0
		l.bytes.Add(-s.due())
		l.unlist(s)
	}
	for _, held := range s.holds {
		l.removeHolder(held)
	}
}

func (l *Ledger) unlist(s *Shares) {
	if s.graph == nil {
		return
	}
	if s.graph.exempt {
		l.exempt.remove(s.graph)
	}
	for _, o := range s.graph.members {
		if l.index[o.at].parent == s {
			delete(l.index, o.at)
		}
	}
	if l.peak >= minShrunkIndex && len(l.index) <= l.peak/4 { // maps never shrink by themselves
		l.index = maps.Collect(maps.All(l.index))
		l.peak = len(l.index)
	}
}
