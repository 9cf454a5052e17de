package sizeof

// A walk visits each object reachable from an entry once. Data that has no lock must not change
// meanwhile. A walk descends at most maxDepth references on the goroutine's stack and queues what
// lies deeper, so a linked list of any length is safe. Depth 0 is the top of a value.
//
// A value is "copied" if it was put where it is by assignment: the entry's own key and value, the
// box of an interface, and the slot of a map. A lock in it is not the one that its owner takes.

import (
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"runtime/debug"
	"sync"
)

const (
	maxDepth = 32
	// minTracked is the size from which strings and boxes are counted only once, and from which flat
	// objects can be shared. Looking after smaller ones would take most of a walk's time.
	minTracked = 64
	// syncMapEntryBytes is an entry of a sync.Map with its share of the tree's inner nodes.
	syncMapEntryBytes = 14 * wordSize
	// channelBytes is a channel without its buffer.
	channelBytes = 14 * wordSize
	// maxOwnBuffer is the most that an entry's channel buffers. A larger one is the queue of one of many workers.
	maxOwnBuffer = 64 << 10
	// timerBytes is a time.Timer or time.Ticker as the runtime allocates it.
	timerBytes = 10*wordSize + 24
	// maxPooledLength bounds the lists of an idle walk.
	maxPooledLength = 1024
)

type walk struct {
	planner *planner
	bytes   int64
	objects int

	visited   visited
	queue     []run // left to scan
	held      []heldLock
	questions []question
	estimated []*plan

	listing, refunded bool // see overlap.go
	extents           []extent

	sharing
}

// A run is count values in a row.
type run struct {
	plan   *plan
	start  address
	count  uintptr
	copied bool
}

var walks = sync.Pool{New: func() any { return &walk{visited: newVisited()} }}

func newWalk(c *planner) *walk {
	w := walks.Get().(*walk)
	w.planner = c
	return w
}

// measure walks from the tops, and ends w. A walk that fails is not reused.
func (w *walk) measure(tops ...run) (Size, error) {
	if err := w.read(tops); err != nil {
		return Size{}, err
	}
	if w.listing {
		w.endListing()
	}
	size := Size{Bytes: roundUp(w.bytes), Objects: w.objects, Shares: w.entryShares()}
	if err := w.ask(&size); err != nil {
		return Size{}, err
	}
	if w.meter != nil && len(w.estimated) > 0 {
		w.meter.countEstimate(w.estimated)
	}
	if w.tracker != nil {
		if w.sampled {
			w.tracker.sample(w.origin, w.firsts, w.others)
		}
		w.tracker.schedule(size.Bytes, uint64(w.shareable)^w.origin.hash)
	}
	w.bytes, w.objects, w.questions, w.estimated = 0, 0, emptied(w.questions), emptied(w.estimated)
	if w.resetSharing(); w.visited.reset() {
		walks.Put(w)
	}
	return size, nil
}

// emptied returns an empty list that keeps nothing alive, with the room of list unless that is large.
func emptied[T any](list []T) []T {
	if cap(list) > maxPooledLength {
		return nil
	}
	if len(list) > 0 {
		clear(list)
	}
	return list[:0]
}

// read is the part of a walk that reads the caller's memory. It runs none of the caller's code.
func (w *walk) read(tops []run) (err error) {
	var current *plan
	wasOn := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(wasOn)
		w.unlockAll()
		if problem := recover(); problem != nil {
			fault, ok := problem.(runtime.Error)
			if !ok {
				panic(problem)
			}
			err = fmt.Errorf("%w: a %v has a bad pointer, or changed while it was read (%s); use WithSizer or WithShared, pass Size with the write, or give the type a CacheSize() int64 method",
				ErrUnmeasurable, current.typ, fault.Error())
		}
	}()
	for _, top := range tops {
		if top.start.isNil() {
			continue
		}
		depth := 1
		if current = top.plan; current.isReference {
			depth = 0
		}
		w.scan(top.plan, top.start, depth, true)
		w.drain(0)
	}
	return nil
}

// scan charges what the value at a refers to.
func (w *walk) scan(p *plan, a address, depth int, copied bool) {
	if len(p.locks) > 0 && !p.flat() {
		w.guarded(p, a, depth, copied)
	} else {
		w.steps(p, a, depth, copied)
	}
}

func (w *walk) steps(p *plan, a address, depth int, copied bool) {
	for i := range p.steps {
		s := &p.steps[i]
		switch field := a.plus(s.offset); s.kind {
		case stepString:
			w.text(s.site, *as[string](field), depth)
		case stepSlice:
			w.slice(s.site, s.target, as[sliceHeader](field), depth)
		case stepPointer:
			w.object(s.site, s.target, field.pointer(), depth, false)
		case stepMap:
			w.mapping(s.site, s.target, field.pointer(), depth)
		case stepChannel:
			w.channel(s.site, s.target, field.peekPointer())
		case stepAny, stepInterface, stepAtomicValue:
			w.dynamic(s.site, field.dynamic(s.kind), depth)
		case stepArray:
			w.scanRun(run{s.target, field, s.count, copied}, depth)
		case stepLogValue:
			w.logValue(s.site, *as[slog.Value](field), depth)
		case stepSyncMap:
			w.syncMap(s.site, as[sync.Map](field), depth)
		case stepReflectValue:
			w.reflectValue(s.site, as[reflect.Value](field), depth)
		case stepMethod:
			w.note(s.target, field, copied)
		}
	}
}

func (w *walk) scanRun(r run, depth int) {
	if r.plan.isText() {
		for i := range r.count {
			if text := *as[string](r.start.plus(i * r.plan.size)); len(text) < minTracked {
				w.small(stringData(text), uintptr(len(text)))
			} else {
				w.text(r.plan.steps[0].site, text, depth)
			}
		}
		return
	}
	for i := range r.count {
		w.scan(r.plan, r.start.plus(i*r.plan.size), depth, r.copied)
	}
}

// descend scans r now or later.
func (w *walk) descend(r run, depth int) {
	if depth < maxDepth {
		w.scanRun(r, depth+1)
	} else {
		w.queue = append(w.queue, r)
	}
}

// drain scans what was queued after the first n runs.
func (w *walk) drain(n int) {
	for last := len(w.queue) - 1; last >= n; last = len(w.queue) - 1 {
		r := w.queue[last]
		w.queue[last] = run{}
		w.queue = w.queue[:last]
		w.scanRun(r, 1)
	}
}

func (w *walk) text(site site, s string, depth int) {
	w.immutable(site, stringData(s), uintptr(len(s)), depth)
}

// immutable charges a string, or a box that refers to nothing.
func (w *walk) immutable(site site, start address, size uintptr, depth int) {
	if size >= minTracked {
		w.array(site, start, size, false, depth)
	} else {
		w.small(start, size)
	}
}

func (w *walk) small(start address, size uintptr) {
	w.charge(start, size, smallBytes(start, size))
	w.objects += int(min(size, 1))
}

// anyArray stands for the type of an array among the visited.
var anyArray = &plan{id: 3}

// array charges the size bytes at start. Slices of one array end at the same address, so it is
// known by its end, and the longest view of it counts. With a site, it may be a parent.
func (w *walk) array(site site, start address, size uintptr, hasPointers bool, depth int) {
	if start.isConstant() || size == 0 {
		return
	}
	w.objects++
	mark := w.mark(start.number()+size, anyArray)
	known := mark.extent
	if w.revisits(mark, size) {
		return
	}
	role := owned
	if mark.owner = w.owner; size >= minTracked && site != noSite {
		view := object{start.plus(size - 1), size}
		if role = w.enter(mark, site, view, anyArray, depth); role != counted && depth > 0 && w.tracker != nil && w.tracker.score(site) > 0 {
			known = max(known, w.holdShorterView(site, view))
		}
	}
	if role != counted {
		w.charge(start, size-known, packed(size, hasPointers)-packed(known, hasPointers))
		w.leave(role)
	}
}

// slice scans no element past the length: another slice of the array may be appending there.
func (w *walk) slice(site site, p *plan, s *sliceHeader, depth int) {
	elem, data, length, size := p.elem, s.data, s.len, s.cap*p.elem.size
	if elem.flat() || length == 0 || size == 0 {
		w.array(site, data, size, elem.hasPointers, depth)
		return
	}
	if !data.onHeap() {
		return
	}
	mark := w.mark(data.number(), p)
	done := mark.extent
	if w.revisits(mark, length) {
		return
	}
	if role := w.enter(mark, site, object{data, length * elem.size}, p, depth); role != counted {
		// Appending leaves no more than half of an array spare. More suggests a window on an array that others share.
		arraySite := noSite
		if s.cap > 2*length {
			arraySite = site.holding(anyArray)
		}
		w.array(arraySite, data, size, true, max(depth, 1))
		w.descend(run{elem, data.plus(done * elem.size), length - done, false}, depth)
		w.leave(role)
	}
}

func (w *walk) object(site site, p *plan, a address, depth int, copied bool) {
	if a.isNil() {
		return
	}
	if !a.onHeap() {
		// The compiler makes constants of some boxes and of empty structs, which may still state a size.
		if a.isConstant() && (copied || p.isAsked()) && !w.revisits(w.mark(a.number(), p), 1) {
			w.descend(run{p, a, 1, copied}, depth)
		}
		return
	}
	activity := passive
	if depth > 0 && p.mayServe() {
		activity = w.planner.activityOf(p, a)
		if activity == serving || activity == signalling && !w.owns(site, a) {
			return
		}
	}
	mark := w.mark(a.number(), p)
	if w.revisits(mark, 1) {
		return
	}
	if w.objects++; p.flat() && p.size < minTracked {
		mark.owner = w.owner
		w.charge(a, p.size, p.alloc)
		return
	}
	role := w.enter(mark, site, object{a, p.size}, p, depth)
	if role == counted {
		return
	}
	switch w.charge(a, p.size, p.alloc); {
	case activity == signalling:
		w.estimate(p, a)
	case depth < maxDepth:
		w.scan(p, a, depth+1, copied)
	default:
		w.descend(run{p, a, 1, copied}, depth)
	}
	w.leave(role)
}

// channel charges a channel that is the entry's own, with its buffer. What waits in that is not seen.
func (w *walk) channel(site site, elem *plan, a address) {
	if a.isNil() || !w.owns(site, a) {
		return
	}
	switch buffer := uintptr(channelCap(a)) * elem.size; {
	case buffer > maxOwnBuffer:
	case elem.hasPointers:
		w.peekArray(site, a, Alloc(channelBytes, true)+Alloc(buffer, true))
	default:
		w.peekArray(site, a, Alloc(channelBytes+buffer, false))
	}
}

func (w *walk) dynamic(site site, v any, depth int) {
	if text, ok := v.(string); ok { // the commonest, and its box is too small to be worth a mark
		w.small(headerOf(v).data, 2*wordSize)
		w.decoded(site, text, depth)
		return
	}
	if v == nil {
		return
	}
	p, data := w.planner.planOf(v), headerOf(v).data
	switch site = site.holding(p); {
	case p.boxed && p.flat():
		w.immutable(site, data, p.size, depth)
	case p.boxed:
		w.object(site, p, data, depth, true)
	case p.flat():
	case !p.isReference || p.isAsked():
		word := data // allocates, so only the rare kinds come here
		w.scan(p, addressOf(&word), max(depth, 1), true)
	case p.steps[0].kind == stepPointer:
		w.object(site, p.steps[0].target, data, depth, false)
	default:
		w.mapping(site, p, data, depth)
	}
}

func (w *walk) logValue(site site, v slog.Value, depth int) {
	switch v.Kind() {
	case slog.KindString:
		w.text(site, v.String(), depth)
	case slog.KindGroup:
		attrs := sliceHeaderOf(v.Group())
		w.slice(site, w.planner.planOf([]slog.Attr(nil)), &attrs, depth)
	case slog.KindTime:
		w.dynamic(site, v.Time().Location(), depth)
	case slog.KindAny, slog.KindLogValuer:
		w.dynamic(site, v.Any(), depth)
	}
}

// reflectValue follows v only in the top. Deeper ones are mostly a library's handles on the program's objects.
func (w *walk) reflectValue(site site, v *reflect.Value, depth int) {
	switch {
	case depth > 1 || !v.IsValid() || v.Kind() == reflect.Func || !v.CanInterface():
	case v.CanAddr():
		w.dynamic(site, v.Addr().Interface(), depth)
	default:
		w.dynamic(site, v.Interface(), depth)
	}
}

func (w *walk) syncMap(site site, m *sync.Map, depth int) {
	for key, value := range m.Range {
		w.bytes += syncMapEntryBytes
		w.dynamic(site, key, depth)
		w.dynamic(site, value, depth)
	}
}
