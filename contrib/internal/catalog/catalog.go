// Package catalog lists the metrics that emberprom and emberotel export, so that the two agree.
// It depends on neither's library.
package catalog

import "github.com/ember/ember"

// CacheLabel is the label, or attribute, that holds a cache's name.
const CacheLabel = "cache"

// A Kind says how a metric moves.
type Kind uint8

// The kinds.
const (
	Gauge   Kind = iota // goes up and down
	Counter             // only goes up
)

// A Unit is what a metric is measured in, as Prometheus spells it.
type Unit string

// The units.
const (
	Count   Unit = ""
	Bytes   Unit = "bytes"
	Seconds Unit = "seconds"
	Ratio   Unit = "ratio"
)

// A Metric is one figure of a cache at one moment.
type Metric struct {
	Name  string // dotted, with no unit
	Kind  Kind
	Unit  Unit
	Value float64
	Help  string
}

// Of returns the metrics of s. Only their values depend on s.
func Of(s ember.Stats) []Metric {
	return []Metric{
		{"ember.hits", Counter, Count, float64(s.Hits), "Lookups that hit; needs WithStats."},
		{"ember.misses", Counter, Count, float64(s.Misses), "Lookups that missed; needs WithStats."},
		{"ember.forecast.half", Gauge, Ratio, s.Forecast.Half, "The hit ratio so far at half the size; needs WithForecast."},
		{"ember.forecast.double", Gauge, Ratio, s.Forecast.Double, "The hit ratio so far at twice the size; needs WithForecast."},
		{"ember.forecast.quadruple", Gauge, Ratio, s.Forecast.Quadruple, "The hit ratio so far at four times the size; needs WithForecast."},

		{"ember.entries.stored", Gauge, Count, float64(s.Entries), "Entries, with expired ones not yet reclaimed."},
		{"ember.entries.limit", Gauge, Count, float64(s.MaxEntries), "The entry limit, or 0 for none."},
		{"ember.entries.expiring", Gauge, Count, float64(s.EntriesWithTTL), "Entries that have a deadline."},
		{"ember.absences", Gauge, Count, float64(s.Absences), "Cached ErrNotFound results."},

		{"ember.memory.used", Gauge, Bytes, float64(s.UsedBytes), "Memory that counts against the budget."},
		{"ember.memory.limit", Gauge, Bytes, float64(s.MaxMemory), "The limit in force, or 0 for none."},
		{"ember.memory.floor", Gauge, Bytes, float64(s.MinMemory), "What WithMinMemory sets aside."},
		{"ember.memory.budget", Gauge, Bytes, float64(s.BudgetBytes), "The Budget that the cache shares, or 0 for none."},
		{"ember.memory.withheld", Gauge, Bytes, float64(s.WithheldBytes), "Room that the guard withholds to stay within GOMEMLIMIT."},
		{"ember.memory.entries", Gauge, Bytes, float64(s.EntryBytes), "Memory in keys, values and their entries."},
		{"ember.memory.tables", Gauge, Bytes, float64(s.TableBytes), "Memory in hash tables."},
		{"ember.memory.shared", Gauge, Bytes, float64(s.SharedBytes), "Memory in objects that several entries refer to."},
		{"ember.memory.failures", Gauge, Bytes, float64(s.FailureBytes), "Memory in failed loads, kept for their retry delay."},
		{"ember.memory.mapped", Gauge, Bytes, float64(s.MappedBytes), "Memory held from the system under WithOffHeap."},
		{"ember.memory.tags", Gauge, Bytes, float64(s.TagBytes), "Memory in the index of tags."},
		{"ember.memory.history", Gauge, Bytes, float64(s.HistoryBytes), "Memory in Adaptive's record of evicted keys."},

		{"ember.evictions", Counter, Count, float64(s.Evicted), "Entries evicted to make room."},
		{"ember.refused_writes", Counter, Count, float64(s.RefusedWrites), "Writes that were refused, for any cause."},
		{"ember.refusals.out_of_memory", Counter, Count, float64(s.RefusedOutOfMemory), "Writes that got ErrOutOfMemory."},
		{"ember.refusals.too_large", Counter, Count, float64(s.RefusedTooLarge), "Writes that got ErrTooLarge."},
		{"ember.refusals.unmeasurable", Counter, Count, float64(s.RefusedUnmeasurable), "Writes that got ErrUnmeasurable."},
		{"ember.refusals.invalid", Counter, Count, float64(s.RefusedInvalid), "Writes with an invalid key or option."},
		{"ember.estimated_writes", Counter, Count, float64(s.EstimatedWrites), "Writes whose value was in use, and so was estimated."},
		{"ember.over_limit.current", Gauge, Seconds, s.OverLimitTime.Seconds(), "How long the cache has now been above a lowered limit."},
		{"ember.over_limit.time", Counter, Seconds, s.TotalOverLimitTime.Seconds(), "Time spent above lowered limits."},

		{"ember.expirations", Counter, Count, float64(s.Expired), "Expired entries reclaimed."},
		{"ember.expiry.average_ttl", Gauge, Seconds, s.AverageTTL.Seconds(), "Estimated mean time left to entries that have a deadline."},
		{"ember.expiry.stale", Gauge, Ratio, s.ExpiredStalePercent / 100, "Estimated share of entries with a deadline that are past it."},
		{"ember.expiry.cycle.expirations", Counter, Count, float64(s.ExpiredActive), "Expired entries that the background cycle found."},
		{"ember.expiry.cycle.timeouts", Counter, Count, float64(s.ExpireTimeCapReached), "Expiry cycles that ran out of time."},
		{"ember.expiry.cycle.time", Counter, Seconds, s.ExpireCycleTime.Seconds(), "Time spent in expiry cycles."},

		{"ember.loads", Counter, Count, float64(s.Loads), "Keys whose load began, refreshes included."},
		{"ember.load_failures", Counter, Count, float64(s.LoadFailures), "Keys whose load failed; ErrNotFound is not a failure."},
		{"ember.load.time", Counter, Seconds, s.LoadTime.Seconds(), "Time spent in loaders."},
		{"ember.declined_loads", Counter, Count, float64(s.DeclinedLoads), "Loaded values not stored, since they would displace too much."},
		{"ember.stale_fallbacks", Counter, Count, float64(s.StaleFallbacks), "Values served beyond WithMaxStale, for want of a newer one."},
		{"ember.refreshes", Counter, Count, float64(s.Refreshes), "Keys whose background refresh began."},
		{"ember.refresh_failures", Counter, Count, float64(s.RefreshFailures), "Keys whose background refresh failed."},

		{"ember.rehash.shards", Gauge, Count, float64(s.RehashingShards), "Shards that are being resized."},
		{"ember.rehash.memory", Gauge, Bytes, float64(s.RehashBytes), "Memory in those shards' old tables."},
		{"ember.rehash.buckets", Gauge, Count, float64(s.RehashBuckets), "Buckets in old tables."},
		{"ember.rehash.moved_buckets", Gauge, Count, float64(s.RehashedBuckets), "Buckets in old tables that have been moved."},

		{"ember.lazyfree.freed", Counter, Count, float64(s.LazyFreed), "Values released in the background."},
		{"ember.lazyfree.pending", Gauge, Count, float64(s.LazyFreePending), "Removed values queued for release."},
		{"ember.lazyfree.memory", Gauge, Bytes, float64(s.LazyFreePendingBytes), "Memory in queued values, outside the budget."},
		{"ember.leased.pending", Gauge, Count, float64(s.LeasedPending), "Removed values that a lease still holds."},
		{"ember.leased.memory", Gauge, Bytes, float64(s.LeasedPendingBytes), "Memory in removed values under lease, outside the budget."},
	}
}
