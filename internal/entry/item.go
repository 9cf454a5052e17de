package entry

// What follows the header. This is the only generic code in the package, since each instantiation costs its user compile time.

import (
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
)

// An item is a header with its value and key.
type item[K, V any] struct {
	header Entry
	value  V // before the key, so that it has the same offset in every entry
	key    K
}

// A prefixed is an item with the optional parts, P, that come before it.
type prefixed[P, T any] struct {
	_      [0]atomic.Int64 // aligns the words on 32-bit platforms
	_      [0]func()       // spares the compiler a function for ==
	prefix P               //nolint:unused // reached by offsets; named, since nothing promises that the collector scans a blank field
	item   T
}

type withExtras[Words any] struct {
	extras extras //nolint:unused // as prefix
	words  Words  //nolint:unused // as prefix
}

const (
	valueOffset = unsafe.Sizeof(Entry{})
	wordBytes   = unsafe.Sizeof(uintptr(0))

	// Text is a byte of length and then the key, in a whole number of textSteps.
	textStep = 16
	// MaxText is the length of the longest string key that is kept in its entry.
	MaxText = 3*textStep - 1
)

// allocate returns a zero entry of a shape, where T is an item.
func allocate[T any](shape Shape) *Entry {
	var it *T
	switch words := shape.words(); {
	case words == 0:
		it = new(T)
	case words == 1:
		it = &new(prefixed[[1]int64, T]).item
	case shape&HasExtras == 0 && words == 2:
		it = &new(prefixed[[2]int64, T]).item
	case shape&HasExtras == 0 && words == 4:
		it = &new(prefixed[[4]int64, T]).item
	case shape&HasExtras == 0:
		it = &new(prefixed[[6]int64, T]).item
	case words == 2:
		it = &new(prefixed[withExtras[[2]int64], T]).item
	case words == 4:
		it = &new(prefixed[withExtras[[4]int64], T]).item
	default:
		it = &new(prefixed[withExtras[[6]int64], T]).item
	}
	return (*Entry)(unsafe.Pointer(it))
}

// A Layout describes the entries of one cache.
type Layout struct {
	KeyForm, ValueForm  Form
	keySize, valueSize  uintptr
	textKeys            bool // keys are strings
	word                wordKind
	itemSize, textSize  uintptr // of an item with its key as it is, and with the shortest text
	keyOffset           uintptr
	textOffset          uintptr
	keyedCosts          [2]int64 // of an entry with its key as it is and no size word, without and with a deadline
	itemScan, valueScan bool     // there are pointers for the collector to scan
}

// A wordKind says whether values are one machine word, which can be read and written atomically.
type wordKind uint8

const (
	notAWord wordKind = iota
	scalarWord
	pointerWord
)

// LayoutOf returns the layout of entries with those types of key and value.
func LayoutOf[K, V any]() Layout {
	return newLayout(reflect.TypeFor[item[K, V]](), reflect.TypeFor[item[[textStep]byte, V]]())
}

func newLayout(keyed, text reflect.Type) Layout {
	value, key := keyed.Field(1).Type, keyed.Field(2)
	l := Layout{
		KeyForm: FormOf(key.Type), ValueForm: FormOf(value), keySize: key.Type.Size(), valueSize: value.Size(),
		textKeys: key.Type.Kind() == reflect.String,
		itemSize: keyed.Size(), textSize: text.Size(),
		keyOffset: key.Offset, textOffset: text.Field(2).Offset,
		itemScan: sizeof.HasPointers(keyed), valueScan: sizeof.HasPointers(value),
	}
	for words := range l.keyedCosts {
		l.keyedCosts[words] = allocated(l.itemSize, words, false, l.itemScan)
	}
	if value.Size() == wordBytes && value.Align() == int(wordBytes) {
		l.word = scalarWord
		if l.valueScan {
			l.word = pointerWord
		}
	}
	return l
}

// New returns an entry of a complete shape, whose optional parts are zero.
func New[K, V any](l *Layout, shape Shape, hash uint32, key K, value V) (e *Entry) {
	if unsafe.Sizeof(key) != unsafe.Sizeof("") || !l.textKeys || len(*(*string)(unsafe.Pointer(&key))) > MaxText {
		e = allocate[item[K, V]](shape)
		(*item[K, V])(unsafe.Pointer(e)).key = key
	} else {
		text := *(*string)(unsafe.Pointer(&key))
		switch len(text) / textStep {
		case 0:
			e = allocate[item[[textStep]byte, V]](shape)
		case 1:
			e = allocate[item[[2 * textStep]byte, V]](shape)
		default:
			e = allocate[item[[3 * textStep]byte, V]](shape)
		}
		stored := unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), l.textOffset)), 1+len(text))
		stored[0] = byte(len(text))
		copy(stored[1:], text)
		shape |= hasText
	}
	e.meta, e.hash = uint32(shape), hash
	*(*V)(unsafe.Add(unsafe.Pointer(e), valueOffset)) = value
	return e
}

// NewHolder returns an entry that is never published. It only carries a key and a value through
// code that does not know their types, and may be filled again and again.
func NewHolder[K, V any]() *Entry { return &new(item[K, V]).header }

// Hold puts a key in a holder.
func Hold[K, V any](holder *Entry, hash uint32, key K) {
	holder.hash, (*item[K, V])(unsafe.Pointer(holder)).key = hash, key
}

// ValueOf returns the address of e's value. Use Value for an entry that has been published.
func ValueOf[V any](e *Entry) *V { return (*V)(unsafe.Add(unsafe.Pointer(e), valueOffset)) }

// Value returns e's value.
func Value[V any](l *Layout, e *Entry) V {
	value := (*V)(unsafe.Add(unsafe.Pointer(e), valueOffset))
	switch {
	case unsafe.Sizeof(*value) != wordBytes || unsafe.Alignof(*value) != wordBytes: // decided at compile time
		return *value
	case l.word == pointerWord:
		pointer := atomic.LoadPointer((*unsafe.Pointer)(unsafe.Pointer(value)))
		return *(*V)(unsafe.Pointer(&pointer))
	}
	scalar := atomic.LoadUintptr((*uintptr)(unsafe.Pointer(value)))
	return *(*V)(unsafe.Pointer(&scalar))
}

// text returns the key of an entry with hasText. The result points into e.
func (l *Layout) text(e *Entry) string {
	length := (*byte)(unsafe.Add(unsafe.Pointer(e), l.textOffset))
	return unsafe.String((*byte)(unsafe.Add(unsafe.Pointer(length), 1)), *length)
}

// HasKey returns a test for whether an entry has a key. It is a function literal, which the compiler
// inlines where it is called once, far beyond its limit for a function.
func HasKey[K comparable](l *Layout) func(*Entry, K) bool {
	return func(e *Entry, key K) bool {
		if unsafe.Sizeof(key) != unsafe.Sizeof("") || Shape(atomic.LoadUint32(&e.meta))&hasText == 0 {
			return *(*K)(unsafe.Add(unsafe.Pointer(e), l.keyOffset)) == key
		}
		// Blocks of a fixed size, which may overlap, are compared in registers. Strings would cost a call.
		type half = [textStep / 2]byte
		type block = [textStep]byte
		text := *(*string)(unsafe.Pointer(&key))
		a, b, n := unsafe.Add(unsafe.Pointer(e), l.textOffset+1), unsafe.Pointer(unsafe.StringData(text)), len(text)
		switch {
		case int(*(*byte)(unsafe.Add(a, -1))) != n:
			return false
		case n >= textStep:
			return *(*block)(a) == *(*block)(b) && *(*block)(unsafe.Add(a, n-textStep)) == *(*block)(unsafe.Add(b, n-textStep)) &&
				(n <= 2*textStep || *(*block)(unsafe.Add(a, textStep)) == *(*block)(unsafe.Add(b, textStep)))
		case n >= textStep/2:
			return *(*half)(a) == *(*half)(b) && *(*half)(unsafe.Add(a, n-textStep/2)) == *(*half)(unsafe.Add(b, n-textStep/2))
		}
		return unsafe.String((*byte)(a), n) == text
	}
}

// BorrowKey returns e's key. A string may point into e, and then keeps e's value alive.
func BorrowKey[K any](l *Layout, e *Entry) K {
	if !e.Has(hasText) {
		return *(*K)(unsafe.Add(unsafe.Pointer(e), l.keyOffset))
	}
	text := l.text(e)
	return *(*K)(unsafe.Pointer(&text))
}

// Key returns e's key, for the caller to keep.
func Key[K any](l *Layout, e *Entry) K {
	key := BorrowKey[K](l, e)
	if e.Has(hasText) {
		*(*string)(unsafe.Pointer(&key)) = strings.Clone(l.text(e))
	}
	return key
}

var noText string

// KeyAddress returns the address of e's key, for measuring. A key that is text in the entry refers
// to nothing, so an empty string stands in for it, which must not be written.
func (l *Layout) KeyAddress(e *Entry) unsafe.Pointer {
	if e.Has(hasText) {
		return unsafe.Pointer(&noText)
	}
	return unsafe.Add(unsafe.Pointer(e), l.keyOffset)
}

// KeyIsText reports whether e's key is text in the entry itself.
func (e *Entry) KeyIsText() bool { return e.Has(hasText) }

// TextBytes returns the length of e's key if that is text in the entry, and otherwise 0.
func (l *Layout) TextBytes(e *Entry) int64 {
	if !e.Has(hasText) {
		return 0
	}
	return int64(len(l.text(e)))
}

// ValueAddress returns the address of the value of an entry that is not published yet.
func (e *Entry) ValueAddress() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(e), valueOffset) }

// WordValues reports whether values are one machine word, and so can be replaced in a published entry.
func (l *Layout) WordValues() bool { return l.word != notAWord }

// Word returns the bits of e's value if values are one word, and otherwise 0.
func (l *Layout) Word(e *Entry) uintptr {
	if l.word == notAWord {
		return 0
	}
	return atomic.LoadUintptr((*uintptr)(e.ValueAddress()))
}

// WordOf is Word for a value that is in no entry.
func WordOf[V any](l *Layout, value V) uintptr {
	if unsafe.Sizeof(value) != wordBytes || l.word == notAWord {
		return 0
	}
	return *(*uintptr)(unsafe.Pointer(&value))
}

// StoreWord replaces the value of a published entry with the one at value. It requires WordValues.
func (l *Layout) StoreWord(e *Entry, value unsafe.Pointer) {
	word := unsafe.Add(unsafe.Pointer(e), valueOffset)
	if l.word == pointerWord {
		atomic.StorePointer((*unsafe.Pointer)(word), *(*unsafe.Pointer)(value))
	} else {
		atomic.StoreUintptr((*uintptr)(word), *(*uintptr)(value))
	}
}

// CopyWord gives a holder the value of e. It requires WordValues.
func (l *Layout) CopyWord(holder, e *Entry) {
	if l.word == pointerWord {
		*ValueOf[unsafe.Pointer](holder) = Value[unsafe.Pointer](l, e)
	} else {
		*ValueOf[uintptr](holder) = Value[uintptr](l, e)
	}
}

// OverflowShare is what each entry is charged for the table's overflow buckets: their expected bytes per
// entry in churning tables. A flat share spares inserts and rehashing from reserving memory under a lock.
const OverflowShare = 4

// OwnCost returns the bytes that e itself takes, with its links but nothing that its key and value refer to.
func (l *Layout) OwnCost(e *Entry) int64 {
	shape, size, scan := Shape(e.Meta()), l.itemSize, l.itemScan
	if shape&hasText != 0 {
		size, scan = l.textSize+uintptr(len(l.text(e)))&^(textStep-1), l.valueScan
	}
	if shape&HasExtras != 0 {
		return allocated(size, shape.words(), true, true) + e.linksCost()
	}
	return allocated(size, shape.words(), false, scan)
}

// allocated returns the cost of an item of that size with its optional parts.
func allocated(size uintptr, words int, hasExtras, scan bool) int64 {
	if words != 0 {
		size = (size+7)&^7 + 8*uintptr(words)
	}
	if hasExtras {
		size += unsafe.Sizeof(extras{})
	}
	return sizeof.Alloc(size, scan) + OverflowShare
}

// Cost returns the bytes that e takes of the budget.
func (l *Layout) Cost(e *Entry) int64 {
	switch meta := e.Meta(); {
	case meta.Has(HasSize):
		return *e.sizeWord(meta) >> flagBits
	case !meta.Has(hasText):
		return l.keyedCosts[Shape(meta)&HasDeadline/HasDeadline]
	}
	return l.OwnCost(e)
}
