package sizeof

// This file holds all of the package's unsafe code: reading a value at an address, and what that
// assumes about slices, interfaces, maps and the program's image. Nothing here writes to a value.

import (
	"reflect"
	"sync/atomic"
	"unsafe"
)

// An address is where a value is. It keeps the value alive.
type address struct{ p unsafe.Pointer }

func addressOf[T any](v *T) address { return address{unsafe.Pointer(v)} }

// addressIn returns where v, which is addressable, is.
func addressIn(v reflect.Value) address { return address{v.Addr().UnsafePointer()} }

// as returns the T at a.
func as[T any](a address) *T { return (*T)(a.p) }

func (a address) isNil() bool { return a.p == nil }

func (a address) number() uintptr { return uintptr(a.p) }

// plus must stay inside the object.
func (a address) plus(offset uintptr) address { return address{unsafe.Add(a.p, offset)} }

// pointer reads the pointer or map at a. The read is atomic for the sake of atomic.Pointer and of
// protobuf's lazily decoded fields.
func (a address) pointer() address { return address{atomic.LoadPointer((*unsafe.Pointer)(a.p))} }

// pointerTo returns a as a *t.
func (a address) pointerTo(t reflect.Type) reflect.Value { return reflect.NewAt(t, a.p) }

func stringData(s string) address { return address{unsafe.Pointer(unsafe.StringData(s))} }

// A sliceHeader is a slice of any type.
type sliceHeader struct {
	data     address
	len, cap uintptr
}

// An anyHeader is an empty interface. Its data is the value itself if that has the shape of a
// pointer, and otherwise the address of a copy, called its box.
type anyHeader struct {
	typ  uintptr
	data address
}

func headerOf(v any) anyHeader { return *(*anyHeader)(unsafe.Pointer(&v)) }

// dynamic returns what the interface at a holds. The conversion from an interface with methods
// reads only the dynamic type, so one such interface stands for all.
func (a address) dynamic(kind stepKind) any {
	switch kind {
	case stepInterface:
		return *as[error](a)
	case stepAtomicValue:
		return as[atomic.Value](a).Load()
	}
	return *as[any](a)
}

// isBoxed reports whether an interface holds a t in a box.
func isBoxed(t reflect.Type) bool {
	return t.Kind() != reflect.Interface && !headerOf(reflect.Zero(t).Interface()).data.isNil()
}

// The linker puts constants after the program's code and before its variables, so whatever lies
// between a function and a variable is not on the heap.
var (
	imageMarker           byte
	imageStart, imageSize = imageSpan()
)

func imageSpan() (start, size uintptr) {
	const largestImage = 1 << 30 // a wider span means that the parts are mapped separately
	start = reflect.ValueOf(HasPointers).Pointer()
	if size = addressOf(&imageMarker).number() - start; size > largestImage {
		return 0, 0
	}
	return start, size
}

// isConstant reports whether a is in the program's image, as a string literal is.
func (a address) isConstant() bool { return a.number()-imageStart < imageSize }

// A mapHeader mirrors Map in the runtime's internal/runtime/maps.
type mapHeader struct {
	used      uint64
	_         uintptr
	directory address // of dirLen tables, or of a single group if dirLen is 0
	dirLen    int
	_         [4]uint8
	_         uint64
}

// A mapTable mirrors table in the same package.
type mapTable struct {
	used, capacity, _ uint16
	_                 uint8
	index             int // its first place in the directory
	_                 address
	_                 uint64
}

const (
	mapHeaderSize = unsafe.Sizeof(mapHeader{})
	mapTableSize  = unsafe.Sizeof(mapTable{})
)

func (h *mapHeader) tables() []*mapTable { return unsafe.Slice(as[*mapTable](h.directory), h.dirLen) }

// mapsAreMirrored is whether this runtime's maps look like the mirrors. The probe follows no
// pointer before the words around it have proved right.
var mapsAreMirrored = func() bool {
	const hint, tables, capacity = 1500, 2, 1024
	probe := make(map[int]int, hint)
	probe[1], probe[2], probe[3] = 0, 0, 0
	h := (*mapHeader)(reflect.ValueOf(probe).UnsafePointer())
	if h.used != 3 || h.dirLen != tables {
		return false
	}
	first, second := h.tables()[0], h.tables()[1]
	return first.used+second.used == 3 && first.capacity == capacity && second.index == 1
}()
