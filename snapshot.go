package ember

// Saving snapshots. A save walks the dict as All does, so it holds a shard's lock for one bucket at
// a time and none while it encodes or writes. Its memory is one block and one entry's encoding.
// internal/snapfile is the container, and restore.go reads it back.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/codec"
	"github.com/ember/ember/internal/snapfile"
)

// Save writes a snapshot of the cache to w, for [Cache.Restore]: each live entry with its deadline,
// idle timeout, tags and eviction state. The cache serves meanwhile, so a key that is written or
// deleted during the call may be saved as it was before or after.
//
// Keys and values go through [DefaultCodec], or [WithKeyCodec] and [WithCodec]. Each value is
// read under a [Lease] but no lock, and must not be modified meanwhile.
// After an error, what was written reads as truncated.
func (c *Cache[K, V]) Save(w io.Writer) error {
	cfg := c.config.Load()
	keys, values, err := snapshotCodecs[K, V](cfg)
	if err != nil {
		return err
	}
	start := c.clock.Now()
	header := snapfile.Header{
		SavedAt: c.clock.Moment().Time(start), Schema: cfg.schema,
		Key: keys.Type, Value: values.Type, Entries: uint64(c.Len()),
	}
	if cfg.measures || !c.meter.needed() {
		header.Bytes = uint64(c.budget.bytes.Load())
	}
	out, err := snapfile.NewWriter(w, header)
	if err != nil {
		return err
	}
	var saved snapfile.Record
	references := func(found []*byte, key *K, value *V) []*byte {
		return values.appendReferences(keys.appendReferences(found, key), value)
	}
	err = c.eachRecord(references, func(r *record[K, V]) (err error) {
		if saved.Key, err = keys.encode(saved.Key, r.key); err != nil {
			return fmt.Errorf("ember: saving a key: %w", err)
		}
		if saved.Value, err = values.encode(saved.Value, r.value); err != nil {
			return fmt.Errorf("ember: saving a value: %w", err)
		}
		saved.Deadline, saved.Limit, saved.RefreshAt = offset(r.deadline, start), offset(r.life.limit, start), offset(r.refreshAt, start)
		saved.Idle, saved.Stated, saved.Size, saved.Tags, saved.Uses, saved.Age = r.life.idle, r.stated, r.size, r.tags, r.uses, r.age
		return out.Add(&saved)
	})
	if err != nil {
		return err
	}
	if c.config.Load().closed {
		return ErrClosed // Close emptied the cache under the walk, and what is left must not pass for all of it
	}
	return out.Finish()
}

// SaveFile is [Cache.Save] to a file with mode 0600, which replaces the one at path all at once.
// An error or a crash leaves the previous file whole. It needs to write to path's directory.
func (c *Cache[K, V]) SaveFile(path string) error {
	return inFile(path, snapfile.ReplaceFile(path, c.Save))
}

func inFile(path string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// offset turns a clock reading into a snapshot's time, and clockReading turns it back.
func offset(reading, savedAt int64) time.Duration {
	if reading == clock.Never {
		return snapfile.Never
	}
	return clock.Until(reading, savedAt)
}

func clockReading(offset time.Duration, savedAt int64) int64 {
	if offset == snapfile.Never {
		return clock.Never
	}
	return clock.Add(savedAt, offset)
}

// A snapshotCodec is the codec of keys or of values, with what a snapshot's header says of it.
type snapshotCodec[T any] struct {
	snapfile.Type
	codec    Codec[T]
	compiled *codec.Codec[T] // nil for a custom codec
}

// snapshotCodecs is the first step of a save or restore, so that a cache that does neither compiles nothing.
func snapshotCodecs[K comparable, V any](cfg *config) (snapshotCodec[K], snapshotCodec[V], error) {
	if cfg.closed {
		return snapshotCodec[K]{}, snapshotCodec[V]{}, ErrClosed
	}
	keys, keysErr := chooseCodec(cfg.keyCodec, codec.ForKey[K])
	values, valuesErr := chooseCodec(cfg.valueCodec, codec.For[V])
	return keys, values, errors.Join(keysErr, valuesErr)
}

func chooseCodec[T any](option any, compile func() (*codec.Codec[T], error)) (snapshotCodec[T], error) {
	name := reflect.TypeFor[T]().String()
	_, isDefault := option.(*codec.Codec[T])
	if custom, ok := option.(Codec[T]); ok && !isDefault {
		name = fmt.Sprintf("%s encoded by %T", name, custom)
		return snapshotCodec[T]{snapfile.Type{Fingerprint: xxhash.Sum64String(name), Name: name}, custom, nil}, nil
	}
	compiled, err := compile()
	if err != nil {
		return snapshotCodec[T]{}, err
	}
	return snapshotCodec[T]{snapfile.Type{Fingerprint: compiled.Fingerprint(), Name: name}, compiled, compiled}, nil
}

func (s *snapshotCodec[T]) appendReferences(found []*byte, v *T) []*byte {
	if s.compiled == nil {
		return found
	}
	return s.compiled.AppendReferences(found, v)
}

// encode overwrites buf with v's encoding. Buffers are reused, so here and in decode a custom codec
// is not trusted to keep them apart from values: the mistake is easy, and would change values silently.
func (s *snapshotCodec[T]) encode(buf []byte, v T) ([]byte, error) {
	data, err := s.codec.Append(buf[:0], v)
	if s.compiled == nil {
		data = append(buf[:0], data...)
	}
	return data, err
}

func (s *snapshotCodec[T]) decode(data []byte) (T, error) {
	if s.compiled == nil {
		data = bytes.Clone(data)
	}
	return s.codec.Decode(data)
}
