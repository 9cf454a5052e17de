package ember

// The budget is two counters, of entries and of bytes, that never pass their limits: a writer
// reserves room before it publishes, and releases room after it unlinks.
//
// Room that a writer frees by evicting stays its own credit until it is done, so nobody can take it
// meanwhile and a write's work is proportional to its own size. It follows that a write never adds
// to the usage of a cache that is above a lowered limit.

import (
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
)

// unlimited stands for a limit that is not set.
const unlimited = math.MaxInt64

// gatherStep is how many bytes beyond its own size a write evicts toward wanted room.
const gatherStep = 256

// room is an amount of both things that the budget limits.
type room struct{ entries, bytes int64 }

type cacheLinePad [64]byte

type budget struct {
	_       cacheLinePad
	entries atomic.Int64 // stored, or reserved by a write under way
	_       cacheLinePad
	bytes   atomic.Int64
	_       cacheLinePad
	// wanted is the size of a table or piece of history that did not fit. Writers gather room for it.
	wanted           atomic.Int64
	bytesWhenLowered atomic.Int64
	_                cacheLinePad
	tableBytes       atomic.Int64 // a part of bytes
	absences         atomic.Int64 // a part of entries
	refused          atomic.Uint64
}

// take adds n to counter unless that would pass limit.
func take(counter *atomic.Int64, n, limit int64) bool {
	if limit == unlimited {
		counter.Add(n)
		return true
	}
	for {
		used := counter.Load()
		if n > limit-used {
			return false
		}
		if counter.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// cover tops credit up to need from the free room, and reports whether there was enough.
// It leaves alone the room that is being gathered.
func (b *budget) cover(cfg *config, need room, credit *room) bool {
	return b.coverUpTo(room{cfg.maxEntries, cfg.maxMemory - b.wanted.Load()}, need, credit)
}

func (b *budget) coverUpTo(limit, need room, credit *room) bool {
	if short := need.entries - credit.entries; short > 0 {
		if !take(&b.entries, short, limit.entries) {
			return false
		}
		credit.entries += short
	}
	if short := need.bytes - credit.bytes; short > 0 {
		if !take(&b.bytes, short, limit.bytes) {
			return false
		}
		credit.bytes += short
	}
	return true
}

func (b *budget) release(r room) {
	if r.entries != 0 {
		b.entries.Add(-r.entries)
	}
	if r.bytes != 0 {
		b.bytes.Add(-r.bytes)
	}
}

// reserveOverhead reserves bytes for a table or history. If they do not fit and the need is
// pressing, later writes gather them.
func (b *budget) reserveOverhead(bytes, limit int64, pressing bool) bool {
	wanted := b.wanted.Load()
	if take(&b.bytes, bytes, limit) {
		if wanted != 0 {
			b.wanted.Store(0) // whoever still wants room will ask again
		}
		return true
	}
	if pressing && bytes > wanted && bytes <= limit/2 {
		b.wanted.Store(bytes)
	}
	return false
}

// ceiling returns the bytes up to which work that is not a write may reserve a table. Above a
// lowered limit that is the usage at the moment of lowering, or tables could never shrink.
func (b *budget) ceiling(cfg *config) int64 {
	if b.bytes.Load() > cfg.maxMemory {
		return b.bytesWhenLowered.Load()
	}
	return cfg.maxMemory
}

func (b *budget) exceeds(cfg *config) bool {
	return b.entries.Load() > cfg.maxEntries || b.bytes.Load() > cfg.maxMemory
}

// makeRoom evicts until o has credit for need, and reports false if it ran out of victims.
func (c *core) makeRoom(h *hand, need room, o *operation) bool {
	for !c.budget.cover(o.cfg, need, &o.credit) {
		if !c.evictOne(h, o) {
			return c.budget.coverUpTo(room{o.cfg.maxEntries, o.cfg.maxMemory}, need, &o.credit)
		}
		if o.credit.entries >= need.entries && o.credit.bytes >= need.bytes {
			break
		}
	}
	if wanted := c.budget.wanted.Load(); wanted != 0 {
		c.gatherRoom(h, need, wanted, o)
	}
	return true
}

// gatherRoom evicts a little more than the write needs, while the wanted bytes are not free.
func (c *core) gatherRoom(h *hand, need room, wanted int64, o *operation) {
	for {
		spare := o.credit.bytes - need.bytes
		free := o.cfg.maxMemory - c.budget.bytes.Load()
		if free >= wanted-spare {
			c.background.wake() // it starts the resize if no write to that shard does, and ends the gathering
			return
		}
		if spare >= max(need.bytes, 0)+gatherStep || !c.evictOne(h, o) {
			return
		}
	}
}

// confirmFull is called, with no credit held, by a write that found neither room nor a victim.
// It returns ErrOutOfMemory if stored entries leave no room, and nil if the write should try again
// because the room was held by other writes under way, or by idle tables and history, or because
// own is no longer what its key holds.
func (c *Cache[K, V]) confirmFull(cfg *config, need room, w *write[K, V], own *entry) error {
	bytesBefore := c.budget.bytes.Load()
	var stored room
	timed, changed := 0, false
	for i := range c.dict.shards {
		s := &c.dict.shards[i]
		s.mu.Lock()
		for s.count <= 1 && c.resize(s, backgroundSteps, cfg.maxMemory) {
			continue // every byte may be needed
		}
		stored.entries += int64(s.count)
		stored.bytes += s.bytes
		timed += s.timed
		changed = changed || s == c.dict.shardOf(w.hash) && c.find(w.hash, w.key) != own
		s.mu.Unlock()
	}
	victims := stored.entries
	if cfg.policy.class() == timedKeys {
		victims = int64(timed)
	}
	if own != nil && (own.timed() || cfg.policy.class() == allKeys) {
		victims--
	}
	if changed || victims > 0 && cfg.policy != NoEviction {
		return nil
	}
	if need.bytes > cfg.maxMemory-c.budget.bytes.Load() {
		c.dropHistory()
	}
	stored.bytes += c.budget.tableBytes.Load() + c.tags.bytes.Load() + c.model.HistoryBytes()
	fits := func(need, used, limit int64) bool { return need <= 0 || need <= limit-used }
	if c.budget.bytes.Load() < bytesBefore ||
		fits(need.entries, stored.entries, cfg.maxEntries) && fits(need.bytes, stored.bytes, cfg.maxMemory) {
		runtime.Gosched()
		return nil
	}
	c.budget.refused.Add(1)
	return fmt.Errorf("%w (policy %v, %d entries, %d bytes)", ErrOutOfMemory, cfg.policy, stored.entries, stored.bytes)
}
