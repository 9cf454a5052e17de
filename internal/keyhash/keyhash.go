// Package keyhash hashes comparable keys to 32 well-mixed bits.
package keyhash

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

type method uint8

const (
	byRuntime method = iota // the runtime's own hash, which cannot be given a chosen seed
	byWord                  // an integer, mixed inline
	byParts                 // reproducible: each field in turn
	byNothing               // every key collides
)

// A Hasher hashes keys of one type. Equal keys have equal hashes.
type Hasher[K comparable] struct {
	method    method
	irregular bool // some values are not equal to themselves
	secret    [2]uint64
	seed      maphash.Seed
	parts     []part
}

// A part is a field or element of a key that has no fields itself.
type part struct {
	kind         reflect.Kind
	offset, size uintptr
}

// Random returns a Hasher whose results a stranger cannot predict.
func Random[K comparable]() Hasher[K] { return newHasher[K](rand.Uint64(), false) }

// Seeded returns a Hasher that gives the same results in every process,
// unless K contains pointers, channels or interfaces.
func Seeded[K comparable](seed uint64) Hasher[K] { return newHasher[K](seed, true) }

// Colliding returns a Hasher that gives every key the same hash, for tests.
func Colliding[K comparable]() Hasher[K] {
	h := Random[K]()
	h.method = byNothing
	return h
}

func newHasher[K comparable](seed uint64, reproducible bool) Hasher[K] {
	source := rand.NewPCG(seed, seed)
	h := Hasher[K]{seed: maphash.MakeSeed(), secret: [2]uint64{source.Uint64(), source.Uint64()}}
	t := reflect.TypeFor[K]()
	parts := appendParts(nil, t, 0)
	for _, p := range parts {
		switch p.kind {
		case reflect.Float32, reflect.Float64:
			h.irregular = true
		case reflect.Interface:
			h.irregular, reproducible = true, false
		case reflect.Pointer, reflect.Chan, reflect.UnsafePointer:
			reproducible = false
		}
	}
	switch {
	case t.Kind() >= reflect.Int && t.Kind() <= reflect.Uintptr && t.Size() >= 4:
		h.method = byWord
	case reproducible:
		h.method, h.parts = byParts, parts
	}
	return h
}

func appendParts(parts []part, t reflect.Type, offset uintptr) []part {
	switch t.Kind() {
	case reflect.Struct:
		for i := range t.NumField() {
			if f := t.Field(i); f.Name != "_" { // == ignores blank fields
				parts = appendParts(parts, f.Type, offset+f.Offset)
			}
		}
	case reflect.Array:
		if t.Elem().Kind() == reflect.Uint8 {
			return append(parts, part{reflect.Array, offset, t.Size()})
		}
		for i := range uintptr(t.Len()) {
			parts = appendParts(parts, t.Elem(), offset+i*t.Elem().Size())
		}
	case reflect.Complex64:
		parts = appendParts(parts, reflect.TypeFor[[2]float32](), offset)
	case reflect.Complex128:
		parts = appendParts(parts, reflect.TypeFor[[2]float64](), offset)
	default:
		parts = append(parts, part{t.Kind(), offset, t.Size()})
	}
	return parts
}

// Findable reports whether key equals itself, which a NaN does not.
func (h *Hasher[K]) Findable(key K) bool {
	same := key
	return !h.irregular || key == same
}

// IsWord reports whether Word may be used in place of Hash.
func (h *Hasher[K]) IsWord() bool { return h.method == byWord }

// Word is Hash for an integer key. It is separate so that it can be inlined.
func (h *Hasher[K]) Word(key K) uint32 {
	word := uint64(*(*uint32)(unsafe.Pointer(&key)))
	if unsafe.Sizeof(key) == 8 {
		word = *(*uint64)(unsafe.Pointer(&key))
	}
	// One multiplication leaves runs of integers in a lattice; the second breaks it up.
	hi, lo := bits.Mul64(word^h.secret[0], word^h.secret[1])
	return uint32((hi ^ lo) * 0x9e3779b97f4a7c15 >> 32)
}

// Hash returns the hash of key. Like a map, it panics if key holds an unhashable value.
func (h *Hasher[K]) Hash(key K) uint32 {
	switch h.method {
	case byRuntime:
		return uint32(maphash.Comparable(h.seed, key))
	case byWord:
		return h.Word(key)
	case byParts:
		return hashParts(unsafe.Pointer(&key), h.parts, h.secret[0])
	}
	maphash.Comparable(h.seed, key) // an unhashable key panics here too
	return 0
}

func hashParts(key unsafe.Pointer, parts []part, seed uint64) uint32 {
	var digest xxhash.Digest
	digest.ResetWithSeed(seed)
	var word [8]byte
	for _, p := range parts {
		at := unsafe.Add(key, p.offset)
		data := word[:]
		switch p.kind {
		case reflect.String:
			s := *(*string)(at)
			_, _ = digest.WriteString(s) // a Digest never fails
			binary.LittleEndian.PutUint64(data, uint64(len(s)))
		case reflect.Float32:
			binary.LittleEndian.PutUint64(data, floatBits(float64(*(*float32)(at))))
		case reflect.Float64:
			binary.LittleEndian.PutUint64(data, floatBits(*(*float64)(at)))
		default:
			data = unsafe.Slice((*byte)(at), p.size)
		}
		_, _ = digest.Write(data)
	}
	return uint32(digest.Sum64())
}

// floatBits gives 0 and -0, which are equal, the same bits.
func floatBits(f float64) uint64 {
	if f == 0 {
		return 0
	}
	return math.Float64bits(f)
}
