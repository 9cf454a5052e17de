package sizeof

// A map's length does not give its size: a map may be presized, and never shrinks. So its tables
// are read (maplayout.go). That is also several times faster than iterating it, and it does not
// end the program if the map's owner breaks the rules and writes to it meanwhile.

import (
	"math/bits"
	"reflect"
)

const (
	groupLoad     = 7 // slots used before a table grows
	maxTableSlots = 1024
)

var mapHeaderBytes, mapTableBytes = Alloc(runtimeMap.headerSize, true), Alloc(runtimeMap.tableSize, true)

type mapPlan struct {
	key, elem *plan
	group     groupLayout
	readable  bool
	outOfLine int64 // bytes for each entry outside its slot
}

func newMapPlan(t reflect.Type, key, elem *plan) *mapPlan {
	m := &mapPlan{key: key, elem: elem, group: groupLayoutOf(t)}
	m.readable = mapsAreReadable && m.group.known
	for _, p := range []*plan{key, elem} {
		if p.size > maxInlineSize {
			m.outOfLine += Alloc(p.size, p.hasPointers)
		}
	}
	return m
}

func (m *mapPlan) groupBytes(groups uintptr) int64 {
	return Alloc(groups*m.group.size, m.group.hasPointers)
}

// baseBytes returns what a map takes apart from its tables and groups.
func (m *mapPlan) baseBytes(length int, directoryLen uintptr) int64 {
	return mapHeaderBytes + int64(length)*m.outOfLine + Alloc(directoryLen*wordSize, true)
}

// estimateBytes returns what a map takes that grew to its length by inserts.
func (m *mapPlan) estimateBytes(length int) int64 {
	if length <= groupSlots {
		return m.baseBytes(length, 0) + m.groupBytes(uintptr(min(length, 1)))
	}
	slots := uintptr(groupSlots) << bits.Len(uint(length-1)/groupLoad)
	tables := max(slots/maxTableSlots, 1)
	return m.baseBytes(length, tables) + int64(tables)*(mapTableBytes+m.groupBytes(slots/tables/groupSlots))
}

// anyMap stands for a map's type among the visited, since one map may be seen under several.
var anyMap = &plan{id: 1}

func (w *walk) mapping(site site, p *plan, m address, depth int) {
	if m.isNil() {
		return
	}
	if depth >= maxDepth {
		onHeap := m
		w.descend(run{plan: p, start: addressOf(&onHeap), count: 1}, depth)
		return
	}
	mark := w.mark(m.number(), anyMap)
	if w.revisits(mark, 1) {
		return
	}
	role := w.enter(mark, site, object{m, 1}, p, depth)
	if role == counted {
		return
	}
	length := peekMapLen(m)
	if w.objects += length; p.mapping.readable {
		w.tables(p.mapping, m, length, depth+1)
	} else {
		w.iterate(p, m, length, depth+1)
	}
	w.leave(role)
}

// tables charges the map at m and what its entries refer to.
func (w *walk) tables(p *mapPlan, m address, length, depth int) {
	directoryLen := tableCount(m)
	w.bytes += p.baseBytes(length, directoryLen)
	for i := range max(directoryLen, 1) {
		groups, count := groupsOf(m, i)
		if count == 0 {
			continue
		}
		if w.bytes += p.groupBytes(count); directoryLen > 0 {
			w.bytes += mapTableBytes
		}
		if length == 0 || p.key.flat() && p.elem.flat() {
			continue
		}
		for j := range count {
			group := groups.plus(j * p.group.size)
			used := usedSlotsOf(group)
			w.column(p.key, &p.group.key, group, used, depth)
			w.column(p.elem, &p.group.elem, group, used, depth)
		}
	}
}

func (w *walk) column(p *plan, c *column, group address, used usedSlots, depth int) {
	switch {
	case p.flat():
	case p.isText():
		for ; used != 0; used &= used - 1 {
			w.decoded(p.steps[0].site, *as[string](c.at(group, used.first())), depth)
		}
	case p.isReference && p.steps[0].kind == stepAny:
		for ; used != 0; used &= used - 1 {
			w.dynamic(p.steps[0].site, *as[any](c.at(group, used.first())), depth)
		}
	default:
		for ; used != 0; used &= used - 1 {
			w.scan(p, c.at(group, used.first()), depth, true)
		}
	}
}

// iterate stands in for tables in a runtime whose maps are not known.
func (w *walk) iterate(p *plan, m address, length, depth int) {
	w.bytes += p.mapping.estimateBytes(length)
	if p.mapping.key.flat() && p.mapping.elem.flat() {
		return
	}
	onHeap := m
	for key, elem := range addressOf(&onHeap).pointerTo(p.typ).Elem().Seq2() {
		w.scan(p.mapping.key, copyOf(key), depth, true)
		w.scan(p.mapping.elem, copyOf(elem), depth, true)
	}
}

func copyOf(v reflect.Value) address {
	duplicate := reflect.New(v.Type()).Elem()
	duplicate.Set(v)
	return addressIn(duplicate)
}
