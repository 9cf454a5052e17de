package main

// The cache's expiry cycle runs on the real clock. In a replay it would fall far behind the log's,
// and at moments that differ from run to run. So it is switched off, and a sweeper reclaims expired
// entries by the log's clock. Reads never depend on it: an expired key misses, swept or not.
//
// A sweep visits every tracked key. An entry outlives its last use by the shorter timeout at most,
// so sweeps cost about sweepsPerTimeout visits for each request at worst.

import (
	"slices"
	"time"

	"github.com/ember/ember"
)

// sweepsPerTimeout keeps about 5% of entries dead at worst, where the expiry cycle tolerates 10%.
const sweepsPerTimeout = 20

type sweeper struct {
	cache   *ember.Cache[string, []byte]
	period  time.Duration
	due     time.Time
	keys    []string // the cached keys and some evicted ones; a map's order would not be reproducible
	tracked map[string]bool
}

func newSweeper(cache *ember.Cache[string, []byte], timeout time.Duration) *sweeper {
	return &sweeper{cache: cache, period: timeout / sweepsPerTimeout, tracked: make(map[string]bool)}
}

// beforeWrite sweeps if it is time to, and tracks key. Only a write needs the room.
func (s *sweeper) beforeWrite(key string, now time.Time) {
	if now.After(s.due) || len(s.keys) > 2*s.cache.Len() {
		s.due = now.Add(s.period)
		s.keys = slices.DeleteFunc(s.keys, s.reclaim)
	}
	if !s.tracked[key] {
		s.tracked[key], s.keys = true, append(s.keys, key)
	}
}

func (s *sweeper) reclaim(key string) (gone bool) {
	if _, live := s.cache.Peek(key); live {
		return false
	}
	s.cache.Delete(key)
	delete(s.tracked, key)
	return true
}
