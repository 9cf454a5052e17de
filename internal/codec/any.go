package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"
)

// dynamicTypes are what an interface may hold: decoded JSON, SQL driver values and their near kin.
// A type's index plus one is its tag in the encoding, so the list may only grow at its end.
var dynamicTypes = [...]any{
	false, "", float64(0), []any(nil), map[string]any(nil), json.Number(""),
	int(0), int8(0), int16(0), int32(0), int64(0),
	uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0),
	[]byte(nil), time.Time{}, time.Duration(0),
	[]string(nil), []int(nil), []int64(nil), []float64(nil), map[string]string(nil), []map[string]any(nil),
}

func (c *compiler) fillInterface(p *plan, path string) error {
	p.least = 1
	fitting := c.named.fitting(p.role)
	if p.typ.NumMethod() > 0 && fitting == nil {
		return errors.New("an interface with methods can hold only the types that are given to InterfaceCodec, and none in a key")
	}
	var named *namedTypes // nil if this interface holds none
	for _, each := range fitting {
		each.plan, named = c.plan(role{typ: each.typ}, each.typ.String()), c.named
	}
	var plans [256]*plan
	tags := map[reflect.Type]byte{}
	for i, example := range dynamicTypes {
		if t := reflect.TypeOf(example); t.Implements(p.typ) && (t.Comparable() || !p.key) {
			plans[i+1], tags[t] = c.plan(role{t, p.key}, path), byte(i+1)
		}
	}
	p.encode = func(e *encoder, v reflect.Value) {
		if v.IsNil() {
			e.flag(false)
		} else if tag, ok := tags[v.Elem().Type()]; ok {
			e.buf = append(e.buf, tag)
			plans[tag].encodeHeld(e, v)
		} else if named == nil || !named.encode(e, v) {
			e.fail(unlistedType(v.Elem().Type(), p.key))
		}
	}
	p.decode = func(d *decoder, v reflect.Value) {
		switch tag := d.Byte(); {
		case plans[tag] != nil:
			plans[tag].decodeHeld(d, v)
		case tag == namedTag && named != nil:
			named.decode(d, v)
		case tag != 0:
			d.Fail(fmt.Errorf("%d is not the tag of a type that this interface can hold", tag))
		}
	}
	return nil
}

func unlistedType(t reflect.Type, inKey bool) error {
	if inKey {
		return fmt.Errorf("an interface holds a %v, which is not a basic type, in a key", t)
	}
	return fmt.Errorf("an interface holds a %v, which is not a basic or JSON type and was not given to InterfaceCodec", t)
}

// encodeHeld encodes the value of p's type that the interface v holds.
func (p *plan) encodeHeld(e *encoder, v reflect.Value) {
	held := reflect.New(p.typ).Elem()
	held.Set(v.Elem())
	p.encode(e, held)
}

func (p *plan) decodeHeld(d *decoder, v reflect.Value) {
	held := reflect.New(p.typ).Elem()
	p.decode(d, held)
	v.Set(held)
}
