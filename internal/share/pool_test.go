package share

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/forecast"
	"github.com/ember/ember/internal/pressure"
)

const (
	entry    = 100
	poolSize = 10_000 * entry
)

// A fake is a cache of equal entries, whose misses at each size follow a formula.
type fake struct {
	*Member
	bytes, limit int64
	pinned       int64 // bytes that it may not evict
	frozen       bool
	evicted      int
	warnings     int
	cost         float64
	missRatio    func(bytes float64) float64
	misses       forecast.Misses
	owed         float64 // a fraction of a miss
}

func (f *fake) Used() (int64, int64)               { return f.bytes, f.bytes / entry }
func (f *fake) Wanted() int64                      { return 0 }
func (f *fake) EvictLater(bool)                    {}
func (f *fake) Misses() (forecast.Misses, float64) { return f.misses, 1 }
func (f *fake) MissCost() float64                  { return f.cost }
func (f *fake) Warn(int64, pressure.Reading)       { f.warnings++ }

func (f *fake) AddUsed(bytes int64)        { f.bytes += bytes }
func (f *fake) SetFrozen(frozen bool)      { f.frozen = frozen }
func (f *fake) Pinned(int64) (int64, bool) { return f.pinned, f.bytes > f.pinned }

func (f *fake) SetLimit(limit int64) int64 {
	f.limit = limit
	return max(limit, f.bytes)
}

func (f *fake) evictOne() bool {
	if f.bytes-entry < f.pinned {
		return false
	}
	f.bytes -= entry
	f.evicted++
	return true
}

func (f *fake) Evict(bytes int64) bool {
	for ; bytes > 0 && f.bytes > f.limit; bytes -= entry {
		if !f.evictOne() {
			return false
		}
	}
	return true
}

func (f *fake) EvictAndHold(bytes int64) (int64, bool) {
	before := f.bytes
	found := f.Evict(bytes)
	held := min(before-f.bytes, bytes)
	f.bytes += held
	return held, found
}

// write stores one entry as a cache would, and reports whether there was room.
func (f *fake) write() bool {
	for f.frozen || f.bytes+entry > f.limit {
		if f.bytes+entry > f.limit {
			if f.Ask(entry) {
				continue
			}
		} else if paid, again := f.Collect(entry); paid {
			f.bytes -= entry
			break
		} else if again {
			continue
		}
		if f.evictOne() {
			break
		}
		if !f.Claim(entry) {
			return false
		}
	}
	f.bytes += entry
	if f.terms.Victims != AnyEntry {
		f.pinned = f.bytes
	}
	return true
}

func (f *fake) fill(entries int) {
	for range entries {
		f.write()
	}
}

func (f *fake) lookUp() {
	for size, factor := range []float64{0.5, 1, 2, 4} {
		f.misses[size] += f.missRatio(float64(f.limit) * factor)
	}
	if f.owed += f.missRatio(float64(f.bytes)); f.owed >= 1 {
		f.owed--
		f.write()
	}
}

func join(t *testing.T, p *Pool, terms Terms) *fake {
	f := &fake{missRatio: func(bytes float64) float64 { return 1 / math.Sqrt(1+bytes/(100*entry)) }}
	if terms.Cap == 0 {
		terms.Cap = math.MaxInt64
	}
	var err error
	f.Member, err = p.Join(f, terms)
	require.NoError(t, err)
	return f
}

func serve(lookups int, caches ...*fake) {
	for i := range lookups {
		caches[i%len(caches)].lookUp()
	}
}

func TestNobodyEvictsWhileRoomIsIdle(t *testing.T) {
	p := NewPool(poolSize)
	idle, floored, busy := join(t, p, Terms{}), join(t, p, Terms{Floor: 1000 * entry}), join(t, p, Terms{})
	idle.fill(10)
	busy.fill(8980)
	floored.fill(1000)
	assert.Zero(t, idle.evicted+floored.evicted+busy.evicted)

	busy.fill(100)
	floored.Leave()
	busy.evicted = 0
	busy.fill(990)
	assert.Zero(t, busy.evicted)
}

func TestRoomGoesToWhereItSavesMost(t *testing.T) {
	// Where misses fall with the root of the size, a cache with 8 times the traffic or the cost deserves 4 times the room.
	p := NewPool(poolSize)
	a, b := join(t, p, Terms{}), join(t, p, Terms{})
	serve(600_000, a, a, a, a, a, a, a, a, b)
	assert.InDelta(t, 0.8*poolSize, a.bytes, 0.05*poolSize)

	a.cost, b.cost = 1, 8
	serve(900_000, a, b)
	assert.InDelta(t, 0.8*poolSize, b.bytes, 0.05*poolSize)
}

func TestRoomFollowsTheTrafficDownToTheFloor(t *testing.T) {
	p := NewPool(poolSize)
	a, b := join(t, p, Terms{Floor: poolSize / 5}), join(t, p, Terms{})
	serve(200_000, a)
	serve(300_000, b)
	assert.InDelta(t, poolSize/5, a.bytes, entry)
	assert.InDelta(t, poolSize*4/5, b.bytes, entry)
}

func TestACliffIsSeenFromAfar(t *testing.T) {
	p := NewPool(poolSize)
	flood, loop := join(t, p, Terms{}), join(t, p, Terms{})
	flood.missRatio = func(float64) float64 { return 1 }
	loop.fill(2500)
	flood.fill(7500)
	flood.newcomer, loop.newcomer = false, false
	loop.missRatio = func(bytes float64) float64 { return min(1, max(0, 0.7*poolSize-bytes)) }
	serve(200_000, flood, loop)
	assert.GreaterOrEqual(t, loop.bytes, int64(0.7*poolSize))
}

func TestWhatMayNotBeEvictedStays(t *testing.T) {
	for _, victims := range []Victims{SomeEntries, NoEntry} {
		p := NewPool(poolSize)
		other, keeper := join(t, p, Terms{}), join(t, p, Terms{Victims: victims})
		serve(200_000, other)
		keeper.fill(10_000)
		assert.EqualValues(t, poolSize-poolSize/16, keeper.bytes, "it leaves the other its least share")
		serve(100_000, other)
		assert.Zero(t, keeper.evicted)
		assert.GreaterOrEqual(t, keeper.limit, keeper.bytes)
		assert.True(t, other.write())
	}
}

func TestFloorsMustFit(t *testing.T) {
	p := NewPool(poolSize)
	a, b := join(t, p, Terms{Floor: poolSize / 2}), join(t, p, Terms{})
	_, err := p.Join(&fake{}, Terms{Floor: poolSize/2 + 1})
	assert.ErrorContains(t, err, "would add up to 1000001 bytes, in a budget of 1000000")
	assert.Error(t, p.Resize(poolSize/2-1))
	assert.Error(t, b.CheckFloor(math.MaxInt64))
	a.Leave()
	assert.NoError(t, p.Resize(1))
}

func TestTheGuardLimitsAPoolButRefusesNoWrite(t *testing.T) {
	p := NewPool(poolSize)
	f := join(t, p, Terms{Victims: SomeEntries})
	f.fill(5000)
	f.pinned = 1000 * entry
	for range 2 {
		if report := (watchedPool{p}).SetCeiling(2000*entry, pressure.Reading{}); report != nil {
			report()
		}
	}
	f.Evict(poolSize)
	assert.EqualValues(t, 2000*entry, f.bytes)
	assert.EqualValues(t, 8000*entry, f.Withheld())
	assert.Equal(t, 1, f.warnings)

	f.pinned = f.bytes
	for range 8000 {
		require.True(t, f.write())
	}
	assert.False(t, f.write())
}

func TestTheSumNeverPassesTheSize(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := NewPool(poolSize)
		var caches []*fake
		sum := func() (bytes int64) {
			for _, f := range caches {
				bytes += f.bytes
			}
			return bytes
		}
		for range 300 {
			terms := Terms{Floor: random.Int64N(2) * random.Int64N(poolSize/4), Victims: Victims(random.IntN(3) * random.IntN(2))}
			terms.Cap = terms.Floor + random.Int64N(2*poolSize)
			if f := (&fake{missRatio: func(bytes float64) float64 { return 1 - bytes/(8*poolSize) }}); len(caches) < 4 {
				if f.Member, _ = p.Join(f, terms); f.Member != nil {
					caches = append(caches, f)
				}
				continue
			}
			i := random.IntN(len(caches))
			switch f := caches[i]; random.IntN(10) {
			case 0:
				f.Leave()
				caches = append(caches[:i], caches[i+1:]...)
			case 1:
				_ = p.Resize(poolSize/2 + random.Int64N(poolSize)) // the floors may forbid it
			case 2:
				f.Evict(poolSize)
			case 3:
				(watchedPool{p}).SetCeiling(random.Int64N(4*poolSize), pressure.Reading{})
			default:
				for range 1000 {
					before, floorKept := sum(), min(caches[0].bytes, caches[0].terms.Floor-entry)
					f.lookUp()
					if sum() > max(before, p.Size()) || f.bytes > f.terms.Cap || caches[0].bytes < floorKept {
						require.Fail(t, "a rule is broken", "seed %d: from %d to %d bytes of %d", seed, before, sum(), p.Size())
					}
				}
			}
		}
	}
}

func TestAFloorHoldsWhileOthersHaveYetToEvict(t *testing.T) {
	for _, victims := range []Victims{AnyEntry, NoEntry} {
		p := NewPool(poolSize)
		floored, other := join(t, p, Terms{Floor: poolSize / 4, Victims: victims}), join(t, p, Terms{})
		floored.fill(100)
		other.fill(10_000)
		before := p.Used()
		require.NoError(t, p.Resize(poolSize/4))
		floored.fill(2000)
		assert.EqualValues(t, 2100*entry, floored.bytes)
		assert.LessOrEqual(t, floored.bytes+other.bytes, before)
	}
}
