package nearcache

// The tracker decides when local copies may be served.
//
// A lease is the right to serve the copies of one partition whose replies showed that they came from the server of one
// link. Each copy points to its lease. A heartbeat that begins at time t checks, in order, that
//
//  1. the link's server accepts writes for the partition, and
//  2. the link has applied everything announced so far,
//
// and then extends the lease to t + MaxStaleness. So a copy under a live lease reflects every write that
// was acknowledged MaxStaleness ago. Readers compare the lease with the clock themselves: no timer has to
// fire for the bound to hold, even after the process was frozen. A failed check revokes the lease for good.
//
// One goroutine keeps a watcher running for each node that owns a partition. Only
// a lease's watcher writes to it. Nothing here takes a lock.

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// beatsPerLease leaves room for one heartbeat to take two thirds of MaxStaleness without a gap in the lease.
	beatsPerLease = 3
	// maxRetryInterval keeps a long MaxStaleness from delaying recovery.
	maxRetryInterval = time.Second
)

type lease struct {
	until atomic.Int64 // an instant; 0 once revoked
}

func (l *lease) liveAt(t instant) bool { return t < instant(l.until.Load()) }

func (l *lease) revoked() bool { return l.until.Load() == 0 }

// A grant pairs a lease with the link that it rests on.
// Copies point to the lease alone, which keeps the link out of their measured size.
type grant struct {
	lease *lease
	link  *link
}

// coverage is what the tracker knows of a partition.
type coverage struct {
	owner       atomic.Pointer[redis.Client] // according to the user's client
	grant       atomic.Pointer[grant]
	unreachable atomic.Bool
}

// liveGrant returns nil if no copy may be served or kept at t.
func (c *coverage) liveGrant(t instant) *grant {
	if g := c.grant.Load(); g != nil && g.lease.liveAt(t) {
		return g
	}
	return nil
}

type tracker struct {
	server      *server
	staleness   time.Duration
	redial      time.Duration // 0 for the default
	logger      *slog.Logger
	changed     func(name string) // applies an announcement
	revocations chan struct{}     // asks for the copies under revoked leases to be freed

	beats    atomic.Uint64 // rises after a heartbeat's checks and before it extends any lease
	failures atomic.Uint64
	trouble  atomic.Pointer[error] // the latest reason for not tracking
}

func (t *tracker) interval() time.Duration { return t.staleness / beatsPerLease }

func (t *tracker) retryInterval() time.Duration { return min(t.interval(), maxRetryInterval) }

// covers reports whether every partition has a live lease.
func (t *tracker) covers() bool {
	partitions, at := t.server.knownLayout.Load(), now()
	if partitions == nil {
		return false
	}
	for _, p := range *partitions {
		if p.liveGrant(at) == nil {
			return false
		}
	}
	return true
}

// fail records a reason for not tracking, and logs it unless one has been since tracking last worked.
func (t *tracker) fail(err error, warned *bool, attributes ...any) {
	t.failures.Add(1)
	t.trouble.Store(&err)
	if !*warned {
		*warned = true
		t.logger.Warn("nearcache: not serving local copies until tracking resumes", append(attributes, "error", err)...)
	}
}

// awaitLayout returns nil if ctx ends before the server has answered.
func (t *tracker) awaitLayout(ctx context.Context) layout {
	for warned := false; ; {
		if known := t.server.knownLayout.Load(); known != nil {
			return *known
		}
		partitions, err := await(ctx, t.staleness, t.server.learnLayout)
		if err == nil || ctx.Err() != nil {
			return partitions
		}
		t.server.unreached.Store(!isAnswer(err))
		t.fail(err, &warned)
		if !sleep(ctx, t.retryInterval()) {
			return nil
		}
	}
}

// run returns once ctx has ended and every lease is revoked.
func (t *tracker) run(ctx context.Context, partitions layout) {
	var running sync.WaitGroup
	defer running.Wait()
	watched := map[*redis.Client]context.CancelFunc{}
	for {
		owners := t.findOwners(ctx, partitions)
		for node, stop := range watched {
			if !owners[node] {
				stop()
				delete(watched, node)
			}
		}
		for node := range owners {
			if watched[node] == nil {
				ctx, stop := context.WithCancel(ctx)
				watched[node] = stop
				w := &watcher{tracker: t, partitions: partitions, node: node, grants: map[*partition]*grant{}}
				running.Go(func() { w.run(ctx) })
			}
		}
		if len(partitions) == 1 {
			t.server.refresh(ctx) // under Sentinel an old primary goes on taking writes, so no refusal would prompt this
		}
		if !sleep(ctx, t.retryInterval()) {
			return
		}
	}
}

// findOwners records each partition's owner, and returns them all. The client has a slot map by now, so it does not wait.
func (t *tracker) findOwners(ctx context.Context, partitions layout) map[*redis.Client]bool {
	nodes, err := t.server.owners(ctx, partitions)
	if err != nil {
		t.trouble.Store(&err)
		nodes = make([]*redis.Client, len(partitions))
	}
	owners := map[*redis.Client]bool{}
	for i, node := range nodes {
		partitions[i].owner.Store(node)
		if node != nil {
			owners[node] = true
		} else {
			partitions[i].unreachable.Store(true)
		}
	}
	return owners
}
