// Httpcache caches HTTP responses from an origin on the loopback interface that turns slow, fails and
// recovers, and prints what the callers and the origin saw. cache.go has the part to copy.
//
//	go run ./examples/httpcache
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
)

const (
	sitePages = 8
	callers   = 50
	fresh     = 200 * time.Millisecond
	patience  = 50 * time.Millisecond // the deadline of a caller's request
	phaseTime = 1200 * time.Millisecond
)

// A phase is how the origin behaves for a while, and what was seen meanwhile.
type phase struct {
	name    string
	delay   time.Duration
	down    bool
	version int // of every page

	current, outdated, fallbacks, errors atomic.Int64 // what callers got
	full, notModified, refused           atomic.Int64 // what the origin answered
}

func body(path string, version int) string { return fmt.Sprintf("%s, version %d", path, version) }

func (p *phase) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	etag := fmt.Sprintf(`"%d"`, p.version)
	switch {
	case p.down:
		p.refused.Add(1)
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	case r.Header.Get("If-None-Match") == etag:
		p.notModified.Add(1)
	default:
		p.full.Add(1)
	}
	time.Sleep(p.delay)
	w.Header().Set("ETag", etag)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(body(r.URL.Path, p.version)))
}

// call asks for each page in turn until the phase ends.
func (p *phase) call(cache *pageCache, url string, first int) {
	for i, start := first, time.Now(); time.Since(start) < phaseTime; i++ {
		path := fmt.Sprintf("/page/%d", i%sitePages)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		page, fallback, err := cache.get(ctx, url+path)
		cancel()
		switch {
		case err != nil:
			p.errors.Add(1)
		case fallback:
			p.fallbacks.Add(1)
		case string(page.body) == body(path, p.version):
			p.current.Add(1)
		default:
			p.outdated.Add(1)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// An origin behaves as its present phase says.
type origin struct{ phase atomic.Pointer[phase] }

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) { o.phase.Load().ServeHTTP(w, r) }

// run takes o, which client reaches at url, through the phases.
func run(o *origin, client *http.Client, url string) ([]*phase, error) {
	phases := []*phase{
		{name: "healthy", version: 1},
		{name: "slow", version: 1, delay: 400 * time.Millisecond},
		{name: "failing", version: 1, down: true},
		{name: "recovering", version: 2},
		{name: "recovered", version: 2},
	}
	o.phase.Store(phases[0])
	cache, err := newPageCache(client, fresh)
	if err != nil {
		return nil, err
	}
	defer cache.pages.Close()

	for i := range sitePages {
		if _, _, err := cache.get(context.Background(), fmt.Sprintf("%s/page/%d", url, i)); err != nil {
			return nil, err
		}
	}
	for _, p := range phases {
		o.phase.Store(p)
		var wg sync.WaitGroup
		for caller := range callers {
			wg.Go(func() { p.call(cache, url, caller) })
		}
		wg.Wait()
	}
	return phases, nil
}

func report(out io.Writer, phases []*phase) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "the origin is\tcallers got: current\toutdated\tfallback\terror\tthe origin sent: 200\t304\t503\t")
	for _, p := range phases {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t\n", p.name,
			p.current.Load(), p.outdated.Load(), p.fallbacks.Load(), p.errors.Load(), p.full.Load(), p.notModified.Load(), p.refused.Load())
	}
	return w.Flush()
}

func main() {
	o := new(origin)
	server := httptest.NewServer(o)
	phases, err := run(o, server.Client(), server.URL)
	server.Close()
	if err == nil {
		err = report(os.Stdout, phases)
	}
	if err != nil {
		log.Fatal(err)
	}
}
