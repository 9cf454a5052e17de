package sizeof

import (
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type registry struct {
	mu    sync.RWMutex
	items map[int][]byte
}

func newItems(n int) map[int][]byte {
	return filled(map[int][]byte{}, n, func(i int) (int, []byte) { return i, make([]byte, 1024) })
}

func newRegistry(n int) *registry { return &registry{items: newItems(n)} }

type paddedLock struct {
	sync.Mutex
	_ [56]byte
}

// A namedLock has methods of its own, which a walk must not call.
type namedLock struct {
	Name  string
	inner sync.Mutex
}

func (*namedLock) Lock()   { panic("called") }
func (*namedLock) Unlock() { panic("called") }

type spinLock struct{ state atomic.Int32 }

func (l *spinLock) Lock()   { l.state.Store(1) }
func (l *spinLock) Unlock() { l.state.Store(0) }

type guardedBy[L any] struct {
	items map[int][]byte
	lock  L
}

func guard[L any](setUp func(*L) sync.Locker) (value any, lock sync.Locker) {
	g := &guardedBy[L]{items: newItems(20)}
	return g, setUp(&g.lock)
}

func TestDataBesideALockIsReadUnderIt(t *testing.T) {
	type embedder struct {
		*registry
		more map[int][]byte
	}
	for name, build := range map[string]func() (any, sync.Locker){
		"plain":  func() (any, sync.Locker) { return guard(func(l *sync.Mutex) sync.Locker { return l }) },
		"rw":     func() (any, sync.Locker) { return guard(func(l *sync.RWMutex) sync.Locker { return l }) },
		"padded": func() (any, sync.Locker) { return guard(func(l *paddedLock) sync.Locker { return l }) },
		"named":  func() (any, sync.Locker) { return guard(func(l *namedLock) sync.Locker { return &l.inner }) },
		"array":  func() (any, sync.Locker) { return guard(func(l *[4]paddedLock) sync.Locker { return &l[3] }) },
		"slice": func() (any, sync.Locker) {
			return guard(func(l *[]sync.Mutex) sync.Locker { *l = make([]sync.Mutex, 3); return &(*l)[2] })
		},
		"pointer": func() (any, sync.Locker) {
			return guard(func(l **paddedLock) sync.Locker { *l = new(paddedLock); return *l })
		},
		"interface": func() (any, sync.Locker) {
			return guard(func(l *sync.Locker) sync.Locker { *l = new(sync.Mutex); return *l })
		},
		"cond": func() (any, sync.Locker) {
			return guard(func(l **sync.Cond) sync.Locker { *l = sync.NewCond(new(sync.Mutex)); return (*l).L })
		},
		"embedded pointer": func() (any, sync.Locker) {
			e := &embedder{newRegistry(0), newItems(20)}
			return e, &e.mu
		},
	} {
		t.Run(name, func(t *testing.T) {
			value, lock := build()
			var logged []reflect.Type
			m := NewMeter(reflect.TypeFor[int](), reflect.TypeFor[any](), nil, func(t reflect.Type) { logged = append(logged, t) })
			free := measure(t, m, 0, value).Bytes
			assert.InDelta(t, 22_000, free, 1500)
			require.Zero(t, m.Estimates())

			lock.Lock() // which would hang if the walk had kept it
			defer lock.Unlock()
			assert.InDelta(t, free, measure(t, m, 0, value).Bytes, 100, "the type's average")
			measure(t, m, 0, value)
			assert.EqualValues(t, 2, m.Estimates())
			assert.Equal(t, []reflect.Type{reflect.TypeOf(value).Elem()}, logged)
		})
	}
}

func TestLocksThatCannotBeTrusted(t *testing.T) {
	type copied struct {
		guardedBy[sync.Mutex]
		body []byte
	}
	build := func() copied { return copied{guardedBy[sync.Mutex]{items: newItems(20)}, make([]byte, 4096)} }
	for _, v := range []any{build(), map[int]copied{0: build()}, &struct {
		spinLock
		body []byte
	}{body: make([]byte, 4096)}} {
		m := meterOf[any]()
		assert.InDelta(t, 6000, measure(t, m, 0, v).Bytes, 2000, "%T is charged by its lengths", v)
		assert.EqualValues(t, 1, m.Estimates(), "%T", v)
	}
}

func TestLocksThatGuardNothingElse(t *testing.T) {
	type client struct {
		NoCopy [0]sync.Mutex
		Other  *registry
		Names  []string
	}
	other, m := new(registry), meterOf[client]()
	assert.Equal(t, allocOf[registry]()+2*wordSize+32, measure(t, m, 0, client{Other: other, Names: []string{text(32)}}).Bytes)
	assert.Zero(t, m.Estimates())
}

func TestOneLockMetTwice(t *testing.T) {
	lock, m := new(sync.Mutex), meterOf[any]()
	measure[any](t, m, 0, []guardedBy[*sync.Mutex]{{newItems(1), lock}, {newItems(1), lock}})
	assert.Zero(t, m.Estimates())
	assert.True(t, lock.TryLock())
}

func TestWritersUnderALockDoNotRace(t *testing.T) {
	r := newRegistry(0)
	lazy := new(guardedBy[sync.Once])
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := range 2000 {
			r.mu.Lock()
			r.items[i] = nil
			r.mu.Unlock()
		}
		lazy.lock.Do(func() { lazy.items = newItems(50) })
	})
	items, m := r.items, meterOf[any]()
	for range 2000 {
		measure[any](t, m, 0, []any{r, lazy, registry{items: items}})
	}
	writer.Wait()
}

type relocker struct{ lock *sync.Mutex }

func (r relocker) CacheSize() int64 {
	r.lock.Lock()
	defer r.lock.Unlock()
	return 1000
}

func TestCacheSizeIsAskedWithNoLockHeld(t *testing.T) {
	type value struct {
		mu   sync.Mutex
		part relocker
	}
	v := new(value)
	v.part.lock = &v.mu
	assert.Equal(t, allocOf[value]()+1000, heapOf(t, v))
}

func TestAnEstimateFollowsPointers(t *testing.T) {
	type link struct {
		next *link
		body []byte
	}
	type copied struct {
		Mu      sync.Mutex
		first   *link
		service *holder[chan int]
	}
	ring := &link{next: &link{body: make([]byte, 8192)}}
	ring.next.next = ring
	m := meterOf[any]()
	size := measure[any](t, m, 0, copied{first: ring, service: holding(make(chan int)).(*holder[chan int])})
	assert.InDelta(t, 8192, size.Bytes, 200)
	assert.EqualValues(t, 1, m.Estimates())
}

func TestAnEstimateFindsSharing(t *testing.T) {
	type copied struct {
		Mu    sync.Mutex
		items map[int]string
	}
	s, items := newStore(t), filled(map[int]string{}, 1000, func(i int) (int, string) { return i, "" })
	first := s.set(0, copied{items: items}).Bytes
	for i := 1; i < 100; i++ {
		s.set(i, copied{items: items})
	}
	assert.Less(t, s.charged, 3*first)
}

func TestAResultIsNotReadWhileItsWaitGroupCounts(t *testing.T) {
	call, m := new(guardedBy[sync.WaitGroup]), meterOf[any]()
	measured := make(chan struct{})
	call.lock.Go(func() {
		call.items = newItems(20)
		<-measured
	})
	measure[any](t, m, 0, call)
	assert.EqualValues(t, 1, m.Estimates())

	close(measured)
	call.lock.Wait()
	assert.InDelta(t, 22_000, measure[any](t, m, 0, call).Bytes, 1500)
	assert.EqualValues(t, 1, m.Estimates())
}

func TestWhatChangesWithoutALockIsEstimated(t *testing.T) {
	type shard struct {
		sync.Mutex
		items []string
	}
	type counter struct {
		hits uint64
		_    [56]byte
	}
	type queue struct {
		head  uint64
		_     [56]byte
		items []string
	}
	type sharded struct {
		_      [64]byte
		shards []*shard
	}
	for value, estimates := range map[any]uint64{
		&queue{head: 1, items: []string{text(100)}}:              1,
		holding(new(os.Process)):                                 1,
		holding[*os.Process](nil):                                0,
		holding(counter{hits: 1}):                                0,
		&sharded{shards: []*shard{{items: []string{text(100)}}}}: 0,
	} {
		m := meterOf[pointsTo]()
		measure(t, m, 0, pointsTo{value})
		assert.Equal(t, estimates, m.Estimates(), "%T", value)
	}
}
