package share

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A hasty is a fake that evicts down to its limit just before the pool's nth look at it, as a cache may in the background.
type hasty struct {
	fake
	looksLeft int
}

func (h *hasty) Used() (int64, int64) {
	if h.looksLeft--; h.looksLeft == 0 {
		h.Evict(poolSize)
	}
	return h.fake.Used()
}

func enter(t *testing.T, p *Pool, cache Cache, terms Terms) *Member {
	m, err := p.Join(cache, terms)
	require.NoError(t, err)
	return m
}

func TestAFloorHoldsWheneverTheLastLaggardCatchesUp(t *testing.T) {
	for looks := 1; looks < 60; looks++ {
		p, laggard, floored := NewPool(poolSize), new(hasty), new(fake)
		laggard.Member = enter(t, p, laggard, Terms{Cap: poolSize})
		floored.Member = enter(t, p, floored, Terms{Floor: poolSize / 4, Cap: poolSize})
		laggard.fill(7000)
		floored.fill(100)
		require.NoError(t, p.Resize(poolSize/2))
		laggard.looksLeft = looks
		floored.fill(3)
		assert.Zero(t, floored.evicted, "at look %d", looks)
	}
}

func TestAPoolThatHasJustComeToFitIsNotStalled(t *testing.T) {
	for looks := 1; looks < 10; looks++ {
		p, laggard := NewPool(poolSize), new(hasty)
		laggard.Member = enter(t, p, laggard, Terms{Cap: poolSize})
		laggard.fill(7000)
		require.NoError(t, p.Resize(poolSize/2))
		laggard.looksLeft = looks
		assert.False(t, laggard.Stalled(), "at look %d", looks)
	}
}

func TestAMemberThatRanOutWhileEmptyEvictsOnceItHasEntries(t *testing.T) {
	p, f := NewPool(poolSize), new(fake)
	f.Member = enter(t, p, f, Terms{Cap: poolSize})
	f.bytes = entry / 2 // overhead
	require.NoError(t, p.Resize(1))
	f.RanOut()
	require.NoError(t, p.Resize(poolSize))
	f.fill(7000)
	require.NoError(t, p.Resize(poolSize/2))
	assert.EqualValues(t, poolSize/2, f.limit)
}
