package ember

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

// Stats are a cache's figures, each beside its name in Redis's INFO. Counters run from [New].
// Under concurrent writes the figures are not all from one instant.
type Stats struct {
	Name       string // from WithName
	Policy     Policy // maxmemory_policy
	MaxMemory  int64  // maxmemory; the limit in force, which a Budget or the guard may have set; 0 if there is none
	MaxEntries int    // 0 if there is no limit

	MinMemory     int64 // from WithMinMemory
	BudgetBytes   int64 // the size of the Budget that the cache shares; 0 if there is none
	WithheldBytes int64 // what the guard now keeps the cache, or its whole Budget, from using

	Entries        int           // keys; as Len
	EntriesWithTTL int           // expires
	AverageTTL     time.Duration // avg_ttl; an estimate from the expiry cycle's samples
	Absences       int           // cached ErrNotFound results, which count against the limits

	// Hits and Misses count lookups, and only under WithStats.
	Hits   uint64 // keyspace_hits
	Misses uint64 // keyspace_misses

	Forecast Forecast // zero without WithForecast or WithBudget

	// UsedBytes is what counts against MaxMemory: the six figures that follow, and room that writes
	// under way have reserved. A cache with no limit in bytes leaves out what keys and values refer to.
	UsedBytes    int64 // used_memory
	EntryBytes   int64 // keys, values and their entries
	SharedBytes  int64 // objects that several entries refer to, each counted once
	TableBytes   int64 // hash tables
	TagBytes     int64 // the index of tags
	HistoryBytes int64 // Adaptive's memory of evicted keys
	FailureBytes int64 // failed loads, remembered under WithRetryDelay

	// MappedBytes is what a cache off the heap holds of the system's memory: the pages that its entries and
	// tables are in. It passes UsedBytes only by a few partly used pages, and by values that await release.
	MappedBytes int64

	RehashingShards int   // shards that have two tables now
	RehashBytes     int64 // mem_overhead_db_hashtable_rehashing; the part of TableBytes in old tables
	RehashBuckets   int   // buckets in old tables
	RehashedBuckets int   // those of them already moved

	Evicted            uint64        // evicted_keys
	OverLimitTime      time.Duration // current_eviction_exceeded_time; since a limit was lowered, while still above it
	TotalOverLimitTime time.Duration // total_eviction_exceeded_time

	// RefusedWrites counts the writes, and the loaded values, that were refused for one of the four causes that follow.
	RefusedWrites       uint64
	RefusedOutOfMemory  uint64 // ErrOutOfMemory
	RefusedTooLarge     uint64 // ErrTooLarge
	RefusedUnmeasurable uint64 // ErrUnmeasurable
	RefusedInvalid      uint64 // an invalid key or option
	EstimatedWrites     uint64 // writes of a value that may have been in use, and so was not measured in full

	Expired              uint64        // expired_keys
	ExpiredActive        uint64        // expired_keys_active; those found by the expiry cycle
	ExpiredStalePercent  float64       // expired_stale_perc
	ExpireTimeCapReached uint64        // expired_time_cap_reached_count
	ExpireCycleTime      time.Duration // expire_cycle_cpu_milliseconds

	// Removed values that await release are outside the budget.
	LazyFreed            uint64 // lazyfreed_objects
	LazyFreePending      int64  // lazyfree_pending_objects
	LazyFreePendingBytes int64
	LeasedPending        int64 // removed values whose report waits for a lease
	LeasedPendingBytes   int64

	// These count keys, so a batch counts once for each.
	Loads           uint64 // loads started, refreshes included
	LoadFailures    uint64 // loads that ended in a panic or an error other than ErrNotFound
	Refreshes       uint64 // background refreshes started
	RefreshFailures uint64 // those that failed
	DeclinedLoads   uint64 // loaded values that the policy did not store, since they would have displaced too much
	StaleFallbacks  uint64 // values returned beyond WithMaxStale, for want of a newer one

	LoadTime time.Duration // spent in loaders that have returned, added up over all of them
}

// HitRatio returns the share of lookups that hit, from 0 to 1, or 0 if there were none.
func (s Stats) HitRatio() float64 {
	return float64(s.Hits) / float64(max(s.Hits+s.Misses, 1))
}

// counts are the figures that are kept neither by a shard nor by a mechanism of their own.
type counts struct {
	_          cacheLinePad
	tableBytes atomic.Int64 // a part of the budget's bytes
	absences   atomic.Int64 // a part of its entries

	outOfMemory, tooLarge, unmeasurable, invalid atomic.Uint64 // refused writes
}

// countRefusal counts a write that failed with err, and returns err.
func (c *core) countRefusal(err error) error {
	switch {
	case errors.Is(err, ErrOutOfMemory):
		c.counts.outOfMemory.Add(1)
	case errors.Is(err, ErrTooLarge):
		c.counts.tooLarge.Add(1)
	case errors.Is(err, ErrUnmeasurable):
		c.counts.unmeasurable.Add(1)
	default:
		c.counts.invalid.Add(1)
	}
	return err
}

// Stats returns the cache's figures. Its cost does not depend on the number of entries.
func (c *Cache[K, V]) Stats() Stats { return c.core.stats() }

func (c *core) stats() Stats {
	limit := c.budget.Limit()
	stats := Stats{
		Policy:               c.config.Load().policy,
		MaxMemory:            limit.Bytes % budget.Unlimited,
		MaxEntries:           int(limit.Entries % budget.Unlimited),
		Entries:              c.len(),
		AverageTTL:           time.Duration(c.cycle.averageTTL.Load()),
		Absences:             int(c.counts.absences.Load()),
		UsedBytes:            c.budget.Bytes(),
		SharedBytes:          c.meter.SharedBytes(),
		TableBytes:           c.counts.tableBytes.Load(),
		TagBytes:             c.tags.Bytes(),
		HistoryBytes:         c.model.HistoryBytes(),
		FailureBytes:         c.loads.failures.bytes.Load(),
		RefusedOutOfMemory:   c.counts.outOfMemory.Load(),
		RefusedTooLarge:      c.counts.tooLarge.Load(),
		RefusedUnmeasurable:  c.counts.unmeasurable.Load(),
		RefusedInvalid:       c.counts.invalid.Load(),
		EstimatedWrites:      c.meter.Estimates(),
		ExpiredActive:        c.cycle.expired.Load(),
		ExpiredStalePercent:  c.cycle.stalePercent(),
		ExpireTimeCapReached: c.cycle.timeouts.Load(),
		ExpireCycleTime:      time.Duration(c.cycle.timeSpent.Load()),
		LeasedPending:        c.lazy.heldObjects.Load(),
		LeasedPendingBytes:   c.lazy.heldBytes.Load(),
		LoadFailures:         c.loads.failed.Load(),
		Refreshes:            c.loads.refreshes.Load(),
		RefreshFailures:      c.loads.refreshesFailed.Load(),
		DeclinedLoads:        c.loads.declined.Load(),
		StaleFallbacks:       c.loads.fallbacks.Load(),
	}
	if c.offHeap != nil {
		stats.MappedBytes = c.offHeap.store.Resident()
	}
	stats.RefusedWrites = stats.RefusedOutOfMemory + stats.RefusedTooLarge + stats.RefusedUnmeasurable + stats.RefusedInvalid
	if tally := c.tally.Load(); tally != nil {
		stats.Hits, stats.Misses = tally.Sum()
	}
	c.addSharing(&stats)
	stats.OverLimitTime, stats.TotalOverLimitTime = c.overage.observe(c.budget.Exceeded())
	c.dict.eachShard(func(s *shard) { c.addShard(s, &stats) })
	c.lazy.mu.Lock()
	defer c.lazy.mu.Unlock()
	stats.LazyFreed, stats.LazyFreePending, stats.LazyFreePendingBytes = c.lazy.freed.Load(), c.lazy.objects, c.lazy.bytes
	return stats
}

func (c *core) addShard(s *shard, stats *Stats) {
	stats.EntriesWithTTL += s.timed - int(s.absences)
	stats.EntryBytes += s.bytes
	stats.Evicted += s.evicted
	stats.Expired += s.expired
	if loads := c.loads.byShard[s.index]; loads != nil {
		stats.Loads += loads.started.Load()
		stats.LoadTime += time.Duration(loads.time.Load())
	}
	if t := c.dict.tableOf(s); t != nil && t.Next() != nil {
		stats.RehashingShards++
		stats.RehashBytes += table.Cost(t.Len())
		stats.RehashBuckets += t.Len()
		stats.RehashedBuckets += t.Rehashed()
	}
}

// Info describes an entry.
type Info struct {
	// Deadline is when the entry expires unless it is used again, or zero if it never does.
	Deadline time.Time
	// TTL is the time left until Deadline, or 0 if there is none.
	TTL time.Duration
	// Size is what the entry takes of the budget. A cache with no limit in bytes leaves out what its key and value refer to.
	Size int64
	// Idle is about how long ago the entry was last used, or under LRM last modified.
	// Under LFU it is in whole minutes. Under Adaptive, in a full cache with few writes, it may be far off.
	Idle time.Duration
	// Frequency is the logarithmic counter under LFU, a small use count under Adaptive, and otherwise 0.
	Frequency int
	// Tags are the entry's tags, sorted.
	Tags []string
}

// Inspect describes key's entry. It counts neither as a use nor as a hit or a miss.
func (c *Cache[K, V]) Inspect(key K) (Info, bool) {
	e, _ := c.find(c.hasher.Hash(key), key)
	return c.core.inspect(e)
}

func (c *core) inspect(e *entry.Entry) (Info, bool) {
	e = c.liveValue(e)
	if e == nil {
		return Info{}, false
	}
	info := Info{Size: c.layout.Cost(e), Tags: e.Tags().Names()}
	_, deadline := c.timesOf(e)
	moment, now := c.clock.Moment(), c.clock.Now() // afterwards, or a write in between would show too long a TTL
	// The entry may have expired since the lookup.
	if deadline = max(deadline, now+1); deadline != clock.Never {
		info.Deadline, info.TTL = moment.Time(deadline), clock.Until(deadline, now)
	}
	info.Idle, info.Frequency = c.describeUsage(e, now)
	return info, true
}
