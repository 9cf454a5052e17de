package codec

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// A Checker is a codec that can tell, before it has a value, that its type cannot be saved.
type Checker interface{ CheckType() error }

// appendJSON takes a pointer so that methods with pointer receivers encode the value, as they will decode it.
func appendJSON(dst []byte, pointer any) ([]byte, error) {
	data, err := json.Marshal(pointer)
	return append(dst, data...), err
}

func decodeJSON(data []byte, pointer any) error { return json.Unmarshal(data, pointer) }

// checkJSON returns an error that names a part of t which encoding/json cannot write or read back, or nil.
func checkJSON(t reflect.Type) error {
	return checkJSONPart(t, t.String(), map[reflect.Type]bool{})
}

func checkJSONPart(t reflect.Type, path string, seen map[reflect.Type]bool) error {
	if seen[t] {
		return nil
	}
	seen[t] = true
	if hasJSONMethods(t) {
		return checkJSONMethods(t, reflect.New(t), path)
	}
	switch t.Kind() {
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%w: %s: JSON cannot be decoded into an interface with methods; use InterfaceCodec", ErrUnsupported, path)
		}
	case reflect.Pointer:
		return checkJSONPart(t.Elem(), path, seen)
	case reflect.Slice, reflect.Array:
		return checkJSONPart(t.Elem(), path+"[]", seen)
	case reflect.Struct:
		for i := range t.NumField() {
			if err := checkJSONField(t.Field(i), path, seen); err != nil {
				return err
			}
		}
		return nil
	}
	if _, err := json.Marshal(exampleOf(t)); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrUnsupported, path, err)
	}
	if t.Kind() != reflect.Map {
		return nil
	}
	if hasJSONMethods(t.Key()) {
		if err := checkJSONMethods(t.Key(), mapWithZeroKey(t.Key()), path+"[key]"); err != nil {
			return err
		}
	}
	return checkJSONPart(t.Elem(), path+"[]", seen)
}

func checkJSONField(f reflect.StructField, path string, seen map[reflect.Type]bool) error {
	if !encodedAsJSON(f) {
		return nil
	}
	path += "." + f.Name
	if err := checkJSONPart(f.Type, path, seen); err != nil {
		return err
	}
	if !f.IsExported() && f.Type.Kind() == reflect.Pointer && hasJSONFields(f.Type.Elem()) {
		return fmt.Errorf("%w: %s: JSON cannot be decoded into an embedded pointer to an unexported struct", ErrUnsupported, path)
	}
	return nil
}

func hasJSONFields(t reflect.Type) bool {
	return slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.IsExported() && encodedAsJSON(f) })
}

// checkJSONMethods tries the example, a pointer, if t has methods for one direction only: the other
// goes by t's kind, and may not match. Only an error about types counts, since the methods may
// reject a zero value, or panic on it.
func checkJSONMethods(t reflect.Type, example reflect.Value, path string) error {
	if writesJSON(t) && readsJSON(t) {
		return nil
	}
	defer func() { _ = recover() }()
	data, err := json.Marshal(example.Interface())
	if err == nil && !readsJSON(t) {
		err = json.Unmarshal(data, reflect.New(example.Type().Elem()).Interface())
	}
	if errors.As(err, new(*json.UnsupportedTypeError)) || errors.As(err, new(*json.UnmarshalTypeError)) {
		return fmt.Errorf("%w: %s: %v has a method to marshal or to unmarshal itself, and needs both: %w", ErrUnsupported, path, t, err)
	}
	return nil
}

// exampleOf returns a value on which encoding/json shows whether it can write t itself. From Go 1.27 it looks at the keys only of a map that has some.
func exampleOf(t reflect.Type) any {
	if t.Kind() != reflect.Map || hasJSONMethods(t.Key()) {
		return reflect.New(t).Interface()
	}
	return mapWithZeroKey(t.Key()).Interface()
}

// mapWithZeroKey returns a pointer to a map with one key.
func mapWithZeroKey(key reflect.Type) reflect.Value {
	example := reflect.New(reflect.MapOf(key, reflect.TypeFor[int]()))
	example.Elem().Set(reflect.MakeMap(example.Type().Elem()))
	example.Elem().SetMapIndex(reflect.Zero(key), reflect.ValueOf(0))
	return example
}

// hasJSONMethods reports whether t takes over its own encoding or decoding, so that its parts say nothing.
func hasJSONMethods(t reflect.Type) bool { return writesJSON(t) || has[json.Unmarshaler](t) }

func writesJSON(t reflect.Type) bool { return has[json.Marshaler](t) || has[encoding.TextMarshaler](t) }

func readsJSON(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[encoding.TextUnmarshaler](t)
}

// has reports whether *t has the methods of I.
func has[I any](t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[I]()) }

// encodedAsJSON counts an unexported field if it is an embedded struct, whose own fields may be exported.
func encodedAsJSON(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Tag.Get("json") != "-" && (f.IsExported() || f.Anonymous && t.Kind() == reflect.Struct)
}
