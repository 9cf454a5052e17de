package ember

// Entries in a form that does not depend on the dict or on how a policy packs its field, for snapshots.

import (
	"math"
	"math/bits"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/codec"
)

// A record is an entry with all that a snapshot keeps of it. Times are readings of the cache's
// clock, or clock.Never.
type record[K comparable, V any] struct {
	key       K
	value     V
	deadline  int64
	life      lifetime
	refreshAt int64
	stated    bool
	size      int64    // as given to Size, if stated
	tags      []string // sorted and distinct
	standing
}

// eachRecord visits every live entry, reusing one record, until an error. Resizing is avoided meanwhile.
func (c *Cache[K, V]) eachRecord(references func([]*byte, *K, *V) []*byte, visit func(*record[K, V]) error) error {
	c.snapshots.Add(1)
	defer c.snapshots.Add(-1)
	var r record[K, V]
	var referred []*byte
	var batch []*entry
	for cursor := uint64(0); cursor < endOfWalk; {
		batch, cursor = c.dict.steps(cursor, walkBatch, math.MaxInt, batch[:0])
		if c.listener == nil { // a listener may have unmapped a value that is not leased
			for _, e := range batch {
				r.value = c.valueOf(e)
				referred = references(referred, &c.item(e).key, &r.value)
			}
			codec.Prefetch(referred)
			referred = referred[:0]
		}
		now := c.nowIfExpiring()
		for _, e := range batch {
			if e.gone(now) {
				e = c.live(e)
			}
			if err := c.visitRecord(e, &r, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// visitRecord visits e, or what has replaced it, if that holds a value. e may be nil. A lease keeps the listener from
// closing or reusing the value meanwhile.
func (c *Cache[K, V]) visitRecord(e *entry, r *record[K, V], visit func(*record[K, V]) error) error {
	var lease Lease[V]
	held := false
	for ; e.present(); e = c.lookup(e.hash, c.item(e).key) {
		if lease, held = c.lease(e); held {
			break
		}
	}
	if !held {
		return nil
	}
	defer lease.Release()
	*r = record[K, V]{
		key: c.item(e).key, value: c.valueOf(e), deadline: e.deadline(), life: e.lifetime(),
		refreshAt: e.refreshAt(), stated: e.has(flagStated), tags: tagNames(e.tags()), standing: c.standingOf(e, c.config.Load()),
	}
	if r.stated {
		r.size = e.size() - c.meter.keySize(c.item(e))
	}
	return visit(r)
}

// frequency returns the LFU counter that stands for s.
func (s standing) frequency() uint8 {
	return uint8(min(max(s.uses, -initialFrequency), maxFrequency-initialFrequency) + initialFrequency)
}

func (s standing) adaptiveUses() int { return int(min(max(s.uses, 0), maxFrequency)) }

// restoredField returns the eviction field for r's entry. No lock is held. The time that the
// snapshot lay unused does not age it, and a stamp goes back only half its range, so it can age further.
func (c *Cache[K, V]) restoredField(r *record[K, V], o *operation) uint32 {
	switch o.cfg.format {
	case frequencyField:
		return minuteOf(c.readClock(o))<<8 | uint32(r.frequency())
	case adaptiveField:
		return adaptive.Field(r.adaptiveUses(), c.recency.now()-uint32(min(r.age, adaptiveStampMask/2)))
	}
	return c.recency.now() - uint32(min(r.age, uint64(fieldMask/2)))
}

// topRank is the rank of the records that a policy may not evict.
const topRank = 255

// rank says how much p would want to keep r; more is better.
func (r *record[K, V]) rank(p Policy, now int64) uint8 {
	switch {
	case p == NoEviction || p.class() == timedKeys && r.deadline == clock.Never:
		return topRank
	case p == VolatileTTL:
		return uint8(logarithm(uint64(clock.Until(r.deadline, now))>>24, 2))
	case p == Adaptive:
		return uint8(min(r.adaptiveUses(), 6)*36 + 35 - min(logarithm(r.age, 1), 35))
	case p.format() == frequencyField:
		return min(r.frequency(), topRank-1)
	case p.random():
		return 0
	}
	return uint8(topRank - 1 - min(logarithm(r.age, 3), topRank-1))
}

// logarithm grows with x, by 1<<precision for each doubling.
func logarithm(x uint64, precision int) int {
	shift := bits.Len64(x >> (precision + 1))
	return shift<<precision + int(x>>shift)
}

// knows reports whether key has a live value or a cached absence, either of which is newer than a snapshot.
func (c *Cache[K, V]) knows(hash uint32, key K) bool {
	return c.live(c.find(hash, key)) != nil
}

// addRecord stores r unless its key is present or it has expired, and otherwise reports its value
// as Rejected. It evicts nothing: without room it returns ErrOutOfMemory.
func (c *Cache[K, V]) addRecord(hash uint32, r *record[K, V]) (bool, error) {
	w := write[K, V]{key: r.key, value: r.value, hash: hash, requires: absence, restored: r}
	w.terms = terms{expiry: exactLifetime, limit: r.life.limit, idle: r.life.idle, stated: r.stated, size: r.size, tags: r.tags}
	stored, err := c.store(&w)
	if stored {
		c.hurryResize(c.dict.shardOf(hash))
	} else if c.listener != nil {
		o := c.begin()
		o.notify(&newItem(0, hash, r.key, r.value).entry, Rejected)
		c.finish(&o)
	}
	return stored, err
}

// hurryResize advances s's resize by a background slice. At a write's pace a restore would end with
// many shards holding two tables, in room that entries could have had.
func (c *core) hurryResize(s *shard) {
	if t := c.dict.tableOf(s); t != nil && t.next.Load() != nil {
		s.mu.Lock()
		c.resize(s, backgroundSteps, c.config.Load().maxMemory)
		s.mu.Unlock()
	}
}
