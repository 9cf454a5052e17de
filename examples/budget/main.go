// Budget pushes far more data through a cache than it may hold, and shows that the memory which ember
// accounts for is the memory which the Go runtime finds in use. No size function is given.
//
//	go run ./examples/budget
//	go run ./examples/budget -budget 256mb -policy allkeys-lru
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/ember/ember"
)

const (
	sitePages = 1_000_000
	reports   = 8
)

// A page is a value of the usual kind: a pointer to strings, slices and a time.
type page struct {
	Title   string
	Links   []string
	Body    []byte
	Fetched time.Time
}

// fetch stands for the slow source. Bodies are from 200 bytes to 8 KiB.
func fetch(id uint64) *page {
	name := strconv.FormatUint(id, 10)
	return &page{
		Title:   "Page " + name,
		Links:   []string{"/edit/" + name, "/history/" + name},
		Body:    make([]byte, 200+id*2654435761%8000),
		Fetched: time.Now(),
	}
}

func main() {
	log.SetFlags(0)
	budget := flag.String("budget", "64mb", "the cache's memory limit")
	requests := flag.Int("requests", 2_000_000, "how many pages to ask for")
	policy := ember.Adaptive
	flag.TextVar(&policy, "policy", policy, "the eviction policy")
	flag.Parse()

	limit, err := ember.ParseSize(*budget)
	if err != nil {
		log.Fatal(err)
	}
	if err := run(os.Stdout, limit, policy, *requests); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, limit int64, policy ember.Policy, requests int) error {
	if requests < reports {
		return fmt.Errorf("-requests must be at least %d", reports)
	}
	heapBefore := liveHeap()
	cache, err := ember.New[string, *page](ember.WithMaxMemory(limit), ember.WithPolicy(policy), ember.WithStats())
	if err != nil {
		return err
	}
	defer cache.Close()

	fmt.Fprintf(out, "Budget %s, policy %v\n\n", mebibytes(limit), policy)
	const row = "%9v %12v %10v %9v %10v %11v %11v\n"
	fmt.Fprintf(out, row, "requests", "fetched", "hit ratio", "entries", "evictions", "accounted", "real heap")

	popularity := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 10, sitePages-1)
	var fetched int64
	for done, report := 0, 1; report <= reports; report++ {
		for ; done < requests-(reports-report)*(requests/reports); done++ {
			id := popularity.Uint64()
			url := "/pages/" + strconv.FormatUint(id, 10)
			if _, ok := cache.Get(url); ok {
				continue
			}
			p := fetch(id)
			fetched += int64(len(p.Body))
			// A policy that may not evict refuses the write instead, and the budget holds all the same.
			if err := cache.Set(url, p); err != nil && !errors.Is(err, ember.ErrOutOfMemory) {
				return err
			}
		}
		stats := cache.Stats()
		fmt.Fprintf(out, row, done, mebibytes(fetched), fmt.Sprintf("%.1f%%", 100*stats.HitRatio()),
			stats.Entries, stats.Evicted, mebibytes(stats.UsedBytes), mebibytes(liveHeap()-heapBefore))
	}
	fmt.Fprintln(out, "\nAccounted is ember's own count. Real heap is the runtime's, after a collection.")
	return nil
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
