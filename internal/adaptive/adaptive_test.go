package adaptive

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func grantAll(int64) bool { return true }

// evicting returns a hand that has begun to learn, on a model with a whole history.
func evicting(entries int) (*Model, *Hand) {
	m := New()
	for m.Resize(entries, grantAll); !m.history.Load().complete(); {
		m.Resize(entries, grantAll)
	}
	h := m.NewHand()
	h.Evicted(0, Field(0, 0), 0, entries)
	return m, h
}

func TestFieldKeepsUsesAndStampAcrossTheWrap(t *testing.T) {
	for _, now := range []uint32{0, 1, stampMask, stampMask + 1, math.MaxUint32} {
		for uses := range 10 {
			field := Field(uses, now)
			assert.Less(t, field, uint32(1<<24))
			assert.Equal(t, min(uses, 6), Uses(field))
			assert.Equal(t, uint32(60_000), Age(field, now+60_000))
			assert.Equal(t, uint32(0), ageOf(field, now-3), "a stamp from the future")
			assert.Equal(t, uint32(70), ageOf(field, now+70))
			assert.Equal(t, uint32(maxAge), ageOf(field, now+60_000))
		}
	}
}

func TestHitRaisesTheClassOnceATick(t *testing.T) {
	m := New()
	field := Field(0, 7)
	require.NotEqual(t, uint32(7), field&stampMask, "the cache would not report the first read")
	field = m.Hit(field, 7, 1)
	assert.Equal(t, pack(echoed, 7), field)
	field = m.Hit(field, 8, 1)
	assert.Equal(t, pack(reused, 8), field)
	assert.Equal(t, field, m.Hit(field, 7, 1), "with a stale clock")
	for now := uint32(9); now < 200; now++ {
		field = m.Hit(field, now, 1)
	}
	assert.Equal(t, pack(classes-1, 199), field)
}

func TestOnlyAHotEntryOfAFullCacheRests(t *testing.T) {
	const top, now = classes - 1, stampMask - 2 // so that the rest wraps
	assert.Equal(t, pack(top, now), New().Hit(pack(top, now-1), now, 1))
	m, _ := evicting(100)
	assert.Equal(t, pack(top, now), m.Hit(pack(top, now-hotAge-1), now, 1))
	assert.Equal(t, pack(reused+1, now), m.Hit(pack(reused, now-1), now, 1))
	resting := m.Hit(pack(top, now-hotAge), now, 1)
	for later := uint32(now); later <= now+Rest; later++ {
		assert.Equal(t, resting, m.Hit(resting, later, 1))
		assert.Zero(t, Age(resting, later))
	}
	assert.Equal(t, uint32(1), Age(resting, now+Rest+1))
}

func TestHitsAreCountedFromTheFirstEvictionAndWithoutBias(t *testing.T) {
	const hits = 100_000
	m, cell := New(), cellOf(reused, 1)
	hitAll := func() {
		for i := range uint32(hits) {
			m.Hit(pack(reused, i), i+1, 42)
		}
	}
	hitAll()
	require.Nil(t, m.learner.Load())
	l := m.startLearning()
	hitAll()
	assert.InDelta(t, hits, drain(&l.hits[cell]), 0)
	l.strides[cell].Store(16 - 1)
	hitAll()
	assert.InEpsilon(t, hits, drain(&l.hits[cell]), 0.05)
}

func TestBestYieldsMatchesTryingEveryHorizon(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var rates [spans]float32
		for span := range rates {
			rates[span] = float32(math.Pow(random.Float64(), 4)*0.3+1e-6) / spanWidth[span]
		}
		for from, yield := range bestYields(rates) {
			var hits, held, best float64
			for span, unused := from, 1.0; span < spans; span++ {
				used := -unused * math.Expm1(-float64(rates[span]*spanWidth[span]))
				hits, held, unused = hits+used, held+used/float64(rates[span]), unused-used
				best = max(best, hits/held)
			}
			require.InEpsilon(t, best, yield, 0.02)
		}
	}
}

func TestHopeFollowsRisingRates(t *testing.T) {
	hope := func(hits ...float32) float32 {
		var l learner
		for span, n := range hits {
			l.memories[1+span].long = tally{n, 10_000}
		}
		return l.risingShare()
	}
	assert.InDelta(t, 1, hope(), 0, "nothing seen")
	assert.InDelta(t, 1, hope(100, 0, 0, 400), 0, "a cycle")
	assert.InDelta(t, leastHope, hope(4000, 2000, 1000, 1020, 500), 1e-6, "fading, with noise")
}

func TestScoresStayFiniteWhateverWasSeen(t *testing.T) {
	for _, seen := range []tally{{}, {hits: 4e9}, {exposure: 1e12}, {4e9, 1e12}} {
		m := New()
		l := m.startLearning()
		for range 300 {
			for cell := range l.epoch.tallies {
				l.epoch.tallies[cell] = seen
			}
			l.epoch.evictions = settledEpoch
			l.rebuild(m, 1000)
		}
		for cell := range uint32(ratedCells) {
			score := float64(PerByte(m.score(cell, 0), 1, 1))
			require.True(t, score > 0 && !math.IsInf(score, 0), "%v gave %v", seen, score)
		}
	}
}

func TestReturningKeyResumesItsClassOnce(t *testing.T) {
	const entries, hash = 100_000, 0xdeadbeef
	_, h := evicting(entries)
	h.Evicted(hash, Field(2, 1020), 1022, entries)
	assert.Equal(t, Field(3, 1030), h.Admit(hash, 1030, true))
	assert.Equal(t, uint32(1), h.counts[cellOf(reused+1, 10)].ghostHits)
	assert.Equal(t, Field(0, 1030), h.Admit(hash, 1030, true))
}

func TestLostFirstReadCountsOnce(t *testing.T) {
	const entries, hash = 1000, 0xdeadbeef
	m, h := evicting(entries)
	h.Evicted(hash, Field(0, 5), 5, entries)
	m.Missed(hash, 8)
	m.Missed(hash, 8)
	assert.Equal(t, Field(1, 8), h.Admit(hash, 8, true))
	l := m.learner.Load()
	for cell := range cells {
		assert.Zero(t, l.hits[cell].Load()+h.counts[cell].ghostHits)
	}
	assert.Equal(t, uint32(1), l.lostReads[cellOf(unread, 3)].Load())
}

func TestFewStrangersMatchAGhost(t *testing.T) {
	const entries = 10_000
	_, h := evicting(entries)
	matches := 0
	random := rand.New(rand.NewPCG(1, 2))
	for i := range uint32(5 * entries) {
		now := i / uint32(TickLength(entries))
		matches += Uses(h.Admit(random.Uint32(), now, true))
		h.Evicted(random.Uint32(), Field(0, now), now, entries)
	}
	assert.InDelta(t, 0.01, float64(matches)/(5*entries), 0.003)
}

func TestNewcomersComeDueInOrderAfterTheirDelay(t *testing.T) {
	for _, entries := range []int{200, 2000, 12_800, 100_000, 2_000_000} {
		_, h := evicting(entries)
		delay, next := entries/newcomerShare, uint32(1)
		for hash := uint32(1); hash < uint32(3*delay+100); hash++ {
			h.Admit(hash, 0, true)
			if !h.HasNewcomers() {
				continue
			}
			for _, due := range h.Newcomers() {
				require.Equal(t, next, due)
				require.InDelta(t, delay, hash-due, float64(min(delay/4, blockLength)))
				next++
			}
		}
		assert.Greater(t, next, uint32(2*delay))
	}
}

func TestResizeWorksInBoundedStepsAndKeepsAccounts(t *testing.T) {
	m := New()
	assert.Zero(t, m.Resize(1000, func(int64) bool { return false }))
	assert.Zero(t, m.HistoryBytes(), "after a refusal")

	var reserved int64
	reserve := func(bytes int64) bool {
		require.LessOrEqual(t, bytes, int64(pieceBytes+8<<10))
		reserved += bytes
		return true
	}
	settle := func(entries int) (freed int64) {
		for range 100 {
			freed += m.Resize(entries, reserve)
		}
		reserved -= freed
		require.Equal(t, reserved, m.HistoryBytes())
		require.LessOrEqual(t, reserved, int64(mostBytes*entries), "for %d entries", entries)
		return freed
	}
	for _, entries := range []int{fewestEntries, 100, 1000, 7300, 60_000, 2_000_000, 300} {
		settle(entries)
		assert.Greater(t, reserved, int64(4*entries))
		assert.Zero(t, settle(entries*4/5)+settle(entries*5/4), "a small change from %d", entries)
	}
	settle(10)
	assert.Zero(t, reserved)
	settle(1000)
	assert.Equal(t, reserved, m.DropHistory())
	assert.Zero(t, m.HistoryBytes())
}

func TestHandsReadersAndResizesMayOverlap(t *testing.T) {
	m := New()
	var reserved atomic.Int64
	var wg sync.WaitGroup
	for worker := range uint32(4) {
		wg.Go(func() {
			h := m.NewHand()
			for i := range uint32(3000) {
				hash, now, entries := dice(i, worker), i/100, 20_000<<(i/500%2)
				m.Missed(hash, now)
				field := m.Hit(h.Admit(hash, now, false), now+1, hash)
				h.Sample([]uint32{field}, make([]float32, 1), now+1)
				h.Newcomers()
				m.ByCost(1, m.WithCost(field, time.Duration(hash)))
				m.Accepts(Load{Hash: hash, Displaced: 0.5, Entries: entries}, now)
				h.Evicted(hash, field, now+1, entries)
				reserved.Add(-m.Resize(entries, func(bytes int64) bool { reserved.Add(bytes); return true }))
				if i%700 == 0 {
					reserved.Add(-m.DropHistory())
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, reserved.Load(), m.HistoryBytes())
}
