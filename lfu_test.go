package ember

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A wallDial is a clock that moves only when it is turned, and may go back.
type wallDial struct{ offset atomic.Int64 }

func (d *wallDial) turn(by time.Duration) { d.offset.Add(int64(by)) }

func (d *wallDial) option() Option {
	return WithClock(func() time.Time { return time.Unix(0, d.offset.Load()) })
}

// openLFU returns a cache that counts every use, unless opts say otherwise.
func openLFU(t *testing.T, opts ...Option) (*intCache, *wallDial) {
	dial := new(wallDial)
	return openInts(t, append([]Option{WithPolicy(AllKeysLFU), WithLFULogFactor(0), dial.option()}, opts...)...), dial
}

func getTimes(c *intCache, key, times int) {
	for range times {
		c.Get(key)
	}
}

func TestLFUCounterThroughAKeysLife(t *testing.T) {
	c, dial := openLFU(t)
	for _, step := range []struct {
		name string
		do   func()
		want int
	}{
		{"a new key", func() { setSpan(t, c, 0, 1) }, 5},
		{"reads", func() { getTimes(c, 0, 10) }, 15},
		{"Peek", func() { c.Peek(0) }, 15},
		{"an overwrite", func() { setSpan(t, c, 0, 1) }, 16},
		{"a refused Add", func() { _, _ = c.Add(0, 0) }, 17},
		{"Incr", func() { _, _ = Incr(c, 0, 1) }, 18},
		{"Expire", func() { c.Expire(0, time.Second) }, 19},
		{"a write after expiry", func() { dial.turn(time.Second); setSpan(t, c, 0, 1) }, 5},
		{"saturation", func() { getTimes(c, 0, 300) }, 255},
		{"a write after Delete", func() { c.Delete(0); setSpan(t, c, 0, 1) }, 5},
	} {
		step.do()
		assert.Equal(t, step.want, infoOf(t, c, 0).Frequency, step.name)
	}
}

func TestLFULogFactorSlowsTheCounter(t *testing.T) {
	const keys, reads = 50, 100
	// From the odds: m steps take m + factor*m*(m-1)/2 uses on average.
	for factor, want := range map[int]float64{0: 105, 1: 18.5, 10: 9.7, 100: 6.8, math.MaxInt32: 6} {
		c, _ := openLFU(t, WithLFULogFactor(factor))
		setSpan(t, c, 0, keys)
		sum := 0
		for key := range keys {
			getTimes(c, key, reads)
			sum += infoOf(t, c, key).Frequency
		}
		assert.InEpsilon(t, want, float64(sum)/keys, 0.05, "factor %d", factor)
	}
}

func TestLFUDecay(t *testing.T) {
	for _, test := range []struct {
		decay, idle time.Duration
		want        int
	}{
		{time.Minute, time.Minute - 1, 25},
		{time.Minute, time.Minute, 24},
		{time.Minute, 22 * time.Minute, 3},
		{time.Minute, time.Hour, 0},
		{5 * time.Minute, 14 * time.Minute, 23},
		{0, 1000 * time.Hour, 25},
	} {
		t.Run(fmt.Sprintf("%v after %v", test.decay, test.idle), func(t *testing.T) {
			c, dial := openLFU(t, WithLFUDecayTime(test.decay))
			setSpan(t, c, 0, 1)
			getTimes(c, 0, 20)
			dial.turn(test.idle)
			for range 2 { // looking stores nothing
				info := infoOf(t, c, 0)
				assert.Equal(t, test.want, info.Frequency)
				assert.Equal(t, test.idle.Truncate(time.Minute), info.Idle)
			}
			c.Get(0)
			assert.Equal(t, test.want+1, infoOf(t, c, 0).Frequency, "a use decays first, and then counts")
		})
	}
}

func TestLFUUseDropsTheRemainderOfADecayTime(t *testing.T) {
	for decay, want := range map[time.Duration]int{time.Minute: 5, 2 * time.Minute: 15} {
		c, dial := openLFU(t, WithLFUDecayTime(decay))
		setSpan(t, c, 0, 1)
		for range 10 {
			dial.turn(time.Minute)
			c.Get(0)
		}
		assert.Equal(t, want, infoOf(t, c, 0).Frequency, "decay time %v", decay)
	}
}

func TestLFUMinuteClockWraps(t *testing.T) {
	const lap = (1 << 16) * time.Minute
	for _, start := range []time.Duration{lap - 2*time.Minute, 3*lap - time.Minute, -2 * time.Minute, -time.Second} {
		t.Run(start.String(), func(t *testing.T) {
			c, dial := openLFU(t, WithMaxEntries(2))
			dial.turn(start)
			setSpan(t, c, 0, 2)
			getTimes(c, 0, 20)
			getTimes(c, 1, 18)
			dial.turn(4 * time.Minute)
			info := infoOf(t, c, 0)
			assert.Equal(t, 21, info.Frequency)
			assert.Equal(t, 4*time.Minute, info.Idle)

			c.Get(1) // 20, stamped after the wrap
			setSpan(t, c, 2, 3)
			assert.Equal(t, 1, countSpan(c, 0, 1))
		})
	}
}

func TestLFUDecayDecidesBetweenOldAndNewFavourites(t *testing.T) {
	const formerly, lately = 0, 1
	for decay, victim := range map[time.Duration]int{0: lately, time.Minute: formerly} {
		c, dial := openLFU(t, WithMaxEntries(2), WithLFUDecayTime(decay))
		setSpan(t, c, 0, 2)
		getTimes(c, formerly, 50)
		dial.turn(time.Hour)
		getTimes(c, lately, 10)
		setSpan(t, c, 2, 3)
		assert.Zero(t, countSpan(c, victim, victim+1), "decay time %v", decay)
	}
}

func TestLFUDoesNotMisreadAnotherPolicysField(t *testing.T) {
	const keys = 300 // so that stamps take every value of a counter's byte
	for _, other := range []Policy{AllKeysLRU, AllKeysLRM, Adaptive} {
		inBubble(t, "from "+other.String(), func(t *testing.T) {
			c := openInts(t, WithPolicy(other), WithLFULogFactor(0))
			setSpan(t, c, 0, keys)
			elapse(time.Hour)
			require.NoError(t, c.Configure(WithPolicy(AllKeysLFU)))
			for key := range keys {
				require.Equal(t, 5, infoOf(t, c, key).Frequency)
			}
			elapse(2 * time.Minute)
			c.Get(0)
			assert.Equal(t, 4, infoOf(t, c, 0).Frequency, "it decays from the moment of the change")
		})
		inBubble(t, "to "+other.String(), func(t *testing.T) {
			c := openInts(t, WithPolicy(AllKeysLFU), WithLFULogFactor(0), WithSamples(maxSamples))
			setSpan(t, c, 0, keys)
			elapse(time.Hour)
			getTimes(c, 0, 200)
			require.NoError(t, c.Configure(WithPolicy(other)))
			elapse(time.Minute)
			setSpan(t, c, 1, 2)
			assert.Less(t, infoOf(t, c, 1).Idle, 2*time.Second)
			for _, key := range []int{0, keys - 1} {
				info := infoOf(t, c, key)
				assert.Zero(t, info.Frequency)
				assert.GreaterOrEqual(t, info.Idle, time.Minute-time.Second)
			}
		})
	}
}

func TestLFUCountersSurviveAChangeBetweenLFUPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openLFU(t)
		setSpan(t, c, 0, 1)
		getTimes(c, 0, 20)
		require.NoError(t, c.Configure(WithPolicy(VolatileLFU), WithLFULogFactor(10)))
		assert.Equal(t, 25, infoOf(t, c, 0).Frequency)
	})
}
