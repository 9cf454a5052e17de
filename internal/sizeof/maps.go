package sizeof

// A Go map is a header and either one group of eight slots or a directory of tables, each an
// array of groups. Its length does not give its size: a map may be presized, and never shrinks.
// So the tables' capacities are read, unless the runtime's layout is not the one known here.

import (
	"math/bits"
	"reflect"
	"sync"
)

const (
	groupSlots    = 8
	groupLoad     = 7 // slots used before a table grows
	groupControl  = 8 // bytes
	maxTableSlots = 1024
	maxInlineSize = 128 // a larger key or element is allocated by itself
)

type mapPlan struct {
	key, elem   *plan
	groupSize   uintptr
	hasPointers bool  // in a group
	outOfLine   int64 // bytes for each entry outside its slot
	cursors     sync.Pool
}

// A cursor iterates a map of one type without allocating.
type cursor struct {
	source       address // the map
	iter         reflect.MapIter
	m, key, elem reflect.Value
}

func newMapPlan(key, elem *plan) *mapPlan {
	m := &mapPlan{key: key, elem: elem}
	inSlot := func(p *plan) reflect.Type {
		if p.size <= maxInlineSize {
			return p.typ
		}
		m.outOfLine += Alloc(p.size, p.hasPointers)
		return reflect.PointerTo(p.typ)
	}
	slot := reflect.StructOf([]reflect.StructField{{Name: "Key", Type: inSlot(key)}, {Name: "Elem", Type: inSlot(elem)}})
	m.groupSize, m.hasPointers = groupControl+groupSlots*slot.Size(), HasPointers(slot)
	return m
}

func (m *mapPlan) tableBytes(slots uintptr) int64 {
	return Alloc(mapTableSize, true) + Alloc(slots/groupSlots*m.groupSize, m.hasPointers)
}

// slotBytes returns what the groups, tables and directory of h take.
func (m *mapPlan) slotBytes(h *mapHeader) int64 {
	if h.directory.isNil() {
		return 0
	}
	if h.dirLen == 0 {
		return Alloc(m.groupSize, m.hasPointers)
	}
	bytes := Alloc(uintptr(h.dirLen)*wordSize, true)
	for i, t := range h.tables() {
		if t.index == i {
			bytes += m.tableBytes(uintptr(t.capacity))
		}
	}
	return bytes
}

// estimateSlotBytes is slotBytes for a map that grew to its length by inserts.
func (m *mapPlan) estimateSlotBytes(length int) int64 {
	if length <= groupSlots {
		return int64(min(length, 1)) * Alloc(m.groupSize, m.hasPointers)
	}
	slots := uintptr(groupSlots) << bits.Len(uint(length-1)/groupLoad)
	tables := max(slots/maxTableSlots, 1)
	return Alloc(tables*wordSize, true) + int64(tables)*m.tableBytes(slots/tables)
}

// mapLen relies on the length being a map's first word, as compiled calls of len do.
func mapLen(m address) int {
	if m.isNil() {
		return 0
	}
	return len(*as[map[struct{}]struct{}](addressOf(&m)))
}

// anyMap stands for a map's type among the visited, since one map may be seen under several.
var anyMap = new(plan)

func (w *walk) mapping(p *plan, source address, depth int) *refusal {
	if source.isNil() {
		return nil
	}
	if depth >= maxDepth {
		onHeap := source
		return w.descend(run{p, addressOf(&onHeap), 1}, depth)
	}
	if !w.visited.first(source, anyMap) {
		return nil
	}
	m, length := p.mapping, mapLen(source)
	w.measured += Alloc(mapHeaderSize, true) + int64(length)*m.outOfLine
	if mapsAreMirrored {
		w.measured += m.slotBytes(as[mapHeader](source))
	} else {
		w.measured += m.estimateSlotBytes(length)
	}
	if length == 0 || m.key.flat() && m.elem.flat() {
		return nil
	}
	return w.entries(p, source, depth+1).within("[]")
}

var (
	stringType = reflect.TypeFor[string]()
	anyType    = reflect.TypeFor[any]()
)

// entries scans a map's keys and elements. The two commonest types are spared reflection.
func (w *walk) entries(p *plan, source address, depth int) *refusal {
	switch m := p.mapping; {
	case m.key.typ == stringType && m.elem.typ == stringType:
		for key, elem := range *as[map[string]string](addressOf(&source)) {
			w.text(key)
			w.text(elem)
		}
		return nil
	case m.key.typ == stringType && m.elem.typ == anyType:
		for key, elem := range *as[map[string]any](addressOf(&source)) {
			w.text(key)
			if refused := w.dynamic(elem, depth); refused != nil {
				return refused
			}
		}
		return nil
	}
	return w.reflectEntries(p, source, depth)
}

func (w *walk) reflectEntries(p *plan, source address, depth int) (refused *refusal) {
	m := p.mapping
	c, ok := m.cursors.Get().(*cursor)
	if !ok {
		c = &cursor{key: reflect.New(m.key.typ).Elem(), elem: reflect.New(m.elem.typ).Elem()}
		c.m = addressOf(&c.source).pointerTo(p.typ).Elem()
	}
	c.source = source
	key, elem := addressIn(c.key), addressIn(c.elem)
	for c.iter.Reset(c.m); refused == nil && c.iter.Next(); {
		if !m.key.flat() {
			c.key.SetIterKey(&c.iter)
			refused = w.scan(m.key, key, depth)
		}
		if refused == nil && !m.elem.flat() {
			c.elem.SetIterValue(&c.iter)
			refused = w.scan(m.elem, elem, depth)
		}
	}
	// A pooled cursor must keep nothing alive.
	c.source = address{}
	c.iter.Reset(reflect.Value{})
	c.key.SetZero()
	c.elem.SetZero()
	m.cursors.Put(c)
	return refused
}
