package ember

// The dict maps keys to entries.
//
// A hash has 32 bits. Its top bits choose a shard, the next ones a bucket, and its low byte is the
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
	"sync"
	"sync/atomic"
)

const (
	maxShards   = 64
	bucketSlots = 6

	// The layout of bucket.control: a mark in each of the low six bytes, then two sets of slots.
	markOnes   = 0x0101_0101_0101
	markHighs  = 0x8080_8080_8080
	usedShift  = 48
	timedShift = 56
	allSlots   = 1<<bucketSlots - 1

	// overflowShare is what each entry is charged for overflow buckets: their expected bytes per
	// entry in churning tables. A flat share spares inserts and migration
	// from reserving memory under the lock.
	overflowShare = 4
)

// A bucket fills one cache line on 64-bit platforms.
type bucket[K comparable, V any] struct {
	control atomic.Uint64
	slots   [bucketSlots]atomic.Pointer[entry[K, V]]
	next    atomic.Pointer[bucket[K, V]]
}

type table[K comparable, V any] struct {
	buckets []bucket[K, V]
	next    atomic.Pointer[table[K, V]] // ht[1], while this is ht[0]
	// timed is the index of keys that can expire: a bit for each chain that holds one.
	timed []atomic.Uint64
	cost  int64
}

// A shard is the writers' side of a part of the dict. Its lock guards its fields and all changes to its tables.
type shard[K comparable, V any] struct {
	mu                     sync.Mutex
	count                  int
	timed                  int   // entries that can expire
	bytes                  int64 // the cost of the entries
	evicted                uint64
	flights                map[K]*flight[K, V]
	holds                  map[*entry[K, V]]*hold[K, V]
	table                  *atomic.Pointer[table[K, V]] // ht[0], or nil while the shard is empty
	migrated               int                          // the buckets of ht[0] below this one are empty
	index                  int
	absences               int // entries that cache an ErrNotFound
	expired                uint64
	loads                  uint64
	manyFlights, manyHolds bool     // the map has outgrown smallMap
	expiryCursor           int      // the expiry cycle's own, not guarded
	_                      [16]byte // to two cache lines
}

type dict[K comparable, V any] struct {
	// tables stand apart from the shards, so that readers do not share a cache line with a lock.
	tables    [maxShards]atomic.Pointer[table[K, V]]
	shardBits uint8
	shards    []shard[K, V]
}

func (d *dict[K, V]) init(shards int) {
	d.shardBits = uint8(bits.Len(uint(shards)) - 1)
	d.shards = make([]shard[K, V], 1<<d.shardBits)
	for i := range d.shards {
		d.shards[i].table, d.shards[i].index = &d.tables[i], i
	}
}

// split returns the shard that hash belongs to and its position in that shard's range.
func (d *dict[K, V]) split(hash uint32) (shard uint64, position uint32) {
	wide := uint64(hash) << (d.shardBits & 31)
	return wide >> 32 % maxShards, uint32(wide)
}

func (d *dict[K, V]) shardOf(hash uint32) *shard[K, V] {
	i, _ := d.split(hash)
	return &d.shards[i]
}

// home returns the index of the bucket for a position.
func (t *table[K, V]) home(position uint32) int {
	return int(uint64(position) * uint64(len(t.buckets)) >> 32)
}

// matches sets the high bit of each byte of control that equals hash's mark, and rarely that of a neighbour.
func matches(control uint64, hash uint32) uint64 {
	diff := control ^ uint64(uint8(hash))*markOnes
	return (diff - markOnes) &^ diff & markHighs
}

// find returns key's entry, expired or not. It takes no lock.
func (d *dict[K, V]) find(hash uint32, key K) *entry[K, V] {
	e, _ := d.findSlot(hash, key)
	return e
}

// findSlot is find that also returns where the entry was.
func (d *dict[K, V]) findSlot(hash uint32, key K) (*entry[K, V], *atomic.Pointer[entry[K, V]]) {
	shard, position := d.split(hash)
	for t := d.tables[shard].Load(); t != nil; t = t.next.Load() {
		for b := &t.buckets[t.home(position)]; b != nil; b = b.next.Load() {
			for m := matches(b.control.Load(), hash); m != 0; m &= m - 1 {
				slot := &b.slots[bits.TrailingZeros64(m)/8]
				if e := slot.Load(); e != nil && e.hash == hash && e.key == key {
					return e, slot
				}
			}
		}
	}
	return nil, nil
}

// A place is where an entry is stored. It stays valid while the shard's lock is held.
type place[K comparable, V any] struct {
	table  *table[K, V]
	bucket *bucket[K, V]
	home   int
	slot   int
}

// locate returns the first entry with this hash that accept agrees to, and its place.
func (d *dict[K, V]) locate(hash uint32, accept func(*entry[K, V]) bool) (*entry[K, V], place[K, V]) {
	shard, position := d.split(hash)
	for t := d.tables[shard].Load(); t != nil; t = t.next.Load() {
		home := t.home(position)
		for b := &t.buckets[home]; b != nil; b = b.next.Load() {
			for m := matches(b.control.Load(), hash); m != 0; m &= m - 1 {
				slot := bits.TrailingZeros64(m) / 8
				if e := b.slots[slot].Load(); e != nil && e.hash == hash && accept(e) {
					return e, place[K, V]{t, b, home, slot}
				}
			}
		}
	}
	return nil, place[K, V]{}
}

func (d *dict[K, V]) locateKey(hash uint32, key K) (*entry[K, V], place[K, V]) {
	return d.locate(hash, func(e *entry[K, V]) bool { return e.key == key })
}

// insert puts e, whose key is not in t, into the first free slot of its chain.
func (t *table[K, V]) insert(position uint32, e *entry[K, V], timed bool) {
	home := t.home(position)
	b := &t.buckets[home]
	control := b.control.Load()
	for control>>usedShift&allSlots == allSlots {
		if b.next.Load() == nil {
			b.next.Store(new(bucket[K, V]))
		}
		b = b.next.Load()
		control = b.control.Load()
	}
	slot := uint(bits.TrailingZeros64(^control >> usedShift))
	control |= uint64(uint8(e.hash))<<(8*slot) | 1<<usedShift<<slot
	if timed {
		control |= 1 << timedShift << slot
		t.indexTimed(home, true)
	}
	b.control.Store(control)
	b.slots[slot].Store(e)
}

// replace puts e in the place of an entry with the same key.
func (p place[K, V]) replace(e *entry[K, V], timed bool) {
	p.bucket.slots[p.slot].Store(e)
	bit := uint64(1) << timedShift << p.slot
	if control := p.bucket.control.Load(); (control&bit != 0) != timed {
		p.bucket.control.Store(control ^ bit)
		p.table.reindex(p.home)
	}
}

// remove empties the place.
func (p place[K, V]) remove() {
	p.bucket.slots[p.slot].Store(nil)
	before := p.bucket.control.Load()
	control := before &^ (0xff<<(8*p.slot) | (1<<usedShift|1<<timedShift)<<p.slot)
	p.bucket.control.Store(control)
	if previous := &p.table.buckets[p.home]; control == 0 && previous != p.bucket {
		for previous.next.Load() != p.bucket {
			previous = previous.next.Load()
		}
		previous.next.Store(p.bucket.next.Load())
	}
	if before>>timedShift != 0 && control>>timedShift == 0 {
		p.table.reindex(p.home)
	}
}

// reindex brings a chain's bit in the index of timed keys up to date.
func (t *table[K, V]) reindex(home int) {
	b := &t.buckets[home]
	for b != nil && b.control.Load()>>timedShift == 0 {
		b = b.next.Load()
	}
	t.indexTimed(home, b != nil)
}

func (t *table[K, V]) indexTimed(home int, timed bool) {
	word, bit := &t.timed[uint(home)/64], uint64(1)<<(uint(home)%64)
	if old := word.Load(); (old&bit != 0) != timed {
		word.Store(old ^ bit)
	}
}

// nextTimed returns the first chain from home on that holds a timed key, or len(t.buckets).
func (t *table[K, V]) nextTimed(home int) int {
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
func (b *bucket[K, V]) appendChain(entries []*entry[K, V], class keyClass) []*entry[K, V] {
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
func (d *dict[K, V]) sweep(shard int, cursor *int, class keyClass, want int, entries []*entry[K, V]) (_ []*entry[K, V], ended bool) {
	passed := 0
	for t := d.tables[shard].Load(); t != nil; t = t.next.Load() {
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
