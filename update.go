package ember

// Writes that depend on the value that is there.
//
// A write that changes nothing but a value of one word replaces that word in the entry, which saves
// the allocation. So a version of a key is an entry together with its word.

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/exp/constraints"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

// An Op is what [Cache.Compute] should do with its key.
type Op uint8

const (
	// Keep leaves the key as it is.
	Keep Op = iota
	// Write stores the returned value.
	Write
	// Remove deletes the key.
	Remove
)

// String returns the name of the constant.
func (op Op) String() string {
	if op > Remove {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return [...]string{"Keep", "Write", "Remove"}[op]
}

// Compute atomically reads key and then keeps, writes or removes it, as decide says. It returns
// what the key holds afterwards. An existing entry keeps its TTL, idle timeout and tags, except for
// those that opts give. With an error, key is as it was.
//
// decide runs outside all locks. If the key changes meanwhile, its result is dropped and it runs
// again, so it should not modify old or have other effects, and must not write key itself.
func (c *Cache[K, V]) Compute(key K, decide func(old V, found bool) (V, Op), opts ...SetOption) (value V, present bool, err error) {
	return c.compute(key, decide, opts, false)
}

func (c *Cache[K, V]) compute(key K, decide func(V, bool) (V, Op), opts []SetOption, onCreationOnly bool) (none V, present bool, err error) {
	var given writeOptions
	if err := given.add(opts, c.core.clock); err != nil {
		return none, false, c.core.countRefusal(err)
	}
	hash := c.hasher.Hash(key)
	for !c.core.config.Load().closed {
		stored, at := c.find(hash, key)
		e := c.core.readable(c.core.liveValue(stored))
		old := c.valueOf(e)
		seen := version{e, entry.WordOf(&c.core.layout, old)}
		value, op := decide(old, e != nil)
		done := true
		switch op {
		case Keep:
			c.core.useUnread(e)
			return old, e != nil, nil
		case Write:
			keepsAll := e != nil && (onCreationOnly || len(opts) == 0)
			if keepsAll && c.core.overwrite(e, at, unsafe.Pointer(&value), &seen) {
				return value, true, nil
			}
			var w write
			w.hash, w.requires, w.keepsOptions, w.seen = hash, unchanged, true, seen
			if !keepsAll {
				w.options = given
			}
			w.stored, w.at = c.find(hash, key)
			done, err = c.put(&w, key, value, nil)
			if done && !w.expired {
				return value, true, nil
			}
		case Remove:
			o := c.core.begin()
			_, done = c.remove(hash, key, Deleted, &seen, &o)
		default:
			err = unknownOp(op)
		}
		if done || err != nil {
			return none, false, err
		}
		runtime.KeepAlive(&old) // or another value could get its address, and pass for it
	}
	return none, false, ErrClosed
}

func unknownOp(op Op) error {
	return fmt.Errorf("ember: Compute's function returned %v; return Keep, Write or Remove", op)
}

// useUnread counts a use of e, which may be nil, by a call that is no lookup.
func (c *core) useUnread(e *entry.Entry) {
	if e != nil {
		c.useIfLive(e)
		c.touch(e)
	}
}

// Incr atomically adds delta to key's value, or to 0 if key is absent, and returns the sum.
// opts apply only when it creates the key, so a TTL makes a fixed window.
// A sum that V cannot hold is [ErrOverflow], and changes nothing.
func Incr[K comparable, V constraints.Integer](c *Cache[K, V], key K, delta V, opts ...SetOption) (V, error) {
	var sum V
	var overflow bool
	_, _, err := c.compute(key, func(old V, _ bool) (V, Op) {
		sum = old + delta
		overflow = (sum < old) != (delta < 0)
		if overflow {
			return old, Keep
		}
		return sum, Write
	}, opts, true)
	if err == nil && overflow {
		err = ErrOverflow
	}
	if err != nil {
		return 0, err
	}
	return sum, nil
}

// A version is what a key held at some moment. Its entry is nil if it held nothing.
type version struct {
	entry *entry.Entry
	word  uintptr
}

// isVersion reports whether e, which may be nil, is still v. The answer lasts while the shard's lock is held.
func (c *core) isVersion(e *entry.Entry, v *version) bool {
	return c.same(e, v.entry) && (e == nil || c.offHeap != nil || c.layout.Word(e) == v.word)
}

// overwrite replaces the value in e with the one at value, and reports whether it could: if e is still at
// its place, is live, and would differ from a new entry only in its value. Unless seen is nil, that must be
// the key's version. It declines during a resize, which every write must advance.
func (c *core) overwrite(e *entry.Entry, at table.Place, value unsafe.Pointer, seen *version) bool {
	cfg, meta, bound := c.config.Load(), e.Meta(), clock.Past
	if !cfg.updatesInPlace || meta.Has(entry.Larger) || meta.Has(entry.HasSize) && (!c.meter.fixedValues || e.Is(entry.Stated)) {
		return false
	}
	if meta.Has(entry.HasDeadline) && e.Timed() {
		bound = c.clock.Bound()
	}
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	t := c.dict.tableOf(s)
	if !at.Holds(e, t) || t.Next() != nil || bound >= e.SteadyDeadline() || c.config.Load() != cfg || seen != nil && !c.isVersion(e, seen) {
		s.mu.Unlock()
		return false
	}
	c.layout.StoreWord(e, value)
	if s.flights != 0 {
		var o operation
		c.endFlight(s, e.Hash(), c.hasKeyOf(e), &o)
		c.releaseCredit(&o)
	}
	s.mu.Unlock()
	if !c.recency.IsCurrent(uint32(e.Meta())) {
		c.touch(e)
	}
	return true
}

// rewrite stores the value of e again with another lifetime, if e is still the key's entry.
func (c *core) rewrite(e *entry.Entry, life entry.Lifetime, unobserved bool) (bool, error) {
	if !c.ensureValue(e) {
		return false, nil
	}
	w := write{requires: unchanged, seen: version{entry: e}, keepsOptions: true, keepsValue: true, unobserved: unobserved}
	w.options = writeOptions{expiry: exactLifetime, life: life}
	return c.storeCopy(&w, e)
}
