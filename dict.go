package ember

// The dict maps keys to entries. The top bits of a key's hash choose a shard, and each shard has one
// table (internal/table), or two while it is resized. Writers hold the shard's lock, and on the heap readers take none.
//
// A shard that is too full or too empty gets a second table, and its chains move there a few at a
// time: four with each write, and for a millisecond on each tick. The second table is reserved from
// the budget first. If it does not fit, chains grow longer; once they are too long, writers gather
// room for it (room.go).

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

const (
	shardBits = 6
	maxShards = 1 << shardBits

	// Loads, in entries per bucket.
	growLoad        = 5
	pressingLoad    = 6 // growth now evicts if it must: beyond this, overflow buckets cost more than entries are charged
	crowdedLoad     = 7 // if nothing can be evicted, new keys now leave the room that growth needs
	shrinkLoad      = 1
	tightShrinkLoad = 2 // above a lowered limit

	maxShrink        = 8 // a table shrinks at most this many times at once
	avoidFactor      = 4 // during a snapshot, how much further a load must go before a resize
	writeSteps       = 4 // reads move nothing, so writes hurry: with one step, reads after a fill are about 8% slower
	backgroundSteps  = 100
	backgroundBudget = time.Millisecond
)

var smallestTableCost = table.Cost(1)

type dict struct {
	// tables has each shard's first table, or nil while the shard is empty, by the top bits of a hash.
	// With fewer than maxShards shards each is there several times, which spares a read one multiplication.
	// They stand apart from the shards, so that readers do not share a cache line with a lock.
	tables [maxShards]atomic.Pointer[table.Table]
	shards []shard
	memory table.Memory // nil on the heap
}

// A shard is the writers' side of a part of the dict. Its lock guards its fields, all changes to its
// tables, and its flights and holds. It fills one cache line, and has no pointers so that the allocator gives it no header.
type shard struct {
	mu briefMutex
	contents
	evicted, expired  uint64
	flights           int32  // registered in core.loads
	serial            uint32 // of its latest entry off the heap
	absences          int32  // entries that cache an ErrNotFound
	index, firstTable uint8  // in dict.shards and dict.tables
}

// contents counts the entries of a shard, or of the dict.
type contents struct {
	count int
	timed int   // entries that can expire
	bytes int64 // the cost of the entries
}

// A briefMutex is mostly held for tens of nanoseconds. sync.Mutex looks again only after a pause
// many times as long, which costs two writers of a small cache a tenth of their throughput.
type briefMutex struct{ sync.Mutex }

func (m *briefMutex) Lock() {
	const spins = 200 // about as long as a few writes
	for range spins {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}

// shardsFor gives small limits few shards, since each shard in use costs a table. It keeps at least
// eight where it can, for writers to spread over and in case the limit is raised later.
func shardsFor(cfg *config) int {
	return int(max(min(maxShards, max(cfg.maxEntries/64, 8), cfg.fullBytes()/(16<<10)), 1))
}

// init makes the largest power of two of shards that is not above the number given.
func (d *dict) init(shards int) {
	d.shards = make([]shard, 1<<(bits.Len(uint(shards))-1))
	for i := range d.shards {
		d.shards[i].index, d.shards[i].firstTable = uint8(i), uint8(i*maxShards/len(d.shards))
	}
}

func (d *dict) shardOf(hash uint32) *shard { return &d.shards[uint64(hash)*uint64(len(d.shards))>>32] }

// tableFor returns the first table of hash's shard.
func (d *dict) tableFor(hash uint32) *table.Table { return d.tables[hash>>(32-shardBits)].Load() }

func (d *dict) tableOf(s *shard) *table.Table { return d.tables[s.firstTable%maxShards].Load() }

func (d *dict) setTable(s *shard, t *table.Table) {
	for i := range maxShards / len(d.shards) {
		d.tables[int(s.firstTable)+i].Store(t)
	}
}

// eachShard calls visit for each shard in turn, under its lock.
func (d *dict) eachShard(visit func(*shard)) {
	for i := range d.shards {
		s := &d.shards[i]
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// total adds up the shards, each at a moment of its own.
func (d *dict) total() (sum contents) {
	d.eachShard(func(s *shard) { sum = contents{sum.count + s.count, sum.timed + s.timed, sum.bytes + s.bytes} })
	return sum
}

// inDict reports whether e is in the dict. Off the heap, the lock is held.
func (c *core) inDict(e *entry.Entry) bool {
	t := c.dict.tableFor(e.Hash())
	found, _ := t.First(e.Hash())
	if found != e {
		found, _ = t.Find(e.Hash(), c.is(e))
	}
	return found != nil
}

// prefetch asks for the buckets of the hashes, and on the heap then for their entries.
func (c *core) prefetch(hashes []uint32) {
	const usualBytes = 64 // of an entry, up to the end of its key
	for _, hash := range hashes {
		c.dict.tableFor(hash).Prefetch(hash)
	}
	if c.offHeap == nil {
		for _, hash := range hashes {
			c.dict.tableFor(hash).PrefetchEntry(hash, usualBytes)
		}
	}
}

// is returns a test for being the very entry e.
func (c *core) is(e *entry.Entry) func(*entry.Entry) bool {
	return func(other *entry.Entry) bool { return c.same(other, e) }
}

// hasKeyOf returns a test for having the key of e.
func (c *core) hasKeyOf(e *entry.Entry) func(*entry.Entry) bool {
	return func(other *entry.Entry) bool { return other == e || c.typed.sameKey(other, e) }
}

// findKey returns the entry that isKey accepts, live or not, and its place. No lock is held.
func (c *core) findKey(hash uint32, isKey func(*entry.Entry) bool) (*entry.Entry, table.Place) {
	if c.offHeap != nil {
		return c.findCopy(hash, isKey), table.Place{}
	}
	return c.dict.tableFor(hash).Find(hash, isKey)
}

// findKeyOf returns what the dict holds for e's key, live or not, and its place. No lock is held.
func (c *core) findKeyOf(e *entry.Entry) (*entry.Entry, table.Place) {
	if c.offHeap != nil {
		return c.findCopy(e.Hash(), c.hasKeyOf(e)), table.Place{}
	}
	return c.findKeyLocked(e)
}

// findKeyLocked is findKeyOf under the shard's lock. Export its result before that is released.
func (c *core) findKeyLocked(e *entry.Entry) (*entry.Entry, table.Place) {
	return c.dict.tableFor(e.Hash()).Find(e.Hash(), c.hasKeyOf(e))
}

// bucketsFor returns the size of table in which s should keep count entries.
// Each shard doubles along its own series of sizes, so that evenly filled shards grow at different
// moments and the bytes per entry of the whole dict stay level.
func (d *dict) bucketsFor(s *shard, count int) int {
	size := math.Exp2(float64(s.index) / float64(len(d.shards)))
	for int(size)*growLoad < count {
		size *= 2
	}
	return table.RoundUp(int(size))
}

// needsResizing reports whether s, whose first table is t, should start or advance a resize. The lock is held.
func (s *shard) needsResizing(t *table.Table) bool {
	return s.count > t.Len()*growLoad || s.count < t.Len()*shrinkLoad || t.Next() != nil
}

// resizeOnWrite does one write's share of resizing s. The lock is held.
func (c *core) resizeOnWrite(s *shard, t *table.Table, o *operation) {
	c.ticker.Wake()
	if t.Len() == 1 && s.count == 0 {
		return // left to the background, or a shard that is often empty would keep making tables
	}
	ceiling := c.budget.MaxBytes()
	if o.reclaiming {
		ceiling = c.budget.Ceiling()
	}
	c.resize(s, writeSteps, ceiling)
}

// resize starts a resize that is due, if its table fits under ceiling bytes, or advances one by
// some steps. It reports whether another call would get further. The lock is held.
func (c *core) resize(s *shard, steps int, ceiling int64) bool {
	t := c.dict.tableOf(s)
	switch {
	case t == nil:
		return false
	case s.count == 0:
		c.budget.ReleaseBytes(c.dropTables(s))
		for ; t != nil; t = t.Next() {
			t.Free()
		}
		return false
	case t.Next() != nil:
		if t.Rehash(steps, c.clock) {
			c.dict.setTable(s, t.Next())
			t.Free()
			c.counts.tableBytes.Add(-table.Cost(t.Len()))
			c.budget.ReleaseBytes(table.Cost(t.Len()))
		}
		return true
	}
	buckets, pressing := c.resizeTarget(s, t.Len())
	if buckets == t.Len() || !c.budget.ReserveOverhead(table.Cost(buckets), ceiling, pressing) {
		return false
	}
	c.counts.tableBytes.Add(table.Cost(buckets))
	t.BeginRehash(buckets)
	return true
}

// resizeTarget returns the size that s's table should have, and whether that is worth evicting for.
func (c *core) resizeTarget(s *shard, buckets int) (target int, pressing bool) {
	slack, sparse := 1, shrinkLoad
	if c.budget.FreeBytes() < 0 {
		sparse = tightShrinkLoad
	} else if c.snapshots.Load() > 0 {
		slack = avoidFactor
	}
	switch {
	case s.count > buckets*growLoad*slack:
		return c.dict.bucketsFor(s, s.count), s.count > buckets*pressingLoad
	case s.count == 1 && buckets <= maxShrink:
		return 1, false
	case s.count*slack < buckets*sparse:
		// A quarter to spare keeps the new table from growing again at once.
		target = max(c.dict.bucketsFor(s, s.count+s.count/4), (buckets+maxShrink-1)/maxShrink)
		return min(target, buckets), true
	}
	return buckets, false
}

// crowded reports whether hash's shard must grow before it takes many more keys.
func (d *dict) crowded(hash uint32) bool {
	s := d.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	t := d.tableOf(s)
	return t != nil && t.Next() == nil && s.count >= t.Len()*crowdedLoad
}

// addFirstTable gives an empty shard a table, which the caller has room for. The lock is held.
func (c *core) addFirstTable(s *shard) *table.Table {
	t := table.New(1, len(c.dict.shards), c.dict.memory)
	c.counts.tableBytes.Add(smallestTableCost)
	c.dict.setTable(s, t)
	return t
}

// dropTables detaches s's tables and returns their cost, which the caller releases, as it frees them. The lock is held.
func (c *core) dropTables(s *shard) (cost int64) {
	for t := c.dict.tableOf(s); t != nil; t = t.Next() {
		cost += table.Cost(t.Len())
	}
	if cost != 0 {
		c.dict.setTable(s, nil)
		c.counts.tableBytes.Add(-cost)
	}
	return cost
}

// resizeFor spends up to limit on resizes, and reports whether any work is left.
func (c *core) resizeFor(limit time.Duration, cfg *config) bool {
	ceiling, start := c.budget.Ceiling(), time.Now()
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		for more := true; more; {
			s.mu.Lock()
			// With a seed, growth is left to writes, so that the layout does not depend on timing.
			t := c.dict.tableOf(s)
			more = t != nil && (!cfg.seeded || s.count <= t.Len()*growLoad) && c.resize(s, backgroundSteps, ceiling)
			s.mu.Unlock()
			if more && time.Since(start) >= limit {
				return true
			}
		}
	}
	return false
}

// hurryResize advances the resize of hash's shard, if there is one, by a background slice.
func (c *core) hurryResize(hash uint32) {
	if t := c.dict.tableFor(hash); t != nil && t.Next() != nil {
		s := c.dict.shardOf(hash)
		s.mu.Lock()
		defer s.mu.Unlock()
		c.resize(s, backgroundSteps, c.budget.MaxBytes())
	}
}

// A smallMap is for a shard's keys that come and go. Go's maps never shrink, so one that has lost most of its keys is made anew.
type smallMap[K comparable, V any] struct {
	byKey map[K]V
	most  int // keys that it has had
}

func (m *smallMap[K, V]) put(key K, value V) {
	if m.byKey == nil {
		m.byKey = make(map[K]V)
	}
	m.byKey[key] = value
	m.most = max(m.most, len(m.byKey))
}

func (m *smallMap[K, V]) remove(key K) {
	const mostWithoutGrowing, fewestWorthMoving, shrinkFactor = 8, 32, 4
	delete(m.byKey, key)
	if n := len(m.byKey); m.most > mostWithoutGrowing && n == 0 || m.most > fewestWorthMoving && n <= m.most/shrinkFactor {
		left := m.byKey
		*m = smallMap[K, V]{}
		for key, value := range left {
			m.put(key, value)
		}
	}
}
