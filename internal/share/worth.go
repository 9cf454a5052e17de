package share

// What room is worth to each member.
//
// Time is counted in rounds. One ends when the members have asked for a certain part of the pool, so a replay at full
// speed and a slow service behave alike. Each round adds the member's forecast misses to a fading mean. A wrong move
// loses entries that take long to come back, so the memory is long, unless the member's traffic has just risen or fallen sharply.

import (
	"math"

	"github.com/ember/ember/internal/forecast"
)

// The constants were chosen on the mixes of traces in bench/share.go.
const (
	roundsPerTurnover = 64

	// These are how much of a mean one round leaves.
	longFading, briefFading = 0.996, 0.94
	// sharpChange is the factor by which the brief mean must differ from the long one for both to fade briefly.
	sharpChange = 3

	// In a round, a donor gives up this part of its limit for each multiple by which the gain exceeds its loss.
	stepDivisor  = 64
	mostMultiple = 8

	// doubt is how many standard deviations count against a move.
	doubt = 0.3

	// maxBend bounds how far the slope at the present size is taken to be from the slopes on either side.
	maxBend = 1.5
)

// A mean is a fading sum of misses, and of the rounds that they took.
type mean struct {
	misses forecast.Misses
	rounds float64
}

func (m *mean) add(now, before forecast.Misses, fading float64) {
	for size := range m.misses {
		m.misses[size] = m.misses[size]*fading + now[size] - before[size]
	}
	m.rounds = m.rounds*fading + 1
}

type worth struct {
	seen        forecast.Misses // the forecast's totals at the last round
	long, brief mean
	// gain is the cost of the misses that another byte would save in a round, and loss that of those which a byte less would add.
	gain, loss float64
	given      int64 // in this round
}

// allowance returns how much more donor may give to m in this round.
func (m *Member) allowance(donor *Member) int64 {
	gain, loss := m.worth.gain, donor.worth.loss
	if gain <= loss {
		return 0
	}
	multiple := min(gain/loss-1, mostMultiple) // a loss of 0 gives infinity
	return int64(multiple*float64(donor.limit)/stepDivisor) - donor.worth.given
}

func (p *Pool) addTurnover(bytes int64) {
	p.turnover += bytes
	if p.turnover-p.roundAt <= p.room()/roundsPerTurnover {
		return
	}
	p.roundAt = p.turnover
	for _, m := range p.members {
		m.stuck, m.slack = false, m.slack-m.slack/8
	}
	if len(p.members) > 1 {
		for i, cost := range p.missCosts() {
			p.members[i].appraise(cost)
		}
	}
}

// missCosts returns each member's cost of a miss. One that does not know is given the others' mean.
func (p *Pool) missCosts() []float64 {
	costs := make([]float64, len(p.members))
	var sum, known float64
	for i, m := range p.members {
		if costs[i] = m.cache.MissCost(); costs[i] > 0 {
			sum, known = sum+costs[i], known+1
		}
	}
	usual := 1.0
	if known > 0 {
		usual = sum / known
	}
	for i := range costs {
		if costs[i] <= 0 {
			costs[i] = usual
		}
	}
	return costs
}

// remember adds a round to the means. unit is the misses that one sampled miss stands for.
func (w *worth) remember(misses forecast.Misses, unit float64) {
	w.brief.add(misses, w.seen, briefFading)
	usual := w.long.misses[forecast.Half] / max(w.long.rounds, 1) * w.brief.rounds
	pace := (w.brief.misses[forecast.Half] + 4*unit) / (usual + 4*unit) // a few samples show no change
	fading := longFading
	if pace > sharpChange || pace < 1.0/sharpChange {
		fading = briefFading
	}
	w.long.add(misses, w.seen, fading)
	w.seen, w.given = misses, 0
}

func (m *Member) appraise(missCost float64) {
	w := &m.worth
	misses, unit := m.cache.Misses()
	w.remember(misses, unit)

	// saved returns the misses that the larger of two sizes saves, moved by some standard deviations.
	saved := func(smaller, larger int, deviations float64) float64 {
		n := max(w.long.misses[smaller]-w.long.misses[larger], 0)
		return max(n+deviations*math.Sqrt(n*unit), 0)
	}
	// The slopes are in misses for as many bytes as the member has now. A curve can be flat up to a cliff,
	// so the largest size counts too, if there could be room for it.
	below := 2 * saved(forecast.Half, forecast.Present, doubt)
	above := saved(forecast.Present, forecast.Double, -doubt)
	if m.limit < m.pool.most(m, m.pool.room())/2 {
		above = max(above, saved(forecast.Present, forecast.Quadruple, -doubt)/3)
	}
	// The slope at the present size lies between the two. No gain exceeds the same member's loss, or room would go back and forth.
	below = max(below, above)
	bend := maxBend
	if above > 0 {
		bend = min(math.Sqrt(below/above), maxBend)
	}
	perByte := missCost / w.long.rounds / float64(max(m.limit, 1))
	w.gain, w.loss = above*bend*perByte, below/bend*perByte
}
