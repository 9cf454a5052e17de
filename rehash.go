package ember

// Resizing. A shard that is too full or too empty gets a second table, and its buckets move there
// a few at a time: four with each write, and for a millisecond on each background tick.
//
// The second table is reserved from the budget first. If it does not fit, chains grow longer; once
// they are too long, writers are asked to gather room for it (budget.go).
//
// Everything here runs under the shard's lock, except resizeFor.

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
)

const (
	// Loads, in entries per bucket.
	growLoad        = 5
	pressingLoad    = 6 // growth now evicts if it must: beyond this, overflow buckets cost more than entries are charged
	shrinkLoad      = 1
	tightShrinkLoad = 2 // above a lowered limit

	maxShrink        = 8  // a table shrinks at most this many times at once
	avoidFactor      = 4  // during a snapshot, how much further a load must go before a resize
	writeSteps       = 4  // reads move nothing, so writes hurry: with one step, reads after a fill are about 8% slower
	emptyVisits      = 10 // empty buckets that one step may pass
	backgroundSteps  = 100
	backgroundBudget = time.Millisecond
)

const (
	bucketBytes      = unsafe.Sizeof(bucket{})
	tableHeaderBytes = unsafe.Sizeof(table{})
)

var smallestTableCost = tableCost(1)

func tableCost(buckets int) int64 {
	return sizeof.Alloc(tableHeaderBytes, true) +
		sizeof.Alloc(uintptr(buckets)*bucketBytes, true) +
		max(sizeof.Alloc(uintptr(indexWords(buckets))*8, false), 8)
}

func (t *table) cost() int64 { return tableCost(len(t.buckets)) }

func indexWords(buckets int) int { return (buckets + 63) / 64 }

func newTable(buckets int) *table {
	return &table{
		buckets: make([]bucket, buckets),
		timed:   make([]atomic.Uint64, indexWords(buckets)),
	}
}

// bucketsFor returns the size of table in which s should keep count entries.
// Each shard doubles along its own series of sizes, so that evenly filled shards grow at different
// moments and the bytes per entry of the whole dict stay level.
func (d *dict) bucketsFor(s *shard, count int) int {
	size := math.Exp2(float64(s.index) / float64(len(d.shards)))
	for int(size)*growLoad < count {
		size *= 2
	}
	// Use what the allocator would round up to, but for the header that it may add.
	return max(int(size), int((sizeof.Alloc(uintptr(size)*bucketBytes, true)-8)/int64(bucketBytes)))
}

// unsettled reports whether t, holding count entries, is being resized or may need to be.
func (t *table) unsettled(count int) bool {
	return count > len(t.buckets)*growLoad || count < len(t.buckets)*shrinkLoad || t.next.Load() != nil
}

// resizeOnWrite does one write's share of resizing an unsettled table.
func (c *core) resizeOnWrite(s *shard, t *table, o *operation) {
	c.background.wake()
	if len(t.buckets) == 1 && s.count == 0 {
		return // left to the background, or a shard that is often empty would keep making tables
	}
	ceiling := o.cfg.maxMemory
	if o.reclaiming {
		ceiling = c.budget.ceiling(o.cfg)
	}
	c.resize(s, writeSteps, ceiling)
}

// resize starts a resize that is due, if its table fits under ceiling bytes, or advances one by
// some steps. It reports whether another call would get further.
func (c *core) resize(s *shard, steps int, ceiling int64) bool {
	t := c.dict.tableOf(s)
	switch {
	case t == nil:
		return false
	case s.count == 0:
		c.budget.release(room{bytes: c.dropTables(s)})
		return false
	case t.next.Load() != nil:
		c.migrate(s, t, steps)
		return true
	}
	buckets, pressing := c.resizeTarget(s, len(t.buckets))
	if buckets == len(t.buckets) || !c.budget.reserveOverhead(tableCost(buckets), ceiling, pressing) {
		return false
	}
	next := newTable(buckets)
	c.budget.tableBytes.Add(next.cost())
	t.next.Store(next)
	return true
}

// resizeTarget returns the size that s's table should have, and whether that is worth evicting for.
func (c *core) resizeTarget(s *shard, buckets int) (target int, pressing bool) {
	slack, sparse := 1, shrinkLoad
	if c.budget.bytes.Load() > c.config.Load().maxMemory {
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

// migrate moves up to steps non-empty chains from t to the next table, which takes t's place after the last.
func (c *core) migrate(s *shard, t *table, steps int) {
	next := t.next.Load()
	var buffer [2 * bucketSlots]*entry
	for visits := steps * emptyVisits; steps > 0 && visits > 0 && t.migrated < len(t.buckets); t.migrated++ {
		b := &t.buckets[t.migrated]
		chain := b.appendChain(buffer[:0], allKeys)
		if len(chain) == 0 {
			visits--
			continue
		}
		steps--
		// Reading every entry before the first store lets their cache misses overlap.
		anyTimed := false
		for _, e := range chain {
			anyTimed = e.timed() || anyTimed
		}
		for _, e := range chain {
			c.dict.add(next, e, anyTimed && e.timed())
		}
		b.empty()
		t.indexTimed(t.migrated, false)
	}
	if t.migrated == len(t.buckets) {
		c.dict.setTable(s, next)
		c.budget.tableBytes.Add(-t.cost())
		c.budget.release(room{bytes: t.cost()})
	}
}

// dropTables detaches s's tables and returns their cost, which the caller releases.
func (c *core) dropTables(s *shard) (cost int64) {
	for t := c.dict.tableOf(s); t != nil; t = t.next.Load() {
		cost += t.cost()
	}
	if cost != 0 {
		c.dict.setTable(s, nil)
		c.budget.tableBytes.Add(-cost)
	}
	return cost
}

// resizeFor spends up to limit on resizes, and reports whether any work is left.
func (c *core) resizeFor(limit time.Duration, cfg *config) bool {
	ceiling := c.budget.ceiling(cfg)
	start := time.Now()
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		for more := true; more; {
			s.mu.Lock()
			// With a seed, growth is left to writes, so that the layout does not depend on timing.
			more = (!cfg.seeded || !c.growing(s)) && c.resize(s, backgroundSteps, ceiling)
			s.mu.Unlock()
			if more && time.Since(start) >= limit {
				return true
			}
		}
	}
	return false
}

func (c *core) growing(s *shard) bool {
	t := c.dict.tableOf(s)
	return t != nil && s.count > len(t.buckets)*growLoad
}
