package nearcache

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/ember/ember"
	"github.com/ember/ember/internal/codec"
)

// encodeKey refuses a key that does not decode to itself: no announcement could find its local copy.
func (c *Cache[K, V]) encodeKey(key K) ([]byte, error) {
	encoded, err := c.config.KeyCodec.Append(nil, key)
	if err != nil {
		return nil, fmt.Errorf("%w to encode the key: %w", ErrCodec, err)
	}
	decoded, err := c.config.KeyCodec.Decode(encoded)
	if err != nil {
		return nil, fmt.Errorf("%w to decode the key: %w", ErrCodec, err)
	}
	if decoded != key {
		return nil, fmt.Errorf("%w: this %T key does not decode to itself; use keys without pointers, times or NaNs", ErrCodec, key)
	}
	return encoded, nil
}

func (c *Cache[K, V]) encode(value V) (string, error) {
	encoded, err := c.config.Codec.Append(nil, value)
	if err != nil {
		return "", fmt.Errorf("%w to encode the value: %w", ErrCodec, err)
	}
	return string(encoded), nil
}

func (c *Cache[K, V]) decode(stored string) (V, error) {
	value, err := c.config.Codec.Decode([]byte(stored))
	if err != nil {
		var zero V
		return zero, fmt.Errorf("%w to decode a value in namespace %q: %w", ErrCodec, c.config.Namespace, err)
	}
	return value, nil
}

func (c *Cache[K, V]) mismatch() error {
	c.counts.typeMismatches.Add(1)
	return fmt.Errorf("%w, in namespace %q; this process reads %v under keys of %v", ErrTypeMismatch, c.config.Namespace, reflect.TypeFor[V](), reflect.TypeFor[K]())
}

// markOf returns the mark that is stored with each value, or "" if neither codec's bytes depend on a type's layout.
// It covers the key, since two fields of a key that change places would name another's value.
func markOf[K, V any](keys ember.Codec[K], values ember.Codec[V]) string {
	key, value := fingerprint(keys), fingerprint(values)
	if key == "" {
		return value
	}
	return value + "/" + key
}

func fingerprint[T any](of ember.Codec[T]) string {
	switch of := of.(type) {
	case interface{ Fingerprint() uint64 }:
		return strconv.FormatUint(of.Fingerprint(), 36)
	case codec.Interfaces[T]:
		return "*" // each value records its own types, and fails to decode if one has changed
	}
	return ""
}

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
