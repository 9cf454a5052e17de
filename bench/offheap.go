package main

// WithOffHeap beside bigcache, fastcache and freecache. Each cache has a process of its own, with the default GOGC.

import (
	"encoding/binary"
	"fmt"
	"log"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"gonum.org/v1/gonum/stat"
)

const (
	byteJobVariable = "EMBER_BENCH_BYTES"
	byteGoroutines  = 2
	byteKeyBytes    = 16
	largestValue    = 64 << 10

	speedBudget = 256 << 20
	traceBudget = 64 << 20
	// leastTraceCapacity keeps values within what every peer takes, and the copying within minutes.
	leastTraceCapacity = 10_000
)

type byteJob struct {
	Kind   string // steady, drifting, speed or trace
	Peer   peer
	Budget int64
	Value  int // bytes
	Window time.Duration
	Trace  string
}

type byteResult struct {
	RSS        float64 // the peak, beyond the empty process's, over the budget
	Collection time.Duration
	Ops, Hits  map[string]float64 // by load
}

var (
	byteLoads  = []load{{name: "read"}, {name: "write25", writeEvery: 4}, {name: "evict", evicts: true}}
	byteValues = []int{64, 1 << 10, 32 << 10}
)

func init() { asChild(byteJobVariable, runByteJob) }

func runByteJob(job byteJob) byteResult {
	r := byteResult{Ops: map[string]float64{}, Hits: map[string]float64{}}
	empty := peakRSS()
	c := openByteCache(job.Peer, job.Budget, job.Value)
	switch job.Kind {
	case "steady":
		writeNewKeys(c, new(atomic.Uint64), job.Budget*3/2, 0, func() int { return 32 + rand.IntN(512) })
		r.Collection = collectionTime()
	case "drifting":
		const smallest = 50
		keys, hot := new(atomic.Uint64), uint64(job.Budget/(2*smallest)/20)
		for _, size := range []int{smallest, 500, 5000, 50_000, 5000, 500, smallest} {
			writeNewKeys(c, keys, job.Budget*5/4, hot, func() int { return size })
		}
	case "speed":
		timeByteLoads(c, job, &r)
	default:
		r.Hits["trace"] = replayBytes(c, job)
	}
	r.RSS = float64(peakRSS()-empty) / float64(job.Budget)
	runtime.KeepAlive(c)
	return r
}

// A byteClient has the buffers of one goroutine.
type byteClient struct {
	byteCache
	key, value, buffer []byte
}

func (c byteCache) client() *byteClient {
	return &byteClient{c, make([]byte, byteKeyBytes), make([]byte, largestValue), make([]byte, largestValue)}
}

func (c *byteClient) keyOf(n uint64) []byte {
	binary.LittleEndian.PutUint64(c.key, n*0x9e3779b97f4a7c15)
	return c.key
}

func (c *byteClient) read(n uint64) bool { return c.get(c.buffer, c.keyOf(n)) }

func (c *byteClient) write(n uint64, size int) { c.set(c.keyOf(n), c.value[:size]) }

// readThrough reports whether it hit.
func (c *byteClient) readThrough(n uint64, size int) bool {
	hit := c.read(n)
	if !hit {
		c.write(n, size)
	}
	return hit
}

func onByteClients(c byteCache, work func(*byteClient)) {
	var workers sync.WaitGroup
	for range byteGoroutines {
		workers.Go(func() { work(c.client()) })
	}
	workers.Wait()
}

// writeNewKeys writes that many bytes of keys and values. Meanwhile it reads the first hot keys, once for every 200 bytes or so.
func writeNewKeys(c byteCache, keys *atomic.Uint64, bytes int64, hot uint64, size func() int) {
	onByteClients(c, func(c *byteClient) {
		for left := bytes / byteGoroutines; left > 0; {
			n := size()
			c.readThrough(keys.Add(1), n)
			left -= int64(byteKeyBytes + n)
			for reads := 1 + n/200; hot > 0 && reads > 0; reads-- {
				c.read(rand.Uint64N(hot))
			}
		}
	})
}

// collectionTime returns the CPU time of one collection, as the mean of a few.
func collectionTime() time.Duration {
	const collections = 4
	spent := func() float64 {
		runtime.GC() // the figure is brought up to date at the end of a collection
		sample := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
		metrics.Read(sample)
		return sample[0].Value.Float64()
	}
	before, after := spent(), 0.0
	for range collections {
		after = spent()
	}
	return time.Duration((after - before) / collections * float64(time.Second))
}

func timeByteLoads(c byteCache, job byteJob, r *byteResult) {
	fit, filler := int(job.Budget)/(job.Value+64), c.client()
	for _, l := range byteLoads {
		keys, ranks := fit/3, zipfStream(fit/3) // so that even a cache that wastes half its room holds them
		if l.evicts {
			keys, ranks = fit*5/4, zipfStream(fit*universeFactor)
		}
		if l.writeEvery == 0 {
			for rank := range keys { // the rarest first, so that no policy starts without the popular keys
				filler.write(uint64(keys-1-rank), job.Value)
			}
		}
		runByteLoad(c, l, ranks, job.Value, job.Window/4)
		r.Ops[l.name], r.Hits[l.name] = runByteLoad(c, l, ranks, job.Value, job.Window)
	}
}

func runByteLoad(c byteCache, l load, ranks *stream, size int, window time.Duration) (opsPerSecond, hitRatio float64) {
	var ops, reads, hits atomic.Int64
	start := time.Now()
	onByteClients(c, func(c *byteClient) {
		for more := true; more; more = time.Since(start) < window {
			var myReads, myHits int64
			for i, rank := range ranks.nextBatch() {
				if l.writeEvery != 0 && i%l.writeEvery == 0 {
					c.write(uint64(rank), size)
					continue
				}
				myReads++
				if c.read(uint64(rank)) {
					myHits++
				} else if l.evicts {
					c.write(uint64(rank), size)
				}
			}
			ops.Add(batchSize)
			reads.Add(myReads)
			hits.Add(myHits)
		}
	})
	return float64(ops.Load()) / time.Since(start).Seconds(), 100 * float64(hits.Load()) / float64(reads.Load())
}

// replayBytes reads the trace as it goes, so that the trace takes no memory.
func replayBytes(c byteCache, job byteJob) (hitRatio float64) {
	client, requests, hits := c.client(), 0, 0
	check(readRecords(job.Trace, csvFormat{comma: ',', gzipped: true, fields: 1}, func(_, record []string) error {
		key, err := strconv.ParseUint(record[0], 10, 64)
		requests++
		if client.readThrough(key, job.Value) {
			hits++
		}
		return err
	}))
	return 100 * float64(hits) / float64(requests)
}

// eachBytePeer runs job for each of the peers that -peers leaves in.
func eachBytePeer(set *settings, peers []peer, job byteJob, use func(column string, r byteResult)) error {
	for _, job.Peer = range peers {
		if runtime.GOOS != "linux" || len(set.peers) == 1 && job.Peer != set.peers[0] {
			continue
		}
		r, err := inChild[byteResult](byteJobVariable, job)
		if err != nil {
			return err
		}
		use(string(job.Peer), r)
	}
	return nil
}

func measureFootprint(set *settings, r *report) error {
	rss := r.table("rss", "Peak RSS, beyond the empty process's, over the budget", "Values, budget", 3)
	collection := r.table("collection", "Milliseconds of CPU for one collection", "Budget", 1)
	for _, budget := range set.footprints {
		for _, kind := range []string{"steady", "drifting"} {
			row := fmt.Sprintf("%s, %d MiB", kind, budget>>20)
			log.Printf("footprint: %s", row)
			peers := byteCachePeers
			if kind == "steady" {
				peers = append(slices.Clone(peers), emberHeapPeer)
			}
			err := eachBytePeer(set, peers, byteJob{Kind: kind, Budget: budget, Value: 288}, func(column string, got byteResult) {
				rss.set(row, column, got.RSS)
				if kind == "steady" {
					collection.set(fmt.Sprintf("%d MiB", budget>>20), column, milliseconds(got.Collection))
				}
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func measureByteSpeed(set *settings, r *report) error {
	overall := r.table("overall", "ember's throughput over each peer's, geometric mean", "Cells", 2)
	speeds := r.table("speed", "Million operations a second", "Load, value", 2)
	hits := r.table("hits", "Hit ratio in percent", "Load, value", 1)
	for _, size := range byteValues {
		log.Printf("offheap: values of %d bytes", size)
		for range set.rounds {
			job := byteJob{Kind: "speed", Budget: speedBudget, Value: size, Window: set.recipeWindow}
			err := eachBytePeer(set, byteCachePeers, job, func(column string, got byteResult) {
				for _, l := range byteLoads {
					row := fmt.Sprintf("%v, %d B", l, size)
					speeds.add(row, column, got.Ops[l.name]/1e6)
					hits.add(row, column, got.Hits[l.name])
				}
			})
			if err != nil {
				return err
			}
		}
	}
	ratios := map[string][]float64{}
	for _, row := range speeds.rows {
		ours, _ := speeds.get(row, string(emberPeer))
		fastest := 0.0
		for _, column := range speeds.columns[1:] {
			theirs, _ := speeds.get(row, column)
			ratios[column], fastest = append(ratios[column], ours/theirs), max(fastest, theirs)
			overall.set("all", column, stat.GeometricMean(ratios[column], nil))
		}
		if fastest > 0 {
			const column = "the fastest in each cell"
			ratios[column] = append(ratios[column], ours/fastest)
			overall.set("all", column, stat.GeometricMean(ratios[column], nil))
		}
	}
	return nil
}

// measureByteHits gives every value the size at which the budget holds about as many entries as a cell's capacity.
func measureByteHits(set *settings, r *report) error {
	cells, err := readCells(filepath.Join(set.traces, "cells.tsv"))
	hits := r.table("hits", fmt.Sprintf("Hit ratio in percent, in %d MiB", traceBudget>>20), "Trace, value", 1)
	rss := r.table("rss", "Peak RSS meanwhile, beyond the empty process's, over the budget", "Trace, value", 2)
	for _, c := range cells {
		if c.capacity < leastTraceCapacity || err != nil {
			continue
		}
		job := byteJob{Kind: "trace", Budget: traceBudget, Value: traceBudget / c.capacity, Trace: filepath.Join(set.traces, c.trace+".txt.gz")}
		row := fmt.Sprintf("%s, %d B", c.trace, job.Value)
		err = eachBytePeer(set, byteCachePeers, job, func(column string, got byteResult) {
			hits.set(row, column, got.Hits["trace"])
			rss.set(row, column, got.RSS)
		})
	}
	return err
}
