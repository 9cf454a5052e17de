package keyhash

import (
	"hash/maphash"
	"reflect"
)

// hashFields stands in for maphash.Comparable under the tag purego, where that panics on a nil
// interface at any depth of a key, and hashes blank fields.
func hashFields(seed maphash.Seed, key any) uint32 {
	var h maphash.Hash
	h.SetSeed(seed)
	writeFields(&h, reflect.ValueOf(key))
	return uint32(h.Sum64())
}

func writeFields(h *maphash.Hash, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Invalid: // a nil interface
		maphash.WriteComparable(h, false)
	case kind == reflect.Interface:
		writeFields(h, v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).Name != "_" { // == ignores blank fields
				writeFields(h, v.Field(i))
			}
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			writeFields(h, v.Index(i))
		}
	case kind == reflect.String:
		maphash.WriteComparable(h, v.Len())
		_, _ = h.WriteString(v.String()) // a Hash never fails
	case kind == reflect.Bool:
		maphash.WriteComparable(h, v.Bool())
	case v.CanInt():
		maphash.WriteComparable(h, v.Int())
	case v.CanUint():
		maphash.WriteComparable(h, v.Uint())
	case v.CanFloat():
		maphash.WriteComparable(h, v.Float())
	case v.CanComplex():
		maphash.WriteComparable(h, v.Complex())
	case kind == reflect.Pointer, kind == reflect.Chan, kind == reflect.UnsafePointer:
		maphash.WriteComparable(h, v.UnsafePointer())
	default:
		panic("ember: hash of unhashable type " + v.Type().String())
	}
}
