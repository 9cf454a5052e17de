// Package emberdebug serves a page for operators: each cache's share of memory, its hit ratio and forecast, and its largest and
// hottest entries.
//
//	mux.Handle("/debug/ember", emberdebug.Handler(emberdebug.Cache(users), emberdebug.CacheWithKeys(pages)))
//
// The page changes nothing, has no script, and never shows a value. Like net/http/pprof it has no access control of
// its own, so serve it on a port that only operators can reach.
package emberdebug

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"sync"

	"github.com/ember/ember"
)

// A Source is a cache on the page.
type Source struct {
	stats func() ember.Stats
	// scan is [ember.Cache.Scan] that describes the entries.
	scan func(cursor uint64, count int) (entries []sample, next uint64)
}

// A sample is an entry with a way to print its key, which is nil if keys are not shown.
type sample struct {
	ember.Info
	key func() string
}

// Cache puts c on the page, under the name from [ember.WithName]. Its keys are not shown, since they may be secrets.
func Cache[K comparable, V any](c *ember.Cache[K, V]) Source { return source(c, false) }

// CacheWithKeys is [Cache] that shows the keys of the entries that it lists.
func CacheWithKeys[K comparable, V any](c *ember.Cache[K, V]) Source { return source(c, true) }

func source[K comparable, V any](c *ember.Cache[K, V], showKeys bool) Source {
	return Source{stats: c.Stats, scan: func(cursor uint64, count int) (entries []sample, next uint64) {
		keys, next := c.Scan(cursor, count)
		for _, key := range keys {
			info, ok := c.Inspect(key)
			if !ok {
				continue
			}
			s := sample{Info: info}
			if showKeys {
				s.key = func() string { return printKey(key) }
			}
			entries = append(entries, s)
		}
		return entries, next
	}}
}

//go:embed page.html
var pageText string

var pageTemplate = sync.OnceValue(func() *template.Template {
	functions := template.FuncMap{"bytes": printBytes, "percent": printPercent, "duration": printDuration}
	return template.Must(template.New("page").Funcs(functions).Parse(pageText))
})

// Handler returns the page for those caches. A request examines up to 100,000 entries of each, and requests take turns.
func Handler(caches ...Source) http.Handler {
	turn := make(chan struct{}, 1)
	render := func(r *http.Request, out *bytes.Buffer) error {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
			return pageTemplate().Execute(out, survey(caches))
		case <-r.Context().Done():
			return r.Context().Err()
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
			return
		}
		var out bytes.Buffer
		if err := render(r, &out); err != nil {
			http.Error(w, fmt.Sprint("emberdebug: ", err), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		_, _ = out.WriteTo(w) // it fails only if the client has gone
	})
}
