package codec

import (
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/ember/ember/internal/wire"
)

func (p *plan) fillScalar() {
	p.least = 1
	switch p.typ.Kind() {
	case reflect.Bool:
		p.encode = func(e *encoder, v reflect.Value) { e.flag(v.Bool()) }
		p.decode = func(d *decoder, v reflect.Value) { v.SetBool(d.flag()) }
	case reflect.Uint8:
		p.encode = func(e *encoder, v reflect.Value) { e.buf = append(e.buf, byte(v.Uint())) }
		p.decode = func(d *decoder, v reflect.Value) { v.SetUint(uint64(d.Byte())) }
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		p.encode = func(e *encoder, v reflect.Value) { e.buf = binary.AppendVarint(e.buf, v.Int()) }
		p.decode = decodeInt
	case reflect.Uint, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		p.encode = func(e *encoder, v reflect.Value) { e.buf = binary.AppendUvarint(e.buf, v.Uint()) }
		p.decode = decodeUint
	case reflect.String:
		p.encode = func(e *encoder, v reflect.Value) { e.buf = wire.AppendBytes(e.buf, v.String()) }
		p.decode = func(d *decoder, v reflect.Value) { v.SetString(string(d.Bytes())) }
	case reflect.Float32:
		fillFloat(p, binary.LittleEndian.AppendUint32, (*decoder).Uint32)
	case reflect.Float64:
		fillFloat(p, binary.LittleEndian.AppendUint64, (*decoder).Uint64)
	case reflect.Complex64:
		fillComplex(p, binary.LittleEndian.AppendUint32, (*decoder).Uint32)
	case reflect.Complex128:
		fillComplex(p, binary.LittleEndian.AppendUint64, (*decoder).Uint64)
	}
}

func decodeInt(d *decoder, v reflect.Value) {
	x := d.Varint()
	if v.SetInt(x); v.Int() != x {
		d.Fail(fmt.Errorf("%d overflows %v on this platform", x, v.Type()))
	}
}

func decodeUint(d *decoder, v reflect.Value) {
	x := d.Uvarint()
	if v.SetUint(x); v.Uint() != x {
		d.Fail(fmt.Errorf("%d overflows %v on this platform", x, v.Type()))
	}
}

func fillFloat[Bits uint32 | uint64](p *plan, write func([]byte, Bits) []byte, read func(*decoder) Bits) {
	p.least = int(p.typ.Size())
	p.encode = func(e *encoder, v reflect.Value) { e.buf = write(e.buf, *as[Bits](v)) }
	p.decode = func(d *decoder, v reflect.Value) { *as[Bits](v) = read(d) }
}

func fillComplex[Bits uint32 | uint64](p *plan, write func([]byte, Bits) []byte, read func(*decoder) Bits) {
	p.least = int(p.typ.Size())
	p.encode = func(e *encoder, v reflect.Value) {
		halves := as[[2]Bits](v)
		e.buf = write(write(e.buf, halves[0]), halves[1])
	}
	p.decode = func(d *decoder, v reflect.Value) { *as[[2]Bits](v) = [2]Bits{read(d), read(d)} }
}

// flag writes and returns set.
func (e *encoder) flag(set bool) bool {
	var b byte
	if set {
		b = 1
	}
	e.buf = append(e.buf, b)
	return set
}

func (d *decoder) flag() bool {
	b := d.Byte()
	if b > 1 {
		d.Fail(fmt.Errorf("%d is neither true nor false", b))
	}
	return b == 1
}
