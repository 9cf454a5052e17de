package ember

// A bucket has six slots for entries, and a control word that says what is in them. Its chain is the
// bucket with the overflow buckets that hang from it.
//
// Writers hold the shard's lock. Readers take none, and rely on these rules:
//
//  1. A slot's mark is published before its pointer and cleared after it, so the pointer's store
//     is the one moment at which a key appears or disappears.
//  2. An entry never moves within a table. Overflow buckets are only appended, and one that is
//     unlinked keeps its link, so a reader standing on it still reaches the rest of the chain.

import (
	"math/bits"
	"sync/atomic"
)

const (
	bucketSlots = 6

	// The layout of bucket.control: a mark in each of the low six bytes, then two sets of slots and a flag.
	markOnes   = 0x0101_0101_0101
	markHighs  = 0x8080_8080_8080
	usedShift  = 48
	timedShift = 56
	allSlots   = 1<<bucketSlots - 1
	// overflowed says that next is set. The allocator's header shifts small tables by a word, which puts next in another cache line.
	overflowed = 1 << 55

	// overflowShare is what each entry is charged for overflow buckets: their expected bytes per
	// entry in churning tables. A flat share spares inserts and migration
	// from reserving memory under the lock.
	overflowShare = 4
)

// A bucket fills one cache line on 64-bit platforms.
type bucket struct {
	control atomic.Uint64
	slots   [bucketSlots]atomic.Pointer[entry]
	next    atomic.Pointer[bucket]
}

// A keyClass selects all keys or those that can expire.
type keyClass uint8

const (
	allKeys   keyClass = usedShift
	timedKeys keyClass = timedShift
)

func markOf(hash uint32) uint64 { return uint64(hash & 0x7f) }

// matches sets the high bit of each byte of control that equals hash's mark. Marks leave that bit clear, so no byte borrows from the next.
func matches(control uint64, hash uint32) uint64 {
	return (markHighs - (control ^ markOf(hash)*markOnes)) & markHighs
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) / 8 }

func isTimed(control uint64, slot int) bool { return control&(1<<((timedShift+slot)&63)) != 0 }

// appendChain appends the entries of a class in the chain that starts at b. It needs no lock.
func (b *bucket) appendChain(entries []*entry, class keyClass) []*entry {
	for ; b != nil; b = b.next.Load() {
		for slots := b.control.Load() >> (class & 63) & allSlots; slots != 0; slots &= slots - 1 {
			if e := b.slots[bits.TrailingZeros64(slots)].Load(); e != nil {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// A place is where an entry is stored. It stays valid while the shard's lock is held.
type place struct {
	table  *table
	bucket *bucket
	home   int
	slot   int
}

func (p place) entry() *entry { return p.bucket.slots[p.slot].Load() }

// empty clears a migrated chain. Its overflow buckets too: the shortcut for Set takes a filled slot
// as proof that the entry is still there.
func (b *bucket) empty() {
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

// replace puts e in the place of an entry with the same key.
func (p place) replace(e *entry, timed bool) {
	p.bucket.slots[p.slot].Store(e)
	bit := uint64(1) << timedShift << p.slot
	if control := p.bucket.control.Load(); (control&bit != 0) != timed {
		p.bucket.control.Store(control ^ bit)
		p.table.reindex(p.home)
	}
}

// remove empties the place.
func (p place) remove() {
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
	}
	if before>>timedShift != 0 && control>>timedShift == 0 {
		p.table.reindex(p.home)
	}
}
