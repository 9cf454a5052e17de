// Package snapfile reads and writes the snapshot container, which docs/snapshots.md specifies.
//
// A snapshot is a preamble, which holds the format's version, and then blocks: one header, any number
// with records, and one end. Each checksum is seeded with the one before it, so a block that is
// lost, repeated, moved or taken from another snapshot is caught. A block's head has a checksum of
// its own, so a length is checked before it is used. Nothing is parsed before its block is checked.
//
// Readers and writers hold one block at a time: blockSize bytes, plus one record.
package snapfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	magic = "EMBERSNP"

	// A snapshot takes the lowest format that can hold it, so that older versions of ember can read as many as possible.
	plainFormat  = 1
	costFormat   = 2 // adds a record's cost
	newestFormat = costFormat

	sumSize  = 8
	headSize = 1 + 4 // kind and length

	blockSize    = 64 << 10 // a block is written once it is this long
	maxBlockSize = 1 << 30
)

// The kinds of block.
const (
	kindHeader  = 'H'
	kindRecords = 'R'
	kindEnd     = 'E'
)

// Why a snapshot cannot be read.
var (
	ErrTruncated = errors.New("ember: the snapshot is truncated")
	ErrCorrupt   = errors.New("ember: the snapshot is corrupt")
	ErrNewer     = errors.New("ember: the snapshot has a newer format")
)

// A chain is the checksum of all that came before.
type chain uint64

func (c *chain) add(data []byte) uint64 {
	var digest xxhash.Digest
	digest.ResetWithSeed(uint64(*c))
	_, _ = digest.Write(data) // cannot fail
	*c = chain(digest.Sum64())
	return uint64(*c)
}

// seal appends the checksum of data to it.
func (c *chain) seal(data []byte) []byte { return binary.LittleEndian.AppendUint64(data, c.add(data)) }

// A blockWriter builds each block behind room for its head, so that it takes one Write.
type blockWriter struct {
	w     io.Writer
	chain chain
	buf   []byte
}

const payloadStart = headSize + sumSize

func newBlockWriter(w io.Writer, format uint32) (blockWriter, error) {
	b := blockWriter{w: w, buf: make([]byte, payloadStart)}
	_, err := w.Write(b.chain.seal(binary.LittleEndian.AppendUint32([]byte(magic), format)))
	return b, err
}

// pending returns the length of the payload so far.
func (b *blockWriter) pending() int { return len(b.buf) - payloadStart }

// flush writes what was appended to buf as one block.
func (b *blockWriter) flush(kind byte) error {
	if b.pending() > maxBlockSize {
		return fmt.Errorf("ember: an entry's encoding is too long for a snapshot, whose limit is %d MiB", maxBlockSize>>20)
	}
	b.chain.seal(binary.LittleEndian.AppendUint32(append(b.buf[:0], kind), uint32(b.pending())))
	block := binary.LittleEndian.AppendUint64(b.buf, b.chain.add(b.buf[payloadStart:]))
	b.buf = block[:payloadStart]
	_, err := b.w.Write(block)
	return err
}

// A blockReader reads no further than the block that it was asked for.
type blockReader struct {
	r      io.Reader
	chain  chain
	buf    []byte
	format uint32
	offset int64 // of the next byte of r
}

func newBlockReader(r io.Reader) (blockReader, error) {
	b := blockReader{r: r}
	preamble, err := b.readSealed(len(magic) + 4)
	if start := b.buf[:min(len(b.buf), len(magic))]; !bytes.HasPrefix([]byte(magic), start) {
		return b, fmt.Errorf("%w, or is no snapshot: it does not begin with %q", ErrCorrupt, magic)
	}
	if err != nil {
		return b, err
	}
	b.format = binary.LittleEndian.Uint32(preamble[len(magic):])
	switch {
	case b.format > newestFormat:
		return b, fmt.Errorf("%w: it is in format %d and this version of ember reads up to %d; upgrade, or start empty", ErrNewer, b.format, newestFormat)
	case b.format == 0:
		return b, b.corrupt("there is no format 0")
	}
	return b, nil
}

// next returns a checked block, whose payload is valid until the next call.
func (b *blockReader) next() (kind byte, payload []byte, err error) {
	head, err := b.readSealed(headSize)
	if err != nil {
		return 0, nil, err
	}
	kind, length := head[0], binary.LittleEndian.Uint32(head[1:])
	if length > maxBlockSize {
		return 0, nil, b.corrupt("a block is too long")
	}
	payload, err = b.readSealed(int(length))
	return kind, payload, err
}

// readSealed reads n bytes and their checksum. The buffer grows only as bytes arrive.
func (b *blockReader) readSealed(n int) ([]byte, error) {
	b.buf = b.buf[:0]
	for len(b.buf) < n+sumSize {
		have := len(b.buf)
		step := min(n+sumSize-have, max(have, 2*blockSize))
		b.buf = slices.Grow(b.buf, step)
		got, err := io.ReadFull(b.r, b.buf[have:have+step])
		b.buf = b.buf[:have+got]
		b.offset += int64(got)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: it stops after %d bytes, before its end mark", ErrTruncated, b.offset)
		}
		if err != nil {
			return nil, fmt.Errorf("ember: reading the snapshot: %w", err)
		}
	}
	if b.chain.add(b.buf[:n]) != binary.LittleEndian.Uint64(b.buf[n:]) {
		return nil, b.corrupt("a checksum does not match")
	}
	return b.buf[:n], nil
}

func (b *blockReader) corrupt(reason string) error {
	return fmt.Errorf("%w: %s, before byte %d", ErrCorrupt, reason, b.offset)
}
