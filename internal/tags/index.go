// Package tags finds the entries that have a tag, and remembers which tags were deleted lately.
//
// Each tag in use has a record with a list of links, one in each of its entries. A link names its
// entry by hash, and the record goes with its last link.
//
// Deleting a tag marks its record, which readers check, and so takes effect at once. The entries
// are then removed one by one. The name is free from the moment of marking, and a later write with
// it makes a new record.
//
// Records are spread over stripes. A stripe's lock guards its records and their lists, and no other lock is taken under it.
package tags

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
)

const stripeBits = 6

var seed = maphash.MakeSeed()

func hashOf(name string) uint32 { return uint32(maphash.String(seed, name)) }

// An Index is the tags of one cache. The zero Index is empty.
type Index struct {
	deleting atomic.Int32                            // tags that are marked and may still have entries
	stripes  atomic.Pointer[[1 << stripeBits]stripe] // made for the first tag
}

type stripe struct {
	mu      sync.Mutex
	records recordSet
	bytes   int64  // the cost of the records that were charged since the last WriteOff
	epoch   uint32 // counts WriteOff calls
}

// A Record is a tag that is in use.
type Record struct {
	name    string
	first   *Link
	next    *Record // in its chain of the recordSet
	hash    uint32
	epoch   uint32 // its stripe's when it was charged; an older record is no longer in the budget
	deleted atomic.Bool
}

// recordCost is what a record takes of the budget. A short name keeps a whole block of the allocator alive.
func recordCost(name string) int64 {
	const tinyBlock = 16
	return sizeof.Alloc(unsafe.Sizeof(Record{}), true) + sizeof.Alloc(uintptr(max(len(name), tinyBlock)), false) + chainCost
}

// MostCost returns the most that records for names can add, given the links of the entry being replaced.
func MostCost(names []string, old Links) (cost int64) {
	for _, name := range names {
		if old.find(name) == nil {
			cost += recordCost(name)
		}
	}
	return cost
}

// Used reports whether any entry has ever had a tag.
func (x *Index) Used() bool { return x.stripes.Load() != nil }

// Deleting reports whether a deletion is under way. If none is, an entry that the caller finds
// afterwards had no deleted tag at some moment since, and its links need no look.
func (x *Index) Deleting() bool { return x.deleting.Load() != 0 }

func (x *Index) stripeOf(hash uint32) *stripe {
	if !x.Used() {
		x.stripes.CompareAndSwap(nil, new([1 << stripeBits]stripe))
	}
	return &x.stripes.Load()[hash>>(32-stripeBits)]
}

// sum adds up a figure over the stripes, under the lock of each in turn.
func (x *Index) sum(figure func(*stripe) int64) (total int64) {
	stripes := x.stripes.Load()
	if stripes == nil {
		return 0
	}
	for i := range stripes {
		s := &stripes[i]
		s.mu.Lock()
		total += figure(s)
		s.mu.Unlock()
	}
	return total
}

// Bytes returns the cost of the records.
func (x *Index) Bytes() int64 { return x.sum(func(s *stripe) int64 { return s.bytes }) }

// WriteOff takes all records out of the budget and returns their cost. A cleared cache's room must
// be free at once, while its records last until the cleared tables are walked.
func (x *Index) WriteOff() int64 {
	return x.sum(func(s *stripe) (freed int64) {
		freed, s.bytes = s.bytes, 0
		s.epoch++
		return freed
	})
}

// Attach lists links under names, which are sorted, and returns the cost of the records that it made.
// It prefers the records of old, the links of the live entry being replaced, even if they have just
// been marked: that write came before the deletion, and must not escape it.
func (x *Index) Attach(links Links, names []string, entryHash uint32, old Links) (cost int64) {
	for i, name := range names {
		r, hash := old.find(name), hashOf(name)
		s := x.stripeOf(hash)
		s.mu.Lock()
		if r == nil {
			var charged int64
			r, charged = s.record(name, hash)
			cost += charged
		}
		link := &links[i]
		link.record, link.next, link.entryHash = r, r.first, entryHash
		if r.first != nil {
			r.first.previous = link
		}
		r.first = link
		s.mu.Unlock()
	}
	return cost
}

// record returns the record for a name, and its cost if it was not in the budget.
func (s *stripe) record(name string, hash uint32) (r *Record, charged int64) {
	r = s.records.find(name, hash)
	if r == nil {
		r = &Record{name: strings.Clone(name), hash: hash}
		s.records.add(r)
	} else if r.epoch == s.epoch {
		return r, 0
	}
	r.epoch, charged = s.epoch, recordCost(name)
	s.bytes += charged
	return r, charged
}

// Detach unlists links, and returns the cost of the records that are no longer needed.
func (x *Index) Detach(links Links) (freed int64) {
	for i := range links {
		freed += x.Unlist(&links[i])
	}
	return freed
}

// Unlist is Detach for one link. It may be called twice, since a deletion and the walk of a cleared table can both reach a link.
func (x *Index) Unlist(link *Link) (freed int64) {
	r := link.record
	s := x.stripeOf(r.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case link.previous != nil:
		link.previous.next = link.next
	case r.first == link:
		r.first = link.next
	default:
		return 0
	}
	if link.next != nil {
		link.next.previous = link.previous
	}
	link.previous, link.next = nil, nil
	if r.first != nil {
		return 0
	}
	if !r.deleted.Load() {
		s.records.remove(r)
	}
	if r.epoch != s.epoch {
		return 0
	}
	freed = recordCost(r.name)
	s.bytes -= freed
	return freed
}

// BeginDeletion marks a tag deleted and returns its record, or nil if it has none.
// Call EndDeletion once the record has no links left.
func (x *Index) BeginDeletion(name string) *Record {
	if !x.Used() {
		return nil
	}
	hash := hashOf(name)
	s := x.stripeOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.records.find(name, hash)
	if r != nil {
		x.deleting.Add(1)
		r.deleted.Store(true)
		s.records.remove(r)
	}
	return r
}

// EndDeletion ends what a BeginDeletion that returned a record began.
func (x *Index) EndDeletion() { x.deleting.Add(-1) }

// FirstLink returns one of r's links, or nil if it has none.
func (x *Index) FirstLink(r *Record) *Link {
	s := x.stripeOf(r.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.first
}
