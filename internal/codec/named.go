package codec

// A named type is one that the caller has allowed in interfaces. Its values are encoded as namedTag,
// the type's identity, and the value. The identity is a hash of the type's name and definition, so
// the order of the types does not matter, more can be added, and data of a changed type is refused.
//
// Interfaces in the keys of maps hold no named types, since those might not come back equal.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
)

// namedTag is the last tag, which leaves dynamicTypes room to grow.
const namedTag = 255

var (
	errUnknownType = errors.New("an interface holds a type that was not given to InterfaceCodec, or whose definition has changed")
	errChangedType = errors.New("the type's definition has changed")
)

// A namedType gets its identity only when the whole graph of plans is complete.
type namedType struct {
	typ      reflect.Type
	plan     *plan // nil if no interface can hold the type
	identity uint64
}

// namedTypes are what one codec's interfaces may hold.
type namedTypes struct {
	list       []*namedType
	byType     map[reflect.Type]*namedType
	byIdentity map[uint64]*namedType
}

// compileWithNamed compiles t so that its interfaces may hold the types of examples.
func compileWithNamed(t reflect.Type, examples []any) (*untyped, error) {
	named := &namedTypes{byType: map[reflect.Type]*namedType{}, byIdentity: map[uint64]*namedType{}}
	for i, example := range examples {
		if example == nil {
			return nil, fmt.Errorf("%w: example %d is nil, which has no type", ErrUnsupported, i+1)
		}
		for _, form := range valueAndPointer(example) {
			named.add(form)
		}
	}
	p, err := compile(role{typ: t}, named)
	if err != nil {
		return nil, err
	}
	for _, example := range examples {
		forms := valueAndPointer(example)
		if named.byType[forms[0]].plan == nil && named.byType[forms[1]].plan == nil {
			return nil, fmt.Errorf("%w: no interface in %v can hold a %T", ErrUnsupported, t, example)
		}
	}
	if err := named.identify(); err != nil {
		return nil, err
	}
	if t.Kind() != reflect.Interface {
		p = withFingerprint(p)
	}
	return &untyped{plan: p}, nil
}

// valueAndPointer returns T and *T for an example of either.
func valueAndPointer(example any) [2]reflect.Type {
	t := reflect.TypeOf(example)
	if t.Kind() == reflect.Pointer {
		return [2]reflect.Type{t.Elem(), t}
	}
	return [2]reflect.Type{t, reflect.PointerTo(t)}
}

func (n *namedTypes) add(t reflect.Type) {
	if n.byType[t] == nil {
		n.byType[t] = &namedType{typ: t}
		n.list = append(n.list, n.byType[t])
	}
}

// fitting returns the named types that the interface r may hold. n may be nil.
func (n *namedTypes) fitting(r role) (fit []*namedType) {
	if n == nil || r.key {
		return nil
	}
	for _, named := range n.list {
		if named.typ.Kind() != reflect.Interface && named.typ.Implements(r.typ) {
			fit = append(fit, named)
		}
	}
	return fit
}

func (n *namedTypes) identify() error {
	for _, named := range n.list {
		if named.plan == nil {
			continue
		}
		named.identity = named.plan.fingerprint(named.typ.String() + " ")
		if n.byIdentity[named.identity] != nil {
			return fmt.Errorf("%w: two types are called %v and have the same definition; wrap one in a type of another name", ErrUnsupported, named.typ)
		}
		n.byIdentity[named.identity] = named
	}
	return nil
}

// encode writes what the interface v holds, and reports false if that is not of a named type.
func (n *namedTypes) encode(e *encoder, v reflect.Value) bool {
	named := n.byType[v.Elem().Type()]
	if named == nil {
		return false
	}
	e.buf = binary.LittleEndian.AppendUint64(append(e.buf, namedTag), named.identity)
	if e.enter() { // a struct can nest through an interface, with no pointer
		named.plan.encodeHeld(e, v)
		e.depth--
	}
	return true
}

// decode reads what follows namedTag into the interface v.
func (n *namedTypes) decode(d *decoder, v reflect.Value) {
	named := n.byIdentity[d.Uint64()]
	if named == nil || !named.typ.Implements(v.Type()) {
		d.Fail(errUnknownType)
	} else if d.enter(1, named.plan.least) {
		named.plan.decodeHeld(d, v)
		d.depth--
	}
}

// withFingerprint returns a plan that puts p's fingerprint before each value. A snapshot's header
// covers a type's definition only under the default codec.
func withFingerprint(p *plan) *plan {
	fingerprint, checked := p.fingerprint(""), *p
	checked.encode = func(e *encoder, v reflect.Value) {
		e.buf = binary.LittleEndian.AppendUint64(e.buf, fingerprint)
		p.encode(e, v)
	}
	checked.decode = func(d *decoder, v reflect.Value) {
		if d.Uint64() != fingerprint {
			d.Fail(errChangedType)
		}
		p.decode(d, v)
	}
	return &checked
}
