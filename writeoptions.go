package ember

import (
	"fmt"
	"slices"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
)

// A SetOption changes one write or load. It is a plain value, which costs no allocation.
type SetOption struct {
	kind    optionKind
	number  int64
	time    time.Time
	tags    []string
	onStale func(error)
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
	costOption
	onStaleOption
	refreshOption // only a Result gives it
	exactLifetime // not an option: writeOptions.life is to be taken as it is
)

// TTL makes the entry expire after d, which must be positive.
func TTL(d time.Duration) SetOption { return SetOption{kind: ttlOption, number: int64(d)} }

// ExpireAt makes the entry expire when the wall clock shows t. If t has passed, the write deletes
// the key and succeeds. The zero Time is [ErrInvalidTTL].
func ExpireAt(t time.Time) SetOption { return SetOption{kind: expireAtOption, time: t} }

// KeepTTL keeps the deadline and idle timeout of the entry being overwritten. A new key gets the defaults.
func KeepTTL() SetOption { return SetOption{kind: keepTTLOption} }

// NoTTL exempts the entry from [WithTTL] and [WithIdleTimeout].
func NoTTL() SetOption { return SetOption{kind: noTTLOption} }

// IdleTimeout makes the entry expire when it has not been used for d, or at its TTL if that is sooner.
func IdleTimeout(d time.Duration) SetOption { return SetOption{kind: idleOption, number: int64(d)} }

// Size states the bytes of heap that the value refers to, in place of measuring it.
func Size(bytes int64) SetOption { return SetOption{kind: sizeOption, number: bytes} }

// Cost states how long the value takes to make again, for [AdaptiveCost]; other policies ignore it. In a load it
// replaces the measured time. A write without it keeps the cost of the entry that it overwrites, and a new entry
// with no cost counts as a typical one.
func Cost(d time.Duration) SetOption { return SetOption{kind: costOption, number: int64(d)} }

// Tags files the entry under these tags, for [Cache.DeleteTag]. Several Tags options add up.
func Tags(tags ...string) SetOption { return SetOption{kind: tagsOption, tags: tags} }

// OnStale makes a loading call run report before it returns a value that is older than [WithMaxStale]
// allows, with the reason why there is no newer one. A batch runs it for each such value. Writes ignore it.
func OnStale(report func(cause error)) SetOption {
	return SetOption{kind: onStaleOption, onStale: report}
}

// writeOptions are the options of a write, checked.
type writeOptions struct {
	expiry       optionKind
	stated       bool
	tagged       bool
	life         entry.Lifetime // under ttlOption its Limit is a duration; its Idle is 0 unless given
	refreshAfter time.Duration  // 0 unless given
	cost         time.Duration  // 0 unless given
	size         int64
	tags         []string // sorted and distinct
}

// add applies opts. It keeps no pointer into them, so that they can stay on the caller's stack.
func (o *writeOptions) add(opts []SetOption, source *clock.Clock) error {
	expiry := noOption
	for i := range opts {
		opt := &opts[i]
		switch d := time.Duration(opt.number); opt.kind {
		case ttlOption, expireAtOption, keepTTLOption, noTTLOption:
			switch {
			case expiry != noOption && expiry != opt.kind:
				return fmt.Errorf("%w: give only one of TTL, ExpireAt, KeepTTL and NoTTL", ErrInvalidTTL)
			case opt.kind == ttlOption && d <= 0:
				return fmt.Errorf("%w: TTL(%v) is not positive; use NoTTL for no deadline", ErrInvalidTTL, d)
			case opt.kind == expireAtOption && opt.time.IsZero():
				return fmt.Errorf("%w: ExpireAt got the zero Time; use NoTTL for no deadline", ErrInvalidTTL)
			}
			expiry, o.expiry, o.life.Limit = opt.kind, opt.kind, opt.number
			if opt.kind == expireAtOption {
				o.life.Limit = source.Moment().WallReading(opt.time)
			}
		case idleOption:
			if d <= 0 {
				return fmt.Errorf("%w: IdleTimeout(%v) is not positive", ErrInvalidTTL, d)
			}
			o.life.Idle = d
		case refreshOption:
			if d <= 0 {
				return fmt.Errorf("%w: RefreshAfter is %v, which is negative", ErrInvalidTTL, d)
			}
			o.refreshAfter = d
		case sizeOption:
			if opt.number < 0 {
				return fmt.Errorf("ember: Size(%d) is negative", opt.number)
			}
			o.stated, o.size = true, opt.number
		case costOption:
			if d < 0 {
				return fmt.Errorf("ember: Cost(%v) is negative", d)
			}
			o.cost = max(d, 1)
		case tagsOption:
			o.tagged, o.tags = true, append(slices.Clip(o.tags), opt.tags...)
			if len(o.tags) > 1 {
				slices.Sort(o.tags)
				o.tags = slices.Compact(o.tags)
			}
		}
	}
	return nil
}

// hasTimes reports whether any option bears on when the entry expires or turns stale.
func (o *writeOptions) hasTimes() bool {
	return o.expiry != noOption || o.life.Idle != 0 || o.refreshAfter != 0
}
