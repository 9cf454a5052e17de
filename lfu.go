package ember

// Each entry has a 24-bit field for eviction, in one of three formats:
//
//	recency    the tick of the last use, by the LRU clock (internal/recency)
//	frequency  the minute of the last use in 16 bits, above an 8-bit logarithmic counter
//	adaptive   a class above a 16-bit tick (internal/adaptive)
//
// Two more bits record the format. After a change of policy, a field in another format is read as
// that of an entry made before the change and not used since, until its next use rewrites it.
//
// Readers store the field without a lock, and only when it changes. Of two racing uses, one may be lost.

import (
	"math/bits"
	"time"

	"github.com/ember/ember/internal/adaptive"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/recency"
)

type fieldFormat uint32

const (
	recencyField fieldFormat = iota << 24
	frequencyField
	adaptiveField

	fieldMask  uint32 = 1<<24 - 1
	formatMask        = entry.FieldMask &^ fieldMask
)

const (
	initialFrequency = 5 // so that a new key is not the first to go
	maxFrequency     = 255
	minuteMask       = 1<<16 - 1

	adaptiveStampMask = 1<<adaptive.StampBits - 1
	ticksPerTurnover  = 256 // of the LRU clock, in as many inserts as the cache has entries
	maxUncounted      = 64  // inserts that an evictor may keep to itself
)

// field returns the field in meta as the current policy should read it.
func (cfg *config) field(meta entry.Meta) uint32 {
	if fieldFormat(meta.Field()&formatMask) != cfg.format {
		return cfg.inherited
	}
	return meta.Field() & fieldMask
}

// formatted returns a field as an entry keeps it, with its format.
func (cfg *config) formatted(field uint32) uint32 { return uint32(cfg.format) | field&fieldMask }

// currentPattern describes the fields that a read would not change.
func (cfg *config) currentPattern() recency.Pattern {
	switch {
	case cfg.policy.ignoresReads():
		return recency.Pattern{} // all of them
	case cfg.format == frequencyField || cfg.clock != nil:
		return recency.Pattern{Mask: formatMask, Base: formatMask} // none, since no format has that number: each use reads the time
	case cfg.format == adaptiveField:
		return recency.Pattern{Mask: formatMask | adaptiveStampMask&^adaptive.Rest, Base: uint32(cfg.format), Stamp: adaptiveStampMask}
	}
	return recency.Pattern{Mask: formatMask | fieldMask, Base: uint32(cfg.format), Stamp: fieldMask}
}

// admit returns the formatted field of a new key, and counts the key toward the next tick.
func (c *core) admit(v *evictor, w *write) uint32 {
	o := &w.op
	var field uint32
	switch o.cfg.format {
	case adaptiveField:
		field = v.learner.Admit(w.hash, c.recency.Now(), w.loaded)
	case frequencyField:
		field = newFrequencyField(o.now, initialFrequency)
	default:
		field = c.recency.Now()
	}
	v.inserts++
	if v.inserts >= v.insertBatch { // evictors count in batches, to spare the shared counter
		c.recency.CountInserts(v.inserts, v.tickLength)
		v.inserts = 0
		c.followSize(v, o.cfg)
	}
	return o.cfg.formatted(field)
}

// tickLength returns how many inserts make one tick of the LRU clock.
func (c *core) tickLength(entries int, cfg *config) int {
	if cfg.format == adaptiveField {
		return c.adaptiveTickLength(entries)
	}
	return max(entries/ticksPerTurnover, 1)
}

// inheritedField returns the field that stands for those of the previous policy.
func (c *core) inheritedField(cfg *config) uint32 {
	switch cfg.format {
	case adaptiveField:
		return adaptive.Field(0, c.recency.Now()-adaptive.TicksPerTurnover) // any younger, and they would be protected as newcomers
	case frequencyField:
		return newFrequencyField(c.clock.Now(), initialFrequency)
	}
	return c.recency.Now() & fieldMask
}

// usedField returns a field after one more use. It may read the clock.
func (c *core) usedField(cfg *config, field, hash uint32) uint32 {
	if cfg.format == frequencyField {
		now := c.clock.Now()
		return newFrequencyField(now, incremented(cfg.decayed(field, minuteOf(now)), cfg.logFactor, c.random(cfg)))
	}
	c.keepTime(cfg)
	if cfg.format == adaptiveField {
		return c.model.Hit(field, c.recency.Now(), hash)
	}
	return c.recency.Now()
}

// touch records a read of e.
func (c *core) touch(e *entry.Entry) {
	cfg, meta := c.config.Load(), e.Meta()
	if cfg.policy.ignoresReads() {
		return
	}
	if used := cfg.formatted(c.usedField(cfg, cfg.field(meta), e.Hash())); used != meta.Field() {
		if c.offHeap == nil {
			e.SetField(meta, used)
		} else {
			c.withStored(e, func(e *entry.Entry) { e.SetField(e.Meta(), used) })
		}
	}
}

// fieldAfterWrite returns the formatted field of an entry that replaces old.
func (c *core) fieldAfterWrite(old *entry.Entry, unobserved bool, cfg *config) uint32 {
	meta := old.Meta()
	field := cfg.field(meta)
	if !unobserved && (!c.recency.IsCurrent(uint32(meta)) || cfg.policy.ignoresReads()) {
		field = c.usedField(cfg, field, old.Hash())
	}
	return cfg.formatted(field)
}

// keepTime must be called before an entry is stamped with the LRU clock. If the clock is the caller's, no lock may be held.
func (c *core) keepTime(cfg *config) {
	if !c.recency.SecondOpen() || cfg.clock != nil {
		c.keepTimeSlow(cfg)
	}
}

func (c *core) keepTimeSlow(cfg *config) {
	now := c.clock.Now()
	if cfg.clock == nil {
		c.recency.OpenSecond(now)
		c.ticker.Wake()
	} else if c.endSecond(now, cfg) { // a caller's clock can jump, so it is followed here and not by the ticker
		c.recency.OpenSecond(now)
	}
}

// endSecond reports whether the LRU clock has no open second now. Adaptive counts age in inserts, so for it the seconds stop at the first eviction.
func (c *core) endSecond(now int64, cfg *config) bool {
	return c.recency.EndSecond(now, cfg.format != adaptiveField || !c.evicting.Load(), cfg.clock == nil)
}

// usage is what eviction knows of an entry, in terms that every policy can use.
type usage struct {
	uses int64         // 0 for a new entry; under LFU, decay takes it below
	age  uint64        // since the last use: in ticks of the LRU clock, or under LFU in seconds
	cost time.Duration // of making the value, or 0 if unknown
}

// usageOf reads e's field before the clock, so that the field is not from the future.
func (c *core) usageOf(e *entry.Entry, cfg *config) usage {
	field := cfg.field(e.Meta())
	switch cfg.format {
	case frequencyField:
		minute := minuteOf(c.clock.Now())
		return usage{uses: int64(cfg.decayed(field, minute)) - initialFrequency, age: 60 * uint64(idleMinutes(field, minute))}
	case adaptiveField:
		return usage{uses: int64(adaptive.Uses(field)), age: uint64(adaptive.Age(field, c.recency.Now())), cost: adaptive.Cost(field)}
	}
	return usage{age: uint64((c.recency.Now() - field) & fieldMask)}
}

// describeUsage returns what e's field says of its idle time and frequency.
func (c *core) describeUsage(e *entry.Entry, now int64) (idle time.Duration, frequency int) {
	cfg := c.config.Load()
	u := c.usageOf(e, cfg)
	if cfg.format == frequencyField {
		return time.Duration(u.age) * time.Second, int(u.frequency())
	}
	return c.recency.TimeSince(u.age, now), int(u.uses)
}

// frequency returns the LFU counter that stands for u.
func (u usage) frequency() uint8 {
	return uint8(min(max(u.uses, -initialFrequency), maxFrequency-initialFrequency) + initialFrequency)
}

func (u usage) adaptiveUses() int { return int(min(max(u.uses, 0), maxFrequency)) }

// fieldOf returns the formatted field that stands for a usage from a snapshot. The time that the snapshot
// lay unused does not age it, and a stamp goes back only half its range, so that it can age further.
func (c *core) fieldOf(u usage, cfg *config) uint32 {
	if cfg.format == frequencyField {
		return cfg.formatted(newFrequencyField(c.clock.Now(), uint32(u.frequency())))
	}
	c.keepTime(cfg)
	if cfg.format == adaptiveField {
		return cfg.formatted(adaptive.Field(u.adaptiveUses(), c.recency.Now()-uint32(min(u.age, adaptiveStampMask/2))))
	}
	return cfg.formatted(c.recency.Now() - uint32(min(u.age, uint64(fieldMask/2))))
}

// topRank is the rank of the entries that a policy may not evict.
const topRank = 255

// rank says how much p would want to keep an entry from a snapshot; more is better.
func (p Policy) rank(u usage, deadline, now int64) uint8 {
	switch {
	case p == NoEviction || p.volatile() && deadline == clock.Never:
		return topRank
	case p == VolatileTTL:
		return uint8(logarithm(uint64(clock.Until(deadline, now))>>24, 2))
	case p == AdaptiveCost:
		return adaptive.RankByCost(u.adaptiveUses(), u.age, u.cost)
	case p == Adaptive:
		return uint8(min(u.adaptiveUses(), 6)*36 + 35 - min(logarithm(u.age, 1), 35))
	case p.format() == frequencyField:
		return min(u.frequency(), topRank-1)
	case p.random():
		return 0
	}
	return uint8(topRank - 1 - min(logarithm(u.age, 3), topRank-1))
}

// logarithm grows with x, by 1<<precision for each doubling.
func logarithm(x uint64, precision int) int {
	shift := bits.Len64(x >> (precision + 1))
	return shift<<precision + int(x>>shift)
}

func newFrequencyField(now int64, counter uint32) uint32 { return minuteOf(now)<<8 | counter }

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
