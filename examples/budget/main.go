// Budget is a small shop with three caches on one memory budget. It sends itself traffic that moves from browsing
// to searching and back, and shows the room following it. No size function is given.
//
//	go run ./examples/budget
//	go run ./examples/budget -budget 256mb -listen localhost:8080
//
// With -listen it goes on to serve /product?id=1, /search?q=lamp and the operators' page, /debug/ember.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/ember/ember"
)

const (
	reportsPerPhase = 3
	visitors        = 2000
	catalogue       = 500_000 // products, and also queries
)

var phases = []struct {
	name     string
	searches float64 // the share of requests
}{{"browsing", 0.02}, {"searching", 0.98}, {"browsing", 0.02}}

func main() {
	log.SetFlags(0)
	size := flag.String("budget", "32mb", `the memory for all caches, or "auto" for what GOMEMLIMIT or the container leaves`)
	requests := flag.Int("requests", 100_000, "requests for each line of the table")
	listen := flag.String("listen", "", "the `address` to serve on afterwards")
	flag.Parse()
	if err := run(*size, *requests, *listen); err != nil {
		log.Fatal(err)
	}
}

func run(size string, requests int, listen string) error {
	budget, err := newBudget(size)
	if err != nil {
		return err
	}
	s, err := openShop(budget)
	if err != nil {
		return err
	}
	defer s.close()
	if err := simulate(os.Stdout, s, requests); err != nil || listen == "" {
		return err
	}
	fmt.Printf("\nSee http://%s/debug/ember\n", listen)
	server := &http.Server{Addr: listen, Handler: s.handler(), ReadHeaderTimeout: 10 * time.Second}
	return server.ListenAndServe()
}

func newBudget(size string) (*ember.Budget, error) {
	if size == "auto" {
		return ember.NewAutoBudget()
	}
	bytes, err := ember.ParseSize(size)
	if err != nil {
		return nil, err
	}
	return ember.NewBudget(bytes)
}

func simulate(out io.Writer, s *shop, requests int) error {
	if requests < 1 {
		return fmt.Errorf("-requests is %d; it must be positive", requests)
	}
	const row = "%-10v %10v %10v %10v %10v %10v %10v\n"
	fmt.Fprintf(out, "One budget of %s\n\n", mebibytes(s.budget.Size()))
	fmt.Fprintf(out, row, "traffic", "sessions", "products", "searches", "together", "real heap", "hit ratio")

	ctx, heapBefore := context.Background(), liveHeap()
	random := rand.New(rand.NewPCG(1, 1))
	popularity := rand.NewZipf(random, 1.1, 50, catalogue-1)
	for _, phase := range phases {
		for range reportsPerPhase {
			loadsBefore := s.loads()
			for range requests {
				err := s.visit("visitor-" + strconv.Itoa(random.IntN(visitors)))
				if id := popularity.Uint64(); err == nil && random.Float64() < phase.searches {
					_, err = s.searches.GetOrLoad(ctx, "query "+strconv.FormatUint(id, 10), search)
				} else if err == nil {
					_, err = s.products.GetOrLoad(ctx, id, fetchProduct)
				}
				if err != nil {
					return err
				}
			}
			fmt.Fprintf(out, row, phase.name,
				mebibytes(s.sessions.Stats().UsedBytes), mebibytes(s.products.Stats().UsedBytes), mebibytes(s.searches.Stats().UsedBytes),
				mebibytes(s.budget.Used()), mebibytes(liveHeap()-heapBefore),
				fmt.Sprintf("%.1f%%", 100-100*float64(s.loads()-loadsBefore)/float64(requests)))
		}
	}
	fmt.Fprintln(out, "\nThe real heap is the runtime's figure, after a collection.")
	return nil
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
