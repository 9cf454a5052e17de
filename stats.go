package ember

import "time"

// Stats are a cache's figures, each beside its name in Redis's INFO. Counters run from [New].
// Under concurrent writes the figures are not all from one instant.
type Stats struct {
	Policy     Policy // maxmemory_policy
	MaxMemory  int64  // maxmemory; 0 if there is no limit
	MaxEntries int    // 0 if there is no limit

	Entries        int           // keys; as Len
	EntriesWithTTL int           // expires
	AverageTTL     time.Duration // avg_ttl; an estimate from the expiry cycle's samples
	Absences       int           // cached ErrNotFound results, which count against the limits

	// Hits and Misses count lookups, and only under WithStats.
	Hits   uint64 // keyspace_hits
	Misses uint64 // keyspace_misses

	// UsedBytes is what counts against MaxMemory: the four figures that follow, and room that writes
	// under way have reserved. Without WithMaxMemory it leaves out what keys and values refer to.
	UsedBytes    int64 // used_memory
	EntryBytes   int64 // keys, values and their entries
	TableBytes   int64 // hash tables
	TagBytes     int64 // the index of tags
	HistoryBytes int64 // Adaptive's memory of evicted keys

	RehashingShards int   // shards that have two tables now
	RehashBytes     int64 // mem_overhead_db_hashtable_rehashing; the part of TableBytes in old tables
	RehashBuckets   int   // buckets in old tables
	RehashedBuckets int   // those of them already moved

	Evicted            uint64        // evicted_keys
	RefusedWrites      uint64        // writes that got ErrOutOfMemory
	OverLimitTime      time.Duration // current_eviction_exceeded_time; since a limit was lowered, while still above it
	TotalOverLimitTime time.Duration // total_eviction_exceeded_time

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
}

// HitRatio returns the share of lookups that hit, from 0 to 1, or 0 if there were none.
func (s Stats) HitRatio() float64 {
	return float64(s.Hits) / float64(max(s.Hits+s.Misses, 1))
}

// Stats returns the cache's figures. Its cost does not depend on the number of entries.
func (c *Cache[K, V]) Stats() Stats {
	cfg := c.config.Load()
	stats := Stats{
		Policy:               cfg.policy,
		MaxMemory:            cfg.maxMemory % unlimited,
		MaxEntries:           int(cfg.maxEntries % unlimited),
		Entries:              c.Len(),
		AverageTTL:           time.Duration(c.cycle.averageTTL.Load()),
		Absences:             int(c.budget.absences.Load()),
		UsedBytes:            c.budget.bytes.Load(),
		TableBytes:           c.budget.tableBytes.Load(),
		TagBytes:             c.tags.bytes.Load(),
		HistoryBytes:         c.model.HistoryBytes(),
		RefusedWrites:        c.budget.refused.Load(),
		ExpiredActive:        c.cycle.expired.Load(),
		ExpiredStalePercent:  c.cycle.stalePercent(),
		ExpireTimeCapReached: c.cycle.timeouts.Load(),
		ExpireCycleTime:      time.Duration(c.cycle.timeSpent.Load()),
		LeasedPending:        c.lazy.heldObjects.Load(),
		LeasedPendingBytes:   c.lazy.heldBytes.Load(),
		LoadFailures:         c.loads.failures.Load(),
		Refreshes:            c.loads.refreshes.Load(),
		RefreshFailures:      c.loads.refreshFailures.Load(),
	}
	if tally := c.tally.Load(); tally != nil {
		stats.Hits, stats.Misses = tally.Sum()
	}
	stats.OverLimitTime, stats.TotalOverLimitTime = c.overage.observe(c.budget.exceeds(cfg))
	for i := range c.dict.shards {
		c.addShard(&c.dict.shards[i], &stats)
	}
	c.lazy.mu.Lock()
	defer c.lazy.mu.Unlock()
	stats.LazyFreed, stats.LazyFreePending, stats.LazyFreePendingBytes = c.lazy.freed.Load(), c.lazy.objects, c.lazy.bytes
	return stats
}

func (c *core) addShard(s *shard, stats *Stats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.EntriesWithTTL += s.timed - int(s.absences)
	stats.EntryBytes += s.bytes
	stats.Evicted += s.evicted
	stats.Expired += s.expired
	stats.Loads += s.loads
	if t := c.dict.tableOf(s); t != nil && t.next.Load() != nil {
		stats.RehashingShards++
		stats.RehashBytes += t.cost()
		stats.RehashBuckets += len(t.buckets)
		stats.RehashedBuckets += t.migrated
	}
}
