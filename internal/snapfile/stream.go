package snapfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/ember/ember/internal/wire"
)

// A Writer writes one snapshot. It must not be used after an error.
type Writer struct {
	blocks  blockWriter
	flags   byte
	records uint64
}

// NewWriter starts a snapshot on w.
func NewWriter(w io.Writer, h Header) (*Writer, error) {
	format := uint32(plainFormat)
	if h.Costs {
		format = costFormat
	}
	blocks, err := newBlockWriter(w, format)
	if err != nil {
		return nil, err
	}
	blocks.buf = h.append(blocks.buf)
	if err := blocks.flush(kindHeader); err != nil {
		return nil, err
	}
	return &Writer{blocks: blocks, flags: h.flags()}, nil
}

// Add writes r, and keeps no part of it.
func (w *Writer) Add(r *Record) error {
	w.records++
	w.blocks.buf = r.append(w.blocks.buf, w.flags)
	if w.blocks.pending() < blockSize {
		return nil
	}
	return w.blocks.flush(kindRecords)
}

// Finish writes the end mark, without which the snapshot reads as truncated.
func (w *Writer) Finish() error {
	if w.blocks.pending() > 0 {
		if err := w.blocks.flush(kindRecords); err != nil {
			return err
		}
	}
	w.blocks.buf = binary.AppendUvarint(w.blocks.buf, w.records)
	return w.blocks.flush(kindEnd)
}

// A Reader reads one snapshot, and nothing after it.
type Reader struct {
	Header Header
	blocks blockReader
}

// NewReader reads a snapshot's header from r.
func NewReader(r io.Reader) (*Reader, error) {
	blocks, err := newBlockReader(r)
	if err != nil {
		return nil, err
	}
	kind, payload, err := blocks.next()
	if err != nil {
		return nil, err
	}
	h := Header{Costs: blocks.format >= costFormat}
	in := wire.NewReader(payload)
	if h.parse(&in); kind != kindHeader || in.Finish() != nil {
		return nil, blocks.corrupt("the header is malformed")
	}
	return &Reader{h, blocks}, nil
}

// Each calls visit for every record, and stops at the first error. A record's Key and Value are
// valid only during its call. Call either Each or Verify, once.
func (r *Reader) Each(visit func(*Record) error) error {
	var record Record
	var count uint64
	end, err := r.eachBlock(func(payload []byte) error {
		for in := wire.NewReader(payload); in.Len() > 0; count++ {
			record.parse(&in, r.Header.flags())
			if in.Err() != nil {
				return r.blocks.corrupt(in.Err().Error())
			}
			if err := visit(&record); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if in := wire.NewReader(end); in.Uvarint() != count || in.Finish() != nil {
		return r.blocks.corrupt("the end mark does not match the number of records")
	}
	return nil
}

// Verify checks every checksum, and that the input ends with the snapshot.
func (r *Reader) Verify() error {
	if _, err := r.eachBlock(func([]byte) error { return nil }); err != nil {
		return err
	}
	switch _, err := io.ReadFull(r.blocks.r, make([]byte, 1)); {
	case err == nil:
		return fmt.Errorf("%w: it goes on after its end mark, at byte %d", ErrCorrupt, r.blocks.offset)
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("ember: reading the snapshot: %w", err)
	}
	return nil
}

// eachBlock visits the blocks of records, and returns the end block.
func (r *Reader) eachBlock(visit func(payload []byte) error) (end []byte, err error) {
	for {
		kind, payload, err := r.blocks.next()
		switch {
		case err != nil || kind == kindEnd:
			return payload, err
		case kind != kindRecords:
			return nil, r.blocks.corrupt("a block is of an unexpected kind")
		}
		if err := visit(payload); err != nil {
			return nil, err
		}
	}
}
