package nearcache

// This file makes the heartbeats that tracker.go describes.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// A watcher keeps a link to one node, and the leases that rest on it.
type watcher struct {
	*tracker
	partitions layout
	node       *redis.Client
	grants     map[*partition]*grant
	warned     bool // since the last good heartbeat
	worked     bool // the latest link has had a good heartbeat
	split      bool // the last link that worked ended because the client reaches two servers
}

func (w *watcher) run(ctx context.Context) {
	defer w.server.witness.Store(nil)
	for {
		began := now()
		w.worked = false
		err := w.reach(ctx)
		if err == nil {
			err = w.follow(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		w.fail(err, &w.warned, "node", w.node.Options().Addr)
		w.server.refresh(ctx)
		w.retireWitness(err)

		pause := w.retryInterval()
		if w.worked {
			pause = retryPause
		}
		sleep(ctx, began+pause-now())
	}
}

// retireWitness decides how long calls wait for the next link, after one ended or could not be made because of err.
// Usually that is for one attempt, and not so long that they would fail. But once the client is known
// to reach two servers, they wait for as long as the right one does not answer, within reason.
func (w *watcher) retireWitness(err error) {
	if !w.worked {
		if !w.split || isAnswer(err) {
			w.server.witness.Store(nil)
		}
		return
	}
	wait, ended := w.server.timeout/2, w.server.witness.Load()
	if w.split = errors.Is(err, errTwoServers); w.split {
		wait = maxSplitWait
	}
	time.AfterFunc(wait, func() { w.server.witness.CompareAndSwap(ended, nil) })
}

func (w *watcher) owned() (owned layout) {
	for _, p := range w.partitions {
		if p.owner.Load() == w.node {
			owned = append(owned, p)
		}
	}
	return owned
}

// reach finds out whether the node answers at all, so that loads need not each wait to find out.
func (w *watcher) reach(ctx context.Context) error {
	_, err := await(ctx, w.staleness, func(ctx context.Context) (string, error) { return w.node.Ping(ctx).Result() })
	for _, p := range w.owned() {
		p.unreachable.Store(err != nil && !isAnswer(err))
	}
	return err
}

// follow opens a link and sends heartbeats until one fails.
func (w *watcher) follow(ctx context.Context) error {
	l := openLink(ctx, w.node, []string{valueKind + w.server.stem, noticeKind + w.server.stem}, w.changed)
	defer w.keepOnly(nil)

	inTime := func(step func(*link) error) error {
		silence := time.AfterFunc(w.staleness, func() { l.end(fmt.Errorf("no answer to a heartbeat within %v", w.staleness)) })
		defer silence.Stop()
		return step(l)
	}
	err := inTime((*link).awaitAnswer)
	if err == nil {
		err = inTime(w.adopt)
	}
	for err == nil && l.ctx.Err() == nil {
		next := now() + w.interval()
		if err = inTime(w.beat); err == nil {
			sleep(l.ctx, next-now())
		}
	}
	l.end(err)
	return context.Cause(l.ctx)
}

// adopt takes a new link's server for the right one.
func (w *watcher) adopt(l *link) error {
	_, err := await(l.ctx, w.staleness, func(ctx context.Context) (struct{}, error) { return struct{}{}, l.purge(ctx, w.node) })
	if err == nil && w.server.direct {
		go l.watchAddress(cmp.Or(w.redial, defaultRedial(w.staleness)), w.server.timeout)
		w.server.witness.Store(l)
	}
	return err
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
	w.warned, w.worked = false, true
	for p := range served {
		if w.grants[p] == nil {
			w.grants[p] = &grant{lease: new(lease), link: l}
		}
		w.grants[p].lease.until.Store(int64(until))
		p.grant.Store(w.grants[p])
		p.unreachable.Store(false)
	}
	w.keepOnly(served)
	return nil
}

// probe returns the partitions for which the link's server accepts writes.
// One pipeline is one connection, so the server that has the link is the one that answers for the writes.
func (w *watcher) probe(ctx context.Context, l *link) (map[*partition]bool, error) {
	pipe := w.node.Pipeline()
	listeners := pipe.PubSubNumSub(ctx, l.channel)
	writes := map[*partition]*redis.IntCmd{}
	for _, p := range w.owned() {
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
		return nil, errTwoServers
	}

	served := map[*partition]bool{}
	for p, write := range writes {
		switch err := write.Err(); {
		case err == nil:
			served[p] = true
		case redis.IsReadOnlyError(err):
			return nil, err // a new link may find the new primary
		default:
			w.trouble.Store(&err)
			w.server.refresh(ctx)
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
		signal(w.revocations)
	}
}
