// Package sizeof measures the heap that a Go value keeps alive.
//
// A type is compiled once into a plan (plan.go): the offsets at which its values refer to other
// memory. A walk (walk.go) follows the plans and charges each object what the allocator hands out
// for it (alloc.go, maps.go), unless it lies inside another (overlap.go). The simplest values need no walk (shortcut.go).
//
// A walk stays out of services (rules.go) and of memory outside the Go heap (heap.go). It takes the
// locks that it meets (locks.go), and estimates what it may not read (estimate.go). What several
// entries of a cache refer to is found (sharing.go) and charged once (ledger.go).
//
// The top of a value is the value itself and, if that is a pointer, slice, map or interface, the
// one object that it refers to. The top is never a service, and never shared.
package sizeof

import (
	"errors"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// ErrUnmeasurable means that a value cannot be measured.
var ErrUnmeasurable = errors.New("ember: cannot measure the value")

// A Meter measures the entries of one cache. It is safe for concurrent use.
type Meter struct {
	Ledger

	planner                    *planner
	key, value                 *plan
	keyShortcut, valueShortcut shortcut
	copiesValues               bool                    // a value may be a string
	tracker                    atomic.Pointer[tracker] // made for the first object that could be shared

	estimates atomic.Uint64
	reported  sync.Map // the plans that onEstimate has been told of
	// onEstimate is called once for each type that has been estimated, with no lock held.
	onEstimate func(reflect.Type)
}

// A Size is the result of measuring an entry.
type Size struct {
	Bytes   int64   // what only this entry refers to
	Shares  *Shares // what others may refer to as well, for the Ledger; usually nil
	Objects int     // about how many allocations make up Bytes
}

// NewMeter returns a Meter for keys and values of the given types. It neither reads nor charges the
// shared types. It calls onEstimate the first time that it has to estimate a type.
func NewMeter(key, value reflect.Type, shared []reflect.Type, onEstimate func(reflect.Type)) *Meter {
	c := defaultPlanner
	if len(shared) > 0 {
		c = newPlanner(shared)
	}
	if value.Kind() == reflect.Chan { // only a field's is measured
		value = reflect.StructOf([]reflect.StructField{{Name: "Channel", Type: value}})
	}
	m := &Meter{planner: c, key: c.planFor(key), value: c.planFor(value), onEstimate: onEstimate}
	m.copiesValues = m.value.isText() || value.Kind() == reflect.Interface
	m.keyShortcut, m.valueShortcut = newShortcut(m.key), newShortcut(m.value)
	return m
}

// FixedKeys reports whether no key refers to anything.
func (m *Meter) FixedKeys() bool { return m.key.flat() }

// FixedValues reports whether no value refers to anything.
func (m *Meter) FixedValues() bool { return m.value.flat() }

// Fixed reports whether no key or value refers to anything.
func (m *Meter) Fixed() bool { return m.key.flat() && m.value.flat() }

// Estimates returns how many calls of Measure have estimated a part of their entry.
func (m *Meter) Estimates() uint64 { return m.estimates.Load() }

// CopyKey gives the key its own copy of each string in it, since one that was cut from a larger
// string keeps all of that alive. The key must be in an entry that is not yet published.
func (m *Meter) CopyKey(key unsafe.Pointer) { m.planner.copyStrings(m.key, address{key}, true) }

// CopyValue is CopyKey for a value that is a string. It leaves other values alone.
func (m *Meter) CopyValue(value unsafe.Pointer) {
	if m.copiesValues {
		m.planner.copyStrings(m.value, address{value}, false)
	}
}

// Measure returns what *key and *value refer to. Either pointer may be nil, to leave it out. The
// key's hash tells a new write of one key from sharing among several.
//
// A value with a CacheSize() int64 method, at any depth, is asked and not walked: the result
// stands for all that the value refers to. A panic in that method reaches the caller.
func (m *Meter) Measure(key, value unsafe.Pointer, hash uint64) (Size, error) {
	var size Size
	switch c := &m.valueShortcut; {
	case value == nil:
	case c.kind == loneString: // the commonest kinds are spared a call
		size.Bytes = loneText(address{value})
	case c.kind == loneSlice:
		size.Bytes = c.loneArray(address{value})
	case c.kind == pointerToStruct:
		if a := *as[address](address{value}); c.target.flat() && a.inKnownChunk() {
			size.Bytes, size.Objects = roundUp(c.target.alloc), 1
		} else {
			size.Bytes, size.Objects = c.measureStruct(m, a, hash)
		}
	default:
		size.Bytes, size.Objects = c.measure(m, address{value}, hash)
	}
	if key == nil && size.Bytes != gaveUp {
		return size, nil
	}
	return m.measureRest(address{key}, address{value}, hash, size)
}

// PointerBytes is Measure for a value that is a pointer and needs no walk, and otherwise reports false.
// It runs none of the value's methods, and lets *value stay on the caller's stack.
func (m *Meter) PointerBytes(value unsafe.Pointer, hash uint64) (bytes int64, ok bool) {
	if m.valueShortcut.kind != pointerToStruct {
		return 0, false
	}
	bytes, _ = m.valueShortcut.measureStruct(m, *as[address](address{value}), hash)
	return bytes, bytes != gaveUp
}

// measureRest adds the key to what the value's shortcut has found, or else walks both.
func (m *Meter) measureRest(key, value address, hash uint64, size Size) (Size, error) {
	if size.Bytes != gaveUp {
		if keyBytes, _ := m.keyShortcut.measure(m, key, hash); keyBytes != gaveUp {
			size.Bytes += keyBytes
			return size, nil
		}
	}
	w := newWalk(m.planner)
	w.meter, w.origin.hash = m, hash
	return w.measure(run{plan: m.key, start: key}, run{plan: m.value, start: value})
}

// Of returns the bytes that v refers to, as Measure would for a value of v's type in an empty cache.
func Of(v any) (int64, error) {
	if v == nil {
		return 0, nil
	}
	p, data := defaultPlanner.planOf(v), headerOf(v).data
	if !p.boxed {
		word := data
		data = addressOf(&word)
	}
	w := newWalk(defaultPlanner)
	w.listing = true
	size, err := w.measure(run{plan: p, start: data})
	return size.Bytes, err
}

func (m *Meter) countEstimate(plans []*plan) {
	m.estimates.Add(1)
	for _, p := range plans {
		if _, known := m.reported.LoadOrStore(p, nil); !known {
			m.onEstimate(p.typ)
		}
	}
}

// copyStrings replaces the strings that lie in the key or value at a, or in what an interface there
// holds. In a value, that must be a string itself.
func (c *planner) copyStrings(p *plan, a address, isKey bool) {
	for i := range p.steps {
		switch s, field := &p.steps[i], a.plus(p.steps[i].offset); s.kind {
		case stepString:
			if text := as[string](field); !stringData(*text).isConstant() {
				*text = strings.Clone(*text)
			}
		case stepAny, stepInterface:
			c.copyHeldStrings(field, s.kind, isKey)
		case stepArray:
			for j := range s.count {
				c.copyStrings(s.target, field.plus(j*s.target.size), isKey)
			}
		}
	}
}

// copyHeldStrings gives the interface at a a new box, since others may refer to the old one.
func (c *planner) copyHeldStrings(a address, kind stepKind, isKey bool) {
	v := a.dynamic(kind)
	if v == nil || headerOf(v).data.isConstant() {
		return
	}
	switch p := c.planOf(v); {
	case p.isText():
		if text := *as[string](headerOf(v).data); !stringData(text).isConstant() {
			box := strings.Clone(text)
			a.setBox(addressOf(&box))
		}
	case isKey && p.boxed && !p.flat():
		box := copyOf(reflect.ValueOf(v))
		c.copyStrings(p, box, isKey)
		a.setBox(box)
	}
}
