package main

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ember/ember"
)

const (
	cookieName    = "session"
	tokenLifetime = 5 * time.Minute
	maxUserBytes  = 254
	maxBodyBytes  = 4 << 10
)

// A digest stands for a secret as a key, so that a snapshot holds nothing that would log anyone in.
type digest [sha256.Size]byte

func digestOf(secret string) digest { return sha256.Sum256([]byte(secret)) }

// A grant is what a session or a one-time token proves.
type grant struct{ User string }

type service struct {
	sessions *ember.Cache[digest, grant]
	tokens   *ember.Cache[digest, grant] // apart, so that a flood of requests for tokens evicts no session
	deliver  func(user, token string)
}

func newService(cfg config, deliver func(user, token string)) (*service, error) {
	// The floors keep the guard under GOMEMLIMIT from logging anyone out.
	sessions, err := ember.New[digest, grant](ember.WithMaxMemory(64<<20), ember.WithMinMemory(64<<20),
		ember.WithTTL(cfg.lifetime), ember.WithIdleTimeout(cfg.idle))
	if err != nil {
		return nil, err
	}
	tokens, err := ember.New[digest, grant](ember.WithMaxMemory(8<<20), ember.WithMinMemory(8<<20), ember.WithTTL(tokenLifetime))
	if err != nil {
		sessions.Close()
		return nil, err
	}
	return &service{sessions, tokens, deliver}, nil
}

func (s *service) close() {
	s.sessions.Close()
	s.tokens.Close()
}

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /token", s.sendToken)
	mux.HandleFunc("POST /login", s.login)
	mux.HandleFunc("GET /me", s.withSession(func(w http.ResponseWriter, _ digest, g grant) { reply(w, g.User) }))
	mux.HandleFunc("POST /logout", s.withSession(s.logout))
	mux.HandleFunc("POST /logout-everywhere", s.withSession(s.logoutEverywhere))
	return http.MaxBytesHandler(http.NewCrossOriginProtection().Handler(mux), maxBodyBytes)
}

// issue stores g under a new secret. The tag lets logoutEverywhere find it.
func issue(cache *ember.Cache[digest, grant], g grant) (secret string, err error) {
	secret = rand.Text()
	return secret, cache.Set(digestOf(secret), g, ember.Tags(g.User))
}

func (s *service) sendToken(w http.ResponseWriter, r *http.Request) {
	user := strings.Clone(r.PostFormValue("user")) // a substring would keep the whole form alive
	if user == "" || len(user) > maxUserBytes {
		http.Error(w, fmt.Sprintf("post a user of 1 to %d bytes", maxUserBytes), http.StatusBadRequest)
		return
	}
	token, err := issue(s.tokens, grant{user})
	if err != nil {
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	s.deliver(user, token)
	reply(w, "token sent")
}

// login stores the session before it takes the token, and logoutEverywhere deletes tokens before
// sessions. So a simultaneous logout either finds the token, and the login fails, or finds the session.
func (s *service) login(w http.ResponseWriter, r *http.Request) {
	const refusal = "the token is wrong, used or expired"
	token := digestOf(r.PostFormValue("token"))
	g, ok := s.tokens.Peek(token)
	if !ok {
		http.Error(w, refusal, http.StatusUnauthorized)
		return
	}
	id, err := issue(s.sessions, g)
	if err != nil {
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	if _, ok := s.tokens.Take(token); !ok { // of several racing requests, one gets it
		s.sessions.Delete(digestOf(id))
		http.Error(w, refusal, http.StatusUnauthorized)
		return
	}
	setCookie(w, id, 0)
	reply(w, "logged in")
}

func (s *service) withSession(next func(http.ResponseWriter, digest, grant)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if cookie, err := r.Cookie(cookieName); err == nil {
			id := digestOf(cookie.Value)
			if g, ok := s.sessions.Get(id); ok { // Get restarts the idle timeout
				next(w, id, g)
				return
			}
		}
		http.Error(w, "log in first", http.StatusUnauthorized)
	}
}

func (s *service) logout(w http.ResponseWriter, id digest, _ grant) {
	s.sessions.Delete(id)
	setCookie(w, "", -1)
	reply(w, "logged out")
}

func (s *service) logoutEverywhere(w http.ResponseWriter, _ digest, g grant) {
	s.tokens.DeleteTag(g.User) // first, or a token could become a session after the next line
	ended := s.sessions.DeleteTag(g.User)
	setCookie(w, "", -1)
	reply(w, fmt.Sprint("sessions ended: ", ended))
}

func setCookie(w http.ResponseWriter, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, MaxAge: maxAge, Path: "/",
		Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

func reply(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8") // a user's name must not be sniffed as HTML
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	fmt.Fprintln(w, text)
}
