package nearcache

import (
	"fmt"
	"slices"
	"time"

	"github.com/ember/ember"
)

// A SetOption changes how one value is stored, as ember's option of the same name does.
// Give only one of [TTL], [ExpireAt], [KeepTTL] and [NoTTL].
type SetOption struct {
	kind optionKind
	ttl  time.Duration
	at   time.Time
	tags []string
}

type optionKind uint8

const (
	noOption optionKind = iota
	ttlOption
	expireAtOption
	keepTTLOption
	noTTLOption
	tagsOption
)

// TTL makes the value expire after d, which must be positive and is rounded up to a millisecond.
func TTL(d time.Duration) SetOption { return SetOption{kind: ttlOption, ttl: d} }

// ExpireAt makes the value expire at t by this machine's clock. t must not be the zero time.
// If it has passed, the write deletes the key and succeeds.
func ExpireAt(t time.Time) SetOption { return SetOption{kind: expireAtOption, at: t} }

// KeepTTL keeps the deadline of the value being overwritten. A new key gets [Config.TTL].
func KeepTTL() SetOption { return SetOption{kind: keepTTLOption} }

// NoTTL stores the value without a deadline, whatever [Config.TTL] says.
func NoTTL() SetOption { return SetOption{kind: noTTLOption} }

// Tags labels the value for [Cache.DeleteTag]. A tag may hold any bytes. Several Tags options add up.
func Tags(tags ...string) SetOption { return SetOption{kind: tagsOption, tags: tags} }

// settings is the sum of a call's options.
type settings struct {
	expiry optionKind
	ttl    time.Duration // 0 for none
	at     time.Time     // for expireAtOption
	tags   []string
	tagged bool
}

func (c *Cache[K, V]) settings(opts []SetOption) (settings, error) {
	return settings{ttl: c.config.TTL}.with(opts)
}

// with applies opts, whose expiry overrides the one in how.
func (how settings) with(opts []SetOption) (settings, error) {
	given := noOption
	for _, opt := range opts {
		switch {
		case opt.kind == noOption:
		case opt.kind == tagsOption:
			how.tags, how.tagged = slices.Concat(how.tags, opt.tags), true
		case given != noOption && given != opt.kind:
			return how, fmt.Errorf("%w: give only one of TTL, ExpireAt, KeepTTL and NoTTL", ember.ErrInvalidTTL)
		case opt.kind == ttlOption && opt.ttl <= 0:
			return how, fmt.Errorf("%w: TTL(%v) is not positive; use NoTTL for no deadline", ember.ErrInvalidTTL, opt.ttl)
		case opt.kind == expireAtOption && opt.at.IsZero():
			return how, fmt.Errorf("%w: ExpireAt got the zero time; use NoTTL for no deadline", ember.ErrInvalidTTL)
		default:
			given, how.expiry, how.at = opt.kind, opt.kind, opt.at
			if opt.kind != keepTTLOption {
				how.ttl = opt.ttl
			}
		}
	}
	return how, nil
}

// withResult applies the fields of a loader's result.
func (how settings) withResult(ttl time.Duration, at time.Time, tags []string) (settings, error) {
	opts := []SetOption{Tags(tags...)}
	if ttl != 0 {
		opts = append(opts, TTL(ttl))
	}
	if !at.IsZero() {
		opts = append(opts, ExpireAt(at))
	}
	return how.with(opts)
}

// millis returns the TTL as the scripts take it: 0 for none, and negative for a deadline that has passed.
func (how settings) millis() int64 {
	if how.expiry != expireAtOption {
		return millis(how.ttl)
	}
	if left := time.Until(how.at).Milliseconds(); left > 0 {
		return left
	}
	return -1
}

// withTags returns a script's arguments, which end with the tags.
func withTags(tags []string, args ...any) []any {
	for _, tag := range tags {
		args = append(args, tag)
	}
	return args
}
