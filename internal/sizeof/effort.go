package sizeof

import "math"

// maxEffortDepth keeps a tally with a huge limit from following a cycle until the stack is full.
const maxEffortDepth = 1024

// A tally counts allocations. It remembers nothing, so a shared object counts each time it is met;
// the limit ends a cycle and bounds the work.
type tally struct{ count, limit int }

func (t *tally) over() bool { return t.count > t.limit || t.count == math.MaxInt }

func (t *tally) add(n int) { t.count += min(n, math.MaxInt-t.count) }

func (t *tally) scan(p *plan, a address, depth int) {
	if depth > maxEffortDepth {
		t.add(math.MaxInt)
	}
	for i := 0; i < len(p.steps) && !t.over(); i++ {
		s := &p.steps[i]
		field := a.plus(s.offset)
		switch s.kind {
		case stepString:
			t.add(min(len(*as[string](field)), 1))
		case stepSlice:
			if slice := as[sliceHeader](field); slice.cap > 0 {
				t.add(1)
				t.scanRun(run{s.target.elem, slice.data, slice.len}, depth)
			}
		case stepPointer:
			t.object(s.target, field.pointer(), depth)
		case stepArray:
			t.scanRun(run{s.target, field, s.count}, depth)
		case stepMap:
			t.add(mapLen(field.pointer()))
		case stepAny, stepInterface, stepAtomicValue:
			t.dynamic(field.dynamic(s.kind), depth)
		case stepMethod, stepGuarded:
			t.add(1)
		}
	}
}

// scanRun counts each element that could refer to something as at least one, or a long run of
// nils would take unbounded time.
func (t *tally) scanRun(r run, depth int) {
	if r.plan.flat() {
		return
	}
	for i := uintptr(0); i < r.count && !t.over(); i++ {
		before := t.count
		if t.scan(r.plan, r.start.plus(i*r.plan.size), depth+1); t.count == before {
			t.add(1)
		}
	}
}

func (t *tally) object(p *plan, a address, depth int) {
	if !a.isNil() {
		t.add(1)
		t.scan(p, a, depth+1)
	}
}

func (t *tally) dynamic(v any, depth int) {
	if v == nil {
		return
	}
	switch p, data := planOf(v), headerOf(v).data; {
	case p.boxed:
		t.object(p, data, depth)
	case p.flat():
	case p.steps[0].kind == stepPointer:
		t.object(p.steps[0].target, data, depth)
	case p.steps[0].kind == stepMap:
		t.add(mapLen(data))
	default:
		t.add(1)
	}
}
