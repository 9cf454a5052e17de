package pressure

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

const percent = 10 << 20 // of the limit

// A model is a process with caches that fill between collections. A reading lags one collection behind an eviction.
type model struct {
	controller
	caches   []*modelCache
	own      int64
	noise    int64
	random   *rand.Rand
	lastReal int64

	cuts            int
	peak, leastUsed int64
}

type modelCache struct {
	Usage
	weight float64 // real bytes for each accounted one
	writes int64   // bytes between two collections
}

func busyCache(limit int64) *modelCache {
	return &modelCache{Usage: Usage{Used: limit, Cap: limit}, weight: 1, writes: 5 * percent}
}

func newModel(g group, own int64, caches ...*modelCache) *model {
	return &model{controller: g.controller, own: own, caches: caches, random: rand.New(rand.NewPCG(1, 1)), leastUsed: Unlimited}
}

func (m *model) run(collections int) {
	for range collections {
		var all usages
		var held int64
		for _, c := range m.caches {
			c.Used = min(c.Used+c.writes, c.Cap, max(m.ceiling, c.Floor))
			c.Turnover += c.writes
			held += int64(float64(c.Used) * c.weight)
			all = append(all, c.Usage)
		}
		live := m.own + max(held, m.lastReal) + m.random.Int64N(m.noise+1)
		m.lastReal, m.peak, m.leastUsed = held, max(m.peak, live), min(m.leastUsed, all.under(Unlimited))
		before := m.ceiling
		if m.step(Reading{Limit: 100 * percent, Live: live, Pinned: live}, all) < before {
			m.cuts++
		}
	}
}

// settles checks that the controller comes to rest.
func (m *model) settles(t *testing.T) {
	t.Helper()
	m.run(100)
	m.cuts = 0
	m.run(500)
	assert.Zero(t, m.cuts, "cuts in a steady state")
}

func (m *model) grow(by int64) {
	for range by / (2 * percent) {
		m.own += 2 * percent
		m.run(1)
	}
}

func TestNothingIsLimitedWithoutPressure(t *testing.T) {
	m := newModel(newGuarded(), 20*percent, busyCache(58*percent))
	m.noise = 9 * percent
	m.run(1000)
	assert.Zero(t, m.cuts)
}

func TestRoomFollowsTheProgramsOwnHeap(t *testing.T) {
	c := busyCache(55 * percent)
	m := newModel(newGuarded(), 10*percent, c)
	m.noise = 3 * percent
	m.grow(50 * percent)
	m.settles(t)
	assert.Less(t, m.peak, int64(98*percent))
	assert.InDelta(t, 21*percent, c.Used, 6*percent)

	m.own = 10 * percent
	m.run(5)
	assert.Equal(t, int64(Unlimited), m.ceiling)
}

func TestHiddenMemoryIsFound(t *testing.T) {
	for _, weight := range []float64{2, 5, 40, 1000} {
		c := &modelCache{Usage: Usage{Cap: 55 * percent}, weight: weight, writes: int64(5 * percent / weight)}
		m := newModel(newGuarded(), 10*percent, c)
		m.noise = 3 * percent
		m.settles(t)
		assert.Less(t, m.peak, int64(98*percent), weight)
		assert.InDelta(t, 72*percent, m.lastReal, 7*percent, weight)
	}
}

func TestASmallCacheAndAFloorAreSpared(t *testing.T) {
	small, floored, large := busyCache(percent), busyCache(30*percent), busyCache(40*percent)
	floored.Floor = 25 * percent
	m := newModel(newGuarded(), 10*percent, small, floored, large)
	m.grow(34 * percent)
	m.settles(t)
	assert.Equal(t, small.Cap, small.Used)
	assert.Equal(t, floored.Floor, floored.Used)
	assert.Less(t, large.Used, int64(18*percent))
}

func TestACacheIsNotEmptiedForAProgramThatIsTooLargeByItself(t *testing.T) {
	for name, c := range map[string]*modelCache{
		"busy":           busyCache(20 * percent),
		"never written":  {Usage: Usage{Used: 20 * percent, Cap: 20 * percent}, weight: 1},
		"empty at first": {Usage: Usage{Cap: 20 * percent}, weight: 1, writes: percent / 10},
	} {
		m := newModel(newGuarded(), 120*percent, c)
		m.noise = percent
		m.settles(t)
		assert.Greater(t, c.Used, int64(4*percent), name)
	}
}

func TestRoomComesBackWhenEvictingFreesNothing(t *testing.T) {
	c := busyCache(50 * percent)
	c.weight = 0 // the program holds the values too
	m := newModel(newGuarded(), 90*percent, c)
	m.settles(t)
	assert.Greater(t, m.leastUsed, int64(20*percent))
	assert.Equal(t, c.Cap, c.Used)
}

func TestSpikesDoNotWearDownASmallCache(t *testing.T) {
	c := busyCache(percent)
	m := newModel(newGuarded(), 0, c)
	m.noise = percent
	for range 20 {
		m.own = 92 * percent
		m.run(2)
		m.own = 82 * percent // above the target, and below the high mark
		m.run(40)
	}
	assert.Equal(t, c.Cap, c.Used)
}

func TestAnAutomaticSizeLeavesAThirdFree(t *testing.T) {
	c := &modelCache{Usage: Usage{Cap: Unlimited}, weight: 1, writes: 5 * percent}
	m := newModel(newAutomatic(), 10*percent, c)
	for _, m.own = range []int64{10 * percent, 40 * percent, 5 * percent} {
		m.settles(t)
		assert.InDelta(t, 66.7*percent, m.own+c.Used, 2*percent)
	}
}

func TestLiftingTheProcessLimitLiftsTheCeiling(t *testing.T) {
	m := newModel(newGuarded(), 60*percent, busyCache(50*percent))
	m.run(1)
	assert.Less(t, m.ceiling, int64(50*percent))
	assert.Equal(t, int64(Unlimited), m.step(Reading{Limit: Unlimited}, usages{m.caches[0].Usage}))
}

func TestACacheThatWasEmptyDuringASpikeCanFillItsReserve(t *testing.T) {
	c := &modelCache{Usage: Usage{Cap: 20 * percent}, weight: 1}
	m := newModel(newGuarded(), 92*percent, c)
	m.run(2)
	m.own, c.writes = 82*percent, percent
	m.run(3)
	assert.EqualValues(t, 3*percent, c.Used)
}
