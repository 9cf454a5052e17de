package ember

// Making room: for one write, by evicting until its credit is enough, and after a lowered limit, in
// slices of time. internal/budget has the counters, and evict.go chooses the victims.

import (
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
)

const (
	// gatherStep is how many bytes beyond its own size a write evicts toward room that a table wants.
	gatherStep = 256
	// victimsPerTurn is how many entries are evicted before others get a turn with the evictor, or the time is looked at.
	victimsPerTurn = 16
)

// reserve gives w credit for need, and e its eviction field. It reports false if there is no room to be had.
func (c *core) reserve(w *write, e *entry.Entry, need budget.Room) bool {
	o := &w.op
	// Whatever may read the clock comes first: should that panic, no credit is held.
	if w.old != nil {
		e.InitField(c.fieldAfterWrite(w.old, w.unobserved, o.cfg))
		if need.Bytes <= 0 || c.budget.Reserve(need, &o.credit, c.bytesToLeave(o.cfg)) {
			return true
		}
	} else {
		c.keepTime(o.cfg)
	}
	if m := c.sharing.member.Load(); m != nil && !c.askForRoom(m, w, need.Bytes) {
		return false
	}
	if w.freeRoomOnly {
		e.InitField(w.field)
		return c.budget.Reserve(need, &o.credit, c.bytesToLeave(o.cfg))
	}
	c.readClockIfNeeded(o)
	v := c.takeEvictor(o.cfg)
	fits := c.makeRoom(v, need, o) || c.budget.Reserve(need, &o.credit, c.bytesForGrowth(w))
	if fits && w.old == nil {
		if !w.hasField {
			w.field, w.hasField = c.admit(v, w), true
		}
		e.InitField(w.field)
	}
	v.mu.Unlock()
	return fits
}

// bytesToLeave returns the free bytes that a write leaves alone while it can evict: those that are
// being gathered for a table, and those that are kept for failed loads.
func (c *core) bytesToLeave(cfg *config) int64 {
	return c.budget.Wanted() + c.unusedFailureShare(cfg)
}

// makeRoom evicts until o has credit for need, and reports false if it ran out of victims.
// It takes none of bytesToLeave, and gathers a little more toward them.
func (c *core) makeRoom(v *evictor, need budget.Room, o *operation) bool {
	for victims := 1; !c.budget.Reserve(need, &o.credit, c.bytesToLeave(o.cfg)); victims++ {
		forgot := o.credit.Entries+max(c.budget.FreeEntries(), 0) >= need.Entries && c.forgetExcessFailure(o)
		if !forgot && !c.evictOne(v, o) {
			return false
		}
		if o.credit.Covers(need) {
			break
		}
		if victims%victimsPerTurn == 0 {
			c.shareEvictor(v, o.cfg)
		}
	}
	// Above a lowered limit no byte comes free until all the excess is gone, and writes would evict what smaller tables can save.
	if wanted := c.bytesToLeave(o.cfg); wanted != 0 && c.budget.FreeBytes() >= 0 {
		c.gatherRoom(v, need, wanted, o)
	}
	return true
}

// gatherRoom evicts a little more than the write needs, while the wanted bytes are not free.
func (c *core) gatherRoom(v *evictor, need budget.Room, wanted int64, o *operation) {
	for victims := 1; ; victims++ {
		spare := o.credit.Bytes - need.Bytes
		if c.budget.FreeBytes() >= wanted-spare {
			c.ticker.Wake() // it starts the resize if no write to that shard does, and ends the gathering
			return
		}
		if spare >= max(need.Bytes, 0)+gatherStep || !c.forgetExcessFailure(o) && !c.evictOne(v, o) {
			return
		}
		if victims%victimsPerTurn == 0 {
			c.shareEvictor(v, o.cfg)
		}
	}
}

// bytesForGrowth returns the free bytes that w must leave although nothing can be evicted. Without
// that, a full cache whose entries become smaller could never grow its tables.
func (c *core) bytesForGrowth(w *write) int64 {
	if wanted := c.budget.Wanted(); wanted != 0 && w.stored == nil && c.dict.crowded(w.hash) {
		return wanted
	}
	return 0
}

// confirmFull releases the credit of a write of e that found neither room nor a victim.
// It returns ErrOutOfMemory if stored entries leave no room. It returns nil if the write should try
// again, because the room was held by other writes under way, or by what is only overhead, or because its key has changed.
func (c *core) confirmFull(w *write, e *entry.Entry, need budget.Room) error {
	c.releaseCredit(&w.op)
	if w.freeRoomOnly {
		return ErrOutOfMemory
	}
	fits := func(need, used, limit int64) bool { return need <= 0 || need <= limit-used }
	if m := c.sharing.member.Load(); m != nil && fits(need.Entries, c.budget.Entries(), c.budget.Limit().Entries) && m.Claim(need.Bytes) {
		return nil
	}
	policy, limit, bytesBefore := w.op.cfg.policy, c.budget.Limit(), c.budget.Bytes()
	c.dict.eachShard(func(s *shard) {
		for s.count <= 1 && c.resize(s, backgroundSteps, limit.Bytes) {
			continue // every byte may be needed
		}
	})
	total := c.dict.total()
	victims := policy.evictable(total)
	if w.stored != nil && policy.mayEvict(w.stored) {
		victims--
	}
	if current, _ := c.findKeyOf(e); !c.same(current, w.stored) || victims > 0 {
		return nil
	}
	need.Bytes += c.bytesForGrowth(w)
	if need.Bytes > c.budget.FreeBytes() {
		c.dropHistory()
		c.forgetFailure(&w.op)
		c.releaseCredit(&w.op)
	}
	stored := budget.Room{Entries: int64(total.count), Bytes: total.bytes + c.overheadBytes()}
	roomLeft := fits(need.Entries, stored.Entries, limit.Entries) && fits(need.Bytes, stored.Bytes, limit.Bytes)
	if c.budget.Bytes() < bytesBefore || roomLeft && (need.Bytes <= 0 || !c.stalled()) {
		runtime.Gosched()
		return nil
	}
	if w.op.cfg.budget != nil && c.config.Load().closed {
		return nil // it has left its pool, so it gets no room; the next attempt returns ErrClosed
	}
	return fmt.Errorf("%w (policy %v, %d entries, %d bytes)", ErrOutOfMemory, policy, stored.Entries, stored.Bytes)
}

// overheadBytes returns all that is in the budget and is not the cost of an entry.
func (c *core) overheadBytes() int64 {
	return c.counts.tableBytes.Load() + c.tags.Bytes() + c.meter.SharedBytes() + c.model.HistoryBytes() +
		c.loads.failures.bytes.Load() + c.budget.Aside()
}

// sliceFor returns how long one slice of eviction may run, by Redis's formula.
func sliceFor(tenacity int) time.Duration {
	switch {
	case tenacity <= 10:
		return time.Duration(tenacity) * 50 * time.Microsecond
	case tenacity < 100:
		return time.Duration(float64(500*time.Microsecond) * math.Pow(1.15, float64(tenacity-10)))
	}
	return math.MaxInt64
}

// reclaimSlice evicts toward a lowered limit for one slice of time. It reports whether another slice would get further.
func (c *core) reclaimSlice() bool {
	start, slice := time.Now(), sliceFor(c.config.Load().tenacity)
	for c.sweepStep(nil) {
		if time.Since(start) >= slice {
			return true
		}
	}
	for {
		o, over := c.begin(), c.budget.Exceeded()
		c.overage.observe(over)
		if !over {
			c.endReclaiming(o.cfg)
			return false
		}
		c.trimHistory()
		// Tables shrink first, or entries would be evicted to pay for empty buckets.
		if c.budget.FreeBytes() < 0 && c.resizeFor(slice-time.Since(start), o.cfg) {
			return true
		}
		evicting := c.reclaim(&o, 0, func(victims int, _ int64) bool { return victims < victimsPerTurn && c.budget.Exceeded() })
		c.finish(&o)
		if !evicting {
			if c.resizeFor(slice, o.cfg) { // smaller tables are all that is left to gain
				return true
			}
			c.endReclaiming(o.cfg)
			return false
		}
		if time.Since(start) >= slice {
			return true
		}
	}
}

// reclaim evicts toward a lowered limit while more, which is given the victims and bytes so far, asks for it.
// It leaves o up to hold bytes of credit, and reports false if it ran out of victims.
func (c *core) reclaim(o *operation, hold int64, more func(victims int, freed int64) bool) (found bool) {
	o.reclaiming = true
	c.readClockIfNeeded(o)
	v := c.takeEvictor(o.cfg)
	c.reclaiming.Lock()
	found = true
	for victims, freed := 0, int64(0); found; victims++ {
		if victims != 0 && victims%victimsPerTurn == 0 {
			c.reclaiming.Unlock()
			c.shareEvictor(v, o.cfg)
			c.reclaiming.Lock()
		}
		if !more(victims, freed) {
			break
		}
		found = c.budget.FreeBytes() < 0 && c.forgetExcessFailure(o) || c.evictOne(v, o)
		freed += o.credit.Bytes - min(freed, hold)
		held := min(freed, hold)
		c.budget.ReleaseEvicted(budget.Room{Entries: o.credit.Entries, Bytes: o.credit.Bytes - held})
		o.credit = budget.Room{Bytes: held}
	}
	c.reclaiming.Unlock()
	v.mu.Unlock()
	if !found {
		c.budget.ReleaseAside()
	}
	return found
}

// reclaimAsCredit is reclaim that leaves o up to that many bytes of credit, for as long as more says so. The victims are
// reported in the background: no listener may run while credit is held, and one could come to wait for the caller's load.
// That can take the queue past its bound, but only in proportion to these bytes.
func (c *core) reclaimAsCredit(o *operation, bytes int64, more func(freed int64) bool) (found bool) {
	c.lazy.owing.Add(1)
	defer c.lazy.endOwing()
	found = c.reclaim(o, bytes, func(_ int, freed int64) bool { return more(freed) })
	if o.first.entry != nil {
		c.enqueue(c.jobFor(o.takeNotices(nil)), true)
	}
	return found
}

// overage times how long the cache is above a lowered limit.
type overage struct {
	mu    sync.Mutex
	since time.Time // zero while within the limit
	past  time.Duration
}

func (o *overage) observe(over bool) (current, total time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.since.IsZero() {
		current = time.Since(o.since)
	} else if over {
		o.since = time.Now()
	}
	if !over {
		o.since, o.past, current = time.Time{}, o.past+current, 0
	}
	return current, o.past + current
}
