package keyhash

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"unsafe"
)

// scrambler ends a hash. One multiplication leaves runs of integers in a lattice; this second one breaks it up.
const scrambler = 0x9e3779b97f4a7c15

// A mixer hashes by multiplying two words, each masked with a secret, and folding the product, as
// the runtime does where it has no AES instructions. Up to 32 bytes that takes half as long as a call to the runtime.
type mixer struct {
	secret [4]uint64
	seed   maphash.Seed
}

func (m *mixer) text(s string) uint32 {
	b, size := unsafe.Slice(unsafe.StringData(s), len(s)), len(s)
	var folded uint64
	switch read := binary.LittleEndian; {
	case size > 32 || size < 4:
		return uint32(maphash.String(m.seed, s))
	case size > 16:
		head, tail := (*[16]byte)(b), (*[16]byte)(b[size-16:])
		folded = fold(read.Uint64(head[:])^m.secret[0], read.Uint64(head[8:])^m.secret[1]) ^
			fold(read.Uint64(tail[:])^m.secret[2], read.Uint64(tail[8:])^m.secret[3])
	case size >= 8:
		folded = fold(read.Uint64(b)^m.secret[0], read.Uint64(b[size-8:])^m.secret[1])
	default:
		folded = fold(uint64(read.Uint32(b))^m.secret[0], uint64(read.Uint32(b[size-4:]))^m.secret[1])
	}
	// Reads overlap, so texts of two lengths can give the same words.
	return uint32(fold(folded+uint64(size), scrambler))
}

func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}
