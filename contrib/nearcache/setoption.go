package nearcache

import (
	"fmt"
	"time"

	"github.com/ember/ember"
)

// A SetOption changes how one value is stored.
type SetOption struct {
	kind optionKind
	ttl  time.Duration
	tags []string
}

type optionKind uint8

const (
	ttlOption optionKind = iota + 1
	noTTLOption
	tagsOption
)

// TTL makes the value expire after d, which must be positive and is rounded up to a millisecond.
func TTL(d time.Duration) SetOption { return SetOption{kind: ttlOption, ttl: d} }

// NoTTL stores the value without a deadline, whatever [Config.TTL] says.
func NoTTL() SetOption { return SetOption{kind: noTTLOption} }

// Tags labels the value for [Cache.DeleteTag]. A tag may hold any bytes.
func Tags(tags ...string) SetOption { return SetOption{kind: tagsOption, tags: tags} }

// settings is the sum of a call's options.
type settings struct {
	ttl                 time.Duration // 0 for none
	tags                []string
	ttlGiven, tagsGiven bool
}

func (c *Cache[K, V]) settings(opts []SetOption) (settings, error) {
	how := settings{ttl: c.config.TTL}
	for _, opt := range opts {
		switch opt.kind {
		case ttlOption:
			if err := checkTTL(opt.ttl); err != nil {
				return how, err
			}
			fallthrough
		case noTTLOption:
			how.ttl, how.ttlGiven = opt.ttl, true
		case tagsOption:
			how.tags, how.tagsGiven = append(how.tags, opt.tags...), true
		}
	}
	return how, nil
}

func checkTTL(d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%w: %v is not positive", ember.ErrInvalidTTL, d)
	}
	return nil
}

// withTags returns a script's arguments, which end with the tags.
func (how settings) withTags(args ...any) []any {
	for _, tag := range how.tags {
		args = append(args, tag)
	}
	return args
}
