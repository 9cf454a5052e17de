package loading

// A caller can leave only if its loader runs on another goroutine. Starting one, growing its stack
// and arming a timer cost more than a fast load, so a worker stays for a moment after its call, and
// takes the next. Its one timer serves both to time a call out and to end an idle worker.
//
// In a synctest bubble a worker serves one call, since nothing may outlive the bubble or cross its border.

import (
	"sync"
	"time"
)

// checkInterval is how often a worker's timer fires while calls are short. An idle worker ends within two.
const checkInterval = 10 * time.Millisecond

var idleWorkers sync.Pool

type worker struct {
	jobs chan Job

	mu    sync.Mutex // guards the rest
	timer *time.Timer
	call  *Call // nil while idle
	used  bool  // it has had a call since the last check
	slow  bool  // the timer is set for the end of call's time, or has fired for that
	ended bool
}

// dispatch runs c's job on a worker.
func dispatch(c *Call, job Job, simulated bool) {
	for !simulated {
		w, _ := idleWorkers.Get().(*worker)
		if w == nil {
			break
		}
		if w.assign(c) {
			w.jobs <- job
			return
		}
	}
	w := &worker{jobs: make(chan Job, 1), call: c}
	w.jobs <- job
	w.mu.Lock()
	w.timer = time.AfterFunc(min(checkInterval, c.timeout), w.check)
	w.mu.Unlock()
	go w.work(simulated)
}

func (w *worker) assign(c *Call) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return false
	}
	w.call, w.used = c, true
	if c.timeout < checkInterval {
		w.timer.Reset(c.timeout)
	}
	return true
}

func (w *worker) work(once bool) {
	defer w.end() // also if a loader calls runtime.Goexit
	for job := range w.jobs {
		w.call.labelGoroutine()
		job.Run()
		if once {
			return
		}
		w.mu.Lock()
		if w.slow {
			w.timer.Reset(checkInterval)
		}
		w.call, w.slow = nil, false
		w.mu.Unlock()
		idleWorkers.Put(w)
	}
}

func (w *worker) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.call, w.ended = nil, true
	w.timer.Stop()
}

func (w *worker) check() {
	w.mu.Lock()
	c := w.call
	var left time.Duration
	switch {
	case w.ended:
	case c != nil:
		w.slow, left = true, c.timeout-time.Since(c.start)
		if left > 0 {
			w.timer.Reset(left)
		}
	case w.used:
		w.used = false
		w.timer.Reset(checkInterval)
	default:
		w.ended = true
		close(w.jobs)
	}
	w.mu.Unlock()
	if c != nil && left <= 0 {
		c.timeOut()
	}
}
