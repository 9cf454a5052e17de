package ember

// Writes that depend on the value that is there.

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/exp/constraints"

	"github.com/ember/ember/internal/entry"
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
			if keepsAll && c.core.overwrite(e, at, unsafe.Pointer(&value), &seen, nil) {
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

// rewrite stores the value of e again with another lifetime, if e is still the key's entry and its limit still that of old.
func (c *core) rewrite(e *entry.Entry, old, life entry.Lifetime, unobserved bool) (bool, error) {
	if !c.ensureValue(e) {
		return false, nil
	}
	w := write{requires: unchanged, seen: version{entry: e}, oldLimit: old.Limit, keepsOptions: true, keepsValue: true, unobserved: unobserved}
	w.options = writeOptions{expiry: exactLifetime, life: life}
	return c.storeCopy(&w, e)
}
