package ember

// Lazy free. The collector frees memory; what can be slow is the listener, and walking a cleared
// table to call it. On a lazy path, that work for a heavy value goes to a queue, and the caller
// only unlinks. One goroutine works the queue off in order, and exists only while there is any.
//
// The queue is bounded. When it is full the caller does the work itself, so nothing is dropped.

import (
	"sync"
	"sync/atomic"
)

const (
	// lazyFreeThreshold is the free effort, in allocations, above which a value is heavy.
	lazyFreeThreshold = 64

	// The queue takes a job while it holds less than these, and less than the cache's own budget.
	maxQueuedJobs  = 1024
	maxQueuedBytes = 64 << 20
)

// LazyFree has Redis's five lazyfree-lazy-* switches. On a path that is on, a value whose free
// effort is above 64 is reported on a background goroutine. Effort is an estimate of the
// allocations in the value when it is written, unless the value has a method FreeEffort() int.
// Where values are not measured, the estimate follows no pointer.
type LazyFree struct {
	Eviction  bool // evicted values
	Expire    bool // expired values, and those deleted by a deadline in the past
	ServerDel bool // replaced and rejected values
	UserDel   bool // Delete, DeleteFunc, DeleteTag and Compute act as Unlink
	UserFlush bool // Clear acts as ClearAsync
}

// A job is release work that can be resumed, should a listener end its goroutine.
type job struct {
	notices        []notice
	objects, bytes int64
	inline         bool // it runs on a caller's goroutine, so heavy values in it may still be queued

	// For a job that empties cleared tables.
	cleared []clearedShard
	cause   Cause
	now     int64
	cfg     *config
}

func (c *core) run(j *job) {
	var scratch []notice
	for {
		for len(j.notices) > 0 {
			n := j.notices[0]
			j.notices[0], j.notices = notice{}, j.notices[1:] // a reported value must not wait for the others to be collected
			c.dispatch(n)
		}
		if len(j.cleared) == 0 {
			return
		}
		scratch = c.nextCleared(j, scratch[:0])
		j.notices = scratch
	}
}

// runInline does j on this goroutine. If a listener ends the goroutine, the queue gets the rest.
func (c *core) runInline(j *job) {
	done := false
	defer func() {
		if !done {
			j.inline = false
			c.enqueue(j, true)
		}
	}()
	j.inline = true
	c.run(j)
	done = true
}

// runLazily queues j if there is room.
func (c *core) runLazily(j *job) {
	if len(j.notices) == 0 && len(j.cleared) == 0 {
		c.lazy.freed.Add(uint64(j.objects)) // all the work is the collector's
	} else if !c.enqueue(j, false) {
		c.runInline(j)
	}
}

// finishInBackground is finish on a goroutine that does not expect this cache's listener, and may hold a lock that it takes.
// If the queue is full, the notices go to postponed, unless that is nil.
func (c *core) finishInBackground(o *operation, postponed *[]notice) {
	c.releaseCredit(o)
	if o.first.entry == nil {
		return
	}
	switch j := c.jobFor(o.takeNotices(nil)); {
	case c.enqueue(j, false):
	case c.config.Load().closed:
		c.enqueue(j, true) // the queue refused it without being full
	case postponed != nil:
		*postponed = append(*postponed, j.notices...)
	default:
		c.runInline(j)
	}
}

func (c *core) jobFor(notices []notice) *job {
	j := &job{notices: notices, objects: int64(len(notices))}
	for _, n := range notices {
		j.bytes += c.layout.Cost(n.entry)
	}
	return j
}

type freeQueue struct {
	freed atomic.Uint64
	// Values that have left the cache but are still leased.
	heldObjects, heldBytes atomic.Int64
	owing                  atomic.Int64 // loads that may have woken their callers, and evictions for other caches, that still owe notices
	awaited                atomic.Bool  // Close has waited for them

	mu             sync.Mutex // guards the rest
	idle           sync.Cond
	jobs           []*job
	working        bool
	objects, bytes int64 // in jobs that are queued or running
}

// enqueue adds j to the queue, and reports false if that is full or closed, unless it is forced.
func (c *core) enqueue(j *job, force bool) bool {
	q, cfg := &c.lazy, c.config.Load()
	q.mu.Lock()
	defer q.mu.Unlock()
	if !force && (cfg.closed || len(q.jobs) >= maxQueuedJobs || q.bytes >= min(maxQueuedBytes, cfg.maxMemory)) {
		return false
	}
	q.jobs = append(q.jobs, j)
	q.objects += j.objects
	q.bytes += j.bytes
	if !q.working {
		q.working = true
		go c.work()
	}
	return true
}

// work is the freeing goroutine.
func (c *core) work() {
	q := &c.lazy
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.working = len(q.jobs) > 0
		if q.working {
			go c.work()
		}
		q.idle.Broadcast()
	}()
	c.drainQueue()
}

func (c *core) drainQueue() {
	for j := c.lazy.next(); j != nil; j = c.lazy.next() {
		c.runQueued(j)
	}
}

func (c *core) runQueued(j *job) {
	q, done := &c.lazy, false
	defer func() {
		objects, bytes := j.objects, j.bytes
		if done {
			q.freed.Add(uint64(objects))
		} else {
			c.enqueue(j, true)
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		q.objects -= objects
		q.bytes -= bytes
	}()
	c.run(j)
	done = true
}

func (q *freeQueue) next() *job {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		q.jobs = nil
		return nil
	}
	j := q.jobs[0]
	q.jobs[0], q.jobs = nil, q.jobs[1:]
	return j
}

// endOwing undoes one addition to owing.
func (q *freeQueue) endOwing() {
	if q.owing.Add(-1) == 0 && q.awaited.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.idle.Broadcast()
	}
}

// wait returns when the freeing goroutine has ended, and no load owes a notice.
func (q *freeQueue) wait() {
	q.awaited.Store(true)
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.working || q.owing.Load() > 0 {
		q.idle.Wait()
	}
}
