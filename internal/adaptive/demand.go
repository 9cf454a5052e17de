package adaptive

// A key that is written after a miss on it has had its first read, and its writer can make it again. A key that is
// written unasked, such as a login token or part of a batch, still waits for its reader. Hit counts would show that
// only after some had been lost, so the policy tells the two apart as they are inserted.
//
//   - A miss on a watched key leaves a fingerprint in a small table, and the key's insert looks for it there.
//   - Leaving one is a write to shared memory. So while no unasked keys arrive only a sample is watched, chosen by
//     hash, and all others count as asked for, unless keys have come only by loads. The first unasked key makes every key watched.
//   - No lock is taken. A race or a crowded table makes a key look unasked, which only keeps it for longer.

import (
	"math/bits"
	"sync/atomic"
)

const (
	// The sample has about this many keys a turnover, and from one key in 4 to one in 16.
	watchedPerTurnover               = 256
	fewestPerWatched, mostPerWatched = 4, 16

	// watchAllFor is how many inserts must pass with no unasked key before the sample is enough again.
	watchAllFor = 1 << 14

	entriesPerMissSet = 32
	mostMissSets      = 4096
)

// A missSet holds 16-bit fingerprints of the last four misses that fell to it.
type missSet = atomic.Uint64

type demand struct {
	unwatched  atomic.Uint32 // bits that are zero in the hash of a watched key
	sampleMask uint32        // unwatched, while only the sample is watched
	missed     []missSet
}

func missSets(entries int) int {
	return 1 << (bits.Len(uint(min(entries/entriesPerMissSet, mostMissSets))) - 1)
}

// init sizes d for that many entries, and watches every key.
func (d *demand) init(entries int) {
	perWatched := min(max(entries/watchedPerTurnover, fewestPerWatched), mostPerWatched)
	d.sampleMask = (1<<bits.Len(uint(perWatched-1)) - 1) << fingerprintBits
	d.missed = make([]missSet, missSets(entries))
}

func (d *demand) watches(hash uint32) bool { return hash&d.unwatched.Load() == 0 }

// watchAll reports whether only the sample was watched until now.
func (d *demand) watchAll() bool { return d.unwatched.Load() != 0 && d.unwatched.Swap(0) != 0 }

func (d *demand) watchSample() {
	if d.unwatched.Load() == 0 {
		d.unwatched.Store(d.sampleMask)
	}
}

func (d *demand) setOf(hash uint32) *missSet {
	return &d.missed[uint64(hash)*uint64(len(d.missed))>>32]
}

func (d *demand) recordMiss(hash uint32) {
	set := d.setOf(hash)
	set.Store(set.Load()<<16 | uint64(uint16(hash)))
}

// wasMissed compares the four fingerprints at once: only a part that is zero borrows without having its top bit set.
func (d *demand) wasMissed(hash uint32) bool {
	const ones = 0x0001_0001_0001_0001
	differences := d.setOf(hash).Load() ^ uint64(uint16(hash))*ones
	return (differences-ones)&^differences&(ones<<15) != 0
}
