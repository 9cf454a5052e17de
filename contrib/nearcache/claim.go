package nearcache

// Before a loader runs, a claim is put on the server in the place of the missing value. Any write to the
// key by any client replaces or removes the claim, and the loaded value is stored only if the claim still
// stands. A value's tags are known only after the load, so a claim also notes a position in the partition's
// log of deleted tags, and the value is refused if one of its tags has been logged since.
//
// One process holds the claim, for a short term that it renews while its loader runs. The others wait for it,
// and the first to find the term over becomes the holder. Holding only saves work: no guarantee rests on it.

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// holderTerm is how long the others go on waiting for a process that has died.
	holderTerm      = 2 * time.Second
	renewalsPerTerm = 4

	// A process that waits asks again after a quarter of the time so far, within these bounds.
	minPoll = 2 * time.Millisecond
	maxPoll = 100 * time.Millisecond
)

// A claim is the permission to store a loaded value. One with no id stands for a load without the server.
type claim struct {
	place
	undecoded string // stored bytes that this process could not decode, and asks to replace

	id     string
	since  logPosition
	held   bool // by this process
	denied bool // those bytes have no mark, and so stay
}

// These are the states of a claim in the reply of lua/claim.lua.
const (
	claimHeld   = "held"
	claimDenied = "denied"
)

// A logPosition is a place in a log of deleted tags. Without an id, it counts this process's calls of DeleteTag.
type logPosition struct {
	id    string
	count uint64
}

// isAfter reports whether a tag may have been deleted between other and p.
func (p logPosition) isAfter(other logPosition) bool {
	return p.id != other.id || p.count > other.count
}

// A claimant makes one process's claims.
type claimant struct {
	server *server
	id     string
	ttl    time.Duration // of a claim
}

// acquire fills in each claim, and leaves the id empty where a value has appeared. It returns the claims that failed.
// A claim that was made before the deletion of one of the tags is replaced, since its load would not be stored.
func (c *claimant) acquire(ctx context.Context, claims []*claim, tags []string) map[*claim]error {
	groups, requests := batch(claimScript, claims)
	for i, group := range groups {
		args := []any{c.id, rand.Text(), millis(c.ttl), millis(holderTerm)}
		for _, each := range group {
			args = append(args, each.undecoded)
		}
		requests[i].args = withTags(tags, args...)
	}
	failed := map[*claim]error{}
	for i, reply := range c.server.send(ctx, requests...) {
		if reply.err != nil {
			for _, each := range groups[i] {
				failed[each] = reply.err
			}
			continue
		}
		fields := texts(reply.value)
		count, _ := strconv.ParseUint(fields[1], 10, 64)
		for n, each := range groups[i] {
			id, state := fields[2+2*n], fields[3+2*n]
			each.id, each.since = id, logPosition{fields[0], count}
			each.held, each.denied = state == claimHeld, state == claimDenied
		}
	}
	return failed
}

// run gives script this process's id, then args, and then the id of each key's claim.
func (c *claimant) run(ctx context.Context, script *redis.Script, claims []*claim, args ...any) []reply {
	groups, requests := batch(script, claims)
	for i, group := range groups {
		requests[i].args = slices.Concat([]any{c.id}, args)
		for _, each := range group {
			requests[i].args = append(requests[i].args, each.id)
		}
	}
	return c.server.send(ctx, requests...)
}

// renew keeps this process the holder of the claims until ctx ends.
func (c *claimant) renew(ctx context.Context, claims []*claim) {
	for sleep(ctx, holderTerm/renewalsPerTerm) {
		c.run(ctx, renewScript, claims, millis(holderTerm))
	}
}

// release lets the others go on at once. If it fails, they do when the term is over.
func (c *claimant) release(ctx context.Context, claims []*claim) {
	c.run(context.WithoutCancel(ctx), releaseScript, claims)
}

// awaitChange returns once one of the claims is no longer another process's, the server fails, or ctx ends.
func (c *claimant) awaitChange(ctx context.Context, claims []*claim) {
	changed := func(r reply) bool { return r.value != int64(1) }
	for began := now(); sleep(ctx, min(max((now()-began)/4, minPoll), maxPoll)); {
		if slices.ContainsFunc(c.run(ctx, heldScript, claims), changed) {
			return
		}
	}
}
