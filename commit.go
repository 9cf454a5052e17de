package ember

// Step 3 of a write (store.go): publishing its entry under the shard's lock.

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
