package clock

import (
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadingsCountFromNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		system, injected := New(nil, 0), New(time.Now, 0)
		time.Sleep(time.Second + 1)
		assert.EqualValues(t, time.Second+1, system.Now())
		assert.EqualValues(t, time.Second+1, injected.Now())
	})
}

func TestMomentConvertsBothWays(t *testing.T) {
	now := time.Unix(1000, 0)
	c := New(func() time.Time { return now }, 0)
	now = now.Add(time.Minute)
	moment := c.Moment()
	for _, d := range []time.Duration{-time.Hour, 0, 1, time.Hour} {
		assert.EqualValues(t, time.Minute+d, moment.Reading(now.Add(d)))
		assert.Equal(t, now.Add(d), moment.Time(int64(time.Minute+d)))
	}
	assert.Zero(t, moment.Time(Never))
	assert.Equal(t, Never-1, moment.Reading(now.AddDate(5000, 0, 0)))
	assert.Less(t, moment.Reading(time.Time{}), int64(0))
	assert.Greater(t, moment.Reading(time.Time{}), Past)
}

func TestDistantReadingsCanBeSubtracted(t *testing.T) {
	start := time.Unix(0, 0)
	now := start
	c := New(func() time.Time { return now }, 0)
	now = start.AddDate(1000, 0, 0)
	latest := c.Now()
	now = start.AddDate(-1000, 0, 0)
	earliest := c.Now()
	assert.Positive(t, latest-earliest)
	assert.Negative(t, earliest-latest)
}

func TestArithmeticSaturates(t *testing.T) {
	for _, row := range []struct{ reading, d, want int64 }{
		{5, 7, 12}, {5, -7, -2}, {5, 0, 5},
		{0, math.MaxInt64, Never - 1}, {horizon, math.MaxInt64, Never - 1}, {Never - 2, 1, Never - 1}, {Never - 1, 1, Never - 1},
		{0, math.MinInt64, Past + 1}, {-horizon, math.MinInt64, Past + 1}, {Past + 1, -1, Past + 1},
		{-1, math.MaxInt64, Never - 1}, {-2, math.MaxInt64, Never - 2}, {2, math.MinInt64, Past + 2},
	} {
		assert.Equal(t, row.want, Add(row.reading, time.Duration(row.d)), "%d + %d", row.reading, row.d)
	}
	assert.EqualValues(t, 7, Until(12, 5))
	assert.Positive(t, Until(Never-1, -horizon))
	assert.Negative(t, Until(Past, horizon))
}

func TestCoarseClockMovesInSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(nil, time.Second)
		time.Sleep(2500 * time.Millisecond)
		assert.EqualValues(t, 2*time.Second, c.Now())
		assert.EqualValues(t, 2500*time.Millisecond, c.Moment().Reading(time.Now()))
		c.Stop()
		time.Sleep(time.Minute)
		assert.EqualValues(t, 2*time.Second, c.Now())
	})
}

func TestDroppedCoarseClockStopsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int32
		New(func() time.Time { readings.Add(1); return time.Now() }, time.Second)
		runtime.GC()
		time.Sleep(time.Minute)
		require.EqualValues(t, 1, readings.Load())
	})
}

func TestSleepCountsAndAStepOfTheWallClockDoesNot(t *testing.T) {
	for _, slept := range []time.Duration{0, time.Hour} {
		c := New(nil, 0)
		c.sleep, c.baseSleep = func() int64 { return int64(slept) }, 0
		c.offset.Store(-int64(time.Hour)) // so the wall clock seems to have jumped an hour ahead
		before := c.Skew()
		c.Moment()
		assert.InDelta(t, slept, c.Now(), float64(time.Minute))
		assert.InDelta(t, time.Hour-slept, c.Skew()-before, float64(time.Minute))
	}
}

func TestBoundIsNeverBehindTheClock(t *testing.T) {
	c := New(nil, 0)
	for i := range 10_000 {
		if i%2000 == 0 {
			time.Sleep(2 * time.Duration(Margin))
		}
		before := c.Now()
		require.LessOrEqual(t, before, c.Bound())
	}
	synctest.Test(t, func(t *testing.T) { assert.False(t, New(nil, 0).Estimates()) })
}
