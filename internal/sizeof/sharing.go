package sizeof

// A parent is an object that several entries may refer to, together with all that it refers to:
// its members. A walk that reaches a member of a known parent goes no further, and the entry holds
// that parent. A walk that reaches an object at an eager site (tracker.go) measures it as a new
// parent. Parents do not nest, but one may hold older ones, so that the holds have no cycle.

import (
	"math/rand/v2"
	"slices"
)

// minParentBytes is the least that is worth a parent's bookkeeping.
const minParentBytes = 128

// An object is something that entries can share. An array of flat elements is known by its last byte.
type object struct {
	at   address
	size uintptr // of the view; a longer view of an array is not the same object
}

// An owner is who pays for an object: the entry, or the parent at that place in walk.parents, counted from 1.
type owner int32

const theEntry owner = 0

// A role is what an object is to the walk that has just reached it.
type role uint8

const (
	owned   role = iota // by the current owner
	counted             // in a known parent, or too small and too widely shared to count
	opening             // a new parent
)

// sharing is a walk's state for parents.
type sharing struct {
	meter     *Meter // nil if the value is measured by itself
	tracker   *tracker
	interned  *internedStrings
	origin    origin
	shareable uintptr // the address of the last object that could be shared

	sampled        bool
	sighted        int // short strings; see interned.go
	sampledSites   [siteSlots / 64]uint64
	firsts, others []address // candidates for samples

	owner   owner
	parents []*Shares // nil for one that was too small to keep
	holds   []*Shares // the entry's, then the open parent's
	open    openParent
	members []object // the open parent's
}

// An openParent is the one being measured. Its numbers are the walk's from before it.
type openParent struct {
	plan                                       *plan
	returned                                   bool
	bytes                                      int64
	objects, holds, queued, questions, extents int
}

func (s *sharing) resetSharing() {
	if s.sampled {
		s.sampled, s.sighted, s.firsts, s.others = false, 0, emptied(s.firsts), emptied(s.others)
		clear(s.sampledSites[:])
	}
	s.meter, s.tracker, s.interned, s.origin.top = nil, nil, nil, 0
	s.parents, s.holds = emptied(s.parents), emptied(s.holds)
}

// mark returns the mark for addr and p. An open parent takes over what the entry has been charged
// for, apart from its top, since other entries will hold the parent and not this one.
func (w *walk) mark(addr uintptr, p *plan) *mark {
	m := w.visited.find(addr, p)
	if w.owner != theEntry && m.owner == theEntry && addr != w.origin.top {
		m.extent, m.owner = 0, w.owner
	}
	return m
}

// revisits reports whether the walk has dealt with that much of m's object. If not, it has now.
func (w *walk) revisits(m *mark, extent uintptr) bool {
	if m.extent < extent {
		m.extent = extent
		return false
	}
	if w.owner != theEntry && m.owner != theEntry && m.owner != w.owner {
		w.hold(w.parents[m.owner-1])
	}
	return true
}

// enter returns the role of an object that the walk has not seen. Unless that is counted, the walk
// must charge the object and its contents, and then call leave.
func (w *walk) enter(m *mark, site site, o object, p *plan, depth int) role {
	m.owner, w.shareable = w.owner, o.at.number()
	if t := w.tracker; t != nil && !w.sampled && w.owner == theEntry && depth > 0 && !t.concerns(site, o.at) {
		return owned
	}
	return w.enterSlow(m, site, o, p, depth)
}

func (w *walk) enterSlow(m *mark, site site, o object, p *plan, depth int) role {
	if depth == 0 {
		w.origin.top = o.at.number()
	}
	if !w.startTracking() || depth == 0 {
		return owned
	}
	t := w.tracker
	if w.sampled || w.owner != theEntry || t.concerns(site, o.at) {
		if parent, newlyShared := w.meter.parentOf(o, w.origin); parent != nil {
			if w.owner == theEntry {
				t.hit(site, newlyShared)
			}
			w.hold(parent)
			w.parents = append(w.parents, parent)
			m.owner = owner(len(w.parents))
			return counted
		}
	}
	if w.owner != theEntry {
		w.members = append(w.members, o)
		return owned
	}
	found := t.recognize(o.at, w.origin)
	returned := found == returning
	switch {
	case found == negligible:
		return counted
	case returned:
		t.hit(site, true)
	case w.sampled:
		w.consider(site, o)
	}
	if !returned && !t.miss(site) {
		return owned
	}
	w.parents = append(w.parents, nil)
	w.owner = owner(len(w.parents))
	w.open = openParent{p, returned, w.bytes, w.objects, len(w.holds), len(w.queue), len(w.questions), len(w.extents)}
	w.members = append(w.members, o)
	m.owner = w.owner
	return opening
}

// holdShorterView holds the parent that has the end of an array, if there is one, and returns how much it has.
// Otherwise a reader who pages backward through one array would be charged for it again on each page.
func (w *walk) holdShorterView(site site, view object) uintptr {
	parent, size := w.meter.shorterView(view, w.origin)
	if parent != nil {
		w.tracker.hit(site, true)
		w.hold(parent)
	}
	return size
}

// startTracking reports whether the walk has a tracker.
func (w *walk) startTracking() bool {
	if w.tracker == nil && w.meter != nil {
		if w.meter.tracker.Load() == nil {
			w.meter.tracker.CompareAndSwap(nil, newTracker())
		}
		w.tracker = w.meter.tracker.Load()
		w.interned = w.tracker.interned.Load()
		w.sampled = w.tracker.due.Load() > 0 && w.tracker.due.Add(-1) >= 0
		w.listing = w.tracker.overlaps.Load() > 0 || w.sampled && w.tracker.listsSample()
	}
	return w.tracker != nil
}

// consider makes a candidate of the first object at each site, of each large one, of the next few, and of some others.
func (w *walk) consider(site site, o object) {
	const large, oneIn = 4096, 16
	if setBit(w.sampledSites[:], uint64(site%siteSlots)) {
		w.firsts = append(w.firsts, o.at)
	} else if (len(w.others) < samplesPerList/2 || o.size >= large || rand.IntN(oneIn) == 0) && len(w.others) < maxPooledLength {
		w.others = append(w.others, o.at)
	}
}

// setBit reports whether the bit was clear.
func setBit(words []uint64, i uint64) bool {
	before := words[i/64]
	words[i/64] |= 1 << (i % 64)
	return words[i/64] != before
}

// owns reports whether the channel or signalling object at a is the entry's own, and not a service's.
func (w *walk) owns(site site, a address) bool {
	return w.startTracking() && w.tracker.isData(site, a, w.origin)
}

func (w *walk) leave(r role) {
	if r == opening {
		w.closeParent()
	}
}

// closeParent moves what the open parent has been charged from the entry to a record.
func (w *walk) closeParent() {
	open := &w.open
	w.drain(open.queued)
	w.refund(open.extents, open.bytes)
	bytes, holds := w.bytes-open.bytes, w.holds[open.holds:]
	// A small object that leads to parents cannot be left out as negligible, so it becomes one too.
	if bytes >= minParentBytes || len(w.questions) > open.questions || open.returned && len(holds) > 0 {
		parent := newParent(roundUp(bytes), holds, graph{members: slices.Clone(w.members), plan: open.plan, origin: w.origin, shared: open.returned})
		clear(holds)
		w.bytes, w.objects, w.holds = open.bytes, open.objects, append(w.holds[:open.holds], parent)
		w.parents[w.owner-1] = parent
	} else if open.returned {
		w.tracker.returnedSmall(w.members[0].at)
	}
	w.owner, w.members = theEntry, emptied(w.members)
}

// recentHolds bounds the search for a repeated hold. One that it misses only takes a word.
const recentHolds = 32

// hold makes the current owner hold parent, unless that is nil.
func (w *walk) hold(parent *Shares) {
	first := max(len(w.holds)-recentHolds, 0)
	if w.owner != theEntry {
		first = max(first, w.open.holds)
	}
	if parent != nil && !slices.Contains(w.holds[first:], parent) {
		w.holds = append(w.holds, parent)
	}
}

func (w *walk) entryShares() *Shares {
	switch len(w.holds) {
	case 0:
		return nil
	case 1:
		return w.holds[0]
	}
	return newShares(w.holds)
}
