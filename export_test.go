package ember

// What the tests in package ember_test need beyond the public API.

import (
	"errors"
	"fmt"
	"math"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/keyhash"
	"github.com/ember/ember/internal/table"
	"github.com/ember/ember/internal/tags"
)

// CollideAllHashes gives every key the same hash. Call it before the first write.
func (c *Cache[K, V]) CollideAllHashes() { c.hasher = keyhash.Colliding[K]() }

// WrapSerials makes the serial numbers of entries off the heap start again, as they do after 2^32 writes to a shard.
func (c *Cache[K, V]) WrapSerials() {
	c.core.dict.eachShard(func(s *shard) { s.serial = math.MaxUint32 })
}

// Flights returns the number of keys that are registered as being loaded.
func (c *Cache[K, V]) Flights() int { return c.core.countFlights() }

// Refreshing returns the number of background loads that are running.
func (c *Cache[K, V]) Refreshing() int { return int(c.core.loads.refreshing.Load()) }

func (c *core) countFlights() (n int) {
	c.dict.eachShard(func(s *shard) { n += int(s.flights) })
	_, failures := c.loads.failures.oldest()
	return n - failures
}

// BackgroundIsAwake reports whether a background run is to follow.
func (c *Cache[K, V]) BackgroundIsAwake() bool { return c.core.ticker.Awake() }

// PauseBackground lets no background run start until resume is called.
func (c *Cache[K, V]) PauseBackground() (resume func()) { return c.core.ticker.Pause() }

// CheckInvariants validates the whole structure. No call may be in progress, and no cleared table
// may be waiting in the queue.
func (c *Cache[K, V]) CheckInvariants() error {
	return c.core.checkInvariants(func(e *entry.Entry) uint32 { return c.hasher.Hash(c.borrowKey(e)) })
}

func (c *core) checkInvariants(hashOf func(*entry.Entry) uint32) error {
	defer c.ticker.Pause()() // a background run holds credit for a moment
	a := audit{cache: c, hashOf: hashOf}
	c.dict.eachShard(a.shard)
	tagBytes, err := c.tags.Check(a.tags)
	a.problems = append(a.problems, err)
	a.equal("tag bytes", c.tags.Bytes(), tagBytes)
	a.equal("table bytes", c.counts.tableBytes.Load(), a.tableBytes)
	a.equal("failure bytes", c.loads.failures.bytes.Load(), a.failureBytes)
	a.equal("absences", c.counts.absences.Load(), a.absences)
	a.equal("entries in the budget", c.budget.Entries(), a.used.Entries)
	a.equal("bytes in the budget", c.budget.Bytes(), a.used.Bytes+c.overheadBytes())
	return errors.Join(a.problems...)
}

type audit struct {
	cache                              *core
	hashOf                             func(*entry.Entry) uint32
	problems                           []error
	used                               budget.Room
	tableBytes, absences, failureBytes int64
	tags                               []tags.Links
}

func (a *audit) require(ok bool, problem string) {
	if !ok {
		a.problems = append(a.problems, errors.New(problem))
	}
}

func (a *audit) equal(what string, recorded, found int64) {
	if recorded != found {
		a.problems = append(a.problems, fmt.Errorf("%s: recorded %d, found %d", what, recorded, found))
	}
}

func (a *audit) findable(e *entry.Entry) bool {
	found, _ := a.cache.findKeyLocked(e)
	return found == e && a.hashOf(e) == e.Hash()
}

func (a *audit) shard(s *shard) {
	c := a.cache
	var count, timed, bytes, tables, flights, tagged int64
	stored := map[entryID]bool{}
	for t := c.dict.tableOf(s); t != nil; t = t.Next() {
		tables++
		a.tableBytes += table.Cost(t.Len())
		entries, err := t.Check()
		a.problems = append(a.problems, err)
		for _, e := range entries {
			a.require(c.dict.shardOf(e.Hash()) == s, "an entry is in the wrong shard")
			a.require(a.findable(e), "an entry is hidden or doubled")
			count++
			bytes += c.layout.Cost(e)
			if e.Timed() {
				timed++
			}
			if !e.Present() {
				a.absences++
			}
			if links := c.tagsOf(e); links != nil {
				a.tags = append(a.tags, links)
				tagged++
			}
			stored[c.idOf(e)] = true
		}
	}
	if c.listening {
		for id, h := range c.leases.holds[s.index].byKey {
			a.require(h.leases > 0 && stored[id], "a hold outlived its leases or its entry")
		}
	}
	if loads := c.loads.byShard[s.index]; loads != nil {
		for _, f := range loads.flights.all() {
			for ; f != nil; f = f.next {
				flights++
				if f.failure != nil {
					a.failureBytes += f.failure.bytes
				}
			}
		}
	}
	if c.offHeap != nil {
		a.equal("a shard's links", int64(len(c.offHeap.links[s.index].byKey)), tagged)
	}
	a.require(tables <= 2, "a shard has more than two tables")
	a.equal("a shard's count", int64(s.count), count)
	a.equal("a shard's timed count", int64(s.timed), timed)
	a.equal("a shard's bytes", s.bytes, bytes)
	a.equal("a shard's flights", int64(s.flights), flights)
	a.used.Entries += count
	a.used.Bytes += bytes
}
