package offheap

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/entry"
)

func init() { Poison.Store(true) }

var (
	layout = entry.LayoutOf[int, int]()
	shapes = []entry.Shape{entry.HasSize, entry.HasSize | entry.HasDeadline, entry.Larger.Complete()}
)

// A shard stands in for the cache: it publishes entries by hash, under one lock.
type shard struct {
	store   *Store
	mu      sync.Mutex
	entries map[uint32]*entry.Entry
	serial  uint32
	moves   int
}

func newShard(t *testing.T) *shard {
	t.Helper()
	s := &shard{entries: map[uint32]*entry.Entry{}}
	s.store = New(func(hash, serial uint32, relocate func(*entry.Entry) *entry.Entry) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e := s.entries[hash]; e != nil && Serial(e) == serial {
			s.entries[hash] = relocate(e)
			s.moves++
		}
	})
	t.Cleanup(s.store.Mappings().UnmapAll)
	return s
}

// replace publishes e, which may be nil, and returns the entry that it has unlinked.
func (s *shard) replace(hash uint32, e *entry.Entry) *entry.Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.entries[hash]
	delete(s.entries, hash)
	if e != nil {
		s.serial++
		Stamp(e, s.serial)
		s.entries[hash] = e
	}
	return old
}

func (s *shard) set(hash uint32, key, value []byte) error {
	e, err := s.store.Alloc(entry.New(&layout, shapes[int(hash)%len(shapes)], hash, 0, 0), len(key), len(value))
	if err != nil {
		return err
	}
	s.store.Fill(e, key, value)
	if old := s.replace(hash, e); old != nil {
		s.store.Free(old)
	}
	return nil
}

func (s *shard) delete(hash uint32) {
	if old := s.replace(hash, nil); old != nil {
		s.store.Free(old)
	}
}

func (s *shard) holds(hash uint32, key, value []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[hash]
	return e != nil && e.Hash() == hash && bytes.Equal(Key(e), key) && bytes.Equal(AppendValue(nil, e), value)
}

func (s *shard) requireNoLeak(t *testing.T) {
	t.Helper()
	for _, hash := range slices.Collect(maps.Keys(s.entries)) {
		s.delete(hash)
	}
	s.store.ReleaseSpares(true)
	require.Zero(t, s.store.Resident())
	require.Empty(t, s.store.Mappings().byStart)
}

// noise is cut into keys and values.
var noise = func() []byte {
	b := make([]byte, 2*maxLarge)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func TestClassesFitTheirSizesClosely(t *testing.T) {
	for size := 1; size <= maxChunk; size++ {
		class := classOf(size)
		chunk := classSizes[class]
		require.True(t, chunk >= size && (class == 0 || classSizes[class-1] < size), "size %d", size)
		require.Zero(t, chunk%chunkStep)
		require.GreaterOrEqual(t, chunkCost(size)*chunksPerPage(chunk), pageBytes, "size %d", size)
		require.LessOrEqual(t, chunkCost(size), size+size/7+2*chunkStep, "size %d", size)
	}
	assert.LessOrEqual(t, int(unsafe.Sizeof(page{})), pageHeaderBytes)
}

func TestCostIsWhatEntriesTake(t *testing.T) {
	const total = 4 << 20
	for _, size := range []int{100, 1000, maxChunk - 100, maxChunk, 50_000, maxLarge, maxLarge + 1} {
		s, cost := newShard(t), int64(0)
		for hash := uint32(0); cost < total; hash += uint32(len(shapes)) {
			require.NoError(t, s.set(hash, noise[:10], noise[:size]))
			cost += Cost(shapes[0], 10, size)
		}
		assert.LessOrEqual(t, s.store.Resident(), cost+3*pageBytes, "size %d", size)
		assert.Greater(t, s.store.Resident(), cost*95/100, "size %d", size)
	}
}

func TestEverySplitOfKeyAndValueComesBack(t *testing.T) {
	s := newShard(t)
	for _, valueLen := range []int{0, 1, 100, pieceBytes, pieceBytes + 1, 3 * pieceBytes} {
		for keyLen := maxChunk - 240; keyLen < maxChunk+16; keyLen++ {
			hash, key, value := uint32(keyLen%6), noise[:keyLen], noise[7:][:valueLen]
			require.NoError(t, s.set(hash, key, value))
			require.True(t, s.holds(hash, key, value), "key of %d, value of %d", keyLen, valueLen)
		}
	}
	s.requireNoLeak(t)
}

// churn compares s with a map, on the hashes that leave that remainder, while the sizes drift.
func churn(t *testing.T, s *shard, seed uint64, remainder, of int) {
	t.Helper()
	type pair struct{ key, value []byte }
	random, model := rand.New(rand.NewPCG(seed, uint64(remainder))), map[uint32]pair{}
	for _, size := range []int{200, 3000, 0, 9000, 600} {
		for range 1500 {
			hash := uint32(random.IntN(600)*of + remainder)
			switch choice := random.IntN(500); {
			case choice < 100:
				s.delete(hash)
				delete(model, hash)
			case choice < 110:
				s.store.Compact()
			default:
				length := size + random.IntN(40)
				if choice == 110 {
					length = maxLarge - 1 + random.IntN(3)
				}
				p := pair{noise[random.IntN(1000):][:random.IntN(20)], noise[random.IntN(1000):][:length]}
				assert.NoError(t, s.set(hash, p.key, p.value))
				model[hash] = p
			}
		}
		for hash, p := range model {
			if !assert.True(t, s.holds(hash, p.key, p.value), "seed %d, hash %d", seed, hash) {
				return
			}
		}
	}
}

func TestStoreAgreesWithAMapWhileItIsCompacted(t *testing.T) {
	for seed, goroutines := range []int{1, 1, 4} {
		s := newShard(t)
		var wg sync.WaitGroup
		for i := range goroutines {
			wg.Go(func() { churn(t, s, uint64(seed), i, goroutines) })
		}
		wg.Wait()
		require.Positive(t, s.moves)
		s.requireNoLeak(t)
	}
}

func TestCompactionPassesOverAChunkThatIsNotPublished(t *testing.T) {
	const keys, size = 600, 1000
	s := newShard(t)
	for i := range keys {
		require.NoError(t, s.set(uint32(i*len(shapes)), nil, noise[i:][:size]))
	}
	unlinked := s.replace(0, nil)
	for i := range keys {
		if i < 40 || i%5 != 0 { // its page is left the emptiest
			s.delete(uint32(i * len(shapes)))
		}
	}
	for failures := 0; failures < 2; {
		failures++
		if s.store.Compact() {
			failures = 0
		}
	}
	s.store.ReleaseSpares(false)
	assert.LessOrEqual(t, s.store.Resident(), int64(len(s.entries)+1)*Cost(shapes[0], 0, size)+pageBytes)
	assert.Equal(t, noise[:size], AppendValue(nil, unlinked))
	s.store.Free(unlinked)
	s.requireNoLeak(t)
}

func TestNewPageIsInUseAsSoonAsItIsAdded(t *testing.T) {
	s, index := newShard(t), classOf(maxChunk)
	var full []*chunk
	for range chunksPerPage(maxChunk) {
		taken, err := s.store.allocChunk(maxChunk)
		require.NoError(t, err)
		full = append(full, taken)
	}
	p, err := s.store.pages.take()
	require.NoError(t, err)
	taken := s.store.classes[index].addPage(p, index)
	for _, c := range append(full, taken) {
		s.store.freeChunk(c)
	}
	s.requireNoLeak(t)
}

func TestPinnedEntryOutlastsItsOwner(t *testing.T) {
	s := newShard(t)
	require.NoError(t, errors.Join(s.set(1, nil, noise), s.set(2, nil, noise[:maxLarge])))
	require.False(t, Pin(s.entries[2]))
	e := s.entries[1]
	require.True(t, Pin(e))
	s.delete(1)
	require.True(t, bytes.Equal(noise, AppendValue(nil, e)))
	s.store.Free(e)
	s.requireNoLeak(t)
}

func TestFailedMappingTakesNothing(t *testing.T) {
	refusal, s := errors.New("no memory"), newShard(t)
	require.NoError(t, s.set(0, nil, noise[:100]))
	Map = func(int) ([]byte, error) { return nil, refusal }
	defer func() { Map = systemMap }()

	require.ErrorIs(t, s.set(0, nil, noise), refusal)
	var err error
	for hash := uint32(1); err == nil; hash++ { // the segment runs out among the pieces of a value
		err = s.set(hash, nil, noise[:100_000])
	}
	require.ErrorIs(t, err, refusal)
	require.True(t, s.holds(0, nil, noise[:100]))

	buckets := s.store.Mappings().Alloc(4 * systemPage)
	require.Equal(t, make([]byte, 4*systemPage), buckets, "a table falls back on the heap")
	s.store.Mappings().Free(buckets)
	s.requireNoLeak(t)
}

func TestUnmapAllLeavesNothingResident(t *testing.T) {
	before, s := Resident(), newShard(t)
	require.NoError(t, errors.Join(s.set(1, nil, noise), s.set(2, nil, nil)))
	s.store.Mappings().Alloc(systemPage)
	require.Equal(t, before+s.store.Resident(), Resident())
	s.store.Mappings().UnmapAll()
	require.Equal(t, before, Resident())
}
