package ember

// Delete removes key, and reports whether it held a value. It also discards a load of key that is in flight.
func (c *Cache[K, V]) Delete(key K) bool {
	o := c.begin()
	return c.remove(c.hasher.Hash(key), key, Deleted, &o) != nil
}

// Unlink is [Cache.Delete] that reports a costly value in the background even if [LazyFree.UserDel] is off.
func (c *Cache[K, V]) Unlink(key K) bool {
	o := c.begin()
	o.deleteLazily = true
	return c.remove(c.hasher.Hash(key), key, Deleted, &o) != nil
}

// Take removes key and hands its value to the caller, unreported, like Redis's GETDEL.
// Of several concurrent calls, only one gets it.
func (c *Cache[K, V]) Take(key K) (value V, ok bool) {
	o := c.begin()
	e := c.remove(c.hasher.Hash(key), key, unreported, &o)
	if c.count(e); e == nil {
		return value, false
	}
	return c.valueOf(e), true
}

// remove deletes key and finishes o. It returns the entry if that held a live value.
func (c *Cache[K, V]) remove(hash uint32, key K, cause Cause, o *operation) *entry {
	live, _ := c.removeIf(hash, key, cause, o, func(*entry) bool { return true })
	return live
}

// deleteIfUnchanged deletes key if its live version is seen.
func (c *Cache[K, V]) deleteIfUnchanged(hash uint32, key K, seen version[V]) bool {
	o := c.begin()
	_, done := c.removeIf(hash, key, Deleted, &o, func(live *entry) bool { return c.isVersion(live, &seen) })
	return done
}

// removeIf is remove, if accept agrees to the live entry or to there being none. accept runs under the lock.
func (c *Cache[K, V]) removeIf(hash uint32, key K, cause Cause, o *operation, accept func(live *entry) bool) (live *entry, done bool) {
	c.readClockIfNeeded(o)
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	e, at := c.locate(hash, key)
	if e != nil {
		if gone := e.causeOr(unreported, o.now); gone != unreported {
			cause = gone
		} else if e.present() {
			live = e
		}
	}
	if done = accept(live); done {
		c.flightsOf(s).remove(key)
		if e != nil {
			c.unlink(s, e, at, cause, o)
		}
	}
	s.mu.Unlock()
	c.finish(o)
	return live, done
}

// discard removes e if it holds no live value, even under passive expiry. It is no invalidation, and ends no load.
func (c *core) discard(e *entry) {
	o := c.begin()
	c.readClockIfNeeded(&o)
	s := c.dict.shardOf(e.hash)
	s.mu.Lock()
	if at, stored := c.dict.placeOf(e); stored {
		if cause := e.causeOr(unreported, o.now); cause != unreported || !e.present() {
			c.unlink(s, e, at, cause, &o)
		}
	}
	s.mu.Unlock()
	c.finish(&o)
}

// unlink takes e out of the dict, under its shard's lock.
func (c *core) unlink(s *shard, e *entry, at place, cause Cause, o *operation) {
	at.remove()
	c.retire(s, e, cause, o)
	if t := c.dict.tableOf(s); t.unsettled(s.count) {
		c.resizeOnWrite(s, t, o)
	}
}

// retire accounts for an entry that readers can no longer find: o gets its room and its notice.
func (c *core) retire(s *shard, e *entry, cause Cause, o *operation) {
	s.charge(room{-1, -c.cost(e)}, e.timed(), o)
	if e.has(flagExtras) {
		o.credit.bytes += c.tags.detach(e.extras().tags)
		if !e.present() {
			s.absences--
			c.budget.absences.Add(-1)
		}
	}
	switch cause {
	case Evicted:
		s.evicted++
	case Expired:
		s.expired++
	}
	if c.listener != nil && e.present() && !c.leaveHeld(c.takeHold(s, e), o.noticeOf(e, cause)) && cause != unreported {
		o.notify(e, cause)
	}
}

// DeleteFunc removes each entry for which match returns true, and returns how many it removed.
// match runs outside all locks, and again if the entry changed meanwhile, so it must not rewrite
// that key itself. Loads in flight and cached absences are discarded, since match cannot judge them.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) int {
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		s.mu.Lock()
		c.dropFlights(s)
		s.mu.Unlock()
	}
	removed := 0
	for e := range c.walk {
		if !e.present() {
			c.discard(e)
		}
		for {
			seen := c.versionOf(c.lookup(e.hash, c.item(e).key))
			if seen.entry == nil || !match(c.item(e).key, seen.value) {
				break
			}
			if c.deleteIfUnchanged(e.hash, c.item(e).key, seen) {
				removed++
				break
			}
		}
	}
	return removed
}
