// Package emberscs keeps the sessions of github.com/alexedwards/scs/v2 in an ember cache,
// which bounds their memory and can carry them over a restart.
package emberscs

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/alexedwards/scs/v2"

	"github.com/ember/ember"
)

// A Store is a session store for scs. It is safe for concurrent use.
//
// A session that was deleted stays deleted, even if a request that had loaded it commits it afterwards.
// The Store remembers deletions for that, so use one Store for each cache.
type Store struct {
	cache   *ember.Cache[string, []byte]
	deleted deletedTokens
	listed  listedTokens
}

var (
	_ scs.CtxStore      = (*Store)(nil)
	_ scs.IterableStore = (*Store)(nil)
)

// New returns a Store that keeps sessions in cache, which should hold nothing else.
// The caller still owns the cache, and closes it. Set timeouts on the scs.SessionManager, not on the cache.
func New(cache *ember.Cache[string, []byte]) *Store { return &Store{cache: cache} }

// Find returns a copy of a session's data, unless the session has expired or been evicted or deleted.
func (s *Store) Find(token string) (data []byte, found bool, err error) {
	// The token is not resolved as in Commit and Delete: a stored hash must not work as a cookie.
	data, found = s.cache.Get(token)
	if !found || s.deleted.contains(token) {
		return nil, false, nil
	}
	return bytes.Clone(data), true, nil
}

// FindCtx is [Store.Find] for a request. scs calls it in place of Find.
// If the session is deleted, the Store remembers that for as long as ctx lasts.
func (s *Store) FindCtx(ctx context.Context, token string) (data []byte, found bool, err error) {
	s.deleted.pin(ctx, token) // first, so that it misses no deletion of what Find returns
	return s.Find(token)
}

// Commit stores a copy of a session's data until expiry.
// It returns the cache's error, such as [ember.ErrOutOfMemory], if the write is refused.
//
// For a deleted session it stores nothing and returns nil, as if the commit had come just before the deletion.
func (s *Store) Commit(token string, data []byte, expiry time.Time) error {
	return s.CommitCtx(context.Background(), token, data, expiry)
}

// CommitCtx is [Store.Commit] for a request. scs calls it in place of Commit.
// Once ctx has ended, it only updates a stored session, and for any other returns the error of ctx.
func (s *Store) CommitCtx(ctx context.Context, token string, data []byte, expiry time.Time) error {
	token = s.listed.resolve(token)
	if expiry.IsZero() || s.deleted.contains(token) { // to scs, the zero time is a time in the past
		s.cache.Delete(token)
		return nil
	}
	// The token is a piece of the Cookie header, and would keep all of it alive outside the budget.
	err := s.write(ctx, strings.Clone(token), bytes.Clone(data), ember.ExpireAt(expiry))
	// A Delete may have run since the first check. Find and All hide the entry until it is removed here.
	if s.deleted.contains(token) {
		s.cache.Delete(token)
	}
	return err
}

func (s *Store) write(ctx context.Context, token string, data []byte, expiry ember.SetOption) error {
	if ctx.Err() == nil {
		return s.cache.Set(token, data, expiry)
	}
	// The request's pin is gone, so a missing session may be one whose deletion has been forgotten.
	if replaced, err := s.cache.Replace(token, data, expiry); replaced || err != nil {
		return err
	}
	return ctx.Err()
}

// Delete ends a session for good. An unknown token is not an error.
func (s *Store) Delete(token string) error {
	token = s.listed.resolve(token)
	s.deleted.add(token) // first, so that a Commit which writes after the next line sees it
	s.cache.Delete(token)
	return nil
}

// DeleteCtx is [Store.Delete]. It works even if ctx has ended.
func (s *Store) DeleteCtx(_ context.Context, token string) error { return s.Delete(token) }

// All returns a copy of every live session's data, by token.
func (s *Store) All() (map[string][]byte, error) {
	return s.listed.record(func() map[string][]byte {
		sessions := make(map[string][]byte)
		for token, data := range s.cache.All() {
			if !s.deleted.contains(token) {
				sessions[token] = bytes.Clone(data)
			}
		}
		return sessions
	}), nil
}
