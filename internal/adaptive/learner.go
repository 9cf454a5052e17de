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
	"math/bits"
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

	countedHits = 512 // hits that a cell's long memory needs; beyond that, its stride grows
	maxStride   = 256
)

// hopedRate is three hits a turnover for an unread entry, and more for each use.
func hopedRate(class int) float32 {
	return 3 * float32(1+4*max(0, class-echoed)) / ticksPerTurnover
}

type tally struct{ hits, exposure float32 }

func (t *tally) fade(keep float32, add tally) {
	// The floor keeps an idle cell away from denormal numbers, which are slow.
	const floor = 1e-9
	t.hits = t.hits*keep + add.hits + floor
	t.exposure = t.exposure*keep + add.exposure + floor
}

type learner struct {
	mu          sync.Mutex // guards everything below
	epoch       epoch
	short, long [cells]tally
	evictions   int // so far, until epochs are settled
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
	return max(firstEpoch, l.evictions/8, entries/epochsPerTurnover)
}

// rebuild ends the epoch and publishes new ratings.
func (l *learner) rebuild(m *Model, entries int) {
	l.remember(m, entries)
	hope := l.hope()
	for class := range classes {
		var rates [spans]float32
		hoped := hope * hopedRate(class) * hopeExposure
		for span := range spans {
			long, short := l.long[class*spans+span], l.short[class*spans+span]
			weight := float32(priorHits * stride(long.hits))
			rates[span] = (short.hits + weight) / (short.exposure + weight*(long.exposure+hopeExposure)/(long.hits+hoped))
		}
		for span, score := range bestYields(&rates) {
			cell := class*spans + span
			m.ratings[cell].Store(rating(score, stride(l.long[cell].hits)))
		}
	}
}

// remember moves the epoch's counts into both memories.
func (l *learner) remember(m *Model, entries int) {
	// Where most inserts evict nothing, a few samples would stand for a long time that they did not see.
	trust := min(1, 2*float32(l.epoch.evictions)/(l.epoch.inserts+1))
	turnovers := float64(l.epoch.evictions) / float64(max(entries, settledEpoch))
	keepShort, keepLong := float32(math.Exp(-turnovers/shortMemory)), float32(math.Exp(-turnovers/longMemory))
	for cell, seen := range &l.epoch.tallies {
		if m.hits[cell].Load() != 0 {
			seen.hits += float32(m.hits[cell].Swap(0))
		}
		seen = tally{seen.hits * trust, seen.exposure * trust}
		l.short[cell].fade(keepShort, seen)
		l.long[cell].fade(keepLong, seen)
	}
	l.evictions = min(l.evictions+l.epoch.evictions, 8*settledEpoch)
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
			t := l.long[class*spans+span]
			if t.exposure < 1 {
				continue
			}
			noise := 2 * float32(math.Sqrt(float64(t.hits*float32(stride(t.hits)))))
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

// stride spares busy cells most of their shared writes.
func stride(hits float32) uint32 {
	if hits >= countedHits*maxStride/2 {
		return maxStride
	}
	return 1 << bits.Len32(uint32(hits*(1.0/countedHits)))
}

// bestYields returns, for an entry at the start of each span, the best ratio of expected hits to expected time held over
// all the ages at which it could be given up (a Gittins index). It works back from the oldest span, keeping a stack of
// runs of spans whose yields fall with age; a span absorbs the runs after it for as long as they raise its yield.
func bestYields(rates *[spans]float32) (yields [spans]float32) {
	type run struct{ hits, held, unused float32 } // for one entry that enters the run
	var stack [spans]run
	depth := 0
	for span := spans - 1; span >= 0; span-- {
		expected := rates[span] * spanWidth[span]
		unused := 1 / (1 + expected + expected*expected/2) // close to exp(-expected)
		held := spanWidth[span] * (1 + expected/2) * unused
		r := run{held * rates[span], held, unused}
		for ; depth > 0 && stack[depth-1].hits*r.held >= r.hits*stack[depth-1].held; depth-- {
			next := stack[depth-1]
			r = run{r.hits + r.unused*next.hits, r.held + r.unused*next.held, r.unused * next.unused}
		}
		stack[depth] = r
		depth++
		yields[span] = r.hits / r.held
	}
	return yields
}
