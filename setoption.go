package ember

import (
	"fmt"
	"slices"
	"time"

	"github.com/ember/ember/internal/clock"
)

// A SetOption changes one write. It is a plain value, which costs no allocation.
type SetOption struct {
	kind   optionKind
	number int64
	time   time.Time
	tags   []string
}

type optionKind uint8

const (
	noOption optionKind = iota
	ttlOption
	expireAtOption
	keepTTLOption
	noTTLOption
	idleOption
	sizeOption
	tagsOption
	exactLifetime // not an option: terms.limit and terms.idle are to be taken as they are
)

// TTL makes the entry expire after d, which must be positive.
func TTL(d time.Duration) SetOption { return SetOption{kind: ttlOption, number: int64(d)} }

// ExpireAt makes the entry expire at t. If t has passed, the write deletes the key and succeeds.
func ExpireAt(t time.Time) SetOption { return SetOption{kind: expireAtOption, time: t} }

// KeepTTL keeps the deadline and idle timeout of the entry being overwritten. A new key gets the defaults.
func KeepTTL() SetOption { return SetOption{kind: keepTTLOption} }

// NoTTL exempts the entry from [WithTTL] and [WithIdleTimeout].
func NoTTL() SetOption { return SetOption{kind: noTTLOption} }

// IdleTimeout makes the entry expire when it has not been used for d, or at its TTL if that is sooner.
func IdleTimeout(d time.Duration) SetOption { return SetOption{kind: idleOption, number: int64(d)} }

// Size states the bytes of heap that the value refers to, in place of measuring it.
func Size(bytes int64) SetOption { return SetOption{kind: sizeOption, number: bytes} }

// Tags files the entry under these tags, for [Cache.DeleteTag]. Several Tags options add up.
func Tags(tags ...string) SetOption { return SetOption{kind: tagsOption, tags: tags} }

// terms are the options of a write, checked.
type terms struct {
	expiry optionKind
	stated bool
	tagged bool
	limit  int64 // a duration for ttlOption, and otherwise a clock reading
	idle   time.Duration
	size   int64
	tags   []string // sorted and distinct
}

// add applies opts. It keeps no pointer into them, so that they can stay on the caller's stack.
func (t *terms) add(opts []SetOption, source *clock.Clock) error {
	expiry := noOption
	for i := range opts {
		opt := &opts[i]
		switch opt.kind {
		case ttlOption, expireAtOption, keepTTLOption, noTTLOption:
			if expiry != noOption && expiry != opt.kind {
				return fmt.Errorf("%w: give only one of TTL, ExpireAt, KeepTTL and NoTTL", ErrInvalidTTL)
			}
			if opt.kind == ttlOption && opt.number <= 0 {
				return fmt.Errorf("%w: TTL(%v) is not positive; use NoTTL for no deadline", ErrInvalidTTL, time.Duration(opt.number))
			}
			expiry, t.expiry, t.limit = opt.kind, opt.kind, opt.number
			if opt.kind == expireAtOption {
				t.limit = source.Moment().Reading(opt.time)
			}
		case idleOption:
			if t.idle = time.Duration(opt.number); t.idle <= 0 {
				return fmt.Errorf("%w: IdleTimeout(%v) is not positive", ErrInvalidTTL, t.idle)
			}
		case sizeOption:
			if t.stated, t.size = true, opt.number; t.size < 0 {
				return fmt.Errorf("ember: Size(%d) is negative", t.size)
			}
		case tagsOption:
			t.tagged, t.tags = true, append(slices.Clip(t.tags), opt.tags...)
			slices.Sort(t.tags)
			t.tags = slices.Compact(t.tags)
		}
	}
	return nil
}

// A lifetime says when an entry expires.
type lifetime struct {
	limit int64         // the deadline that use cannot extend, or clock.Never
	idle  time.Duration // 0 if none
}

// deadline returns when an entry that is used now expires.
func (l lifetime) deadline(now int64) int64 {
	if l.idle == 0 {
		return l.limit
	}
	return min(l.limit, clock.Add(now, l.idle))
}
