package sizeof

// A lock guards the whole struct that it lies in, at any depth, and a struct that points to it.
// Before a walk reads such a struct it takes all of these locks, and it keeps them to its end.
//
// A walk never waits for a lock, so it cannot deadlock. It calls only the methods of sync.Mutex and
// sync.RWMutex, whatever wraps them. If a lock is busy, is of another kind, or was copied and so
// guards nothing, the struct is estimated (estimate.go).

import (
	"os"
	"reflect"
	"strings"
	"sync"
)

type lockKind uint8

const (
	lockMutex lockKind = iota
	lockRWMutex
	lockUnknown // a sync.Locker that is not built on those
	lockPointer
	lockInterface
	lockArray
	lockSlice
	lockWhileZero // it cannot be taken, but says whether a goroutine is at work
)

type lock struct {
	kind   lockKind
	offset uintptr
	target *plan   // whose locks are meant, for a pointer, array or slice
	count  uintptr // an array's length, or the words that must be zero
}

const (
	// lockAttempts outlasts a short critical section on another processor.
	lockAttempts = 64
	// maxLockHops ends a cycle of pointers to locks.
	maxLockHops = 4
)

// locks returns the locks that guard a value of type t.
func (c *planner) locks(t reflect.Type) []lock {
	switch {
	case is[sync.Mutex](t):
		return []lock{{kind: lockMutex}}
	case is[sync.RWMutex](t):
		return []lock{{kind: lockRWMutex}}
	case t.Kind() != reflect.Struct || c.isOpaque(t):
		return nil
	}
	return flatten(t, func(f reflect.StructField) []lock { return c.fieldLocks(t, f) }, func(l *lock) *uintptr { return &l.offset })
}

func (c *planner) fieldLocks(parent reflect.Type, f reflect.StructField) []lock {
	t := f.Type
	if t.Size() == 0 { // it only tells vet to forbid copies
		return nil
	}
	switch kind := t.Kind(); {
	case kind == reflect.Interface && implements[sync.Locker](t):
		return []lock{{kind: lockInterface}}
	case kind == reflect.Pointer && (isOnlyALock(t.Elem()) || f.Anonymous && promotesLock(t.Elem(), parent)):
		return []lock{{kind: lockPointer, target: c.plan(t.Elem())}}
	case kind == reflect.Array && isOnlyALock(t.Elem()):
		return []lock{{kind: lockArray, target: c.plan(t.Elem()), count: uintptr(t.Len())}}
	case kind == reflect.Slice && isOnlyALock(t.Elem()):
		return []lock{{kind: lockSlice, target: c.plan(t.Elem())}}
	}
	locks := c.locks(t)
	if len(locks) == 0 && isOnlyALock(t) {
		return []lock{{kind: lockUnknown}}
	}
	return locks
}

// standIns returns what acts as a lock in a type that has none. While a sync.WaitGroup counts a goroutine,
// that may be writing a result beside it, and so may those that serve a process.
func (c *planner) standIns(t reflect.Type) []lock {
	switch {
	case is[sync.WaitGroup](t), t == reflect.TypeFor[*os.Process]():
		return []lock{{kind: lockWhileZero, count: t.Size() / wordSize}}
	case t.Kind() != reflect.Struct || c.isOpaque(t):
		return nil
	case c.isLockFree(t):
		return []lock{{kind: lockUnknown}}
	}
	return flatten(t, func(f reflect.StructField) []lock { return c.standIns(f.Type) }, func(l *lock) *uintptr { return &l.offset })
}

// isLockFree reports whether the struct t, which has no lock, looks like a queue that processors share by atomic
// operations: it is padded against false sharing, and has plain references that do not lead to shards with locks.
func (c *planner) isLockFree(t reflect.Type) bool {
	const leastPadding = 48
	return anyField(t, func(f reflect.StructField) bool {
		return (f.Name == "_" || strings.HasPrefix(strings.TrimPrefix(f.Name, "_"), "pad")) && f.Type.Size() >= leastPadding && !HasPointers(f.Type)
	}) && anyField(t, func(f reflect.StructField) bool {
		if kind := f.Type.Kind(); kind != reflect.Slice && kind != reflect.Array {
			return kind == reflect.Pointer
		}
		elem := f.Type.Elem()
		if elem.Kind() == reflect.Pointer {
			return len(c.locks(elem.Elem())) == 0
		}
		return HasPointers(elem) && len(c.locks(elem)) == 0
	})
}

// isZero peeks at that many words.
func isZero(a address, words uintptr) bool {
	for i := range words {
		if a.plus(i*wordSize).peekWord() != 0 {
			return false
		}
	}
	return true
}

// isOnlyALock reports whether t is a lock with no data of its own to guard, though perhaps with padding or counters.
func isOnlyALock(t reflect.Type) bool {
	switch {
	case t.Size() == 0 || t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface:
		return false
	case is[sync.Mutex](t) || is[sync.RWMutex](t) || is[sync.Once](t) || is[sync.Cond](t):
		return true
	case implements[sync.Locker](t):
		// With methods of its own it is a lock, whatever it keeps. With promoted ones it may be data that embeds a lock.
		return !embeds[sync.Locker](t) || !anyField(t, func(f reflect.StructField) bool {
			return HasPointers(f.Type) && !implements[sync.Locker](f.Type)
		})
	}
	return anyField(t, func(f reflect.StructField) bool { return isOnlyALock(f.Type) }) &&
		!anyField(t, func(f reflect.StructField) bool {
			return !isOnlyALock(f.Type) && f.Name != "_" && (f.Type.Kind() != reflect.Array || HasPointers(f.Type))
		})
}

// promotesLock reports whether parent, which embeds a *t, can use a lock of t as its own.
// Another package's private lock, as in an embedded *rate.Limiter, cannot guard parent's fields.
func promotesLock(t, parent reflect.Type) bool {
	return anyField(t, func(f reflect.StructField) bool {
		visible := f.IsExported() || parent.Name() == "" || f.PkgPath == parent.PkgPath()
		return visible && (isOnlyALock(f.Type) || f.Type.Kind() == reflect.Pointer && isOnlyALock(f.Type.Elem()))
	})
}

// lockAll reports whether the walk now holds every lock of the value at a.
func (w *walk) lockAll(p *plan, a address, copied bool, hops int) bool {
	for _, l := range p.locks {
		var taken bool
		switch field := a.plus(l.offset); l.kind {
		case lockMutex, lockRWMutex:
			taken = !copied && w.acquire(heldLock{field, l.kind})
		case lockArray:
			taken = w.lockEach(run{l.target, field, l.count, copied}, hops)
		case lockSlice:
			slice := as[sliceHeader](field)
			taken = w.lockEach(run{l.target, slice.data, slice.len, false}, hops)
		case lockPointer:
			taken = w.lockEach(run{l.target, field.peekPointer(), 1, false}, hops)
		case lockWhileZero:
			taken = hops == 0 && isZero(field, l.count)
		case lockInterface:
			taken = w.lockDynamic(field.dynamic(stepInterface), hops)
		}
		if !taken {
			return false
		}
	}
	return true
}

func (w *walk) lockEach(r run, hops int) bool {
	if r.start.isNil() || r.plan.size == 0 {
		return true
	}
	for i := range r.count {
		if hops == maxLockHops || len(r.plan.locks) == 0 || !w.lockAll(r.plan, r.start.plus(i*r.plan.size), r.copied, hops+1) {
			return false
		}
	}
	return true
}

func (w *walk) lockDynamic(v any, hops int) bool {
	if v == nil {
		return true
	}
	p, data := w.planner.planOf(v), headerOf(v).data
	switch {
	case p.typ.Kind() == reflect.Pointer:
		return w.lockEach(run{w.planner.planFor(p.typ.Elem()), data, 1, false}, hops)
	case p.boxed:
		return w.lockEach(run{p, data, 1, true}, hops)
	}
	word := data
	return w.lockEach(run{p, addressOf(&word), 1, true}, hops)
}

type heldLock struct {
	at   address
	kind lockKind
}

// anyLock marks the locks that a walk holds among the visited.
var anyLock = &plan{id: 2}

func (w *walk) acquire(l heldLock) bool {
	mark := w.visited.find(l.at.number(), anyLock)
	for i := 0; i < lockAttempts && mark.extent == 0; i++ {
		if l.kind == lockMutex && as[sync.Mutex](l.at).TryLock() || l.kind == lockRWMutex && as[sync.RWMutex](l.at).TryRLock() {
			mark.extent = 1
			w.held = append(w.held, l)
		}
	}
	return mark.extent != 0
}

func (w *walk) unlockAll() {
	for _, l := range w.held {
		if l.kind == lockMutex {
			as[sync.Mutex](l.at).Unlock()
		} else {
			as[sync.RWMutex](l.at).RUnlock()
		}
	}
	w.held = emptied(w.held)
}

// guarded scans a value that has locks, or else estimates it.
func (w *walk) guarded(p *plan, a address, depth int, copied bool) {
	if !w.lockAll(p, a, copied, 0) {
		w.estimate(p, a)
		return
	}
	before := w.bytes
	w.steps(p, a, depth, copied)
	p.learn(w.bytes - before)
}
