package emberscs_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// plainAndHashed runs test without and with HashTokenInStore.
func plainAndHashed(t *testing.T, test func(*testing.T, site), options ...ember.Option) {
	for name, hashed := range map[string]bool{"plain": false, "hashed": true} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, options...)
			s.sessions.HashTokenInStore = hashed
			test(t, s)
		})
	}
}

func (s site) login(user string) (token string) {
	_, token = s.serve("", func(ctx context.Context) { s.sessions.Put(ctx, "user", user) })
	return token
}

func (s site) who(token string) (user string) {
	s.serve(token, func(ctx context.Context) { user = s.sessions.GetString(ctx, "user") })
	return user
}

func (s site) logout(t *testing.T, token string) {
	s.serve(token, func(ctx context.Context) { assert.NoError(t, s.sessions.Destroy(ctx)) })
}

// revoke is the manual's recipe for logging a user out everywhere.
func (s site) revoke(t *testing.T, user string) {
	assert.NoError(t, s.sessions.Iterate(t.Context(), func(ctx context.Context) error {
		if s.sessions.GetString(ctx, "user") != user {
			return nil
		}
		return s.sessions.Destroy(ctx)
	}))
}

func TestAnOverlappingRequestRevivesNothing(t *testing.T) {
	for name, end := range map[string]func(*testing.T, site, string){
		"Destroy": func(t *testing.T, s site, token string) { s.logout(t, token) },
		"Iterate": func(t *testing.T, s site, _ string) { s.revoke(t, "ada") },
		"RenewToken": func(t *testing.T, s site, token string) {
			s.serve(token, func(ctx context.Context) { assert.NoError(t, s.sessions.RenewToken(ctx)) })
		},
		"MergeSession": func(t *testing.T, s site, token string) {
			s.serve("", func(ctx context.Context) { assert.NoError(t, s.sessions.MergeSession(ctx, token)) })
		},
		"Destroy, then a flood": func(t *testing.T, s site, token string) {
			s.logout(t, token)
			for range 100 {
				s.login("stranger")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			plainAndHashed(t, func(t *testing.T, s site) {
				token := s.login("ada")
				var stored int
				body, _ := s.serve(token, func(context.Context) {
					end(t, s, token)
					stored = s.cache.Len()
				})
				assert.Empty(t, body, "the overlapping request does not fail")
				assert.Empty(t, s.who(token))
				assert.Equal(t, stored, s.cache.Len())
			}, ember.WithMaxEntries(10))
		})
	}
}

// serveUntil serves a request whose context, like a server's, ends when the client leaves or the handler returns.
func (s site) serveUntil(token string, action func(ctx context.Context, leave func())) (body string) {
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), httptest.NewRecorder()
	request.AddCookie(&http.Cookie{Name: "session", Value: token})
	s.sessions.LoadAndSave(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { action(r.Context(), leave) })).ServeHTTP(response, request)
	return response.Body.String()
}

func TestALogoutOutlastsAFloodOfOthers(t *testing.T) {
	for name, clientLeaves := range map[string]bool{"the client stays": false, "the client leaves": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t)
				s.sessions.HashTokenInStore = true
				token := s.login("ada")
				s.serveUntil(token, func(_ context.Context, leave func()) {
					s.revoke(t, "ada")
					if clientLeaves {
						leave()
						synctest.Wait()
					}
					for i := range 100_001 {
						require.NoError(t, s.sessions.Store.Delete(strconv.Itoa(i)))
					}
				})
				assert.Zero(t, s.cache.Len())
				assert.Empty(t, s.who(token))
			})
		})
	}
}

func TestARequestWhoseClientLeftUpdatesItsSessionButStartsNone(t *testing.T) {
	s := newSite(t)
	rename := func(ctx context.Context, leave func()) {
		leave()
		s.sessions.Put(ctx, "user", "countess")
	}
	token := s.login("ada")
	assert.Empty(t, s.serveUntil(token, rename))
	assert.Equal(t, "countess", s.who(token))

	assert.Equal(t, context.Canceled.Error(), s.serveUntil("", rename))
	assert.Equal(t, 1, s.cache.Len())

	s.serveUntil(token, func(ctx context.Context, leave func()) {
		leave()
		assert.NoError(t, s.sessions.Destroy(ctx))
	})
	assert.Zero(t, s.cache.Len())
}

func TestALogoutInTheMiddleOfACommit(t *testing.T) {
	var duringWrite func()
	s := newSite(t, ember.WithMaxMemory(1<<20), ember.WithSizer(func(_ string, data []byte) int64 {
		if interrupt := duringWrite; interrupt != nil {
			duringWrite = nil
			interrupt()
		}
		return int64(len(data))
	}))
	token := s.login("ada")
	duringWrite = func() { s.logout(t, token) }
	assert.Equal(t, "ada", s.who(token))
	assert.Zero(t, s.cache.Len(), "a snapshot would not have the session either")
	assert.Empty(t, s.who(token))
}

func TestALogoutHoldsAmongBusyRequests(t *testing.T) {
	plainAndHashed(t, func(t *testing.T, s site) {
		for range 30 {
			token := s.login("ada")
			var requests sync.WaitGroup
			for range 3 {
				requests.Go(func() { s.who(token) })
			}
			requests.Go(func() { s.revoke(t, "nobody") })
			s.revoke(t, "ada")
			assert.Empty(t, s.who(token))
			requests.Wait()
			assert.Zero(t, s.cache.Len())
		}
	})
}

func TestALogoutFreesItsRoom(t *testing.T) {
	s := newSite(t, ember.WithMaxEntries(1), ember.WithPolicy(ember.NoEviction))
	s.logout(t, s.login("ada"))
	assert.Equal(t, "bo", s.who(s.login("bo")))
}

func TestIterateRevokesOneUsersSessions(t *testing.T) {
	plainAndHashed(t, func(t *testing.T, s site) {
		phone, laptop, other := s.login("ada"), s.login("ada"), s.login("bo")
		s.revoke(t, "ada")
		assert.Equal(t, []string{"", "", "bo"}, []string{s.who(phone), s.who(laptop), s.who(other)})
		assert.Equal(t, 1, s.cache.Len())
	})
}

func TestIterateUpdatesASessionInPlace(t *testing.T) {
	plainAndHashed(t, func(t *testing.T, s site) {
		token := s.login("ada")
		require.NoError(t, s.sessions.Iterate(t.Context(), func(ctx context.Context) error {
			s.sessions.Put(ctx, "user", "countess")
			_, _, err := s.sessions.Commit(ctx)
			return err
		}))
		assert.Equal(t, "countess", s.who(token))
		assert.Equal(t, 1, s.cache.Len())
	})
}

func TestIterateCannotCommitWhatAnotherIterateDestroyed(t *testing.T) {
	plainAndHashed(t, func(t *testing.T, s site) {
		s.login("ada")
		require.NoError(t, s.sessions.Iterate(t.Context(), func(ctx context.Context) error {
			s.revoke(t, "ada")
			s.revoke(t, "nobody") // a listing without the session
			_, _, err := s.sessions.Commit(ctx)
			return err
		}))
		assert.Zero(t, s.cache.Len())
	})
}

func TestAStoredHashIsNoCookie(t *testing.T) {
	s := newSite(t)
	s.sessions.HashTokenInStore = true
	token := s.login("ada")
	s.revoke(t, "nobody")
	stored, _ := s.cache.Scan(0, 1000)
	require.Len(t, stored, 1)
	assert.Empty(t, s.who(stored[0]))
	s.logout(t, stored[0])
	assert.Equal(t, "ada", s.who(token))
}
