package ember

// Each entry has a 24-bit field for eviction, in one of three formats:
//
//	recency    the tick of the last use (recency.go)
//	frequency  the minute of the last use in 16 bits, above an 8-bit logarithmic counter
//	adaptive   a class above a 16-bit tick (internal/adaptive)
//
// The entry also records the format. After a change of policy, a field in another format is read
// as that of an entry made before the change and not used since, until its next use rewrites it.
//
// Readers store the field without a lock, and only when it changes. Of two racing uses, one may be lost.

import (
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/adaptive"
)

type fieldFormat uint32

const (
	recencyField fieldFormat = iota << 24
	frequencyField
	adaptiveField
)

const (
	initialFrequency = 5 // so that a new key is not the first to go
	maxFrequency     = 255
	minuteMask       = 1<<16 - 1
)

// field returns the field in meta as the current policy should read it.
func (cfg *config) field(meta uint32) uint32 {
	if fieldFormat(meta&formatMask) != cfg.format {
		return cfg.inherited
	}
	return meta & fieldMask
}

// newField returns the field of an entry with no past. Only LFU needs now.
func (c *core) newField(cfg *config, now int64) uint32 {
	switch cfg.format {
	case frequencyField:
		return minuteOf(now)<<8 | initialFrequency
	case adaptiveField:
		return adaptive.Field(0, c.recency.now())
	}
	return c.recency.now() & fieldMask
}

// inheritedField returns the field that stands for those of the previous policy.
func (c *core) inheritedField(cfg *config) uint32 {
	if cfg.policy == Adaptive {
		return adaptive.Field(0, c.recency.now()-adaptive.TicksPerTurnover) // any younger, and they would be protected as newcomers
	}
	return c.newField(cfg, c.clock.Now())
}

// usedField returns a field after one more use. It may read the clock.
func (c *core) usedField(cfg *config, field, hash uint32) uint32 {
	if cfg.format == frequencyField {
		minute := minuteOf(c.clock.Now())
		return minute<<8 | incremented(cfg.decayed(field, minute), cfg.logFactor, c.random(cfg))
	}
	c.keepTime(cfg)
	if cfg.policy == Adaptive {
		return c.model.Hit(field, c.recency.now(), hash)
	}
	return c.recency.now() & fieldMask
}

// touch records a read of e.
func (c *core) touch(e *entry) {
	cfg, meta := c.config.Load(), e.loadMeta()
	if cfg.format == adaptiveField && fieldFormat(meta&formatMask) == adaptiveField { // the usual case, without the detour
		c.keepTime(cfg)
		if field := c.model.Hit(meta&fieldMask, c.recency.now(), e.hash); field != meta&fieldMask {
			atomic.StoreUint32(&e.meta, meta&^fieldMask|field)
		}
	} else if !cfg.policy.ignoresReads() {
		if used := cfg.withField(meta, c.usedField(cfg, cfg.field(meta), e.hash)); used != meta {
			atomic.StoreUint32(&e.meta, used)
		}
	}
}

// withField returns meta with another field, in the current format.
func (cfg *config) withField(meta, field uint32) uint32 {
	return meta&^(formatMask|fieldMask) | uint32(cfg.format) | field&fieldMask
}

// A standing is what eviction knows of an entry, in terms that every policy can use.
type standing struct {
	uses int64  // 0 for a new entry; under LFU, decay takes it below
	age  uint64 // since the last use: in ticks of the recency clock, or under LFU in seconds
}

// standingOf reads e's field before the clock, so that the field is not from the future.
func (c *core) standingOf(e *entry, cfg *config) standing {
	field := cfg.field(e.loadMeta())
	switch cfg.format {
	case frequencyField:
		minute := minuteOf(c.clock.Now())
		return standing{int64(cfg.decayed(field, minute)) - initialFrequency, 60 * uint64(idleMinutes(field, minute))}
	case adaptiveField:
		return standing{int64(adaptive.Uses(field)), uint64(adaptive.Age(field, c.recency.now()))}
	}
	return standing{age: uint64((c.recency.now() - field) & fieldMask)}
}

func minuteOf(now int64) uint32 {
	minutes := now / int64(time.Minute)
	if now%int64(time.Minute) < 0 {
		minutes--
	}
	return uint32(minutes) & minuteMask
}

func idleMinutes(field, minute uint32) uint32 { return (minute - field>>8) & minuteMask }

// decayed returns the counter in field, less one for each decay time since its last use.
func (cfg *config) decayed(field, minute uint32) uint32 {
	counter := field & maxFrequency
	if cfg.decayMinutes == 0 {
		return counter
	}
	return counter - uint32(min(int64(idleMinutes(field, minute))/cfg.decayMinutes, int64(counter)))
}

// incremented adds one to counter with a probability that falls as it grows.
func incremented(counter uint32, logFactor int, random uint64) uint32 {
	odds := uint64(max(counter, initialFrequency)-initialFrequency)*uint64(logFactor) + 1
	if counter < maxFrequency && random%odds == 0 {
		return counter + 1
	}
	return counter
}
