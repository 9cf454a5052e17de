package sizeof

// A struct that another goroutine may be changing cannot be walked: half of an old slice or
// interface and half of a new one point anywhere. Single words are safe to read, so its pointers
// can be followed, and lengths and capacities give a rough size. The struct is charged what its type has averaged, unless the rough
// size is far more.

import "slices"

const (
	// averageWeight is how many recent measurements an average mostly reflects.
	averageWeight = 16
	// unseenBytes is the guess for what one reference of an element leads to.
	unseenBytes = 32
	// roughBytes is how far such guesses, and small shared objects, may put a rough size too high.
	roughBytes = 1024
	// maxPeekHops keeps an estimate from chasing a list that another goroutine is extending.
	maxPeekHops = 16
)

// learn adds a measurement to p's average. One that is lost to a concurrent call does not matter.
func (p *plan) learn(bytes int64) {
	average := p.average.Load()
	if average != 0 {
		bytes = average + (bytes-average)/averageWeight
	}
	if bytes != average {
		p.average.Store(bytes)
	}
}

// estimate charges what the value at a refers to, without reading more than a word at a time.
func (w *walk) estimate(p *plan, a address) {
	if p.flat() {
		return
	}
	before := w.bytes
	w.peek(p, a, 0)
	if average := p.average.Load(); average != 0 && w.bytes-before <= 2*average+roughBytes {
		w.bytes = before + average
	}
	if !slices.Contains(w.estimated, p) {
		w.estimated = append(w.estimated, p)
	}
}

// peek charges the rough size of the value at a, which is that many pointers from the estimated one.
func (w *walk) peek(p *plan, a address, hops int) {
	for i := range p.steps {
		s := &p.steps[i]
		switch field := a.plus(s.offset); {
		case s.kind == stepArray:
			for j := range s.count {
				w.peek(s.target, field.plus(j*s.target.size), hops)
			}
		case s.kind > stepArray:
			w.bytes += unseenBytes
		case field.peekWord() == 0:
		case s.kind == stepString:
			start := field.peekPointer()
			w.peekArray(s.site, start, lone(start, field.plus(wordSize).peekWord(), false))
		case s.kind == stepSlice:
			start, elem := field.peekPointer(), s.target.elem
			length, capacity := field.plus(wordSize).peekWord(), field.plus(2*wordSize).peekWord()
			w.peekArray(s.site, start, lone(start, capacity*elem.size, elem.hasPointers)+int64(length)*elem.guess())
		case s.kind == stepMap:
			start, m := field.peekPointer(), s.target.mapping
			length := peekMapLen(start)
			w.peekArray(s.site, start, m.estimateBytes(length)+int64(length)*(m.key.guess()+m.elem.guess()))
		case s.kind == stepChannel:
			w.channel(s.site, s.target, field.peekPointer())
		case s.kind == stepPointer:
			w.peekObject(s.site, s.target, field.peekPointer(), hops)
		default:
			w.bytes += unseenBytes
		}
	}
}

// peekedArray stands for the type of a string, slice or map that is known only by its start.
var peekedArray = &plan{id: 4}

// peekArray charges a string, slice or map. Its length may belong to another start, so nothing in it is read.
func (w *walk) peekArray(site site, start address, bytes int64) {
	if bytes < minTracked || !start.onHeap() {
		w.bytes += bytes
	} else if role := w.reach(site, object{start, 1}, peekedArray); role != counted {
		w.bytes += bytes
		w.leave(role)
	}
}

func (w *walk) peekObject(site site, p *plan, a address, hops int) {
	if hops == maxPeekHops || !a.onHeap() {
		return
	}
	if activity := w.planner.activityOf(p, a); activity == serving || activity == signalling && !w.owns(site, a) {
		return
	}
	if role := w.reach(site, object{a, p.size}, p); role != counted {
		w.bytes += p.alloc
		w.peek(p, a, hops+1)
		w.leave(role)
	}
}

// reach is enter for an object below the top that the walk may have seen.
func (w *walk) reach(site site, o object, p *plan) role {
	mark := w.mark(o.at.number(), p)
	if w.revisits(mark, 1) {
		return counted
	}
	return w.enter(mark, site, o, p, 1)
}

// guess returns what a value of p refers to, going by its type alone.
func (p *plan) guess() (bytes int64) {
	for i := range p.steps {
		if s := &p.steps[i]; s.kind == stepPointer && p.isReference {
			bytes += s.target.alloc + int64(len(s.target.steps))*unseenBytes
		} else {
			bytes += unseenBytes
		}
	}
	return bytes
}
