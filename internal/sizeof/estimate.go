package sizeof

// A struct that another goroutine may be changing cannot be walked: half of an old slice or
// interface and half of a new one point anywhere. Single words are safe to read, so its lengths and
// capacities give a rough size. The struct is charged what its type has averaged, unless the rough
// size is far more.

import "slices"

const (
	// averageWeight is how many recent measurements an average mostly reflects.
	averageWeight = 16
	// unseenBytes is the guess for what one reference of an element leads to.
	unseenBytes = 32
	// roughBytes is how far such guesses, and small shared objects, may put a rough size too high.
	roughBytes = 1024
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

func (w *walk) estimate(p *plan, a address) {
	if p.flat() {
		return
	}
	bytes := p.peekBytes(a)
	if average := p.average.Load(); average != 0 && bytes <= 2*average+roughBytes {
		bytes = average
	}
	w.bytes += bytes
	if !slices.Contains(w.estimated, p) {
		w.estimated = append(w.estimated, p)
	}
}

func (p *plan) peekBytes(a address) (bytes int64) {
	for i := range p.steps {
		s := &p.steps[i]
		field := a.plus(s.offset)
		switch {
		case s.kind == stepArray:
			for j := range s.count {
				bytes += s.target.peekBytes(field.plus(j * s.target.size))
			}
		case s.kind > stepArray:
			bytes += unseenBytes
		case field.peekWord() == 0:
		case s.kind == stepString:
			bytes += lone(field.peekPointer(), field.plus(wordSize).peekWord(), false)
		case s.kind == stepSlice:
			elem, length, capacity := s.target.elem, field.plus(wordSize).peekWord(), field.plus(2*wordSize).peekWord()
			bytes += lone(field.peekPointer(), capacity*elem.size, elem.hasPointers) + int64(length)*elem.guess()
		case s.kind == stepMap:
			m, length := s.target.mapping, peekMapLen(field.peekPointer())
			bytes += m.estimateBytes(length) + int64(length)*(m.key.guess()+m.elem.guess())
		case s.kind == stepPointer:
			if field.peekPointer().onHeap() {
				bytes += s.target.alloc
			}
		default:
			bytes += unseenBytes
		}
	}
	return bytes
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
