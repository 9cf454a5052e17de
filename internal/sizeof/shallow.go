package sizeof

// A glance measures a value, or the one it points to, that refers only to strings, slices of
// strings, and slices of and pointers to flat types. It gives the walk's answer without the walk's
// marks. Each object sets two bits of a word instead, and if both were set, the glance gives up. It also
// gives up at anything that the tracker wants to see.
type glance struct {
	tracker   *tracker
	bytes     int64
	objects   int
	seen      uint64
	shareable uintptr // the address of the last object that could be shared
}

// top reports whether it has added what the key or value at a refers to.
func (g *glance) top(p *plan, a address) bool {
	if p.isReference && !p.flat() {
		switch s := &p.steps[0]; {
		case s.kind == stepString:
			text := *as[string](a)
			g.bytes += lone(stringData(text), uintptr(len(text)), false)
			return true
		case s.kind == stepSlice && s.target.elem.flat():
			slice, elem := as[sliceHeader](a), s.target.elem
			g.bytes += lone(slice.data, slice.cap*elem.size, elem.hasPointers)
			return true
		case s.kind == stepPointer:
			if a, p = *as[address](a), s.target; !a.onHeap() {
				return !p.isAsked()
			}
			g.bytes += p.alloc
			g.objects++
		default:
			return false
		}
	}
	ok := p.flat() || len(p.locks) == 0 && g.fields(p, a)
	g.bytes = roundUp(g.bytes)
	return ok
}

func (g *glance) fields(p *plan, a address) bool {
	for i := range p.steps {
		s := &p.steps[i]
		switch field := a.plus(s.offset); {
		case s.kind == stepString:
			if text := *as[string](field); len(text) < minTracked {
				g.smallText(text)
			} else if !g.array(s.site, stringData(text), uintptr(len(text)), false) {
				return false
			}
		case s.kind >= stepAtomicValue:
			return false
		case field.pointer().isNil():
		case s.kind == stepSlice:
			if !g.slice(s, as[sliceHeader](field)) {
				return false
			}
		case s.kind != stepPointer || !g.pointer(s, field.pointer()):
			return false
		}
	}
	return true
}

func (g *glance) smallText(text string) {
	if !stringData(text).isConstant() {
		g.bytes += int64(smallSizes[len(text)])
		g.objects += min(len(text), 1)
	}
}

func (g *glance) pointer(s *step, a address) bool {
	p := s.target
	if !a.onHeap() {
		return !p.isAsked()
	}
	g.bytes += p.alloc
	g.objects++
	return p.flat() && !p.mayServe() && g.first(a.number()) && (p.size < minTracked || g.unwatched(s.site, a))
}

func (g *glance) slice(s *step, slice *sliceHeader) bool {
	elem := s.target.elem
	if elem.flat() || slice.len == 0 {
		return g.array(s.site, slice.data, slice.cap*elem.size, elem.hasPointers)
	}
	if !slice.data.onHeap() {
		return true
	}
	if !elem.isText() || !g.unwatched(s.site, slice.data) || !g.array(noSite, slice.data, slice.cap*elem.size, true) {
		return false
	}
	for i := range slice.len {
		text := *as[string](slice.data.plus(i * elem.size))
		if len(text) < minTracked {
			g.smallText(text)
		} else if !g.array(elem.steps[0].site, stringData(text), uintptr(len(text)), false) {
			return false
		}
	}
	return true
}

func (g *glance) array(site site, start address, size uintptr, hasPointers bool) bool {
	if start.isConstant() || size == 0 {
		return true
	}
	g.objects++
	g.bytes += packed(size, hasPointers)
	return g.first(start.number()+size) && (size < minTracked || site == noSite || g.unwatched(site, start.plus(size-1)))
}

func (g *glance) first(addr uintptr) bool {
	hash, before := spread(addr), g.seen
	g.seen |= 1<<(hash>>58) | 1<<(hash>>52&63)
	return g.seen != before
}

// unwatched reports whether an object that could be shared is of no interest to the tracker.
func (g *glance) unwatched(site site, a address) bool {
	g.shareable = a.number()
	return g.tracker != nil && g.tracker.due.Load() <= 0 && !g.tracker.concerns(site, a)
}

// lone returns the bytes of an object that nothing else in the value can share.
func lone(start address, size uintptr, hasPointers bool) int64 {
	if start.isConstant() {
		return 0
	}
	return Alloc(size, hasPointers)
}
