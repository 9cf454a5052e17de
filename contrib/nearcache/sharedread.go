package nearcache

// A read that may make a local copy is registered from before it is sent until its copy is stored. Other callers join
// it. A change of its key ends the registration and then deletes the key from ember, and the copy is stored by one of
// ember's loads, whose loader checks the registration. So either the check fails, or the deletion comes after the load
// began and undoes it. A read's tags are known only from its reply, so deleted tags go in a log that the check consults.
//
// No lock is held while ember, a codec or a sizer runs.

import (
	"slices"
	"sync"
	"sync/atomic"
)

type sharedReads[K comparable, V any] struct {
	mu     sync.Mutex // guards the rest
	byKey  map[K]*sharedRead[V]
	latest *tagDeletion
}

type sharedRead[V any] struct {
	grant *grant
	since *tagDeletion
	done  <-chan struct{}

	answer[V] // set before done is closed; zero if its caller gave up
}

// A tagDeletion is a place in the log. The collector drops the places that no read can reach.
type tagDeletion struct {
	tag  string
	next atomic.Pointer[tagDeletion]
}

// anyAfter reports whether one of the tags was deleted after d.
func (d *tagDeletion) anyAfter(tags []string) bool {
	for d = d.next.Load(); d != nil && len(tags) > 0; d = d.next.Load() {
		if slices.Contains(tags, d.tag) {
			return true
		}
	}
	return false
}

// join returns key's read under g, or registers one that will end when done is closed.
// A read under an earlier grant may have missed announcements, so it answers for no later caller.
func (s *sharedReads[K, V]) join(key K, g *grant, done <-chan struct{}) (r *sharedRead[V], started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.byKey[key]; r != nil && r.grant == g {
		return r, false
	}
	if s.byKey == nil {
		s.byKey = map[K]*sharedRead[V]{}
	}
	r = &sharedRead[V]{grant: g, since: s.latest, done: done}
	s.byKey[key] = r
	return r, true
}

// isCurrent reports whether no change has overtaken r.
func (s *sharedReads[K, V]) isCurrent(key K, r *sharedRead[V]) bool {
	s.mu.Lock()
	registered := s.byKey[key] == r
	s.mu.Unlock()
	return registered && !r.since.anyAfter(r.tags)
}

// end ends the registration of r, or with a nil r of whichever read key has.
func (s *sharedReads[K, V]) end(key K, r *sharedRead[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r == nil || s.byKey[key] == r {
		delete(s.byKey, key)
	}
	if len(s.byKey) == 0 {
		s.byKey = nil // a map keeps the room that its largest batch took
	}
}

func (s *sharedReads[K, V]) logDeletion(tag string) {
	deletion := &tagDeletion{tag: tag}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest.next.Store(deletion)
	s.latest = deletion
}
