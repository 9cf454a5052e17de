package ember

// Every new entry is published by store, in four steps:
//
//  1. plan looks at what the key holds, and decides the new entry's times, tags and shape.
//  2. The typed layer allocates the entry, and fill measures it. The caller's code may run in these two steps.
//  3. reserve gets room for it, evicting if need be (room.go).
//  4. publish puts it in the dict, under the shard's lock, if the key and the configuration are as they were.
//
// Then spare room is released and removed values are reported. If step 4 found a change, the write
// starts again with a copy of the entry, and does not measure it again.

import (
	"errors"
	"fmt"
	"time"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
	"github.com/ember/ember/internal/tags"
)

// An operation collects what one call gains and owes while it holds locks.
type operation struct {
	cfg          *config
	now          int64        // clock.Past until read, and then nothing looks expired
	credit       budget.Room  // reserved from the budget, and not used by any entry
	replacing    *entry.Entry // it must not be evicted
	unlinked     *entry.Entry // off the heap: what it has just unlinked, and must free
	takes        bool         // it frees that itself, after it has read the value
	passesTags   bool         // the links of that entry go to the new one as they are
	deleteLazily bool         // this call's own deletions are a lazy path
	reclaiming   bool         // it works off a lowered limit
	first        notice       // most calls have at most one notice, and allocate nothing for it
	more         []notice
}

func (c *core) begin() operation {
	cfg := c.config.Load()
	return operation{cfg: cfg, now: clock.Past, deleteLazily: cfg.lazyFree.UserDel}
}

func (c *core) readClock(o *operation) int64 {
	if o.now == clock.Past {
		o.now = c.clock.Now()
	}
	return o.now
}

// readClockIfNeeded prepares o to judge entries that it has not seen yet.
func (c *core) readClockIfNeeded(o *operation) {
	if c.expiring.Load() || o.cfg.format == frequencyField {
		c.readClock(o)
	}
}

// releaseCredit returns o's credit to the budget.
func (c *core) releaseCredit(o *operation) {
	c.budget.Release(o.credit)
	o.credit = budget.Room{}
}

// finish ends o, after its locks are released.
func (c *core) finish(o *operation) {
	c.releaseCredit(o)
	if o.first.entry != nil {
		c.deliver(o)
	}
}

// A requirement is what a write expects of its key.
type requirement uint8

const (
	anything requirement = iota
	missing
	present
	unchanged // the key's live version is write.seen
)

// A gate may veto a write, under the shard's lock. Flights and restores use one.
type gate interface {
	// allows is asked last, when the entry's tags are attached and it is about to be published.
	allows(s *shard, e *entry.Entry) bool
	published(e *entry.Entry)
}

// A write is one request to store an entry. The zero value of each of the caller's fields is what Set wants.
type write struct {
	// The caller sets these.
	hash            uint32
	requires        requirement
	keepsOptions    bool // the old entry's lifetime and tags stay, except for what the options give
	keepsValue      bool // the value is the old entry's, so it does not leave, and keeps its size and age
	unobserved      bool // it is no use of the key, ends no load, and keeps even a sliding deadline
	absent          bool // it caches an ErrNotFound
	optional        bool // it only offers a value, so it removes none if its own has expired
	freeRoomOnly    bool // it evicts nothing, and is no use of a key that it finds
	evictsIfRefused bool // if the value can never be stored, the old one is evicted
	hasTimes        bool // deadline and staleAt are given
	hasField        bool // field is given, or was chosen by an earlier attempt
	loaded          bool // a loader made the value, so the policy may decline it
	field           uint32
	askedAt         uint32 // if loaded, the tick of the LRU clock when the load began
	seen            version
	options         writeOptions
	gate            gate      // may be nil
	postponed       *[]notice // where notices wait, if the caller delivers them itself

	// What the dict holds for the key, live or not. The caller looks it up for the first attempt.
	stored *entry.Entry
	at     table.Place

	// plan sets these.
	op                operation
	old               *entry.Entry // stored, if that holds a live value
	shape             entry.Shape
	life              entry.Lifetime
	deadline, staleAt int64
	oldLimit          int64 // of old's lifetime, which a write in place can change; with keepsValue, the caller sets it

	size    entrySize
	encoded []byte // off the heap: the value's bytes
	expired bool   // a result: the deadline had passed, so the key reads as missing
}

type outcome uint8

const (
	conflicted outcome = iota
	declined
	published
)

// checkRequest takes in the options of a write that comes straight from the caller.
func (c *core) checkRequest(w *write, opts []SetOption, validKey bool) error {
	err := w.options.add(opts, c.clock)
	if err == nil && !validKey && !c.config.Load().closed {
		err = ErrInvalidKey
	}
	if err != nil {
		return c.countRefusal(err)
	}
	return nil
}

// plan is step 1. It reports false if the write's requirement is not met.
func (c *core) plan(w *write) (bool, error) {
	o := &w.op
	o.cfg, o.now, o.replacing = c.config.Load(), clock.Past, nil // an earlier attempt has left no credit or notice
	o.deleteLazily = o.cfg.lazyFree.UserDel
	if o.cfg.closed {
		return false, ErrClosed
	}
	w.old = w.stored
	if w.stored != nil && w.stored.Has(entry.HasDeadline) && !c.checkStored(w) {
		c.endAttempt(w)
		w.stored, w.at = c.findKeyOf(w.stored)
		return c.plan(w)
	}
	if w.requires != anything && !c.requirementHolds(w) {
		if w.requires == missing && !w.freeRoomOnly {
			c.touch(w.old) // as a refused SET NX does
		}
		return false, nil
	}

	if w.keepsValue {
		w.size = c.sizeOfStored(w.old)
	}
	if o.cfg.timeless && !w.keepsOptions && !w.hasTimes && !w.options.hasTimes() {
		w.life, w.deadline, w.staleAt = entry.Endless, clock.Never, clock.Never
	} else {
		c.planTimes(w)
	}
	shape := o.cfg.needs.shape | w.life.Shape() | w.size.shape()
	if w.options.stated {
		shape |= entry.HasSize
	}
	if w.staleAt != clock.Never {
		shape |= entry.HasRefresh
	}
	if len(w.options.tags) != 0 || w.absent || w.keepsTags() {
		shape |= entry.HasExtras
	}
	w.shape = shape.Complete()
	return true, nil
}

func (w *write) keepsTags() bool { return w.keepsOptions && !w.options.tagged && w.old.HasTags() }

// checkStored clears w.old unless it holds a live value. It removes an entry that is gone, and then
// reports false, since the key must be looked up again. Only under passive expiry does one stay to be replaced.
func (c *core) checkStored(w *write) bool {
	stored, o := w.stored, &w.op
	if !w.keepsValue {
		w.oldLimit = stored.Lifetime().Limit
	}
	if stored.Timed() {
		c.readClock(o)
	}
	if !stored.Present() {
		w.old = nil
	} else if o.now >= stored.Deadline(c.clock) || c.mayHaveDeletedTag(w) && c.tagsOf(stored).AnyDeleted() {
		w.old = nil
		if !c.reap(stored, o) || !o.cfg.passiveExpiry {
			return false
		}
		current, _ := c.findKeyOf(stored)
		return c.same(current, stored)
	}
	return true
}

// mayHaveDeletedTag reports whether the links of w.stored are worth their cache misses. If a deletion of one of
// its tags has ended, it has left the dict, which recheck will find. But an Add that finds a value gets no recheck.
func (c *core) mayHaveDeletedTag(w *write) bool { return c.tags.Deleting() || w.requires == missing }

func (c *core) requirementHolds(w *write) bool {
	switch w.requires {
	case missing:
		return w.old == nil
	case present:
		return w.old != nil
	}
	return c.same(w.old, w.seen.entry)
}

// planTimes sets w's lifetime, its deadline, and when its value turns stale.
func (c *core) planTimes(w *write) {
	o := &w.op
	w.life = c.lifetimeFor(w)
	if w.life != entry.Endless {
		c.readClock(o)
	}
	if w.hasTimes {
		return
	}
	w.deadline, w.staleAt = w.life.SteadyDeadline(o.now), clock.Never
	if w.unobserved {
		w.deadline = w.old.SteadyDeadline()
	}
	switch {
	case w.keepsValue:
		w.staleAt = w.old.StaleAt()
	case w.absent:
	case w.options.refreshAfter > 0:
		w.staleAt = clock.Add(c.readClock(o), w.options.refreshAfter)
	case o.cfg.refreshAfter > 0:
		w.staleAt = clock.Add(c.readClock(o), o.cfg.refreshAfter)
	}
}

func (c *core) lifetimeFor(w *write) entry.Lifetime {
	given, cfg := &w.options, w.op.cfg
	life, ttl := entry.Lifetime{Limit: clock.Never, Idle: cfg.idle}, cfg.ttl
	if w.old != nil && (w.keepsOptions || given.expiry == keepTTLOption) {
		life, ttl = w.old.Lifetime(), 0
	}
	switch given.expiry {
	case exactLifetime:
		return given.life
	case ttlOption:
		ttl = time.Duration(given.life.Limit)
	case expireAtOption:
		life.Limit, life.Wall, ttl = given.life.Limit, true, 0
	case noTTLOption:
		life, ttl = entry.Endless, 0
	}
	if given.life.Idle > 0 {
		life.Idle = given.life.Idle
	}
	if ttl > 0 {
		if cfg.jitter > 0 {
			ttl = max(ttl-time.Duration(cfg.jitter*c.randomFraction(cfg)*float64(ttl)), 1)
		}
		life.Limit, life.Wall = clock.Add(c.readClock(&w.op), ttl), false
	}
	return life
}

// storeCopy carries out w with the key and value of another entry, and reports whether it did.
func (c *core) storeCopy(w *write, from *entry.Entry) (bool, error) {
	w.hash = from.Hash()
	w.stored, w.at = c.findKeyOf(from)
	if ok, err := c.plan(w); !ok {
		return false, err
	}
	return c.store(w, c.typed.copyEntry(w.shape, from))
}

// store carries out the planned w with e, a new entry of its shape, and reports whether it did.
func (c *core) store(w *write, e *entry.Entry) (bool, error) {
	for {
		result, err := declined, error(nil)
		if w.shape != 0 || w.keepsValue || c.listening {
			e, err = c.fill(w, e)
		}
		if err == nil {
			result, err = c.attempt(w, e)
		}
		if err != nil {
			c.refuse(w, e, err)
		}
		if w.op.credit != (budget.Room{}) || w.op.first.entry != nil {
			c.endAttempt(w)
		}
		if result == published && c.forecast.Samples(w.hash) {
			c.forecastWrite(w, e)
		}
		if result != conflicted || err != nil {
			return result == published, err
		}
		w.stored, w.at = c.findKeyOf(e)
		if ok, err := c.plan(w); !ok {
			return false, err
		}
		e = c.typed.copyEntry(w.shape, e)
	}
}

func (c *core) endAttempt(w *write) {
	if w.postponed != nil {
		*w.postponed = w.op.takeNotices(*w.postponed)
	}
	c.finish(&w.op)
}

// fill is step 2. It returns e with its optional parts filled in, or a copy if measuring shows that it needs more of them.
func (c *core) fill(w *write, e *entry.Entry) (*entry.Entry, error) {
	if w.keepsValue {
		w.seen.word = c.layout.Word(e) // the value that was copied is the one that must still be there
	}
	if c.listening || w.shape&entry.HasSize != 0 {
		if err := c.measure(w, e); err != nil {
			return e, err
		}
		if shape := (w.shape | w.size.shape()).Complete(); shape != w.shape {
			w.shape, e = shape, c.typed.copyEntry(shape, e)
		}
	}
	if w.shape&entry.HasDeadline != 0 {
		e.InitLifetime(w.life, w.deadline)
	}
	if w.shape&entry.HasRefresh != 0 {
		e.InitStaleAt(w.staleAt)
	}
	if w.shape&entry.HasExtras != 0 {
		e.InitExtras(len(w.options.tags), w.size.shares)
		if w.keepsTags() {
			e.InheritTags(w.old)
		}
	}
	if c.offHeap != nil {
		cost, err := c.encode(w, e)
		e.InitSize(cost, w.size.flags)
		return e, err
	}
	if w.shape&entry.HasSize != 0 {
		e.InitSize(c.layout.OwnCost(e)+w.size.bytes, w.size.flags)
	}
	return e, nil
}

// attempt is steps 3 and 4.
func (c *core) attempt(w *write, e *entry.Entry) (outcome, error) {
	o, deadline := &w.op, clock.Never
	if w.shape&entry.HasDeadline != 0 {
		deadline = e.Deadline(c.clock)
		w.expired = deadline <= o.now
		if w.expired && !o.cfg.passiveExpiry {
			return c.storeExpired(w, e), nil
		}
	}
	cost := c.layout.Cost(e)
	need := budget.Room{Entries: 1, Bytes: cost}
	if w.shape&entry.HasExtras != 0 {
		need.Bytes += tags.MostCost(w.options.tags, w.old.Tags()) + c.meter.Cost(w.size.shares, o.cfg.fullBytes())
	}
	// A value that is stored already may be above a lowered limit, and can still be given a deadline.
	most := c.mostBytes(o.cfg, need.Bytes)
	if (need.Bytes > most-smallestTableCost || cost > o.cfg.maxEntrySize) && !w.fitsAlready(c, cost) {
		return declined, o.cfg.tooLarge(cost, need.Bytes+smallestTableCost, most)
	}
	if w.stored != nil {
		need = budget.Room{Bytes: need.Bytes - c.layout.Cost(w.stored)}
	} else if c.dict.tableFor(w.hash) == nil {
		need.Bytes += smallestTableCost
	}
	if w.loaded && w.old == nil && !c.acceptsLoad(w, need.Bytes) {
		c.loads.declined.Add(1)
		return declined, nil
	}
	o.replacing, o.passesTags = w.stored, w.keepsTags()
	if c.offHeap != nil {
		return c.attemptOffHeap(w, e, need, deadline)
	}
	if !c.reserve(w, e, need) {
		return conflicted, c.confirmFull(w, e, need)
	}
	return c.publish(w, e, e, cost, deadline), nil
}

func (w *write) fitsAlready(c *core, cost int64) bool {
	return w.keepsValue && (cost <= c.layout.Cost(w.old) || !w.unobserved && cost <= w.op.cfg.maxMemory-smallestTableCost)
}

func (cfg *config) tooLarge(cost, need, most int64) error {
	if cost > cfg.maxEntrySize {
		return fmt.Errorf("%w (it takes %d bytes, and WithMaxEntrySize allows %d)", ErrTooLarge, cost, cfg.maxEntrySize)
	}
	return fmt.Errorf("%w (it needs %d bytes of %d)", ErrTooLarge, need, most)
}

// recheck returns published if nothing that w relied on has changed, given what its key holds now. The lock is held.
func (c *core) recheck(w *write, current *entry.Entry) outcome {
	if w.requires == unchanged && w.seen.entry != nil && !c.isVersion(current, &w.seen) {
		return declined
	}
	if cfg := c.config.Load(); !c.same(current, w.stored) || cfg != w.op.cfg && !cfg.admitsAs(w.op.cfg) {
		return conflicted
	}
	switch {
	case w.old == nil || !current.Has(entry.HasDeadline):
	case c.causeOr(current, unreported, w.op.now) != unreported:
		return conflicted // a reader may have seen it expire since, and what a reader saw go must not come back
	case current.Lifetime().Limit == w.oldLimit:
	case w.keepsValue:
		return declined // its caller chose the new lifetime by the old one
	default:
		return conflicted
	}
	return published
}

// publish is step 4: it puts placed, which is e or its form off the heap, in the place of what its key holds.
func (c *core) publish(w *write, e, placed *entry.Entry, cost, deadline int64) outcome {
	o, s, timed := &w.op, c.dict.shardOf(w.hash), deadline != clock.Never
	if timed && !c.expiring.Load() {
		c.expiring.Store(true)
	}
	if w.options.cost != 0 {
		c.initCost(e, w.options.cost, o.cfg)
	}
	s.mu.Lock()
	t, current := c.dict.tableOf(s), w.stored
	if current == nil || !w.at.Holds(current, t) {
		current, w.at = t.First(w.hash)
		if current != nil {
			current, w.at = t.Find(w.hash, c.hasKeyOf(e))
		}
	}
	result := c.recheck(w, current)
	if result == published && (t == nil || w.gate != nil || w.shape&entry.HasExtras != 0) {
		result = c.attach(w, s, e, cost)
		t = c.dict.tableOf(s)
	}
	if result != published {
		s.mu.Unlock()
		return result
	}

	if w.unobserved && current.Has(entry.HasIdle) {
		placed.InitLifetime(w.life, current.SteadyDeadline()) // a use may have restarted the timeout since the plan
	}
	if placed != e {
		c.stamp(s, placed, e)
	}
	if current == nil {
		t.Add(placed, deadline)
	} else {
		w.at.Replace(placed, deadline)
		c.retireReplaced(w, s, current, placed)
	}
	s.charge(1, cost, timed, o)
	if w.absent {
		s.absences++
		c.counts.absences.Add(1)
	}
	if s.flights != 0 && !w.unobserved {
		c.endFlight(s, w.hash, c.hasKeyOf(e), o)
	}
	if w.gate != nil {
		w.gate.published(placed)
	}
	if s.needsResizing(t) {
		c.resizeOnWrite(s, t, o)
	}
	s.mu.Unlock()
	c.freeUnlinked(o)
	if timed {
		c.ticker.Wake()
	}
	return published
}

// attach gives an entry that is about to be published what few need: a table in an empty shard, its
// shares and its tags. It then asks the gate. The lock is held.
func (c *core) attach(w *write, s *shard, e *entry.Entry, cost int64) outcome {
	o := &w.op
	// Credit is short if the table was dropped, or a share's other holders left, after the write reserved its room.
	spare := o.credit.Bytes - cost - tags.MostCost(w.options.tags, w.old.Tags())
	if w.stored != nil {
		spare += c.layout.Cost(w.stored)
	}
	if c.dict.tableOf(s) == nil {
		if spare < smallestTableCost {
			return conflicted
		}
		c.addFirstTable(s)
		spare, o.credit.Bytes = spare-smallestTableCost, o.credit.Bytes-smallestTableCost
		c.ticker.Wake() // to drop it again, should the gate refuse
	}
	shared, ok := c.meter.Attach(e.Shares(), o.cfg.fullBytes(), spare)
	if !ok {
		return conflicted
	}
	o.credit.Bytes -= shared
	if len(w.options.tags) != 0 {
		o.credit.Bytes -= c.tags.Attach(e.Tags(), w.options.tags, w.hash, w.old.Tags())
	}
	if w.gate != nil && !w.gate.allows(s, e) {
		o.credit.Bytes += c.tags.Detach(e.Tags()) + c.meter.Detach(e.Shares())
		return declined
	}
	return published
}

// charge moves the room of one entry from o's credit to the shard, or back if both figures are negative.
func (s *shard) charge(entries int, bytes int64, timed bool, o *operation) {
	s.count += entries
	s.bytes += bytes
	o.credit.Entries -= int64(entries)
	o.credit.Bytes -= bytes
	if timed {
		s.timed += entries
	}
}

// retireReplaced retires the entry that e has replaced.
func (c *core) retireReplaced(w *write, s *shard, replaced, e *entry.Entry) {
	cause := Replaced
	switch {
	case w.old == nil && replaced.Deadline(c.clock) <= w.op.now:
		cause = Expired
	case w.old != nil && c.listening && (w.keepsValue || !w.absent && c.sameObject(replaced, e)):
		cause = unreported // the value stays, and so do its leases
		if h := c.takeHold(s, replaced); h != nil {
			h.attach(e)
		}
	case w.absent:
		cause = Deleted
	}
	c.retire(s, replaced, cause, &w.op)
}

// storeExpired ends a write whose entry, e, is already past its deadline: the key is deleted.
func (c *core) storeExpired(w *write, e *entry.Entry) (result outcome) {
	if w.optional {
		return declined
	}
	o, isKey := &w.op, c.hasKeyOf(e)
	o.deleteLazily = o.cfg.lazyFree.Expire
	c.unlinkIf(w.hash, isKey, o, func(s *shard, current *entry.Entry) (Cause, bool) {
		result = c.recheck(w, current)
		if result != published {
			return 0, false
		}
		c.endFlight(s, w.hash, isKey, o)
		return c.causeOr(current, Deleted, o.now), true
	})
	// The write succeeded, so its value is the cache's to report.
	if result == published && c.listening && !w.keepsValue && (!w.stored.Present() || !c.sameObject(w.stored, e)) {
		o.notify(e, Expired)
	}
	return result
}

// refuse counts a write that failed with err. If its value can never be stored, it evicts the key's
// old one, since many callers do not look at the error and would go on reading that.
func (c *core) refuse(w *write, e *entry.Entry, err error) {
	if w.freeRoomOnly || w.unobserved {
		return
	}
	_ = c.countRefusal(err)
	if !w.evictsIfRefused || !errors.Is(err, ErrTooLarge) && !errors.Is(err, ErrUnmeasurable) {
		return
	}
	o, isKey := &w.op, c.hasKeyOf(e)
	o.replacing = nil
	c.readClockIfNeeded(o)
	c.unlinkIf(w.hash, isKey, o, func(s *shard, current *entry.Entry) (Cause, bool) {
		if current.Present() && !o.cfg.policy.mayEvict(current) {
			return 0, false
		}
		c.endFlight(s, w.hash, isKey, o)
		return c.causeOr(current, Evicted, o.now), true
	})
}
