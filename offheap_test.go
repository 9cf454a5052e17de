package ember_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/internal/offheap"
)

type blobCache = ember.Cache[int, []byte]

func openBlobs(t *testing.T, opts ...ember.Option) *blobCache {
	t.Helper()
	return open[int, []byte](t, append(opts, ember.WithOffHeap())...)
}

// blob returns bytes that depend on their key, their length and their place.
func blob(key, size int) []byte {
	b := make([]byte, size+8)
	for i := 0; i < size; i += 8 {
		binary.LittleEndian.PutUint64(b[i:], uint64(key+size+i+1)*0x9e3779b97f4a7c15)
	}
	return b[:size]
}

func isBlob(key int, b []byte) bool { return bytes.Equal(b, blob(key, len(b))) }

// partlyUsedPages is more than a few size classes can leave unused, with the spare pages.
const partlyUsedPages = 3 << 20

func TestOffHeapKeepsValuesOfEverySize(t *testing.T) {
	const budget = 8 << 20
	c := openBlobs(t, ember.WithMaxMemory(budget))
	sizes := []int{budget / 2}
	for _, edge := range []int{8, 4040, 4072, 2 * 4072, 32 << 10, 512 << 10} {
		for size := edge - 8; size <= edge+16; size++ {
			sizes = append(sizes, size)
		}
	}
	for _, size := range sizes {
		mustSet(t, c, size, blob(size, size))
		got, ok := c.Get(size)
		require.True(t, ok && len(got) == size && isBlob(size, got), "size %d", size)
		got, ok = ember.Append(c, []byte("x"), size)
		require.True(t, ok && got[0] == 'x' && len(got) == size+1 && isBlob(size, got[1:]), "size %d", size)
		require.LessOrEqual(t, c.Stats().UsedBytes, int64(budget))
	}
	require.ErrorIs(t, c.Set(0, make([]byte, budget)), ember.ErrTooLarge)
}

func roundTripOffHeap[K comparable, V any](t *testing.T, key K, value V, opts ...ember.Option) {
	t.Helper()
	var reported []V
	c := open[K, V](t, append(opts, ember.WithOffHeap(), ember.WithOnRemove(func(k K, v V, _ ember.Cause) {
		assert.Equal(t, key, k)
		reported = append(reported, v)
	}))...)
	mustSet(t, c, key, value)
	got, _ := c.Get(key)
	assert.Equal(t, value, got)
	require.True(t, c.Expire(key, time.Hour))
	requireValue(t, c, key, value)
	assert.Equal(t, []K{key}, scanAll(c, 10))
	mustSet(t, c, key, value)
	got, _ = c.Take(key)
	assert.Equal(t, value, got)
	assert.Equal(t, []V{value}, reported)
}

func TestOffHeapKeysAndValuesComeBackAsTheyWere(t *testing.T) {
	type padded struct {
		A uint8
		B float64
	}
	type user struct {
		Name  string
		Roles map[string]bool
	}
	roundTripOffHeap(t, "", []byte(nil))
	roundTripOffHeap(t, "empty", []byte{})
	roundTripOffHeap(t, strings.Repeat("k", 48), "text")
	roundTripOffHeap(t, strings.Repeat("k", 100_000), "")
	roundTripOffHeap(t, padded{1, 2}, padded{3, 4})
	roundTripOffHeap(t, struct{}{}, struct{}{})
	roundTripOffHeap(t, int8(-1), [5000]byte{4999: 1})
	roundTripOffHeap(t, 1, &user{"ada", map[string]bool{"admin": true}})
	roundTripOffHeap(t, 1, user{Name: "ada"}, ember.WithCodec(ember.JSONCodec[user]()))

	floats := open[float64, int](t, ember.WithOffHeap())
	mustSet(t, floats, 0, 1)
	requireValue(t, floats, math.Copysign(0, -1), 1)
	assert.ErrorIs(t, floats.Set(math.NaN(), 1), ember.ErrInvalidKey)
}

func TestOffHeapCopiesValuesInAndOut(t *testing.T) {
	c, value := openBlobs(t), []byte("abc")
	mustSet(t, c, 1, value)
	value[0] = 'x'
	got, _ := c.Get(1)
	got[1] = 'x'
	requireValue(t, c, 1, []byte("abc"))
}

func TestOffHeapRefusesWhatItCannotKeep(t *testing.T) {
	_, err := ember.New[struct{ Name string }, int](ember.WithOffHeap())
	assert.ErrorContains(t, err, "WithOffHeap: keys of type")
	_, err = ember.New[int, chan int](ember.WithOffHeap())
	assert.ErrorIs(t, err, ember.ErrUnsupportedType)

	c := open[string, any](t, ember.WithOffHeap())
	assert.ErrorIs(t, c.Set(strings.Repeat("k", 8<<20), 1), ember.ErrTooLarge)
	mustSet[string, any](t, c, "k", 1)
	assert.ErrorIs(t, c.Set("k", oneWayCodec{}), ember.ErrUnsupportedType)
	requireMissing(t, c, "k")
}

// oneWayCodec cannot read what it wrote.
type oneWayCodec struct{}

func (oneWayCodec) Append(dst []byte, _ *int) ([]byte, error) { return dst, nil }
func (oneWayCodec) Decode([]byte) (*int, error)               { return nil, errSource }

func TestOffHeapValueThatDoesNotDecodeIsAMiss(t *testing.T) {
	var log logBook
	c := open[int, *int](t, ember.WithOffHeap(), ember.WithCodec[*int](oneWayCodec{}), log.option())
	for _, read := range []func(int) (*int, bool){c.Get, c.Peek, c.Take} {
		mustSet(t, c, 1, new(int))
		assert.False(t, second(read(1)))
		assert.Zero(t, c.Len())
	}
	assert.Contains(t, log.String(), errSource.Error())
}

func TestOffHeapReadsAllocateOnlyTheValue(t *testing.T) {
	blobs, numbers := openBlobs(t, ember.WithIdleTimeout(time.Hour)), open[string, [4]int](t, ember.WithOffHeap())
	mustSet(t, numbers, "k", [4]int{1})
	assert.Zero(t, testing.AllocsPerRun(100, func() { numbers.Get("k") }))
	require.NoError(t, numbers.Configure(ember.WithRefreshAfter(time.Hour)))
	mustSet(t, numbers, "k", [4]int{1})
	unused := func(context.Context, string) ([4]int, error) { return [4]int{}, errSource }
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = numbers.GetOrLoad(t.Context(), "k", unused) }))
	buffer := make([]byte, 0, 1<<20)
	for _, size := range []int{100, 20_000, 600_000} {
		mustSet(t, blobs, 1, blob(1, size))
		assert.Zero(t, testing.AllocsPerRun(100, func() { ember.Append(blobs, buffer, 1) }), "size %d", size)
	}
}

func TestAppendOnTheHeap(t *testing.T) {
	c := open[int, []byte](t)
	mustSet(t, c, 1, []byte("b"))
	for key, want := range map[int]string{1: "ab", 2: "a"} {
		got, ok := ember.Append(c, []byte("a"), key)
		assert.Equal(t, want, string(got))
		assert.Equal(t, key == 1, ok)
	}
}

func TestOffHeapMemoryFollowsDriftingSizes(t *testing.T) {
	const budget, hot = 16 << 20, 1000
	synctest.Test(t, func(t *testing.T) { // time stands still, so writes must do all the compaction
		c, key := openBlobs(t, ember.WithMaxMemory(budget), ember.WithPolicy(ember.AllKeysRandom)), 0
		for _, size := range []int{300, 3000, 50_000, budget / 2, 1000} {
			for written := 0; written < budget*3/2; written += size + 50 {
				key++
				mustSet(t, c, key, blob(key, size))
				if key%hot == 0 || size > 10_000 {
					require.Less(t, c.Stats().MappedBytes, int64(budget+partlyUsedPages), "size %d", size)
				}
			}
			for key, value := range c.All() {
				require.True(t, isBlob(key, value), "key %d", key)
			}
		}
	})
}

func TestOffHeapMemoryGoesBack(t *testing.T) {
	const budget, keys = 16 << 20, 12_000
	bubbleEach(t, map[string]func(*blobCache){
		"lowered limit": func(c *blobCache) { _ = c.Configure(ember.WithMaxMemory(budget / 20)) },
		"mass expiry":   func(*blobCache) { time.Sleep(time.Minute) },
		"DeleteFunc":    func(c *blobCache) { c.DeleteFunc(func(key int, _ []byte) bool { return key%20 != 0 }) },
		"Clear":         (*blobCache).Clear,
		"Close":         func(c *blobCache) { _ = c.Close() },
	}, func(t *testing.T, shrink func(*blobCache)) {
		c := openBlobs(t, ember.WithMaxMemory(budget))
		for key := range keys {
			ttl := ember.TTL(time.Minute)
			if key%20 == 0 {
				ttl = ember.NoTTL()
			}
			mustSet(t, c, key, blob(key, 1000), ttl)
		}
		require.Greater(t, c.Stats().MappedBytes, int64(keys*1000))
		shrink(c)
		elapse(5 * time.Second)
		stats := c.Stats()
		assert.LessOrEqual(t, stats.UsedBytes, int64(budget/20))
		assert.LessOrEqual(t, stats.MappedBytes, stats.UsedBytes*5/4)
	})
}

func TestOffHeapMemoryGoesBackAroundLeasedValues(t *testing.T) {
	const keys = 12_000
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[int, []byte](t, ember.WithOffHeap())
		for key := range keys {
			mustSet(t, c, key, blob(key, 1000))
		}
		for key := 1; key < keys; key += keys / 4 {
			lease, _ := c.Acquire(key)
			defer lease.Release()
		}
		c.DeleteFunc(func(key int, _ []byte) bool { return key%10 != 0 })
		removed.take()
		elapse(5 * time.Second)
		stats := c.Stats()
		assert.LessOrEqual(t, stats.MappedBytes, stats.UsedBytes*5/4)
	})
}

func TestOffHeapEntriesStayApartWhenSerialNumbersWrap(t *testing.T) {
	const keys = 200
	c, removed := openRecorded[int, int](t, ember.WithOffHeap())
	var leases []ember.Lease[int]
	for key := range keys {
		mustSet(t, c, key, key, ember.Tags("old"))
		lease, _ := c.Acquire(key)
		leases = append(leases, lease)
	}
	c.WrapSerials()
	for key := keys; key < 2*keys; key++ {
		mustSet(t, c, key, key, ember.Tags("new"))
	}
	for key := range keys {
		require.Equal(t, []string{"old"}, mustInspect(t, c, key).Tags)
	}
	require.Equal(t, keys, c.DeleteTag("new"))
	require.Len(t, removed.take(), keys)
	require.Equal(t, keys, c.DeleteTag("old"))
	require.Empty(t, removed.take())
	for _, lease := range leases {
		lease.Release()
	}
	require.Len(t, removed.take(), keys)
}

func TestOffHeapKeysWithAStatedSizeShareNothing(t *testing.T) {
	c, text := open[string, int](t, ember.WithOffHeap(), ember.WithMaxMemory(64<<20)), strings.Repeat("k", 64<<10)
	for i := range 200 {
		mustSet(t, c, text[:len(text)-i], i, ember.Size(1))
	}
	assert.Zero(t, c.Stats().SharedBytes)
}

func TestOffHeapCodecThatCrashesLeaksNothing(t *testing.T) {
	forEach(t, crashes, func(t *testing.T, crash func()) {
		c, _ := openRecorded[int, *int](t, ember.WithOffHeap(), ember.WithCodec[*int](crashingCodec{crash: crash}))
		for _, call := range []func(){
			func() { c.Get(1) },
			func() { c.Acquire(1) },
			func() { c.Expire(1, time.Hour) },
			func() { c.Take(1) },
			func() { c.Delete(1) },
			func() { _ = c.Set(1, nil) },
			func() { c.DeleteTag("t") },
			c.Clear,
		} {
			for key := range 10 {
				isolated(func() { mustSet(t, c, key, nil, ember.Tags("t")) })
			}
			isolated(call)
		}
		require.Eventually(t, func() bool { return c.Stats().MappedBytes == 0 }, time.Minute, time.Millisecond)
	})
}

// crashingCodec never returns from Decode.
type crashingCodec struct {
	oneWayCodec
	crash func()
}

func (c crashingCodec) Decode([]byte) (*int, error) {
	c.crash()
	return nil, errSource
}

func TestOffHeapMemoryOfADroppedCacheGoesBack(t *testing.T) {
	const size = 40 << 20 // more than all that other tests can leave for the collector
	c, err := ember.New[int, []byte](ember.WithOffHeap())
	require.NoError(t, err)
	require.NoError(t, c.Set(1, make([]byte, size)))
	require.Greater(t, offheap.Resident(), int64(size))
	runtime.KeepAlive(c)
	require.Eventually(t, func() bool { runtime.GC(); return offheap.Resident() < size }, time.Minute, 10*time.Millisecond)
}

func TestOffHeapFailedMappingLosesNothing(t *testing.T) {
	const budget = 4 << 20
	synctest.Test(t, func(t *testing.T) {
		c := openBlobs(t, ember.WithMaxMemory(budget), ember.WithMaxEntries(500))
		for key := range 500 {
			mustSet(t, c, key, blob(key, 100))
		}
		empty, works := openBlobs(t), offheap.Map
		offheap.Map = func(int) ([]byte, error) { return nil, errSource }
		for _, err := range []error{c.Set(1, blob(1, budget-100_000)), c.Set(-1, blob(1, 1<<20)), empty.Set(1, nil), empty.Set(1, blob(1, 20_000))} {
			assert.ErrorIs(t, err, ember.ErrOutOfMemory)
			assert.ErrorIs(t, err, errSource)
		}
		offheap.Map = works
		assert.Equal(t, 500, c.Len())
		requireValue(t, c, 1, blob(1, 100))
		mustSet(t, empty, 1, nil)
	})
}

func TestOffHeapReadersNeverSeeFreedOrMovedMemory(t *testing.T) {
	const keys, steps = 3000, 6000
	sizes := []int{40, 700, 3000, 9000}
	var bad atomic.Int64
	check := func(key int, value []byte, ok bool) {
		if ok && !isBlob(key, value) {
			bad.Add(1)
		}
	}
	c := openBlobs(t, ember.WithMaxMemory(3<<20), ember.WithOnRemove(func(key int, value []byte, _ ember.Cause) { check(key, value, true) }))
	together(4, func(worker int) {
		random := rand.New(rand.NewPCG(1, uint64(worker)))
		for step := range steps {
			key, size := random.IntN(keys), sizes[step*8/steps%len(sizes)]+random.IntN(8)
			switch choice := random.IntN(1000); {
			case choice < 400:
				assert.NoError(t, c.Set(key, blob(key, size), ember.Tags(strconv.Itoa(key%50))))
			case choice < 402:
				assert.NoError(t, c.Set(key%2, blob(key%2, 600_000)))
			case choice < 404:
				c.DeleteTag(strconv.Itoa(key % 50))
			case choice < 405 && step%4 == 0:
				c.ClearAsync()
			case choice < 420:
				value, ok := c.Get(key % 2)
				check(key%2, value, ok)
			case choice < 470:
				value, ok := c.Take(key)
				check(key, value, ok)
			case choice < 520:
				c.Expire(key, time.Duration(random.IntN(5))*time.Millisecond)
			case choice < 600:
				lease, err := c.AcquireOrLoad(t.Context(), key, func(context.Context, int) ([]byte, error) { return blob(key, size), nil })
				check(key, lease.Value(), err == nil)
				lease.Release()
			default:
				value, ok := c.Get(key)
				check(key, value, ok)
			}
		}
	})
	require.NoError(t, c.Close())
	assert.Zero(t, bad.Load())
	assert.Zero(t, c.Stats().MappedBytes)
}

func TestSnapshotMovesOnAndOffTheHeap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := open[int, []byte](t)
		for key := range 100 {
			mustSet(t, from, key, blob(key, key*100), ember.TTL(time.Hour), ember.IdleTimeout(time.Minute), ember.Tags("t"))
		}
		for _, to := range []*blobCache{openBlobs(t), open[int, []byte](t)} {
			var file bytes.Buffer
			require.NoError(t, errors.Join(from.Save(&file), to.Restore(&file)))
			for key := range 100 {
				requireValue(t, to, key, blob(key, key*100))
				info := mustInspect(t, to, key)
				require.Equal(t, time.Minute, info.TTL)
				require.Equal(t, []string{"t"}, info.Tags)
			}
			from = to
		}
	})
}
