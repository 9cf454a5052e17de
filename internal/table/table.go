// Package table is one array of hash buckets, with an index of the keys in it that can expire.
//
// A table serves one shard, that is, one of several equal ranges of 32-bit hashes. Its buckets divide
// that range evenly and in order, so a table may have any size, and the order of hashes is the same in all.
//
// While a shard is resized, its table has a next one, and new keys go only there. Rehashing publishes
// an entry in the next table before it clears the old slot, and a table keeps its link to the next
// for ever, so a reader that missed the entry finds it further on.
//
// Methods that change a table need the shard's lock. On the heap, the others need none.
package table

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/prefetch"
	"github.com/ember/ember/internal/sizeof"
)

const (
	never       = clock.Never
	bucketBytes = unsafe.Sizeof(Bucket{})

	// emptyVisits is how many empty buckets one step of rehashing may pass, as in Redis.
	emptyVisits = 10
)

// A Table is an array of buckets.
type Table struct {
	buckets  []Bucket
	next     atomic.Pointer[Table]
	index    []atomic.Uint64 // see index.go
	offHeap  bool            // see memory.go
	shards   uint8           // multiplying a hash by it gives the hash's position in its shard's range
	rehashed atomic.Int32    // the buckets below this one have moved to next
}

// New returns an empty table for one of that many shards, a power of two. It is on the heap if memory is nil.
func New(buckets, shards int, memory Memory) (t *Table) {
	if memory == nil {
		t = &Table{buckets: make([]Bucket, buckets)}
	} else {
		m := &offHeapTable{memory: memory}
		t = &m.table
		t.buckets, t.offHeap = m.alloc(buckets)[:buckets], true
	}
	t.index, t.shards = make([]atomic.Uint64, indexWords(buckets)), uint8(shards)
	return t
}

// Cost returns the bytes that a table of that many buckets takes, without its overflow buckets.
func Cost(buckets int) int64 {
	return sizeof.Alloc(unsafe.Sizeof(Table{}), true) +
		sizeof.Alloc(uintptr(buckets)*bucketBytes, true) +
		sizeof.Alloc(uintptr(indexWords(buckets))*8, false)
}

// RoundUp returns the most buckets that take no more memory than that many.
func RoundUp(buckets int) int {
	const allocatorHeader = 8
	return max(buckets, int((sizeof.Alloc(uintptr(buckets)*bucketBytes, true)-allocatorHeader)/int64(bucketBytes)))
}

// Len returns the number of buckets.
func (t *Table) Len() int { return len(t.buckets) }

// Next returns the table that t is being moved to, or nil.
func (t *Table) Next() *Table { return t.next.Load() }

// BelongsTo reports whether t is in use in the shard whose first table is first. Either may be nil.
func (t *Table) BelongsTo(first *Table) bool {
	return t != nil && first != nil && (t == first || t == first.Next())
}

// Home returns the index of the bucket for a hash.
func (t *Table) Home(hash uint32) int {
	return int(uint64(hash*uint32(t.shards)) * uint64(len(t.buckets)) >> 32)
}

// End returns the least position in the shard's range that lies beyond a bucket. The range has 1<<32 positions.
func (t *Table) End(home int) uint64 {
	size := uint64(len(t.buckets))
	return (uint64(home+1)<<32 + size - 1) / size
}

// Bucket returns the first bucket of a chain.
func (t *Table) Bucket(home int) *Bucket { return &t.buckets[home] }

// Prefetch asks for the bucket of a hash in t, which may be nil. It needs no lock.
func (t *Table) Prefetch(hash uint32) {
	if t != nil {
		prefetch.Line(unsafe.Add(unsafe.Pointer(unsafe.SliceData(t.buckets)), uintptr(t.Home(hash))*bucketBytes))
	}
}

// PrefetchEntry returns the entry that a hash most likely has in t, and asks for its first bytes. Either may be nil.
func (t *Table) PrefetchEntry(hash uint32, bytes int) (e *entry.Entry) {
	if t != nil {
		b := &t.buckets[t.Home(hash)]
		if m := b.Control().Matches(hash); m != 0 {
			e = b.Entry(m.First())
			prefetch.Around(unsafe.Pointer(e), entry.UsualPrefixBytes, bytes)
		}
	}
	return e
}

// EndsAt reports whether a search need not go beyond the bucket of t that control was just read from.
func (t *Table) EndsAt(control Control) bool { return control&overflowed == 0 && t.next.Load() == nil }

// First is Find for any entry with this hash. Most calls are decided by the first bucket, at half the cost.
func (t *Table) First(hash uint32) (*entry.Entry, Place) {
	if t != nil {
		home := t.Home(hash)
		b := &t.buckets[home]
		control := b.Control()
		if m := control.Matches(hash); m != 0 {
			if e := b.Entry(m.First()); e != nil && e.Hash() == hash {
				return e, Place{t, b, home, m.First()}
			}
		} else if t.EndsAt(control) {
			return nil, Place{}
		}
	}
	return t.Find(hash, func(*entry.Entry) bool { return true })
}

// Find returns the first entry with this hash that accept agrees to, and its place. It searches t,
// which may be nil, and the tables after it.
func (t *Table) Find(hash uint32, accept func(*entry.Entry) bool) (*entry.Entry, Place) {
	for ; t != nil; t = t.Next() {
		home := t.Home(hash)
		for b := &t.buckets[home]; b != nil; b = b.next.Load() {
			control := b.Control()
			for m := control.Matches(hash); m != 0; m &= m - 1 {
				if e := b.Entry(m.First()); e != nil && e.Hash() == hash && accept(e) {
					return e, Place{t, b, home, m.First()}
				}
			}
			if control&overflowed == 0 {
				break
			}
		}
	}
	return nil, Place{}
}

// AppendChain appends the entries of a class in one chain.
func (t *Table) AppendChain(entries []*entry.Entry, home int, class Class) []*entry.Entry {
	return t.buckets[home].appendChain(entries, class)
}

// Sweep appends whole chains of a class, from *cursor on, until entries has at least want elements.
// It reports whether it reached the end, where the cursor returns to 0.
//
// The cursor counts the buckets of t, which may be nil, and then those of the next table. During a
// resize a lap may miss or repeat an entry, which sampling can afford.
func (t *Table) Sweep(cursor *int, class Class, want int, entries []*entry.Entry) (_ []*entry.Entry, ended bool) {
	for passed := 0; t != nil; t = t.Next() {
		for home := max(*cursor-passed, t.Rehashed()); home < len(t.buckets); home++ {
			if class == Timed {
				home = t.timedChains().next(home)
				if home >= len(t.buckets) {
					break
				}
			}
			entries = t.buckets[home].appendChain(entries, class)
			if len(entries) >= want {
				*cursor = passed + home + 1
				t.prefetchEntries(home+1, want)
				return entries, false
			}
		}
		passed += len(t.buckets)
	}
	*cursor = 0
	return entries, true
}

// prefetchEntries asks for about n entries from a bucket on, so that they have arrived when the next call reads them.
// The entries of a small table are in the processor's caches anyway.
func (t *Table) prefetchEntries(home, n int) {
	const smallTable = 128
	if len(t.buckets) < smallTable {
		return
	}
	for end := min(home+n, len(t.buckets)); home < end && n > 0; home++ {
		b := &t.buckets[home]
		for slots := b.control.Load() >> usedShift & allSlots; slots != 0; slots &= slots - 1 {
			prefetch.Line(unsafe.Pointer(b.Entry(bits.TrailingZeros64(slots))))
			n--
		}
	}
}

// CursorAt returns the cursor for Sweep that starts where a hash belongs.
func (t *Table) CursorAt(hash uint32) int {
	if home := t.Home(hash); home >= t.Rehashed() {
		return home
	}
	return len(t.buckets) + t.Next().Home(hash)
}

// Add inserts e, which has that deadline and whose key is in neither t nor the next table.
func (t *Table) Add(e *entry.Entry, deadline int64) {
	if next := t.Next(); next != nil {
		t = next
	}
	home, timed := t.Home(e.Hash()), deadline != never
	if timed {
		t.timedChains().set(home, true)
		t.NoteDeadline(home/GroupSize, deadline)
	}
	t.add(&t.buckets[home], e, timed)
}

// BeginRehash gives t a next table of that many buckets.
func (t *Table) BeginRehash(buckets int) { t.next.Store(New(buckets, int(t.shards), t.memory())) }

// Rehashed returns how many of t's buckets have moved to the next table.
func (t *Table) Rehashed() int { return int(t.rehashed.Load()) }

// Rehash moves up to steps chains that are not empty to the next table, and reports whether none is left.
func (t *Table) Rehash(steps int, c *clock.Clock) (done bool) {
	var buffer [2 * Slots]*entry.Entry
	var deadlineBuffer [len(buffer)]int64
	t.prefetchEntries(t.Rehashed(), min(steps*Slots, 32))
	for visits := steps * emptyVisits; steps > 0 && visits > 0 && t.Rehashed() < len(t.buckets); t.rehashed.Add(1) {
		b := &t.buckets[t.Rehashed()]
		chain := b.appendChain(buffer[:0], All)
		if len(chain) == 0 {
			visits--
			continue
		}
		steps--
		// Reading every entry before the first store lets their cache misses overlap.
		deadlines := deadlineBuffer[:0]
		for _, e := range chain {
			deadlines = append(deadlines, e.Deadline(c))
		}
		for i, e := range chain {
			t.Add(e, deadlines[i])
		}
		b.empty()
		t.timedChains().set(t.Rehashed(), false)
	}
	return t.Rehashed() == len(t.buckets)
}
