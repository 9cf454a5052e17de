package ticker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// runsOf returns when work ran, in seconds, during a minute after the ticker was woken.
func runsOf(t *testing.T, wake func(*Ticker), work func(ticker *Ticker, run *Run, n int)) (times []float64) {
	synctest.Test(t, func(*testing.T) {
		ticker, start := new(Ticker), time.Now()
		ticker.Init(func() {
			ticker.Do(func(run *Run) {
				times = append(times, time.Since(start).Seconds())
				work(ticker, run, len(times))
			})
		})
		ticker.SetPeriod(time.Second)
		wake(ticker)
		time.Sleep(time.Minute)
		ticker.Stop()
		ticker.Pause()()
	})
	return times
}

func TestItTicksOnlyWhileThereIsWork(t *testing.T) {
	assert.Equal(t, []float64{1, 2, 3}, runsOf(t, (*Ticker).Wake, func(_ *Ticker, run *Run, n int) { run.Busy = n < 3 }))
}

func TestWakeDuringARunIsNotLost(t *testing.T) {
	assert.Equal(t, []float64{0, 1}, runsOf(t, (*Ticker).WakeNow, func(ticker *Ticker, run *Run, n int) {
		run.Busy = false
		if n == 1 {
			ticker.Wake()
		}
	}))
}

func TestExtraRunsDoNotMoveTheTicks(t *testing.T) {
	var ticks []bool
	times := runsOf(t, (*Ticker).Wake, func(_ *Ticker, run *Run, n int) {
		ticks, run.Busy = append(ticks, run.Tick), false
		if n < 3 {
			run.Again = 750 * time.Millisecond
		}
	})
	assert.Equal(t, []float64{1, 1.75, 2}, times)
	assert.Equal(t, []bool{true, false, true}, ticks)
}

func TestNothingRunsAfterStop(t *testing.T) {
	assert.Equal(t, []float64{1}, runsOf(t, (*Ticker).Wake, func(ticker *Ticker, _ *Run, _ int) { ticker.Stop() }))
}
