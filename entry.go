package ember

// An entry is one key with its value. It is immutable once published, except for its eviction
// field, its times under an idle timeout or refresh, and a value of one word (inplace.go).
//
// The type entry is only the header, so that tables, eviction and expiry need not know the types
// of keys and values. Those follow it in the same allocation, and what is optional comes before it:
//
//	[extras] [size] [deadline] header value key
//
// So an entry pays only for what it uses. Its flags give its shape: which of those parts it has.
// The casts between the parts, and those for one-word values, are all in this file.

import (
	"reflect"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/sizeof"
)

// The bits of entry.meta. Only the field and its format change after publication.
const (
	fieldMask  uint32 = 1<<24 - 1 // the eviction field; see lfu.go
	formatMask uint32 = 3 << 24   // which fieldFormat the field is in

	flagDeadline uint32 = 1 << 26 // there is a word for a deadline, which may be clock.Never
	flagSize     uint32 = 1 << 27 // there is a word for the bytes that key, value and tag links refer to
	flagExtras   uint32 = 1 << 28 // there are extras; implies both words
	flagAbsent   uint32 = 1 << 29 // a cached ErrNotFound, with no value; implies extras
	flagHeavy    uint32 = 1 << 30 // the value's free effort is above lazyFreeThreshold
	flagStated   uint32 = 1 << 31 // the size came from the Size option

	shapeShift = 26
	shapeMask  = flagDeadline | flagSize | flagExtras
)

type entry struct {
	meta uint32 // atomic once published; a plain word so that building an entry needs no fence
	hash uint32
}

// An item is an entry with what follows it.
type item[K comparable, V any] struct {
	entry
	value V // before the key, since a zero-size last field is padded
	key   K
}

// A prefixed is an item with what comes before it.
type prefixed[P any, K comparable, V any] struct {
	_      [0]atomic.Int64 // aligns the words on 32-bit platforms
	prefix P               //nolint:unused // reached by offsets; named, since nothing promises that the collector scans a blank field
	item[K, V]
}

type fullPrefix struct {
	extras extras   //nolint:unused // as prefix
	_      [2]int64 // size and deadline
}

// extras hold what few entries have.
type extras struct {
	_         [0]atomic.Int64
	refreshAt int64 // atomic; when the value turns stale, or clock.Never
	idle      time.Duration
	limit     int64 // the deadline that use cannot extend
	tags      []tagLink
	measured  bool
}

// newItem returns an item of the shape that flags ask for, with its prefix zero.
func newItem[K comparable, V any](flags, hash uint32, key K, value V) (it *item[K, V]) {
	switch flags & shapeMask {
	case 0:
		it = new(item[K, V])
	case flagDeadline, flagSize:
		it = &new(prefixed[int64, K, V]).item
	case flagDeadline | flagSize:
		it = &new(prefixed[[2]int64, K, V]).item
	default:
		it = &new(prefixed[fullPrefix, K, V]).item
	}
	it.meta, it.hash, it.key, it.value = flags, hash, key, value
	return it
}

// item returns the item that e heads. Use valueOf for a value that may be replaced in place.
func (*Cache[K, V]) item(e *entry) *item[K, V] { return (*item[K, V])(unsafe.Pointer(e)) }

// shapeCosts are the bytes that the allocator hands out for each shape, with its share of overflow buckets.
type shapeCosts [shapeMask>>shapeShift + 1]int64

func newShapeCosts[K comparable, V any]() (costs shapeCosts) {
	set := func(flags uint32, t reflect.Type) {
		costs[flags>>shapeShift] = sizeof.Alloc(t.Size(), sizeof.HasPointers(t)) + overflowShare
	}
	set(0, reflect.TypeFor[item[K, V]]())
	set(flagDeadline, reflect.TypeFor[prefixed[int64, K, V]]())
	set(flagSize, reflect.TypeFor[prefixed[int64, K, V]]())
	set(flagDeadline|flagSize, reflect.TypeFor[prefixed[[2]int64, K, V]]())
	set(shapeMask, reflect.TypeFor[prefixed[fullPrefix, K, V]]())
	return costs
}

// cost returns the bytes that e holds of the budget.
func (c *core) cost(e *entry) int64 {
	meta := e.loadMeta()
	cost := c.shapeCosts[meta&shapeMask>>shapeShift]
	if meta&flagSize != 0 {
		cost += *e.sizeWord(meta)
	}
	return cost
}

func (e *entry) loadMeta() uint32 { return atomic.LoadUint32(&e.meta) }

func (e *entry) has(flag uint32) bool { return e.loadMeta()&flag != 0 }

// present reports whether e, which may be nil, holds a value.
func (e *entry) present() bool { return e != nil && !e.has(flagAbsent) }

// deadlineWord requires flagDeadline.
func (e *entry) deadlineWord() *int64 { return (*int64)(unsafe.Add(unsafe.Pointer(e), -8)) }

// sizeWord requires flagSize in meta, which is e's.
func (e *entry) sizeWord(meta uint32) *int64 {
	return (*int64)(unsafe.Add(unsafe.Pointer(e), -8-8*int(meta&flagDeadline/flagDeadline)))
}

// extras requires flagExtras.
func (e *entry) extras() *extras {
	return (*extras)(unsafe.Add(unsafe.Pointer(e), -int(unsafe.Sizeof(fullPrefix{}))))
}

// deadline returns when e expires unless it is used again, or clock.Never.
func (e *entry) deadline() int64 {
	if !e.has(flagDeadline) {
		return clock.Never
	}
	return atomic.LoadInt64(e.deadlineWord())
}

// timed reports whether e can expire. The answer never changes.
func (e *entry) timed() bool { return e.deadline() != clock.Never }

// lifetime returns e's fixed deadline and its idle timeout.
func (e *entry) lifetime() lifetime {
	if e.has(flagExtras) {
		return lifetime{limit: e.extras().limit, idle: e.extras().idle}
	}
	return lifetime{limit: e.deadline()}
}

// measured reports whether e has a size. One with extras has the word for it in any case.
func (e *entry) measured() bool {
	return e.has(flagSize) && (!e.has(flagExtras) || e.extras().measured)
}

// size returns the bytes that a measured entry's key and value refer to.
func (e *entry) size() int64 { return *e.sizeWord(e.loadMeta()) - linksCost(len(e.tags())) }

// setSize gives an unpublished entry with flagSize its size.
func (e *entry) setSize(size int64) {
	*e.sizeWord(e.meta) += size
	if e.meta&flagExtras != 0 {
		e.extras().measured = true
	}
}

// tags returns the links of e, which may be nil.
func (e *entry) tags() []tagLink {
	if e == nil || !e.has(flagExtras) {
		return nil
	}
	return e.extras().tags
}

// refreshAt returns when e turns stale, or clock.Never.
func (e *entry) refreshAt() int64 {
	if !e.has(flagExtras) {
		return clock.Never
	}
	return atomic.LoadInt64(&e.extras().refreshAt)
}

// A wordKind says whether values are one machine word, which can be read and written atomically.
type wordKind uint8

const (
	notAWord wordKind = iota
	scalarWord
	pointerWord
)

const wordBytes = unsafe.Sizeof(uintptr(0))

func wordKindOf[V any]() wordKind {
	switch t := reflect.TypeFor[V](); {
	case t.Size() != wordBytes || t.Align() != int(wordBytes):
		return notAWord
	case sizeof.HasPointers(t):
		return pointerWord
	}
	return scalarWord
}

func asWord[V any](value *V) *uintptr { return (*uintptr)(unsafe.Pointer(value)) }

// valueOf returns the value of a published entry.
func (c *Cache[K, V]) valueOf(e *entry) V {
	value := &(*item[K, V])(unsafe.Pointer(e)).value
	switch {
	case unsafe.Sizeof(*value) != wordBytes || unsafe.Alignof(*value) != wordBytes: // decided at compile time
		return *value
	case c.word == pointerWord:
		pointer := atomic.LoadPointer((*unsafe.Pointer)(unsafe.Pointer(value)))
		return *(*V)(unsafe.Pointer(&pointer))
	}
	scalar := atomic.LoadUintptr((*uintptr)(unsafe.Pointer(value)))
	return *(*V)(unsafe.Pointer(&scalar))
}

// storeWord replaces the one-word value of a published entry.
func (c *Cache[K, V]) storeWord(e *entry, value V) {
	if word := unsafe.Pointer(&c.item(e).value); c.word == pointerWord {
		atomic.StorePointer((*unsafe.Pointer)(word), *(*unsafe.Pointer)(unsafe.Pointer(&value)))
	} else {
		atomic.StoreUintptr((*uintptr)(word), *asWord(&value))
	}
}
