package main

// The soak of a Budget. Workers write to its members, replace them and change their terms, while it is resized.
//
// Adding up the members' Stats takes time, during which room moves. So the workers are stopped for each check, in
// the midst of whatever the background is doing. Between two checks, Budget.Used is watched while they run.
// A sum that is above a lowered size may only fall. The exception in docs/budget.md does not arise, since what may not be evicted always fits.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

const (
	sharers      = 6
	largestFloor = 64 << 10
	keptKeys     = 20 // in a member that may not evict them
)

type sizedCache = ember.Cache[int, int64] // each value is its entry's size

type sharer struct {
	*sizedCache
	keeps bool
}

type budgetSoak struct {
	ledger
	budget  *ember.Budget
	members [sharers]atomic.Pointer[sharer]
	running sync.RWMutex // workers hold it to read, and a check to write
	ceiling int64
	storage []ember.Option // of every second member
	joins   atomic.Int64
}

func soakBudget(set settings) error {
	s := &budgetSoak{ceiling: 4 << 20, storage: set.storage()}
	var err error
	if s.budget, err = ember.NewBudget(s.ceiling); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(set.seed, 0))
	for i := range s.members {
		s.replace(i, random)
	}
	var stop atomic.Bool
	var workers sync.WaitGroup
	for i := range uint64(set.workers) {
		random := rand.New(rand.NewPCG(set.seed, i+1))
		workers.Go(func() {
			for !stop.Load() {
				s.step(random)
			}
		})
	}
	checks := 0
	for start := time.Now(); time.Since(start) < set.duration/4 && s.failure() == nil; checks++ {
		s.watchSum(time.Millisecond)
		s.checkSum(random)
	}
	stop.Store(true)
	workers.Wait()

	s.check(await("a lowered budget to be reached", func() bool { return s.sum() <= s.budget.Size() }))
	for i := range s.members {
		s.check(s.members[i].Load().Close())
	}
	if used := s.budget.Used(); used != 0 {
		s.fail("closed caches use %d bytes of the budget", used)
	}
	fmt.Fprintf(set.progress, "shared budget: %d checks, %d joins\n", checks, s.joins.Load())
	return s.failure()
}

// replace puts a new cache in a member's place, and closes the old one.
func (s *budgetSoak) replace(i int, random *rand.Rand) {
	policy := oneOf(random, ember.Adaptive, ember.Adaptive, ember.AdaptiveCost, ember.AllKeysLRU, ember.AllKeysLFU, ember.VolatileLRU, ember.NoEviction)
	opts := []ember.Option{
		ember.WithBudget(s.budget), ember.WithPolicy(policy),
		ember.WithSizer(func(_ int, size int64) int64 { return size }), ember.WithOnRemove(func(int, int64, ember.Cause) {}),
		ember.WithMinMemory(oneOf[int64](random, 0, largestFloor)),
	}
	if i%2 == 1 {
		opts = append(opts, s.storage...)
	}
	c, err := ember.New[int, int64](opts...)
	if err != nil {
		s.check(err)
		return
	}
	s.joins.Add(1)
	m := &sharer{sizedCache: c, keeps: policy == ember.VolatileLRU || policy == ember.NoEviction}
	for key := 1; m.keeps && key <= keptKeys; key++ {
		s.check(c.Set(-key, 100))
	}
	if old := s.members[i].Swap(m); old != nil {
		s.checkKept(old)
		s.check(old.Close())
	}
}

func (s *budgetSoak) checkKept(m *sharer) {
	for key := 1; m.keeps && key <= keptKeys; key++ {
		if _, ok := m.Peek(-key); !ok {
			s.fail("a key was taken that %v may not evict", m.Stats().Policy)
		}
	}
}

func (s *budgetSoak) step(random *rand.Rand) {
	s.running.RLock()
	defer s.running.RUnlock()
	i := min(random.IntN(sharers), random.IntN(sharers))
	m, key, size := s.members[i].Load(), random.IntN(3000), random.Int64N(100<<i)
	if m.keeps {
		key %= 50 // what cannot be evicted must fit in the smallest budget
	}
	var err error
	switch dice := random.IntN(5000); {
	case dice == 0:
		s.replace(i, random)
	case dice == 1 && !m.keeps:
		m.Clear()
	case dice == 2:
		err = m.Configure(ember.WithMinMemory(random.Int64N(largestFloor)), ember.WithMaxMemory(oneOf[int64](random, 0, 0, 512<<10)))
	case dice < 6 && !m.keeps:
		err = m.Set(key, random.Int64N(1<<20), ember.TTL(time.Second))
	case dice < 300:
		m.Delete(key)
	case dice < 600:
		_, err = m.GetOrLoad(context.Background(), key, func(context.Context, int) (int64, error) { return size, nil })
	default:
		if _, ok := m.Get(key); !ok {
			err = m.Set(key, size, ember.TTL(time.Second))
		}
	}
	full := m.keeps && errors.Is(err, ember.ErrOutOfMemory)
	if !errors.Is(err, ember.ErrClosed) && !errors.Is(err, ember.ErrTooLarge) && !full {
		s.check(err)
	}
}

func (s *budgetSoak) sum() (bytes int64) {
	for i := range s.members {
		bytes += s.members[i].Load().Stats().UsedBytes
	}
	return bytes
}

// watchSum checks for that long that the sum stays within the size, or falls toward it.
func (s *budgetSoak) watchSum(period time.Duration) {
	size, last := s.budget.Size(), s.ceiling
	for start := time.Now(); time.Since(start) < period; {
		used := s.budget.Used()
		if used > max(last, size) {
			s.fail("the sum rose from %d to %d bytes, in a budget of %d", last, used, size)
		}
		if last = used; used <= size {
			time.Sleep(period / 4) // a lowered size is reached quickly, so only then is it watched without a pause
		}
	}
}

// checkSum stops the workers, checks the sum, and sometimes resizes the budget.
func (s *budgetSoak) checkSum(random *rand.Rand) {
	s.running.Lock()
	defer s.running.Unlock()
	sum := s.sum()
	if sum > s.ceiling {
		s.fail("the members use %d bytes, above the ceiling of %d in a budget of %d", sum, s.ceiling, s.budget.Size())
	}
	s.ceiling = max(s.budget.Size(), sum)
	if random.IntN(10) != 0 {
		return
	}
	if floors := s.floors(); floors > 1 && s.budget.Resize(floors-1) == nil {
		s.fail("the budget was resized below its floors")
	}
	s.check(s.budget.Resize(oneOf[int64](random, 1<<20, 2<<20, 4<<20)))
	s.ceiling = max(s.budget.Size(), s.sum())
}

func (s *budgetSoak) floors() (bytes int64) {
	for i := range s.members {
		bytes += s.members[i].Load().Stats().MinMemory
	}
	return bytes
}
