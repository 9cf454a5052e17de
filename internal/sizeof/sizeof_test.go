package sizeof

import (
	"database/sql"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func meterOf[T any](shared ...reflect.Type) *Meter {
	return NewMeter(reflect.TypeFor[int](), reflect.TypeFor[T](), shared, func(reflect.Type) {})
}

func tryMeasure[T any](m *Meter, key int, v T) (Size, error) {
	return m.Measure(unsafe.Pointer(&key), unsafe.Pointer(&v), uint64(key))
}

func measure[T any](t *testing.T, m *Meter, key int, v T) Size {
	t.Helper()
	size, err := tryMeasure(m, key, v)
	require.NoError(t, err)
	return size
}

func heapOf[T any](t *testing.T, v T) int64 {
	t.Helper()
	return measure(t, meterOf[T](), 0, v).Bytes
}

func errorOf[T any](v T) error {
	_, err := tryMeasure(meterOf[T](), 0, v)
	return err
}

func effortOf[T any](v T) int { return meterOf[T]().Effort(unsafe.Pointer(&v)) }

func TestFixed(t *testing.T) {
	assert.True(t, meterOf[int]().Fixed())
	assert.True(t, meterOf[struct {
		Addr netip.Addr
		DB   *sql.DB
		Call func()
		None [0]string
	}]().Fixed())
	for _, m := range []*Meter{meterOf[string](), meterOf[*int](), meterOf[any](), meterOf[stated](), meterOf[time.Time](), meterOf[chan int]()} {
		assert.False(t, m.Fixed(), m.value.typ)
	}
}

func TestOfLeavesOutTheBox(t *testing.T) {
	for want, v := range map[int64]any{0: nil, 16: &quota{}, 32: text(32), 1024: make([]byte, 1000), 48: struct{ A, B string }{text(16), text(32)}} {
		got, err := Of(v)
		require.NoError(t, err)
		assert.Equal(t, want, got, "%T", v)
	}
	got, err := Of(newAccount(7))
	require.NoError(t, err)
	assert.Equal(t, heapOf(t, newAccount(7)), got)
}

func TestStringsAreCopied(t *testing.T) {
	type key struct {
		Literal string
		Parts   [2]string
		Any     any
	}
	line := text(1000)
	k := key{"a literal", [2]string{line[:4], line[4:8]}, line[:9]}
	m, original, value := NewMeter(reflect.TypeFor[key](), stringType, nil, nil), k, line[:20]
	m.CopyKey(unsafe.Pointer(&k))
	m.CopyValue(unsafe.Pointer(&value))
	assert.Equal(t, original, k)
	assert.Equal(t, line[:20], value)
	assert.Equal(t, stringData(original.Literal), stringData(k.Literal))
	for _, copied := range []string{k.Parts[0], k.Parts[1], k.Any.(string), value} {
		assert.Greater(t, stringData(copied).number()-stringData(line).number(), uintptr(len(line)))
	}
}

var stringType = reflect.TypeFor[string]()

func TestNilsAndConstantsCostNothing(t *testing.T) {
	assert.Zero(t, heapOf(t, account{Name: "a literal"}))
	assert.Zero(t, heapOf(t, "a literal"))
	assert.Zero(t, heapOf(t, (*quota)(nil)))
	assert.Zero(t, heapOf(t, [...]any{nil, true, 7, "a literal", (*account)(nil), map[int]string(nil), reflect.TypeFor[int](), time.Local}))
}

type node struct {
	Left, Right *node
	Next        any
}

func TestSharedObjectsCountOnce(t *testing.T) {
	var diamond *node
	for range 200 {
		diamond = &node{Left: diamond, Right: diamond, Next: diamond}
	}
	assert.Equal(t, 200*allocOf[node](), heapOf(t, diamond))

	long := text(1024)
	assert.EqualValues(t, 1024, heapOf(t, [...]string{long[512:], long, long}))

	buffer := make([]byte, 4096)
	assert.EqualValues(t, 4096, heapOf(t, [...][]byte{buffer[2048:2050], buffer[:10], buffer[100:200]}))

	names := []string{text(16), text(16)}
	assert.Equal(t, heapOf(t, names), heapOf(t, [...][]string{names[:1], names, names}))
}

func TestTheShortcutAgreesWithTheWalk(t *testing.T) {
	type record struct {
		A, B string
		C, D []byte
		E, F *quota
		G    []string
		H    map[int]int
	}
	random := rand.New(rand.NewPCG(1, 2))
	long, buffer := text(300), make([]byte, 200)
	texts := []string{"", "a literal", text(3), text(11), text(70), long, long[100:]}
	buffers := [][]byte{nil, make([]byte, 5), make([]byte, 90), buffer, buffer[50:60]}
	quotas := []*quota{nil, new(quota), new(quota)}
	lists := [][]string{nil, make([]string, 0, 3), texts[:4], {long, text(20)}}
	m, answered := meterOf[*record](), 0
	for range 2000 {
		m.tracker.Store(new(tracker)) // with no sample due
		v := &record{
			texts[random.IntN(len(texts))], texts[random.IntN(len(texts))],
			buffers[random.IntN(len(buffers))], buffers[random.IntN(len(buffers))],
			quotas[random.IntN(len(quotas))], quotas[random.IntN(len(quotas))],
			lists[random.IntN(len(lists))], nil,
		}
		want, err := Of(v) // first, since the shortcut gives up in a chunk of the heap that no walk has met
		require.NoError(t, err)
		if got, _ := m.valueShortcut.measure(m, addressOf(&v), 0); got != gaveUp {
			require.Equal(t, want, got)
			answered++
		}
	}
	assert.Greater(t, answered, 200)
}

func TestCyclesEnd(t *testing.T) {
	ring := &node{}
	ring.Left = ring
	assert.Equal(t, allocOf[node](), heapOf(t, ring))

	type loop []loop
	slice := make(loop, 1)
	slice[0] = slice
	assert.Equal(t, allocOf[loop](), heapOf(t, slice))

	object := map[string]any{"self": nil}
	alone := heapOf(t, object)
	object["self"] = object
	assert.Equal(t, alone, heapOf(t, object))
}

func TestDeepValues(t *testing.T) {
	const depth = 50_000
	type tree map[int]tree
	var chain *node
	var nest tree
	for range depth {
		chain, nest = &node{Next: chain}, tree{0: nest}
	}
	assert.Equal(t, depth*allocOf[node](), heapOf(t, chain))
	assert.Equal(t, depth*heapOf(t, tree{0: nil}), heapOf(t, nest))
}

func TestInterfacesAndAtomics(t *testing.T) {
	q := &quota{}
	assert.Equal(t, allocOf[quota](), heapOf[any](t, struct{ Q *quota }{q}))
	assert.Equal(t, allocOf[quota](), heapOf[any](t, [1]*quota{q}))
	assert.Equal(t, allocOf[time.Time](), heapOf[fmt.Stringer](t, time.Now()))

	type atomics struct {
		pointer atomic.Pointer[quota]
		value   atomic.Value
	}
	held := new(atomics)
	held.pointer.Store(q)
	held.value.Store(new([4]quota))
	assert.Equal(t, allocOf[atomics]()+allocOf[quota]()+allocOf[[4]quota](), heapOf(t, held))
}

type stated struct{ bytes int64 }

func (s stated) CacheSize() int64 { return s.bytes }

type statedRegistry struct{ registry }

func (s *statedRegistry) CacheSize() int64 { return 1001 + int64(len(s.items)) }

type inherits struct {
	*stated
	Name string
}

type inheritsInline struct {
	stated
	Name string
}

type overrides struct{ stated }

func (*overrides) CacheSize() int64 { return 77 }

type overridesByValue struct{ stated }

func (overridesByValue) CacheSize() int64 { return 78 }

type callback func()

func (c callback) CacheSize() int64 { c(); return 5 }

func TestCacheSize(t *testing.T) {
	assert.EqualValues(t, 333, heapOf(t, stated{333}))
	assert.EqualValues(t, 333, heapOf[any](t, stated{333}))
	assert.EqualValues(t, 5, heapOf[any](t, callback(func() {})))
	assert.Zero(t, heapOf(t, (*stated)(nil)))
	assert.Equal(t, allocOf[statedRegistry]()+1001, heapOf(t, &statedRegistry{}))
	assert.Equal(t, heapOf(t, map[int]int64{1: 0, 2: 0})+30, heapOf(t, map[int]stated{1: {10}, 2: {20}}))
	assert.Equal(t, int64(maxStated), heapOf(t, [...]stated{{math.MaxInt64}, {math.MaxInt64}}))

	err := errorOf(struct{ Part stated }{stated{-1}})
	assert.ErrorIs(t, err, ErrUnmeasurable)
	assert.ErrorContains(t, err, "sizeof.stated has a CacheSize of -1")
}

func TestPromotedCacheSizeCoversOnlyItsField(t *testing.T) {
	assert.EqualValues(t, 32, heapOf(t, inherits{Name: text(32)}))
	assert.EqualValues(t, 132, heapOf(t, inheritsInline{stated{100}, text(32)}))
	assert.EqualValues(t, 77, heapOf(t, overrides{stated{100}}))
	assert.EqualValues(t, 78, heapOf(t, overridesByValue{stated{100}}))
}

func TestAPanicInCacheSizeLeavesNoTrace(t *testing.T) {
	type value struct {
		Account *account
		Calls   map[int]callback
	}
	v := value{newAccount(19), map[int]callback{0: func() {}}}
	want := heapOf(t, v)
	v.Calls[0] = func() { panic("boom") }
	assert.PanicsWithValue(t, "boom", func() { _ = errorOf(v) })
	assert.NotPanics(t, func() { effortOf([]callback{v.Calls[0]}) })
	v.Calls[0] = func() {}
	assert.Equal(t, want, heapOf(t, v))
}

func TestConcurrentWalksAgree(t *testing.T) {
	v := []any{newAccount(19), decodedJSON(11)}
	sizes := make([]int64, 4)
	var walkers sync.WaitGroup
	for i := range sizes {
		walkers.Go(func() {
			for range 200 {
				size, _ := Of(v)
				sizes[i] += size
			}
		})
	}
	walkers.Wait()
	for _, sum := range sizes {
		assert.Equal(t, 200*heapOf(t, v), sum)
	}
}

func TestEffortFollowsNoPointer(t *testing.T) {
	assert.Equal(t, 0, effortOf(time.Now().UTC()))
	assert.Equal(t, 1, effortOf(make([]byte, 1<<20)))
	assert.Equal(t, 4, effortOf([]string{text(2), text(3), text(4)}))
	assert.Equal(t, 500, effortOf[any](filled(map[int]int{}, 500, intPair)))
	assert.Equal(t, 101, effortOf[any](make([]*int, 100)))
	assert.Equal(t, 1, effortOf(newAccount(19)))
	assert.Equal(t, 1, effortOf[any](newAccount(19)))
	assert.Greater(t, measure(t, meterOf[*account](), 0, newAccount(19)).Objects, 64)
}

func TestWalksDoNotAllocate(t *testing.T) {
	if raceEnabled {
		t.Skip("under the race detector, sync.Pool drops what it is given")
	}
	m, key := meterOf[any](), 0
	for _, v := range []any{text(20), make([]byte, 9), &quota{}, newAccount(19), decodedJSON(11), &statedRegistry{}, newRegistry(5)} {
		// The result is rounded down, and so leaves out the rare sample.
		assert.Zero(t, testing.AllocsPerRun(2000, func() {
			_, _ = m.Measure(unsafe.Pointer(&key), unsafe.Pointer(&v), 0)
			m.Effort(unsafe.Pointer(&v))
		}), "%T", v)
	}
}

type label string

func (l label) String() string { return string(l) }

func TestStringsInInterfacesAreCopied(t *testing.T) {
	type pair struct {
		N    int
		Name fmt.Stringer
	}
	cut := label(text(1000)[:10])
	dataOf := func(l fmt.Stringer) *byte { return unsafe.StringData(l.String()) }
	m := NewMeter(reflect.TypeFor[any](), reflect.TypeFor[fmt.Stringer](), nil, nil)

	var original any = pair{1, cut}
	key, value := original, fmt.Stringer(cut)
	m.CopyKey(unsafe.Pointer(&key))
	m.CopyValue(unsafe.Pointer(&value))
	assert.Equal(t, original, key)
	assert.Equal(t, cut, value)
	assert.NotSame(t, dataOf(cut), dataOf(key.(pair).Name))
	assert.NotSame(t, dataOf(cut), dataOf(value))
	assert.Same(t, dataOf(cut), dataOf(original.(pair).Name), "the caller's key is left alone")
}
