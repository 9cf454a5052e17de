package ember

// The dict maps keys to entries.
//
// A hash has 32 bits. Its top bits choose a shard, the next ones a bucket, and its low 7 bits are the
// bucket's mark for the entry. Buckets divide a shard's range of hashes evenly and in order, so a
// table may have any size, and a position in the hash order means the same in every table.
//
// A shard has one table, or two while it is resized (rehash.go). New keys go only into the second.
//
// Writers hold the shard's lock. Readers take none, and rely on these rules:
//
//  1. A slot's mark is published before its pointer and cleared after it, so the pointer's store
//     is the one moment at which a key appears or disappears.
//  2. An entry never moves within a table. Overflow buckets are only appended, and one that is
//     unlinked keeps its link, so a reader standing on it still reaches the rest of the chain.
//  3. Migration publishes an entry in the next table before it clears the old slot, and a table
//     keeps its link to the next for ever. A reader that missed the entry finds it further on.

import (
	"math/bits"
	"sync/atomic"
)

const (
	shardBits   = 6
	maxShards   = 1 << shardBits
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

type table struct {
	buckets []bucket
	next    atomic.Pointer[table] // ht[1], while this is ht[0]
	// timed is the index of keys that can expire: a bit for each chain that holds one.
	timed    []atomic.Uint64
	migrated int // the buckets below this one have moved to next
}

// A shard is the writers' side of a part of the dict. Its lock guards its fields, all changes to
// its tables, and its flights and holds. It fills one cache line, and has no pointers so that it gets no header.
type shard struct {
	mu                      briefMutex
	count                   int
	timed                   int   // entries that can expire
	bytes                   int64 // the cost of the entries
	evicted, expired, loads uint64
	absences                int32 // entries that cache an ErrNotFound
	index, firstTable       uint8 // in dict.shards and dict.tables
}

type dict struct {
	// tables has each shard's ht[0], or nil while the shard is empty, by the top bits of a hash. With
	// fewer than maxShards shards each is there several times, which spares a read one multiplication.
	// They stand apart from the shards, so that readers do not share a cache line with a lock.
	tables [maxShards]atomic.Pointer[table]
	shards []shard
}

// init makes the largest power of two of shards that is not above the number given.
func (d *dict) init(shards int) {
	d.shards = make([]shard, 1<<(bits.Len(uint(shards))-1))
	for i := range d.shards {
		d.shards[i].index, d.shards[i].firstTable = uint8(i), uint8(i*maxShards/len(d.shards))
	}
}

func (d *dict) shardOf(hash uint32) *shard { return &d.shards[uint64(hash)*uint64(len(d.shards))>>32] }

// tableFor returns ht[0] of hash's shard.
func (d *dict) tableFor(hash uint32) *table { return d.tables[hash>>(32-shardBits)].Load() }

func (d *dict) tableOf(s *shard) *table { return d.tables[s.firstTable%maxShards].Load() }

func (d *dict) setTable(s *shard, t *table) {
	for i := range maxShards / len(d.shards) {
		d.tables[int(s.firstTable)+i].Store(t)
	}
}

// position returns hash's place in its shard's range, scaled to 32 bits.
func (d *dict) position(hash uint32) uint32 { return hash * uint32(len(d.shards)) }

// home returns the index of the bucket for a position.
func (t *table) home(position uint32) int {
	return int(uint64(position) * uint64(len(t.buckets)) >> 32)
}

func markOf(hash uint32) uint64 { return uint64(hash & 0x7f) }

// matches sets the high bit of each byte of control that equals hash's mark. Marks leave that bit clear, so no byte borrows from the next.
func matches(control uint64, hash uint32) uint64 {
	return (markHighs - (control ^ markOf(hash)*markOnes)) & markHighs
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) / 8 }

func isTimed(control uint64, slot int) bool { return control&(1<<((timedShift+slot)&63)) != 0 }

// endsAt reports whether a search need not go beyond the bucket of t that control was just read from.
func (t *table) endsAt(control uint64) bool { return control&overflowed == 0 && t.next.Load() == nil }

// A place is where an entry is stored. It stays valid while the shard's lock is held.
type place struct {
	table  *table
	bucket *bucket
	home   int
	slot   int
}

func (p place) entry() *entry { return p.bucket.slots[p.slot].Load() }

// locate returns the first entry with this hash that accept agrees to, and its place. It takes no lock.
func (d *dict) locate(hash uint32, accept func(*entry) bool) (*entry, place) {
	for t := d.tableFor(hash); t != nil; t = t.next.Load() {
		home := t.home(d.position(hash))
		for b := &t.buckets[home]; b != nil; b = b.next.Load() {
			control := b.control.Load()
			for m := matches(control, hash); m != 0; m &= m - 1 {
				slot := firstSlot(m)
				if e := b.slots[slot].Load(); e != nil && e.hash == hash && accept(e) {
					return e, place{t, b, home, slot}
				}
			}
			if control&overflowed == 0 {
				break
			}
		}
	}
	return nil, place{}
}

// first is locate for any entry with this hash. Most calls are decided by the first bucket, at half the cost.
func (d *dict) first(hash uint32) (*entry, place) {
	if t := d.tableFor(hash); t != nil {
		home := t.home(d.position(hash))
		b := &t.buckets[home]
		control := b.control.Load()
		if m := matches(control, hash); m != 0 {
			if e := b.slots[firstSlot(m)].Load(); e != nil && e.hash == hash {
				return e, place{t, b, home, firstSlot(m)}
			}
		} else if t.endsAt(control) {
			return nil, place{}
		}
	}
	return d.locate(hash, func(*entry) bool { return true })
}

// placeOf reports where e is, if it is still in the dict.
func (d *dict) placeOf(e *entry) (place, bool) {
	found, at := d.locate(e.hash, func(other *entry) bool { return other == e })
	return at, found != nil
}

// add puts e, whose key is in neither t nor the next table, into the first free slot of its chain in the last of them.
func (d *dict) add(t *table, e *entry, timed bool) {
	if next := t.next.Load(); next != nil {
		t = next
	}
	home := t.home(d.position(e.hash))
	b := &t.buckets[home]
	control := b.control.Load()
	for control>>usedShift&allSlots == allSlots {
		if b.next.Load() == nil {
			b.next.Store(new(bucket))
			b.control.Store(control | overflowed)
		}
		b = b.next.Load()
		control = b.control.Load()
	}
	slot := uint(bits.TrailingZeros64(^control>>usedShift)) % 8
	control |= markOf(e.hash)<<(8*slot) | 1<<usedShift<<slot
	if timed {
		control |= 1 << timedShift << slot
		t.indexTimed(home, true)
	}
	b.control.Store(control)
	b.slots[slot].Store(e)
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

// reindex brings a chain's bit in the index of timed keys up to date.
func (t *table) reindex(home int) {
	b := &t.buckets[home]
	for b != nil && b.control.Load()>>timedShift == 0 {
		b = b.next.Load()
	}
	t.indexTimed(home, b != nil)
}

func (t *table) indexTimed(home int, timed bool) {
	word, bit := &t.timed[uint(home)/64], uint64(1)<<(uint(home)%64)
	if old := word.Load(); (old&bit != 0) != timed {
		word.Store(old ^ bit)
	}
}

// nextTimed returns the first chain from home on that holds a timed key, or len(t.buckets).
func (t *table) nextTimed(home int) int {
	for ; home < len(t.buckets); home = home&^63 + 64 {
		if rest := t.timed[home/64].Load() >> (home % 64); rest != 0 {
			return home + bits.TrailingZeros64(rest)
		}
	}
	return len(t.buckets)
}

// A keyClass selects all keys or those that can expire.
type keyClass uint8

const (
	allKeys   keyClass = usedShift
	timedKeys keyClass = timedShift
)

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

// sweep appends whole chains of a shard, from *cursor on, until entries has at least want elements.
// It reports whether it reached the shard's end, where the cursor returns to 0.
//
// The cursor counts the buckets of both tables in turn. sweep takes no lock, so during a resize a
// lap may miss or repeat an entry, which sampling can afford.
func (d *dict) sweep(shard int, cursor *int, class keyClass, want int, entries []*entry) (_ []*entry, ended bool) {
	passed := 0
	for t := d.tableOf(&d.shards[shard]); t != nil; t = t.next.Load() {
		for home := max(*cursor-passed, 0); home < len(t.buckets); home++ {
			if class == timedKeys {
				if home = t.nextTimed(home); home == len(t.buckets) {
					break
				}
			}
			if entries = t.buckets[home].appendChain(entries, class); len(entries) >= want {
				*cursor = passed + home + 1
				return entries, false
			}
		}
		passed += len(t.buckets)
	}
	*cursor = 0
	return entries, true
}
