package sizeof

// This file holds the package's unsafe code: reading a value at an address, and what that assumes
// about slices, interfaces and the program's image.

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

// word reads the integer at a.
func (a address) word() uintptr { return *(*uintptr)(a.p) }

// peekWord reads a word that another goroutine may be writing. The result is the old word or the
// new one, and either must do, so the race detector is not told.
//
//go:norace
func (a address) peekWord() uintptr { return *(*uintptr)(a.p) }

// peekPointer is peekWord for a pointer.
//
//go:norace
func (a address) peekPointer() address { return address{*(*unsafe.Pointer)(a.p)} }

// peekType returns an interface with the dynamic type of the one at a, and no value to be used.
func (a address) peekType(kind stepKind) any {
	header := [2]address{a.peekPointer()}
	if kind == stepInterface {
		return *(*error)(unsafe.Pointer(&header))
	}
	return *(*any)(unsafe.Pointer(&header))
}

// peekMapLen relies on the length being a map's first word, as compiled calls of len do.
//
//go:norace
func peekMapLen(m address) int { return len(*(*map[struct{}]struct{})(unsafe.Pointer(&m))) }

// channelCap reads only what never changes in a channel of any type.
func channelCap(channel address) int { return cap(*(*chan struct{})(unsafe.Pointer(&channel))) }

// pointerTo returns a as a *t.
func (a address) pointerTo(t reflect.Type) reflect.Value { return reflect.NewAt(t, a.p) }

func stringData(s string) address { return address{unsafe.Pointer(unsafe.StringData(s))} }

func sliceHeaderOf[T any](s []T) sliceHeader { return *(*sliceHeader)(unsafe.Pointer(&s)) }

type stringHeader struct {
	data address
	len  uintptr
}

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

// descriptorOf returns where the runtime's description of t is.
func descriptorOf(t reflect.Type) address { return headerOf(t).data }

// typeAt is the inverse of descriptorOf.
func typeAt(descriptor address) reflect.Type {
	return reflect.TypeOf(addressOf(&descriptor).peekType(stepAny))
}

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

// setBox replaces the box of the interface at a with another of the same type.
func (a address) setBox(box address) { as[anyHeader](a).data = box }

// isBoxed reports whether an interface holds a t in a box.
func isBoxed(t reflect.Type) bool {
	return t.Kind() != reflect.Interface && (t.Size() != wordSize || !headerOf(reflect.Zero(t).Interface()).data.isNil())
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
