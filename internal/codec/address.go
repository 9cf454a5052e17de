package codec

// All of the package's access to memory that reflect will not give.

import "reflect"

// as returns the address of v, whose memory must be laid out as a T. It serves for defined types,
// and for floats, where reflect's conversion to float64 would change a signalling NaN.
func as[T any](v reflect.Value) *T { return (*T)(v.Addr().UnsafePointer()) }

// exposed returns the unexported field v as a value that may be read and set.
func exposed(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}
