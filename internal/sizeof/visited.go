package sizeof

import (
	"math/bits"
	"sync"
)

const (
	inlineMarks = 4
	firstSlots  = 256
	// maxPooledSlots bounds what an idle workspace holds, since no budget counts it.
	maxPooledSlots = 4096
)

// A mark says how much of the object at an address a walk has dealt with. The plan is part of its
// identity because a struct and its first field have one address.
type mark struct {
	addr   uintptr
	plan   *plan
	extent uintptr // never 0 in a mark that is in use
}

// visited is the set of a walk's marks: the first few inline, the rest in a workspace.
type visited struct {
	count  int
	inline [inlineMarks]mark
	space  *workspace
}

// first marks the object at a, and reports whether it was unmarked.
func (v *visited) first(a address, p *plan) bool { return v.extend(a.number(), p, 1) == 0 }

// extend raises a mark to at least extent, and returns its extent before.
func (v *visited) extend(addr uintptr, p *plan, extent uintptr) uintptr {
	for i := range v.inline[:v.count] {
		if m := &v.inline[i]; m.addr == addr && m.plan == p {
			return m.raise(extent)
		}
	}
	if v.count < inlineMarks {
		v.inline[v.count] = mark{addr, p, extent}
		v.count++
		return 0
	}
	return v.workspace().find(addr, p).raise(extent)
}

func (m *mark) raise(extent uintptr) (before uintptr) {
	before, m.extent = m.extent, max(m.extent, extent)
	return before
}

func (v *visited) workspace() *workspace {
	if v.space == nil {
		v.space = workspaces.Get().(*workspace)
	}
	return v.space
}

// A workspace holds what a large walk cannot keep on the stack. Its marks are in an open-addressed
// table and not a Go map, so that emptying it costs what the walk used and not what it could hold.
// A walk that panics does not release its workspace, so the pool has only empty ones.
type workspace struct {
	slots []mark // a power of two, at most half full
	used  []int  // indexes of slots
	queue []run  // left to scan
}

var workspaces = sync.Pool{New: func() any { return &workspace{slots: make([]mark, firstSlots)} }}

// spread hashes an address into the high bits of the result.
func spread(addr uintptr) uint64 { return uint64(addr) * 0x9e3779b97f4a7c15 }

// find returns the mark for addr and p, adding it if need be. The caller must raise it.
func (s *workspace) find(addr uintptr, p *plan) *mark {
	if len(s.used) >= len(s.slots)/2 {
		s.grow()
	}
	home, _ := bits.Mul64(spread(addr), uint64(len(s.slots)))
	for i := int(home); ; i = (i + 1) & (len(s.slots) - 1) {
		m := &s.slots[i]
		if m.extent == 0 {
			m.addr, m.plan = addr, p
			s.used = append(s.used, i)
		}
		if m.addr == addr && m.plan == p {
			return m
		}
	}
}

func (s *workspace) grow() {
	slots, used := s.slots, s.used
	s.slots, s.used = make([]mark, 2*len(slots)), make([]int, 0, len(slots))
	for _, i := range used {
		s.find(slots[i].addr, slots[i].plan).raise(slots[i].extent)
	}
}

func (s *workspace) pop() run {
	last := len(s.queue) - 1
	r := s.queue[last]
	s.queue[last] = run{}
	s.queue = s.queue[:last]
	return r
}

func (s *workspace) release() {
	if len(s.slots) > maxPooledSlots || len(s.queue) > 0 {
		return
	}
	for _, i := range s.used {
		s.slots[i].extent = 0
	}
	s.used = s.used[:0]
	workspaces.Put(s)
}
