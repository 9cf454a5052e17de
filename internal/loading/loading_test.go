package loading

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A testJob runs a function, and counts what happens to it.
type testJob struct {
	*Call
	work                  func(*Call)
	done                  chan struct{}
	runs, timeOuts, drops atomic.Int32
	inTime                bool
}

func (j *testJob) Run() {
	defer close(j.done)
	defer func() { j.inTime = j.Finish() }()
	j.runs.Add(1)
	j.Do(func() { j.work(j.Call) })
}

func (j *testJob) TimeOut() { j.timeOuts.Add(1) }

func (j *testJob) Drop() {
	j.drops.Add(1)
	close(j.done)
}

func newGroup(limit int) *Group {
	g := new(Group)
	g.Init()
	g.SetLimit(limit)
	return g
}

func start(parent context.Context, g *Group, timeout time.Duration, work func(*Call)) *testJob {
	j := &testJob{work: work, done: make(chan struct{})}
	j.Call = g.New(parent, timeout, j, false)
	j.Start(false)
	return j
}

// unstarted returns a call that serves only as a context.
func unstarted(parent context.Context, timeout time.Duration) *Call {
	return newGroup(0).New(parent, timeout, new(testJob), true)
}

func untilDone(c *Call) { <-c.Done() }

func forASecond(*Call) { time.Sleep(time.Second) }

func TestCallHasItsParentsValuesButNotItsCancellation(t *testing.T) {
	type key struct{}
	parent, cancel := context.WithCancelCause(context.WithValue(t.Context(), key{}, "value"))
	c := unstarted(parent, math.MaxInt64)
	defer c.Finish()
	cancel(errors.New("the caller left"))
	assert.Equal(t, "value", c.Value(key{}))
	assert.Nil(t, c.Value([]int{}), "an uncomparable key is just missing")
	assert.NoError(t, c.Err())
	assert.NoError(t, context.Cause(c))
}

func TestTimeoutRunsFromNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want := time.Now().Add(time.Minute)
		watched, unwatched := unstarted(parent, time.Minute), unstarted(parent, time.Minute)
		time.Sleep(20 * time.Second)
		deadline, ok := watched.Deadline()
		assert.True(t, ok)
		assert.Equal(t, want, deadline)
		assert.Equal(t, 20*time.Second, watched.Elapsed())
		assert.False(t, watched.TimedOutWithin(time.Hour))

		<-watched.Done()
		assert.Equal(t, want, time.Now())
		assert.ErrorIs(t, watched.Err(), context.DeadlineExceeded)
		assert.ErrorIs(t, unwatched.Err(), context.DeadlineExceeded)
		assert.False(t, watched.Join())
		assert.True(t, watched.TimedOutWithin(1))
		assert.False(t, watched.TimedOutWithin(0))
	})
}

func TestFinishCancelsChildrenWheneverTheyWereMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			c := unstarted(t.Context(), time.Minute)
			var wg sync.WaitGroup
			watch := func() {
				child, cancel := context.WithCancel(c)
				defer cancel()
				<-child.Done()
				assert.ErrorIs(t, child.Err(), context.Canceled)
			}
			wg.Go(watch)
			wg.Go(func() { c.Finish() })
			wg.Go(watch)
			wg.Wait()
		}
	})
}

func TestEnclosingIsTheInnermostCall(t *testing.T) {
	outer := unstarted(t.Context(), time.Minute)
	inner := unstarted(outer, time.Minute)
	assert.Same(t, outer, Enclosing(context.WithoutCancel(outer)))
	assert.Same(t, inner, Enclosing(inner))
	assert.Nil(t, Enclosing(t.Context()))
}

func TestUnwatchedCallAllocatesOnlyItself(t *testing.T) {
	g, parent, job := newGroup(0), t.Context(), new(testJob)
	assert.GreaterOrEqual(t, 1.0, testing.AllocsPerRun(10, func() {
		c := g.New(parent, time.Minute, job, true)
		c.Elapsed()
		c.Finish()
	}))
}

func TestOnlyAWaitThatClosesACycleIsRefused(t *testing.T) {
	a, b, c := unstarted(t.Context(), time.Minute), unstarted(t.Context(), time.Minute), unstarted(t.Context(), time.Minute)
	assert.False(t, a.BeginWait(a))
	assert.True(t, a.BeginWait(b))
	assert.True(t, b.BeginWait(c))
	assert.True(t, a.BeginWait(c), "two ways to one call are no cycle")
	assert.False(t, c.BeginWait(a))
	a.EndWait(c)
	assert.False(t, c.BeginWait(a))
	b.EndWait(c)
	assert.True(t, c.BeginWait(a))
}

func TestAbandonedCallsBeyondTheLimitAreCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(0)
		abandon := func() *testJob {
			j := start(t.Context(), g, time.Minute, untilDone)
			j.Leave()
			return j
		}
		first := abandon()
		for range MaxAbandoned - 1 {
			require.NoError(t, abandon().Err())
		}
		excess := abandon()
		assert.ErrorIs(t, excess.Err(), context.Canceled)
		assert.True(t, excess.Interrupted())
		assert.False(t, excess.Join())

		require.True(t, first.Join())
		assert.NoError(t, abandon().Err(), "a call that has a waiter again does not count")
		g.Close()
		synctest.Wait()
		assert.Zero(t, g.abandoned.Load())
	})
}

func TestCallsTakeTurnsInOrderAndAreTimedFromTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGroup(2), time.Now()
		var jobs []*testJob
		for range 6 {
			jobs = append(jobs, start(t.Context(), g, 1500*time.Millisecond, forASecond))
		}
		assert.True(t, g.Full())
		for i, j := range jobs {
			<-j.done
			assert.Equal(t, time.Duration(i/2+1)*time.Second, time.Since(began))
			assert.True(t, j.inTime)
		}
		assert.Zero(t, g.slots.used)
	})
}

func TestQueuedCallIsDroppedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 200 {
			g := newGroup(1)
			start(t.Context(), g, time.Minute, untilDone)
			queued := start(t.Context(), g, time.Minute, untilDone)
			go queued.Leave()
			go g.Close()
			synctest.Wait()
			require.EqualValues(t, 1, queued.drops.Load()+queued.runs.Load())
			require.Zero(t, g.slots.used)
		}
	})
}

func TestASlotThatCloseFreesGoesToNoQueuedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(1)
		running := start(t.Context(), g, time.Minute, untilDone)
		queued := start(t.Context(), g, time.Minute, untilDone)
		cancel := g.close
		g.close = func() { cancel(); <-running.done } // as if Close were preempted
		g.Close()
		<-queued.done
		assert.Zero(t, queued.runs.Load())
	})
}

func TestLoaderLendsItsSlotWhileItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began, other := newGroup(1), time.Now(), unstarted(t.Context(), time.Minute)
		outer := start(t.Context(), g, time.Minute, func(c *Call) {
			c.BeginWait(other)
			time.Sleep(time.Millisecond)
			c.EndWait(other)
		})
		start(t.Context(), g, time.Minute, forASecond)
		last := start(t.Context(), g, time.Minute, forASecond)
		<-outer.done
		assert.Equal(t, time.Second, time.Since(began), "it needs its slot back, and gets it before the last call")
		<-last.done
	})
}

func TestCallThatALoaderWaitsForGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGroup(1), time.Now()
		start(t.Context(), g, time.Minute, forASecond)
		next, last := start(t.Context(), g, time.Minute, forASecond), start(t.Context(), g, time.Minute, forASecond)
		last.Prioritize(Caller{enclosing: unstarted(t.Context(), time.Minute)})
		<-last.done
		assert.Equal(t, 2*time.Second, time.Since(began))
		<-next.done
	})
}

// Workers are reused only outside a bubble, so this runs in real time. It sets no upper bound on any duration.
func TestReusedWorkersTimeEachCallAndThenEnd(t *testing.T) {
	g, before := newGroup(0), runtime.NumGoroutine()
	for _, timeout := range []time.Duration{checkInterval / 10, 3 * checkInterval, checkInterval / 10} {
		for _, work := range []func(*Call){func(*Call) { runtime.Goexit() }, func(*Call) { time.Sleep(2 * checkInterval) }, func(*Call) {}} {
			j := start(t.Context(), g, time.Hour, work)
			<-j.done
			require.True(t, j.inTime)
		}
		release := make(chan struct{})
		j := start(t.Context(), g, timeout, func(*Call) { <-release })
		require.Eventually(t, func() bool { return j.timeOuts.Load() == 1 }, time.Minute, time.Millisecond)
		require.GreaterOrEqual(t, j.Elapsed(), timeout)
		close(release)
		<-j.done
		require.False(t, j.inTime)
	}
	for deadline := time.Now().Add(time.Minute); runtime.NumGoroutine() > before; time.Sleep(checkInterval) {
		require.True(t, time.Now().Before(deadline), "idle workers stay")
	}
}
