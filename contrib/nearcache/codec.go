package nearcache

import (
	"reflect"
	"strconv"

	"github.com/ember/ember"
)

// codecOrDefault returns given, or else the codec that Config promises for T.
func codecOrDefault[T any](given ember.Codec[T]) (ember.Codec[T], error) {
	if given != nil {
		return given, nil
	}
	if zero := reflect.Zero(reflect.TypeFor[T]()); zero.CanInt() || zero.CanUint() || zero.Kind() == reflect.String {
		return textCodec[T]{}, nil
	}
	return ember.DefaultCodec[T]()
}

// textCodec writes strings as they are and integers in decimal, as the server and its other clients do.
type textCodec[T any] struct{}

func (textCodec[T]) Append(dst []byte, v T) ([]byte, error) {
	switch r := reflect.ValueOf(v); {
	case r.CanInt():
		return strconv.AppendInt(dst, r.Int(), 10), nil
	case r.CanUint():
		return strconv.AppendUint(dst, r.Uint(), 10), nil
	default:
		return append(dst, r.String()...), nil
	}
}

func (textCodec[T]) Decode(data []byte) (v T, err error) {
	switch r := reflect.ValueOf(&v).Elem(); {
	case r.CanInt():
		var n int64
		n, err = strconv.ParseInt(string(data), 10, r.Type().Bits())
		r.SetInt(n)
	case r.CanUint():
		var n uint64
		n, err = strconv.ParseUint(string(data), 10, r.Type().Bits())
		r.SetUint(n)
	default:
		r.SetString(string(data))
	}
	return v, err
}
