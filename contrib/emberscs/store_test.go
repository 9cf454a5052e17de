package emberscs_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alexedwards/scs/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/emberscs"
)

// A site counts each session's visits.
type site struct {
	cache    *ember.Cache[string, []byte]
	sessions *scs.SessionManager
}

func newSite(t *testing.T, options ...ember.Option) site {
	cache, err := ember.New[string, []byte](options...)
	require.NoError(t, err)
	t.Cleanup(func() { cache.Close() })
	// Not scs.New, whose default store starts a goroutine that would outlive a synctest bubble.
	sessions := &scs.SessionManager{
		Store: emberscs.New(cache), Codec: scs.GobCodec{}, Cookie: scs.SessionCookie{Name: "session"},
		Lifetime: time.Minute, IdleTimeout: 25 * time.Second,
		ErrorFunc: func(w http.ResponseWriter, _ *http.Request, err error) { fmt.Fprint(w, err) },
	}
	return site{cache, sessions}
}

// serve runs action in the token's session, and returns the response and the token for next time.
func (s site) serve(token string, action func(context.Context)) (body, next string) {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	request.AddCookie(&http.Cookie{Name: "session", Value: token})
	s.sessions.LoadAndSave(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { action(r.Context()) })).ServeHTTP(response, request)
	for _, cookie := range response.Result().Cookies() {
		token = cookie.Value
	}
	return response.Body.String(), token
}

func (s site) visit(token string) (visits int, next string) {
	_, next = s.serve(token, func(ctx context.Context) {
		visits = s.sessions.GetInt(ctx, "visits") + 1
		s.sessions.Put(ctx, "visits", visits)
	})
	return visits, next
}

func TestTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		var got []int
		var visits int
		var token string
		for _, seconds := range []time.Duration{0, 24, 24, 12, 1, 25} {
			time.Sleep(seconds * time.Second)
			visits, token = s.visit(token)
			got = append(got, visits)
		}
		assert.Equal(t, []int{1, 2, 3, 1, 2, 1}, got, "the lifetime ends the first session, and idleness the second")
	})
}

func TestDestroyAndRenewEndTheOldToken(t *testing.T) {
	s := newSite(t)
	for _, end := range []func(context.Context) error{s.sessions.Destroy, s.sessions.RenewToken} {
		_, token := s.visit("")
		s.serve(token, func(ctx context.Context) { assert.NoError(t, end(ctx)) })
		visits, _ := s.visit(token)
		assert.Equal(t, 1, visits)
	}
}

func TestIterate(t *testing.T) {
	s := newSite(t)
	_, first := s.visit("")
	_, second := s.visit("")
	s.visit(second)
	visits := map[string]int{}
	require.NoError(t, s.sessions.Iterate(t.Context(), func(ctx context.Context) error {
		visits[s.sessions.Token(ctx)] = s.sessions.GetInt(ctx, "visits")
		return nil
	}))
	assert.Equal(t, map[string]int{first: 1, second: 2}, visits)
}

func TestARefusedWriteReachesTheErrorFunc(t *testing.T) {
	s := newSite(t, ember.WithMaxEntries(1), ember.WithPolicy(ember.NoEviction))
	_, token := s.visit("")
	body, _ := s.serve("", func(ctx context.Context) { s.sessions.Put(ctx, "visits", 1) })
	assert.Contains(t, body, ember.ErrOutOfMemory.Error())
	visits, _ := s.visit(token)
	assert.Equal(t, 2, visits)
}

func TestStoreContract(t *testing.T) {
	store := emberscs.New(newSite(t).cache)
	all, err := store.All()
	require.NoError(t, err)
	assert.Equal(t, map[string][]byte{}, all)
	require.NoError(t, store.Delete("unknown"))

	for _, past := range []time.Time{time.Now().Add(-time.Second), {}} {
		data := []byte("data")
		require.NoError(t, store.Commit("token", data, time.Now().Add(time.Hour)))
		clear(data)
		for range 2 {
			data, _, err = store.Find("token")
			require.NoError(t, err)
			assert.Equal(t, "data", string(data), "the store shares no memory with its caller")
			clear(data)
		}

		require.NoError(t, store.Commit("token", data, past))
		_, found, err := store.Find("token")
		require.NoError(t, err)
		assert.False(t, found)
	}
}
