package ember

// What the tests in package ember_test need beyond the public API.

import (
	"errors"
	"fmt"

	"github.com/ember/ember/internal/keyhash"
)

// CollideAllHashes gives every key the same hash. Call it before the first write.
func (c *Cache[K, V]) CollideAllHashes() { c.hasher = keyhash.Colliding[K]() }

// Flights returns the number of keys that are registered as being loaded.
func (c *Cache[K, V]) Flights() (n int) {
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		s.mu.Lock()
		n += len(c.flightsOf(s).byKey)
		s.mu.Unlock()
	}
	return n
}

// BackgroundIsAwake reports whether a background run is to follow.
func (c *Cache[K, V]) BackgroundIsAwake() bool { return c.background.wanted.Load() }

// CheckInvariants validates the whole structure. No call may be in progress, and no cleared table
// may be waiting in the queue.
func (c *Cache[K, V]) CheckInvariants() error {
	// A background run holds credit for a moment, so keep it from starting.
	b := &c.background
	b.mu.Lock()
	for b.running {
		b.ended.Wait()
	}
	b.running = true
	b.mu.Unlock()
	defer b.end(0)

	var audit audit
	audit.tags = map[*tag]int{}
	for i := range c.dict.shards {
		audit.shard(&c.core, &c.dict.shards[i], func(e *entry) *entry { return c.find(c.hasher.Hash(c.item(e).key), c.item(e).key) })
	}
	var tagBytes int64
	for t, links := range audit.tags {
		tagBytes += tagCost(t.name)
		listed := 0
		for link := t.first; link != nil; link = link.next {
			listed++
		}
		audit.equal("links of tag "+t.name, int64(listed), int64(links))
		audit.require(t.stripe.byName[t.name] == t, "tag %q is not registered", t.name)
	}
	audit.equal("tag bytes", c.tags.bytes.Load(), tagBytes)
	audit.equal("table bytes", c.budget.tableBytes.Load(), audit.tableBytes)
	audit.equal("absences", c.budget.absences.Load(), audit.absences)
	audit.equal("entries in the budget", c.budget.entries.Load(), audit.used.entries)
	audit.equal("bytes in the budget", c.budget.bytes.Load(), audit.used.bytes+audit.tableBytes+tagBytes+c.model.HistoryBytes())
	return errors.Join(audit.problems...)
}

type audit struct {
	problems             []error
	used                 room
	tableBytes, absences int64
	tags                 map[*tag]int
}

func (a *audit) require(ok bool, format string, args ...any) {
	if !ok {
		a.problems = append(a.problems, fmt.Errorf(format, args...))
	}
}

func (a *audit) equal(what string, recorded, found int64) {
	if recorded != found {
		a.require(false, "%s: recorded %d, found %d", what, recorded, found)
	}
}

// shard checks s. findKey looks up an entry's key.
func (a *audit) shard(c *core, s *shard, findKey func(*entry) *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var count, timed, bytes, tables int64
	for t := c.dict.tableOf(s); t != nil; t = t.next.Load() {
		tables++
		a.tableBytes += t.cost()
		for home := range t.buckets {
			chain := a.chain(t, home)
			a.require(len(chain) == 0 || home >= t.migrated, "an entry is behind the rehash cursor")
			for _, e := range chain {
				a.require(c.dict.shardOf(e.hash) == s && t.home(c.dict.position(e.hash)) == home, "an entry is in the wrong chain")
				a.require(findKey(e) == e, "an entry is hidden or doubled")
				count++
				bytes += c.cost(e)
				if e.timed() {
					timed++
				}
				if !e.present() {
					a.absences++
				}
				for i := range e.tags() {
					a.tags[e.tags()[i].tag]++
				}
			}
		}
	}
	if c.listener != nil {
		for e, h := range c.holds[s.index].byKey {
			a.require(h.leases > 0 && findKey(e) == e, "a hold outlived its leases or its entry")
		}
	}
	a.require(tables <= 2, "a shard has more than two tables")
	a.equal("a shard's count", int64(s.count), count)
	a.equal("a shard's timed count", int64(s.timed), timed)
	a.equal("a shard's bytes", s.bytes, bytes)
	a.used.entries += count
	a.used.bytes += bytes
}

func (a *audit) chain(t *table, home int) (entries []*entry) {
	anyTimed := false
	for b := &t.buckets[home]; b != nil; b = b.next.Load() {
		var want uint64
		for slot := range b.slots {
			if e := b.slots[slot].Load(); e != nil {
				entries = append(entries, e)
				want |= markOf(e.hash)<<(8*slot) | 1<<usedShift<<slot
				if e.timed() {
					want, anyTimed = want|1<<timedShift<<slot, true
				}
			}
		}
		a.require(want != 0 || b == &t.buckets[home], "an empty overflow bucket is still linked")
		if b.next.Load() != nil {
			want |= overflowed
		}
		a.require(b.control.Load() == want, "a control word does not match its bucket")
	}
	a.require(anyTimed == (t.timed[home/64].Load()>>(home%64)&1 == 1), "the index of timed keys is wrong")
	return entries
}
