package codec

// The package's generic code. It is compiled again for every type, so it only moves values in and out.

import (
	"reflect"
	"unsafe"
)

// A Codec encodes and decodes values of one type. It is safe for concurrent use.
type Codec[T any] struct{ untyped *untyped }

// For returns the codec of T, or an error that names the part of T that cannot be encoded.
func For[T any]() (*Codec[T], error) { return typed[T](lookUp(role{typ: reflect.TypeFor[T]()})) }

// ForKey is like [For], but also refuses what would not come back equal under ==.
func ForKey[T any]() (*Codec[T], error) {
	return typed[T](lookUp(role{typ: reflect.TypeFor[T](), key: true}))
}

func typed[T any](u *untyped, err error) (*Codec[T], error) {
	if err != nil {
		return nil, err
	}
	return &Codec[T]{u}, nil
}

// Append appends the encoding of v to dst. On an error it returns dst at its old length.
func (c *Codec[T]) Append(dst []byte, v T) ([]byte, error) {
	s := c.untyped.borrow()
	*s.pointer.(*T) = v
	dst, err := c.untyped.encode(dst, s)
	if err == nil {
		c.giveBack(s)
	}
	return dst, err
}

// Decode returns the value that is all of data. The value shares no memory with data.
func (c *Codec[T]) Decode(data []byte) (v T, err error) {
	s := c.untyped.borrow()
	if err := c.untyped.decode(data, s); err != nil {
		return v, err
	}
	v = *s.pointer.(*T)
	c.giveBack(s)
	return v, nil
}

// giveBack is only for a call that succeeded: one that failed leaves its error and depth in s.
func (c *Codec[T]) giveBack(s *scratch) {
	var zero T
	*s.pointer.(*T) = zero
	c.untyped.scratch.Put(s)
}

// Fingerprint identifies the encoding: it covers the names of types and fields, their order and
// their kinds, but not packages or struct tags. It is the same on every platform.
func (c *Codec[T]) Fingerprint() uint64 { return c.untyped.plan.fingerprint("") }

// AppendReferences appends the first and last byte of what *v refers to directly, for [Prefetch].
func (c *Codec[T]) AppendReferences(bytes []*byte, v *T) []*byte {
	return appendReferences(bytes, unsafe.Pointer(v), c.untyped.references)
}

// An Interfaces codec is a [Codec] whose interfaces may also hold the types that it was given.
// Snapshots record this type's name, so it must not change.
type Interfaces[T any] struct{ codec *Codec[T] }

// ForInterfaces is like [For], but lets interfaces in T hold the types of examples, by value or by pointer.
func ForInterfaces[T any](examples []any) (Interfaces[T], error) {
	c, err := typed[T](compileWithNamed(reflect.TypeFor[T](), examples))
	return Interfaces[T]{c}, err
}

// Append is [Codec.Append].
func (c Interfaces[T]) Append(dst []byte, v T) ([]byte, error) { return c.codec.Append(dst, v) }

// Decode is [Codec.Decode].
func (c Interfaces[T]) Decode(data []byte) (T, error) { return c.codec.Decode(data) }

// JSON is the codec of encoding/json. Snapshots record this type's name, so it must not change.
type JSON[T any] struct{}

// Append appends the JSON of v to dst.
func (JSON[T]) Append(dst []byte, v T) ([]byte, error) { return appendJSON(dst, &v) }

// Decode returns the value whose JSON is data.
func (JSON[T]) Decode(data []byte) (T, error) {
	var v T
	err := decodeJSON(data, &v)
	return v, err
}

// CheckType implements [Checker].
func (JSON[T]) CheckType() error { return checkJSON(reflect.TypeFor[T]()) }
