package nearcache

// One script deletes a tag's values in a partition, however many, and a sweep then frees them in slices; see
// lua/sweeping.lua. The server lists unfinished sweeps, so that any process can finish one whose own has died.

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
)

const (
	// abandonedAfter is how long a sweep must have stood still for another process to take it up. Each looks that often.
	abandonedAfter = time.Minute
	// maxAdopted limits the sweeps of one partition that a process takes up at each look.
	maxAdopted = 1000
)

// A sweep is the deletion of one tag in one partition.
type sweep struct {
	*partition
	id, tag     string
	freed, left int
	err         error
}

// DeleteTag removes every value that carries tag, and returns how many. A load in flight whose value has the tag is
// not stored. On a single server the values all go in one step, at the start. In a cluster there is one step for
// each of 64 partitions; after an error some may be left, and calling again is safe.
//
// It then frees and counts the values in slices, between which the server does other work. If ctx ends
// during that part, it returns an error that says so, and the freeing goes on in the background.
func (c *Cache[K, V]) DeleteTag(ctx context.Context, tag string) (int, error) {
	sweeps, err := c.server.deleteTag(ctx, tag)
	c.forgetTag(tag)
	c.counts.tagDeletions.Add(1)

	freed, left, firstErr := tally(sweeps)
	if err = cmp.Or(err, firstErr); left == 0 {
		return freed, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		inParallel(sweeps, func(w *sweep) { c.server.finish(c.server.lifetime, w) })
	}()
	if err != nil {
		return freed, err
	}
	select {
	case <-done:
		if freed, _, err = tally(sweeps); err != nil && c.server.lifetime.Err() != nil {
			err = ember.ErrClosed
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return freed, fmt.Errorf("nearcache: the tag's values are deleted, but were not all counted: %w", err)
	}
	return freed, nil
}

func tally(sweeps []*sweep) (freed, left int, err error) {
	for _, w := range sweeps {
		freed, left, err = freed+w.freed, left+w.left, cmp.Or(err, w.err)
	}
	return freed, left, err
}

func inParallel(sweeps []*sweep, step func(*sweep)) {
	var running sync.WaitGroup
	for _, w := range sweeps {
		running.Go(func() { step(w) })
	}
	running.Wait()
}

// deleteTag deletes the tag's values in every partition, and returns their sweeps.
func (s *server) deleteTag(ctx context.Context, tag string) (sweeps []*sweep, _ error) {
	partitions, err := s.layout(ctx)
	id := rand.Text()
	for _, p := range partitions {
		sweeps = append(sweeps, &sweep{partition: p, id: id, tag: tag})
	}
	inParallel(sweeps, func(w *sweep) { s.slice(ctx, deleteTagScript, w) })
	return sweeps, err
}

// slice runs a script that ends with one slice of w.
func (s *server) slice(ctx context.Context, script *redis.Script, w *sweep) {
	var (
		text  string
		freed int
	)
	if text, _, w.err = s.write(ctx, script, w.notice(w.tag), w.id, w.tag); w.err == nil {
		_, w.err = fmt.Sscan(text, &freed, &w.left)
		w.freed += freed
	}
}

func (s *server) finish(ctx context.Context, w *sweep) {
	for w.left > 0 && w.err == nil {
		s.slice(ctx, sweepScript, w)
	}
}

// finishAbandoned takes up abandoned sweeps until ctx ends.
func (s *server) finishAbandoned(ctx context.Context, partitions layout) {
	for {
		// After a failure the sweeps are still listed for the next look.
		sweeps, _ := await(ctx, s.timeout, func(ctx context.Context) ([]*sweep, error) { return s.findAbandoned(ctx, partitions) })
		for _, w := range sweeps {
			s.finish(ctx, w)
		}
		if !sleep(ctx, abandonedAfter) {
			return
		}
	}
}

// findAbandoned compares this machine's clock with the server's. If they differ,
// a sweep is taken up late, or early, when its DeleteTag may count too few.
func (s *server) findAbandoned(ctx context.Context, partitions layout) (sweeps []*sweep, _ error) {
	still := &redis.ZRangeBy{Min: "-inf", Max: strconv.FormatInt(time.Now().Add(-abandonedAfter).UnixMilli(), 10), Count: maxAdopted}
	pipe := s.client.Pipeline()
	backlogs := make([]*redis.StringSliceCmd, len(partitions))
	for i, p := range partitions {
		backlogs[i] = pipe.ZRangeByScore(ctx, backlogKind+p.scope, still)
	}
	_, err := pipe.Exec(ctx)
	for i, backlog := range backlogs {
		for _, member := range backlog.Val() {
			id, tag, _ := strings.Cut(member, " ")
			sweeps = append(sweeps, &sweep{partition: partitions[i], id: id, tag: tag, left: 1})
		}
	}
	return sweeps, err
}
