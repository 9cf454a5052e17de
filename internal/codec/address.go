package codec

// All of the package's access to memory that reflect will not give.

import (
	"reflect"
	"unsafe"
)

// as returns the address of v, whose memory must be laid out as a T. It serves for defined types,
// and for floats, where reflect's conversion to float64 would change a signalling NaN.
func as[T any](v reflect.Value) *T { return (*T)(v.Addr().UnsafePointer()) }

// exposed returns the unexported field v as a value that may be read and set.
func exposed(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// A reference is a string, slice or pointer that lies directly in a value.
type reference struct {
	offset uintptr
	size   uintptr // of what it points to, or of each element
	sized  bool    // a length follows the pointer
}

// references appends those of p, which lies at offset.
func (p *plan) references(list []reference, offset uintptr) []reference {
	switch p.form {
	case "string":
		return append(list, reference{offset, 1, true})
	case "slice", "ptr":
		return append(list, reference{offset, p.typ.Elem().Size(), p.form == "slice"})
	case "struct":
		for i, part := range p.parts {
			list = part.references(list, offset+p.typ.Field(i).Offset)
		}
	}
	return list
}

// appendReferences does the work of [Codec.AppendReferences].
//
//go:norace
func appendReferences(bytes []*byte, v unsafe.Pointer, references []reference) []*byte {
	for _, r := range references {
		field := unsafe.Add(v, r.offset)
		start, size := *(*unsafe.Pointer)(field), r.size
		if r.sized {
			size *= uintptr(*(*int)(unsafe.Add(field, unsafe.Sizeof(start))))
		}
		if start != nil && size > 0 {
			bytes = append(bytes, (*byte)(start), (*byte)(unsafe.Add(start, size-1)))
		}
	}
	return bytes
}

// Prefetch reads bytes in one tight loop, so that their cache misses overlap. Go has no prefetch
// instruction; the sum and the directive keep the compiler from dropping the reads.
// What it reads may be a part that only a marshaler knows how to lock, hence norace.
//
//go:noinline
//go:norace
func Prefetch(bytes []*byte) (sum byte) {
	for _, b := range bytes {
		sum += *b
	}
	return sum
}
