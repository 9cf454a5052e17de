package sizeof

// A plan lists the steps of a type: the places in a value that refer to memory that counts.
// Nested structs are flattened, so numbers and time.Time cost a walk nothing. A plan without steps
// is flat. Plans are built under one mutex and are immutable once planFor has returned them.

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
)

type stepKind uint8

const (
	stepString stepKind = iota
	stepSlice
	stepPointer
	stepArray
	stepMap
	stepAny
	stepInterface // one with methods
	stepAtomicValue
	stepMethod  // ask CacheSize
	stepGuarded // refuse
)

type step struct {
	kind   stepKind
	offset uintptr
	target *plan   // of the element; for stepSlice, stepMap and stepMethod, of the field itself
	count  uintptr // an array's length
	path   string  // the field, as in ".User.Name"
	reason string  // for stepGuarded
}

type plan struct {
	steps       []step
	size        uintptr
	hasPointers bool
	boxed       bool
	typeWord    uintptr // the type as an interface's header names it
	typ         reflect.Type
	elem        *plan    // for a slice
	mapping     *mapPlan // for a map
}

func (p *plan) flat() bool { return len(p.steps) == 0 }

var (
	finished sync.Map // reflect.Type to *plan
	compiler = planner{plans: map[reflect.Type]*plan{}}
)

type planner struct {
	mu    sync.Mutex             // guards plans, and each plan until it is finished
	plans map[reflect.Type]*plan // unfinished ones too, which is what ends a recursive type
}

func planFor(t reflect.Type) *plan {
	if p, ok := finished.Load(t); ok {
		return p.(*plan)
	}
	compiler.mu.Lock()
	defer compiler.mu.Unlock()
	p := compiler.plan(t)
	finished.Store(t, p)
	return p
}

// recentPlans is a direct-mapped cache in front of planFor, for the types found in interfaces.
var recentPlans [509]atomic.Pointer[plan]

// planOf returns the plan of v's dynamic type.
func planOf(v any) *plan {
	word := headerOf(v).typ
	slot := &recentPlans[word%uintptr(len(recentPlans))]
	p := slot.Load()
	if p == nil || p.typeWord != word {
		p = planFor(reflect.TypeOf(v))
		slot.Store(p)
	}
	return p
}

func (c *planner) plan(t reflect.Type) *plan {
	if p, ok := c.plans[t]; ok {
		return p
	}
	p := &plan{
		typ: t, size: t.Size(), hasPointers: HasPointers(t),
		boxed: isBoxed(t), typeWord: headerOf(reflect.Zero(t).Interface()).typ,
	}
	c.plans[t] = p
	switch t.Kind() {
	case reflect.Slice:
		p.elem = c.plan(t.Elem())
	case reflect.Map:
		p.mapping = newMapPlan(c.plan(t.Key()), c.plan(t.Elem()))
	}
	p.steps = c.steps(t)
	return p
}

// steps returns the steps of t. It reads no plan, since those it meets may be unfinished.
func (c *planner) steps(t reflect.Type) []step {
	switch {
	case isShared(t):
		return nil
	case statesSize(t):
		return []step{{kind: stepMethod, target: c.plan(t)}}
	}
	switch t.Kind() {
	case reflect.String:
		return []step{{kind: stepString}}
	case reflect.Slice:
		return []step{{kind: stepSlice, target: c.plan(t)}}
	case reflect.Map:
		return []step{{kind: stepMap, target: c.plan(t)}}
	case reflect.Pointer:
		if !isShared(t.Elem()) {
			return []step{{kind: stepPointer, target: c.plan(t.Elem())}}
		}
	case reflect.Array:
		if t.Len() > 0 && len(c.steps(t.Elem())) > 0 {
			return []step{{kind: stepArray, target: c.plan(t.Elem()), count: uintptr(t.Len())}}
		}
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return []step{{kind: stepAny}}
		}
		return []step{{kind: stepInterface}}
	case reflect.Struct:
		return c.structSteps(t)
	}
	return nil
}

func (c *planner) structSteps(t reflect.Type) (steps []step) {
	switch qualifiedName(t) {
	case "sync/atomic.Value":
		return []step{{kind: stepAtomicValue}}
	case "sync/atomic.Pointer":
		load, _ := reflect.PointerTo(t).MethodByName("Load")
		return c.steps(load.Type.Out(0))
	case "unique.Handle":
		return nil // interned, so shared
	}
	lock, guarded := lockIn(t)
	for i := range t.NumField() {
		f := t.Field(i)
		if isLock(f.Type) {
			continue
		}
		for _, s := range c.steps(f.Type) {
			s.offset += f.Offset
			s.path = "." + f.Name + s.path
			if guarded {
				reason := fmt.Sprintf("sits beside the lock %s in %v and may change while it is read", lock, t)
				return []step{{kind: stepGuarded, path: s.path, reason: reason}}
			}
			steps = append(steps, s)
		}
	}
	return steps
}
