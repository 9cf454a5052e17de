package nearcache

import (
	"sync/atomic"

	"github.com/ember/ember/contrib/internal/near"
)

// Stats describes a [Cache]. emberprom and emberotel export it. Its fields are:
//
//   - Tracking: local copies of all keys can be served.
//   - Entries, UsedBytes, MaxMemory and Evicted: the local copies, as in ember.
//   - LocalHits: counted only if [Config.LocalOptions] has ember.WithStats, which keeps hits cheap.
//   - ServerReads, ServerFailures and TypeMismatches: keys read, exchanges that failed, and values of another type.
//   - Loads, AwaitedLoads and UnstoredLoads: keys given to loaders, waited for, and loaded but not stored.
//   - Invalidations and TrackingFailures: changes announced, and tracking connections lost or not made.
type Stats = near.Stats

type counts struct {
	serverReads, typeMismatches, invalidations atomic.Uint64
	loads, awaitedLoads, unstoredLoads         atomic.Uint64
	loadsEnded, tagDeletions                   atomic.Uint64 // these two tell a load what happened around it
}

// Stats returns the present figures.
func (c *Cache[K, V]) Stats() Stats {
	local := c.local.Stats()
	return Stats{
		Tracking:         c.tracker.covers(),
		Entries:          local.Entries,
		UsedBytes:        local.UsedBytes,
		MaxMemory:        local.MaxMemory,
		Evicted:          local.Evicted,
		LocalHits:        local.Hits,
		ServerReads:      c.counts.serverReads.Load(),
		ServerFailures:   c.server.failures.Load(),
		TypeMismatches:   c.counts.typeMismatches.Load(),
		Loads:            c.counts.loads.Load(),
		AwaitedLoads:     c.counts.awaitedLoads.Load(),
		UnstoredLoads:    c.counts.unstoredLoads.Load(),
		Invalidations:    c.counts.invalidations.Load(),
		TrackingFailures: c.tracker.failures.Load(),
	}
}
