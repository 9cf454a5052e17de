package ember

// Entries leave the dict one at a time through unlinkAndUnlock, unless a write replaces them.
//
// Clearing takes each shard's tables away in constant time. A job then walks them, if there are values
// to report or tags to detach. Readers may still be in them, so the walk changes nothing there.

import (
	"runtime"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
	"github.com/ember/ember/internal/tags"
)

// unlinkIf finds the entry with this hash that match accepts, and removes it if judge says so, with
// judge's cause. judge is asked even if there is none. Both run under the shard's lock.
// It returns the entry if it removed one; off the heap, that has been freed and must not be read.
func (c *core) unlinkIf(hash uint32, match func(*entry.Entry) bool, o *operation, judge func(*shard, *entry.Entry) (Cause, bool)) *entry.Entry {
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	t := c.dict.tableOf(s)
	e, at := t.First(hash)
	if e != nil && !match(e) {
		e, at = t.Find(hash, match)
	}
	cause, ok := judge(s, e)
	if !ok || e == nil {
		s.mu.Unlock()
		return nil
	}
	c.unlinkAndUnlock(s, e, &at, cause, o)
	return e
}

// unlinkAndUnlock removes e, which is at that place, and releases its shard's lock.
func (c *core) unlinkAndUnlock(s *shard, e *entry.Entry, at *table.Place, cause Cause, o *operation) {
	at.Remove()
	c.retire(s, e, cause, o)
	if t := c.dict.tableOf(s); s.needsResizing(t) {
		c.resizeOnWrite(s, t, o)
	}
	s.mu.Unlock()
	if !o.takes {
		c.freeUnlinked(o)
	}
}

// retire accounts for an entry that readers can no longer find: o gets its room and its notice. The lock is held.
func (c *core) retire(s *shard, e *entry.Entry, cause Cause, o *operation) {
	s.charge(-1, -c.layout.Cost(e), e.Timed(), o)
	if e.Has(entry.HasExtras) {
		if links := c.takeLinks(s, e); !o.passesTags || !c.same(e, o.replacing) {
			o.credit.Bytes += c.tags.Detach(links)
		}
		o.credit.Bytes += c.meter.Detach(e.Shares())
		if !e.Present() {
			s.absences--
			c.counts.absences.Add(-1)
		}
	}
	switch cause {
	case Evicted:
		s.evicted++
	case Expired:
		s.expired++
	}
	if c.listening && e.Present() && !c.leaveToLeases(c.takeHold(s, e), o.noticeOf(e, cause)) && cause != unreported {
		o.notify(e, cause)
	}
	if c.offHeap != nil && (!c.listening || !e.Present() || cause == unreported) {
		o.unlinked = e // otherwise it is freed when it is reported
	}
}

// removeKey deletes a key, ends its load and finishes o, unless seen is not nil and no longer the
// key's version. It returns the entry if that held a live value, but only Take's may be read.
func (c *core) removeKey(hash uint32, isKey func(*entry.Entry) bool, cause Cause, seen *version, o *operation) (live *entry.Entry, done bool) {
	if cause != unreported { // Take counts as a lookup first
		c.forecastDelete(hash)
	}
	now := c.nowIfNoBound()
	c.unlinkIf(hash, isKey, o, func(s *shard, e *entry.Entry) (Cause, bool) {
		if gone := c.causeOr(e, unreported, c.timeUnderLock(e, now)); gone != unreported {
			cause = gone
		} else if e.Present() {
			live = e
		}
		done = seen == nil || c.isVersion(live, seen)
		if done {
			c.endFlight(s, hash, isKey, o)
		}
		o.takes = c.offHeap != nil && done && live != nil && cause == unreported
		return cause, done
	})
	c.finish(o)
	if o.takes {
		live = c.takeOut(live)
	}
	return live, done
}

// discard removes e if it holds no live value, even under passive expiry. It is no invalidation, and ends no load.
func (c *core) discard(e *entry.Entry) {
	o := c.begin()
	c.readClockIfNeeded(&o)
	c.unlinkIf(e.Hash(), c.is(e), &o, func(_ *shard, e *entry.Entry) (Cause, bool) {
		cause := c.causeOr(e, unreported, o.now)
		return cause, cause != unreported || !e.Present()
	})
	c.finish(&o)
}

// Unlink is [Cache.Delete] that reports a costly value in the background even if [LazyFree.UserDel] is off.
func (c *Cache[K, V]) Unlink(key K) bool {
	o := c.core.begin()
	o.deleteLazily = true
	e, _ := c.remove(c.hasher.Hash(key), key, Deleted, nil, &o)
	return e != nil
}

// Take removes key and hands its value to the caller, unreported, like Redis's GETDEL.
// Of several concurrent calls, only one gets it.
func (c *Cache[K, V]) Take(key K) (value V, ok bool) {
	hash, o := c.hasher.Hash(key), c.core.begin()
	e, _ := c.remove(hash, key, unreported, nil, &o)
	c.core.countTake(hash, e)
	c.core.forecastDelete(hash)
	return c.valueOf(e), e != nil
}

// countTake records a read of e, or a miss if that is nil. The entry has gone, but the policy learns from the read.
func (c *core) countTake(hash uint32, e *entry.Entry) {
	if e == nil {
		c.countMiss(hash)
		return
	}
	c.touch(e)
	c.countLookup(hash, e)
}

// DeleteFunc removes each entry for which match returns true, and returns how many it removed.
// match runs outside all locks, and again if the entry changed meanwhile, so it must not rewrite
// that key itself. Loads in flight and cached absences are discarded, since match cannot judge them.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) int {
	var value V // it outlives the removal, or another value could get its address and pass for it
	removed := c.core.deleteFunc(func(e *entry.Entry) (uintptr, bool) {
		value = c.valueOf(e)
		return entry.WordOf(&c.core.layout, value), match(c.keyOf(e), value)
	})
	runtime.KeepAlive(&value)
	return removed
}

// deleteFunc is DeleteFunc, where match also returns the word of the value that it judged.
func (c *core) deleteFunc(match func(*entry.Entry) (word uintptr, ok bool)) (removed int) {
	c.dict.eachShard(func(s *shard) { c.budget.ReleaseBytes(c.endFlights(s)) })
	for walked := range c.walk {
		if !walked.Present() {
			c.discard(walked)
		}
		for e := c.readable(c.findValueOf(walked)); e != nil; e = c.readable(c.findValueOf(walked)) {
			word, ok := match(e)
			if !ok {
				break
			}
			o := c.begin()
			if _, done := c.removeKey(e.Hash(), c.hasKeyOf(e), Deleted, &version{e, word}, &o); done {
				removed++
				break
			}
		}
	}
	return removed
}

// tagLogCapacity returns how many deletions of tags are remembered for the loads in flight. The log is
// outside the budget, so it takes at most 64 KiB, and in a small cache at most 1/256 of the budget.
func tagLogCapacity(cfg *config) int { return int(min(max(cfg.maxMemory>>10, 64), 16<<10)) }

// DeleteTag removes every entry that has the tag, and returns how many it removed. Readers lose
// them all at one moment, and a load in flight whose result has the tag is not stored. The time
// taken is proportional to the tag's entries.
func (c *Cache[K, V]) DeleteTag(name string) (removed int) { return c.core.deleteTag(name) }

func (c *core) deleteTag(name string) (removed int) {
	o := c.begin()
	c.readClockIfNeeded(&o)
	c.tagLog.Add(name) // first, so that a load whose entry is not attached in time to be found sees this
	record := c.tags.BeginDeletion(name)
	if record == nil {
		return 0
	}
	more := true
	defer func() {
		// If a listener has ended the goroutine, the rest is removed now and reported in the background.
		for more {
			_, more = c.unlinkTagged(record, &o)
			c.releaseCredit(&o)
			c.enqueue(&job{notices: o.takeNotices(nil)}, true)
		}
		c.tags.EndDeletion()
	}()
	for more {
		var n int
		n, more = c.unlinkTagged(record, &o)
		removed += n
		c.finish(&o)
	}
	return removed
}

// unlinkTagged removes a few entries of a deleted tag. It returns how many held live values, and whether there may be more.
func (c *core) unlinkTagged(record *tags.Record, o *operation) (removed int, more bool) {
	const batch = 32 // their values are outside the budget until they are reported
	for range batch {
		link := c.tags.FirstLink(record)
		if link == nil {
			return removed, false
		}
		c.forecastDelete(link.EntryHash())
		tagged := func(e *entry.Entry) bool { return c.tagsOf(e).Has(record) }
		c.unlinkIf(link.EntryHash(), tagged, o, func(_ *shard, e *entry.Entry) (Cause, bool) {
			if e == nil {
				o.credit.Bytes += c.tags.Unlist(link) // its entry is in a cleared table, or has just left
			}
			cause := c.causeOr(e, Deleted, o.now)
			if cause == Deleted && e.Present() {
				removed++
			}
			return cause, true
		})
	}
	return removed, true
}

// Clear removes every entry and discards loads in flight. It reports the values before it returns
// if they are few or [LazyFree.UserFlush] is off, and otherwise acts as [Cache.ClearAsync].
func (c *Cache[K, V]) Clear() { c.core.clearAndReport(false) }

// ClearAsync removes every entry in constant time, and reports the values in the background.
func (c *Cache[K, V]) ClearAsync() { c.core.clearAndReport(true) }

func (c *core) clearAndReport(async bool) {
	if j := c.clear(Cleared); async || j.cfg.lazyFree.UserFlush && j.objects > lazyFreeThreshold {
		c.runLazily(j)
	} else {
		c.runInline(j)
	}
}

// clear empties each shard in turn, and returns the job of reporting what they held.
func (c *core) clear(cause Cause) *job {
	o := c.begin()
	c.readClockIfNeeded(&o)
	j := &job{cause: cause, now: o.now, cfg: o.cfg}
	c.budget.ReleaseBytes(c.tags.WriteOff() + c.meter.WriteOff())
	c.dict.eachShard(func(s *shard) {
		cleared := clearedShard{shard: s, table: c.dict.tableOf(s)}
		freed := budget.Room{Entries: int64(s.count), Bytes: s.bytes + c.dropTables(s)}
		if c.listening {
			cleared.holds = c.takeHolds(s)
		}
		if cleared.table != nil && (c.listening || c.tags.Used() || c.meter.Used() || c.offHeap != nil) {
			j.cleared = append(j.cleared, cleared)
		}
		j.objects += int64(s.count - int(s.absences))
		j.bytes += freed.Bytes
		c.counts.absences.Add(-int64(s.absences))
		s.contents, s.absences = contents{}, 0
		freed.Bytes += c.endFlights(s)
		c.budget.Release(freed)
	})
	c.dropHistory()
	c.budget.EndGathering()
	c.cycle.averageTTL.Store(0)
	c.noteCleared()
	return j
}

// A clearedShard is what clear took from a shard.
type clearedShard struct {
	shard *shard
	table *table.Table
	home  int // the next chain of table
	holds map[entryID]*hold
}

// nextCleared detaches the entries in the next chain of j's tables, and appends their notices.
func (c *core) nextCleared(j *job, notices []notice) []notice {
	from := &j.cleared[0]
	var buffer [2 * table.Slots]*entry.Entry
	o := operation{cfg: j.cfg}
	for _, e := range from.table.AppendChain(buffer[:0], from.home, table.All) {
		if e.Has(entry.HasExtras) {
			c.lockIfOffHeap(from.shard)
			links := c.takeLinks(from.shard, e)
			c.unlockIfOffHeap(from.shard)
			c.budget.ReleaseBytes(c.tags.Detach(links) + c.meter.Detach(e.Shares()))
		}
		if !c.listening || !e.Present() {
			if c.offHeap != nil {
				c.freeStored(e)
			}
			continue
		}
		n := o.noticeOf(e, j.cause)
		if j.now >= e.Deadline(c.clock) {
			n.cause = Expired
		}
		n.lazy = n.lazy && j.inline
		if h := from.holds[c.idOf(e)]; h == nil || !h.leaveToLeases(n) {
			notices = append(notices, n)
		}
	}
	from.home++
	if from.home == from.table.Len() {
		from.table.Free()
		from.table, from.home = from.table.Next(), 0
	}
	if from.table == nil {
		j.cleared[0], j.cleared = clearedShard{}, j.cleared[1:]
	}
	return notices
}
