package entry

import (
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func eachShape(visit func(Shape)) {
	for parts := range Shape(32) {
		if shape := parts * HasDeadline; shape == shape.Complete() {
			visit(shape)
		}
	}
}

// checkShapes fills each part of each shape, and reads them all back after a collection.
func checkShapes[K comparable, V any](t *testing.T, key K, value V) {
	l := LayoutOf[K, V]()
	eachShape(func(shape Shape) {
		e, life := New(&l, shape, 7, key, value), Lifetime{Limit: 11}
		if e.Has(HasIdle) {
			life = Lifetime{Limit: 12, Idle: 13, Wall: true}
		}
		if e.Has(HasDeadline) {
			e.InitLifetime(life, 11)
		}
		if e.Has(HasRefresh) {
			e.InitStaleAt(16)
		}
		if e.Has(HasExtras) {
			e.InitExtras(3, nil)
		}
		if e.Has(HasSize) {
			e.InitSize(17, Heavy)
		}
		e.InitField(FieldMask)
		runtime.GC()

		require.Equal(t, []any{shape, uint32(7), key, value}, []any{e.Meta().Shape(), e.Hash(), Key[K](&l, e), Value[V](&l, e)})
		require.True(t, HasKey[K](&l)(e, key))
		require.Equal(t, shape&HasDeadline != 0, e.Lifetime() == life && e.SteadyDeadline() == 11)
		require.Equal(t, shape&HasRefresh != 0, e.StaleAt() == 16 && e.NextAttempt().Due() == 16)
		require.Equal(t, shape&HasExtras != 0, len(e.Tags()) == 3)
		require.Equal(t, shape&HasSize != 0, l.Cost(e) == 17 && e.Flags() == Heavy)

		entries, least := make([]*Entry, 64), uint64(math.MaxUint64)
		for range 3 { // the runtime's own allocations can only add
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for i := range entries {
				entries[i] = New(&l, shape, 7, key, value)
			}
			runtime.ReadMemStats(&after)
			least = min(least, (after.TotalAlloc-before.TotalAlloc)/uint64(len(entries)))
		}
		require.EqualValues(t, least+OverflowShare, l.OwnCost(entries[0]), "shape %#x", shape)
	})
}

func TestEveryShapeReadsBackAndCostsWhatIsAllocated(t *testing.T) {
	checkShapes(t, int64(1), struct{}{})
	checkShapes(t, int8(1), [9]byte{2, 3, 4})
	checkShapes(t, 1.5, [62]string{61: "last"})
	for _, length := range []int{0, 15, 16, MaxText, MaxText + 1} {
		checkShapes(t, strings.Repeat("k", length), &length)
	}
}

func TestHasKeyComparesEveryByte(t *testing.T) {
	l := LayoutOf[string, int]()
	for length := range MaxText + 3 {
		key := strings.Repeat("k", length)
		e := New(&l, 0, 0, key, 0)
		require.True(t, HasKey[string](&l)(e, strings.Clone(key)))
		require.False(t, HasKey[string](&l)(e, key+"k"))
		for i := range length {
			require.False(t, HasKey[string](&l)(e, key[:i]))
			require.False(t, HasKey[string](&l)(e, key[:i]+"x"+key[i+1:]), "byte %d of %d", i, length)
		}
	}
}
