package sizeof

const (
	firstSlotsLog = 8
	// maxPooledSlots bounds what an idle walk holds, since no budget counts it.
	maxPooledSlots = 4096
)

// A mark says how much of the object at an address a walk has dealt with. The plan is part of its
// identity because a struct and its first field have one address.
type mark struct {
	addr   uintptr
	extent uintptr
	plan   uint32
	owner  owner
	round  uint32 // the mark is in use if this is its table's
}

// visited is the set of a walk's marks. It is an open-addressed table and not a Go map, so that
// emptying it takes no time.
type visited struct {
	slots []mark // a power of two, at most half full
	shift uint8  // takes a hash to a slot
	used  int
	round uint32
}

func newVisited() visited {
	return visited{slots: make([]mark, 1<<firstSlotsLog), shift: 64 - firstSlotsLog, round: 1}
}

// spread hashes an address into the high bits of the result.
func spread(addr uintptr) uint64 { return uint64(addr) * 0x9e3779b97f4a7c15 }

// find returns the mark for addr and p, adding one of no extent if need be. It is good until the next call.
func (v *visited) find(addr uintptr, p *plan) *mark {
	if v.used >= len(v.slots)/2 {
		v.grow()
	}
	return v.place(addr, p.id)
}

func (v *visited) place(addr uintptr, plan uint32) *mark {
	for i := int(spread(addr) >> (v.shift & 63)); ; i = (i + 1) & (len(v.slots) - 1) {
		m := &v.slots[i]
		if m.round != v.round {
			*m = mark{addr: addr, plan: plan, round: v.round}
			v.used++
			return m
		}
		if m.addr == addr && m.plan == plan {
			return m
		}
	}
}

func (v *visited) grow() {
	old := v.slots
	v.slots, v.shift, v.used = make([]mark, 2*len(old)), v.shift-1, 0
	for _, m := range old {
		if m.round == v.round {
			*v.place(m.addr, m.plan) = m
		}
	}
}

// reset empties v, and reports whether it is worth keeping.
func (v *visited) reset() bool {
	v.used = 0
	v.round++
	return len(v.slots) <= maxPooledSlots && v.round != 0
}
