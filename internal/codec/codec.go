// Package codec is the default binary encoding of Go values. docs/snapshots.md specifies its bytes,
// which are part of snapshot format 1 and must never change.
//
// A type is compiled once into a graph of plans, one for each type that it contains. A value comes
// back exactly, or is refused: by [For] if its type is at fault, and otherwise by [Codec.Append].
//
// Decoding trusts nothing. Each plan knows the fewest bytes that a value of it takes, and whatever
// allocates first claims that many for each element. No byte of valid input is claimed twice, so
// refusing claims beyond the input's length bounds all allocation by a multiple of that length,
// however the counts are nested.
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/ember/ember/internal/wire"
)

const (
	// maxDepth is how many pointers, slices and maps may enclose a value. It also ends cycles.
	maxDepth = 10_000
	// maxSize is the longest encoding. It also ends the unfolding of heavily shared pointers.
	maxSize = 512 << 20
)

var (
	// ErrUnsupported means that a type or value would not come back exactly.
	ErrUnsupported = errors.New("ember: not supported by the default codec")
	// ErrMalformed means that the input is not the encoding of a value of the type.
	ErrMalformed = errors.New("ember: malformed encoding")

	errDepth = fmt.Errorf("it is cyclic, or nested more than %d deep", maxDepth)
	errSize  = fmt.Errorf("its encoding is longer than %d MiB", maxSize>>20)
	errCount = errors.New("a length is greater than the data can hold")
)

// A Codec encodes and decodes values of one type. It is safe for concurrent use.
type Codec[T any] struct {
	plan       *plan
	references []reference
	scratch    sync.Pool // of *scratch[T]
}

// scratch gives a value an address without allocating for each call.
type scratch[T any] struct {
	value   T
	handle  reflect.Value // of value
	encoder encoder
	decoder decoder
}

var codecs sync.Map // role to *Codec[T]

// For returns the codec of T, or an error that names the part of T that cannot be encoded.
func For[T any]() (*Codec[T], error) { return lookUp[T](false) }

// ForKey is like [For], but also refuses what would not come back equal under ==.
func ForKey[T any]() (*Codec[T], error) { return lookUp[T](true) }

func lookUp[T any](key bool) (*Codec[T], error) {
	r := role{reflect.TypeFor[T](), key}
	known, ok := codecs.Load(r)
	if !ok {
		p, err := compile(r)
		if err != nil {
			return nil, err
		}
		known, _ = codecs.LoadOrStore(r, &Codec[T]{plan: p, references: p.references(nil, 0)})
	}
	return known.(*Codec[T]), nil
}

func (c *Codec[T]) borrow() *scratch[T] {
	s, ok := c.scratch.Get().(*scratch[T])
	if !ok {
		s = new(scratch[T])
		s.handle = reflect.ValueOf(&s.value).Elem()
	}
	return s
}

// giveBack is only for a call that succeeded: one that failed leaves its error and depth in s.
func (c *Codec[T]) giveBack(s *scratch[T]) {
	var zero T
	s.value = zero
	c.scratch.Put(s)
}

// Append appends the encoding of v to dst. On an error it returns dst at its old length.
func (c *Codec[T]) Append(dst []byte, v T) ([]byte, error) {
	s := c.borrow()
	e := &s.encoder
	s.value, e.buf, e.start = v, dst, len(dst)
	c.plan.encode(e, s.handle)
	if e.tooLong() || e.err != nil {
		place := c.plan.typ.String()
		if e.field != "" {
			place = "field " + e.field
		}
		return dst, refusal(place, e.err)
	}
	dst, e.buf = e.buf, nil
	c.giveBack(s)
	return dst, nil
}

// Decode returns the value that is all of data. The value shares no memory with data.
func (c *Codec[T]) Decode(data []byte) (v T, err error) {
	s := c.borrow()
	d := &s.decoder
	d.Reader, d.unclaimed = wire.NewReader(data), len(data)
	c.plan.decode(d, s.handle)
	if err := d.Finish(); err != nil {
		return v, fmt.Errorf("%w of %v: %w", ErrMalformed, c.plan.typ, err)
	}
	v, d.Reader = s.value, wire.Reader{}
	c.giveBack(s)
	return v, nil
}

func refusal(place string, reason error) error {
	return fmt.Errorf("%w: %s: %w; write a Codec for the type (WithCodec, or WithKeyCodec for keys)", ErrUnsupported, place, reason)
}

type encoder struct {
	buf   []byte
	start int // where this encoding begins in buf
	depth int
	err   error
	field string // the innermost field around err
}

func (e *encoder) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

func (e *encoder) tooLong() bool {
	if len(e.buf)-e.start <= maxSize {
		return false
	}
	e.fail(errSize)
	return true
}

// enter reports whether to go on into a pointer, slice or map. If so, the caller lowers depth afterwards.
func (e *encoder) enter() bool {
	if e.depth == maxDepth {
		e.fail(errDepth)
	}
	if e.err != nil || e.tooLong() {
		return false
	}
	e.depth++
	return true
}

type decoder struct {
	wire.Reader
	unclaimed int
	depth     int
}

// enter is like [encoder.enter], and claims least bytes for each of count elements.
func (d *decoder) enter(count, least int) bool {
	switch {
	case d.depth == maxDepth:
		d.Fail(errDepth)
	case least > 0 && count > d.unclaimed/least:
		d.Fail(errCount)
	}
	if d.Err() != nil {
		return false
	}
	d.unclaimed -= count * least
	d.depth++
	return true
}
