package codec

import (
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"time"
)

// A role is a type, and whether its values must come back equal under ==.
type role struct {
	typ reflect.Type
	key bool
}

// A plan encodes and decodes one role. Both functions take an addressable value; decode's is zero.
type plan struct {
	role
	encode func(*encoder, reflect.Value)
	decode func(*decoder, reflect.Value)
	least  int    // the fewest bytes in an encoding; 0 only for a type of no size
	form   string // with parts, what the fingerprint covers
	parts  []part
}

// A part is a field, or the key or element of a container.
type part struct {
	name string
	*plan
}

type compiler struct {
	plans map[role]*plan
	named *namedTypes // nil for the default codec
	err   error       // the first refusal
}

func compile(r role, named *namedTypes) (*plan, error) {
	c := compiler{plans: map[role]*plan{}, named: named}
	p := c.plan(r, r.typ.String())
	measured := map[*plan]bool{}
	for _, each := range c.plans {
		each.measure(measured)
	}
	return p, c.err
}

// measure sums least for structs and arrays. It waits for the whole graph, since in a recursive
// type a struct can be complete before a struct that it contains.
func (p *plan) measure(measured map[*plan]bool) int {
	if p.least == 0 && !measured[p] {
		measured[p] = true
		for _, part := range p.parts {
			p.least += part.measure(measured)
		}
		if p.typ.Kind() == reflect.Array {
			p.least *= p.typ.Len()
		}
	}
	return p.least
}

// plan returns the plan of r, which is incomplete for now if r contains itself. Path names r in errors.
func (c *compiler) plan(r role, path string) *plan {
	p := c.plans[r]
	if p == nil {
		p = &plan{role: r}
		c.plans[r] = p
		if err := c.fill(p, path); err != nil && c.err == nil {
			if path != r.typ.String() {
				path = fmt.Sprintf("%s (%v)", path, r.typ)
			}
			c.err = refusal(path, err)
		}
	}
	return p
}

func (c *compiler) fill(p *plan, path string) error {
	t := p.typ
	if t.Size() == 0 {
		p.form, p.encode, p.decode = "empty", func(*encoder, reflect.Value) {}, func(*decoder, reflect.Value) {}
		return nil
	}
	if t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()) {
		p.fillTime()
		return nil
	}
	if p.fillMarshaler() {
		return nil
	}
	if err := objection(p.role); err != nil {
		return err
	}
	p.form = t.Kind().String()
	switch t.Kind() {
	case reflect.Struct:
		for i := range t.NumField() {
			f := t.Field(i)
			p.parts = append(p.parts, part{f.Name, c.plan(role{f.Type, p.key}, path+"."+f.Name)})
		}
		p.fillStruct()
	case reflect.Array:
		p.fillArray(c.plan(role{t.Elem(), p.key}, path+"[]"))
	case reflect.Pointer:
		p.fillPointer(c.plan(role{typ: t.Elem()}, path))
	case reflect.Slice:
		p.fillSlice(c.plan(role{typ: t.Elem()}, path+"[]"))
	case reflect.Map:
		p.fillMap(c.plan(role{t.Key(), true}, path+"[key]"), c.plan(role{typ: t.Elem()}, path+"[]"))
	case reflect.Interface:
		return c.fillInterface(p, path)
	default:
		p.fillScalar()
	}
	return nil
}

// objection returns why copying r part by part would not give the same value, or nil.
func objection(r role) error {
	t := r.typ
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Uintptr:
		return fmt.Errorf("a %v means nothing outside this process", t.Kind())
	case reflect.Pointer:
		if r.key {
			return errors.New("a pointer in a key would come back as a different key")
		}
	case reflect.Struct:
		if hasProtobufState(t) {
			return errors.New("a protobuf message needs the codec of the module contrib/emberproto")
		}
	}
	switch {
	case t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic":
		return errors.New("what goroutines change concurrently cannot be copied safely")
	case t.PkgPath() == "unique" || t.PkgPath() == "weak":
		return errors.New("a handle means nothing outside this process")
	case t == reflect.TypeFor[time.Location]():
		return errors.New("a location is loaded, not copied, so store its name")
	case t == reflect.TypeFor[big.Word]():
		return errors.New("its meaning depends on the platform's word size")
	}
	return nil
}

// hasProtobufState reports whether the struct t is a message in which the protobuf runtime keeps
// state of its own, and changes it even for readers. A ProtoMessage method alone says little:
// plain structs such as Kubernetes's have one too.
func hasProtobufState(t reflect.Type) bool {
	_, reflects := reflect.PointerTo(t).MethodByName("ProtoReflect")
	_, cachesSize := t.FieldByName("XXX_sizecache") // from the generators that came before ProtoReflect
	return (reflects || cachesSize) && ownsMethods[interface{ ProtoMessage() }](t)
}

// ownsMethods reports whether *t implements the interface I and cannot have got that from an
// embedded field. A promoted method knows nothing of the other fields.
func ownsMethods[I any](t reflect.Type) bool {
	methods := reflect.TypeFor[I]()
	if !reflect.PointerTo(t).Implements(methods) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for i := range t.NumField() {
			f := t.Field(i)
			if f.Anonymous && (f.Type.Implements(methods) || reflect.PointerTo(f.Type).Implements(methods)) {
				return false
			}
		}
	}
	return true
}
