package sizeof

// shallow measures a value, or the one it points to, that refers only to flat objects: strings,
// and slices of and pointers to flat types. It gives the walk's answer without the walk's set of
// marks. Each object sets one bit of a word instead, and if two meet, shallow gives up.
func (p *plan) shallow(a address) (bytes int64, ok bool) {
	if len(p.steps) == 1 {
		switch s, field := &p.steps[0], a.plus(p.steps[0].offset); {
		case s.kind == stepString:
			text := *as[string](field)
			return lone(stringData(text), uintptr(len(text)), false), true
		case s.kind == stepSlice && s.target.elem.flat():
			slice, elem := as[sliceHeader](field), s.target.elem
			return lone(slice.data, slice.cap*elem.size, elem.hasPointers), true
		case s.kind == stepPointer:
			if a, p = field.pointer(), s.target; a.isNil() {
				return 0, true
			}
			bytes = lone(a, p.size, p.hasPointers)
		}
	}
	var seen uint64
	for i := range p.steps {
		s := &p.steps[i]
		var start address
		var size uintptr
		var hasPointers bool
		switch field := a.plus(s.offset); {
		case s.kind == stepString:
			text := *as[string](field)
			start, size = stringData(text), uintptr(len(text))
		case s.kind == stepSlice && s.target.elem.flat():
			slice, elem := as[sliceHeader](field), s.target.elem
			start, size, hasPointers = slice.data, slice.cap*elem.size, elem.hasPointers
		case s.kind == stepPointer && s.target.flat():
			start, size, hasPointers = field.pointer(), s.target.size, s.target.hasPointers
		default:
			return 0, false
		}
		if start.isNil() || start.isConstant() {
			continue
		}
		if size >= minTracked || hasPointers || s.kind == stepPointer {
			bit := uint64(1) << (spread(start.number()+size) >> 58)
			if seen&bit != 0 {
				return 0, false
			}
			seen |= bit
		}
		bytes += packed(size, hasPointers)
	}
	return roundUp(bytes), true
}

// lone returns the bytes of an object that nothing else in the value can share.
func lone(start address, size uintptr, hasPointers bool) int64 {
	if start.isConstant() {
		return 0
	}
	return Alloc(size, hasPointers)
}
