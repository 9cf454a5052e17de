package adaptive

// The learner turns counts into scores, once an epoch.
//
//   - A cell's exposure is the time that keys, resident or ghost, spent in it, in entry-ticks. Its rate is hits over exposure.
//   - Each cell has a long and a short memory. The long one is the prior of the short one, so a cell with much traffic
//     follows a change at once, and a cell with little stays steady.
//   - Hope is the prior of the long memory: the rate assumed for a cell that has seen little exposure.
//
// A rebuild visits each of the 192 cells a few times, whatever the size of the cache.

import (
	"math"
	"sync"
)

const (
	epochsPerTurnover = 20
	// Epochs start short, for a quick first lesson, and grow until a rebuild costs each eviction a few nanoseconds.
	firstEpoch   = 16
	settledEpoch = 512

	shortMemory = 0.5 // turnovers
	longMemory  = 32  // turnovers
	priorHits   = 8   // the weight of the long memory in the short one

	hopeExposure = 8    // the weight of hope, in entry-ticks
	leastHope    = 0.03 // the share of hope that is left where rates only fall with age
	hopeHits     = 30   // how many hits it takes to halve hope
	risingGain   = 4    // hope is whole when a quarter of the hits come from rising rates

	deviations = 2 // a difference beyond this many standard deviations is not noise

	youngSpans    = 6   // up to a quarter of a turnover
	likelyReads   = 1.2 // expected reads that make one of them 70% likely
	firstReadHope = 0.5 // reads a tick
	awaitedScore  = 64  // above any learned score

	maxRate = 8 // hits a tick; a cell that is left at once shows hits but next to no exposure

	countedHits = 512 // hits that a cell's long memory needs; beyond that, its stride grows
	maxStride   = 256
)

// hopedRate is two hits a turnover for an unread entry, and more for each use.
func hopedRate(class int) float32 {
	return 2 * float32(1+8*max(0, class-echoed)) / TicksPerTurnover
}

type learner struct {
	mu        sync.Mutex // guards everything below
	epoch     epoch
	memories  [cells]memory
	evictions uint64 // merged so far
}

// epoch is what the hands have merged since the last rebuild.
type epoch struct {
	tallies   [cells]tally // all exposure, and the hits of ghosts
	inserts   float32
	evictions int
}

// startLearning returns the learner. The first call makes it, and tells readers to count hits.
func (m *Model) startLearning() *learner {
	if m.learner.Load() == nil && m.learner.CompareAndSwap(nil, &learner{}) {
		for cell := range m.ratings {
			m.ratings[cell].Or(1)
		}
	}
	return m.learner.Load()
}

func (l *learner) epochLength(entries int) int {
	return max(firstEpoch, int(min(l.evictions/8, uint64(max(settledEpoch, entries/epochsPerTurnover)))))
}

// rebuild ends the epoch and publishes new ratings.
func (l *learner) rebuild(m *Model, entries int) {
	l.remember(m, entries)
	hope := l.hope()
	for class := range classes {
		row := (*[spans]memory)(l.memories[class*spans:])
		scores := bestYields(ratesOf(row, hope*hopedRate(class)))
		if class == unread {
			awaitFirstReads(row, &scores)
		}
		for span, score := range scores {
			m.ratings[class*spans+span].Store(rating(score, stride(row[span].long.hits)))
		}
	}
}

// awaitFirstReads puts young unread entries above all others while most of them get their first read soon. That can
// cost hits among hot keys, but callers count on finding what they have just written. Where nothing is known, it assumes so.
func awaitFirstReads(row *[spans]memory, scores *[spans]float32) {
	var reads float32 // expected, from this span to the end of youth
	for span := youngSpans - 1; span >= 0; span-- {
		m := row[span]
		usual := m.long.rate(firstReadHope)
		if reads += spanWidth[span] * m.short.rate(usual); reads >= likelyReads {
			scores[span] += awaitedScore
		}
	}
}

// remember moves the epoch's counts into the memories.
func (l *learner) remember(m *Model, entries int) {
	// Where most inserts evict nothing, a few samples would stand for a long time that they did not see.
	trust := min(1, 2*float32(l.epoch.evictions)/(l.epoch.inserts+1))
	turnovers := float64(l.epoch.evictions) / float64(max(entries, settledEpoch))
	f := fading{float32(math.Exp(-turnovers / shortMemory)), float32(math.Exp(-turnovers / longMemory)), trust}
	for cell, seen := range &l.epoch.tallies {
		if m.hits[cell].Load() != 0 {
			seen.hits += float32(m.hits[cell].Swap(0))
		}
		l.memories[cell].add(seen, f)
	}
	l.epoch = epoch{}
}

// hope returns how far to believe, from leastHope to 1, that keys return at ages not yet seen. Such a belief holds on to
// part of a loop before its second lap, but wastes room where popularity only fades. So it follows the share of hits that
// came at a higher rate than an earlier age had, by more than two standard deviations.
func (l *learner) hope() float32 {
	var rising, all float32 = hopeHits, hopeHits
	for class := range classes {
		lowest := float32(math.MaxFloat32)
		for span := 1; span < spans; span++ {
			t := l.memories[class*spans+span].long
			if t.exposure < 1 {
				continue
			}
			noise := noiseOf(t.hits, stride(t.hits))
			all += t.hits
			if excess := t.hits - noise - t.exposure*lowest; excess > 0 {
				rising += excess
			}
			if rate := (t.hits + noise + 1) / t.exposure; rate < lowest {
				lowest = rate
			}
		}
	}
	return max(leastHope, min(1, risingGain*rising/all))
}
