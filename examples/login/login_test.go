package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A client talks to one run of the service.
type client struct {
	t       *testing.T
	handler http.Handler
	mail    chan string // the one-time tokens
}

func (c client) do(method, path, session string, form url.Values) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, path, strings.NewReader(form.Encode())), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.AddCookie(&http.Cookie{Name: cookieName, Value: session})
	c.handler.ServeHTTP(response, request)
	return response
}

func (c client) token(user string) string {
	require.Equal(c.t, http.StatusOK, c.do("POST", "/token", "", url.Values{"user": {user}}).Code)
	return <-c.mail
}

// redeem returns the new session, or "" if the token is refused.
func (c client) redeem(token string) (session string) {
	for _, cookie := range c.do("POST", "/login", "", url.Values{"token": {token}}).Result().Cookies() {
		session = cookie.Value
	}
	return session
}

func (c client) login(user string) string { return c.redeem(c.token(user)) }

// who returns each session's user, or "" if it has ended.
func (c client) who(sessions ...string) (users []string) {
	users = make([]string, len(sessions))
	for i, session := range sessions {
		if response := c.do("GET", "/me", session, nil); response.Code == http.StatusOK {
			users[i] = strings.TrimSpace(response.Body.String())
		}
	}
	return users
}

func testConfig(stateDir string) config {
	return config{addr: "127.0.0.1:0", stateDir: stateDir, idle: 30 * time.Second, lifetime: time.Minute}
}

// start begins a run with no network. A run that never calls save has crashed.
func start(t *testing.T, stateDir string) (c client, save func() error, snapshot string) {
	mail := make(chan string, 1)
	s, err := newService(testConfig(stateDir), func(_, token string) { mail <- token })
	require.NoError(t, err)
	t.Cleanup(s.close)
	snapshot, err = takeOver(stateDir, s.sessions, log.New(io.Discard, "", 0))
	require.NoError(t, err)
	return client{t, s.handler(), mail}, func() error { return s.sessions.SaveFile(snapshot) }, snapshot
}

func TestTimeoutsHoldAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		c, save, _ := start(t, dir)
		busy, idle := c.login("ada"), c.login("ada")
		time.Sleep(20 * time.Second)
		assert.Equal(t, []string{"ada"}, c.who(busy))

		require.NoError(t, save())
		time.Sleep(5 * time.Second)
		c, _, _ = start(t, dir)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []string{"ada", ""}, c.who(busy, idle))
		time.Sleep(29 * time.Second)
		assert.Equal(t, []string{"ada"}, c.who(busy))
		time.Sleep(time.Second)
		assert.Equal(t, []string{""}, c.who(busy), "use does not extend the lifetime")
	})
}

func TestATokenWorksOnceAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, _ := start(t, t.TempDir())
		token, late := c.token("ada"), c.token("ada")
		var logins atomic.Int32
		var racers sync.WaitGroup
		for range 8 {
			racers.Go(func() {
				if c.redeem(token) != "" {
					logins.Add(1)
				}
			})
		}
		racers.Wait()
		assert.EqualValues(t, 1, logins.Load())
		time.Sleep(tokenLifetime)
		assert.Empty(t, c.redeem(late))
	})
}

func TestLogoutEverywhereReachesRestoredSessionsAndUnusedTokens(t *testing.T) {
	dir := t.TempDir()
	c, save, _ := start(t, dir)
	phone, other := c.login("ada"), c.login("bo")
	require.NoError(t, save())

	c, _, _ = start(t, dir)
	laptop, unused := c.login("ada"), c.token("ada")
	assert.Equal(t, "sessions ended: 2\n", c.do("POST", "/logout-everywhere", laptop, nil).Body.String())
	assert.Equal(t, []string{"", "", "bo"}, c.who(phone, laptop, other))
	assert.Empty(t, c.redeem(unused))
}

func TestALoginDoesNotOutliveASimultaneousLogoutEverywhere(t *testing.T) {
	mail := make(chan string, 1)
	s, err := newService(testConfig(""), func(_, token string) { mail <- token })
	require.NoError(t, err)
	defer s.close()
	c := client{t, s.handler(), mail}

	// A sizer runs just before its session is stored, which is where a logout could slip past a login.
	var beforeStoring func()
	s.sessions.Close()
	s.sessions, err = ember.New[digest, grant](ember.WithMaxMemory(1<<20), ember.WithSizer(func(digest, grant) int64 {
		if beforeStoring != nil {
			beforeStoring()
		}
		return 0
	}))
	require.NoError(t, err)

	laptop, token := c.login("ada"), c.token("ada")
	beforeStoring = func() { c.do("POST", "/logout-everywhere", laptop, nil) }
	assert.Equal(t, []string{"", ""}, c.who(c.redeem(token), laptop))
	assert.Zero(t, s.sessions.Len())
}

func TestACrashRevivesNothing(t *testing.T) {
	dir := t.TempDir()
	c, save, _ := start(t, dir)
	session := c.login("ada")
	require.NoError(t, save())

	c, _, _ = start(t, dir)
	require.Equal(t, http.StatusOK, c.do("POST", "/logout", session, nil).Code)

	c, _, _ = start(t, dir)
	assert.Equal(t, []string{""}, c.who(session))
}

func TestALateSaveRevivesNothing(t *testing.T) {
	dir := t.TempDir()
	c, lateSave, _ := start(t, dir)
	session := c.login("ada")

	c, _, _ = start(t, dir)
	c.do("POST", "/logout-everywhere", c.login("ada"), nil)
	require.Error(t, lateSave())

	c, _, _ = start(t, dir)
	assert.Equal(t, []string{""}, c.who(session))
}

func TestASnapshotHoldsNoSecretAndMayBeDamaged(t *testing.T) {
	dir := t.TempDir()
	c, save, snapshot := start(t, dir)
	session := c.login("ada")
	require.NoError(t, save())
	data, err := os.ReadFile(snapshot)
	require.NoError(t, err)
	assert.NotContains(t, string(data), session)

	require.NoError(t, os.Truncate(snapshot, 10))
	c, _, _ = start(t, dir)
	assert.Equal(t, []string{"", "bo"}, c.who(session, c.login("bo")))
}

func TestUserNames(t *testing.T) {
	c, _, _ := start(t, t.TempDir())
	for _, user := range []string{"", strings.Repeat("a", maxUserBytes+1)} {
		assert.Equal(t, http.StatusBadRequest, c.do("POST", "/token", "", url.Values{"user": {user}}).Code)
	}
	response := c.do("GET", "/me", c.login("<html>"), nil)
	assert.Equal(t, "text/plain; charset=utf-8", response.Header().Get("Content-Type"))
}

// lastWords receives the last word of each line logged.
type lastWords chan string

func (words lastWords) Write(line []byte) (int, error) {
	fields := strings.Fields(string(line))
	words <- fields[len(fields)-1]
	return len(line), nil
}

func TestWarmRestartOverHTTP(t *testing.T) {
	dir := t.TempDir()
	serve := func(visit func(client)) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		logged, done := make(lastWords, 4), make(chan error, 1)
		go func() { done <- run(ctx, testConfig(dir), log.New(logged, "", 0)) }()
		select {
		case err := <-done:
			require.FailNow(t, "the service did not start", err)
		case address := <-logged:
			target, err := url.Parse(address)
			require.NoError(t, err)
			visit(client{t, httputil.NewSingleHostReverseProxy(target), logged})
		}
		stop()
		require.NoError(t, <-done)
	}

	var kept, ended string
	serve(func(c client) {
		kept, ended = c.login("ada"), c.login("ada")
		c.do("POST", "/logout", ended, nil)
	})
	serve(func(c client) { assert.Equal(t, []string{"ada", ""}, c.who(kept, ended)) })
}
