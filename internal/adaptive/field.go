package adaptive

import "math/bits"

// StampBits is the width of the stamp in a field: field = class<<StampBits | stamp.
const StampBits = 16

const (
	stampMask        = 1<<StampBits - 1
	ticksPerTurnover = 32
	classes          = 8
	maxUses          = 5
	ages             = 32
	cells            = classes * ages
)

// TickLength returns how many inserts make one tick in a cache of that many entries.
func TickLength(entries int) int { return max(1, entries/ticksPerTurnover) }

// Uses returns the use count that a field records.
func Uses(field uint32) int { return int(field >> StampBits % classes) }

// Field returns the field of an entry with that use count, last used at stamp.
func Field(uses int, stamp uint32) uint32 {
	return uint32(min(max(uses, 0), maxUses))<<StampBits | stamp&stampMask
}

func cellOf(field, now uint32) uint32 {
	age := (now - field) & stampMask
	if age > stampMask-64 {
		age = 0
	}
	shift := uint32(bits.Len32(age >> 3))
	return field>>StampBits%classes*ages + min(shift*4+age>>shift, ages-1)
}

func ageWidth(age int) float32 { return float32(int(1) << max(0, age/4-1)) }
