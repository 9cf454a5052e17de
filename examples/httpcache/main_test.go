package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// A direct transport calls a handler with no socket between, which would keep a fake clock from moving.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	response := httptest.NewRecorder()
	d.ServeHTTP(response, request)
	return response.Result(), nil
}

func TestCallersAreServedThroughout(t *testing.T) {
	var phases []*phase
	synctest.Test(t, func(t *testing.T) {
		o := new(origin)
		var err error
		phases, err = run(o, &http.Client{Transport: direct{o}}, "http://origin.test")
		require.NoError(t, err)
	})
	var out strings.Builder
	require.NoError(t, report(&out, phases))
	t.Log("\n" + out.String())
	assert.Equal(t, 1+len(phases), strings.Count(out.String(), "\n"))

	for _, p := range phases {
		assert.Zero(t, p.errors.Load(), p.name)
	}
	healthy, failing, recovering, recovered := phases[0], phases[2], phases[3], phases[4]
	assert.EqualValues(t, sitePages, healthy.full.Load(), "each page is sent once, and then revalidated")
	assert.Positive(t, healthy.notModified.Load())
	assert.Positive(t, failing.fallbacks.Load())
	assert.LessOrEqual(t, failing.refused.Load(), int64(6*sitePages), "the retry delay doubles")
	assert.EqualValues(t, sitePages, recovering.full.Load()+recovered.full.Load())
	assert.Positive(t, recovered.current.Load())
}

func TestBadResponsesAreErrors(t *testing.T) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/huge":
			_, _ = w.Write(make([]byte, maxBodyBytes+1))
		case "/unasked":
			w.WriteHeader(http.StatusNotModified)
		default:
			http.NotFound(w, r)
		}
	}))
	defer origin.Close()
	cache, err := newPageCache(origin.Client(), time.Minute)
	require.NoError(t, err)
	defer cache.pages.Close()

	_, _, err = cache.get(t.Context(), origin.URL+"/huge")
	assert.ErrorContains(t, err, "too large")
	_, _, err = cache.get(t.Context(), origin.URL+"/unasked")
	assert.ErrorContains(t, err, "304")
	_, _, err = cache.get(t.Context(), origin.URL+"/missing")
	assert.ErrorIs(t, err, ember.ErrNotFound)
}
