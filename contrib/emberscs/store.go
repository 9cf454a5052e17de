// Package emberscs keeps the sessions of github.com/alexedwards/scs/v2 in an ember cache,
// which bounds their memory and can carry them over a restart.
package emberscs

import (
	"bytes"
	"strings"
	"time"

	"github.com/alexedwards/scs/v2"

	"github.com/ember/ember"
)

// A Store is a session store for scs. It is safe for concurrent use.
type Store struct {
	cache *ember.Cache[string, []byte]
}

var (
	_ scs.Store         = (*Store)(nil)
	_ scs.IterableStore = (*Store)(nil)
)

// New returns a Store that keeps sessions in cache, which should hold nothing else.
// The caller still owns the cache, and closes it. Set timeouts on the scs.SessionManager, not on the cache.
func New(cache *ember.Cache[string, []byte]) *Store { return &Store{cache} }

// Find returns a copy of a session's data, unless the session has expired or been evicted or deleted.
func (s *Store) Find(token string) (data []byte, found bool, err error) {
	data, found = s.cache.Get(token)
	return bytes.Clone(data), found, nil
}

// Commit stores a copy of a session's data until expiry.
// It returns the cache's error, such as [ember.ErrOutOfMemory], if the write is refused.
func (s *Store) Commit(token string, data []byte, expiry time.Time) error {
	// The token is a piece of the Cookie header, and would keep all of it alive outside the budget.
	return s.cache.Set(strings.Clone(token), bytes.Clone(data), ember.ExpireAt(expiry))
}

// Delete ends a session. An unknown token is not an error.
func (s *Store) Delete(token string) error {
	s.cache.Delete(token)
	return nil
}

// All returns a copy of every live session's data, by token.
func (s *Store) All() (map[string][]byte, error) {
	sessions := make(map[string][]byte)
	for token, data := range s.cache.All() {
		sessions[token] = bytes.Clone(data)
	}
	return sessions, nil
}
