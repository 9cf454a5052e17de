package codec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	shape  interface{ area() int }
	square struct{ side int }
	group  struct{ members []shape }
	framed struct{ inner shape }
	point  struct{}
	event  struct {
		Subject shape
		Details map[string]any
	}
)

func (s square) area() int { return s.side * s.side }
func (g *group) area() int { return len(g.members) }
func (framed) area() int   { return 0 }
func (point) area() int    { return 0 }

func mustForInterfaces[T any](t *testing.T, examples ...any) Interfaces[T] {
	t.Helper()
	c, err := ForInterfaces[T](examples)
	require.NoError(t, err)
	return c
}

func mustAppend[T any](t *testing.T, c Interfaces[T], v T) []byte {
	t.Helper()
	data, err := c.Append(nil, v)
	require.NoError(t, err)
	return data
}

func exactWith[T any](t *testing.T, c Interfaces[T], values ...T) {
	t.Helper()
	for _, v := range values {
		data := mustAppend(t, c, v)
		for n := range data {
			_, err := c.Decode(data[:n])
			require.ErrorIs(t, err, ErrMalformed)
		}
		got, err := c.Decode(data)
		require.NoError(t, err)
		assert.True(t, reflect.DeepEqual(v, got), "want %#v\n got %#v", v, got)
	}
}

func TestNamedTypesComeBackExactly(t *testing.T) {
	examples := []any{square{}, &group{}, framed{}, point{}}
	nested := &group{[]shape{nil, square{1}, &square{2}, (*square)(nil), framed{framed{point{}}}, &group{}}}
	exactWith[shape](t, mustForInterfaces[shape](t, examples...), nil, square{3}, nested)
	exactWith(t, mustForInterfaces[event](t, examples...), event{}, event{nested, map[string]any{"a": square{4}, "b": 5}})
	exactWith[any](t, mustForInterfaces[any](t, append(examples, []square{}, level(0), "", square{})...),
		nil, 1, "text", pointerTo("text"), level(2), group{}, []square{{1}}, []any{nested, 1.5}, map[string]any{"s": &square{5}})
}

func TestAnInterfaceWithMethodsHoldsOnlyWhatImplementsIt(t *testing.T) {
	type pair struct {
		Shape shape
		Text  fmt.Stringer
	}
	c := mustForInterfaces[pair](t, square{}, time.Month(1))
	exactWith(t, c, pair{square{1}, time.May}, pair{nil, time.Second})

	data := mustAppend(t, c, pair{Shape: square{1}})
	header, held := data[:8], data[8:len(data)-1]
	for _, text := range [][]byte{held, encode[any](t, "text")} {
		_, err := c.Decode(bytes.Join([][]byte{header, {0}, text}, nil))
		assert.ErrorIs(t, err, ErrMalformed)
	}
}

func TestTheEncodingOfANamedType(t *testing.T) {
	c := mustForInterfaces[any](t, square{})
	want := binary.LittleEndian.AppendUint64([]byte{255}, xxhash.Sum64String("codec.square square=struct(side:int)"))
	assert.Equal(t, append(want, 6), mustAppend[any](t, c, square{3}))
	assert.Equal(t, encode[any](t, "text"), mustAppend[any](t, c, "text"))
	assert.Equal(t, "codec.Interfaces[interface {}]", fmt.Sprintf("%T", c), "snapshots record this name")
}

func TestNamedTypesMayBeAddedAndReordered(t *testing.T) {
	data := mustAppend[any](t, mustForInterfaces[any](t, square{}, point{}), square{3})
	got, err := mustForInterfaces[any](t, group{}, point{}, &square{}).Decode(data)
	require.NoError(t, err)
	assert.Equal(t, square{3}, got)

	_, err = mustForInterfaces[any](t, point{}).Decode(data)
	assert.ErrorIs(t, err, errUnknownType)
}

func TestAChangedDefinitionIsNotMisread(t *testing.T) {
	held := mustAppend[any](t, mustForInterfaces[any](t, square{}), square{3})
	outer := mustAppend(t, mustForInterfaces[framed](t, point{}), framed{point{}})

	type square struct{ diagonal int }
	_, err := mustForInterfaces[any](t, square{1}).Decode(held)
	assert.ErrorIs(t, err, errUnknownType)

	type framed struct{ Outer shape }
	_, err = mustForInterfaces[framed](t, point{}).Decode(outer)
	assert.ErrorIs(t, err, errChangedType)
}

func TestBadExamplesAreRefused(t *testing.T) {
	refusedWith := func(want string, examples ...any) {
		t.Helper()
		_, err := ForInterfaces[any](examples)
		assert.ErrorIs(t, err, ErrUnsupported)
		assert.ErrorContains(t, err, want)
	}
	original := square{}
	type square struct{ side int }
	type job struct{ Done chan int }
	refusedWith("example 2 is nil", point{}, nil)
	refusedWith("codec.job.Done", job{})
	refusedWith("codec.event.Subject (codec.shape)", event{})
	refusedWith("two types are called codec.square", original, square{1})

	_, err := ForInterfaces[shape]([]any{point{}, job{}})
	assert.ErrorContains(t, err, "no interface in codec.shape can hold a codec.job")
	_, err = ForInterfaces[map[shape]int]([]any{point{}})
	assert.ErrorIs(t, err, ErrUnsupported)
}

func TestATypeThatWasNotNamedIsRefused(t *testing.T) {
	c := mustForInterfaces[any](t, square{}, map[any]int{})
	for _, v := range []any{point{}, []any{point{}}, map[any]int{&square{}: 1}} {
		data, err := c.Append([]byte("kept"), v)
		assert.ErrorIs(t, err, ErrUnsupported)
		assert.Equal(t, "kept", string(data))
	}
	_, err := c.Append(nil, point{})
	assert.ErrorContains(t, err, "codec.point")
	assert.ErrorContains(t, err, "InterfaceCodec")
}

func TestNestingThroughInterfacesIsBounded(t *testing.T) {
	c := mustForInterfaces[shape](t, framed{})
	var deep shape
	for range maxDepth + 1 {
		deep = framed{deep}
	}
	_, err := c.Append(nil, deep)
	assert.ErrorIs(t, err, errDepth)

	oneLevel := mustAppend[shape](t, c, framed{})[:9]
	_, err = c.Decode(append(bytes.Repeat(oneLevel, maxDepth+1), 0))
	assert.ErrorIs(t, err, errDepth)
}
