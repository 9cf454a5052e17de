package ember

// Clearing takes each shard's tables away in constant time. A job then walks them, if there are
// values to report or tags to unlink. Readers may still be in them, so the walk changes nothing there.

// Clear removes every entry and discards loads in flight. It reports the values before it returns
// if they are few or [LazyFree.UserFlush] is off, and otherwise acts as [Cache.ClearAsync].
func (c *Cache[K, V]) Clear() {
	lazy := c.config.Load().lazyFree.UserFlush
	if j := c.detachAll(Cleared); lazy && j.objects > lazyFreeThreshold {
		c.runLazily(j)
	} else {
		c.runInline(j)
	}
}

// ClearAsync removes every entry in constant time, and reports the values in the background.
func (c *Cache[K, V]) ClearAsync() { c.runLazily(c.detachAll(Cleared)) }

// detachAll empties each shard in turn, and returns the job of reporting what they held.
func (c *Cache[K, V]) detachAll(cause Cause) *job {
	o := c.begin()
	c.readClockIfNeeded(&o)
	j := &job{cause: cause, now: o.now, cfg: o.cfg}
	c.budget.release(room{bytes: c.tags.writeOff()})
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		s.mu.Lock()
		flights := c.dropFlights(s)
		cleared := clearedShard{shard: s, table: c.dict.tableOf(s)}
		if c.listener != nil {
			cleared.holds, c.holds[i] = c.holds[i].byKey, smallMap[*entry, *hold]{}
		}
		if cleared.table != nil && (c.listener != nil || c.tags.used()) {
			j.cleared = append(j.cleared, cleared)
		}
		freed := room{int64(s.count), s.bytes + c.dropTables(s)}
		j.objects += int64(s.count - int(s.absences))
		j.bytes += freed.bytes
		c.budget.absences.Add(-int64(s.absences))
		s.count, s.timed, s.absences, s.bytes = 0, 0, 0, 0
		c.budget.release(freed)
		s.mu.Unlock()
		if cause == Closed {
			cancelRefreshes(flights)
		}
	}
	c.dropHistory()
	c.budget.wanted.Store(0)
	c.cycle.averageTTL.Store(0)
	return j
}

// A clearedShard is what Clear took from a shard.
type clearedShard struct {
	shard *shard
	table *table
	home  int // the next chain of table
	holds map[*entry]*hold
}

// nextCleared appends the notices for the next chain of j's tables, and unlinks its tags.
func (c *core) nextCleared(j *job, notices []notice) []notice {
	from := &j.cleared[0]
	var buffer [2 * bucketSlots]*entry
	o := operation{cfg: j.cfg}
	for _, e := range from.table.buckets[from.home].appendChain(buffer[:0], allKeys) {
		c.budget.release(room{bytes: c.tags.detach(e.tags())})
		if c.listener == nil || !e.present() {
			continue
		}
		n := o.noticeOf(e, j.cause)
		if j.now >= e.deadline() {
			n.cause = Expired
		}
		n.lazy = n.lazy && j.inline
		if h := from.holds[e]; h != nil {
			from.shard.mu.Lock()
			held := c.leaveHeld(h, n)
			from.shard.mu.Unlock()
			if held {
				continue
			}
		}
		notices = append(notices, n)
	}
	if from.home++; from.home == len(from.table.buckets) {
		if from.table, from.home = from.table.next.Load(), 0; from.table == nil {
			j.cleared = j.cleared[1:]
		}
	}
	return notices
}
