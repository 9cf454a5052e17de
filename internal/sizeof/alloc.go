package sizeof

import (
	"math/bits"
	"reflect"
)

// The allocator's constants, as in the runtime's internal/runtime/gc.
const (
	wordSize     = bits.UintSize / 8
	tinyBlock    = 16 // pointer-free objects below this size share a block
	maxSmall     = 32768
	pageSize     = 8192
	mallocHeader = 8
	maxNoHeader  = wordSize * bits.UintSize // larger objects with pointers carry a header
	classStep    = 8                        // every size class is a multiple of this
)

// classOf maps a size in classSteps, rounded up, to its size class.
var classOf = func() (table [maxSmall/classStep + 1]uint16) {
	classes := []uint16{
		0, 8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256, 288, 320, 352,
		384, 416, 448, 480, 512, 576, 640, 704, 768, 896, 1024, 1152, 1280, 1408, 1536, 1792, 2048, 2304,
		2688, 3072, 3200, 3456, 4096, 4864, 5376, 6144, 6528, 6784, 6912, 8192, 9472, 9728, 10240, 10880,
		12288, 13568, 14336, 16384, 18432, 19072, 20480, 21760, 24576, 27264, 28672, 32768,
	}
	for i := range table {
		if i*classStep > int(classes[0]) {
			classes = classes[1:]
		}
		table[i] = classes[0]
	}
	return table
}()

// Alloc returns the bytes that the allocator hands out for one object of the given size.
func Alloc(size uintptr, hasPointers bool) int64 {
	if size > maxSmall-mallocHeader {
		return (int64(size) + pageSize - 1) &^ (pageSize - 1)
	}
	if hasPointers && size > maxNoHeader {
		size += mallocHeader
	}
	return int64(classOf[(size+classStep-1)/classStep])
}

// tinyShare is an object's part of a block that is filled with objects of its size, rounded.
var tinyShare = [tinyBlock/2 + 1]uint8{0, 1, 2, 3, 4, 5, 8, 8, 8}

// packed is Alloc for one of a value's many objects. Those were made together and die together,
// so the tiny ones fill their blocks.
func packed(size uintptr, hasPointers bool) int64 {
	if size < uintptr(len(tinyShare)) && !hasPointers {
		return int64(tinyShare[size])
	}
	return Alloc(size, hasPointers)
}

// smallSizes is packed for the pointer-free objects that a walk does not mark.
var smallSizes = func() (table [minTracked]uint8) {
	for size := range table {
		table[size] = uint8(packed(uintptr(size), false))
	}
	return table
}()

// roundUp finishes a sum of packed sizes: the last block of tiny objects is not full.
func roundUp(bytes int64) int64 { return (bytes + classStep - 1) &^ (classStep - 1) }

// HasPointers reports whether the collector scans values of type t.
func HasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map, reflect.Pointer,
		reflect.Slice, reflect.String, reflect.UnsafePointer:
		return true
	case reflect.Array:
		return t.Len() > 0 && HasPointers(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if HasPointers(t.Field(i).Type) {
				return true
			}
		}
	}
	return false
}
