package sizeof

import (
	"container/list"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// matchesHeap builds n values and compares their measured sizes with the heap's growth.
func matchesHeap[T any](t *testing.T, name string, n int, build func(i int) T) {
	t.Run(name, func(t *testing.T) {
		values := make([]T, n)
		values[0] = build(0) // lets build fill its caches
		before := liveHeap()
		for i := range values {
			values[i] = build(i)
		}
		grown := liveHeap() - before
		var measured int64
		m := meterOf[T]()
		for i := range values[1:] {
			measured += measure(t, m, i, values[i+1]).Bytes
		}
		assert.InEpsilon(t, grown, measured, 0.05, "heap %d, measured %d", grown, measured)
	})
}

// text returns n bytes on the heap.
func text(n int) string { return strings.Repeat("x", n-1) + strings.Clone("y") }

type account struct {
	Name    string
	Created time.Time
	Roles   []string
	Labels  map[string]string
	Quota   map[int32]*quota
	Parent  *account
}

type quota struct{ Used, Limit int64 }

func newAccount(i int) *account {
	a := &account{Name: text(20 + i%40), Created: time.Now(), Labels: map[string]string{"kind": "a literal"}, Quota: map[int32]*quota{}}
	for j := range i % 20 {
		a.Roles = append(a.Roles, text(24))
		a.Labels[text(17+j)] = text(40)
		a.Quota[int32(j)] = &quota{}
	}
	return a
}

func decodedJSON(i int) (v any) {
	item := `{"product identifier":"0123456789abcdef0123","is available now":true,"nothing in here!":null}`
	if err := json.Unmarshal([]byte("["+strings.Repeat(item+",", i%12)+"[]]"), &v); err != nil {
		panic(err)
	}
	return v
}

// distinctJSON repeats no string. From Go 1.27 the decoder interns them, in a table that it drops at times.
func distinctJSON(i int) (v any) {
	var text strings.Builder
	for j := range i % 12 {
		fmt.Fprintf(&text, `{"product %08[1]d":"0123456789ab%08[1]d","in stock %08[1]d":true,"nothing %08[1]d":null},`, 12*i+j)
	}
	if err := json.Unmarshal([]byte("["+text.String()+"[]]"), &v); err != nil {
		panic(err)
	}
	return v
}

func filled[K comparable, V any](m map[K]V, n int, entry func(int) (K, V)) map[K]V {
	for i := range n {
		k, v := entry(i)
		m[k] = v
	}
	return m
}

func intPair(i int) (int, int) { return i, i }

func TestHeapMatchesTheRuntime(t *testing.T) {
	matchesHeap(t, "bytes", 2000, func(i int) []byte { return make([]byte, i%7, 16+i) })
	matchesHeap(t, "large bytes", 100, func(i int) []byte { return make([]byte, 30000+i*300) })
	matchesHeap(t, "strings", 5000, func(i int) string { return text(16 + i%200) })
	matchesHeap(t, "pointers with a header", 1000, func(int) []*int { return make([]*int, 128) })
	matchesHeap(t, "nested", 1000, newAccount)
	matchesHeap(t, "JSON", 1000, distinctJSON)
	matchesHeap(t, "big.Int", 3000, func(i int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(500+i)) })
	matchesHeap(t, "grown maps", 100, func(i int) map[int]int { return filled(map[int]int{}, i*40, intPair) })
	matchesHeap(t, "presized maps", 100, func(i int) map[int]int { return filled(make(map[int]int, i*40), 3, intPair) })
	matchesHeap(t, "sets", 500, func(i int) map[string]struct{} {
		return filled(map[string]struct{}{}, i%50, func(j int) (string, struct{}) { return text(16 + j), struct{}{} })
	})
	matchesHeap(t, "large elements", 500, func(i int) map[int][200]byte {
		return filled(map[int][200]byte{}, i%30, func(j int) (int, [200]byte) { return j, [200]byte{} })
	})
	matchesHeap(t, "lists", 100, func(i int) *list.List {
		l := list.New()
		for range 100 + i {
			l.PushBack(text(32))
		}
		return l
	})
	matchesHeap(t, "slog groups", 2000, func(i int) slog.Attr {
		return slog.GroupAttrs(text(16), slog.String(text(32), text(100+i%200)), slog.Group("empty"), slog.Any("tags", []string{text(48)}))
	})
	matchesHeap(t, "sync.Map", 200, func(i int) *sync.Map {
		m := new(sync.Map)
		for j := range 20 + i {
			m.Store(text(16+j), make([]byte, 200))
		}
		return m
	})
	if !raceEnabled { // the race detector gives each tiny object a block
		matchesHeap(t, "tiny strings", 1000, func(int) []string {
			numbers := make([]string, 50)
			for j := range numbers {
				numbers[j] = strconv.Itoa(1000 + j)
			}
			return numbers
		})
	}
}

func TestAllocMatchesTheRuntime(t *testing.T) {
	// append rounds a capacity up to what the allocator hands out.
	for size := 40; size < 70000; size += 1 + size/100 {
		require.EqualValues(t, cap(append([]byte(nil), make([]byte, size)...)), Alloc(uintptr(size), false), size)
		pointers := size / wordSize
		usable := int64(cap(append([]*int(nil), make([]*int, pointers)...)) * wordSize)
		require.Contains(t, []int64{usable, usable + mallocHeader}, Alloc(uintptr(pointers*wordSize), true), size)
	}
	assert.Zero(t, Alloc(0, false))
}

func TestTheRuntimeIsKnown(t *testing.T) {
	assert.True(t, mapsAreReadable, "this Go release lays maps out differently; see maplayout.go")
	assert.True(t, pinningTells, "this Go release's Pinner differs; see heap.go")
}

// iteratedBytes measures a map as it would be in a runtime whose maps are not known.
func iteratedBytes(t *testing.T, m any) int64 {
	meter := NewMeter(reflect.TypeFor[int](), reflect.TypeFor[any](), []reflect.Type{reflect.TypeFor[testing.T]()}, nil)
	meter.planner.planOf(m).mapping.readable = false // the shared type has given the meter its own plans
	return measure(t, meter, 0, m).Bytes
}

func TestMapsMeasureTheSameByIteration(t *testing.T) {
	for _, n := range []int{0, 1, 8, 9, 14, 15, 28, 29, 896, 1300, 5000} {
		for _, m := range []any{
			filled(map[int]int{}, n, intPair),
			filled(map[int64]bool{}, n, func(i int) (int64, bool) { return int64(i), true }),
			filled(map[string]*quota{}, n, func(i int) (string, *quota) { return strconv.Itoa(1e6 + i), new(quota) }),
			filled(map[[20]int64][20]string{}, n, func(i int) ([20]int64, [20]string) { return [20]int64{int64(i)}, [20]string{19: text(16)} }),
		} {
			assert.Equal(t, heapOf(t, m), iteratedBytes(t, m), "%T of %d", m, n)
		}
	}
}
