package sizeof

// A shortcut measures the commonest keys and values without a walk: a value, or the one it points
// to, that refers only to strings, slices of strings, and slices of and pointers to flat types.
//
// It gives the walk's answer without the walk's marks. Each object sets two bits of a word instead,
// and if both were set, the shortcut gives up. It also gives up at any other reference that is not
// nil, and at anything that the tracker wants to see.

import (
	"cmp"
	"slices"
)

type shortcutKind uint8

const (
	noShortcut shortcutKind = iota
	nothing                 // the value is flat
	loneString
	loneSlice // of flat elements
	inlineStruct
	pointerToStruct
)

type shortcut struct {
	kind    shortcutKind
	target  *plan     // the slice's element, or the struct
	texts   []uintptr // the offsets of the struct's strings
	leaves  []leaf    // its strings again, and then its other references apart from singles
	singles []single
}

// A single is a pointer to a flat object that needs no mark: the object is too small to be shared,
// and no other field has its type.
type single struct {
	offset uintptr
	bytes  int64
}

type leafKind uint8

const (
	leafString leafKind = iota
	leafSlice
	leafStrings
	leafPointer
	leafNil     // any other reference
	leafOffHeap // any other pointer, which may also lead to a global, as in a local time
)

type leaf struct {
	kind        leafKind
	hasPointers bool
	site        site
	offset      uintptr
	size        uintptr // of an element, or of a pointer's target
}

// newShortcut requires a finished plan.
func newShortcut(p *plan) (c shortcut) {
	switch {
	case p.flat():
		return shortcut{kind: nothing}
	case p.isText():
		return shortcut{kind: loneString}
	case !p.isReference:
		c = shortcut{kind: inlineStruct, target: p}
	case p.steps[0].kind == stepSlice && p.elem.flat():
		return shortcut{kind: loneSlice, target: p.elem}
	case p.steps[0].kind == stepPointer:
		c = shortcut{kind: pointerToStruct, target: p.steps[0].target}
	default:
		return shortcut{}
	}
	var others []leaf
	for _, s := range c.target.steps {
		switch {
		case s.kind >= stepAtomicValue || len(c.target.locks) > 0:
			return shortcut{}
		case s.kind == stepString:
			c.texts, c.leaves = append(c.texts, s.offset), append(c.leaves, leaf{site: s.site, offset: s.offset, size: 1})
		case isSingle(s, c.target):
			c.singles = append(c.singles, single{s.offset, s.target.alloc})
		default:
			others = append(others, newLeaf(s))
		}
	}
	// Those that make the shortcut give up come first.
	slices.SortStableFunc(others, func(a, b leaf) int { return cmp.Compare(b.kind, a.kind) })
	c.leaves = append(c.leaves, others...)
	return c
}

func isSingle(s step, in *plan) bool {
	hasSameTarget := func(other step) bool { return other.target == s.target && other.offset != s.offset }
	return newLeaf(s).kind == leafPointer && s.target.size < minTracked && !slices.ContainsFunc(in.steps, hasSameTarget)
}

func newLeaf(s step) leaf {
	l := leaf{kind: leafNil, site: s.site, offset: s.offset}
	switch t := s.target; {
	case s.kind == stepSlice && t.elem.flat():
		l.kind, l.size, l.hasPointers = leafSlice, t.elem.size, t.elem.hasPointers
	case s.kind == stepSlice && t.elem.isText():
		l.kind, l.size, l.hasPointers = leafStrings, t.elem.size, true
	case s.kind == stepPointer && t.flat() && !t.mayServe():
		l.kind, l.size, l.hasPointers = leafPointer, t.size, t.hasPointers
	case s.kind == stepPointer && !t.isAsked():
		l.kind = leafOffHeap
	}
	return l
}

// gaveUp is a shortcut's result if the value needs a walk.
const gaveUp = -1

// measure returns what the key or value at a refers to, or gaveUp.
func (c *shortcut) measure(m *Meter, a address, hash uint64) (bytes int64, objects int) {
	switch c.kind {
	case noShortcut:
		return gaveUp, 0
	case nothing:
		return 0, 0
	case loneString:
		return loneText(a), 1
	case loneSlice:
		return c.loneArray(a), 1
	case pointerToStruct:
		a = *as[address](a)
	}
	return c.measureStruct(m, a, hash)
}

// measureStruct is measure, given the address of the struct itself.
func (c *shortcut) measureStruct(m *Meter, a address, hash uint64) (bytes int64, objects int) {
	if c.kind == pointerToStruct {
		if !a.inKnownChunk() {
			if a.isNil() {
				return 0, 0
			}
			return gaveUp, 0
		}
		bytes = c.target.alloc
	}
	first := len(c.texts) // of the leaves that are left to do
	for _, offset := range c.texts {
		if text := *as[string](a.plus(offset)); len(text) >= minTracked {
			first = 0
		} else {
			bytes += smallBytes(stringData(text), uintptr(len(text)))
		}
	}
	objects = first + 1
	for _, s := range c.singles {
		if target := a.plus(s.offset).pointer(); target.inKnownChunk() {
			bytes, objects = bytes+s.bytes, objects+1
		} else if !target.isNil() && !target.isConstant() {
			return gaveUp, 0
		}
	}
	switch len(c.leaves) - first {
	case 0:
		return roundUp(bytes), objects
	case 1:
		if l := &c.leaves[first]; l.kind == leafSlice {
			return l.measureOnlySlice(m, a, hash, bytes, objects)
		}
	}
	return measureLeaves(m, c.leaves[first:], a, hash, bytes, objects)
}

// measureOnlySlice is measureLeaves for one slice, which needs no mark. It saves such a record a sixth of its instructions.
func (l *leaf) measureOnlySlice(m *Meter, a address, hash uint64, bytes int64, objects int) (int64, int) {
	slice := as[sliceHeader](a.plus(l.offset))
	start, size := slice.data, slice.cap*l.size
	if size == 0 || start.isConstant() {
		return roundUp(bytes), objects
	}
	bytes += packed(size, l.hasPointers)
	if size >= minTracked {
		t := m.tracker.Load()
		if t == nil || t.wantsWalks() || t.watches(start.plus(size-1)) || t.score(l.site) > 0 {
			return gaveUp, 0
		}
		t.schedule(bytes, uint64(start.number()+size)^hash)
	}
	return roundUp(bytes), objects + 1
}

// measureLeaves adds all but the short strings.
func measureLeaves(m *Meter, leaves []leaf, a address, hash uint64, bytes int64, objects int) (int64, int) {
	var seen uint64
	var shareable uintptr // the last object that could be shared
	for i := range leaves {
		l := &leaves[i]
		field := a.plus(l.offset)
		start, size := field.pointer(), l.size
		if start.isNil() || l.kind != leafNil && start.isConstant() {
			continue
		}
		// The object's identity for the tracker, and for a mark; see object and walk.array.
		id, end := start, start.number()
		switch l.kind {
		case leafString:
			if size = uintptr(len(*as[string](field))); size < minTracked {
				continue
			}
			id, end = start.plus(size-1), end+size
		case leafSlice:
			if size *= as[sliceHeader](field).cap; size == 0 {
				continue
			}
			id, end = start.plus(size-1), end+size
		case leafStrings:
			texts := *as[[]string](field)
			if len(texts) == 0 || !start.inKnownChunk() {
				return gaveUp, 0
			}
			for _, text := range texts {
				if len(text) >= minTracked {
					return gaveUp, 0
				}
				bytes += smallBytes(stringData(text), uintptr(len(text)))
			}
			size *= uintptr(cap(texts))
			end, objects = end+size, objects+len(texts)
		case leafPointer:
			if !start.inKnownChunk() {
				return gaveUp, 0
			}
		default:
			return gaveUp, 0
		}
		spreadEnd, before := spread(end), seen
		if seen |= 1<<(spreadEnd>>58) | 1<<(spreadEnd>>52&63); seen == before {
			return gaveUp, 0
		}
		if size >= minTracked || l.kind == leafStrings {
			t := m.tracker.Load()
			if shareable = end; t == nil || t.wantsWalks() || t.watches(id) || t.score(l.site) > 0 {
				return gaveUp, 0
			}
		}
		bytes, objects = bytes+packed(size, l.hasPointers), objects+1
	}
	if shareable != 0 {
		m.tracker.Load().schedule(bytes, uint64(shareable)^hash)
	}
	return roundUp(bytes), objects
}

func loneText(a address) int64 {
	header := as[stringHeader](a)
	return lone(header.data, header.len, false)
}

func (c *shortcut) loneArray(a address) int64 {
	slice := as[sliceHeader](a)
	return lone(slice.data, slice.cap*c.target.size, c.target.hasPointers)
}

// lone returns the bytes of an object that nothing else in the value can share.
func lone(start address, size uintptr, hasPointers bool) int64 {
	if start.isConstant() {
		return 0
	}
	return Alloc(size, hasPointers)
}

// smallBytes returns the bytes of a pointer-free object of under minTracked.
func smallBytes(start address, size uintptr) int64 {
	if start.isConstant() {
		return 0
	}
	return int64(smallSizes[size%minTracked])
}
