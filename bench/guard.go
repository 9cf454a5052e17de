package main

// Each scenario runs in a child process under GOMEMLIMIT, which reports its own peak RSS. That needs Linux.

import (
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

const (
	guardedLimit = 256 << 20
	guardedCache = guardedLimit * 55 / 100

	// scenarioVariable tells a process that it is a child, and what to run.
	scenarioVariable = "EMBER_BENCH_SCENARIO"
)

// A scenario writes to the cache from its goroutine while two others read through it.
type scenario struct {
	name string
	auto bool
	run  func(*guarded)
}

var scenarios = []scenario{
	{name: "no pressure", run: func(g *guarded) { g.turnOver(4, sized(100, 2000)) }},
	{name: "no pressure, two thirds live", run: func(g *guarded) {
		own := touched(guardedLimit*2/3 - guardedCache)
		g.turnOver(4, sized(20, 4000))
		runtime.KeepAlive(own)
	}},
	{name: "hidden buffers", run: hiddenBuffers},
	{name: "hidden buffers in a full cache", run: func(g *guarded) { g.turnOver(1.2, sized(100, 2000)); hiddenBuffers(g) }},
	{name: "drifting sizes", run: driftingSizes},
	{name: "the program grows, values of 0.1 to 2 KB", run: programGrows(100, 2000)},
	{name: "the program grows, values of 4 to 40 KB", run: programGrows(4000, 40_000)},
	{name: "NewAutoBudget, hidden buffers", auto: true, run: hiddenBuffers},
	{name: "NewAutoBudget, drifting sizes", auto: true, run: driftingSizes},
	{name: "NewAutoBudget, the program grows", auto: true, run: programGrows(100, 2000)},
}

func sized(least, most int) func() []byte {
	return func() []byte { return touched(least + rand.IntN(most-least+1)) }
}

// touched returns memory that is resident.
func touched(size int) []byte {
	buffer := make([]byte, size)
	for i := 0; i < size; i += 4096 {
		buffer[i] = 1
	}
	return buffer
}

// hiddenBuffers stores 256 bytes of each buffer of 16 KiB.
func hiddenBuffers(g *guarded) {
	g.write(8*guardedLimit, func() ([]byte, int) { return touched(16 << 10)[:256:256], 16 << 10 })
}

func driftingSizes(g *guarded) {
	for _, size := range []int{200, 700, 2500, 9000, 400} {
		g.turnOver(1.5, sized(size, size))
	}
}

// programGrows adds half of the limit to the program's own heap over two seconds, and then drops it.
func programGrows(least, most int) func(*guarded) {
	const pieces, growth = 128, 2 * time.Second
	return func(g *guarded) {
		values := sized(least, most)
		g.turnOver(2, values)
		var own [][]byte
		for range pieces {
			own = append(own, touched(guardedLimit/2/pieces))
			for start := time.Now(); time.Since(start) < growth/pieces; {
				g.turnOver(0.001, values)
			}
		}
		g.turnOver(0.5, values)
		runtime.KeepAlive(own)
		g.turnOver(5, values)
	}
}

type guarded struct {
	cache *ember.Cache[int64, []byte]
	keys  atomic.Int64

	mu     sync.Mutex
	result guardResult
}

type guardResult struct{ PeakRSS, MostWithheld, LeastUsed, FinalUsed int64 }

// turnOver writes that many times the cache's size.
func (g *guarded) turnOver(times float64, value func() []byte) {
	g.write(int64(times*guardedCache), func() ([]byte, int) {
		v := value()
		return v, len(v)
	})
}

// write stores new keys from two goroutines until they have allocated total bytes. One key in eight is read again.
func (g *guarded) write(total int64, value func() (v []byte, allocated int)) {
	var writers sync.WaitGroup
	for range 2 {
		writers.Go(func() {
			for left := total / 2; left > 0; {
				v, allocated := value()
				key := g.keys.Add(1)
				check(g.cache.Set(key, v))
				g.cache.Get((key - rand.Int64N(key)) &^ 7)
				if left -= int64(allocated); key%512 == 0 {
					g.observe()
				}
			}
		})
	}
	writers.Wait()
}

func (g *guarded) observe() {
	stats := g.cache.Stats()
	g.mu.Lock()
	defer g.mu.Unlock()
	r := &g.result
	r.MostWithheld, r.FinalUsed = max(r.MostWithheld, stats.WithheldBytes), stats.UsedBytes
	if stats.Evicted > 0 && (r.LeastUsed == 0 || stats.UsedBytes < r.LeastUsed) {
		r.LeastUsed = stats.UsedBytes
	}
}

func init() { asChild(scenarioVariable, runScenario) }

func runScenario(name string) guardResult {
	s := scenarios[slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })]
	limit := ember.WithMaxMemory(guardedCache)
	if s.auto {
		limit = ember.WithBudget(must(ember.NewAutoBudget()))
	}
	g := &guarded{cache: must(ember.New[int64, []byte](limit))}
	s.run(g)
	g.result.PeakRSS = peakRSS()
	return g.result
}

func (s scenario) inChild() (guardResult, error) {
	return inChild[guardResult](scenarioVariable, s.name, fmt.Sprint("GOMEMLIMIT=", guardedLimit))
}

func measureGuard(_ *settings, r *report) error {
	if runtime.GOOS != "linux" {
		log.Print("guard: skipped, since only Linux reports peak RSS this way")
		return nil
	}
	t := r.table("guard", fmt.Sprintf("Percent of a GOMEMLIMIT of %d MiB", guardedLimit>>20), "Scenario", 1)
	for _, s := range scenarios {
		log.Printf("guard: %s", s.name)
		result, err := s.inChild()
		if err != nil {
			return err
		}
		set := func(column string, bytes int64) { t.set(s.name, column, 100*float64(bytes)/guardedLimit) }
		set("peak RSS", result.PeakRSS)
		set("most that the guard withheld", result.MostWithheld)
		set("least in the cache", result.LeastUsed)
		set("in the cache at the end", result.FinalUsed)
	}
	return nil
}
