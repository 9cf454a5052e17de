package main

// A cell is one load, key type, size and number of goroutines. Only one cache is alive at a time,
// so none pays for another's garbage or background work. A cache is filled once for all the loads
// that its setup can serve: first those that evict nothing, then the evicting one.
// Peers take turns in every round, each on a new cache.

import (
	"fmt"
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// weighedOverhead is what peers are told that an entry costs beyond its value. It is near what
	// ember measures, so that the same budget holds about as many entries in each.
	weighedOverhead = 96
	warmUpBatches   = 256
)

type load struct {
	name       string
	writeEvery int  // overwrite on each so manieth operation, if not 0
	evicts     bool // get, and set on a miss, over more keys than fit
	ttl        bool
	byBytes    bool
}

func (l load) String() string { return l.name }

// allLoads has the evicting loads last, since they displace the keys that the others expect.
var allLoads = []load{
	{name: "read"},
	{name: "read-ttl", ttl: true},
	{name: "write25", writeEvery: 4},
	{name: "write100", writeEvery: 1},
	{name: "evict", evicts: true},
	{name: "evict-ttl", evicts: true, ttl: true},
	{name: "evict-bytes", evicts: true, byBytes: true},
	{name: "evict-bytes-ttl", evicts: true, ttl: true, byBytes: true},
}

type cell struct {
	load       load
	keys       keyType
	size       int
	goroutines int
}

func (c cell) String() string {
	return fmt.Sprintf("%v, %s, %s, %d", c.load, c.keys, countText(c.size), c.goroutines)
}

// A sample is one timed window.
type sample struct{ opsPerSecond, hitRatio, bytesPerOp float64 }

type samples map[cell]map[peer][]sample

func (s samples) add(c cell, p peer, got sample) {
	if s[c] == nil {
		s[c] = map[peer][]sample{}
	}
	s[c][p] = append(s[c][p], got)
}

// A sweep measures every cell of one size.
type sweep struct {
	*settings
	size               int
	resident, evicting *stream
	results            samples
}

// residentKeys leaves room for the uneven shards of caches that limit each shard by itself.
func (s *sweep) residentKeys() int { return s.size - s.size/8 }

func measureThroughput(set *settings, r *report) error {
	results := samples{}
	for _, size := range set.sizes {
		s := &sweep{settings: set, size: size, results: results}
		s.resident, s.evicting = zipfStream(s.residentKeys()), zipfStream(size*universeFactor)
		for _, keys := range set.keys {
			log.Printf("throughput: %s entries, %s keys", countText(size), keys)
			switch keys {
			case intKeys:
				sweepKeys(s, keys, makeIntKeys)
			case stringKeys:
				sweepKeys(s, keys, stringKeyMaker(size*universeFactor))
			case structKeys:
				sweepKeys(s, keys, makeStructKeys)
			}
		}
	}
	reportThroughput(set, results, r)
	return nil
}

// payloads are the values of the loads with a byte budget. They are shared, so that making them
// is not timed; each cache is charged as if they were not.
var payloads = [...][]byte{make([]byte, 32), make([]byte, 96), make([]byte, 128), make([]byte, 256)}

const meanPayload = (32 + 96 + 128 + 256) / 4

func sweepKeys[K comparable](s *sweep, keys keyType, makeKeys keyMaker[K]) {
	for _, ttl := range []time.Duration{0, longTTL} {
		rig[K, int]{
			sweep: s, keyType: keys, makeKeys: makeKeys, values: [...]int{1, 2, 3, 4},
			setup: setup[int]{entries: s.size, ttl: ttl},
		}.measure()
		rig[K, []byte]{
			sweep: s, keyType: keys, makeKeys: makeKeys, values: payloads,
			setup: setup[[]byte]{
				entries: s.size, ttl: ttl, bytes: int64(s.size) * (meanPayload + weighedOverhead),
				weigh: func(v []byte) int64 { return int64(len(v)) + weighedOverhead },
			},
		}.measure()
	}
}

// A rig runs the loads that share a setup.
type rig[K comparable, V any] struct {
	*sweep
	keyType  keyType
	makeKeys keyMaker[K]
	values   [len(payloads)]V
	setup    setup[V]
}

func (r rig[K, V]) measure() {
	for range r.rounds {
		for _, p := range r.peers {
			r.measurePeer(p)
		}
	}
}

func (r *rig[K, V]) loadsFor(p peer) []load {
	return slices.DeleteFunc(slices.Clone(allLoads), func(l load) bool {
		return !slices.Contains(r.loads, l) || l.ttl != (r.setup.ttl > 0) || l.byBytes != (r.setup.bytes > 0) ||
			l.evicts && p == xsyncPeer
	})
}

func (r *rig[K, V]) measurePeer(p peer) {
	loads := r.loadsFor(p)
	if len(loads) == 0 {
		return
	}
	c := open[K](p, r.setup)
	if c == nil {
		return
	}
	defer runtime.GC()
	defer c.close()
	key, rank := make([]K, 1), make([]uint32, 1)
	entry := func(i int) (K, V) {
		rank[0] = uint32(i)
		r.makeKeys(key, rank)
		return key[0], r.values[i%len(r.values)]
	}
	c.fill(0, r.residentKeys(), entry)
	runtime.GC()
	for _, l := range loads {
		if l.evicts {
			c.fill(r.residentKeys(), r.size+r.size/4, entry)
		}
		r.warmUp(c, l)
		for _, goroutines := range r.goroutines {
			r.results.add(cell{l, r.keyType, r.size, goroutines}, p, r.window(c, p, l, goroutines))
		}
	}
}

func (r *rig[K, V]) streamOf(l load) *stream {
	if l.evicts {
		return r.evicting
	}
	return r.resident
}

func (r *rig[K, V]) warmUp(c *cache[K, V], l load) {
	r.streamOf(l).taken.Store(0)
	keys := make([]K, batchSize)
	for range warmUpBatches {
		r.runBatch(c, l, keys)
	}
	c.settle()
}

// window runs l for the set duration. Work that a cache has buffered by the end is not timed.
func (r *rig[K, V]) window(c *cache[K, V], p peer, l load, goroutines int) sample {
	var batches, gets, hits atomic.Int64
	var workers sync.WaitGroup
	allocated, start := allocatedBytes(), time.Now()
	profileAs(p, l.name, func() {
		for range goroutines {
			workers.Go(func() {
				keys := make([]K, batchSize)
				var myBatches, myGets, myHits int64
				for more := true; more; more = time.Since(start) < r.duration {
					batchGets, batchHits := r.runBatch(c, l, keys)
					myBatches, myGets, myHits = myBatches+1, myGets+batchGets, myHits+batchHits
				}
				batches.Add(myBatches)
				gets.Add(myGets)
				hits.Add(myHits)
			})
		}
		workers.Wait()
	})
	elapsed, ops := time.Since(start), float64(batches.Load()*batchSize)
	c.settle()
	return sample{
		opsPerSecond: ops / elapsed.Seconds(),
		hitRatio:     float64(hits.Load()) / float64(max(gets.Load(), 1)),
		bytesPerOp:   float64(allocatedBytes()-allocated) / ops,
	}
}

// runBatch counts a get with the set after its miss as one operation.
func (r *rig[K, V]) runBatch(c *cache[K, V], l load, keys []K) (gets, hits int64) {
	ranks := r.streamOf(l).nextBatch()
	r.makeKeys(keys, ranks)
	untilWrite := l.writeEvery
	for i, key := range keys {
		if untilWrite--; untilWrite == 0 {
			untilWrite = l.writeEvery
			c.set(key, r.values[i%len(r.values)])
			continue
		}
		gets++
		if _, ok := c.get(key); ok {
			hits++
		} else if l.evicts {
			c.set(key, r.values[ranks[i]%uint32(len(r.values))])
		}
	}
	return gets, hits
}
