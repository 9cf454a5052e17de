// Package codec is the default binary encoding of Go values. docs/snapshots.md specifies its bytes,
// which are part of snapshot format 1 and must never change.
//
// It also has that encoding's extension for interfaces, in named.go, and the JSON codec.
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
	// maxDepth is how many pointers, slices, maps and named types may enclose a value. It also ends cycles.
	maxDepth = 10_000
	// maxSize is the longest encoding. It also ends the unfolding of heavily shared pointers.
	maxSize = 512 << 20
)

var (
	// ErrUnsupported means that a type or value would not come back exactly.
	ErrUnsupported = errors.New("ember: not supported by the codec")
	// ErrMalformed means that the input is not the encoding of a value of the type.
	ErrMalformed = errors.New("ember: malformed encoding")

	errDepth = fmt.Errorf("it is cyclic, or nested more than %d deep", maxDepth)
	errSize  = fmt.Errorf("its encoding is longer than %d MiB", maxSize>>20)
	errCount = errors.New("a length is greater than the data can hold")
)

// untyped does a [Codec]'s work.
type untyped struct {
	plan       *plan
	references []reference
	scratch    sync.Pool // of *scratch
}

// scratch gives a value an address without allocating for each call.
type scratch struct {
	value   reflect.Value
	pointer any // to value
	encoder encoder
	decoder decoder
}

var compiled sync.Map // role to *untyped

func lookUp(r role) (*untyped, error) {
	known, ok := compiled.Load(r)
	if !ok {
		p, err := compile(r, nil)
		if err != nil {
			return nil, err
		}
		known, _ = compiled.LoadOrStore(r, &untyped{plan: p, references: p.references(nil, 0)})
	}
	return known.(*untyped), nil
}

func (u *untyped) borrow() *scratch {
	if s, ok := u.scratch.Get().(*scratch); ok {
		return s
	}
	pointer := reflect.New(u.plan.typ)
	return &scratch{value: pointer.Elem(), pointer: pointer.Interface()}
}

// encode appends the value in s to dst.
func (u *untyped) encode(dst []byte, s *scratch) ([]byte, error) {
	e := &s.encoder
	e.buf, e.start = dst, len(dst)
	u.plan.encode(e, s.value)
	if e.tooLong() || e.err != nil {
		place := u.plan.typ.String()
		if e.field != "" {
			place = "field " + e.field
		}
		return dst, refusal(place, e.err)
	}
	dst, e.buf = e.buf, nil
	return dst, nil
}

// decode sets the value in s, which is zero.
func (u *untyped) decode(data []byte, s *scratch) error {
	d := &s.decoder
	d.Reader, d.unclaimed = wire.NewReader(data), len(data)
	u.plan.decode(d, s.value)
	if err := d.Finish(); err != nil {
		return fmt.Errorf("%w of %v: %w", ErrMalformed, u.plan.typ, err)
	}
	d.Reader = wire.Reader{}
	return nil
}

func refusal(place string, reason error) error {
	return fmt.Errorf("%w: %s: %w; set a Codec for the type with WithCodec, or WithKeyCodec for keys", ErrUnsupported, place, reason)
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
