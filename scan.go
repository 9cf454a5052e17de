package ember

// Walks follow the hash order, which no resize changes. A cursor is the least hash not yet
// visited, and one step visits the hashes from there to the end of a bucket. So a walk needs no
// state in the cache, and meets each key that is present throughout exactly once.

import (
	"iter"
	"math"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

const (
	endOfWalk = 1 << 32
	walkBatch = 64 // entries fetched from memory together

	defaultScanCount = 10
	stepsPerKey      = 10 // the most steps that Scan takes for each key asked for
)

// step appends the entries with hashes from cursor up to the next cursor, which it returns.
// It holds the shard's lock, so that no entry is in both tables or in neither.
func (c *core) step(cursor uint64, entries []*entry.Entry) ([]*entry.Entry, uint64) {
	d := &c.dict
	hash, start := uint32(cursor), len(entries)
	s := d.shardOf(hash)
	stride := uint64(len(d.shards)) // between the positions of consecutive hashes in their shard's range
	end := uint64(1) << 32          // as such a position
	whole := true                   // every entry of the chain is in range
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := d.tableOf(s); t != nil; t = t.Next() {
		home := t.Home(hash)
		entries = t.AppendChain(entries, home, table.All)
		whole = whole && t.Next() == nil && (hash*uint32(stride) == 0 || t.Home(hash-1) != home)
		end = min(end, t.End(home))
	}
	next := (uint64(s.index)<<32 + end + stride - 1) / stride
	if whole && c.offHeap == nil {
		return entries, next
	}
	kept := entries[:start]
	for _, e := range entries[start:] {
		if at := uint64(e.Hash()); at >= cursor && at < next {
			kept = append(kept, c.export(e))
		}
	}
	return kept, next
}

// steps takes up to limit steps, until it has appended want entries. It then reads them all, so
// that their cache misses overlap: in hash order each is in a random place.
func (c *core) steps(cursor uint64, want, limit int, entries []*entry.Entry) ([]*entry.Entry, uint64) {
	for ; cursor < endOfWalk && len(entries) < want && limit > 0; limit-- {
		entries, cursor = c.step(cursor, entries)
	}
	for _, e := range entries {
		e.Meta()
	}
	return entries, cursor
}

// walk yields what the dict holds, live or not. No lock is held meanwhile.
func (c *core) walk(yield func(*entry.Entry) bool) {
	var buffer [2 * walkBatch]*entry.Entry
	for cursor := uint64(0); cursor < endOfWalk; {
		var batch []*entry.Entry
		batch, cursor = c.steps(cursor, walkBatch, math.MaxInt, buffer[:0])
		for _, e := range batch {
			if !yield(e) {
				return
			}
		}
	}
}

// values yields each key's entry if that holds a live value. It looks each up again, since the loop's body may have changed it.
func (c *core) values(yield func(*entry.Entry) bool) {
	c.walk(func(e *entry.Entry) bool {
		e = c.readable(c.findValueOf(e))
		return e == nil || yield(e)
	})
}

// All returns an iterator over the entries, in no useful order. It yields each key that is present
// throughout exactly once, and others at most once. The loop's body may call the cache.
// It does not count as a use of the entries.
func (c *Cache[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		c.core.values(func(e *entry.Entry) bool { return yield(c.keyOf(e), c.valueOf(e)) })
	}
}

// Scan returns about count keys, or 10 if count is not positive, and the cursor for the next call.
// Start with cursor 0 and stop when next is 0 again; a page before that may be empty.
// A whole scan returns each key that is present throughout exactly once.
func (c *Cache[K, V]) Scan(cursor uint64, count int) (keys []K, next uint64) {
	next = c.core.scan(cursor, count, func(e *entry.Entry) { keys = append(keys, c.keyOf(e)) })
	return keys, next
}

func (c *core) scan(cursor uint64, count int, visit func(*entry.Entry)) (next uint64) {
	if count <= 0 {
		count = defaultScanCount
	}
	var buffer [2 * walkBatch]*entry.Entry
	batch, next := c.steps(cursor, count, min(count, math.MaxInt/stepsPerKey)*stepsPerKey, buffer[:0])
	for _, e := range batch {
		if live := c.liveValue(e); live != nil {
			visit(live)
		}
	}
	if next >= endOfWalk {
		return 0
	}
	return next
}
