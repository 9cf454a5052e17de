package codec

import (
	"encoding/json"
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

func (c *compiler) fillAny(p *plan, path string) {
	p.least = 1
	var plans [256]*plan
	tags := map[reflect.Type]byte{}
	for i, example := range dynamicTypes {
		if t := reflect.TypeOf(example); t.Comparable() || !p.key {
			plans[i+1], tags[t] = c.plan(role{t, p.key}, path), byte(i+1)
		}
	}
	p.encode = func(e *encoder, v reflect.Value) {
		if v.IsNil() {
			e.flag(false)
			return
		}
		t := v.Elem().Type()
		tag, ok := tags[t]
		if !ok {
			e.fail(fmt.Errorf("an interface holds a %v, which is not a basic or JSON type", t))
			return
		}
		e.buf = append(e.buf, tag)
		held := reflect.New(t).Elem()
		held.Set(v.Elem())
		plans[tag].encode(e, held)
	}
	p.decode = func(d *decoder, v reflect.Value) {
		tag := d.Byte()
		if dynamic := plans[tag]; dynamic != nil {
			held := reflect.New(dynamic.typ).Elem()
			dynamic.decode(d, held)
			v.Set(held)
		} else if tag != 0 {
			d.Fail(fmt.Errorf("%d is not the tag of a type that this interface can hold", tag))
		}
	}
}
