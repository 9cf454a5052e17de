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
	byWord                  // an integer
	byText                  // a string
	byMemory                // a struct or array whose bytes are its value
	byParts                 // reproducible: each field in turn
	byNothing               // every key collides
)

// A Hasher hashes keys of one type. Equal keys have equal hashes.
type Hasher[K comparable] struct {
	method    method
	irregular bool // some values are not equal to themselves
	mixer
	parts []part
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
	h := Hasher[K]{mixer: mixer{seed: maphash.MakeSeed()}}
	for i := range h.secret {
		h.secret[i] = source.Uint64()
	}
	t := reflect.TypeFor[K]()
	parts := appendParts(nil, t, 0)
	var plainBytes uintptr // in parts that are equal exactly if their bytes are
	for _, p := range parts {
		switch p.kind {
		default:
			plainBytes += p.size
		case reflect.String:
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
	case t.Kind() == reflect.String:
		h.method = byText
	case plainBytes == t.Size():
		h.method = byMemory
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

// Hash returns the hash of key. Like a map, it panics if key holds an unhashable value.
func (h *Hasher[K]) Hash(key K) uint32 { return h.Inline()(key) }

// Inline returns Hash, for hot paths: the compiler inlines a function literal that is called once,
// far beyond its limit for a method. Tests of K's size are decided at compile time.
//
// This code is compiled in the package that chooses K, where helpers of this package would not be inlined.
func (h *Hasher[K]) Inline() func(K) uint32 {
	return func(key K) uint32 {
		var first, last uint64
		switch size := unsafe.Sizeof(key); {
		case size == 8 && h.method == byWord:
			first = *(*uint64)(unsafe.Pointer(&key))
			last = first
		case size == 4 && h.method == byWord:
			first = uint64(*(*uint32)(unsafe.Pointer(&key)))
			last = first
		case size == unsafe.Sizeof("") && h.method == byText:
			return h.text(*(*string)(unsafe.Pointer(&key)))
		case size > 8 && size <= 16 && unsafe.Alignof(key) >= 4 && h.method == byMemory:
			// The fields were just stored one by one, and a load that spans two would wait for all earlier cache misses.
			stored := key
			head, tail := (*[2]uint32)(unsafe.Pointer(&stored)), (*[2]uint32)(unsafe.Add(unsafe.Pointer(&stored), size-8))
			first, last = uint64(head[0])+uint64(head[1])<<32, uint64(tail[0])+uint64(tail[1])<<32
		default:
			return h.hashSlow(key)
		}
		hi, lo := bits.Mul64(first^h.secret[0], last^h.secret[1])
		hi, lo = bits.Mul64(hi^lo, scrambler)
		return uint32(hi ^ lo)
	}
}

func (h *Hasher[K]) hashSlow(key K) uint32 {
	switch h.method {
	case byMemory:
		return h.text(unsafe.String((*byte)(unsafe.Pointer(&key)), unsafe.Sizeof(key)))
	case byParts:
		return hashParts(unsafe.Pointer(&key), h.parts, h.secret[0])
	}
	var hash uint32
	if purego {
		hash = hashFields(h.seed, key)
	} else {
		hash = uint32(maphash.Comparable(h.seed, key))
	}
	if h.method == byNothing { // only now, so that an unhashable key panics
		return 0
	}
	return hash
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
