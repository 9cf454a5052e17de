package ember

// Lazy free. The collector frees memory; what can be slow is the listener, and walking a cleared
// table to call it. On a lazy path, that work for a heavy value goes to a queue, and the caller
// only unlinks. One goroutine works the queue off in order, and exists only while there is any.
//
// The queue is bounded. When it is full the caller does the work itself, so nothing is dropped.

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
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

// A Cause says why a value left the cache.
type Cause uint8

const (
	unreported Cause = iota
	// Deleted means that a call removed the key: Delete, DeleteTag, a deadline set in the past and so on.
	Deleted
	// Replaced means that a write stored another value under the key.
	Replaced
	// Expired means that the entry's TTL or idle timeout ran out.
	Expired
	// Evicted means that the policy removed the entry to make room.
	Evicted
	// Cleared means that Clear or ClearAsync removed the entry.
	Cleared
	// Closed means that the cache was closed.
	Closed
	// Rejected means that a loader made the value, but it was never stored.
	Rejected
)

// String returns the cause's name in lower case.
func (c Cause) String() string {
	if c < Deleted || c > Rejected {
		return fmt.Sprintf("Cause(%d)", uint8(c))
	}
	return [...]string{"deleted", "replaced", "expired", "evicted", "cleared", "closed", "rejected"}[c-Deleted]
}

// LazyFree has Redis's five lazyfree-lazy-* switches. On a path that is on, a value whose free
// effort is above 64 is reported on a background goroutine. Effort is an estimate of the
// allocations in the value when it is written, unless the value has a method FreeEffort() int.
type LazyFree struct {
	Eviction  bool // evicted values
	Expire    bool // expired values, and those deleted by a deadline in the past
	ServerDel bool // replaced and rejected values
	UserDel   bool // Delete, DeleteFunc, DeleteTag and Compute act as Unlink
	UserFlush bool // Clear acts as ClearAsync
}

// A notice is a call that the listener is owed.
type notice[K comparable, V any] struct {
	entry *entry[K, V]
	cause Cause
	lazy  bool
}

func (o *operation[K, V]) noticeOf(e *entry[K, V], cause Cause) notice[K, V] {
	var lazy bool
	switch switches := &o.cfg.lazyFree; cause {
	case Deleted:
		lazy = o.deleteLazily
	case Replaced, Rejected:
		lazy = switches.ServerDel
	case Expired:
		lazy = switches.Expire
	case Evicted:
		lazy = switches.Eviction
	case Cleared:
		lazy = switches.UserFlush
	}
	return notice[K, V]{e, cause, lazy && e.has(flagHeavy)}
}

func (o *operation[K, V]) notify(e *entry[K, V], cause Cause) {
	if n := o.noticeOf(e, cause); o.first.entry == nil {
		o.first = n
	} else {
		o.more = append(o.more, n)
	}
}

// deliver reports o's notices, of which there is at least one.
func (c *Cache[K, V]) deliver(o *operation[K, V]) {
	if first := o.first; o.more == nil {
		o.first.entry = nil
		c.dispatch(first)
		return
	}
	c.runInline(&job[K, V]{notices: o.takeNotices(nil)})
}

// takeNotices moves o's notices to the end of list.
func (o *operation[K, V]) takeNotices(list []notice[K, V]) []notice[K, V] {
	if o.first.entry != nil {
		list = append(append(list, o.first), o.more...)
		o.first.entry, o.more = nil, nil
	}
	return list
}

// dispatch reports n now, or queues it.
func (c *Cache[K, V]) dispatch(n notice[K, V]) {
	if n.lazy {
		n.lazy = false
		c.runLazily(&job[K, V]{notices: []notice[K, V]{n}, objects: 1, bytes: c.cost(n.entry)})
		return
	}
	callListener(c.config.Load(), func() { c.listener(n.entry.key, n.entry.value, n.cause) })
}

// callListener contains a panic: the call that happened to evict a value is not at fault for it.
//
//go:noinline
func callListener(cfg *config, call func()) {
	defer func() {
		if problem := recover(); problem != nil {
			cfg.log().Error("ember: the listener panicked", "panic", problem, "stack", string(debug.Stack()))
		}
	}()
	call()
}

// inListener reports whether callListener is on this goroutine's stack. Go has no goroutine
// identity, and Close must not wait for the listener that called it.
func inListener() bool {
	entry := reflect.ValueOf(callListener).Pointer()
	callers := make([]uintptr, 64)
	for runtime.Callers(0, callers) == len(callers) {
		callers = make([]uintptr, 2*len(callers))
	}
	for _, pc := range callers {
		if f := runtime.FuncForPC(pc - 1); f != nil && f.Entry() == entry {
			return true
		}
	}
	return false
}

// A job is release work that can be resumed, should a listener end its goroutine.
type job[K comparable, V any] struct {
	notices        []notice[K, V]
	objects, bytes int64
	inline         bool // it runs on a caller's goroutine, so heavy values in it may still be queued

	// For a job that empties cleared tables.
	cleared []clearedShard[K, V]
	cause   Cause
	now     int64
	cfg     *config
}

// A clearedShard is what Clear took from a shard.
type clearedShard[K comparable, V any] struct {
	shard *shard[K, V]
	table *table[K, V]
	home  int // the next chain of table
	holds map[*entry[K, V]]*hold[K, V]
}

func (c *Cache[K, V]) run(j *job[K, V]) {
	var scratch []notice[K, V]
	for {
		for len(j.notices) > 0 {
			n := j.notices[0]
			j.notices = j.notices[1:]
			c.dispatch(n)
		}
		if len(j.cleared) == 0 {
			return
		}
		scratch = c.nextCleared(j, scratch[:0])
		j.notices = scratch
	}
}

// nextCleared appends the notices for the next chain of j's tables, and unlinks its tags.
func (c *Cache[K, V]) nextCleared(j *job[K, V], notices []notice[K, V]) []notice[K, V] {
	from := &j.cleared[0]
	var buffer [2 * bucketSlots]*entry[K, V]
	o := operation[K, V]{cfg: j.cfg}
	for _, e := range from.table.buckets[from.home].appendChain(buffer[:0], allKeys) {
		c.budget.release(room{bytes: c.tags.detach(e.tags())})
		if c.listener == nil || !e.present() {
			continue
		}
		n := o.noticeOf(e, j.cause)
		if j.now >= e.deadline() {
			n.cause = Expired
		}
		n.lazy = n.lazy && j.inline
		if h := from.holds[e]; h != nil {
			from.shard.mu.Lock()
			held := c.leaveHeld(h, n)
			from.shard.mu.Unlock()
			if held {
				continue
			}
		}
		notices = append(notices, n)
	}
	if from.home++; from.home == len(from.table.buckets) {
		if from.table, from.home = from.table.next.Load(), 0; from.table == nil {
			j.cleared = j.cleared[1:]
		}
	}
	return notices
}

// runInline does j on this goroutine. If a listener ends the goroutine, the queue gets the rest.
func (c *Cache[K, V]) runInline(j *job[K, V]) {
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
func (c *Cache[K, V]) runLazily(j *job[K, V]) {
	if len(j.notices) == 0 && len(j.cleared) == 0 {
		c.lazy.freed.Add(uint64(j.objects)) // all the work is the collector's
	} else if !c.enqueue(j, false) {
		c.runInline(j)
	}
}

type freeQueue[K comparable, V any] struct {
	freed atomic.Uint64
	// Values that have left the cache but are still leased.
	heldObjects, heldBytes atomic.Int64

	mu             sync.Mutex // guards the rest
	idle           sync.Cond
	jobs           []*job[K, V]
	working        bool
	landing        int   // loads that may have woken their callers, but still owe notices
	objects, bytes int64 // in jobs that are queued or running
}

func (c *Cache[K, V]) enqueue(j *job[K, V], force bool) bool {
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
func (c *Cache[K, V]) work() {
	q := &c.lazy
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.working = len(q.jobs) > 0; q.working {
			go c.work()
		}
		q.idle.Broadcast()
	}()
	c.drainQueue()
}

func (c *Cache[K, V]) drainQueue() {
	for j := c.lazy.next(); j != nil; j = c.lazy.next() {
		c.runQueued(j)
	}
}

func (c *Cache[K, V]) runQueued(j *job[K, V]) {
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

func (q *freeQueue[K, V]) next() *job[K, V] {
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

func (q *freeQueue[K, V]) addLanding(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.landing += n; q.landing == 0 {
		q.idle.Broadcast()
	}
}

// wait returns when the freeing goroutine has ended, and no load owes a notice.
func (q *freeQueue[K, V]) wait() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.working || q.landing > 0 {
		q.idle.Wait()
	}
}
