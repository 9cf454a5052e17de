package entry

// In a cache off the heap, the dict holds Stored entries, whose keys and values are bytes (internal/offheap).
// They may be touched only under their shard's lock, so whatever leaves the lock is a Copy on the heap.

import (
	"reflect"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
	"github.com/ember/ember/internal/tags"
)

// HeaderBytes is the size of an Entry.
const HeaderBytes = int(valueOffset)

// UsualPrefixBytes is the size of a deadline and a size, the optional parts that most entries have.
const UsualPrefixBytes = 16

// PrefixBytes returns the size of the optional parts of s.
func (s Shape) PrefixBytes() int {
	if s&HasExtras != 0 {
		return 8*s.words() + int(unsafe.Sizeof(extras{}))
	}
	return 8 * s.words()
}

// An Origin is what a Copy knows of the Stored entry that it was made from.
type Origin struct {
	Serial   uint32
	Shape    Shape
	Bytes    int64 // the size of the value, or what was stated for it if that is more
	HasValue bool  // the value has been copied too
}

// CopyShape returns the shape of a Copy of an entry of shape s.
func (s Shape) CopyShape() Shape { return (s | HasExtras).Complete() }

// InitStored makes raw memory a Stored entry with the header, times and size of e, which has HasSize. Its extras stay empty.
func (e *Entry) InitStored(stored *Entry) {
	shape := e.Meta().Shape()
	clear(unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(stored), -shape.PrefixBytes())), shape.PrefixBytes()))
	stored.meta, stored.hash = uint32(shape), e.hash
	e.copyWords(stored, Stored)
}

// InitCopy makes c, a new entry of the CopyShape, a Copy of the Stored entry e.
func (e *Entry) InitCopy(c *Entry, links *tags.Link, origin *Origin) {
	e.copyWords(c, Copy)
	*c.extras() = extras{links: links, other: unsafe.Pointer(origin)}
}

func (e *Entry) copyWords(to *Entry, as Flags) {
	to.InitField(e.Meta().Field())
	if to.Has(HasDeadline) {
		to.InitLifetime(e.Lifetime(), e.SteadyDeadline())
	}
	if to.Has(HasRefresh) {
		*to.word(to.refreshWord()), *to.word(to.refreshWord() + 1) = e.StaleAt(), int64(e.NextAttempt())
	}
	to.InitSize(*e.sizeWord(e.Meta())>>flagBits, e.Flags()&^(Stored|Copy)|as)
}

// Origin returns the origin of a Copy.
func (e *Entry) Origin() *Origin { return (*Origin)(e.extras().other) }

// FirstLink returns the first of e's links, or nil.
func (e *Entry) FirstLink() *tags.Link {
	if !e.Has(HasExtras) {
		return nil
	}
	return e.extras().links
}

// A Form says how the values of a type become bytes.
type Form uint8

// The forms.
const (
	Encoded   Form = iota // through a codec
	Plain                 // they have no pointers, so their memory is copied
	ByteSlice             // their elements are copied
	String                // likewise
)

// FormOf returns the form of t.
func FormOf(t reflect.Type) Form {
	switch {
	case !sizeof.HasPointers(t):
		return Plain
	case t.Kind() == reflect.String:
		return String
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return ByteSlice
	}
	return Encoded
}

// view returns the bytes of the variable of that size at an address, without copying. The form is not Encoded.
func (f Form) view(address unsafe.Pointer, size uintptr) []byte {
	switch f {
	case ByteSlice:
		return *(*[]byte)(address)
	case String:
		return stringBytes(*(*string)(address))
	}
	return unsafe.Slice((*byte)(address), size)
}

func stringBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// KeyBytes returns the bytes of the key of an entry on the heap. They must not be changed.
func (l *Layout) KeyBytes(e *Entry) []byte {
	if e.Has(hasText) {
		return stringBytes(l.text(e))
	}
	return l.KeyForm.view(l.KeyAddress(e), l.keySize)
}

// ValueBytes is KeyBytes for the value at an address, which is not Encoded.
func (l *Layout) ValueBytes(value unsafe.Pointer) []byte { return l.ValueForm.view(value, l.valueSize) }

// SetValueBytes gives a Copy the value that data stands for. The value may refer to data.
func (l *Layout) SetValueBytes(e *Entry, data []byte) {
	switch l.ValueForm {
	case ByteSlice:
		*(*[]byte)(e.ValueAddress()) = data
	case String:
		*(*string)(e.ValueAddress()) = unsafe.String(unsafe.SliceData(data), len(data))
	default:
		copy(l.ValueBytes(e.ValueAddress()), data)
	}
}

// KeyFromBytes returns the key that data, which is aligned, stands for. A string refers to data.
func KeyFromBytes[K any](l *Layout, data []byte) K {
	if l.textKeys {
		text := unsafe.String(unsafe.SliceData(data), len(data))
		return *(*K)(unsafe.Pointer(&text))
	}
	return *(*K)(unsafe.Pointer(unsafe.SliceData(data)))
}

// MemoryOf returns the memory of a Plain value.
func MemoryOf[V any](value *V) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// ValueFromBytes returns the ByteSlice or String that refers to data. A string's header is the start of a slice's.
func ValueFromBytes[V any](data []byte) V { return *(*V)(unsafe.Pointer(&data)) }
