package adaptive

import "math/bits"

// A ghost is what the history keeps of an evicted key, in 21 bits: a fingerprint of 8, the class, and the low 10 of the
// stamp. No fingerprint is zero, so the zero ghost is an empty slot. About 1% of new keys match a stranger's ghost.
type ghost uint32

// A ghostSet is three ghosts in one word. Evictors load and store it whole, so a race loses a ghost and harms nothing else.
type ghostSet uint64

const (
	ways      = 3
	ghostBits = 21
	ghostMask = 1<<ghostBits - 1

	fingerprintBits = 8
	fingerprintMask = 1<<fingerprintBits - 1
	identityMask    = 1<<ghostStampShift - 1 // the fingerprint and the class
	ghostStampShift = fingerprintBits + 3
	ghostStampMask  = 1<<(ghostBits-ghostStampShift) - 1

	// A ghost starts no older than oldestNewGhost, and is the first to be replaced from staleGhost on, before its stamp wraps.
	oldestNewGhost = ghostStampMask / 2
	staleGhost     = ghostStampMask * 3 / 4
	ghostSlack     = 8 // like clockSlack
)

// fingerprint takes the low bits of the hash, as the high ones choose the set.
func fingerprint(hash uint32) ghost { return ghost(max(hash&fingerprintMask, 1)) }

func newGhost(hash, field, now uint32) ghost {
	stamp := (now - min(ageOf(field, now), oldestNewGhost)) & ghostStampMask
	return ghost(stamp<<ghostStampShift|classOf(field)<<fingerprintBits) | fingerprint(hash)
}

func (g ghost) class() uint32 { return uint32(g) >> fingerprintBits % classes }

func (g ghost) age(now uint32) uint32 {
	return max((now-uint32(g)>>ghostStampShift+ghostSlack)&ghostStampMask, ghostSlack) - ghostSlack
}

// ageing is how fast a ghost of each class loses its claim to a slot: the more uses, the more there is to forget.
var ageing = [classes]uint32{64, 64, 16, 9, 6, 5, 4, 3}

// weakness is highest for the ghost that should be replaced first. No branch depends on it.
func (g ghost) weakness(now uint32) uint32 {
	age := (now - uint32(g)>>ghostStampShift + ghostSlack) & ghostStampMask // too high by the slack
	stale := (age + ghostStampMask + 1 - staleGhost - ghostSlack) &^ ghostStampMask
	return (age+TicksPerTurnover-ghostSlack)*ageing[g.class()] | stale<<10 | uint32(g-1)>>31<<21
}

// A way is the position of a ghost's first bit in its set.
type way uint32

func (w way) next() way {
	if w += ghostBits; w == ways*ghostBits {
		return 0
	}
	return w
}

func (s ghostSet) at(w way) ghost { return ghost(s>>(w%64)) & ghostMask }

func (s ghostSet) with(w way, g ghost) ghostSet {
	return s&^(ghostMask<<(w%64)) | ghostSet(g)<<(w%64)
}

// find returns the first ghost that equals g in the bits of mask, which are below the stamp. It compares all ways at once.
func (s ghostSet) find(g, mask ghost) (w way, found bool) {
	const ones = 1 | 1<<ghostBits | 1<<(2*ghostBits)
	const borrows = ones << ghostStampShift
	equal := (borrows - (s^ghostSet(g)*ones)&(ghostSet(mask)*ones)) & borrows
	if equal == 0 {
		return 0, false
	}
	return way(bits.TrailingZeros64(uint64(equal)) - ghostStampShift), true
}

// weakest carries the way in the low bits of the weakness, so that no branch depends on the comparison.
func (s ghostSet) weakest(now uint32) way {
	const second, third = ghostBits, 2 * ghostBits
	return way(max(s.at(0).weakness(now)<<6, s.at(second).weakness(now)<<6|second, s.at(third).weakness(now)<<6|third) % 64)
}
