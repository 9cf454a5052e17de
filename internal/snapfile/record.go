package snapfile

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/ember/ember/internal/wire"
)

// A Header describes a snapshot.
type Header struct {
	SavedAt    time.Time
	Schema     uint64
	Key, Value Type
	// The size of the cache as the save began. They are hints, so nothing may be allocated by them.
	Entries uint64
	Bytes   uint64 // 0 if unknown
	// Costs says that records keep their Cost, which takes format 2.
	Costs bool
}

// A Type says how keys or values are encoded.
type Type struct {
	Fingerprint uint64
	Name        string // for error messages
}

func (h *Header) append(dst []byte) []byte {
	dst = binary.AppendVarint(dst, h.SavedAt.Unix())
	dst = binary.AppendUvarint(dst, uint64(h.SavedAt.Nanosecond()))
	dst = binary.AppendUvarint(dst, h.Schema)
	for _, t := range []Type{h.Key, h.Value} {
		dst = wire.AppendBytes(binary.LittleEndian.AppendUint64(dst, t.Fingerprint), t.Name)
	}
	return binary.AppendUvarint(binary.AppendUvarint(dst, h.Entries), h.Bytes)
}

func (h *Header) parse(in *wire.Reader) {
	h.SavedAt = time.Unix(in.Varint(), int64(in.Uvarint()))
	h.Schema = in.Uvarint()
	for _, t := range []*Type{&h.Key, &h.Value} {
		t.Fingerprint, t.Name = in.Uint64(), string(in.Bytes())
	}
	h.Entries, h.Bytes = in.Uvarint(), in.Uvarint()
}

// Never stands for a time that a record does not have.
const Never = time.Duration(math.MaxInt64)

// A Record is one entry. Its times count from the header's SavedAt.
type Record struct {
	Key, Value []byte
	Deadline   time.Duration
	Idle       time.Duration // the idle timeout, or 0
	Limit      time.Duration // the latest that use can make Deadline; without Idle, Deadline itself
	RefreshAt  time.Duration
	Stated     bool
	Size       int64         // if Stated
	Tags       []string      // sorted and distinct
	Uses       int64         // roughly logarithmic; 0 for a new entry, and less for one that has cooled further
	Age        uint64        // greater for an entry that was used longer ago
	Cost       time.Duration // how long the value took to make, or 0; dropped unless the header has Costs
}

// The flags that begin a record say which optional fields follow, in this order.
const (
	hasDeadline = 1 << iota
	hasIdle
	hasRefresh
	hasSize
	hasTags
	hasCost

	plainFlags = hasCost - 1
)

var (
	errFlags = errors.New("a record has unknown flags")
	errIdle  = errors.New("a record's idle timeout does not fit its deadline")
	errSize  = errors.New("a record's size is negative")
	errCost  = errors.New("a record's cost is not positive")
	errTags  = errors.New("a record's tags are out of order")
)

// flags returns the flags that the snapshot's records may have.
func (h *Header) flags() byte {
	if h.Costs {
		return plainFlags | hasCost
	}
	return plainFlags
}

func (r *Record) append(dst []byte, allowed byte) []byte {
	flags := len(dst)
	dst = wire.AppendBytes(wire.AppendBytes(append(dst, 0), r.Key), r.Value)
	dst = binary.AppendUvarint(binary.AppendVarint(dst, r.Uses), r.Age)
	if r.Deadline != Never {
		dst[flags] |= hasDeadline
		dst = binary.AppendVarint(dst, int64(r.Deadline))
	}
	if r.Idle != 0 {
		dst[flags] |= hasIdle
		dst = binary.AppendVarint(binary.AppendVarint(dst, int64(r.Idle)), int64(r.Limit))
	}
	if r.RefreshAt != Never {
		dst[flags] |= hasRefresh
		dst = binary.AppendVarint(dst, int64(r.RefreshAt))
	}
	if r.Stated {
		dst[flags] |= hasSize
		dst = binary.AppendVarint(dst, r.Size)
	}
	if len(r.Tags) != 0 {
		dst[flags] |= hasTags
		dst = binary.AppendUvarint(dst, uint64(len(r.Tags)))
		for _, tag := range r.Tags {
			dst = wire.AppendBytes(dst, tag)
		}
	}
	if r.Cost > 0 && allowed&hasCost != 0 {
		dst[flags] |= hasCost
		dst = binary.AppendVarint(dst, int64(r.Cost))
	}
	return dst
}

func (r *Record) parse(in *wire.Reader, allowed byte) {
	flags := in.Byte()
	if flags&^allowed != 0 {
		in.Fail(errFlags)
	}
	*r = Record{Deadline: Never, Limit: Never, RefreshAt: Never}
	r.Key, r.Value, r.Uses, r.Age = in.Bytes(), in.Bytes(), in.Varint(), in.Uvarint()
	if flags&hasDeadline != 0 {
		r.Deadline = time.Duration(in.Varint())
		r.Limit = r.Deadline
	}
	if flags&hasIdle != 0 {
		r.Idle, r.Limit = time.Duration(in.Varint()), time.Duration(in.Varint())
		if r.Idle <= 0 || r.Deadline == Never || r.Deadline > r.Limit {
			in.Fail(errIdle)
		}
	}
	if flags&hasRefresh != 0 {
		r.RefreshAt = time.Duration(in.Varint())
	}
	if flags&hasSize != 0 {
		if r.Stated, r.Size = true, in.Varint(); r.Size < 0 {
			in.Fail(errSize)
		}
	}
	if flags&hasTags != 0 {
		for n := in.Uvarint(); n > 0 && in.Err() == nil; n-- {
			tag := string(in.Bytes())
			if len(r.Tags) > 0 && tag <= r.Tags[len(r.Tags)-1] {
				in.Fail(errTags)
			}
			r.Tags = append(r.Tags, tag)
		}
	}
	if flags&hasCost != 0 {
		r.Cost = time.Duration(in.Varint())
		if r.Cost <= 0 {
			in.Fail(errCost)
		}
	}
}
