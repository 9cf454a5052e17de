package ember

import "github.com/ember/ember/internal/codec"

// ErrUnsupportedType means that a codec could not bring a type or value back exactly.
// The error names the field and the reason.
var ErrUnsupportedType = codec.ErrUnsupported

// A Codec turns values into bytes and back. It must be safe for concurrent use.
type Codec[T any] interface {
	// Append appends the encoding of v to dst and returns the extended slice.
	Append(dst []byte, v T) ([]byte, error)
	// Decode returns the value that Append encoded as data. The caller may reuse data
	// afterwards, so the value must not refer to it.
	Decode(data []byte) (T, error)
}

// DefaultCodec returns the compact binary codec that snapshots use unless given another.
//
// A value comes back exactly, unexported fields, nil against empty and time zones included, or is
// refused with [ErrUnsupportedType]: here if T holds a channel, function, lock, protobuf message or
// interface with methods, and by Append if the value is cyclic or has in an any something other
// than a basic or JSON type. A type with its own MarshalBinary and UnmarshalBinary is left to them.
// [InterfaceCodec] lets interfaces hold other types.
// Pointers to one object come back as pointers to equal objects, and a time loses its monotonic reading.
//
// The encoding does not describe itself: decode it only as the type that was encoded.
func DefaultCodec[T any]() (Codec[T], error) {
	c, err := codec.For[T]()
	if err != nil {
		return nil, err
	}
	return c, nil
}

// InterfaceCodec returns a codec like [DefaultCodec] whose interfaces may also hold the types of
// examples. It is for a Cache[K, any], a cache of another interface type, or values with interface fields.
//
// An example of a type, or of a pointer to it, allows both. Any other type that contains it, such
// as a slice, needs an example of its own. The error is [ErrUnsupportedType] if a type cannot be
// saved, if an interface with methods has no example, or if an example fits no interface.
//
// Each value records its type's name and definition. So examples may be added and reordered between
// runs, and a value whose type has since changed or been left out fails to decode.
func InterfaceCodec[T any](examples ...any) (Codec[T], error) {
	c, err := codec.ForInterfaces[T](examples)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// JSONCodec returns a codec that uses [encoding/json]. Saved values outlast the addition or removal
// of a field, and other languages can read them. It keeps only what JSON keeps: unexported fields
// are lost, and an any comes back as a float64, string, bool, slice or map.
func JSONCodec[T any]() Codec[T] { return codec.JSON[T]{} }
