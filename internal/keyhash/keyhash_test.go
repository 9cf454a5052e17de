package keyhash

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// requireUniform checks each group of bits that the dict uses on its own: the top ones for the
// shard and the bucket, and the low byte for the mark and the fingerprint.
func requireUniform[K comparable](t *testing.T, h Hasher[K], key func(i int) K) {
	t.Helper()
	const keys = 1 << 14
	hashes, distinct := make([]uint32, keys), map[uint32]bool{}
	for i := range hashes {
		hashes[i] = h.Hash(key(i))
		distinct[hashes[i]] = true
	}
	require.Greater(t, len(distinct), keys-8, "chance gives one collision in 32 runs")
	for _, bits := range []struct{ shift, width int }{{26, 6}, {20, 12}, {14, 12}, {0, 8}} {
		counts := make([]float64, 1<<bits.width)
		for _, hash := range hashes {
			counts[hash>>bits.shift&(1<<bits.width-1)]++
		}
		cells, chiSquare := float64(len(counts)), 0.0
		for _, count := range counts {
			chiSquare += (count - keys/cells) * (count - keys/cells) / (keys / cells)
		}
		require.Less(t, chiSquare, cells+9*math.Sqrt(2*cells), "%d bits from bit %d", bits.width, bits.shift)
	}
}

func TestIntegersSpreadEvenly(t *testing.T) {
	for _, stride := range []uint64{1, 2, 3, 8, 1000, 4096, 1 << 16, 1<<32 + 1, 1 << 32, 1e9, 1 << 48, 1 << 50, math.MaxUint64} {
		t.Run(fmt.Sprint("stride ", stride), func(t *testing.T) {
			for seed := range uint64(4) {
				requireUniform(t, Seeded[uint64](seed), func(i int) uint64 { return uint64(i) * stride })
			}
		})
	}
	requireUniform(t, Seeded[int32](1), func(i int) int32 { return int32(-i) })
	requireUniform(t, Seeded[uint32](1), func(i int) uint32 { return uint32(i) << 18 })
	requireUniform(t, Seeded[uint16](1), func(i int) uint16 { return uint16(i) })
}

func TestStringsAndStructsSpreadEvenly(t *testing.T) {
	padding := strings.Repeat("x", 100)
	for _, h := range []Hasher[string]{Random[string](), Seeded[string](1)} {
		requireUniform(t, h, strconv.Itoa)
		requireUniform(t, h, func(i int) string { return padding + strconv.Itoa(i) + padding })
	}
	for size := 4; size <= 33; size++ {
		for _, at := range []int{0, size / 2, size - 2} {
			requireUniform(t, newHasher[string](uint64(size), false), func(i int) string {
				return padding[:at] + string([]byte{byte(i), byte(i >> 8)}) + padding[:size-at-2]
			})
		}
	}
	requireUniform(t, newHasher[[16]byte](1, false), func(i int) [16]byte { return [16]byte{7: byte(i), 15: byte(i >> 8)} })
	for _, h := range []Hasher[[2]int]{Random[[2]int](), Seeded[[2]int](1)} {
		requireUniform(t, h, func(i int) [2]int { return [2]int{i / 128, i % 128} })
	}
}

type composite struct {
	flag  bool // padding follows
	name  string
	_     int
	small float32
	point complex128
	id    [3]byte
	pair  [2]string
}

func TestEqualKeysHaveEqualHashes(t *testing.T) {
	minusZero := math.Copysign(0, -1)
	a := composite{name: "name", pair: [2]string{"a", "b"}}
	b := composite{name: strings.Clone("name"), small: float32(minusZero), point: complex(minusZero, minusZero), pair: [2]string{"a", "b"}}
	require.True(t, a == b)
	for _, h := range []Hasher[composite]{Random[composite](), Seeded[composite](1)} {
		assert.Equal(t, h.Hash(a), h.Hash(b))
	}
	boxed := Seeded[any](1)
	assert.Equal(t, boxed.Hash(a), boxed.Hash(b))
}

func TestEveryPartOfAKeyCounts(t *testing.T) {
	h, seen := Seeded[composite](1), map[uint32]bool{}
	for _, key := range []composite{
		{}, {flag: true}, {name: "a"}, {name: "\x00"}, {small: 1}, {point: 1}, {point: 1i}, {id: [3]byte{2: 1}},
		{pair: [2]string{"ab", ""}}, {pair: [2]string{"a", "b"}}, {pair: [2]string{"", "ab"}},
	} {
		assert.False(t, seen[h.Hash(key)], "%+v collides", key)
		seen[h.Hash(key)] = true
	}
}

func hashOf[K comparable](h Hasher[K], key K) uint32 { return h.Hash(key) }

// The constants show that nothing of the process or the platform's word size gets in.
func TestSeededHashesAreTheSameInEveryProcess(t *testing.T) {
	assert.Equal(t, []uint32{0x33298771, 0x33298771, 0x2eda873a, 0xe8287622}, []uint32{
		hashOf(Seeded[int64](1), 42), hashOf(Seeded[int](1), 42), hashOf(Seeded[string](1), "key"), hashOf(Seeded[float64](1), 1.5),
	})
}

func TestHashersDiffer(t *testing.T) {
	assert.NotEqual(t, hashOf(Seeded[int](1), 42), hashOf(Seeded[int](2), 42))
	assert.NotEqual(t, hashOf(Seeded[string](1), "key"), hashOf(Seeded[string](2), "key"))
	numbers, texts := map[uint32]bool{}, map[uint32]bool{}
	for range 4 {
		numbers[hashOf(Random[int](), 42)], texts[hashOf(Random[string](), "key")] = true, true
	}
	assert.Greater(t, len(numbers), 2)
	assert.Greater(t, len(texts), 2)
}

// requireEveryBitCounts flips each bit of a key's bytes in turn.
func requireEveryBitCounts[K comparable](t *testing.T, size int, keyOf func([]byte) K) {
	t.Helper()
	h, bytes := Random[K](), make([]byte, size)
	unflipped, same := h.Hash(keyOf(bytes)), 0
	for bit := range 8 * size {
		bytes[bit/8] ^= 1 << (bit % 8)
		if h.Hash(keyOf(bytes)) == unflipped {
			same++
		}
		bytes[bit/8] = 0
	}
	require.Zero(t, same, "%T of %d bytes", *new(K), size)
	require.Equal(t, unflipped, h.Hash(keyOf(make([]byte, size))))
}

func decoded[K comparable](bytes []byte) (key K) {
	if _, err := binary.Decode(bytes, binary.LittleEndian, &key); err != nil {
		panic(err)
	}
	return key
}

func TestEveryBitOfAKeyCounts(t *testing.T) {
	for size := range 70 {
		requireEveryBitCounts(t, size, func(bytes []byte) string { return string(bytes) })
	}
	requireEveryBitCounts(t, 2, decoded[int16])
	requireEveryBitCounts(t, 4, decoded[int32])
	requireEveryBitCounts(t, 8, decoded[uint64])
	requireEveryBitCounts(t, 8, decoded[[2]uint32])
	requireEveryBitCounts(t, 12, decoded[[3]uint32])
	requireEveryBitCounts(t, 16, decoded[[16]byte])
	requireEveryBitCounts(t, 16, decoded[struct {
		A, B uint32
		C    int64
	}])
	requireEveryBitCounts(t, 24, decoded[[3]int64])
	requireEveryBitCounts(t, 40, decoded[[5]int64])
}

func TestLengthCounts(t *testing.T) {
	h, seen := Random[string](), map[uint32]bool{}
	for size := range 64 {
		seen[h.Hash(strings.Repeat("a", size))] = true
	}
	assert.Greater(t, len(seen), 62)
}

func TestPaddingDoesNotCount(t *testing.T) {
	type padded struct {
		small uint8
		large uint32
		_     uint32
	}
	var clean, dirty padded
	for _, i := range []int{1, 8} {
		(*[12]byte)(unsafe.Pointer(&dirty))[i] = 0xff
	}
	h := Random[padded]()
	assert.Equal(t, byRuntime, h.method)
	assert.Equal(t, h.Hash(clean), h.Hash(dirty))
}

func TestOddKeys(t *testing.T) {
	structs := Random[composite]()
	assert.True(t, structs.Findable(composite{}))
	assert.False(t, structs.Findable(composite{point: complex(0, math.NaN())}))
	for _, h := range []Hasher[any]{Random[any](), Seeded[any](1), Colliding[any]()} {
		assert.True(t, h.Findable(nil))
		assert.False(t, h.Findable([1]any{math.NaN()}))
		assert.Panics(t, func() { h.Hash([]int{}) })
	}
}

func TestHashAllocatesNothing(t *testing.T) {
	long := Random[[5]int]()
	assert.Zero(t, testing.AllocsPerRun(10, func() { long.Hash([5]int{1}) }))
	hashers := []Hasher[composite]{Seeded[composite](1)}
	if !purego { // which leaves the runtime's share of the keys to reflection
		hashers = append(hashers, Random[composite]())
	}
	for _, h := range hashers {
		assert.Zero(t, testing.AllocsPerRun(10, func() { h.Hash(composite{name: "name"}) }))
	}
}

func TestNilInterfacesInsideKeys(t *testing.T) {
	type key struct {
		name string
		Err  error
		more [2]any
	}
	build := func(held any) key { return key{name: "a", more: [2]any{nil, key{more: [2]any{held}}}} }
	h, seen := Random[key](), map[uint32]bool{}
	for _, held := range []any{nil, true, 2, uint8(3), 0.5, 1i, "text", new(int), make(chan int)} {
		assert.Equal(t, h.Hash(build(held)), h.Hash(build(held)), "%T", held)
		assert.Equal(t, hashFields(h.seed, build(held)), hashFields(h.seed, build(held)), "%T", held)
		seen[hashFields(h.seed, build(held))] = true
	}
	assert.Len(t, seen, 9)
	assert.Equal(t, hashFields(h.seed, build(0.0)), hashFields(h.seed, build(math.Copysign(0, -1))))
	assert.Panics(t, func() { hashFields(h.seed, build([]int{})) })
}
