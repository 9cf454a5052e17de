package ember

import (
	"time"

	"github.com/ember/ember/internal/clock"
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
	if d <= 0 && cond == 0 && c.deleteIfUnchanged(c.hasher.Hash(key), key, version[V]{}) {
		return false // as Delete does, that discarded a load in flight
	}
	return c.retime(key, func(old lifetime) (lifetime, bool) {
		limit := clock.Add(c.clock.Now(), d)
		return lifetime{limit, old.idle}, cond.holds(old.limit, limit)
	})
}

// Persist removes key's TTL and idle timeout, and reports whether it had either.
func (c *Cache[K, V]) Persist(key K) bool {
	endless := lifetime{limit: clock.Never}
	return c.retime(key, func(old lifetime) (lifetime, bool) { return endless, old != endless })
}

func (c *Cache[K, V]) retime(key K, change func(lifetime) (lifetime, bool)) bool {
	hash := c.hasher.Hash(key)
	for e := c.lookup(hash, key); e != nil; e = c.lookup(hash, key) {
		life, ok := change(e.lifetime())
		if !ok {
			c.touch(e)
			return false
		}
		w := c.rewrite(e, retiming)
		w.terms = terms{expiry: exactLifetime, limit: life.limit, idle: life.idle}
		if stored, err := c.store(&w); stored || err != nil {
			return stored
		}
	}
	return false
}
