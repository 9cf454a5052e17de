package ember

// The methods that change a key's deadline. Each stores the key's value again in a new entry.

import (
	"fmt"
	"strings"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
)

// A Condition limits [Cache.ExpireIf], as Redis's options of the same names limit EXPIRE.
// XX may be combined with GT or LT, as in XX|GT. Other combinations never hold.
type Condition uint8

const (
	// NX holds if the key has no TTL.
	NX Condition = 1 << iota
	// XX holds if the key has a TTL.
	XX
	// GT holds if the new deadline is later than the old. No TTL counts as infinite.
	GT
	// LT holds if the new deadline is earlier than the old. No TTL counts as infinite.
	LT
)

// String returns the names of the constants, as in "XX|GT".
func (cond Condition) String() string {
	if cond == 0 || cond > NX|XX|GT|LT {
		return fmt.Sprintf("Condition(%d)", uint8(cond))
	}
	var names []string
	for i, name := range []string{"NX", "XX", "GT", "LT"} {
		if cond&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

func (cond Condition) holds(old, proposed int64) bool {
	switch cond {
	case 0:
		return true
	case NX:
		return old == clock.Never
	case XX:
		return old != clock.Never
	case GT, XX | GT:
		return proposed > old
	case LT:
		return proposed < old
	case XX | LT:
		return proposed < old && old != clock.Never
	}
	return false
}

// Expire gives key a TTL of d from now, and reports whether key was present. If d is not positive,
// it deletes key. An idle timeout stays in force.
func (c *Cache[K, V]) Expire(key K, d time.Duration) bool { return c.ExpireIf(key, d, 0) }

// ExpireIf is [Cache.Expire] only if cond holds for key's TTL. It reports whether it did anything.
func (c *Cache[K, V]) ExpireIf(key K, d time.Duration, cond Condition) bool {
	hash := c.hasher.Hash(key)
	if d <= 0 && cond == 0 {
		// As Delete does, this discards the load of a key that is missing.
		o := c.core.begin()
		if _, missing := c.remove(hash, key, Deleted, &version{}, &o); missing {
			return false
		}
	}
	return c.core.expireIf(c.findValue(hash, key), d, cond)
}

func (c *core) expireIf(e *entry.Entry, d time.Duration, cond Condition) bool {
	return c.changeLifetime(e, func(old entry.Lifetime) (entry.Lifetime, bool) {
		limit := clock.Add(c.clock.Now(), d)
		return entry.Lifetime{Limit: limit, Idle: old.Idle}, cond.holds(old.SteadyLimit(c.clock), limit)
	})
}

// Persist removes key's TTL and idle timeout, and reports whether it had either.
func (c *Cache[K, V]) Persist(key K) bool {
	return c.core.persist(c.findValue(c.hasher.Hash(key), key))
}

func (c *core) persist(e *entry.Entry) bool {
	return c.changeLifetime(e, func(old entry.Lifetime) (entry.Lifetime, bool) { return entry.Endless, old != entry.Endless })
}

// changeLifetime gives the key of e, which may be nil, the lifetime that change returns, if change agrees to.
func (c *core) changeLifetime(e *entry.Entry, change func(entry.Lifetime) (entry.Lifetime, bool)) bool {
	for ; e != nil; e = c.findValueOf(e) {
		old, _ := c.timesOf(e)
		life, ok := change(old)
		if !ok {
			c.touch(e)
			return false
		}
		if stored, err := c.rewrite(e, old, life, false); stored || err != nil {
			return stored
		}
	}
	return false
}
