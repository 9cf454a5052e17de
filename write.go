package ember

import (
	"fmt"

	"golang.org/x/exp/constraints"

	"github.com/ember/ember/internal/clock"
)

// Set stores value under key, with a fresh deadline and tags, evicting other entries if it must.
// If it returns nil the value is visible at once. If it returns an error, key is as it was and the
// caller still owns value.
func (c *Cache[K, V]) Set(key K, value V, opts ...SetOption) error {
	return c.set(key, value, opts)
}

func (c *Cache[K, V]) setSlow(hash uint32, key K, value V, weighed *entry, opts []SetOption) error {
	_, err := c.put(&write[K, V]{key: key, value: value, hash: hash, weighed: weighed}, opts)
	return err
}

// Add is [Cache.Set] only if key is absent. It reports whether it stored value.
func (c *Cache[K, V]) Add(key K, value V, opts ...SetOption) (bool, error) {
	return c.put(&write[K, V]{key: key, value: value, hash: c.hasher.Hash(key), requires: absence}, opts)
}

// Replace stores value only if key is present, and reports whether it did.
// The entry keeps its deadline and tags unless opts give others.
func (c *Cache[K, V]) Replace(key K, value V, opts ...SetOption) (bool, error) {
	hash := c.hasher.Hash(key)
	if len(opts) == 0 && c.updateInPlace(hash, key, value, nil) {
		return true, nil
	}
	return c.put(&write[K, V]{key: key, value: value, hash: hash, requires: presence, mode: updating}, opts)
}

func (c *Cache[K, V]) put(w *write[K, V], opts []SetOption) (bool, error) {
	if len(opts) != 0 {
		if err := w.terms.add(opts, c.clock); err != nil {
			return false, err
		}
	}
	return c.store(w)
}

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

// Compute atomically reads key and then keeps, writes or removes it, as decide says. It returns
// what the key holds afterwards. An existing entry keeps its deadline and tags unless opts give others.
//
// decide runs outside all locks. If the key changes meanwhile, its result is dropped and it runs
// again, so it should not modify old or have other effects, and must not write key itself.
func (c *Cache[K, V]) Compute(key K, decide func(old V, found bool) (V, Op), opts ...SetOption) (value V, present bool, err error) {
	return c.compute(key, decide, opts, false)
}

func (c *Cache[K, V]) compute(key K, decide func(V, bool) (V, Op), opts []SetOption, onCreationOnly bool) (none V, present bool, err error) {
	var given terms
	if err := given.add(opts, c.clock); err != nil {
		return none, false, err
	}
	hash := c.hasher.Hash(key)
	for !c.config.Load().closed {
		seen := c.versionOf(c.lookup(hash, key))
		found := seen.entry != nil
		switch value, op := decide(seen.value, found); op {
		case Keep:
			if found {
				c.checkAndSlide(reading{seen.entry, clock.Past})
				c.touch(seen.entry)
			}
			return seen.value, found, nil
		case Write:
			keepsTerms := found && (onCreationOnly || len(opts) == 0)
			if keepsTerms && c.updateInPlace(hash, key, value, &seen) {
				return value, true, nil
			}
			w := write[K, V]{key: key, value: value, hash: hash, requires: unchanged, mode: updating, seen: seen}
			if !keepsTerms {
				w.terms = given
			}
			if stored, err := c.store(&w); err != nil || stored && w.expired {
				return none, false, err
			} else if stored {
				return value, true, nil
			}
		case Remove:
			if c.deleteIfUnchanged(hash, key, seen) {
				return none, false, nil
			}
		default:
			return none, false, fmt.Errorf("ember: Compute's function returned Op(%d); return Keep, Write or Remove", op)
		}
	}
	return none, false, ErrClosed
}

// Incr atomically adds delta to key's value, or to 0 if key is absent, and returns the sum.
// opts apply only when it creates the key, so a TTL makes a fixed window.
// A sum that V cannot hold is [ErrOverflow], and changes nothing.
func Incr[K comparable, V constraints.Integer](c *Cache[K, V], key K, delta V, opts ...SetOption) (V, error) {
	var sum V
	var overflow bool
	_, _, err := c.compute(key, func(old V, _ bool) (V, Op) {
		sum = old + delta
		if overflow = (sum < old) != (delta < 0); overflow {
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
