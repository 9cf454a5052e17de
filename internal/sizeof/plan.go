package sizeof

// A plan lists the steps of a type: the places in a value that refer to memory that counts.
// Nested structs are flattened, so numbers cost a walk nothing. A plan without steps is flat.
// Plans are built under their planner's mutex, and apart from an average they are immutable once
// planFor has returned them.

import (
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

type stepKind uint8

const (
	stepString stepKind = iota
	stepSlice
	stepPointer
	stepMap
	stepChannel // only in a field: a map of channels may be a hub's, and must not be iterated
	stepAny
	stepInterface // one with methods
	stepAtomicValue
	stepArray
	stepLogValue // a slog.Value, whose pointer stands for a string or a slice
	stepSyncMap  // a sync.Map, whose nodes are larger than their pointers say
	stepReflectValue
	stepMethod // ask CacheSize
)

type step struct {
	kind   stepKind
	site   site
	offset uintptr
	target *plan   // of the element; for stepSlice, stepMap and stepMethod, of the field itself
	count  uintptr // an array's length
}

type plan struct {
	steps   []step
	locks   []lock   // that guard the steps; see locks.go
	markers []marker // that can make it a service; see rules.go

	size        uintptr
	alloc       int64 // what one takes among a value's objects
	id          uint32
	hasPointers bool
	boxed       bool
	isReference bool    // a string, pointer, slice, map or interface
	typeWord    uintptr // the type as an interface's header names it
	typ         reflect.Type
	elem        *plan    // for a slice
	mapping     *mapPlan // for a map

	isConnection bool         // or a pointer to one
	asksByValue  bool         // its CacheSize method has a value receiver
	average      atomic.Int64 // of the bytes found under its locks
}

func (p *plan) flat() bool { return len(p.steps) == 0 }

// isText reports whether a value of p is one string and nothing else.
func (p *plan) isText() bool {
	return p.isReference && len(p.steps) == 1 && p.steps[0].kind == stepString
}

// isAsked reports whether all that a value of p refers to is stated by one CacheSize method.
func (p *plan) isAsked() bool { return len(p.steps) == 1 && p.steps[0].kind == stepMethod }

// A planner makes plans. A cache that declares shared types has its own.
type planner struct {
	shared   []reflect.Type
	finished sync.Map // reflect.Type to *plan
	// recent is a direct-mapped cache in front of finished, for the types found in interfaces.
	recent [256]atomic.Pointer[plan]

	mu    sync.Mutex             // guards what follows, and each plan until it is finished
	plans map[reflect.Type]*plan // unfinished ones too, which is what ends a recursive type
	sites site
}

var defaultPlanner = newPlanner(nil)

func newPlanner(shared []reflect.Type) *planner {
	return &planner{shared: shared, plans: map[reflect.Type]*plan{}}
}

func (c *planner) planFor(t reflect.Type) *plan {
	if p, ok := c.finished.Load(t); ok {
		return p.(*plan)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.plan(t)
	c.finished.Store(t, p)
	return p
}

// planOf returns the plan of v's dynamic type.
func (c *planner) planOf(v any) *plan {
	word := headerOf(v).typ
	slot := &c.recent[spread(word)>>56]
	p := slot.Load()
	if p == nil || p.typeWord != word {
		p = c.planFor(reflect.TypeOf(v))
		slot.Store(p)
	}
	return p
}

// firstPlanID leaves room for the plans that only tell marks apart.
const firstPlanID = 5

func (c *planner) plan(t reflect.Type) *plan {
	if p, ok := c.plans[t]; ok {
		return p
	}
	p := &plan{
		typ: t, size: t.Size(), hasPointers: HasPointers(t), id: firstPlanID + uint32(len(c.plans)),
		boxed: isBoxed(t), typeWord: descriptorOf(t).number(), isConnection: isConnection(t),
		isReference: t.Kind() != reflect.Struct && t.Kind() != reflect.Array,
		asksByValue: t.Implements(reflect.TypeFor[cacheSizer]()),
	}
	p.alloc = packed(p.size, p.hasPointers)
	c.plans[t] = p
	switch t.Kind() {
	case reflect.Slice:
		p.elem = c.plan(t.Elem())
	case reflect.Map:
		p.mapping = newMapPlan(t, c.plan(t.Key()), c.plan(t.Elem()))
	}
	p.steps, p.locks = c.steps(t), c.locks(t)
	p.markers = c.markers(t, len(p.locks) > 0)
	if is[time.Timer](t) || is[time.Ticker](t) { // no goroutine owns one, and the runtime's part follows the fields
		p.markers, p.alloc = nil, Alloc(timerBytes, true)
	}
	if len(p.locks) == 0 && !p.flat() {
		p.locks = c.standIns(t)
	}
	for i := range p.steps {
		c.sites++
		p.steps[i].site = c.sites
	}
	return p
}

// maxObjectSize is the size from which a type is taken for a view of memory of any length, as in
// (*[1 << 30]byte)(p). A pointer to one says nothing of what is there.
const maxObjectSize = 1 << 28

// is reports whether t is the struct T, or a type defined as one.
func is[T any](t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[T]())
}

// steps returns the steps of t. It reads no plan, since those it meets may be unfinished.
func (c *planner) steps(t reflect.Type) []step {
	if steps, opaque := c.opaqueSteps(t); opaque {
		return steps
	}
	switch t.Kind() {
	case reflect.String:
		return []step{{kind: stepString}}
	case reflect.Slice:
		return []step{{kind: stepSlice, target: c.plan(t)}}
	case reflect.Map:
		return []step{{kind: stepMap, target: c.plan(t)}}
	case reflect.Pointer:
		if !c.isShared(t.Elem()) && t.Elem().Size() < maxObjectSize {
			return []step{{kind: stepPointer, target: c.plan(t.Elem())}}
		}
	case reflect.Array:
		if t.Len() > 0 && len(c.steps(t.Elem())) > 0 {
			return []step{{kind: stepArray, target: c.plan(t.Elem()), count: uintptr(t.Len())}}
		}
	case reflect.Interface:
		return []step{{kind: interfaceKind(t)}}
	case reflect.Struct:
		return flatten(t, c.fieldSteps, func(s *step) *uintptr { return &s.offset })
	}
	return nil
}

func (c *planner) fieldSteps(f reflect.StructField) []step {
	if f.Type.Kind() == reflect.Chan && !c.isOpaque(f.Type) {
		return []step{{kind: stepChannel, target: c.plan(f.Type.Elem())}}
	}
	return c.steps(f.Type)
}

// opaqueSteps returns the steps of a type whose fields are not to be looked at.
func (c *planner) opaqueSteps(t reflect.Type) (steps []step, opaque bool) {
	switch name := qualifiedName(t); {
	case c.isShared(t), name == "unique.Handle":
		return nil, true
	case statesSize(t):
		return []step{{kind: stepMethod, target: c.plan(t)}}, true
	case is[atomic.Value](t):
		return []step{{kind: stepAtomicValue}}, true
	case is[slog.Value](t):
		return []step{{kind: stepLogValue}}, true
	case is[reflect.Value](t):
		return []step{{kind: stepReflectValue}}, true
	case is[sync.Map](t):
		return []step{{kind: stepSyncMap}}, true
	case name == "sync/atomic.Pointer":
		load, _ := reflect.PointerTo(t).MethodByName("Load")
		return c.steps(load.Type.Out(0)), true
	}
	return nil, false
}

func (c *planner) isOpaque(t reflect.Type) bool {
	_, opaque := c.opaqueSteps(t)
	return opaque
}

func interfaceKind(t reflect.Type) stepKind {
	if t.NumMethod() == 0 {
		return stepAny
	}
	return stepInterface
}

// flatten joins the parts of the fields of the struct t, with their offsets counted from its start.
func flatten[P any](t reflect.Type, partsOf func(reflect.StructField) []P, offsetIn func(*P) *uintptr) (parts []P) {
	for i := range t.NumField() {
		f := t.Field(i)
		for _, part := range partsOf(f) {
			*offsetIn(&part) += f.Offset
			parts = append(parts, part)
		}
	}
	return parts
}

// anyField reports whether t is a struct with a field that matches.
func anyField(t reflect.Type, matches func(reflect.StructField) bool) bool {
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if matches(t.Field(i)) {
			return true
		}
	}
	return false
}
