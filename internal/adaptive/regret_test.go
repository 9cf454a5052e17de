package adaptive

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRegretIsLostYoungHitsLessGainedOldOnes(t *testing.T) {
	seen := ageCounts{
		exposure:     [spans]float32{60, 80, 100},
		residentHits: [spans]float32{10, 8, 5},
		ghostHits:    [spans]float32{7, 4, 50},
	}
	regret, lruHits := seen.compare(100) // LRU holds the first span and half of the second
	assert.InDelta(t, 17+6, lruHits, 1e-4)
	assert.InDelta(t, (7+2)-(4+5), regret, 1e-4)
}

func TestAlarmFollowsProvenLosses(t *testing.T) {
	const entries = 10_000
	var r regret
	epochs := func(n int, lost, gained, variance float32) {
		seen := ageCounts{exposure: [spans]float32{1, 1}, residentHits: [spans]float32{200, gained}, ghostHits: [spans]float32{lost}, variance: variance}
		for range n {
			r.add(&seen, 1, 1.0/epochsPerTurnover)
		}
	}
	epochs(1, 10, 0, 100)
	assert.Zero(t, r.alarm(entries), "a loss that may be chance")
	epochs(100, 0, 50, 1)
	epochs(1, 40, 0, 1)
	assert.InDelta(t, 1, r.alarm(entries), 0, "a sudden loss, whatever was gained before")
	epochs(10, 0, 0, 1)
	assert.Zero(t, r.alarm(entries), "soon after")

	epochs(100, 10, 0, 1)
	epochs(10, 0, 0, 1)
	assert.InDelta(t, 1, r.alarm(entries), 0, "after a lasting loss")
	assert.Zero(t, r.severity())
	epochs(100, 800, 0, 1)
	assert.InDelta(t, 1, r.severity(), 0)
}
