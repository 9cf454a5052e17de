package ember

// Walks follow the hash order, which no resize changes. A cursor is the least hash not yet
// visited, and one step visits the hashes from there to the end of a bucket. So a walk needs no
// state in the cache, and meets each key that is present throughout exactly once.

import (
	"iter"
	"math"
)

const (
	endOfWalk = 1 << 32
	walkBatch = 64 // entries fetched from memory together

	defaultScanCount = 10
	stepsPerKey      = 10 // the most steps that Scan takes for each key asked for
)

// step appends the entries with hashes from cursor up to the next cursor, which it returns.
// It holds the shard's lock, so that no entry is in both tables or in neither.
func (d *dict) step(cursor uint64, entries []*entry) ([]*entry, uint64) {
	s, position := d.shardOf(uint32(cursor)), d.position(uint32(cursor))
	stride := uint64(len(d.shards)) // between the positions of consecutive hashes
	start := len(entries)
	end := uint64(1) << 32 // as a position
	whole := true          // every entry of the chain is in range
	s.mu.Lock()
	for t := d.tableOf(s); t != nil; t = t.next.Load() {
		home, size := t.home(position), uint64(len(t.buckets))
		entries = t.buckets[home].appendChain(entries, allKeys)
		whole = whole && t.next.Load() == nil && (position == 0 || t.home(position-uint32(stride)) != home)
		end = min(end, (uint64(home+1)<<32+size-1)/size)
	}
	s.mu.Unlock()
	next := (uint64(s.index)<<32 + end + stride - 1) / stride
	if whole {
		return entries, next
	}
	kept := entries[:start]
	for _, e := range entries[start:] {
		if hash := uint64(e.hash); hash >= cursor && hash < next {
			kept = append(kept, e)
		}
	}
	return kept, next
}

// steps takes up to limit steps, until it has appended want entries. It then reads them all, so
// that their cache misses overlap: in hash order each is in a random place.
func (d *dict) steps(cursor uint64, want, limit int, entries []*entry) ([]*entry, uint64) {
	for ; cursor < endOfWalk && len(entries) < want && limit > 0; limit-- {
		entries, cursor = d.step(cursor, entries)
	}
	for _, e := range entries {
		e.loadMeta()
	}
	return entries, cursor
}

// walk yields what the dict holds, live or not. No lock is held meanwhile.
func (c *Cache[K, V]) walk(yield func(*entry) bool) {
	var buffer [2 * walkBatch]*entry
	for cursor := uint64(0); cursor < endOfWalk; {
		var batch []*entry
		batch, cursor = c.dict.steps(cursor, walkBatch, math.MaxInt, buffer[:0])
		for _, e := range batch {
			if !yield(e) {
				return
			}
		}
	}
}

// entries yields each key's live entry. It looks each up again, since the loop's body may have changed it.
func (c *Cache[K, V]) entries(yield func(*entry) bool) {
	c.walk(func(e *entry) bool {
		e = c.lookup(e.hash, c.item(e).key)
		return e == nil || yield(e)
	})
}

// All returns an iterator over the entries, in no useful order. It yields each key that is present
// throughout exactly once, and others at most once. The loop's body may call the cache.
// It does not count as a use of the entries.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		c.entries(func(e *entry) bool { return yield(c.item(e).key, c.valueOf(e)) })
	}
}

// Scan returns about count keys, or 10 if count is not positive, and the cursor for the next call.
// Start with cursor 0 and stop when next is 0 again; a page before that may be empty.
// A whole scan returns each key that is present throughout exactly once.
func (c *Cache[K, V]) Scan(cursor uint64, count int) (keys []K, next uint64) {
	if count <= 0 {
		count = defaultScanCount
	}
	var buffer [2 * walkBatch]*entry
	batch, cursor := c.dict.steps(cursor, count, min(count, math.MaxInt/stepsPerKey)*stepsPerKey, buffer[:0])
	for _, e := range batch {
		if e = c.live(e); e.present() {
			keys = append(keys, c.item(e).key)
		}
	}
	if cursor >= endOfWalk {
		return keys, 0
	}
	return keys, cursor
}
