package adaptive

// The arithmetic from counts to rates, and from rates to scores. The terms are in learner.go.

import (
	"math"
	"math/bits"
)

// A key is taken to earn at least this share of what one with fewer uses has lately earned at its age, whatever its own
// class has seen: the lower classes hold more keys, and show a change first.
const borrowedShare = 0.9

type tally struct{ hits, exposure float32 }

// rate returns hits a tick, drawn toward prior where there is little exposure.
func (t tally) rate(prior float32) float32 {
	return (t.hits + prior*hopeExposure) / (t.exposure + hopeExposure)
}

type memory struct{ short, long tally }

// fading is how much of each memory an epoch leaves, and how much weight its own counts get.
type fading struct{ short, long, trust float32 }

func (m *memory) add(seen tally, f fading) {
	// Hits can be negative, since chance matches with ghosts have been taken off.
	hits, exposure := seen.hits*f.trust, seen.exposure*f.trust+tiny
	m.short = tally{larger(tiny, m.short.hits*f.short+hits), m.short.exposure*f.short + exposure}
	m.long = tally{larger(tiny, m.long.hits*f.long+hits), m.long.exposure*f.long + exposure}
}

// tiny keeps a fading sum away from denormal numbers, which are slow.
const tiny = 1e-9

// larger is max without its care for NaN, which takes several times as long.
func larger(a, b float32) float32 {
	if a < b {
		return b
	}
	return a
}

// fade returns how much is left of a memory after that many turnovers.
func fade(turnovers, memory float32) float32 { return float32(math.Exp(float64(-turnovers / memory))) }

// An estimate is the rate of each span in a class.
type estimate struct {
	rates  [spans]float32
	proven [spans]float32 // the same, but 0 where the short memory has too few hits to tell
}

// estimateOf returns the best estimate for a class. Where it has seen little, it expects the hoped rate, or what keys with
// fewer uses earn at that age: each lap of a loop moves its keys to a class that knows nothing of it yet.
// It takes at least the share borrowed of their proven rates.
func estimateOf(row *[spans]memory, hoped float32, fewerUses *estimate, borrowed float32) (e estimate) {
	for span, m := range row {
		if span == hopefulSpans {
			hoped = tiny
		}
		stride := stride(m.long.hits)
		weight := float32(priorHits * stride)
		rate := (m.short.hits + weight) / (m.short.exposure + weight/m.long.rate(larger(hoped, fewerUses.rates[span])))
		if span >= youngSpans {
			rate = larger(rate, borrowed*fewerUses.proven[span])
		}
		proven := m.short.hits > deviations*deviations
		if proven { // a long memory of next to no hits would outweigh any news, so it may not explain away more than noise
			rate = larger(rate, tally{m.short.hits - noiseOf(m.short.hits, stride), m.short.exposure}.rate(0))
		}
		if rate > maxRate {
			rate = maxRate
		}
		e.rates[span] = rate
		if proven {
			e.proven[span] = rate
		}
	}
	return e
}

// noiseOf returns how far chance may have moved a count that was taken with that stride.
func noiseOf(hits float32, stride uint32) float32 {
	return deviations * float32(math.Sqrt(float64(hits*float32(stride))))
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
func bestYields(rates [spans]float32) (yields [spans]float32) {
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
