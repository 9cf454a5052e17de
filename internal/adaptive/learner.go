package adaptive

// The learner turns counts into scores, once an epoch.
//
//   - A cell's exposure is the time that keys, resident or ghost, spent in it, in entry-ticks. Its rate is hits over exposure.
//   - Each cell has a long and a short memory. The long one is the prior of the short one, so a cell with much traffic
//     follows a change at once, and a cell with little stays steady.
//   - Hope is the prior of the long memory: the rate assumed for a cell that has seen little exposure. It is a bet
//     against LRU, and is withdrawn when it loses (regret.go).
//   - Caution, from 0 to 1, is how far the scores lean to LRU's order. It withdraws hope too, and adds a rate that falls
//     with age to every score. It follows the share of new keys that are unasked (demand.go), and severe regret.
//
// A rebuild visits each of the 192 cells a few times, whatever the size of the cache.

import (
	"math"
	"sync"
	"sync/atomic"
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
	hopeHalvings = 10   // how often a full alarm, or full caution, halves hope
	hopePerUse   = 8    // what each use adds to an entry's hoped rate, in units of an unread entry's

	// Hope ends at an age of 32 turnovers, as the long memory does. Otherwise keys that nobody reads could
	// hold the cache again and again, and new ones would be evicted at once.
	hopefulSpans = 20

	// A key that is used at random, r times a tick, is as good to LRU as one of age 1/r. So a weight of 1 over the age
	// would rank as LRU does. Half of that leaves more room to keys that have proved themselves.
	recencyWeight = 0.5
	// An unasked key gets such a rate whatever the caution, for its first turnover. It gets twice as much while
	// such keys are few, since keeping them then takes little room, and at the start of a flood, which may be only a batch.
	unaskedWeight = 0.65
	// Caution rises from none to whole between these shares of unasked keys. Fewer leave the others enough room.
	someUnasked, manyUnasked = 0.25, 0.5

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
	return 2 * (1 + hopePerUse*float32(max(0, class-echoed))) / TicksPerTurnover
}

type learner struct {
	// Readers load strides, which change once an epoch, and add to the counts, so the two keep to their own cache lines.
	strides   [cells]atomic.Uint32 // each less one
	_         [cacheLine]byte
	hits      [cells]atomic.Uint32 // of residents, in this epoch
	lostReads [spans]atomic.Uint32 // misses on the ghosts of unread keys, in this epoch

	mu        sync.Mutex // guards everything below
	epoch     epoch
	memories  [cells]memory
	regret    regret
	evictions uint64 // merged so far

	unaskedShare float32 // the highest of recent epochs
	sinceUnasked int     // inserts since the last unasked key, up to watchAllFor
	caution      float32
	usualCaution float32 // its mean over about a turnover
	longTicks    bool
}

// epoch is what the hands have merged since the last rebuild.
type epoch struct {
	tallies          [cells]tally // all exposure, and the hits of ghosts
	ages             ageCounts
	inserts, unasked float32
	evictions        int
}

// startLearning returns the learner. The first call makes it, which tells readers to count hits.
func (m *Model) startLearning() *learner {
	if m.learner.Load() == nil {
		m.learner.CompareAndSwap(nil, &learner{})
	}
	return m.learner.Load()
}

func (l *learner) epochLength(entries int) int {
	return max(firstEpoch, int(min(l.evictions/8, uint64(max(settledEpoch, entries/epochsPerTurnover)))))
}

// rebuild ends the epoch and publishes new ratings.
func (l *learner) rebuild(m *Model, entries int) {
	l.remember(entries)
	l.longTicks = TickLength(entries) >= longTick
	l.caution = max(unit((l.unaskedShare-someUnasked)/(manyUnasked-someUnasked)), l.regret.severity())
	hope := float32(math.Exp2(float64(-hopeHalvings * max(l.regret.alarm(entries), l.caution))))
	if l.caution < 1 { // or else there is next to none anyway
		hope *= l.risingShare()
	}

	var fewerUses estimate
	for class := range classes {
		row := (*[spans]memory)(l.memories[class*spans:])
		// Unasked keys are often read just once, and then a use is no promise of more.
		e := estimateOf(row, hope*hopedRate(class), &fewerUses, borrowedShare*(1-l.caution))
		if class != echoed {
			fewerUses = e
		}
		scores := bestYields(e.rates)
		if class == unread {
			awaitFirstReads(row, &scores)
			l.publish(m, unaskedRow, &scores, unaskedWeight*(2-l.usualCaution))
		}
		l.publish(m, class, &scores, 0)
	}
}

// publish stores the ratings of a row. In its first turnover an entry gets at least youngWeight over its age.
func (l *learner) publish(m *Model, row int, scores *[spans]float32, youngWeight float32) {
	ratings := (*[spans]atomic.Uint32)(m.ratings[row*spans:])
	weight, cautious := recencyWeight*l.caution, l.cautious()
	youngWeight = max(youngWeight, weight)
	mayBeHot := row == classes-1 || l.longTicks
	for span, score := range scores {
		var flags uint32
		if mayBeHot && span <= 1 && score >= hotRate || score >= awaitedScore {
			flags = hotFlag
		}
		if cautious || span+1 < spans && scores[span+1] < score {
			flags |= olderFirst
		}
		if row == unaskedRow && span < turnoverSpans && l.longTicks { // in a small cache one large value decides the mean
			flags |= waitingFlag
		}
		if span < turnoverSpans {
			score += youngWeight / spanEnd[span]
		} else {
			score += weight / spanEnd[span]
		}
		ratings[span].Store(rating(score, flags))
	}
}

// cautious reports whether the scores are nearer to LRU's order than not.
func (l *learner) cautious() bool { return l.caution > 0.5 }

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

// remember moves the epoch's counts into the memories and the accounts of regret.
func (l *learner) remember(entries int) {
	e := &l.epoch
	// Where most inserts evict nothing, a few samples would stand for a long time that they did not see.
	trust := min(1, 2*float32(e.evictions)/(e.inserts+1))
	turnovers := float32(e.evictions) / float32(max(entries, settledEpoch))
	f := fading{fade(turnovers, shortMemory), fade(turnovers, longMemory), trust}
	for span := range l.lostReads {
		lost := drain(&l.lostReads[span])
		e.tallies[span].hits += lost
		e.ages.ghostHits[span] += lost
		e.ages.variance += lost * float32(l.strides[span].Load())
	}
	for cell, seen := range &e.tallies {
		if hits := drain(&l.hits[cell]); hits != 0 {
			seen.hits += hits
			e.ages.residentHits[cell%spans] += hits
			if cell%spans >= turnoverSpans-1 { // younger hits are LRU's too, and cancel out; these do in part
				e.ages.variance += hits * float32(l.strides[cell].Load()) / 4
			}
		}
		l.memories[cell].add(seen, f)
		if skipped := stride(l.memories[cell].long.hits) - 1; skipped != l.strides[cell].Load() {
			l.strides[cell].Store(skipped)
		}
	}
	l.regret.add(&e.ages, e.inserts*float32(entries)/float32(TickLength(entries)), turnovers)
	l.unaskedShare = max(e.unasked/max(e.inserts, 1), l.unaskedShare*f.short, tiny)
	l.usualCaution = l.caution + (l.usualCaution-l.caution+tiny)*fade(turnovers, 1)
	*e = epoch{}
}

// drain empties a counter, without a write if it is empty already.
func drain(counter *atomic.Uint32) float32 {
	if counter.Load() == 0 {
		return 0
	}
	return float32(counter.Swap(0))
}

// risingShare returns how far to believe, from leastHope to 1, that keys return at ages not yet seen. Such a belief holds on to
// part of a loop before its second lap, but wastes room where popularity only fades. So it follows the share of hits that
// came at a higher rate than an earlier age had, by more than two standard deviations.
func (l *learner) risingShare() float32 {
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
