package nearcache

// A client with one address can hold connections to two servers: after its name has moved, old connections lead
// to the old server and new ones to the new. The right server is the one that a new connection reaches.
//
// The witness is the link to that server. Every script looks for the witness before it does anything, and is refused
// if it is elsewhere. That puts the link in doubt, and a new connection settles it. If the link is on the wrong server,
// it ends, and calls wait for the next. If not, the call's connection was wrong, and the next refusal is worded as a
// replica's, which makes the client close that connection. The link is also checked at intervals, since a process whose
// connections are all old would meet no refusal.
//
// While no link can be made there is no witness, and any primary's reply is taken. A cluster needs
// no witness, since a node refuses the keys that are not its own.

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// These are the codes of a refusal; see lua/witness.lua.
const (
	refuse         = "ELSEWHERE"
	refuseAndClose = "READONLY"
)

const (
	leastRedial = 100 * time.Millisecond

	// maxSplitWait ends the wait for a link to a new server that cannot be tracked and does not say so.
	maxSplitWait = time.Minute

	// maxPurges is enough to empty a pipeline pool of go-redis's default size, with its retries off.
	maxPurges = 16
)

var errTwoServers = errors.New("the client and the tracking connection reach different servers")

func isElsewhere(err error) bool {
	return isAnswer(err) && strings.Contains(err.Error(), "does not lead to the tracked server")
}

// awaitWitness waits while the witness is being replaced. It returns nil if there is none.
func (s *server) awaitWitness(ctx context.Context) *link {
	for {
		l := s.witness.Load()
		if l == nil || l.ctx.Err() == nil || !sleep(ctx, time.Millisecond) {
			return l
		}
	}
}

// refusal returns the code for a call that first doubted the link at that instant, or at 0 never has. l may be nil.
func (l *link) refusal(doubted instant) string {
	switch {
	case l == nil:
		return ""
	case doubted != 0 && instant(l.confirmed.Load()) > doubted:
		return refuseAndClose
	}
	return refuse
}

// doubt asks for a check of the address, without waiting.
func (l *link) doubt() { signal(l.doubts) }

// defaultRedial is short enough for a move to be noticed within staleness.
func defaultRedial(staleness time.Duration) time.Duration { return max(staleness/2, leastRedial) }

// watchAddress checks the address at each interval and each doubt, until the link ends.
func (l *link) watchAddress(interval, timeout time.Duration) {
	for {
		doubted := false
		select {
		case <-l.doubts:
			doubted = true
		case <-time.After(interval):
		case <-l.ctx.Done():
			return
		}
		began := now()
		here, err := await(l.ctx, timeout, l.redial)
		switch {
		case here:
			l.confirmed.Store(int64(began))
			sleep(l.ctx, retryPause)
		case err == nil:
			l.end(errTwoServers)
		case doubted: // otherwise a server that takes no new connections is no reason to give up a good one
			l.end(err)
		}
	}
}

// redial reports whether a new connection reaches the link's server.
func (l *link) redial(ctx context.Context) (bool, error) {
	client := redis.NewClient(l.oneConnection(ctx))
	defer client.Close()
	listeners, err := client.PubSubNumSub(ctx, l.channel).Result()
	return listeners[l.channel] > 0, err
}

// purge makes node close the connections to other servers that a heartbeat would use, since a link that has
// just been made is on the right one. It also shows that scripts can see the link, which a proxy might prevent.
func (l *link) purge(ctx context.Context, node *redis.Client) (err error) {
	for range maxPurges {
		pipe := node.Pipeline()
		pipe.Eval(ctx, witnessSource, nil, l.channel, refuseAndClose)
		if _, err = pipe.Exec(ctx); !isElsewhere(err) {
			break
		}
	}
	return err
}
