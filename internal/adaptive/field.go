package adaptive

// A field is the 24 bits that the policy keeps for an entry. From the top: a grade of cost in 4 (cost.go), an unasked
// flag, a class in 3, and a stamp in 16.
//
//   - The stamp is the tick of the last use, and the age is the number of ticks since. The cache need not call Hit
//     for a stamp from now to Rest ticks ahead, so an unread entry is stamped one tick early: its first read is never missed.
//   - The class is unread, echoed, or one of six steps of a use count that rises at most once a tick.
//   - The unasked flag (demand.go) lasts until the first read. Such entries teach the model as unread ones, but have
//     a row of ratings to themselves, after those of the classes.
//   - Ages fall into spans, two to each doubling. A cell is a class and a span: the unit that the model learns about.

import "math/bits"

// StampBits is the width of the stamp, the low part of a field.
const StampBits = 16

// TicksPerTurnover is how often the clock ticks in as many inserts as the cache has entries.
const TicksPerTurnover = 32

// Rest is how many ticks ahead a hot entry is stamped in a full cache. Such an entry is far from
// eviction anyway, and its readers are spared most of their writes. It is a run of low bits.
const Rest = 7

const (
	hotAge = 3 // the greatest age at which a use shows that an entry of the last class is hot

	stampMask = 1<<StampBits - 1

	unread  = 0 // not used since it was inserted
	echoed  = 1 // used again only within the tick of its insertion, which says little about later
	reused  = 2 // used in one later tick; each class above stands for more
	sure    = 4 // from this class on, each step takes twice as many uses as the one before
	classes = 8

	unaskedRow  = classes
	unaskedFlag = unaskedRow << StampBits

	gradeShift = StampBits + 4
	gradeMask  = (grades - 1) << gradeShift

	maxAge        = 1<<12 - 1
	spans         = 24
	turnoverSpans = 10 // those of the ages below one turnover
	cells         = classes * spans
	ratedCells    = cells + spans

	// A caller that read the clock before it was descheduled may meet stamps from its future.
	clockSlack = 256
)

// TickLength returns how many inserts make one tick in a cache that holds that many entries when it is full.
func TickLength(entries int) int { return max(1, entries/TicksPerTurnover) }

// Uses returns the use count that a field records. It is approximate, and stops at 6.
func Uses(field uint32) int {
	class := classOf(field)
	if class >= reused {
		class--
	}
	return int(class)
}

// Field returns the field of an entry with that use count, last used at the tick stamp.
func Field(uses int, stamp uint32) uint32 {
	if uses <= 0 {
		return pack(unread, stamp-1)
	}
	return pack(uint32(min(uses, classes-reused))+reused-1, stamp)
}

// Age returns the ticks since the last use that a field records.
func Age(field, now uint32) uint32 {
	if classOf(field) == unread {
		field++
	}
	return max((now-field+clockSlack)&stampMask, clockSlack) - clockSlack
}

func pack(class, stamp uint32) uint32 { return class<<StampBits | stamp&stampMask }

func classOf(field uint32) uint32 { return field >> StampBits % classes }

func rowOf(field uint32) uint32 { return field >> StampBits % (2 * classes) }

// ageOf is Age, up to maxAge. It takes one comparison for the usual entry, which is neither that old nor resting.
func ageOf(field, now uint32) uint32 {
	if classOf(field) == unread {
		field++
	}
	age := (now - field) & stampMask
	if age <= maxAge {
		return age
	}
	if age > stampMask-clockSlack {
		return 0
	}
	return maxAge
}

func cellOf(class, age uint32) uint32 { return class*spans + uint32(spanOfAge[age&maxAge]) }

// spanOfAge, spanWidth and spanEnd describe the spans, which start at the ages 0, 1, 2, 3, 4, 6, 8, 12, 16 and so on.
var spanOfAge, spanWidth, spanEnd = func() (span [maxAge + 1]uint8, width, end [spans]float32) {
	for age := range span {
		shift := bits.Len(uint(age) >> 2)
		span[age] = uint8(2*shift + age>>shift)
		width[span[age]]++
		end[span[age]] = float32(age + 1)
	}
	width[0] /= 2 // the average use falls in the middle of its tick
	return span, width, end
}()

// promoted returns the class after a use at that age. It reads the low bits of random.
func promoted(class, age, random uint32) uint32 {
	switch {
	case class == unread && age == 0:
		return echoed
	case class < reused:
		return reused
	case class < sure, class < classes-1 && random&(2<<(class-sure)-1) == 0:
		return class + 1
	}
	return class
}

// dice returns bits that look random and differ by key and by tick.
func dice(hash, now uint32) uint32 {
	return uint32(uint64(hash^now*0x9e3779b1) * 0xd6e8feb86659fd93 >> 32)
}
