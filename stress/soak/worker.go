package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ember/ember"
)

const (
	commonKeys     = 1 << 15
	commonTags     = 100
	maxLeases      = 8
	callsPerSample = 16 // of the budget
)

// A worker makes random calls on one goroutine.
type worker struct {
	*soak
	random *rand.Rand
	leases []heldLease
	cursor uint64
}

type heldLease struct {
	ember.Lease[*item]
	state *atomic.Int32
}

func (w *worker) run(stop *atomic.Bool) {
	for !stop.Load() {
		for range callsPerSample {
			w.call()
		}
		w.calls.Add(callsPerSample)
		w.checkBudget()
	}
	for len(w.leases) > 0 {
		w.release()
	}
}

func (w *worker) call() {
	defer func() {
		if problem := recover(); problem != nil && problem != any(errDeliberate) {
			panic(problem)
		}
	}()
	switch key, choice := w.key(), w.random.IntN(1000); {
	case choice < 300:
		w.read(key)
	case choice < 700:
		w.write(key)
	case choice < 800:
		w.change(key)
	case choice < 999:
		w.load(key)
	default:
		w.useWholeCache()
	}
}

// key is often a hot one, and sometimes one that never returns, so that what a key leaves behind adds up.
func (w *worker) key() string {
	if w.random.IntN(4) == 0 {
		return strconv.FormatUint(w.random.Uint64(), 36)
	}
	return strconv.Itoa(w.random.IntN(commonKeys >> w.random.IntN(15)))
}

func (w *worker) tag() string {
	if w.random.IntN(2) == 0 {
		return w.key()
	}
	return strconv.Itoa(w.random.IntN(commonTags))
}

func (w *worker) lifetime() time.Duration {
	return oneOf(w.random, time.Millisecond, 30*time.Millisecond, time.Second, time.Hour)
}

func (w *worker) options() (opts []ember.SetOption) {
	if w.random.IntN(2) == 0 {
		opts = append(opts, oneOf(w.random, ember.TTL(w.lifetime()), ember.IdleTimeout(w.lifetime()),
			ember.ExpireAt(time.Now().Add(w.lifetime()-time.Millisecond)), ember.KeepTTL(), ember.NoTTL()))
	}
	if w.random.IntN(4) == 0 {
		opts = append(opts, ember.Tags(w.tag(), w.tag()))
	}
	if w.random.IntN(500) == 0 {
		opts = append(opts, ember.Size(100<<10))
	}
	return opts
}

func (w *worker) read(key string) {
	switch w.random.IntN(6) {
	case 0:
		w.cache.Inspect(key)
	case 1:
		if lease, ok := w.cache.Acquire(key); ok {
			w.hold(key, lease)
		}
	default:
		if it, ok := oneOf(w.random, w.cache.Get, w.cache.Get, w.cache.Peek)(key); ok {
			w.see(key, it)
		}
	}
}

func (w *worker) hold(key string, lease ember.Lease[*item]) {
	w.see(key, lease.Value())
	if w.leases = append(w.leases, heldLease{lease, w.stateOf(lease.Value())}); len(w.leases) > maxLeases {
		w.release()
	}
}

func (w *worker) release() {
	lease := w.leases[0]
	if w.leases = w.leases[1:]; lease.state.Load() == reported {
		w.fail("a value of key %s was reported while it was leased", lease.Value().key)
	}
	lease.Release()
}

func (w *worker) write(key string) {
	w.give(key, func(it *item) (bool, error) {
		switch opts := w.options(); w.random.IntN(6) {
		case 0:
			return w.cache.Add(key, it, opts...)
		case 1:
			return w.cache.Replace(key, it, opts...)
		case 2:
			op := oneOf(w.random, ember.Write, ember.Write, ember.Keep, ember.Remove)
			_, _, err := w.cache.Compute(key, func(*item, bool) (*item, ember.Op) {
				misbehave()
				return it, op
			}, opts...)
			return op == ember.Write && err == nil, err
		default:
			err := w.cache.Set(key, it, opts...)
			return err == nil, err
		}
	})
}

// misbehave makes a callback sometimes slow, and sometimes panic.
func misbehave() {
	if dawdle(500); rand.IntN(500) == 0 {
		panic(errDeliberate)
	}
}

func (w *worker) change(key string) {
	switch w.random.IntN(8) {
	case 0:
		w.cache.Delete(key)
	case 1:
		w.cache.Unlink(key)
	case 2:
		if it, ok := w.cache.Take(key); ok {
			w.settle(key, it, returned)
		}
	case 3:
		w.cache.Expire(key, w.lifetime()-time.Millisecond)
	case 4:
		w.cache.ExpireIf(key, w.lifetime(), oneOf(w.random, ember.NX, ember.XX, ember.GT, ember.LT))
	case 5:
		w.cache.Persist(key)
	case 6:
		w.cache.DeleteTag(w.tag())
	default:
		_, err := ember.Incr(w.counters, 0, 1)
		w.check(err)
		w.increments.Add(1)
	}
}

// source is the loader. It may outlive its call, so it does not belong to a worker.
func (s *soak) source(_ context.Context, key string) (*item, error) {
	switch misbehave(); {
	case rand.IntN(20_000) == 0:
		time.Sleep(30 * time.Millisecond) // past the load timeout
	case rand.IntN(10) == 0:
		return nil, ember.ErrNotFound
	case rand.IntN(20) == 0:
		return nil, errDeliberate
	}
	return s.issue(key), nil
}

func (s *soak) sourceOfMany(_ context.Context, keys []string) (map[string]*item, error) {
	misbehave()
	items := map[string]*item{}
	for _, key := range keys[rand.IntN(2):] {
		items[key] = s.issue(key)
	}
	return items, nil
}

func (w *worker) load(key string) {
	ctx, source, opts := context.Background(), w.source, w.options()
	if w.random.IntN(4) == 0 {
		// The loader gets a goroutine of its own, which it may end.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.lifetime())
		defer cancel()
		if w.random.IntN(100) == 0 {
			source = func(context.Context, string) (*item, error) { runtime.Goexit(); return nil, nil }
		}
	}
	var it *item
	var err error
	switch w.random.IntN(6) {
	case 0:
		it, err = w.cache.Refresh(ctx, key, source, opts...)
	case 1:
		var lease ember.Lease[*item]
		if lease, err = w.cache.AcquireOrLoad(ctx, key, source, opts...); err == nil {
			w.hold(key, lease)
		}
	case 2:
		result := ember.Result[*item]{TTL: w.lifetime(), Tags: []string{w.tag()}, NoStore: w.random.IntN(8) == 0}
		it, err = w.cache.GetOrLoadResult(ctx, key, func(ctx context.Context, key string) (_ ember.Result[*item], err error) {
			result.Value, err = source(ctx, key)
			return result, err
		}, opts...)
	case 3:
		var items map[string]*item
		items, err = w.cache.GetOrLoadMany(ctx, []string{key, w.key(), w.key()}, w.sourceOfMany, opts...)
		for key, it := range items {
			w.see(key, it)
		}
	default:
		it, err = w.cache.GetOrLoad(ctx, key, source, opts...)
	}
	if it != nil {
		w.see(key, it)
	}
	if crashed := new(ember.PanicError); !errors.As(err, &crashed) {
		w.check(err, ember.ErrNotFound, errDeliberate, context.DeadlineExceeded)
	} else if crashed.Value != nil && crashed.Value != any(errDeliberate) {
		w.fail("%w\n%s", err, crashed.Stack)
	}
}

func (w *worker) useWholeCache() {
	switch choice := w.random.IntN(200); {
	case choice == 0:
		oneOf(w.random, w.cache.Clear, w.cache.ClearAsync)()
	case choice < 3:
		w.cache.DeleteFunc(func(key string, it *item) bool {
			w.see(key, it)
			misbehave()
			return len(it.payload)%2 == 0
		})
	case choice < 6:
		w.saveAndRestore()
	case choice < 10:
		w.walk()
	case choice < 50:
		w.tune()
	default:
		_, w.cursor = w.cache.Scan(w.cursor, 100)
	}
}

func (w *worker) saveAndRestore() {
	var snapshot bytes.Buffer
	if err := w.cache.Save(&snapshot); err != nil {
		w.check(err)
		return
	}
	if w.random.IntN(2) == 0 {
		w.cache.ClearAsync()
	}
	if w.offHeap {
		w.restoreApart(&snapshot)
		return
	}
	w.check(w.cache.Restore(&snapshot), ember.ErrOutOfMemory)
}

// restoreApart restores into another cache, since the ledger could not tell a restored item from a copy of the saved one.
func (w *worker) restoreApart(snapshot *bytes.Buffer) {
	other, err := w.newItemCache()
	if err != nil {
		w.check(err)
		return
	}
	defer other.Close()
	w.check(other.Restore(snapshot))
	for key, it := range other.All() {
		w.see(key, it)
		w.adopted.Add(1)
	}
}

func (w *worker) walk() {
	seen := map[string]bool{}
	for key, it := range w.cache.All() {
		if w.see(key, it); seen[key] {
			w.fail("All yielded key %s twice", key)
		}
		if seen[key] = true; len(seen)%50 == 0 {
			w.change(key)
		}
	}
}

// tune changes everything but the limits and the policy.
func (w *worker) tune() {
	flip := func() bool { return w.random.IntN(2) == 0 }
	w.check(w.cache.Configure(
		ember.WithTTL(oneOf(w.random, 0, 100*time.Millisecond, time.Hour)), ember.WithIdleTimeout(oneOf(w.random, 0, 0, time.Second)),
		ember.WithTTLJitter(w.random.Float64()/2), ember.WithPassiveExpiry(w.random.IntN(4) == 0),
		ember.WithRefreshAfter(oneOf(w.random, 0, 5*time.Millisecond)), ember.WithNegativeTTL(oneOf(w.random, 0, 50*time.Millisecond)),
		ember.WithHz(1+w.random.IntN(500)), ember.WithExpireEffort(1+w.random.IntN(10)),
		ember.WithSamples(1+w.random.IntN(16)), ember.WithEvictionTenacity(w.random.IntN(20)),
		ember.WithLazyFree(ember.LazyFree{Eviction: flip(), Expire: flip(), ServerDel: flip(), UserDel: flip(), UserFlush: flip()})))
}
