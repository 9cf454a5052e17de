package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

// A tally counts requests, the bytes of their values and their costs.
type tally struct {
	requests int64
	bytes    float64
	seconds  float64
}

func (t *tally) add(req request) {
	t.requests++
	t.bytes += float64(req.size)
	t.seconds += req.cost.Seconds()
}

// A trial is one real cache, with one policy and one budget. Its values are nil and only claim
// their size, so a budget may be far larger than this machine's memory.
type trial struct {
	budget  budget
	policy  ember.Policy
	cache   *ember.Cache[string, []byte]
	elapsed atomic.Int64 // the log's time; the cache's background work reads it too
	sweeper *sweeper     // nil if nothing expires
	hits    tally
	refused int64
	refusal error // why the latest write was refused
}

func newTrial(s *settings, b budget, policy ember.Policy) (*trial, error) {
	t := &trial{budget: b, policy: policy}
	options := []ember.Option{
		b.option(),
		ember.WithPolicy(policy),
		ember.WithSeed(s.seed),
		ember.WithClock(func() time.Time { return time.Unix(0, t.elapsed.Load()) }),
		ember.WithTTL(s.ttl),
		ember.WithIdleTimeout(s.idle),
		ember.WithPassiveExpiry(true),
	}
	var err error
	if t.cache, err = ember.New[string, []byte](options...); err != nil {
		return nil, fmt.Errorf("budget %v: %w", b, err)
	}
	if s.expires() {
		t.sweeper = newSweeper(t.cache, s.shorterTimeout())
	}
	return t, nil
}

// replay reads each key and stores it on a miss. The requests' times count from the Unix epoch.
func (t *trial) replay(batch []request) error {
	for _, req := range batch {
		t.elapsed.Store(req.at.UnixNano())
		if _, hit := t.cache.Get(req.key); hit {
			t.hits.add(req)
			continue
		}
		if t.sweeper != nil {
			t.sweeper.beforeWrite(req.key, req.at)
		}
		options := []ember.SetOption{ember.Size(req.size)}
		if req.cost > 0 {
			options = append(options, ember.Cost(req.cost))
		}
		err := t.cache.Set(req.key, nil, options...)
		if errors.Is(err, ember.ErrTooLarge) || errors.Is(err, ember.ErrOutOfMemory) {
			t.refused, t.refusal = t.refused+1, err
		} else if err != nil {
			return err
		}
	}
	return nil
}
