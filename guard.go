package ember

// A cache's part in the guard, which lowers its limit while the process is about to pass GOMEMLIMIT.
// internal/pressure decides by how much. A cache joins when it is made, or on a tick if the limit is set later.
//
// Go's collector frees a span only when every object in it is dead, so evicting scattered entries frees next to
// nothing for objects of another size. When such spans are the trouble, a sweep replaces the policy: it walks
// the dict once, and evicts the entries whose values lie in a random part of the heap's regions.
//
// Sweeps and evictions run in the background. That can be starved just when it is needed, so each write helps with a bounded step.

import (
	"math"
	"math/rand/v2"
	"reflect"
	"sync"
	"unsafe"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/pressure"
	"github.com/ember/ember/internal/share"
)

const (
	// A write polls the guard one time in writesPerPoll, or always if it is large.
	writesPerPoll, bytesPerPoll = 32, 32 << 10

	// helpFactor is how many times its own size a write evicts from a guarded cache that is above its limit.
	helpFactor = 64

	regionBits = 18  // a region is several of the largest spans for small objects
	sweepBatch = 256 // entries in one step
)

// mayBeGuarded leaves out caches whose results or timers must not depend on the rest of the process,
// and those off the heap, unless their budget may have members that are on it.
func (cfg *config) mayBeGuarded() bool {
	simulated := cfg.seeded && cfg.clock != nil
	return !cfg.isMiniature && !simulated && (!cfg.offHeap || cfg.budget != nil) && !pressure.InBubble()
}

// joinGuard puts the cache under the guard if it is not yet, and both it and the process have a limit.
func (c *core) joinGuard() {
	s := &c.sharing
	if !s.guardable || s.guarded.Load() || c.config.Load().maxMemory == budget.Unlimited ||
		pressure.ProcessLimit() == pressure.Unlimited || pressure.InBubble() {
		return
	}
	c.configuring.Lock()
	defer c.configuring.Unlock()
	cfg := c.config.Load()
	if cfg.closed || cfg.maxMemory == budget.Unlimited {
		return
	}
	if cfg.budget == nil && s.member.Load() == nil {
		_ = c.joinPool(share.NewPool(uncapped), cfg) // one floor always fits
	}
	if m := s.member.Load(); m != nil {
		m.Watch()
		s.guarded.Store(true)
	}
}

// helpGuard is called by w, which needs that many bytes, with no lock and no credit held.
func (c *core) helpGuard(w *write, need int64) {
	if !c.sharing.guarded.Load() {
		return
	}
	if w.hash%writesPerPoll == 0 || need >= bytesPerPoll {
		pressure.Poll()
	}
	if !c.sweepStep(w.postponed) && c.budget.FreeBytes() < 0 {
		c.evictExcess(helpFactor*need, w.postponed)
	}
}

func (cfg *config) logPressure(limit int64, why pressure.Reading) {
	cfg.log().Warn("ember: the process is about to pass GOMEMLIMIT, so the cache gives up room until there is enough; "+
		"if this lasts, lower its size or look for values that keep more memory alive than they show",
		"cache", cfg.name, "limit", limit, "GOMEMLIMIT", why.Limit, "live", why.Live, "fragmentation", why.Pinned-why.Live)
}

// A sweep evicts the entries in some regions.
type sweep struct {
	seed uint64
	part float64 // of the regions
	// least is where it stops early. The regions that it takes may hold more than their part.
	least int64

	mu     sync.Mutex // guards cursor, and is taken before a shard's lock
	cursor uint64
}

// startSweep begins to work off the excess over the limit, in place of any sweep under way, whose regions it keeps.
func (c *core) startSweep() {
	used, limit := c.budget.Bytes(), c.budget.MaxBytes()
	if c.offHeap != nil || used-limit <= used/32 {
		return // it has no spans, or the excess is not worth a walk
	}
	s := &sweep{seed: rand.Uint64(), least: max(limit-limit/4, c.config.Load().minMemory)}
	if old := c.sharing.sweep.Load(); old != nil {
		s.seed, s.part = old.seed, old.part
	}
	s.part += (1 - s.part) * float64(used-limit) / float64(used)
	c.sharing.sweep.Store(s)
}

func (s *sweep) takes(address uintptr) bool {
	var source rand.PCG
	source.Seed(s.seed, uint64(address>>regionBits))
	return float64(source.Uint64()) < s.part*math.MaxUint64
}

// sweepStep advances the sweep, and reports false if there is none.
func (c *core) sweepStep(postponed *[]notice) bool {
	s := c.sharing.sweep.Load()
	if s == nil {
		return false
	}
	o := c.begin()
	o.reclaiming = true
	c.readClockIfNeeded(&o)
	s.mu.Lock()
	batch, cursor := c.steps(s.cursor, sweepBatch, sweepBatch, make([]*entry.Entry, 0, 2*sweepBatch))
	s.cursor = cursor
	s.mu.Unlock()
	for _, e := range batch {
		if !o.cfg.policy.mayEvict(e) || !s.takes(c.addressOf(e)) {
			continue
		}
		if c.budget.Bytes()-c.layout.Cost(e) < s.least {
			cursor = endOfWalk
			break
		}
		c.unlinkIf(e.Hash(), c.is(e), &o, func(_ *shard, e *entry.Entry) (Cause, bool) { return c.causeOr(e, Evicted, o.now), true })
		c.releaseCredit(&o)
	}
	if cursor >= endOfWalk {
		c.sharing.sweep.CompareAndSwap(s, nil)
	}
	c.finishInBackground(&o, postponed)
	return true
}

// addressOf returns where most of e's memory probably is. It follows no pointer of the value.
func (c *core) addressOf(e *entry.Entry) (address uintptr) {
	switch t := c.sharing.valueType; {
	case !c.layout.WordValues():
		address, _ = largestTarget(reflect.NewAt(t, e.ValueAddress()).Elem())
	case t.Kind() == reflect.Pointer || t.Kind() == reflect.Map:
		address = c.layout.Word(e) // it may be replaced in place meanwhile
	}
	if address == 0 {
		return uintptr(unsafe.Pointer(e))
	}
	return address
}

// largestTarget returns the address and rough size of the largest thing that v refers to directly.
func largestTarget(v reflect.Value) (address uintptr, size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Pointer(), v.Len()
	case reflect.Slice:
		return v.Pointer(), v.Cap() * int(v.Type().Elem().Size())
	case reflect.Pointer, reflect.Map:
		return v.Pointer(), 1 // a pointer in a struct often leads to something shared
	case reflect.Interface:
		return largestTarget(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if a, s := largestTarget(v.Field(i)); a != 0 && s > size {
				address, size = a, s
			}
		}
	}
	return address, size
}
