package ember

// Reports to the listener. Whoever removes a value collects a notice under the lock, and delivers it afterwards.

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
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

// A notice is a call that the listener is owed.
type notice struct {
	entry *entry
	cause Cause
	lazy  bool
}

func (o *operation) noticeOf(e *entry, cause Cause) notice {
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
	return notice{e, cause, lazy && e.has(flagHeavy)}
}

func (o *operation) notify(e *entry, cause Cause) {
	if n := o.noticeOf(e, cause); o.first.entry == nil {
		o.first = n
	} else {
		o.more = append(o.more, n)
	}
}

// deliver reports o's notices, of which there is at least one.
func (c *core) deliver(o *operation) {
	if first := o.first; o.more == nil {
		o.first.entry = nil
		c.dispatch(first)
		return
	}
	c.runInline(&job{notices: o.takeNotices(nil)})
}

// takeNotices moves o's notices to the end of list.
func (o *operation) takeNotices(list []notice) []notice {
	if o.first.entry != nil {
		list = append(append(list, o.first), o.more...)
		o.first.entry, o.more = nil, nil
	}
	return list
}

// dispatch reports n now, or queues it.
func (c *core) dispatch(n notice) {
	if n.lazy {
		n.lazy = false
		c.runLazily(&job{notices: []notice{n}, objects: 1, bytes: c.cost(n.entry)})
		return
	}
	callListener(c.config.Load(), func() { c.listener(n.entry, n.cause) })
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
