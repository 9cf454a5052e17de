package ember

// The dict maps keys to entries.
//
// A hash has 32 bits. Its top bits choose a shard, the next ones a bucket (bucket.go), and its low 7
// are the bucket's mark for the entry. Buckets divide a shard's range of hashes evenly and in order,
// so a table may have any size, and a position in the hash order means the same in every table.
//
// A shard has one table, or two while it is resized (rehash.go). New keys go only into the second.
//
// Writers hold the shard's lock, and readers take none. Migration publishes an entry in the next
// table before it clears the old slot, and a table keeps its link to the next for ever, so a reader
// that missed the entry finds it further on.

import (
	"math/bits"
	"sync/atomic"
)

const (
	shardBits = 6
	maxShards = 1 << shardBits
)

type table struct {
	buckets  []bucket
	next     atomic.Pointer[table] // ht[1], while this is ht[0]
	timed    []atomic.Uint64       // see timedindex.go
	migrated int                   // the buckets below this one have moved to next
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

// endsAt reports whether a search need not go beyond the bucket of t that control was just read from.
func (t *table) endsAt(control uint64) bool { return control&overflowed == 0 && t.next.Load() == nil }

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
