package catalog

import "github.com/ember/ember/contrib/internal/near"

// OfNear returns the metrics of a near cache. Only their values depend on s.
func OfNear(s near.Stats) []Metric {
	tracking := 0.0
	if s.Tracking {
		tracking = 1
	}
	return []Metric{
		{"ember.near.tracking", Gauge, Count, tracking, "1 while local copies of all keys can be served, and otherwise 0."},
		{"ember.near.tracking_failures", Counter, Count, float64(s.TrackingFailures), "Tracking connections that ended or could not be made."},
		{"ember.near.invalidations", Counter, Count, float64(s.Invalidations), "Changes announced by the server."},

		{"ember.near.entries", Gauge, Count, float64(s.Entries), "Local copies."},
		{"ember.near.memory.used", Gauge, Bytes, float64(s.UsedBytes), "Memory in local copies."},
		{"ember.near.memory.limit", Gauge, Bytes, float64(s.MaxMemory), "The budget for local copies."},
		{"ember.near.evictions", Counter, Count, float64(s.Evicted), "Local copies evicted to make room."},

		{"ember.near.local_hits", Counter, Count, float64(s.LocalHits), "Reads that found a local copy; needs WithStats."},
		{"ember.near.server_reads", Counter, Count, float64(s.ServerReads), "Keys read from the server."},
		{"ember.near.server_failures", Counter, Count, float64(s.ServerFailures), "Exchanges that the server refused or did not answer."},
		{"ember.near.type_mismatches", Counter, Count, float64(s.TypeMismatches), "Values met that were written for another layout of their type."},

		{"ember.near.loads", Counter, Count, float64(s.Loads), "Keys given to loaders."},
		{"ember.near.awaited_loads", Counter, Count, float64(s.AwaitedLoads), "Keys for which a caller waited for another process's load."},
		{"ember.near.unstored_loads", Counter, Count, float64(s.UnstoredLoads), "Loaded values that a write overtook or the server did not take."},
	}
}
