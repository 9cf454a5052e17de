// Package pressure is the guard: it keeps a process within GOMEMLIMIT by limiting its caches.
//
// After each collection it reads the runtime's figures, and a controller (controller.go) gives the members a ceiling.
// There are two groups of members, each with a controller. Guarded members are left alone until the process is about
// to pass its limit. Automatic ones have no size of their own, and get what keeps the process at two thirds of it.
//
// The package has no goroutine and no timer. While there are members, a cleanup on an object made for the purpose
// tells of each collection. Cleanups can run late in a busy process, so writers call Poll as well.
//
// One mutex guards everything. Members' methods are called under it, except for what SetCeiling returns.
package pressure

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/offheap"
)

// A Member is a cache, or several that share a budget. Its methods must not block or call this package.
type Member interface {
	// Usage returns false when the member has ended, and is then not called again.
	Usage() (Usage, bool)
	// SetCeiling is called after every reading. It may return a function to call once no lock is held.
	SetCeiling(ceiling int64, why Reading) (report func())
}

const (
	guardedHigh, guardedTarget = 0.88, 0.80
	autoHigh, autoTarget       = 0.78, 2.0 / 3

	pauseStep, maxPause = 2 * time.Millisecond, 10 * time.Millisecond
)

type group struct {
	controller controller
	members    []Member
}

func newGuarded() group {
	return group{controller: controller{high: guardedHigh, target: guardedTarget, ceiling: Unlimited}}
}

func newAutomatic() group {
	return group{controller: controller{high: autoHigh, target: autoTarget, ceiling: Unlimited, follows: true}}
}

var process struct {
	mu                 sync.Mutex
	guarded, automatic group
	meter              *meter // nil while there are no members
	polls              uint
	overshot           atomic.Bool // as of the last poll; it may be read without the lock
}

// Join adds a guarded member.
func Join(m Member) { join(&process.guarded, m) }

// JoinAutomatic adds an automatic member.
func JoinAutomatic(m Member) { join(&process.automatic, m) }

func join(g *group, m Member) {
	process.mu.Lock()
	defer process.mu.Unlock()
	if process.meter == nil {
		process.guarded, process.automatic, process.meter = newGuarded(), newAutomatic(), newMeter()
		process.meter.read()
		awaitCollection(process.meter)
	}
	g.members = append(g.members, m)
}

// AutomaticSize returns the size with which an automatic member starts.
func AutomaticSize() int64 {
	r := newMeter().read().withMapped(offheap.Resident())
	return max(int64(float64(r.Limit)*autoTarget)-r.Live, r.Limit/reserveDivisor, lowestCeiling)
}

// awaitCollection looks after the next collection, and again after each, for as long as m is in use.
func awaitCollection(m *meter) {
	runtime.AddCleanup(new(*byte), func(m *meter) { // the pointer keeps the object out of a block that others share
		process.mu.Lock()
		if process.meter != m {
			process.mu.Unlock()
			return
		}
		awaitCollection(m)
		lookAndUnlock()
	}, m)
}

// Poll acts on a collection that the guard has not yet heard of.
//
// It takes a collection to see pressure, and two more to free what is then evicted. A process that has just passed
// its limit may not last that long at full speed, so Poll then also pauses the writer, for at most maxPause.
func Poll() {
	for paused := time.Duration(0); ; paused += pauseStep {
		if process.mu.TryLock() {
			process.overshot.Store(overshot())
			lookAndUnlock()
		}
		if !process.overshot.Load() || paused >= maxPause || InBubble() {
			return
		}
		time.Sleep(pauseStep)
	}
}

// overshot reports whether the process is above its limit and the guard has yet to do what it can. The lock is held.
func overshot() bool {
	const pollsPerSample = 4 // a sample takes a few microseconds
	m := process.meter
	process.polls++
	switch {
	case m == nil:
		return false
	case process.automatic.controller.cut != nil || process.guarded.controller.cut != nil:
		return m.above(1)
	case float64(max(m.last.pinned, m.last.live+m.last.overhead)) > guardedHigh*float64(m.last.limit):
		return false // the pressure is known, and cuts have not helped
	}
	return (process.overshot.Load() || process.polls%pollsPerSample == 0) && m.above(1.02) // the runtime's own pacing errs a little
}

func lookAndUnlock() {
	for _, report := range look() {
		report()
	}
}

func look() (reports []func()) {
	defer process.mu.Unlock()
	if process.meter == nil || !process.meter.collected() || InBubble() {
		return nil
	}
	r := process.meter.read()
	reports = append(process.automatic.step(r.withMapped(offheap.Resident())), process.guarded.step(r)...)
	if len(process.automatic.members)+len(process.guarded.members) == 0 {
		process.meter = nil
	}
	return reports
}

func (g *group) step(r Reading) (reports []func()) {
	var all usages
	g.members = slices.DeleteFunc(g.members, func(m Member) bool {
		u, ok := m.Usage()
		if ok {
			all = append(all, u)
		}
		return !ok
	})
	if len(all) == 0 {
		c := &g.controller
		*c = controller{high: c.high, target: c.target, follows: c.follows, ceiling: Unlimited}
		return nil
	}
	ceiling := g.controller.step(r, all)
	for _, m := range g.members {
		if report := m.SetCeiling(ceiling, r); report != nil {
			reports = append(reports, report)
		}
	}
	return reports
}

// InBubble reports whether the caller runs in a testing/synctest bubble, where times have no monotonic reading.
// A bubble's timers must not be touched from outside it, so its caches must not join.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the reading
}
