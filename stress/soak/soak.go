package main

// A soak is a series of phases. In each, workers call the cache and watch its usage. Between two,
// the cache comes to rest, and its goroutines and heap are checked.
//
// Usage has a ceiling: the limit, or the usage at the moment of lowering it if that is more. That
// usage can only be read at rest, so when limits change in mid-phase the higher ceiling applies until its end.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

const (
	// patience is how long anything may take before it counts as hung.
	patience = time.Minute

	// The heap may pass what the cache accounts for by heapSlack and a tenth.
	heapSlack = 512 << 10

	// Mapped memory may pass it by partly used pages and spare ones.
	mappedSlack = 4 << 20

	progressLines = 10
)

type settings struct {
	duration, phase time.Duration
	workers         uint
	seed            uint64
	offHeap         bool
	progress        io.Writer
}

type soak struct {
	settings
	ledger
	cache    *ember.Cache[string, *item]
	counters *ember.Cache[int, int64] // for Incr, which needs integers
	random   *rand.Rand

	limits                    limits
	entryCeiling, byteCeiling atomic.Int64
	calls, increments         atomic.Int64

	idleGoroutines int
	idleHeap       int64
	worstExcess    int64 // of the heap over UsedBytes
}

// limits are those in force. 0 is none.
type limits struct {
	policy         ember.Policy
	entries, bytes int64
}

func run(given settings) error {
	s := &soak{settings: given, random: rand.New(rand.NewPCG(given.seed, 0))}
	s.idleGoroutines = runtime.NumGoroutine()
	var cacheErr, countersErr error
	if s.offHeap {
		s.states = new(sync.Map)
	}
	s.cache, cacheErr = s.newItemCache(ember.WithOnRemove(s.listen), ember.WithStats(), ember.WithLoadTimeout(20*time.Millisecond))
	s.counters, countersErr = ember.New[int, int64](s.storage()...)
	if err := errors.Join(cacheErr, countersErr); err != nil {
		return err
	}
	s.idleHeap = liveHeap()

	start, lines := time.Now(), time.Duration(0)
	for phase := uint64(0); time.Since(start) < s.duration; phase++ {
		if err := s.runPhase(phase); err != nil {
			return fmt.Errorf("phase %d, with %+v: %w", phase, s.limits, err)
		}
		if elapsed := time.Since(start); elapsed*progressLines >= s.duration*(lines+1) {
			lines = elapsed * progressLines / s.duration
			used, heap := s.measureHeap()
			fmt.Fprintf(s.progress, "%6v  %10d calls  heap %5d KiB  accounted %5d KiB  %d goroutines\n", elapsed.Round(time.Second),
				s.calls.Load(), heap>>10, used>>10, runtime.NumGoroutine())
		}
	}
	if err := s.finish(); err != nil {
		return err
	}
	return soakBudget(given)
}

// storage returns the options that say where entries are kept.
func (s settings) storage() []ember.Option {
	if s.offHeap {
		return []ember.Option{ember.WithOffHeap()}
	}
	return nil
}

func (s *soak) newItemCache(opts ...ember.Option) (*ember.Cache[string, *item], error) {
	var codec ember.Codec[*item] = itemCodec{}
	if s.offHeap {
		codec = exactCodec{}
	}
	opts = append(opts, ember.WithCodec(codec), ember.WithLogger(slog.New(slog.DiscardHandler)))
	return ember.New[string, *item](append(opts, s.storage()...)...)
}

func (s *soak) runPhase(phase uint64) error {
	if phase%3 == 0 {
		s.limits = s.randomLimits()
	}
	// A first byte budget or a new policy may make stored entries larger, which is no part of lowering a limit.
	if s.limits.bytes > 0 {
		s.check(s.cache.Configure(ember.WithPolicy(s.limits.policy), ember.WithMaxMemory(cmp.Or(s.cache.Stats().MaxMemory, 1<<40))))
	}
	atRest := s.cache.Stats()
	s.entryCeiling.Store(int64(atRest.Entries + atRest.Absences))
	s.byteCeiling.Store(atRest.UsedBytes)
	s.applyLimits()
	s.byteCeiling.Store(max(s.byteCeiling.Load(), s.cache.Stats().UsedBytes)) // a table may have grown just before

	err := s.work(phase, func() {
		time.Sleep(s.phase / 2)
		if phase%6 == 4 {
			s.limits = s.randomLimits()
			s.applyLimits()
		}
		time.Sleep(s.phase / 2)
	})
	if err != nil {
		return err
	}
	if s.limits.policy < ember.VolatileLRU || s.limits.policy == ember.AdaptiveCost {
		withinLimits := func() bool { return s.cache.Stats().OverLimitTime == 0 }
		if err := await("a lowered limit to be reached", withinLimits); err != nil {
			return err
		}
	}
	compact := func() bool {
		stats := s.cache.Stats()
		return stats.MappedBytes <= stats.UsedBytes+mappedSlack
	}
	if err := await("mapped memory to go back", compact); err != nil {
		return err
	}
	if s.limits.bytes > 0 {
		s.checkHeap()
	}
	return s.failure()
}

func (s *soak) randomLimits() limits {
	l := limits{bytes: oneOf[int64](s.random, 0, 64<<10, 1<<20, 4<<20, 16<<20), entries: oneOf[int64](s.random, 0, 0, 50, 3000)}
	if l.bytes == 0 {
		l.entries = cmp.Or(l.entries, 10_000)
	}
	if s.random.IntN(3) > 0 {
		l.policy = ember.Policy(s.random.IntN(int(ember.AdaptiveCost) + 1))
	}
	return l
}

func (s *soak) applyLimits() {
	s.entryCeiling.Store(max(s.entryCeiling.Load(), cmp.Or(s.limits.entries, math.MaxInt64)))
	s.byteCeiling.Store(max(s.byteCeiling.Load(), cmp.Or(s.limits.bytes, math.MaxInt64)))
	s.check(s.cache.Configure(ember.WithPolicy(s.limits.policy),
		ember.WithMaxEntries(int(s.limits.entries)), ember.WithMaxMemory(s.limits.bytes)))
}

// work runs the workers for as long as meanwhile takes, and waits for the cache to come to rest.
func (s *soak) work(phase uint64, meanwhile func()) error {
	var stop atomic.Bool
	var workers sync.WaitGroup
	for i := range uint64(s.workers) {
		w := &worker{soak: s, random: rand.New(rand.NewPCG(s.seed, (phase+1)<<16|i))}
		workers.Go(func() { w.run(&stop) })
	}
	meanwhile()
	stop.Store(true)
	if err := await("goroutines to end", func() bool { return runtime.NumGoroutine() <= s.idleGoroutines }); err != nil {
		return err
	}
	workers.Wait()
	return nil
}

func await(what string, done func() bool) error {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			var stacks strings.Builder
			err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			return errors.Join(fmt.Errorf("waited %v for %s\n%s", patience, what, &stacks), err)
		}
	}
	return nil
}

// checkBudget reads the ceilings last, since they rise before the limits do.
func (s *soak) checkBudget() {
	stats := s.cache.Stats()
	if ceiling := s.entryCeiling.Load(); int64(stats.Entries) > ceiling {
		s.fail("%d entries are over the ceiling of %d", stats.Entries, ceiling)
	}
	if ceiling := s.byteCeiling.Load(); stats.UsedBytes > ceiling {
		s.fail("%d bytes are over the ceiling of %d: %+v", stats.UsedBytes, ceiling, stats)
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// measureHeap reads the usage first, since it may fall as keys expire.
func (s *soak) measureHeap() (used, heap int64) {
	used = s.cache.Stats().UsedBytes
	ledgerBytes := s.bytes()
	return used, liveHeap() - s.idleHeap - ledgerBytes
}

func (s *soak) checkHeap() {
	used, heap := s.measureHeap()
	excess := heap - used
	s.worstExcess = max(s.worstExcess, excess)
	if excess > heapSlack+used/10 {
		s.fail("the heap is %d bytes above the %d that the cache accounts for", excess, used)
	}
}

// finish closes the cache under the workers' hands, after which it must owe nothing and hold nothing.
func (s *soak) finish() error {
	err := s.work(math.MaxUint32, func() {
		time.Sleep(s.phase / 2)
		s.closing.Store(true)
		s.check(s.cache.Close())
	})
	if err != nil {
		return err
	}
	if owed := s.owed.Load(); owed != 0 {
		s.fail("%d values were never reported", owed)
	}
	stats := s.cache.Stats()
	if stats.Entries != 0 || stats.UsedBytes != 0 || stats.MappedBytes != 0 || stats.LazyFreePending != 0 || stats.LeasedPending != 0 {
		s.fail("the closed cache is not empty: %+v", stats)
	}
	if sum, _ := s.counters.Get(0); sum != s.increments.Load() {
		s.fail("%d increments added up to %d", s.increments.Load(), sum)
	}
	s.checkHeap()
	fmt.Fprintf(s.progress, "%d calls; %d values restored; reported:%s\nheap at most %d KiB above what the cache accounts for\n",
		s.calls.Load(), s.adopted.Load(), s.tally(), s.worstExcess>>10)
	return errors.Join(s.failure(), s.counters.Close())
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
