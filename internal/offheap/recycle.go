package offheap

// A write to a full cache frees a chunk and takes one. So that writers do not meet on a class's lock
// for both, each stripe of goroutines keeps the chunk of each class that it freed last for its next
// write. Such a chunk still counts as in use, until compaction or ReleaseSpares frees it.

import (
	"sync/atomic"

	"github.com/ember/ember/internal/stripe"
)

const recycleStripes = 8

func (s *Store) recycledSlot(stripe, class int) *atomic.Pointer[chunk] {
	return &s.recycled[stripe*len(s.classes)+class]
}

// takeRecycled returns the chunk of a class that this goroutine's stripe keeps, or nil.
func (s *Store) takeRecycled(class int) *chunk {
	if slot := s.recycledSlot(int(stripe.Hint()%recycleStripes), class); slot.Load() != nil {
		return slot.Swap(nil)
	}
	return nil
}

// recycle frees a chunk of a class, or keeps it for takeRecycled.
func (s *Store) recycle(c *chunk, class int) {
	slot := s.recycledSlot(int(stripe.Hint()%recycleStripes), class)
	if slot.Load() != nil {
		s.freeChunk(c)
		return
	}
	c.poison(s.classes[class].size)
	c.stamp.Store(0)
	if !slot.CompareAndSwap(nil, c) {
		s.freeChunk(c)
	} else if s.closed.Load() {
		s.freeRecycled(class)
	}
}

// freeRecycled frees the chunks of a class that the stripes keep.
func (s *Store) freeRecycled(class int) {
	for i := range recycleStripes {
		if slot := s.recycledSlot(i, class); slot.Load() != nil {
			if c := slot.Swap(nil); c != nil {
				s.freeChunk(c)
			}
		}
	}
}
