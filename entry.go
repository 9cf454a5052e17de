package ember

// An entry is one key with its value. It is immutable once published, except for its eviction
// field, its times under an idle timeout or refresh, and a value of one word (shortcut.go).
//
// An entry pays only for what it uses. It is allocated in one of four shapes, each a prefix of
// the next, and its flags say which. The casts for that, and for one-word values, are all in this file.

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

type entry[K comparable, V any] struct {
	meta  uint32 // atomic once published; a plain word so that building an entry needs no fence
	hash  uint32
	value V // before the key, since a zero-size last field is padded
	key   K
}

type entryWithWord[K comparable, V any] struct {
	entry[K, V]
	_     [0]atomic.Int64 // aligns first on 32-bit platforms
	first int64           // the deadline, or the size if there is none
}

type entryWithWords[K comparable, V any] struct {
	entryWithWord[K, V]
	second int64 // the size
}

type entryWithExtras[K comparable, V any] struct {
	entryWithWords[K, V]
	extras extras
}

// extras hold what few entries have.
type extras struct {
	refreshAt int64 // atomic; when the value turns stale, or clock.Never
	idle      time.Duration
	limit     int64 // the deadline that use cannot extend
	tags      []tagLink
	measured  bool
}

// allocEntry returns a zero entry of the shape that flags ask for.
func allocEntry[K comparable, V any](flags uint32) *entry[K, V] {
	switch flags & shapeMask {
	case 0:
		return new(entry[K, V])
	case flagDeadline, flagSize:
		return &new(entryWithWord[K, V]).entry
	case flagDeadline | flagSize:
		return &new(entryWithWords[K, V]).entry
	}
	return &new(entryWithExtras[K, V]).entry
}

// shapeCosts are the bytes that the allocator hands out for each shape, with its share of overflow buckets.
type shapeCosts [shapeMask>>shapeShift + 1]int64

func newShapeCosts[K comparable, V any]() (costs shapeCosts) {
	set := func(flags uint32, t reflect.Type) {
		costs[flags>>shapeShift] = sizeof.Alloc(t.Size(), sizeof.HasPointers(t)) + overflowShare
	}
	set(0, reflect.TypeFor[entry[K, V]]())
	set(flagDeadline, reflect.TypeFor[entryWithWord[K, V]]())
	set(flagSize, reflect.TypeFor[entryWithWord[K, V]]())
	set(flagDeadline|flagSize, reflect.TypeFor[entryWithWords[K, V]]())
	set(shapeMask, reflect.TypeFor[entryWithExtras[K, V]]())
	return costs
}

func (e *entry[K, V]) loadMeta() uint32 { return atomic.LoadUint32(&e.meta) }

func (e *entry[K, V]) has(flag uint32) bool { return atomic.LoadUint32(&e.meta)&flag != 0 }

// deadlineWord requires flagDeadline.
func (e *entry[K, V]) deadlineWord() *int64 {
	return &(*entryWithWord[K, V])(unsafe.Pointer(e)).first
}

// sizeWord requires flagSize in meta, which is e's.
func (e *entry[K, V]) sizeWord(meta uint32) *int64 {
	if meta&flagDeadline == 0 {
		return &(*entryWithWord[K, V])(unsafe.Pointer(e)).first
	}
	return &(*entryWithWords[K, V])(unsafe.Pointer(e)).second
}

// extras requires flagExtras.
func (e *entry[K, V]) extras() *extras {
	return &(*entryWithExtras[K, V])(unsafe.Pointer(e)).extras
}

// deadline returns when e expires unless it is used again, or clock.Never.
func (e *entry[K, V]) deadline() int64 {
	if atomic.LoadUint32(&e.meta)&flagDeadline == 0 {
		return clock.Never
	}
	return atomic.LoadInt64(&(*entryWithWord[K, V])(unsafe.Pointer(e)).first)
}

// timed reports whether e can expire. The answer never changes.
func (e *entry[K, V]) timed() bool { return e.deadline() != clock.Never }

// lifetime returns e's fixed deadline and its idle timeout.
func (e *entry[K, V]) lifetime() lifetime {
	if e.has(flagExtras) {
		return lifetime{limit: e.extras().limit, idle: e.extras().idle}
	}
	return lifetime{limit: e.deadline()}
}

// measured reports whether e has a size. One with extras has the word for it in any case.
func (e *entry[K, V]) measured() bool {
	return e.has(flagSize) && (!e.has(flagExtras) || e.extras().measured)
}

// size returns the bytes that a measured entry's key and value refer to.
func (e *entry[K, V]) size() int64 { return *e.sizeWord(e.loadMeta()) - linksCost(len(e.tags())) }

// setSize gives an unpublished entry with flagSize its size.
func (e *entry[K, V]) setSize(size int64) {
	*e.sizeWord(e.meta) += size
	if e.meta&flagExtras != 0 {
		e.extras().measured = true
	}
}

// liveTags is tags for an entry that may be nil.
func (e *entry[K, V]) liveTags() []tagLink {
	if e == nil {
		return nil
	}
	return e.tags()
}

func (e *entry[K, V]) tags() []tagLink {
	if !e.has(flagExtras) {
		return nil
	}
	return e.extras().tags
}

// refreshAt returns when e turns stale, or clock.Never.
func (e *entry[K, V]) refreshAt() int64 {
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

func wordKindOf[V any]() wordKind {
	switch t := reflect.TypeFor[V](); {
	case t.Size() != unsafe.Sizeof(uintptr(0)) || t.Align() != int(t.Size()):
		return notAWord
	case sizeof.HasPointers(t):
		return pointerWord
	}
	return scalarWord
}

func asWord[V any](value *V) *uintptr { return (*uintptr)(unsafe.Pointer(value)) }

// valueOf returns the value of a published entry.
func (c *Cache[K, V]) valueOf(e *entry[K, V]) V {
	if unsafe.Sizeof(e.value) == unsafe.Sizeof(uintptr(0)) { // decided at compile time
		switch c.word {
		case pointerWord:
			pointer := atomic.LoadPointer((*unsafe.Pointer)(unsafe.Pointer(&e.value)))
			return *(*V)(unsafe.Pointer(&pointer))
		case scalarWord:
			scalar := atomic.LoadUintptr((*uintptr)(unsafe.Pointer(&e.value)))
			return *(*V)(unsafe.Pointer(&scalar))
		}
	}
	return e.value
}

// storeWord replaces the one-word value of a published entry.
func (c *Cache[K, V]) storeWord(e *entry[K, V], value V) {
	if c.word == pointerWord {
		atomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&e.value)), *(*unsafe.Pointer)(unsafe.Pointer(&value)))
	} else {
		atomic.StoreUintptr(asWord(&e.value), *asWord(&value))
	}
}

// cost returns the bytes that e holds of the budget.
func (c *Cache[K, V]) cost(e *entry[K, V]) int64 {
	meta := atomic.LoadUint32(&e.meta)
	cost := c.shapeCosts[meta&shapeMask>>shapeShift]
	if meta&flagSize != 0 {
		cost += *e.sizeWord(meta)
	}
	return cost
}
