package ember

// Step 3 of a write (store.go): publishing its entry under the shard's lock.

// lockIfUnchanged locks w's shard and returns stored's place, if nothing that w relied on has changed.
func (c *Cache[K, V]) lockIfUnchanged(s *shard, w *write[K, V], stored *entry, o *operation) (place, outcome) {
	s.mu.Lock()
	current, at := c.locate(w.hash, w.key)
	result := committed
	if f := w.flight; f != nil && (c.flightsOf(s).byKey[w.key] != f || f.load.since.covers(f.inherited, nil)) {
		result = declined
	} else if w.requires == unchanged && w.seen.entry != nil && !c.isVersion(current, &w.seen) {
		result = declined
	} else if w.restored != nil && c.flightsOf(s).byKey[w.key] != nil {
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
func (c *Cache[K, V]) commit(w *write[K, V], stored, old, e *entry, tags []string, o *operation) outcome {
	s, cost, timed := c.dict.shardOf(w.hash), c.cost(e), e.timed()
	if timed && !c.expiring.Load() {
		c.expiring.Store(true)
	}
	at, result := c.lockIfUnchanged(s, w, stored, o)
	if result != committed {
		return result
	}
	// A reader may have seen old expire since, and what a reader saw go must not come back.
	if old != nil && old.gone(o.now) || c.dict.tableOf(s) == nil && !c.addFirstTable(s, cost+tagsCost(tags, nil), o) {
		s.mu.Unlock()
		return conflicted
	}
	if len(tags) != 0 {
		o.credit.bytes -= c.tags.attach(e.tags(), tags, e.hash, old.tags())
		// After attaching: a DeleteTag that is not in the log yet will find the entry.
		if w.flight != nil && w.flight.load.since.covers(tags, nil) {
			o.credit.bytes += c.tags.detach(e.tags())
			s.mu.Unlock()
			return declined
		}
	}

	if stored == nil {
		c.dict.add(c.dict.tableOf(s), e, timed)
	} else {
		at.replace(e, timed)
		c.supersede(s, w, stored, old, e, o)
	}
	s.charge(room{1, cost}, timed, o)
	if w.absent {
		s.absences++
		c.budget.absences.Add(1)
	}
	if w.mode != remeasuring {
		c.flightsOf(s).remove(w.key)
		w.flight.handOverHold(e)
	}
	if t := c.dict.tableOf(s); t.unsettled(s.count) {
		c.resizeOnWrite(s, t, o)
	}
	s.mu.Unlock()
	if timed {
		c.background.wake()
	}
	return committed
}

// charge moves room from o's credit to the shard, or back if it is negative.
func (s *shard) charge(r room, timed bool, o *operation) {
	s.count += int(r.entries)
	s.bytes += r.bytes
	o.credit.entries -= r.entries
	o.credit.bytes -= r.bytes
	if timed {
		s.timed += int(r.entries)
	}
}

// addFirstTable gives an empty shard a table, if o has credit for it beyond entryBytes.
func (c *core) addFirstTable(s *shard, entryBytes int64, o *operation) bool {
	if o.credit.bytes < entryBytes+smallestTableCost {
		return false // the table was dropped after the write reserved its room
	}
	o.credit.bytes -= smallestTableCost
	c.budget.tableBytes.Add(smallestTableCost)
	c.dict.setTable(s, newTable(1))
	return true
}

// supersede retires the entry that e has replaced.
func (c *Cache[K, V]) supersede(s *shard, w *write[K, V], stored, old, e *entry, o *operation) {
	switch {
	case old == nil && stored.deadline() <= o.now:
		c.retire(s, stored, Expired, o)
	case old != nil && c.listener != nil && (w.mode >= retiming || e.present() && c.sameObject(old, e)):
		if h := c.takeHold(s, old); h != nil {
			h.attach(e)
		}
		c.retire(s, old, unreported, o)
	case w.absent:
		c.retire(s, stored, Deleted, o)
	default:
		c.retire(s, stored, Replaced, o)
	}
}

// commitExpired ends a write whose entry, e, is already past its deadline: the key is deleted.
func (c *Cache[K, V]) commitExpired(w *write[K, V], stored, e *entry, o *operation) outcome {
	if w.flight != nil || w.restored != nil {
		return declined
	}
	s := c.dict.shardOf(w.hash)
	at, result := c.lockIfUnchanged(s, w, stored, o)
	if result != committed {
		return result
	}
	defer s.mu.Unlock()
	c.flightsOf(s).remove(w.key)
	o.deleteLazily = o.cfg.lazyFree.Expire
	if stored != nil {
		c.unlink(s, stored, at, stored.causeOr(Deleted, o.now), o)
	}
	// The write succeeded, so its value is the cache's to report.
	if c.listener != nil && w.mode < retiming && (!stored.present() || !c.sameObject(stored, e)) {
		o.notify(e, Expired)
	}
	return committed
}
