package ember

// Writes in place. If a new entry would differ from the key's present one only in a value of one word, and
// perhaps in a later deadline, the write changes those in the present entry. That saves the allocation, and
// readers on other cores keep most of what they have cached. So a version of a key is an entry together with its word.
//
// The value changes before the times, and those only grow. A reader in between sees the new value with
// the old deadline, and asks under the shard's lock if that has come. Calls that report the times read them
// under that lock too, and a write that was planned from them checks them there (recheck).
//
// Off the heap, readers hold the lock, so Set can rewrite any value that fits the same chunks. The entry then gets a new serial number.

import (
	"unsafe"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/offheap"
	"github.com/ember/ember/internal/table"
)

// A version is what a key held at some moment. Its entry is nil if it held nothing.
type version struct {
	entry *entry.Entry
	word  uintptr
}

// isVersion reports whether e, which may be nil, is still v. The answer lasts while the shard's lock is held.
func (c *core) isVersion(e *entry.Entry, v *version) bool {
	return c.same(e, v.entry) && (e == nil || c.offHeap != nil || c.layout.Word(e) == v.word)
}

// overwrite replaces the value in e with the one at value, and reports whether it could: if e is still at its place, and live.
// Unless seen is nil, that must be the key's version. It declines during a resize, which every write must advance.
//
// w is a planned write that fitsInPlace. If it is nil, the times stay, and e must have nothing that needs a plan.
func (c *core) overwrite(e *entry.Entry, at table.Place, value unsafe.Pointer, seen *version, w *write) bool {
	cfg, meta, now := c.config.Load(), e.Meta(), clock.Past
	switch {
	case w != nil:
		cfg, now = w.op.cfg, w.op.now
	case !cfg.updatesInPlace || meta.Has(entry.Larger) || (meta.Has(entry.HasSize) || cfg.needs.measures) && !c.needsNoMeasuring(e, cfg):
		return false
	case meta.Has(entry.HasDeadline) && e.Timed():
		now = c.clock.Bound()
	}
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	t := c.dict.tableOf(s)
	if !at.Holds(e, t) || t.Next() != nil || now >= e.SteadyDeadline() || c.config.Load() != cfg ||
		seen != nil && !c.isVersion(e, seen) || w != nil && !c.mayExtend(w) {
		s.mu.Unlock()
		return false
	}
	c.layout.StoreWord(e, value)
	if w != nil && meta.Has(entry.HasDeadline) {
		e.Extend(w.life.Limit, w.deadline)
	}
	if s.flights != 0 {
		c.endFlightOf(s, e)
	}
	s.mu.Unlock()
	if !c.recency.IsCurrent(uint32(e.Meta())) {
		c.touch(e)
	}
	return true
}

// endFlightOf is endFlight for a write that has no operation. The lock is held.
func (c *core) endFlightOf(s *shard, e *entry.Entry) {
	var o operation
	c.endFlight(s, e.Hash(), c.hasKeyOf(e), &o)
	c.releaseCredit(&o)
}

// needsNoMeasuring reports whether e has the right cost for any value.
func (c *core) needsNoMeasuring(e *entry.Entry, cfg *config) bool {
	if c.meter.fixedValues {
		return !e.Is(entry.Stated)
	}
	return !cfg.needs.measures && !e.Is(entry.Measured)
}

// overwritePlanned carries out w in the key's present entry, if it can.
func (c *core) overwritePlanned(w *write, value unsafe.Pointer) bool {
	var seen *version
	if w.requires == unchanged {
		seen = &w.seen
	}
	if !c.fitsInPlace(w, value) || !c.overwrite(w.old, w.at, value, seen, w) {
		return false
	}
	if c.forecast.Samples(w.hash) {
		c.forecastWrite(w, w.old)
	}
	return true
}

// fitsInPlace reports whether w's entry would have the parts, tags and cost of w.old.
func (c *core) fitsInPlace(w *write, value unsafe.Pointer) bool {
	e, cfg := w.old, w.op.cfg
	switch {
	case !c.mayReuse(w, e) || w.shape&entry.HasExtras != 0 && (!w.keepsTags() || e.Shares() != nil):
		return false
	case c.needsNoMeasuring(e, cfg):
		return true
	case !cfg.needs.measures || c.meter.custom || e.Flags() != entry.Measured || !e.KeyIsText() && !c.meter.FixedKeys():
		return false
	}
	bytes, ok := c.meter.PointerBytes(value, uint64(w.hash))
	return ok && bytes == c.layout.Cost(e)-c.layout.OwnCost(e)
}

// mayReuse reports whether e has the shape that w planned, w states no size or cost, and the limits still allow e.
func (c *core) mayReuse(w *write, e *entry.Entry) bool {
	cfg := w.op.cfg
	return w.shape == e.Meta().Shape() && !w.options.stated && w.options.cost == 0 && c.layout.Cost(e) <= min(cfg.maxEntrySize, cfg.maxMemory-smallestTableCost)
}

// mayExtend reports whether w.old is still live, and can take w's lifetime in place. The lock is held.
func (c *core) mayExtend(w *write) bool {
	return w.life.Extends(w.old.Lifetime()) && c.causeOr(w.old, unreported, w.op.now) == unreported
}

// overwriteStored carries out w, a Set off the heap that was planned as for a new key, in the entry that isKey accepts.
// If it cannot, it leaves in w.stored a copy of that entry, or nil.
func (c *core) overwriteStored(w *write, isKey func(*entry.Entry) bool, value unsafe.Pointer) bool {
	s, _ := c.lockForKey(w.hash)
	defer s.mu.Unlock()
	t := c.dict.tableOf(s)
	e, at := t.Find(w.hash, isKey)
	if e == nil || t.Next() != nil || !c.fitsStored(w, e) || !offheap.Overwrite(e, c.layout.ValueBytes(value)) {
		w.stored = c.export(e)
		return false
	}
	if w.deadline < e.SteadyDeadline() {
		at.Replace(e, w.deadline) // for the table's index of deadlines
	}
	if w.shape&entry.HasDeadline != 0 {
		e.InitLifetime(w.life, w.deadline)
	}
	e.InitField(c.fieldAfterWrite(e, false, w.op.cfg))
	c.stamp(s, e, e)
	if s.flights != 0 {
		c.endFlightOf(s, e)
	}
	return true
}

// fitsStored reports whether the stored entry e is live, and would differ from w's only in its value and times. The lock is held.
func (c *core) fitsStored(w *write, e *entry.Entry) bool {
	cfg := w.op.cfg
	return cfg.overwritesStored && cfg == c.config.Load() && !c.forecast.Samples(w.hash) && c.mayReuse(w, e) && e.Flags() == entry.Stored &&
		w.shape&(entry.HasExtras|entry.HasRefresh) == 0 && w.options.expiry != keepTTLOption && !w.life.Wall && !e.Lifetime().Wall &&
		e.Timed() == (w.deadline != clock.Never) && w.op.now < min(e.SteadyDeadline(), w.deadline)
}

// timesOf returns e's lifetime and deadline, never in the middle of a write in place.
func (c *core) timesOf(e *entry.Entry) (life entry.Lifetime, deadline int64) {
	return c.timesAndWordOf(e, nil)
}

// timesAndWordOf is timesOf that also copies the value that goes with them, which is one word, to holder unless that is nil.
func (c *core) timesAndWordOf(e, holder *entry.Entry) (life entry.Lifetime, deadline int64) {
	if c.layout.WordValues() && e.Timed() {
		s := c.dict.shardOf(e.Hash())
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	if holder != nil {
		c.layout.CopyWord(holder, e)
	}
	return e.Lifetime(), e.Deadline(c.clock)
}
