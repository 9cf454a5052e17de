package stripe

import (
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestHintsSpreadOverGoroutines(t *testing.T) {
	var hints [4 * Hints]uint32
	var alive, ended sync.WaitGroup
	alive.Add(len(hints))
	for i := range hints {
		ended.Go(func() {
			hints[i] = Hint()
			alive.Done()
			alive.Wait() // so that no stack is reused
		})
	}
	ended.Wait()
	distinct := map[uint32]bool{}
	for _, hint := range hints {
		assert.Less(t, hint, uint32(Hints))
		distinct[hint] = true
	}
	assert.Greater(t, len(distinct), Hints/2)
}

func TestHintIsSteadyOnOneGoroutine(t *testing.T) {
	changes, last := 0, Hint()
	for range 1000 {
		if hint := Hint(); hint != last {
			changes, last = changes+1, hint
		}
	}
	assert.Less(t, changes, 10, "only a move of the stack changes it")
}

func TestTallyLosesNoCount(t *testing.T) {
	var tally Tally
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			for i := range 400 {
				tally.Count(i%4 != 0)
			}
		})
	}
	wg.Wait()
	hits, misses := tally.Sum()
	assert.EqualValues(t, 30_000, hits)
	assert.EqualValues(t, 10_000, misses)
}

func TestTallyCellFillsACacheLine(t *testing.T) {
	assert.EqualValues(t, 64, unsafe.Sizeof(Tally{}[0]))
}
