// Package offheap keeps entries in memory that is mapped from the system, where the collector never looks.
//
// A stored entry has the same header and optional words as one on the heap, so the rest of the cache
// treats the two alike. Its key and value are bytes, and it has one of three forms:
//
//	small   one chunk:       stamp [words] header lengths key value
//	large   a chunk:         stamp [words] header lengths key pieces, each of which is a chunk: stamp bytes
//	huge    its own mapping: pins stamp [words] header lengths key value
//
// Nothing here points into the Go heap. The collector protects none of it, so a published entry may be
// touched only under its shard's lock, and may be moved whenever that is not held. One that has been
// unlinked belongs to whoever unlinked it, who must Free it.
//
// Locks are taken in this order: Store.compacting, a shard's, a class's, the supply of pages.
package offheap

import (
	"bytes"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/prefetch"
)

const (
	// MaxKey is the most bytes that a key may have.
	MaxKey = 1<<keyBits - 1

	keyBits      = 23
	lengthsBytes = 8
	pinsBytes    = 8
	pointerBytes = bits.UintSize / 8
	pieceBytes   = maxChunk - stampBytes

	// surelySmall bytes of key and value fit in one chunk with any optional words.
	surelySmall = maxChunk - 128

	// maxLarge bounds what is copied under a shard's lock, to tens of microseconds. A huge value is pinned instead.
	maxLarge = 512 << 10
)

// A Store holds the entries of one cache. It is safe for concurrent use.
type Store struct {
	classes    []class
	recycled   []atomic.Pointer[chunk] // by stripe and class; see recycle.go
	closed     atomic.Bool
	_          [64]byte
	pages      pages
	mover      Mover
	compacting sync.Mutex
}

// New returns an empty Store, which has mapped nothing yet.
func New(mover Mover) *Store {
	s := &Store{classes: make([]class, len(classSizes)), mover: mover}
	s.recycled = make([]atomic.Pointer[chunk], recycleStripes*len(classSizes))
	s.pages.mappings = new(Mappings)
	for i, size := range classSizes {
		s.classes[i].size, s.classes[i].capacity = size, chunksPerPage(size)
	}
	return s
}

// Mappings returns all of s's memory.
func (s *Store) Mappings() *Mappings { return s.pages.mappings }

// Resident returns about how much memory s holds.
func (s *Store) Resident() int64 { return s.pages.mappings.resident.Load() }

// ReleaseSpares gives back the few chunks and empty pages that s keeps for reuse. Once closed is set, it keeps none.
func (s *Store) ReleaseSpares(closed bool) {
	if closed {
		s.closed.Store(true)
	}
	for class := range s.classes {
		s.freeRecycled(class)
	}
	s.pages.releaseSpares(closed)
}

// A plan says where the parts of an entry lie.
type plan struct {
	prefix     int // the bytes of the optional words
	key, value int
}

// lengths is the word after an entry's header: the length of its value, a bit that tells nil from empty, and the length of its key.
func lengths(e *entry.Entry) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(e), entry.HeaderBytes))
}

const nilValue = 1 << keyBits

func planOf(e *entry.Entry) plan {
	return plan{e.Meta().Shape().PrefixBytes(), int(*lengths(e) & MaxKey), ValueLen(e)}
}

// body returns the offset of the value, or of the list of its pieces, from the stamp.
func (p plan) body() int { return stampBytes + p.prefix + entry.HeaderBytes + lengthsBytes + p.key }

// pieces returns the number of pieces, which is 0 unless the entry is large, and the size of its first chunk or its mapping.
func (p plan) pieces() (n, size int) {
	if whole := p.body() + p.value; whole <= maxChunk {
		return 0, whole
	}
	n = (p.value + pieceBytes - 1) / pieceBytes
	if size = roundUp(p.body(), pointerBytes) + n*pointerBytes; p.value > maxLarge || size > maxChunk {
		return 0, roundUp(pinsBytes+p.body()+p.value+1, systemPage) // one more, so that an empty value lies inside
	}
	return n, size
}

func (p plan) pieceLen(i int) int { return min(p.value-i*pieceBytes, pieceBytes) }

// Cost returns the memory that an entry takes, with its share of the gaps in pages.
func Cost(shape entry.Shape, keyLen, valueLen int) int64 {
	p := plan{shape.PrefixBytes(), keyLen, valueLen}
	n, size := p.pieces()
	if size > maxChunk {
		return int64(size)
	}
	cost := chunkCost(size)
	if n > 0 {
		cost += (n-1)*chunkCost(maxChunk) + chunkCost(stampBytes+p.pieceLen(n-1))
	}
	return int64(cost + cost/slackShare)
}

func (p plan) first(e *entry.Entry) *chunk {
	return (*chunk)(unsafe.Add(unsafe.Pointer(e), -p.prefix-stampBytes))
}

func (p plan) entryIn(first *chunk) *entry.Entry {
	return (*entry.Entry)(unsafe.Add(unsafe.Pointer(first), stampBytes+p.prefix))
}

// list returns the addresses of e's n pieces. They are kept as numbers, since a pointer's store would show the collector what the memory held before.
func (p plan) list(e *entry.Entry, n int) []uintptr {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*uintptr)(unsafe.Add(unsafe.Pointer(p.first(e)), roundUp(p.body(), pointerBytes))), n)
}

func pieceAt(address *uintptr) *chunk { return *(**chunk)(unsafe.Pointer(address)) }

// piece returns the part of the value that is in the ith piece. It asks for the next, which the processor cannot foresee.
func (p plan) piece(list []uintptr, i int) []byte {
	if i+1 < len(list) {
		prefetch.Bytes(unsafe.Pointer(pieceAt(&list[i+1])), p.pieceLen(i+1))
	}
	return pieceAt(&list[i]).bytes(stampBytes + p.pieceLen(i))[stampBytes:]
}

func (p plan) pins(e *entry.Entry) *atomic.Int64 {
	return (*atomic.Int64)(unsafe.Add(unsafe.Pointer(p.first(e)), -pinsBytes))
}

// Alloc returns a stored entry with the shape of like, and room for a key and a value. Call Fill next,
// or Free. It touches little of a huge entry's memory. No lock may be held.
func (s *Store) Alloc(like *entry.Entry, keyLen, valueLen int) (*entry.Entry, error) {
	p := plan{like.Meta().Shape().PrefixBytes(), keyLen, valueLen}
	n, size := p.pieces()
	first, err := s.allocFirst(size)
	if err != nil {
		return nil, err
	}
	e := p.entryIn(first)
	like.InitStored(e)
	p.putLengths(e)
	list := p.list(e, n)
	clear(list)
	for i := range list {
		piece, err := s.allocChunk(stampBytes + p.pieceLen(i))
		if err != nil {
			s.Free(e)
			return nil, err
		}
		list[i] = uintptr(unsafe.Pointer(piece))
	}
	return e, nil
}

func (s *Store) allocFirst(size int) (*chunk, error) {
	if size <= maxChunk {
		if recycled := s.takeRecycled(classOf(size)); recycled != nil {
			return recycled, nil
		}
		return s.allocChunk(size)
	}
	memory, err := s.Mappings().add(size)
	if err != nil {
		return nil, err
	}
	s.Mappings().count(size)
	return (*chunk)(unsafe.Pointer(&memory[pinsBytes])), nil
}

func (s *Store) allocChunk(size int) (*chunk, error) {
	index := classOf(size)
	c := &s.classes[index]
	if taken := c.take(); taken != nil {
		return taken, nil
	}
	s.Compact()
	p, err := s.pages.take()
	if err != nil {
		return nil, err
	}
	return c.addPage(p, index), nil
}

// Fill copies a key and a value, of the lengths given to Alloc, into e. No lock may be held.
func (s *Store) Fill(e *entry.Entry, key, value []byte) {
	p := planOf(e)
	n, size := p.pieces()
	for owed := size; owed > maxChunk && s.Compact(); {
		owed -= pageBytes // the entries that were evicted for a huge one have left gaps, and not pages
	}
	copy(Key(e), key)
	p.putValue(e, n, value)
}

// Overwrite gives a published entry another value, if that takes chunks of the same sizes. The shard's lock is held.
func Overwrite(e *entry.Entry, value []byte) bool {
	old := planOf(e)
	p := plan{old.prefix, old.key, len(value)}
	oldN, oldSize := old.pieces()
	n, size := p.pieces()
	if n != oldN || max(size, oldSize) > maxChunk || classOf(size) != classOf(oldSize) ||
		n > 0 && classOf(stampBytes+p.pieceLen(n-1)) != classOf(stampBytes+old.pieceLen(n-1)) {
		return false
	}
	p.putValue(e, n, value)
	return true
}

func (p plan) putLengths(e *entry.Entry) { *lengths(e) = uint64(p.value)<<(keyBits+1) | uint64(p.key) }

// putValue copies value into e, which has n pieces.
func (p plan) putValue(e *entry.Entry, n int, value []byte) {
	p.putLengths(e)
	if value == nil {
		*lengths(e) |= nilValue
	}
	if n == 0 {
		copy(p.first(e).bytes(p.body() + p.value)[p.body():], value)
	}
	for i, list := 0, p.list(e, n); i < n; i++ {
		copy(p.piece(list, i), value[i*pieceBytes:])
	}
}

// Stamp gives e its serial number, which is not zero, as it is published. The shard's lock is held.
func Stamp(e *entry.Entry, serial uint32) {
	p, stamp := planOf(e), StampFor(e.Hash(), serial)
	n, _ := p.pieces()
	p.first(e).stamp.Store(stamp)
	for i, list := 0, p.list(e, n); i < n; i++ {
		pieceAt(&list[i]).stamp.Store(stamp)
	}
}

// StampFor returns the stamp of the entry with that hash and serial number.
func StampFor(hash, serial uint32) uint64 { return uint64(hash)<<32 | uint64(serial) }

// StampOf returns the number that tells e from all other entries. It stays the same when e is moved.
func StampOf(e *entry.Entry) uint64 {
	return plan{prefix: e.Meta().Shape().PrefixBytes()}.first(e).stamp.Load()
}

// Serial returns the number that tells e from the other entries that have had its hash.
func Serial(e *entry.Entry) uint32 { return uint32(StampOf(e)) }

// Key returns the memory of e's key, which is aligned to 8 bytes.
func Key(e *entry.Entry) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(lengths(e))), lengthsBytes+*lengths(e)&MaxKey)[lengthsBytes:]
}

// ValueLen returns the length of e's value.
func ValueLen(e *entry.Entry) int { return int(*lengths(e) >> (keyBits + 1)) }

// AppendValue appends e's value to dst. It returns nil only if both are nil.
func AppendValue(dst []byte, e *entry.Entry) []byte {
	keyLen, valueLen := int(*lengths(e)&MaxKey), ValueLen(e)
	if keyLen+valueLen > surelySmall {
		p := planOf(e)
		if n, _ := p.pieces(); n > 0 {
			return p.appendPieces(dst, p.list(e, n))
		}
	}
	value := unsafe.Slice((*byte)(unsafe.Pointer(lengths(e))), lengthsBytes+keyLen+valueLen)[lengthsBytes+keyLen:]
	if dst != nil || *lengths(e)&nilValue != 0 {
		return append(dst, value...)
	}
	copied := make([]byte, len(value))
	copy(copied, value)
	return copied
}

func (p plan) appendPieces(dst []byte, list []uintptr) []byte {
	if dst == nil {
		pieces := make([][]byte, 0, maxLarge/pieceBytes+1)
		for i := range list {
			pieces = append(pieces, p.piece(list, i))
		}
		return bytes.Join(pieces, nil) // unlike make, it does not clear the memory first
	}
	dst = slices.Grow(dst, p.value)
	for i := range list {
		dst = append(dst, p.piece(list, i)...)
	}
	return dst
}

// Pin reports whether e is huge, and if so keeps it where it is, so that its value can be read
// without the shard's lock. The caller must then Free it, like its owner.
func Pin(e *entry.Entry) bool {
	if ValueLen(e) <= maxLarge {
		return false
	}
	planOf(e).pins(e).Add(1)
	return true
}

// Free frees an entry that is not published, once every Pin has been freed too.
func (s *Store) Free(e *entry.Entry) {
	p := planOf(e)
	n, size := p.pieces()
	if size > maxChunk {
		if pins := p.pins(e); pins.Add(-1) < 0 {
			s.Mappings().Free(unsafe.Slice((*byte)(unsafe.Pointer(pins)), size))
		}
		return
	}
	list := p.list(e, n)
	for i := 0; i < n && list[i] != 0; i++ {
		prefetch.Line(unsafe.Pointer(pieceAt(&list[i])))
		prefetch.Line(unsafe.Pointer(pageOf(pieceAt(&list[i]))))
	}
	for i := 0; i < n && list[i] != 0; i++ {
		s.freeChunk(pieceAt(&list[i]))
	}
	s.recycle(p.first(e), classOf(size))
}

func (s *Store) freeChunk(c *chunk) {
	if empty := s.classes[pageOf(c).class].free(c); empty != nil {
		s.pages.giveBack(empty)
	}
}

// relocate copies the chunk from, of that size, to another, if it is a part of e. It returns where e is now.
func relocate(e *entry.Entry, from, to *chunk, size int) (_ *entry.Entry, ok bool) {
	p := planOf(e)
	n, _ := p.pieces()
	if p.first(e) == from {
		e, ok = p.entryIn(to), true
	} else {
		for i, list := 0, p.list(e, n); i < n && !ok; i++ {
			if ok = pieceAt(&list[i]) == from; ok {
				list[i] = uintptr(unsafe.Pointer(to))
			}
		}
	}
	if ok {
		copy(to.bytes(size), from.bytes(size))
	}
	return e, ok
}
