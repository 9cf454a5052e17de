package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gonum.org/v1/gonum/stat"

	"github.com/ember/ember"
)

// emberPolicies are the columns that ember gets. The default policy goes by the cache's own name.
var emberPolicies = []struct {
	column string
	policy ember.Policy
}{{string(emberPeer), ember.Adaptive}, {"ember LRU", ember.AllKeysLRU}, {"ember LFU", ember.AllKeysLFU}}

var sizeIsValue = ember.WithSizer(func(_ int, size int64) int64 { return size })

func measureHitRatio(set *settings, r *report) error {
	if err := replayCells(set, r); err != nil {
		return err
	}
	sized, err := fs.Glob(os.DirFS(set.traces), "*-sized.csv.gz")
	if err != nil {
		return err
	}
	for _, name := range sized {
		trace, err := readTrace(filepath.Join(set.traces, name), true)
		if err != nil {
			return err
		}
		replaySized(set, strings.TrimSuffix(name, "-sized.csv.gz"), trace, r)
	}
	return nil
}

// replay gets each key, sets it on a miss, and closes c. It returns hit ratios in percent.
// Callers take requests from one queue, so that they disturb the trace's order as little as can be.
func replay(c *cache[int, int64], trace []request, callers int) (ofRequests, ofBytes float64) {
	defer c.close()
	var next, hits, hitBytes, allBytes atomic.Int64
	var workers sync.WaitGroup
	for range callers {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(trace)); i = next.Add(1) - 1 {
				r := trace[i]
				allBytes.Add(r.size)
				if _, ok := c.get(r.key); ok {
					hits.Add(1)
					hitBytes.Add(r.size)
				} else {
					c.set(r.key, r.size)
				}
			}
		})
	}
	workers.Wait()
	return 100 * float64(hits.Load()) / float64(len(trace)), 100 * float64(hitBytes.Load()) / float64(allBytes.Load())
}

// replayEmber calls use with the results of each policy. A request's size is its value.
func replayEmber(set *settings, s setup[int64], trace []request, use func(column string, ofRequests, ofBytes float64)) {
	for _, e := range emberPolicies {
		s.options = []ember.Option{ember.WithPolicy(e.policy), ember.WithSeed(1)}
		if s.bytes > 0 {
			s.options = append(s.options, sizeIsValue)
		}
		raw := newEmber[int](s)
		c := adaptEmber(raw)
		c.set = func(key int, size int64) {
			if err := raw.Set(key, size); !errors.Is(err, ember.ErrTooLarge) {
				check(err)
			}
		}
		ofRequests, ofBytes := replay(c, trace, set.callers)
		use(e.column, ofRequests, ofBytes)
	}
}

func hitRatios(set *settings, c traceCell, trace []request) (ratios []hitRatio) {
	s := setup[int64]{entries: c.capacity, replay: true}
	replayEmber(set, s, trace, func(column string, percent, _ float64) { ratios = append(ratios, hitRatio{column, percent}) })
	if !set.live {
		return append(ratios, c.references...)
	}
	for _, p := range set.peers {
		if p != emberPeer && p != xsyncPeer {
			percent, _ := replay(open[int](p, s), trace, set.callers)
			ratios = append(ratios, hitRatio{string(p), percent})
		}
	}
	return ratios
}

// means keeps the figures whose mean each place of a table shows.
type means map[[3]string][]float64

func (m means) add(t *table, row, column string, figure float64) {
	at := [3]string{t.name, row, column}
	m[at] = append(m[at], figure)
	t.set(row, column, stat.Mean(m[at], nil))
}

func replayCells(set *settings, r *report) error {
	title := "Hit ratio in percent"
	if !set.live {
		title += " (columns other than ember's are quoted from cells.tsv)"
	}
	overall, byTrace := r.table("mean", title, "Cells", 2), r.table("traces", "Mean for each trace", "Trace", 2)
	byCell := r.table("cells", "Each cell", "Trace, capacity", 2)
	means := means{}
	return eachCell(set, func(c traceCell, trace []request, cells int) {
		log.Printf("hitratio: %s, %d", c.trace, c.capacity)
		for _, h := range hitRatios(set, c, trace) {
			byCell.set(fmt.Sprintf("%s, %d", c.trace, c.capacity), h.of, h.percent)
			means.add(byTrace, c.trace, h.of, h.percent)
			means.add(overall, fmt.Sprintf("mean of %d", cells), h.of, h.percent)
		}
	})
}

// replayLoads is replay through GetOrLoad, which unlike Set may decline to store a large value.
func replayLoads(s setup[int64], trace []request) (ofRequests, ofBytes float64) {
	s.options = []ember.Option{ember.WithSeed(1), sizeIsValue}
	c := newEmber[int](s)
	defer c.Close()
	var misses, missBytes, allBytes int64
	for _, r := range trace {
		allBytes += r.size
		must(c.GetOrLoad(context.Background(), r.key, func(context.Context, int) (int64, error) {
			misses, missBytes = misses+1, missBytes+r.size
			return r.size, nil
		}))
	}
	return 100 - 100*float64(misses)/float64(len(trace)), 100 - 100*float64(missBytes)/float64(allBytes)
}

// replaySized gives each cache the same budget. ember's own entries and tables come out of it,
// while otter is charged for the values alone.
func replaySized(set *settings, name string, trace []request, r *report) {
	log.Printf("hitratio: %s, sized", name)
	const heading = "Trace, budget as a share of its unique bytes"
	requests := r.table("sized-requests", "Request hit ratio in percent under a byte budget", heading, 2)
	bytes := r.table("sized-bytes", "Byte hit ratio in percent under a byte budget", heading, 2)
	seen, unique := map[int]bool{}, int64(0)
	for _, request := range trace {
		if !seen[request.key] {
			seen[request.key], unique = true, unique+request.size
		}
	}
	for _, percent := range []int{1, 5, 20} {
		s := setup[int64]{
			entries: len(seen) * percent / 100, bytes: max(unique*int64(percent)/100, 1),
			weigh: func(size int64) int64 { return size }, replay: true,
		}
		record := func(column string, ofRequests, ofBytes float64) {
			row := fmt.Sprintf("%s, %d%%", name, percent)
			requests.set(row, column, ofRequests)
			bytes.set(row, column, ofBytes)
		}
		replayEmber(set, s, trace, record)
		ofRequests, ofBytes := replayLoads(s, trace)
		record("ember GetOrLoad", ofRequests, ofBytes)
		if slices.Contains(set.peers, otterPeer) {
			ofRequests, ofBytes = replay(open[int](otterPeer, s), trace, set.callers)
			record(string(otterPeer), ofRequests, ofBytes)
		}
	}
}
