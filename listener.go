package ember

// Reports to the listener. Whoever removes a value collects a notice under the lock, and delivers it afterwards.

import (
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/stackmark"
)

// A Cause says why a value left the cache.
type Cause uint8

const (
	unreported Cause = iota // no notice is owed, as for Take or for a value that stays
	// Deleted means that a call removed the key: Delete, DeleteTag, a deadline set in the past and so on.
	Deleted
	// Replaced means that a write stored another value under the key.
	Replaced
	// Expired means that the entry's TTL or idle timeout ran out.
	Expired
	// Evicted means that the policy removed the entry to make room, or that a write of its key was too large or unmeasurable.
	Evicted
	// Cleared means that Clear or ClearAsync removed the entry.
	Cleared
	// Closed means that the cache was closed.
	Closed
	// Rejected means that a loader or a snapshot gave the value, but it was never stored.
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
	entry *entry.Entry
	cause Cause
	lazy  bool
}

func (o *operation) noticeOf(e *entry.Entry, cause Cause) notice {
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
	return notice{e, cause, lazy && e.Is(entry.Heavy)}
}

func (o *operation) notify(e *entry.Entry, cause Cause) {
	if n := o.noticeOf(e, cause); o.first.entry == nil {
		o.first = n
	} else {
		o.more = append(o.more, n)
	}
}

// deliver reports o's notices, of which there is at least one.
func (c *core) deliver(o *operation) {
	if o.more == nil {
		first := o.first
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

// rejection returns the notice for the value in a holder, which was made for the cache and never stored.
// size is what a write has learned of the value, if anything; the queue counts it.
func (c *core) rejection(holder *entry.Entry, size entrySize) notice {
	e, o := c.typed.copyEntry(entry.HasSize, holder), c.begin()
	var flags entry.Flags
	if size.flags&entry.Heavy != 0 || !size.judged && c.heavy(e, 0) {
		flags = entry.Heavy
	}
	e.InitSize(c.layout.OwnCost(e)+size.bytes, flags)
	return o.noticeOf(e, Rejected)
}

// dispatch reports n now, or queues it.
func (c *core) dispatch(n notice) {
	if n.lazy {
		n.lazy = false
		c.runLazily(&job{notices: []notice{n}, objects: 1, bytes: c.layout.Cost(n.entry)})
		return
	}
	// The call that happened to evict a value is not at fault for a panic in the listener.
	defer func() {
		if problem := recover(); problem != nil {
			c.config.Load().log().Error("ember: the listener panicked", "panic", problem, "stack", string(debug.Stack()))
		}
	}()
	if n.entry.Is(entry.Stored) {
		n.entry = c.takeOut(n.entry)
		if n.entry == nil {
			return
		}
	}
	stackmark.Call(c.mark, func() { c.typed.callListener(n.entry, n.cause) })
}

// A closeWait is a call of Close that is made from listeners, and waits for another cache's listener.
type closeWait struct {
	inside []stackmark.Mark
	cache  stackmark.Mark
}

var closeWaits struct {
	sync.Mutex
	all []*closeWait
}

// awaitBackground waits for the listener's calls in the background, unless they are waiting for the caller:
// because it is one of them, or because one of them is closing a cache whose listener it is.
func (c *core) awaitBackground() {
	if w := (&closeWait{stackmark.Marks(), c.mark}); len(w.inside) != 0 {
		if !w.begin() {
			return
		}
		defer w.end()
	}
	resume := c.ticker.Pause()
	resume()
	c.lazy.wait()
}

// begin records w, unless it would close a cycle.
func (w *closeWait) begin() bool {
	closeWaits.Lock()
	defer closeWaits.Unlock()
	if w.isAwaitedBy(w.cache) {
		return false
	}
	closeWaits.all = append(closeWaits.all, w)
	return true
}

func (w *closeWait) isAwaitedBy(listener stackmark.Mark) bool {
	return slices.Contains(w.inside, listener) || slices.ContainsFunc(closeWaits.all, func(other *closeWait) bool {
		return slices.Contains(other.inside, listener) && w.isAwaitedBy(other.cache)
	})
}

func (w *closeWait) end() {
	closeWaits.Lock()
	defer closeWaits.Unlock()
	closeWaits.all = slices.DeleteFunc(closeWaits.all, func(other *closeWait) bool { return other == w })
}
