package offheap

// Pages are cut from segments, which are mappings. An empty page waits among a few spares, and
// beyond those goes back to the system. A segment is unmapped when all its pages have gone back.

import (
	"slices"
	"sync"
	"unsafe"
)

const (
	pageBytes = 32 << 10
	// maxSpares spare the system calls while pages pass from one size class to another.
	maxSpares = 32
)

// A page starts with this header. Its class's lock guards it.
type page struct {
	class    uint16
	live     uint16 // chunks in use
	carved   uint16 // chunks that have ever been used; the memory of the others is untouched
	freed    uint16 // the offset of the first chunk in the list of freed ones, or 0
	position int32  // in its class's list of pages with room, or notListed
	draining bool   // compaction is emptying it
}

const (
	pageHeaderBytes = 64
	notListed       = -1
)

func pageOf(c *chunk) *page {
	return (*page)(unsafe.Add(unsafe.Pointer(c), -int(uintptr(unsafe.Pointer(c))%pageBytes)))
}

func (p *page) chunkAt(offset int) *chunk { return (*chunk)(unsafe.Add(unsafe.Pointer(p), offset)) }

func (p *page) address() uintptr { return uintptr(unsafe.Pointer(p)) }

type segment struct {
	memory []byte
	unused []*page // they take no memory
}

func (s *segment) start() uintptr { return uintptr(unsafe.Pointer(&s.memory[0])) }

// pages is the supply of pages. Its lock is taken under a class's.
type pages struct {
	mappings *Mappings

	mu       sync.Mutex // guards the rest
	spares   []*page
	segments []*segment // by address
	open     []*segment // those with unused pages
	closed   bool       // no spares are kept
}

func (ps *pages) take() (*page, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.spares) > 0 {
		return pop(&ps.spares), nil
	}
	if len(ps.open) == 0 {
		if err := ps.addSegment(); err != nil {
			return nil, err
		}
	}
	s := ps.open[len(ps.open)-1]
	if len(s.unused) == 1 {
		pop(&ps.open)
	}
	ps.mappings.count(pageBytes)
	return pop(&s.unused), nil
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = slices.Delete(*stack, last, last+1)
	return top
}

func (ps *pages) addSegment() error {
	memory, err := ps.mappings.add((segmentPages + 1) * pageBytes) // one more, so that the pages can be aligned
	if err != nil {
		return err
	}
	s := &segment{memory: memory, unused: make([]*page, segmentPages)}
	first := int(-s.start() % pageBytes)
	for i := range segmentPages {
		s.unused[segmentPages-1-i] = (*page)(unsafe.Pointer(&memory[first+i*pageBytes]))
	}
	ps.segments = slices.Insert(ps.segments, ps.segmentsUpTo(s.start()), s)
	ps.open = append(ps.open, s)
	return nil
}

// segmentsUpTo returns how many segments start at or below an address.
func (ps *pages) segmentsUpTo(address uintptr) int {
	n, _ := slices.BinarySearchFunc(ps.segments, address, func(s *segment, address uintptr) int {
		if s.start() <= address {
			return -1
		}
		return 1
	})
	return n
}

func (ps *pages) giveBack(p *page) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.spares) < maxSpares && !ps.closed {
		ps.spares = append(ps.spares, p)
	} else {
		ps.release(p)
	}
}

// release returns a page to the system. The lock is held.
func (ps *pages) release(p *page) {
	ps.mappings.count(-pageBytes)
	i := ps.segmentsUpTo(p.address()) - 1
	s := ps.segments[i]
	s.unused = append(s.unused, p)
	if len(s.unused) == segmentPages {
		ps.segments = slices.Delete(ps.segments, i, i+1)
		ps.open = slices.DeleteFunc(ps.open, func(other *segment) bool { return other == s })
		ps.mappings.remove(&s.memory[0])
		return
	}
	if systemPage <= pageBytes {
		systemRelease(unsafe.Slice((*byte)(unsafe.Pointer(p)), pageBytes))
	}
	if len(s.unused) == 1 {
		ps.open = append(ps.open, s)
	}
}

// releaseSpares returns the spare pages to the system, and keeps no more if closed is set.
func (ps *pages) releaseSpares(closed bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.closed = ps.closed || closed
	for len(ps.spares) > 0 {
		ps.release(pop(&ps.spares))
	}
}
