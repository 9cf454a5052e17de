package nearcache

// The tracker decides when local copies may be served.
//
// A lease is the right to serve the copies of one partition that were read from one node while one link to
// that node was open. Each copy points to its lease. A heartbeat that begins at time t checks, in order, that
//
//  1. the user's client and the link reach the same server,
//  2. that server accepts writes for the partition, and
//  3. the link has applied everything announced so far,
//
// and then extends the lease to t + MaxStaleness. So a copy under a live lease reflects every write that
// was acknowledged MaxStaleness ago. Readers compare the lease with the clock themselves: no timer has to
// fire for the bound to hold, even after the process was frozen. A failed check revokes the lease for good.
//
// One goroutine keeps a watcher running for each node that owns a partition. Only
// a lease's watcher writes to it. Nothing here takes a lock.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// beatsPerLease leaves room for one heartbeat to take two thirds of MaxStaleness without a gap in the lease.
const beatsPerLease = 3

type lease struct {
	until atomic.Int64 // an instant; 0 once revoked
}

func (l *lease) liveAt(t instant) bool { return t < instant(l.until.Load()) }

func (l *lease) revoked() bool { return l.until.Load() == 0 }

// A grant pairs a lease with the node that its copies must be read from.
// Copies point to the lease alone, which keeps the client out of their measured size.
type grant struct {
	lease *lease
	node  *redis.Client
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
	namespace
	topology
	staleness time.Duration
	logger    *slog.Logger
	changed   func(name string) // applies an announcement
	sweep     func()            // frees the copies whose leases are revoked

	beats    atomic.Uint64 // rises after a heartbeat's checks and before it extends any lease
	failures atomic.Uint64
	trouble  atomic.Pointer[error] // the latest reason for not tracking
}

// A topology finds the primary that has a key.
type topology struct {
	primary func(ctx context.Context, key string) (*redis.Client, error)
	refresh func(ctx context.Context) // asks for a new slot map, without waiting
}

func topologyOf(client redis.UniversalClient) (t topology, partitions int, err error) {
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			only := func(context.Context, string) (*redis.Client, error) { return client, nil }
			return topology{only, func(context.Context) {}}, 1, nil
		}
	case *redis.ClusterClient:
		if client != nil {
			return topology{client.MasterForKey, client.ReloadState}, clusterPartitions, nil
		}
	}
	return t, 0, fmt.Errorf("nearcache: the client must be a non-nil *redis.Client or *redis.ClusterClient, not this %T", client)
}

func (t *tracker) interval() time.Duration { return t.staleness / beatsPerLease }

// covers reports whether every partition has a live lease.
func (t *tracker) covers() bool {
	at := now()
	for _, p := range t.partitions {
		if p.liveGrant(at) == nil {
			return false
		}
	}
	return true
}

// run returns once ctx has ended and every lease is revoked.
func (t *tracker) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	watched := map[*redis.Client]context.CancelFunc{}
	for {
		owners := t.findOwners(ctx)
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
				w := &watcher{tracker: t, node: node, grants: map[*partition]*grant{}}
				running.Go(func() { w.run(ctx) })
			}
		}
		if !sleep(ctx, t.interval()) {
			return
		}
	}
}

// findOwners records each partition's owner, and returns them all.
func (t *tracker) findOwners(ctx context.Context) map[*redis.Client]bool {
	nodes, err := await(ctx, t.staleness, t.askForOwners)
	if err != nil {
		t.trouble.Store(&err)
		nodes = make([]*redis.Client, len(t.partitions))
	}
	owners := map[*redis.Client]bool{}
	for i, node := range nodes {
		t.partitions[i].owner.Store(node)
		if node != nil {
			owners[node] = true
		}
	}
	t.markUnreachable(nil, true)
	return owners
}

// askForOwners gives nil for a partition whose primary is known to have failed.
// It uses the network only until the client has its first slot map.
func (t *tracker) askForOwners(ctx context.Context) (nodes []*redis.Client, _ error) {
	for _, p := range t.partitions {
		node, err := t.primary(ctx, p.guard)
		if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (t *tracker) ownedBy(node *redis.Client) (owned []*partition) {
	for _, p := range t.partitions {
		if p.owner.Load() == node {
			owned = append(owned, p)
		}
	}
	return owned
}

func (t *tracker) markUnreachable(node *redis.Client, unreachable bool) {
	for _, p := range t.ownedBy(node) {
		p.unreachable.Store(unreachable)
	}
}

// A watcher keeps a link to one node, and the leases that rest on it.
type watcher struct {
	*tracker
	node   *redis.Client
	grants map[*partition]*grant
	warned bool // since the last good heartbeat
}

func (w *watcher) run(ctx context.Context) {
	for {
		began := now()
		err := w.reach(ctx)
		if err == nil {
			err = w.follow(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		w.failures.Add(1)
		w.trouble.Store(&err)
		if !w.warned {
			w.warned = true
			w.logger.Warn("nearcache: not serving local copies until tracking resumes", "node", w.node.Options().Addr, "error", err)
		}
		w.refresh(ctx)
		sleep(ctx, began+w.interval()-now())
	}
}

// reach finds out whether the node answers at all, so that loads need not each wait to find out.
func (w *watcher) reach(ctx context.Context) error {
	_, err := await(ctx, w.staleness, func(ctx context.Context) (string, error) { return w.node.Ping(ctx).Result() })
	w.markUnreachable(w.node, err != nil && !isAnswer(err))
	return err
}

// follow opens a link and sends heartbeats until one fails.
func (w *watcher) follow(ctx context.Context) error {
	l := openLink(ctx, w.node, []string{valueKind + w.stem, noticeKind + w.stem}, w.changed)
	defer l.end(nil)
	defer w.keepOnly(nil)

	inTime := func(step func() error) error {
		silence := time.AfterFunc(w.staleness, func() { l.end(fmt.Errorf("no answer to a heartbeat within %v", w.staleness)) })
		defer silence.Stop()
		return step()
	}
	err := inTime(l.awaitAnswer)
	for err == nil && l.ctx.Err() == nil {
		next := now() + w.interval()
		if err = inTime(func() error { return w.beat(l) }); err == nil {
			sleep(l.ctx, next-now())
		}
	}
	l.end(err)
	return context.Cause(l.ctx)
}

func (w *watcher) beat(l *link) error {
	until := now() + w.staleness
	served, err := await(l.ctx, w.staleness, func(ctx context.Context) (map[*partition]bool, error) { return w.probe(ctx, l) })
	if err != nil {
		return err
	}
	if err := l.catchUp(); err != nil {
		return err
	}

	w.beats.Add(1)
	w.warned = false
	for p := range served {
		if w.grants[p] == nil {
			w.grants[p] = &grant{lease: new(lease), node: w.node}
		}
		w.grants[p].lease.until.Store(int64(until))
		p.grant.Store(w.grants[p])
		p.unreachable.Store(false)
	}
	w.keepOnly(served)
	return nil
}

// probe makes the first two checks of a heartbeat, and returns the partitions that pass.
func (w *watcher) probe(ctx context.Context, l *link) (map[*partition]bool, error) {
	pipe := w.node.Pipeline()
	listeners := pipe.PubSubNumSub(ctx, l.channel)
	writes := map[*partition]*redis.IntCmd{}
	for _, p := range w.ownedBy(w.node) {
		// This changes nothing, yet is refused by a replica, a node that is cut off and one that gave up the slot.
		writes[p] = pipe.Del(ctx, p.guard)
	}
	if _, err := pipe.Exec(ctx); err != nil && !isAnswer(err) {
		return nil, err
	}
	if err := listeners.Err(); err != nil {
		return nil, err
	}
	if listeners.Val()[l.channel] == 0 {
		return nil, errors.New("the client and the tracking connection reach different servers")
	}

	served := map[*partition]bool{}
	for p, write := range writes {
		if err := write.Err(); err != nil {
			w.trouble.Store(&err)
			w.refresh(ctx)
		} else {
			served[p] = true
		}
	}
	return served, nil
}

// keepOnly revokes the leases of all other partitions.
func (w *watcher) keepOnly(served map[*partition]bool) {
	held := len(w.grants)
	for p, g := range w.grants {
		if !served[p] {
			g.lease.until.Store(0)
			delete(w.grants, p)
		}
	}
	if len(w.grants) < held {
		w.sweep()
	}
}
