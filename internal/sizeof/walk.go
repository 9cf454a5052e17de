package sizeof

// A walk visits each object reachable from a value once. It takes no lock: the value's owner must
// not write to it meanwhile. It descends at most maxDepth references on the goroutine's stack and
// queues what lies deeper, so a linked list of any length is safe. A small walk lives on the stack;
// a larger one borrows a workspace (visited.go).

import (
	"fmt"
	"math"
	"reflect"
)

const (
	maxDepth = 32
	// minTracked is the size from which pointer-free strings and arrays are counted only once.
	// Remembering smaller ones would take most of a walk's time.
	minTracked = 64
	// maxStated caps the sum of CacheSize results far from overflow and far above any budget.
	maxStated = math.MaxInt64 / 4
)

type walk struct {
	measured int64
	stated   int64 // by CacheSize methods
	visited  visited
}

// A run is count values in a row.
type run struct {
	plan  *plan
	start address
	count uintptr
}

func (p *plan) walk(a address) (int64, error) {
	var w walk
	refused := w.scan(p, a, 0)
	if space := w.visited.space; space != nil {
		for refused == nil && len(space.queue) > 0 {
			refused = w.scanRun(space.pop(), 0).within("...")
		}
		space.release()
	}
	if refused != nil {
		return 0, refused.asError(p.typ)
	}
	return roundUp(w.measured) + w.stated, nil
}

// scan charges what the value at a refers to. It keeps no reference to a, which may be a temporary.
func (w *walk) scan(p *plan, a address, depth int) *refusal {
	for i := range p.steps {
		s := &p.steps[i]
		field := a.plus(s.offset)
		var refused *refusal
		switch s.kind {
		case stepString:
			w.text(*as[string](field))
		case stepSlice:
			refused = w.slice(s.target, *as[sliceHeader](field), depth).within("[]")
		case stepPointer:
			refused = w.object(s.target, field.pointer(), depth)
		case stepArray:
			refused = w.scanRun(run{s.target, field, s.count}, depth).within("[]")
		case stepMap:
			refused = w.mapping(s.target, field.pointer(), depth)
		case stepAny, stepInterface, stepAtomicValue:
			refused = w.dynamic(field.dynamic(s.kind), depth)
		case stepMethod:
			refused = w.ask(s.target.typ, field)
		case stepGuarded:
			refused = &refusal{reason: s.reason}
		}
		if refused != nil {
			return refused.within(s.path)
		}
	}
	return nil
}

func (w *walk) scanRun(r run, depth int) *refusal {
	for i := range r.count {
		if refused := w.scan(r.plan, r.start.plus(i*r.plan.size), depth); refused != nil {
			return refused
		}
	}
	return nil
}

// descend scans r, which is not a temporary, now or later.
func (w *walk) descend(r run, depth int) *refusal {
	if r.plan.flat() {
		return nil
	}
	if depth < maxDepth {
		return w.scanRun(r, depth+1)
	}
	space := w.visited.workspace()
	space.queue = append(space.queue, r)
	return nil
}

// array charges the size bytes at start. Slices of one array end at the same address, so it is
// known by its end, and the longest view of it counts.
func (w *walk) array(start address, size uintptr, hasPointers bool) {
	if start.isConstant() {
		return
	}
	var known uintptr
	if size >= minTracked || hasPointers {
		known = w.visited.extend(start.number()+size, nil, size)
	}
	if size > known {
		w.measured += packed(size, hasPointers) - packed(known, hasPointers)
	}
}

func (w *walk) text(s string) { w.array(stringData(s), uintptr(len(s)), false) }

// slice scans no element past the length: another slice of the array may be appending there.
func (w *walk) slice(p *plan, s sliceHeader, depth int) *refusal {
	if s.cap == 0 {
		return nil
	}
	elem := p.elem
	w.array(s.data, s.cap*elem.size, elem.hasPointers)
	if elem.flat() || s.len == 0 {
		return nil
	}
	done := w.visited.extend(s.data.number(), p, s.len)
	if done >= s.len {
		return nil
	}
	return w.descend(run{elem, s.data.plus(done * elem.size), s.len - done}, depth)
}

func (w *walk) object(p *plan, a address, depth int) *refusal {
	if a.isNil() || !w.visited.first(a, p) {
		return nil
	}
	if !a.isConstant() {
		w.measured += packed(p.size, p.hasPointers)
	}
	return w.descend(run{p, a, 1}, depth)
}

func (w *walk) dynamic(v any, depth int) *refusal {
	if v == nil {
		return nil
	}
	p, data := planOf(v), headerOf(v).data
	var refused *refusal
	switch {
	case !p.boxed:
		refused = w.unboxed(p, data, depth)
	case !p.flat():
		refused = w.object(p, data, depth)
	default:
		w.array(data, p.size, p.hasPointers)
	}
	if refused != nil {
		return refused.within(fmt.Sprintf(".(%v)", p.typ))
	}
	return nil
}

// unboxed scans a value that is the single pointer word.
func (w *walk) unboxed(p *plan, word address, depth int) *refusal {
	if p.flat() {
		return nil
	}
	switch s := &p.steps[0]; s.kind {
	case stepPointer:
		return w.object(s.target, word, depth).within(s.path)
	case stepMap:
		return w.mapping(s.target, word, depth).within(s.path)
	}
	onHeap := word // allocates, so only the rare kinds come here
	return w.scan(p, addressOf(&onHeap), depth)
}

func (w *walk) ask(t reflect.Type, a address) *refusal {
	size := a.pointerTo(t).Interface().(cacheSizer).CacheSize()
	if size < 0 {
		return &refusal{reason: fmt.Sprintf("has a CacheSize of %d, which must not be negative", size)}
	}
	w.stated = min(w.stated+min(size, maxStated), maxStated)
	return nil
}
