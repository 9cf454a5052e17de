package ember

// Retry delays. After a load fails, its key is not loaded again for a while.
//
// A key that has a stale value keeps the delay in its entry, at no cost. For a key that has none, the
// failure is registered in the shard in place of the flight, so that whatever ends a flight ends the
// delay too. Such failures count against the budget. They use free room, so an outage costs no value
// that can still be served. Writes keep a small share of the budget free for them, and take back what
// they use beyond it. Only where no write has freed that share yet do failures evict for a part of it.

import (
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/sizeof"
)

const (
	maxDoublings = 5
	// A failure is remembered for this many of the first delay, which is longer than any delay, so that the next can be longer.
	rememberedDelays = 2 << maxDoublings

	failureShare = 32 // of the byte budget
	// minFailures may be remembered under any limit on entries, and otherwise as many as that limit.
	minFailures = 1024
)

var errRetryDelayed = errors.New("ember: the last load of this key failed, and its retry delay has not passed")

// A failure is the part of a flight that only a remembered failure has.
type failure struct {
	retryAt, forgetAt int64
	bytes             int64
	element           *list.Element
}

// failures lists the remembered failures, the oldest first. Its lock is taken under a shard's.
type failures struct {
	bytes atomic.Int64
	mu    sync.Mutex
	list  list.List // of *flight
}

func (fs *failures) add(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.failure.element = fs.list.PushBack(f)
	fs.bytes.Add(f.failure.bytes)
}

// remove returns the bytes that f took, which is none unless it is a failure.
func (fs *failures) remove(f *flight) int64 {
	if f.failure == nil {
		return 0
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.list.Remove(f.failure.element)
	fs.bytes.Add(-f.failure.bytes)
	return f.failure.bytes
}

// oldest returns the oldest failure, or nil, and how many there are.
func (fs *failures) oldest() (*flight, int) {
	if fs.bytes.Load() == 0 {
		return nil, 0
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.list.Len() == 0 {
		return nil, 0
	}
	return fs.list.Front().Value.(*flight), fs.list.Len()
}

// retryIsDelayed reports whether the last reload of e failed, and the next is not due yet.
func (cfg *config) retryIsDelayed(e *entry.Entry, now int64) bool {
	return cfg.retryDelay != 0 && e.Has(entry.HasRefresh) && e.NextAttempt().Failures() > 0 && now < e.NextAttempt().Due()
}

// delayError returns what a caller gets in place of a new load, or nil if no retry delay holds. f is what
// is registered for the key and cannot be joined, and old is its live entry. Either may be nil.
func delayError(f *flight, old *entry.Entry, now int64, cfg *config) error {
	switch {
	case cfg.retryDelay == 0:
	case f != nil && f.failure != nil && now < f.failure.retryAt:
		return f.err
	case old != nil && cfg.retryIsDelayed(old, now):
		return errRetryDelayed
	case f != nil && f.load != nil && f.load.call.TimedOutWithin(cfg.retryDelay):
		return errLoadTimeout // callers of a busy key come before the timer that records this
	}
	return nil
}

// afterDelays returns the reading that is some multiple of the first delay from now.
func afterDelays(now int64, multiple float64, cfg *config) int64 {
	return clock.Add(now, time.Duration(min(float64(cfg.retryDelay)*multiple, math.MaxInt64/2)))
}

// retryAt returns when a key may be loaded again, if that many of its loads had failed in a row before this one.
func (c *core) retryAt(now int64, earlierFailures int, cfg *config) int64 {
	return afterDelays(now, float64(int(1)<<min(earlierFailures, maxDoublings))*(1+c.randomFraction(cfg)/2), cfg)
}

// endFailed ends the registration of a flight that failed with err, and starts its key's retry delay.
func (c *core) endFailed(f *flight, err error, tags []string) {
	// A cancellation or a cycle says nothing about the source.
	if c.config.Load().retryDelay != 0 && !f.load.call.Interrupted() && !errors.Is(err, context.Canceled) && !errors.Is(err, ErrLoadCycle) {
		c.delayRetry(f, err, tags) // first, or a caller could start another load in between
	}
	c.endUnstored(f, false)
}

// delayRetry may be called twice for one failure, when the load times out and when its loader returns.
func (c *core) delayRetry(f *flight, err error, tags []string) {
	cfg := c.config.Load()
	defer func() { // the caller's clock or error may panic, and f's waiters are still to be woken
		if problem := recover(); problem != nil {
			cfg.log().Error("ember: a retry delay could not start", "panic", problem)
		}
	}()
	switch {
	case f.state.Load() != pending:
	case f.old == nil:
		c.rememberFailure(f, err, tags)
	case f.old.Has(entry.HasRefresh):
		next := entry.NewAttempt(c.retryAt(c.clock.Now(), f.failures, cfg), f.failures+1)
		c.withStored(f.old, func(e *entry.Entry) {
			for !e.MoveAttempt(e.NextAttempt(), next) {
				continue
			}
		})
	}
}

// rememberFailure registers a failure in place of f, if f is still registered and there is room.
func (c *core) rememberFailure(f *flight, err error, tags []string) {
	o := c.begin()
	now := c.readClock(&o)
	failed := &flight{
		holder: c.typed.copyEntry(0, c.typed.holdKeyOf(f.holder)), err: err, inherited: tags, checked: f.load.since, failures: f.failures + 1,
		failure: &failure{retryAt: c.retryAt(now, f.failures, o.cfg), forgetAt: afterDelays(now, rememberedDelays, o.cfg)},
	}
	c.copyKeyStrings(failed.holder)
	need := budget.Room{Bytes: c.failureCost(failed)}
	failed.failure.bytes = need.Bytes

	if _, count := c.loads.failures.oldest(); int64(count) >= max(o.cfg.maxEntries, minFailures) {
		c.forgetFailure(&o)
	}
	fits := c.budget.Reserve(need, &o.credit, c.budget.Wanted())
	fits = fits || c.claimFailureShare(need, &o)
	for !fits && need.Bytes <= c.budget.MaxBytes()/failureShare && c.forgetFailure(&o) {
		fits = c.budget.Reserve(need, &o.credit, c.budget.Wanted())
	}
	s := c.dict.shardOf(f.holder.Hash())
	s.mu.Lock()
	if c.isRegistered(s, f) {
		c.unregister(s, f)
		if fits {
			c.register(s, failed)
			c.loads.failures.add(failed)
			o.credit.Bytes -= need.Bytes
		}
	}
	s.mu.Unlock()
	c.releaseCredit(&o)
	c.ticker.Wake()
}

// claimFailureShare gets o credit for a failure in a cache that is full without having kept their share free: the delay was
// only just turned on, the limit was lowered, or its budget is all with other caches. In an outage no write comes to mend that.
// It stops at half the share, so that a cache that has kept about all of it evicts nothing.
func (c *core) claimFailureShare(need budget.Room, o *operation) bool {
	c.releaseCredit(o)
	least := (c.loads.failures.bytes.Load() + need.Bytes) * 2 * failureShare // the limit of which that is half the share
	if c.budget.MaxBytes() < least {
		m := c.sharing.member.Load()
		return m != nil && c.budget.MaxBytes() < o.cfg.fullBytes()/failureShare && least <= o.cfg.fullBytes() &&
			m.Ask(need.Bytes) && c.budget.Reserve(need, &o.credit, c.budget.Wanted())
	}
	if c.budget.Entries() < failureShare { // one victim would be more than the share
		return false
	}
	c.reclaimAsCredit(o, need.Bytes, func(freed int64) bool { return freed < need.Bytes })
	return o.credit.Covers(need)
}

// failureCost returns about what a remembered failure keeps alive.
func (c *core) failureCost(f *flight) int64 {
	const word = int64(unsafe.Sizeof(f))
	const mapSlot = 4 * word
	bytes := mapSlot + c.layout.Cost(f.holder) + c.sizeOfKey(f.holder).Bytes
	for _, size := range []uintptr{unsafe.Sizeof(flight{}), unsafe.Sizeof(failure{}), unsafe.Sizeof(list.Element{})} {
		bytes += sizeof.Alloc(size, true)
	}
	var crash *PanicError
	if errors.As(f.err, &crash) {
		bytes += int64(cap(crash.Stack))
	}
	tagBytes, _ := sizeof.Of(f.inherited) // strings can always be measured
	// An error may point to a request or a client that is in use, so it is judged by its text, which a wrapped one holds twice.
	const errorHeaders = 8 * word
	return bytes + tagBytes + errorHeaders + 2*int64(len(f.err.Error()))
}

// forgetFailure forgets the oldest failure and credits o with its room. It reports false if there is none.
func (c *core) forgetFailure(o *operation) bool {
	f, _ := c.loads.failures.oldest()
	if f == nil {
		return false
	}
	s := c.dict.shardOf(f.holder.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.isRegistered(s, f) {
		o.credit.Bytes += c.unregister(s, f)
	}
	return true
}

// unusedFailureShare returns how many more bytes failures may claim.
func (c *core) unusedFailureShare(cfg *config) int64 {
	if !cfg.keepsRoomForFailures {
		return 0
	}
	return max(c.budget.MaxBytes()/failureShare-c.loads.failures.bytes.Load(), 0)
}

// forgetExcessFailure is forgetFailure if failures take more than their share.
func (c *core) forgetExcessFailure(o *operation) bool {
	bytes := c.loads.failures.bytes.Load()
	return bytes != 0 && bytes > c.budget.MaxBytes()/failureShare && c.forgetFailure(o)
}

// forgetOldFailures spends up to limit on forgetting failures that no longer matter, and reports whether any are left.
func (c *core) forgetOldFailures(limit time.Duration) bool {
	o, start := c.begin(), time.Now()
	defer c.releaseCredit(&o)
	for {
		f, _ := c.loads.failures.oldest()
		if f == nil || c.readClock(&o) < f.failure.forgetAt || time.Since(start) > limit {
			return f != nil
		}
		c.forgetFailure(&o)
	}
}
