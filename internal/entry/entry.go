// Package entry lays out one key with its value in memory. All raw access to an entry's words is here.
//
// The type Entry is only the header, so that tables, eviction and expiry need not know the types of
// keys and values. Those follow it in the same allocation, and what is optional comes before it:
//
//	[extras] [refresh] [idle] [size] [deadline] header value key
//
// So an entry pays only for what it uses, and its Shape says which parts it has. A short string key
// is kept as text in the entry itself, which saves an allocation and a cache miss.
//
// An entry is immutable once published, except for its eviction field, its deadline and limit, its next
// attempt at a refresh, and a value of one word. Those are read and written atomically.
package entry

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
	"github.com/ember/ember/internal/tags"
)

// An Entry is the header of a key with its value.
type Entry struct {
	meta uint32 // atomic once published; a plain word so that building an entry needs no fence
	hash uint32
}

// Meta is an entry's Shape above its eviction field.
type Meta uint32

// FieldMask selects the bits of a Meta that belong to eviction.
const FieldMask = 1<<26 - 1

// A Shape is the set of optional parts that an entry has.
type Shape uint32

// The parts.
const (
	HasDeadline Shape = 1 << (26 + iota) // a deadline, which may be clock.Never
	HasSize                              // a cost, and Flags
	HasIdle                              // an idle timeout, and the limit that use cannot extend
	HasRefresh                           // when the value turns stale, and the next attempt to reload it
	HasExtras                            // tags, shares, or the flag Absent
	hasText                              // the key is text in the entry itself

	// Larger are the parts that come only together with HasDeadline and HasSize.
	Larger = HasIdle | HasRefresh | HasExtras
)

// Complete adds to s the parts that its others come with.
func (s Shape) Complete() Shape {
	if s&Larger != 0 {
		return s | HasDeadline | HasSize
	}
	return s
}

// words returns how many 8-byte words the parts of s take, without the extras.
func (s Shape) words() int {
	return bits.OnesCount32(uint32(s&(HasDeadline|HasSize))) + 2*bits.OnesCount32(uint32(s&(HasIdle|HasRefresh)))
}

// Has reports whether the entry has any of those parts.
func (m Meta) Has(parts Shape) bool { return Shape(m)&parts != 0 }

// Shape returns the entry's parts.
func (m Meta) Shape() Shape { return Shape(m) &^ (FieldMask | hasText) }

// Field returns the eviction field.
func (m Meta) Field() uint32 { return uint32(m) & FieldMask }

// Meta returns e's shape and its present field.
func (e *Entry) Meta() Meta { return Meta(atomic.LoadUint32(&e.meta)) }

// Has reports whether e has any of those parts.
func (e *Entry) Has(parts Shape) bool { return Shape(atomic.LoadUint32(&e.meta))&parts != 0 }

// Hash returns the hash of e's key.
func (e *Entry) Hash() uint32 { return e.hash }

// InitField sets the eviction field of an entry that is not published yet.
func (e *Entry) InitField(field uint32) { e.meta = e.meta&^FieldMask | field }

// SetField sets the eviction field. meta is e's. Of two racing calls, either may win.
func (e *Entry) SetField(meta Meta, field uint32) {
	atomic.StoreUint32(&e.meta, uint32(meta)&^FieldMask|field)
}

// word returns the nth word before the header, counting from 1.
func (e *Entry) word(n int) *int64 { return (*int64)(unsafe.Add(unsafe.Pointer(e), -8*n)) }

// Flags are facts about an entry that has HasSize. They share a word with its cost.
type Flags int64

// The flags.
const (
	Measured  Flags = 1 << iota // the cost includes what key and value refer to
	Stated                      // the value's size was given with the write
	Heavy                       // releasing the value is worth a trip to the freeing goroutine
	Absent                      // the entry caches the absence of a value; it needs HasExtras
	Stored                      // it is off the heap; see offheap.go
	Copy                        // it is a copy of such an entry
	wallLimit                   // the limit is a wall reading
	oneLink                     // it has exactly one tag, so its cost is known without reading its links

	flagBits = iota
)

func (e *Entry) sizeWord(meta Meta) *int64 {
	return e.word(1 + int(Shape(meta)&HasDeadline/HasDeadline))
}

// Is reports whether e has any of those flags.
func (e *Entry) Is(flags Flags) bool { return e.Flags()&flags != 0 }

// Flags returns e's flags.
func (e *Entry) Flags() Flags {
	if meta := e.Meta(); meta.Has(HasSize) {
		return Flags(*e.sizeWord(meta)) & (wallLimit - 1)
	}
	return 0
}

// InitSize gives an unpublished entry with HasSize its cost and flags.
func (e *Entry) InitSize(cost int64, flags Flags) {
	word := e.sizeWord(Meta(e.meta))
	*word = cost<<flagBits | int64(flags|Flags(*word)&(wallLimit|oneLink))
}

// Present reports whether e, which may be nil, holds a value.
func (e *Entry) Present() bool {
	return e != nil && (!e.Has(HasExtras) || Flags(*e.word(2))&Absent == 0)
}

// extras are the only optional part with pointers, so they come first in the allocation.
type extras struct {
	_     [0]atomic.Int64
	links *tags.Link
	other unsafe.Pointer // the *Origin of a Copy, and otherwise the *sizeof.Shares
}

func (e *Entry) extras() *extras {
	return (*extras)(unsafe.Add(unsafe.Pointer(e), -8*Shape(e.Meta()).words()-int(unsafe.Sizeof(extras{}))))
}

// InitExtras gives an unpublished entry with HasExtras links for that many tags, and its shares.
func (e *Entry) InitExtras(links int, shares *sizeof.Shares) {
	*e.extras() = extras{links: tags.NewLinks(links), other: unsafe.Pointer(shares)}
	if links == 1 {
		*e.word(2) |= int64(oneLink)
	}
}

// InheritTags gives an unpublished entry with HasExtras the very links of the entry that it is to replace.
// A link names its entry by hash, so it serves either.
func (e *Entry) InheritTags(old *Entry) {
	e.extras().links = old.extras().links
	*e.word(2) |= *old.word(2) & int64(oneLink)
}

// linksCost returns the bytes that the links of an entry with HasExtras take.
func (e *Entry) linksCost() int64 {
	if Flags(*e.word(2))&oneLink != 0 {
		return tags.LinksCost(1)
	}
	return e.Tags().Cost()
}

// HasTags reports whether e, which may be nil, has any tag. It does not read the links.
func (e *Entry) HasTags() bool { return e != nil && e.Has(HasExtras) && e.extras().links != nil }

// Shares returns what e holds together with other entries, or nil.
func (e *Entry) Shares() *sizeof.Shares {
	if !e.Has(HasExtras) || e.Is(Copy) {
		return nil
	}
	return (*sizeof.Shares)(e.extras().other)
}

// Tags returns the links of e, which may be nil. A Stored entry does not have them itself.
func (e *Entry) Tags() tags.Links {
	if e == nil || !e.Has(HasExtras) {
		return nil
	}
	return e.extras().links.All()
}
