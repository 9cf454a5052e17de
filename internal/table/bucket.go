package table

// A bucket has six slots for entries, and a control word that says what is in them. Its chain is the
// bucket with the overflow buckets that hang from it. Readers take no lock, and rely on these rules:
//
//  1. A slot's label is published before its pointer and cleared after it, so the pointer's store
//     is the one moment at which a key appears or disappears.
//  2. An entry never moves within a table. Overflow buckets are only appended, and one that is
//     unlinked keeps its link, so a reader standing on it still reaches the rest of the chain.

import (
	"math/bits"
	"sync/atomic"

	"github.com/ember/ember/internal/entry"
)

// Slots is the number of entries that fit in a bucket.
const Slots = 6

// A Bucket fills one cache line on 64-bit platforms.
type Bucket struct {
	control atomic.Uint64
	slots   [Slots]atomic.Pointer[entry.Entry]
	next    atomic.Pointer[Bucket]
}

// A Control is a bucket's control word. Each of its low six bytes is a slot's label, the low 7 bits
// of its entry's hash. Above them are the set of used slots, a flag, and the set of slots that can expire.
type Control uint64

const (
	labelOnes  = 0x0101_0101_0101
	labelHighs = 0x8080_8080_8080
	usedShift  = 48
	timedShift = 56
	allSlots   = 1<<Slots - 1
	// overflowed says that next is set. The allocator's header shifts small tables by a word, which puts next in another cache line.
	overflowed = 1 << 55
)

// A Class selects all keys or those that can expire.
type Class uint8

// The classes.
const (
	All   Class = usedShift
	Timed Class = timedShift
)

// Control returns b's control word.
func (b *Bucket) Control() Control { return Control(b.control.Load()) }

// Entry returns what is in a slot, which may be nil.
func (b *Bucket) Entry(slot int) *entry.Entry { return b.slots[slot].Load() }

// Matches is a set of slots, as the high bit of a byte for each.
type Matches uint64

// Matches returns the slots whose label is that of hash. Labels leave the high bit clear, so no byte borrows from the next.
func (c Control) Matches(hash uint32) Matches {
	return Matches(labelHighs-(uint64(c)^uint64(hash&0x7f)*labelOnes)) & labelHighs
}

// First returns the first slot of a set that is not empty.
func (m Matches) First() int { return bits.TrailingZeros64(uint64(m)) / 8 }

// Timed reports whether the entry in a slot can expire.
func (c Control) Timed(slot int) bool { return c&(1<<((timedShift+slot)&63)) != 0 }

// appendChain appends the entries of a class in the chain that starts at b.
func (b *Bucket) appendChain(entries []*entry.Entry, class Class) []*entry.Entry {
	for ; b != nil; b = b.next.Load() {
		for slots := b.control.Load() >> (class & 63) & allSlots; slots != 0; slots &= slots - 1 {
			if e := b.slots[bits.TrailingZeros64(slots)].Load(); e != nil {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// add puts e into the first free slot of the chain that starts at b.
func (t *Table) add(b *Bucket, e *entry.Entry, timed bool) {
	control := b.control.Load()
	for control>>usedShift&allSlots == allSlots {
		if b.next.Load() == nil {
			b.next.Store(t.newOverflow())
			b.control.Store(control | overflowed)
		}
		b = b.next.Load()
		control = b.control.Load()
	}
	slot := uint(bits.TrailingZeros64(^control>>usedShift)) % 8
	control |= uint64(e.Hash()&0x7f)<<(8*slot) | 1<<usedShift<<slot
	if timed {
		control |= 1 << timedShift << slot
	}
	b.control.Store(control)
	b.slots[slot].Store(e)
}

// empty clears a chain that has moved to the next table. It clears the overflow buckets too,
// because Place.Holds takes a filled slot as proof that the entry is still there.
func (b *Bucket) empty() {
	for link := b; link != nil; link = link.next.Load() {
		for i := range link.slots {
			if link.slots[i].Load() != nil {
				link.slots[i].Store(nil)
			}
		}
	}
	if b.next.Load() != nil {
		b.next.Store(nil)
	}
	b.control.Store(0)
}

// A Place is where an entry was found. The zero Place holds nothing.
type Place struct {
	table  *Table
	bucket *Bucket
	home   int
	slot   int
}

// Holds reports whether e is still at p, in the shard whose first table is t. The answer lasts while the shard's lock is held.
func (p Place) Holds(e *entry.Entry, t *Table) bool {
	// The slots of a table that was cleared away stay filled, so the table is checked too.
	return p.table.BelongsTo(t) && p.bucket.Entry(p.slot) == e
}

// Replace puts e, which has that deadline, in the place of an entry with the same key.
func (p Place) Replace(e *entry.Entry, deadline int64) {
	p.bucket.slots[p.slot].Store(e)
	timed := deadline != never
	if timed {
		p.table.NoteDeadline(p.home/GroupSize, deadline)
	}
	if control := p.bucket.Control(); control.Timed(p.slot) != timed {
		p.bucket.control.Store(uint64(control) ^ 1<<timedShift<<p.slot)
		p.table.reindex(p.home)
	}
}

// Move puts e, which is the entry at another address, in its place.
func (p Place) Move(e *entry.Entry) { p.bucket.slots[p.slot].Store(e) }

// Remove empties the place.
func (p *Place) Remove() {
	p.bucket.slots[p.slot].Store(nil)
	before, slot := p.bucket.control.Load(), uint(p.slot)%8
	control := before &^ (0xff<<(8*slot) | (1<<usedShift|1<<timedShift)<<slot)
	p.bucket.control.Store(control)
	if control&^overflowed == 0 && p.bucket != &p.table.buckets[p.home] {
		previous := &p.table.buckets[p.home]
		for previous.next.Load() != p.bucket {
			previous = previous.next.Load()
		}
		previous.next.Store(p.bucket.next.Load())
		previous.control.Store(previous.control.Load()&^overflowed | control)
		p.table.freeOverflow(p.bucket)
	}
	if before>>timedShift != 0 && control>>timedShift == 0 {
		p.table.reindex(p.home)
	}
}
