package main

// Latency is the time of single calls, made back to back by one goroutine. That leaves a core for
// a cache's background work even on a machine with two, so readers and writers run separately.

import (
	"fmt"
	"log"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/maypok86/otter/v2"

	"github.com/ember/ember"
)

const (
	// hotKeys outlive a mass expiry. They are what readers and writers use meanwhile.
	hotKeys = 1000
	// patience is how long a cache gets to work off a backlog.
	patience  = 30 * time.Second
	pollEvery = 5 * time.Millisecond
)

// A stopwatch records the time of calls.
type stopwatch struct{ *hdrhistogram.Histogram }

func newStopwatch() stopwatch { return stopwatch{hdrhistogram.New(1, int64(time.Hour), 3)} }

func (s stopwatch) time(call func()) {
	start := time.Now()
	call()
	check(s.RecordValue(int64(time.Since(start))))
}

func (s stopwatch) p999() time.Duration { return time.Duration(s.ValueAtPercentile(99.9)) }

func (s stopwatch) slowest() time.Duration { return time.Duration(s.Max()) }

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func measureLatency(set *settings, r *report) error {
	for round := range set.rounds {
		log.Printf("latency: round %d", round+1)
		for _, p := range set.peers {
			measureGrowth(p, set.latencyEntries, r)
		}
		for _, u := range allUses {
			for _, p := range []peer{emberPeer, otterPeer} {
				if slices.Contains(set.peers, p) {
					measureMassExpiry(p, u, set.latencyEntries/2, r)
					measureHalving(p, u, set.latencyEntries/2, r)
				}
			}
		}
	}
	return nil
}

func measureGrowth(p peer, entries int, r *report) {
	slowest := r.table("growth", "Slowest Set in ms while growing to "+countText(entries)+" entries", "Collector", 2)
	tail := r.table("growth-tail", "The same Sets' p99.9 in µs", "Collector", 2)
	grow := func(row string) {
		runtime.GC()
		c, watch := open[int](p, setup[int]{entries: entries}), newStopwatch()
		defer c.close()
		for i := range entries {
			watch.time(func() { c.set(intEntry(i)) })
		}
		slowest.add(row, string(p), millis(watch.slowest()))
		tail.add(row, string(p), micros(watch.p999()))
	}
	grow("collector on")
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	grow("collector off")
}

// A tunable is a cache that can expire keys at a set time and change its limit: ember or otter.
type tunable struct {
	*cache[int, int]
	setDoomed func(i int) // writes an entry that expires at the deadline
	setLimit  func(entries int)
	len       func() int
	stats     func() ember.Stats // nil for otter
}

// openTunable makes a cache without expiry if deadline is zero.
func openTunable(p peer, entries int, deadline time.Time) tunable {
	const doomed = -1
	s := setup[int]{entries: entries}
	if p == emberPeer {
		c := newEmber[int](s)
		return tunable{
			cache: adaptEmber(c), len: c.Len, stats: c.Stats,
			setDoomed: func(i int) { check(c.Set(intKey(uint32(i)), doomed, ember.ExpireAt(deadline))) },
			setLimit:  func(entries int) { check(c.Configure(ember.WithMaxEntries(entries))) },
		}
	}
	options := otterOptions[int](s)
	if !deadline.IsZero() {
		options.ExpiryCalculator = otter.ExpiryWritingFunc(func(e otter.Entry[int, int]) time.Duration {
			if e.Value == doomed {
				return time.Until(deadline)
			}
			return longTTL
		})
	}
	c := otter.Must(options)
	return tunable{
		cache: adaptOtter(c), len: c.EstimatedSize,
		setDoomed: func(i int) { c.Set(intKey(uint32(i)), doomed) },
		setLimit:  func(entries int) { c.SetMaximum(uint64(entries)) },
	}
}

// A use is what callers do while a cache works off a backlog.
type use struct {
	name string
	call func(c tunable, i int) // nil if there are no callers
}

var allUses = []use{
	{name: "idle"},
	{"reader", func(c tunable, i int) { c.get(intKey(uint32(i % hotKeys))) }},
	{"writer", func(c tunable, i int) { c.set(intEntry(i % hotKeys)) }},
}

// during runs u until done, which it asks between calls, or until patience is out. It adds the
// latencies to t.
func (u use) during(c tunable, t *table, p peer, done func() bool) {
	watch := newStopwatch()
	for start := time.Now(); time.Since(start) < patience; {
		if u.call == nil {
			time.Sleep(pollEvery)
		} else {
			for i, polled := 0, time.Now(); time.Since(polled) < pollEvery; i++ {
				watch.time(func() { u.call(c, i) })
			}
		}
		if done() {
			break
		}
	}
	if u.call != nil {
		t.add(u.name+": p99.9, µs", string(p), micros(watch.p999()))
		t.add(u.name+": slowest call, ms", string(p), millis(watch.slowest()))
	}
}

// awaitMassExpiry fills a cache with keys that share a deadline, and returns when it comes.
func awaitMassExpiry(p peer, doomed int) (c tunable, full ember.Stats) {
	const leadPerKey = time.Microsecond // a first guess at what filling and collecting take
	for lead := time.Duration(doomed) * leadPerKey; ; lead *= 2 {
		deadline := time.Now().Add(lead)
		c = openTunable(p, 2*(hotKeys+doomed), deadline)
		c.fill(0, hotKeys, intEntry)
		for i := range doomed {
			c.setDoomed(hotKeys + i)
		}
		c.settle()
		runtime.GC()
		if c.stats != nil {
			full = c.stats()
		}
		if wait := time.Until(deadline); wait > 0 {
			time.Sleep(wait)
			return c, full
		}
		c.close()
	}
}

func measureMassExpiry(p peer, u use, doomed int, r *report) {
	t := r.table("expiry", fmt.Sprintf("While %s keys that are never read expire together (watched for at most %v)",
		countText(doomed), patience), "Callers: figure", 2)
	c, full := awaitMassExpiry(p, doomed)
	defer c.close()
	start, reclaimed := time.Now(), false
	u.during(c, t, p, func() bool {
		left := c.len() - hotKeys
		if !reclaimed && left <= doomed/10 {
			reclaimed = true
			elapsed := time.Since(start)
			t.add(u.name+": time to 90% reclaimed, s", string(p), elapsed.Seconds())
			if c.stats != nil {
				busy := c.stats().ExpireCycleTime - full.ExpireCycleTime
				t.add(u.name+": the cycle's share of that time, %", string(p), 100*busy.Seconds()/elapsed.Seconds())
			}
		}
		return left <= doomed/100
	})
	if c.stats != nil && u.call == nil {
		const afterwards = time.Second
		time.Sleep(min(afterwards, time.Since(start)))
		t.add("tables before, MiB", string(p), float64(full.TableBytes)/(1<<20))
		t.add("tables within 1 s of 99% reclaimed, MiB", string(p), float64(c.stats().TableBytes)/(1<<20))
	}
}

func measureHalving(p peer, u use, entries int, r *report) {
	t := r.table("halving", "While a limit of "+countText(entries)+" entries is halved", "Callers: figure", 2)
	c := openTunable(p, entries, time.Time{})
	defer c.close()
	c.fill(0, entries, intEntry)
	runtime.GC()
	start, returned := time.Now(), make(chan time.Duration, 1)
	go func() {
		c.setLimit(entries / 2)
		returned <- time.Since(start)
	}()
	u.during(c, t, p, func() bool { return c.len() <= entries/2 })
	t.add(u.name+": time until within the limit, s", string(p), time.Since(start).Seconds())
	t.add(u.name+": time until the call returns, ms", string(p), millis(<-returned))
}
