// Package wire reads and writes the primitives of ember's binary formats.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var (
	errShort  = errors.New("the data ends too early")
	errVarint = errors.New("a number is cut short or too long")
)

// AppendBytes appends the length of b, then b.
func AppendBytes[B string | []byte](dst []byte, b B) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// A Reader consumes a slice. After its first failure every read returns zero, so a caller need only
// check at the end, and in loops. The slices that it returns are part of its input.
type Reader struct {
	data []byte
	next int
	err  error
}

// NewReader returns a Reader of data.
func NewReader(data []byte) Reader { return Reader{data: data} }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.data) - r.next }

// Err returns the first failure.
func (r *Reader) Err() error { return r.err }

// Fail records err unless there was an earlier failure, and drops the rest of the input.
func (r *Reader) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.next = len(r.data)
}

// Finish returns the first failure, or an error if input is left over.
func (r *Reader) Finish() error {
	if r.Len() > 0 {
		return fmt.Errorf("%d bytes are left over", r.Len())
	}
	return r.err
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if r.next >= len(r.data) {
		r.Fail(errShort)
		return 0
	}
	r.next++
	return r.data[r.next-1]
}

// Uvarint reads what [binary.AppendUvarint] wrote.
func (r *Reader) Uvarint() uint64 {
	x, n := binary.Uvarint(r.data[r.next:])
	if n <= 0 {
		r.Fail(errVarint)
		return 0
	}
	r.next += n
	return x
}

// Varint reads what [binary.AppendVarint] wrote.
func (r *Reader) Varint() int64 {
	x := r.Uvarint()
	return int64(x>>1) ^ -int64(x&1)
}

// Uint32 reads four bytes, the lowest first.
func (r *Reader) Uint32() uint32 {
	if b := r.Take(4); len(b) == 4 {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

// Uint64 reads eight bytes, the lowest first.
func (r *Reader) Uint64() uint64 {
	if b := r.Take(8); len(b) == 8 {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Take reads n bytes.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(r.Len()) {
		r.Fail(errShort)
		return nil
	}
	start := r.next
	r.next += int(n)
	return r.data[start:r.next:r.next]
}

// Bytes reads what [AppendBytes] wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Uvarint()) }
