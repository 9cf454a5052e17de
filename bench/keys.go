package main

// A key is known by its rank, 0 being the most popular. Streams hold ranks and not keys, so that
// they are small, serve every key type and give the collector nothing to scan.

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

const (
	zipfExponent = 1.01
	// universeFactor is how many keys an evicting load draws from, for each that fits.
	universeFactor = 8
	minStream      = 1 << 20
	batchSize      = 512
	stringKeyBytes = 24
)

type keyType string

const (
	intKeys    keyType = "int"
	stringKeys keyType = "string"
	structKeys keyType = "struct"
)

var allKeyTypes = []keyType{intKeys, stringKeys, structKeys}

type structKey struct {
	Tenant, Kind uint32
	ID           uint64
}

// scatter is one-to-one. It keeps popular keys from being neighbours in a cache that does not hash ints.
func scatter(rank uint32) uint32 {
	rank *= 0x9e3779b1
	return rank ^ rank>>15
}

func intKey(rank uint32) int { return int(scatter(rank)) }

// A keyMaker fills keys with the keys of ranks. It works on a batch to stay out of the timings.
type keyMaker[K comparable] func(keys []K, ranks []uint32)

func makeIntKeys(keys []int, ranks []uint32) {
	for i, rank := range ranks {
		keys[i] = intKey(rank)
	}
}

func makeStructKeys(keys []structKey, ranks []uint32) {
	for i, rank := range ranks {
		keys[i] = structKey{Tenant: rank % 64, Kind: 1, ID: uint64(scatter(rank))}
	}
}

// stringKeyMaker writes out the text of n keys.
func stringKeyMaker(n int) keyMaker[string] {
	var all strings.Builder
	all.Grow(n * stringKeyBytes)
	key, id := append(make([]byte, 0, stringKeyBytes), "tenant:0042:key:"...), make([]byte, 4)
	for rank := range uint32(n) {
		binary.BigEndian.PutUint32(id, scatter(rank))
		all.Write(hex.AppendEncode(key, id))
	}
	text := all.String()
	return func(keys []string, ranks []uint32) {
		for i, rank := range ranks {
			keys[i] = text[int(rank)*stringKeyBytes:][:stringKeyBytes]
		}
	}
}

// A stream is a ring of ranks that goroutines take in batches, so that no two replay the same part.
type stream struct {
	ranks []uint32
	taken atomic.Uint64
}

// zipfStream draws ranks below n. It has at least n of them, so that an evicting load, whose n is
// many times the capacity, has more distinct keys than fit even if it laps the ring.
func zipfStream(n int) *stream {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(n))), zipfExponent, 1, uint64(n-1))
	ranks := make([]uint32, max(n, minStream)/batchSize*batchSize)
	for i := range ranks {
		ranks[i] = uint32(zipf.Uint64())
	}
	return &stream{ranks: ranks}
}

func (s *stream) nextBatch() []uint32 {
	start := (s.taken.Add(batchSize) - batchSize) % uint64(len(s.ranks))
	return s.ranks[start:][:batchSize]
}
