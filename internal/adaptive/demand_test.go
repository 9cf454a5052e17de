package adaptive

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// inserter writes new keys to a model, and evicts each at once.
type inserter struct {
	model   *Model
	hand    *Hand
	entries int
	keys    uint32
}

func newInserter(entries int) *inserter {
	m, h := evicting(entries)
	return &inserter{model: m, hand: h, entries: entries}
}

// insert returns how many of n keys were taken for unasked.
func (in *inserter) insert(n int, missed, loaded bool) (unasked int) {
	for range n {
		in.keys++
		hash := dice(in.keys, 1)
		if missed {
			in.model.Missed(hash, 0)
		}
		field := in.hand.Admit(hash, 0, loaded)
		if field&unaskedFlag != 0 {
			unasked++
		}
		in.hand.Evicted(hash, field, 0, in.entries)
	}
	return unasked
}

func TestOnlyAKeyWithNoMissOrLoadIsUnasked(t *testing.T) {
	in := newInserter(10_000)
	assert.Zero(t, in.insert(1000, true, false))
	assert.Zero(t, in.insert(1000, false, true))
	assert.InDelta(t, 1000, in.insert(1000, false, false), 5)
}

func TestEveryKeyIsWatchedOnlyWhileSomeAreUnasked(t *testing.T) {
	in := newInserter(10_000)
	demand := &in.model.history.Load().demand
	in.insert(watchAllFor+maxMergeGap, true, false)
	assert.NotZero(t, demand.unwatched.Load())
	assert.Greater(t, in.insert(1000, false, false), 900)
	assert.Zero(t, demand.unwatched.Load())
}

func TestManyMissesMayWaitForTheirValues(t *testing.T) {
	var d demand
	d.init(100_000)
	const waiting = 500
	for i := range uint32(waiting) {
		d.recordMiss(dice(i, 1))
	}
	for i := range uint32(waiting) {
		assert.True(t, d.wasMissed(dice(i, 1)))
		assert.False(t, d.wasMissed(dice(i, 2)))
	}
}

func TestCautionComesWithinABatchAndFadesAfterIt(t *testing.T) {
	const entries = 1000
	in := newInserter(entries)
	l := in.model.learner.Load()
	in.insert(10*entries, true, false)
	assert.Zero(t, l.caution)
	in.insert(entries/5, false, false)
	assert.True(t, l.cautious())
	in.insert(3*entries, true, false)
	assert.Zero(t, l.caution)
}
