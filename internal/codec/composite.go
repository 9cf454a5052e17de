package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
)

var errRepeatedKey = errors.New("a map has the same key twice")

func (p *plan) fillStruct() {
	hidden := make([]bool, len(p.parts))
	for i := range hidden {
		hidden[i] = !p.typ.Field(i).IsExported()
	}
	field := func(v reflect.Value, i int) reflect.Value {
		if hidden[i] {
			return exposed(v.Field(i))
		}
		return v.Field(i)
	}
	p.encode = func(e *encoder, v reflect.Value) {
		for i, part := range p.parts {
			if part.encode(e, field(v, i)); e.err != nil {
				if e.field == "" {
					e.field = p.typ.String() + "." + part.name
				}
				return
			}
		}
	}
	p.decode = func(d *decoder, v reflect.Value) {
		for i, part := range p.parts {
			part.decode(d, field(v, i))
		}
	}
}

func (p *plan) fillPointer(elem *plan) {
	p.least, p.parts = 1, []part{{plan: elem}}
	p.encode = func(e *encoder, v reflect.Value) {
		if e.flag(!v.IsNil()) && e.enter() {
			elem.encode(e, v.Elem())
			e.depth--
		}
	}
	p.decode = func(d *decoder, v reflect.Value) {
		if d.flag() && d.enter(1, elem.least) {
			v.Set(reflect.New(elem.typ))
			elem.decode(d, v.Elem())
			d.depth--
		}
	}
}

func (p *plan) fillArray(elem *plan) {
	p.form, p.parts = fmt.Sprint("array", p.typ.Len()), []part{{plan: elem}}
	p.encode, p.decode = elem.encodeEach, elem.decodeEach
}

func (p *plan) fillSlice(elem *plan) {
	p.least, p.parts = 1, []part{{plan: elem}}
	empty := reflect.MakeSlice(p.typ, 0, 0)
	p.encode = func(e *encoder, v reflect.Value) {
		if e.length(v) && e.enter() {
			elem.encodeEach(e, v)
			e.depth--
		}
	}
	p.decode = func(d *decoder, v reflect.Value) {
		if n, ok := d.length(); ok && d.enter(n, elem.least) {
			v.Set(empty)
			v.Grow(n)
			v.SetLen(n)
			elem.decodeEach(d, v)
			d.depth--
		}
	}
}

// encodeEach encodes the elements of a slice or array of p.
func (p *plan) encodeEach(e *encoder, v reflect.Value) {
	switch {
	case p.form == "uint8":
		e.buf = append(e.buf, v.Bytes()...)
	case p.least > 0:
		for i, n := 0, v.Len(); i < n && e.err == nil && !e.tooLong(); i++ {
			p.encode(e, v.Index(i))
		}
	}
}

func (p *plan) decodeEach(d *decoder, v reflect.Value) {
	switch {
	case p.form == "uint8":
		copy(v.Bytes(), d.Take(uint64(v.Len())))
	case p.least > 0:
		for i, n := 0, v.Len(); i < n && d.Err() == nil; i++ {
			p.decode(d, v.Index(i))
		}
	}
}

func (p *plan) fillMap(key, elem *plan) {
	p.least, p.parts = 1, []part{{plan: key}, {plan: elem}}
	p.encode = func(e *encoder, v reflect.Value) {
		if !e.length(v) || !e.enter() {
			return
		}
		k, x := reflect.New(key.typ).Elem(), reflect.New(elem.typ).Elem()
		for pairs := v.MapRange(); e.err == nil && !e.tooLong() && pairs.Next(); {
			k.SetIterKey(pairs)
			x.SetIterValue(pairs)
			key.encode(e, k)
			elem.encode(e, x)
		}
		e.depth--
	}
	p.decode = func(d *decoder, v reflect.Value) {
		n, ok := d.length()
		if n > 1 && key.least == 0 {
			d.Fail(errRepeatedKey)
		}
		if !ok || !d.enter(n, key.least+elem.least) {
			return
		}
		v.Set(reflect.MakeMapWithSize(p.typ, n))
		k, x := reflect.New(key.typ).Elem(), reflect.New(elem.typ).Elem()
		for i := 0; i < n && d.Err() == nil; i++ {
			key.decode(d, k)
			elem.decode(d, x)
			v.SetMapIndex(k, x)
			k.SetZero()
			x.SetZero()
		}
		if v.Len() != n {
			d.Fail(errRepeatedKey)
		}
		d.depth--
	}
}

// length writes 0 for a nil slice or map and reports false, or else writes its length plus one.
func (e *encoder) length(v reflect.Value) bool {
	if v.IsNil() {
		return e.flag(false)
	}
	e.buf = binary.AppendUvarint(e.buf, uint64(v.Len())+1)
	return true
}

func (d *decoder) length() (n int, present bool) {
	x := d.Uvarint()
	if x == 0 {
		return 0, false
	}
	if x-1 > math.MaxInt {
		d.Fail(errCount)
		return 0, false
	}
	return int(x - 1), true
}
