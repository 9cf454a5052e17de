package offheap

// Compaction. As the sizes of entries drift, some classes are left with sparse pages while others need
// new ones. The chunks of a sparse page are then moved into the gaps of others, as in Redis's active
// defragmentation. A write that needs new memory first frees as much in that way, so the Store does not
// grow while it has too much slack. The cache's background work frees the rest.

import (
	"math/rand/v2"

	"github.com/ember/ember/internal/entry"
)

// slackShare is the part of its pages that a Store may leave free. Cost charges each entry for it.
const slackShare = 32

// A Mover is the cache's side of compaction. Under its shard's lock, it finds the published entry with
// that hash and serial number, if there is one, and publishes the result of relocate in its place.
type Mover func(hash, serial uint32, relocate func(*entry.Entry) *entry.Entry)

// sparsest returns the class that has the most slack, or nil if there is not too much in all.
func (s *Store) sparsest() (sparsest *class) {
	pages, slack, most := 0, 0, 0
	for i := range s.classes {
		c := &s.classes[i]
		own := c.slack()
		pages, slack = pages+int(c.pages.Load()), slack+own
		if own > most {
			sparsest, most = c, own
		}
	}
	if slack*slackShare <= pages-slack {
		return nil
	}
	return sparsest
}

// Compact empties one page if there is too much slack, and reports whether it did. No lock may be held.
// It moves at most a page of memory.
func (s *Store) Compact() bool {
	c := s.sparsest()
	if c == nil {
		return false
	}
	s.compacting.Lock()
	defer s.compacting.Unlock()
	s.freeRecycled(classOf(c.size))
	p, carved := c.beginDraining()
	if p == nil {
		return false
	}
	for i := range carved {
		from := p.chunkAt(pageHeaderBytes + i*c.size)
		if stamp := from.stamp.Load(); stamp != 0 && !s.move(c, from, stamp) {
			break
		}
	}
	c.mu.Lock()
	p.draining = false
	empty := c.settle(p)
	c.mu.Unlock()
	if empty != nil {
		s.pages.giveBack(empty)
	}
	return empty != nil
}

// beginDraining takes the emptiest of a few pages out of use, and returns it with the number of its chunks.
func (c *class) beginDraining() (p *page, carved int) {
	const samples = 8
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slack() < 1 || len(c.withRoom) == 0 {
		return nil, 0
	}
	// The last page is the one being filled. One that could not be emptied is put there, and so is not tried again.
	for range samples {
		if other := c.withRoom[rand.IntN(max(len(c.withRoom)-1, 1))]; p == nil || other.live < p.live {
			p = other
		}
	}
	c.unlist(p)
	p.draining = true
	return p, int(p.carved)
}

// move copies a chunk elsewhere, if it is still a part of the entry that its stamp named. It reports false if c has no room.
func (s *Store) move(c *class, from *chunk, stamp uint64) bool {
	to := c.take()
	if to == nil {
		return false
	}
	unused := to
	s.mover(uint32(stamp>>32), uint32(stamp), func(e *entry.Entry) *entry.Entry {
		moved, ok := relocate(e, from, to, c.size)
		if ok {
			unused = from
		}
		return moved
	})
	s.freeChunk(unused)
	return true
}
