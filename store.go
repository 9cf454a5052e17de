package ember

// Every write of an entry goes through store, or its shortcut (shortcut.go), in three steps:
//
//  1. With no lock, look at the key, build the new entry and measure it. Only here does the caller's code run.
//  2. Reserve room for it, evicting with a hand if need be.
//  3. Under the shard's lock, publish it if the key and the configuration are as they were in step 1.
//
// Then spare room is released and removed values are reported. If step 3 found a change, the write starts again.

import (
	"fmt"

	"github.com/ember/ember/internal/clock"
)

// An operation collects what one call gains and owes while it holds locks.
type operation[K comparable, V any] struct {
	cfg       *config
	now       int64 // clock.Past until read, and then nothing looks expired
	credit    room  // reserved from the budget, and not used by any entry
	replacing *entry[K, V]
	// deleteLazily says whether this call's own deletions are a lazy path.
	deleteLazily bool
	unobserved   bool         // it does not count as a use
	reclaiming   bool         // it works off a lowered limit
	first        notice[K, V] // most calls have at most one notice, and allocate nothing for it
	more         []notice[K, V]
}

func (c *Cache[K, V]) begin() operation[K, V] {
	cfg := c.config.Load()
	return operation[K, V]{cfg: cfg, now: clock.Past, deleteLazily: cfg.lazyFree.UserDel}
}

func (c *Cache[K, V]) readClock(o *operation[K, V]) int64 {
	if o.now == clock.Past {
		o.now = c.clock.Now()
	}
	return o.now
}

// readClockIfNeeded prepares o to judge entries that it has not seen yet.
func (c *Cache[K, V]) readClockIfNeeded(o *operation[K, V]) {
	if c.expiring.Load() || o.cfg.format == frequencyField {
		c.readClock(o)
	}
}

// settle returns o's credit to the budget.
func (c *Cache[K, V]) settle(o *operation[K, V]) {
	c.budget.release(o.credit)
	o.credit = room{}
}

// finish ends o, after its locks are released.
func (c *Cache[K, V]) finish(o *operation[K, V]) {
	c.settle(o)
	if o.first.entry != nil {
		c.deliver(o)
	}
}

// A requirement is what a write expects of its key.
type requirement uint8

const (
	anything requirement = iota
	absence
	presence
	unchanged // the key's live version is write.seen
)

// A writeMode says how much of the old entry a write keeps. Each keeps what those before it do.
type writeMode uint8

const (
	setting     writeMode = iota // its eviction field, with one more use
	updating                     // its lifetime and tags, unless the terms give others
	retiming                     // its value, which therefore does not leave
	remeasuring                  // everything: the write cannot be observed
)

type write[K comparable, V any] struct {
	key      K
	value    V
	hash     uint32
	requires requirement
	mode     writeMode
	absent   bool // it caches an ErrNotFound
	seen     version[K, V]
	terms    terms
	flight   *flight[K, V] // the load that made the value, if any
	restored *record[K, V] // the snapshot record that it comes from, if any

	weighed *entry[K, V] // from an earlier attempt, so that a value is measured once
	expired bool         // a result: the deadline had passed, so the key reads as missing
}

// rewrite returns a write of e's own value, which holds only if e is unchanged.
func (c *Cache[K, V]) rewrite(e *entry[K, V], mode writeMode) write[K, V] {
	seen := c.versionOf(e)
	return write[K, V]{key: e.key, value: seen.value, hash: e.hash, requires: unchanged, seen: seen, mode: mode}
}

func (w *write[K, V]) allows(old *entry[K, V]) bool {
	switch w.requires {
	case absence:
		return old == nil
	case presence:
		return old != nil
	case unchanged:
		return old == w.seen.entry
	}
	return true
}

type outcome uint8

const (
	conflicted outcome = iota
	declined
	committed
)

// store carries out w, and reports whether its requirement was met.
func (c *Cache[K, V]) store(w *write[K, V]) (bool, error) {
	for {
		o := c.begin()
		result, err := c.attempt(w, &o)
		if w.flight != nil {
			w.flight.load.postpone(&o)
		}
		c.finish(&o)
		if result != conflicted || err != nil {
			return result == committed, err
		}
	}
}

func (c *Cache[K, V]) attempt(w *write[K, V], o *operation[K, V]) (outcome, error) {
	if o.cfg.closed {
		return declined, ErrClosed
	}
	// stored is what the dict holds for the key, and old is that if it is a live value.
	stored := c.dict.find(w.hash, w.key)
	old := stored
	if stored == nil {
		if !c.hasher.Findable(w.key) {
			return declined, ErrInvalidKey
		}
	} else if stored.has(flagDeadline) && (c.isGone(stored, o) || !stored.present()) {
		if old = nil; stored.present() && !c.reap(stored, o) {
			return conflicted, nil
		}
	}
	if !w.allows(old) {
		if w.requires == absence && w.restored == nil {
			c.touch(old) // as a refused SET NX does
		}
		return declined, nil
	}

	e, tags, err := c.build(w, old, o)
	if err != nil {
		return declined, err
	}
	if w.expired = e.deadline() <= o.now; w.expired && !o.cfg.passiveExpiry {
		if old != nil && old.gone(o.now) {
			return conflicted, nil // e inherited the deadline of an entry that a reader just saw expire
		}
		return c.commitExpired(w, stored, e, o), nil
	}
	cost := c.cost(e)
	need := room{1, cost + tagsCost(tags, old.liveTags())}
	if need.bytes > o.cfg.maxMemory-smallestTableCost && (w.mode < retiming || cost > c.cost(old)) {
		return declined, fmt.Errorf("%w (it needs %d bytes of %d)", ErrTooLarge, need.bytes+smallestTableCost, o.cfg.maxMemory)
	}
	if stored != nil {
		need = room{0, need.bytes - c.cost(stored)}
	}
	if shard, _ := c.dict.split(w.hash); c.dict.tables[shard].Load() == nil {
		need.bytes += smallestTableCost
	}
	o.replacing, o.unobserved = stored, w.mode == remeasuring
	if w.restored != nil {
		if c.recency.needsTime(o.cfg) {
			c.keepTime(o.cfg)
		}
		e.meta = o.cfg.withField(e.meta, c.restoredField(w.restored, o))
		if !c.budget.cover(o.cfg, need, &o.credit) {
			return declined, ErrOutOfMemory
		}
	} else if !c.reserve(e, old, need, o) {
		c.settle(o)
		return conflicted, c.confirmFull(o.cfg, need, w, stored)
	}
	return c.commit(w, stored, old, e, tags, o), nil
}

// build makes w's entry, all but its field, and returns the names of its tags.
func (c *Cache[K, V]) build(w *write[K, V], old *entry[K, V], o *operation[K, V]) (*entry[K, V], []string, error) {
	cfg := o.cfg
	life, tags, refreshAt := c.lifetimeFor(w, old, o), w.terms.tags, clock.Never
	if w.mode >= updating && old != nil && !w.terms.tagged {
		tags = tagNames(old.tags())
	}
	switch {
	case w.mode >= retiming:
		refreshAt, w.weighed = old.refreshAt(), old
	case w.restored != nil:
		refreshAt = w.restored.refreshAt
	case cfg.refreshAfter > 0 && !w.absent:
		refreshAt = clock.Add(c.readClock(o), cfg.refreshAfter)
	}

	flags := cfg.baseFlags
	if life.limit != clock.Never || life.idle != 0 {
		flags |= flagDeadline
		c.readClock(o)
	}
	if cfg.measures || w.terms.stated || w.weighed != nil && w.weighed.measured() {
		flags |= flagSize
	}
	if life.idle != 0 || len(tags) != 0 || refreshAt != clock.Never {
		flags |= shapeMask
	}
	if w.absent {
		flags |= shapeMask | flagAbsent
	}
	e := allocEntry[K, V](flags)
	e.meta, e.hash, e.key, e.value = flags, w.hash, w.key, w.value
	if flags&flagDeadline != 0 {
		*e.deadlineWord() = life.deadline(o.now)
		if w.mode == remeasuring {
			*e.deadlineWord() = old.deadline()
		} else if w.restored != nil {
			*e.deadlineWord() = w.restored.deadline
		}
	}
	if flags&flagExtras != 0 {
		*e.extras() = extras{refreshAt: refreshAt, idle: life.idle, limit: life.limit, tags: make([]tagLink, len(tags))}
		*e.sizeWord(flags) = linksCost(len(tags))
	}
	if flags&flagSize == 0 && c.listener == nil {
		return e, tags, nil
	}
	return e, tags, c.weigh(w, e, cfg)
}

// weigh gives e its size and free effort.
func (c *Cache[K, V]) weigh(w *write[K, V], e *entry[K, V], cfg *config) error {
	known := w.weighed
	if known != nil {
		e.meta |= known.loadMeta() & flagHeavy
	} else if c.listener != nil && !w.absent && c.meter.heavy(e) {
		e.meta |= flagHeavy
	}
	switch {
	case known != nil && known.measured():
		e.setSize(known.size())
		e.meta |= known.loadMeta() & flagStated
	case cfg.measures || w.terms.stated:
		size, err := c.meter.size(e, &w.terms)
		if err != nil {
			return err
		}
		if e.setSize(size); w.terms.stated {
			e.meta |= flagStated
		}
	}
	w.weighed = e
	return nil
}

// reserve gives e, which replaces old unless that is nil, its field, and o credit for need.
// It reports false if there is no room to be had.
func (c *Cache[K, V]) reserve(e, old *entry[K, V], need room, o *operation[K, V]) bool {
	cfg := o.cfg
	var field uint32
	if old != nil {
		meta := old.loadMeta()
		if field = cfg.field(meta); !o.unobserved && (!c.recency.isCurrent(meta) || cfg.policy.ignoresReads()) {
			field = c.usedField(cfg, field, e.hash)
		}
	} else if c.recency.needsTime(cfg) {
		c.keepTime(cfg)
	}
	// The clock comes first: should it panic, no credit is held.
	if old == nil || need.bytes > 0 {
		c.readClockIfNeeded(o)
	}
	if old == nil || !c.budget.cover(cfg, need, &o.credit) {
		h := c.takeHand(cfg)
		fits := c.makeRoom(h, need, o)
		if fits && old == nil {
			field = c.admit(h, e.hash, o)
		}
		h.mu.Unlock()
		if !fits {
			return false
		}
	}
	e.meta = cfg.withField(e.meta, field)
	return true
}

// lockIfUnchanged locks w's shard and returns stored's place, if nothing that w relied on has changed.
func (c *Cache[K, V]) lockIfUnchanged(s *shard[K, V], w *write[K, V], stored *entry[K, V], o *operation[K, V]) (place[K, V], outcome) {
	s.mu.Lock()
	var current *entry[K, V]
	var at place[K, V]
	if stored == nil {
		current = c.dict.find(w.hash, w.key) // cheaper, and an insert needs no place
	} else {
		current, at = c.dict.locateKey(w.hash, w.key)
	}
	result := committed
	if f := w.flight; f != nil && (s.flights[w.key] != f || f.load.since.covers(f.inherited, nil)) {
		result = declined
	} else if w.requires == unchanged && w.seen.entry != nil && !c.isVersion(current, &w.seen) {
		result = declined
	} else if w.restored != nil && s.flights[w.key] != nil {
		result = declined // the load will bring something newer
	} else if cfg := c.config.Load(); current != stored || cfg != o.cfg && !cfg.admitsAs(o.cfg) {
		result = conflicted
	}
	if result != committed {
		s.mu.Unlock()
	}
	return at, result
}

// commit publishes e in place of stored.
func (c *Cache[K, V]) commit(w *write[K, V], stored, old, e *entry[K, V], tags []string, o *operation[K, V]) outcome {
	s, cost, timed := c.dict.shardOf(w.hash), c.cost(e), e.timed()
	if timed && !c.expiring.Load() {
		c.expiring.Store(true)
	}
	at, result := c.lockIfUnchanged(s, w, stored, o)
	if result != committed {
		return result
	}
	// A reader may have seen old expire since, and what a reader saw go must not come back.
	if old != nil && old.gone(o.now) || s.table.Load() == nil && !c.addFirstTable(s, cost+tagsCost(tags, nil), o) {
		s.mu.Unlock()
		return conflicted
	}
	if len(tags) != 0 {
		o.credit.bytes -= c.tags.attach(e.tags(), tags, e.hash, old.liveTags())
		// After attaching: a DeleteTag that is not in the log yet will find the entry.
		if w.flight != nil && w.flight.load.since.covers(tags, nil) {
			o.credit.bytes += c.tags.detach(e.tags())
			s.mu.Unlock()
			return declined
		}
	}

	if stored == nil {
		c.add(s, e, timed)
	} else {
		at.replace(e, timed)
		c.supersede(s, w, stored, old, e, o)
	}
	s.charge(room{1, cost}, timed, o)
	if w.absent {
		s.absences++
		c.budget.absences.Add(1)
	}
	if len(s.flights) != 0 && w.mode != remeasuring {
		s.endFlight(w.key)
		w.flight.handOverHold(s, e)
	}
	c.afterWrite(s, o)
	s.mu.Unlock()
	if timed {
		c.background.wake()
	}
	return committed
}

// charge moves room from o's credit to the shard, or back if it is negative.
func (s *shard[K, V]) charge(r room, timed bool, o *operation[K, V]) {
	s.count += int(r.entries)
	s.bytes += r.bytes
	o.credit.entries -= r.entries
	o.credit.bytes -= r.bytes
	if timed {
		s.timed += int(r.entries)
	}
}

// addFirstTable gives an empty shard a table, if o has credit for it beyond entryBytes.
func (c *Cache[K, V]) addFirstTable(s *shard[K, V], entryBytes int64, o *operation[K, V]) bool {
	if o.credit.bytes < entryBytes+smallestTableCost {
		return false // the table was dropped after the write reserved its room
	}
	o.credit.bytes -= smallestTableCost
	c.budget.tableBytes.Add(smallestTableCost)
	s.table.Store(newTable[K, V](1))
	return true
}

// supersede retires the entry that e has replaced.
func (c *Cache[K, V]) supersede(s *shard[K, V], w *write[K, V], stored, old, e *entry[K, V], o *operation[K, V]) {
	switch {
	case old == nil && stored.deadline() <= o.now:
		c.retire(s, stored, Expired, o)
	case old != nil && c.listener != nil && (w.mode >= retiming || e.present() && c.meter.sameObject(old, e)):
		s.moveHold(old, e)
		c.retire(s, old, unreported, o)
	case w.absent:
		c.retire(s, stored, Deleted, o)
	default:
		c.retire(s, stored, Replaced, o)
	}
}

// commitExpired ends a write whose entry, e, is already past its deadline: the key is deleted.
func (c *Cache[K, V]) commitExpired(w *write[K, V], stored, e *entry[K, V], o *operation[K, V]) outcome {
	if w.flight != nil || w.restored != nil {
		return declined
	}
	s := c.dict.shardOf(w.hash)
	at, result := c.lockIfUnchanged(s, w, stored, o)
	if result != committed {
		return result
	}
	defer s.mu.Unlock()
	s.endFlight(w.key)
	o.deleteLazily = o.cfg.lazyFree.Expire
	if stored != nil {
		c.unlink(s, stored, at, stored.causeOr(Deleted, o.now), o)
	}
	// The write succeeded, so its value is the cache's to report.
	if c.listener != nil && w.mode < retiming && (!stored.present() || !c.meter.sameObject(stored, e)) {
		o.notify(e, Expired)
	}
	return committed
}
