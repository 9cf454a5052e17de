package adaptive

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

// weakness is highest for the ghost that should be replaced first.
func (g ghost) weakness(now uint32) uint32 {
	age := g.age(now)
	weakness := (age + ticksPerTurnover) * ageing[g.class()]
	if age >= staleGhost {
		weakness = 1 << 20
	}
	if g == 0 {
		weakness = 1 << 21
	}
	return weakness
}

func (s ghostSet) at(way uint32) ghost { return ghost(s>>(way*ghostBits%64)) & ghostMask }

func (s ghostSet) with(way uint32, g ghost) ghostSet {
	return s ^ ghostSet(s.at(way)^g)<<(way*ghostBits%64)
}

func (s ghostSet) find(hash uint32) (way uint32, found bool) {
	for way := range uint32(ways) {
		if s.at(way)&fingerprintMask == fingerprint(hash) {
			return way, true
		}
	}
	return 0, false
}

// weakest carries the way in the low bits of the weakness, so that no branch depends on the comparison.
func (s ghostSet) weakest(now uint32) (way uint32) {
	return max(s.at(0).weakness(now)<<2, s.at(1).weakness(now)<<2|1, s.at(2).weakness(now)<<2|2) & 3
}
