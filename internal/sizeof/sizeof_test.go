package sizeof

import (
	"context"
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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func allocOf[T any]() int64 {
	t := reflect.TypeFor[T]()
	return Alloc(t.Size(), HasPointers(t))
}

func errorOf[T any](v T) error {
	_, err := For[T]().Heap(&v)
	return err
}

func effortOf[T any](v T, limit int) int { return For[T]().Effort(&v, limit) }

func TestFixed(t *testing.T) {
	assert.True(t, For[int]().Fixed())
	assert.True(t, For[struct {
		At   [2]time.Time
		Addr netip.Addr
		DB   *sql.DB
		Ctx  context.Context
		Type *time.Location
		Done chan []byte
		Call func()
		None [0]string
	}]().Fixed())
	assert.False(t, For[string]().Fixed())
	assert.False(t, For[*int]().Fixed())
	assert.False(t, For[any]().Fixed())
	assert.False(t, For[stated]().Fixed())
}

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

func TestShallowAgreesWithTheWalk(t *testing.T) {
	type record struct {
		A, B string
		C, D []byte
		E, F *quota
	}
	random := rand.New(rand.NewPCG(1, 2))
	long, buffer := text(300), make([]byte, 200)
	texts := []string{"", "a literal", text(3), text(11), text(70), long, long[100:]}
	buffers := [][]byte{nil, make([]byte, 5), make([]byte, 90), buffer, buffer[50:60]}
	quotas := []*quota{nil, new(quota), new(quota)}
	plan, answered := For[*record]().plan, 0
	for range 2000 {
		v := &record{
			texts[random.IntN(len(texts))], texts[random.IntN(len(texts))],
			buffers[random.IntN(len(buffers))], buffers[random.IntN(len(buffers))],
			quotas[random.IntN(len(quotas))], quotas[random.IntN(len(quotas))],
		}
		if got, ok := plan.shallow(addressOf(&v)); ok {
			want, err := plan.walk(addressOf(&v))
			require.NoError(t, err)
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

	for _, cycle := range []any{ring, slice} {
		assert.Greater(t, effortOf(cycle, 64), 64)
		assert.Equal(t, math.MaxInt, effortOf(cycle, math.MaxInt))
	}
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

type registry struct {
	mu    sync.RWMutex
	items map[int]int
}

type limiter struct {
	sync.Mutex
	Last time.Time
}

func TestGuardedValuesAreRefused(t *testing.T) {
	type outer struct{ Parts []map[string]any }
	err := errorOf(&outer{Parts: []map[string]any{{"r": &registry{}}}})
	require.ErrorIs(t, err, ErrUnmeasurable)
	for _, part := range []string{"(*sizeof.outer).Parts[][].(*sizeof.registry).items", "lock mu", "WithSizer", "Size", "CacheSize() int64"} {
		assert.ErrorContains(t, err, part)
	}

	for _, v := range []any{
		&sync.Map{},
		&struct {
			Mu   *sync.Mutex
			Data []byte
		}{},
		&struct {
			Data []byte
			Lock sync.Locker
		}{},
		&struct {
			Once sync.Once
			Data []byte
		}{},
		&struct {
			Stripes [4]sync.Mutex
			Data    []byte
		}{},
		&struct {
			*limiter
			Data []byte
		}{},
	} {
		assert.ErrorIs(t, errorOf(v), ErrUnmeasurable, "%T", v)
	}
}

func TestLocksThatGuardNothingVariable(t *testing.T) {
	assert.Equal(t, allocOf[limiter](), heapOf(t, &limiter{}))
	assert.Zero(t, heapOf(t, (*registry)(nil)))

	type client struct {
		*sql.DB
		NoCopy [0]sync.Mutex
		Limit  limiter
		Name   string
	}
	assert.Equal(t, allocOf[client]()+32, heapOf(t, &client{Name: text(32)}))
}

func TestNothingIsReadBesideALock(t *testing.T) {
	r := &registry{items: map[int]int{}}
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range 1000 {
			r.mu.Lock()
			r.items[i] = i
			r.mu.Unlock()
		}
	})
	for range 1000 {
		require.ErrorIs(t, errorOf(r), ErrUnmeasurable)
		require.Equal(t, 2, effortOf(r, 64))
	}
	writer.Wait()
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
	assert.ErrorContains(t, err, ".Part has a CacheSize of -1")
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
	assert.NotPanics(t, func() { effortOf([]callback{v.Calls[0]}, 64) })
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
				size, _ := For[[]any]().Heap(&v)
				sizes[i] += size
			}
		})
	}
	walkers.Wait()
	for _, sum := range sizes {
		assert.Equal(t, 200*heapOf(t, v), sum)
	}
}

func TestEffort(t *testing.T) {
	assert.Equal(t, 0, effortOf(time.Now(), 64))
	assert.Equal(t, 1, effortOf(make([]byte, 1<<20), 64))
	assert.Equal(t, 4, effortOf([]string{text(2), text(3), text(4)}, 64))
	assert.Equal(t, 500, effortOf[any](filled(map[int]int{}, 500, intPair), 64))
	assert.Equal(t, 65, effortOf(make([]*int, 1<<16), 64))
}

func TestWalksDoNotAllocate(t *testing.T) {
	if raceEnabled {
		t.Skip("under the race detector, sync.Pool drops what it is given")
	}
	sizer := For[any]()
	for _, v := range []any{text(20), make([]byte, 9), &quota{}, newAccount(19), decodedJSON(11), &statedRegistry{}} {
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, _ = sizer.Heap(&v)
			sizer.Effort(&v, 64)
		}), "%T", v)
	}
}
