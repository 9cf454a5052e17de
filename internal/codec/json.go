package codec

import (
	"encoding"
	"encoding/json"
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
	if seen[t] || hasJSONMethods(t) {
		return nil
	}
	seen[t] = true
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
			if f := t.Field(i); encodedAsJSON(f) {
				if err := checkJSONPart(f.Type, path+"."+f.Name, seen); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if _, err := json.Marshal(exampleOf(t)); err != nil {
		return fmt.Errorf("%w: %s: %w", ErrUnsupported, path, err)
	}
	if t.Kind() == reflect.Map {
		return checkJSONPart(t.Elem(), path+"[]", seen)
	}
	return nil
}

// exampleOf returns a value on which encoding/json shows whether it can write t itself. From Go 1.27 it looks at the keys only of a map that has some.
func exampleOf(t reflect.Type) any {
	if t.Kind() != reflect.Map || hasJSONMethods(t.Key()) {
		return reflect.New(t).Interface()
	}
	example := reflect.MakeMap(reflect.MapOf(t.Key(), reflect.TypeFor[int]()))
	example.SetMapIndex(reflect.Zero(t.Key()), reflect.ValueOf(0))
	return example.Interface()
}

// hasJSONMethods reports whether t takes over its own encoding or decoding, so that its parts say nothing.
func hasJSONMethods(t reflect.Type) bool {
	methods := []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
	}
	return slices.ContainsFunc(methods, reflect.PointerTo(t).Implements)
}

// encodedAsJSON counts an unexported field if it is an embedded struct, whose own fields may be exported.
func encodedAsJSON(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Tag.Get("json") != "-" && (f.IsExported() || f.Anonymous && t.Kind() == reflect.Struct)
}
