package nearcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/exp/constraints"

	"github.com/ember/ember"
)

// A setMode tells lua/set.lua when to store.
type setMode string

const (
	always    setMode = "set"
	ifAbsent  setMode = "add"
	ifPresent setMode = "replace"
)

// Set stores value on the server, with a fresh deadline and tags.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V, opts ...SetOption) error {
	_, err := c.set(ctx, always, key, value, opts)
	return err
}

// Add is [Cache.Set] if the server has no value for key, and reports whether it stored.
func (c *Cache[K, V]) Add(ctx context.Context, key K, value V, opts ...SetOption) (bool, error) {
	return c.set(ctx, ifAbsent, key, value, opts)
}

// Replace stores value only if the server has one for key, and reports whether it did.
// The deadline and tags stay unless opts give others.
func (c *Cache[K, V]) Replace(ctx context.Context, key K, value V, opts ...SetOption) (bool, error) {
	return c.set(ctx, ifPresent, key, value, opts)
}

func (c *Cache[K, V]) set(ctx context.Context, mode setMode, key K, value V, opts []SetOption) (bool, error) {
	how, err := c.settings(opts)
	if err != nil {
		return false, err
	}
	encoded, err := c.encode(value)
	if err != nil {
		return false, err
	}
	keepTTL := how.expiry == keepTTLOption || mode == ifPresent && how.expiry == noOption
	keepTags := mode == ifPresent && !how.tagged
	_, stored, err := c.write(ctx, setScript, key, withTags(how.tags, string(mode), encoded, how.millis(), keepTTL, keepTags)...)
	return stored, err
}

// Delete removes key, and reports whether the server had a value for it.
func (c *Cache[K, V]) Delete(ctx context.Context, key K) (bool, error) {
	_, found, err := c.write(ctx, takeScript, key, false)
	return found, err
}

// Take removes key and returns its value. Of all the callers in all processes, one gets it.
// A value that gives [ErrTypeMismatch] is not removed.
func (c *Cache[K, V]) Take(ctx context.Context, key K) (value V, found bool, err error) {
	stored, found, err := c.write(ctx, takeScript, key, true)
	if !found {
		return value, false, err
	}
	value, err = c.decodeReply(stored)
	return value, err == nil, err
}

// Expire makes key expire after d, and reports whether the server had a value for it.
// If d is not positive, it deletes key.
func (c *Cache[K, V]) Expire(ctx context.Context, key K, d time.Duration) (bool, error) {
	if d <= 0 {
		return c.Delete(ctx, key)
	}
	_, found, err := c.write(ctx, expireScript, key, millis(d))
	return found, err
}

// Incr adds delta to the counter at key, atomically on the server, and returns the sum. A missing
// counter starts at zero, and opts apply only then. A sum that does not fit both V and an int64
// is [ember.ErrOverflow] and changes nothing. The cache must use the default codec.
func Incr[K comparable, V constraints.Integer](ctx context.Context, c *Cache[K, V], key K, delta V, opts ...SetOption) (V, error) {
	if _, decimal := c.config.Codec.(textCodec[V]); !decimal {
		return 0, fmt.Errorf("%w: the server counts in decimal, so Incr needs Config.Codec left unset", ErrCodec)
	}
	how, err := c.settings(opts)
	if err != nil {
		return 0, err
	}
	if delta > 0 && uint64(delta) > math.MaxInt64 {
		return 0, ember.ErrOverflow
	}
	low, high := limits[V]()
	sum, fits, err := c.write(ctx, incrScript, key, withTags(how.tags, int64(delta), low, high, how.millis())...)
	if !fits {
		return 0, cmp.Or(err, ember.ErrOverflow)
	}
	return c.decodeReply(sum)
}

// limits returns the least and greatest V.
func limits[V constraints.Integer]() (low int64, high uint64) {
	high = math.MaxUint64 >> (64 - reflect.TypeFor[V]().Bits())
	if signed := ^V(0) < 0; signed {
		return ^int64(high >> 1), high >> 1
	}
	return 0, high
}

// write is the path of every write to one key.
func (c *Cache[K, V]) write(ctx context.Context, script *redis.Script, key K, args ...any) (reply string, ok bool, err error) {
	at, err := c.locate(ctx, key)
	if err == nil {
		reply, ok, err = c.server.write(ctx, script, at, args...)
	} else if errors.Is(err, ErrCodec) {
		return "", false, err
	}
	// The announcement may come after the caller's next read. A write that failed may have happened too.
	c.forget(key)
	c.loads.Delete(loadKey[K]{key: key}) // a load without the server has no claim for the write to void
	return reply, ok, err
}

// decodeReply decodes the value that a write returned; see once in lua/prelude.lua.
func (c *Cache[K, V]) decodeReply(text string) (value V, err error) {
	stored, ok := strings.CutPrefix(text, "=")
	if !ok {
		return value, c.mismatch()
	}
	return c.decode(stored)
}
