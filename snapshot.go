package ember

// Saving snapshots. A save walks the dict as All does, so it holds a shard's lock for one bucket at
// a time and none while it encodes or writes. Its memory is one block and one entry's encoding.
// internal/snapfile is the container, and restore.go reads it back.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/codec"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/snapfile"
)

// Save writes a snapshot of the cache to w, for [Cache.Restore]: each live entry with its deadline,
// idle timeout, tags and eviction state. The cache serves meanwhile, so a key that is written or
// deleted during the call may be saved as it was before or after.
//
// Keys and values go through [DefaultCodec], or [WithKeyCodec] and [WithCodec]. Each value is
// read under a [Lease] but no lock, and must not be modified meanwhile.
// After an error, what was written reads as truncated.
func (c *Cache[K, V]) Save(w io.Writer) error { return c.core.save(w) }

// SaveFile is [Cache.Save] to a file with mode 0600, which replaces the one at path all at once.
// An error or a crash leaves the previous file whole. It needs to write to path's directory.
func (c *Cache[K, V]) SaveFile(path string) error { return c.core.saveFile(path) }

func (c *core) saveFile(path string) error { return wrap(path, snapfile.ReplaceFile(path, c.save)) }

// wrap puts context before err, unless that is nil.
func wrap(context string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", context, err)
	}
	return nil
}

type saver struct {
	holder *entry.Entry // for values of one word, which may change in their entries
	cache  *core
	codec  *entryCodec
	out    *snapfile.Writer
	start  int64
	record snapfile.Record // reused
}

func (c *core) save(w io.Writer) (err error) {
	cfg, s := c.config.Load(), saver{cache: c}
	if s.codec, err = c.openCodec(cfg); err != nil {
		return err
	}
	s.start = c.clock.Now()
	header := snapfile.Header{
		SavedAt: c.clock.Moment().Time(s.start), Schema: cfg.schema,
		Key: s.codec.key, Value: s.codec.value, Entries: uint64(c.len()),
		Costs: cfg.policy == AdaptiveCost && c.model.HasCosts(),
	}
	if cfg.needs.measures || !c.sizesVary() {
		header.Bytes = uint64(c.budget.Bytes())
	}
	if s.out, err = snapfile.NewWriter(w, header); err != nil {
		return err
	}
	if err := s.addAll(); err != nil {
		return err
	}
	if c.config.Load().closed {
		return ErrClosed // Close emptied the cache under the walk, and what is left must not pass for all of it
	}
	return s.out.Finish()
}

// addAll adds every live entry. Resizing is avoided meanwhile.
func (s *saver) addAll() error {
	c := s.cache
	c.snapshots.Add(1)
	defer c.snapshots.Add(-1)
	var referred []*byte
	var batch []*entry.Entry
	for cursor := uint64(0); cursor < endOfWalk; {
		batch, cursor = c.steps(cursor, walkBatch, math.MaxInt, batch[:0])
		if !c.listening && c.offHeap == nil { // a listener may have unmapped a value that is not leased
			referred = s.codec.appendReferences(referred[:0], batch)
			codec.Prefetch(referred)
		}
		now := c.nowIfExpiring()
		for _, e := range batch {
			if c.gone(e, now) {
				e = c.live(e)
			}
			if err := s.add(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// add adds e, or what has replaced it, if that holds a value. e may be nil.
// A lease keeps the listener from closing or reusing the value meanwhile.
func (s *saver) add(e *entry.Entry) error {
	c, r := s.cache, &s.record
	e, lease := c.leaseLatest(e)
	if e == nil {
		return nil
	}
	defer lease.release()
	if s.holder == nil && c.layout.WordValues() {
		s.holder = c.typed.holdKeyOf(e)
	}
	life, deadline := c.timesAndWordOf(e, s.holder)
	u := c.usageOf(e, c.config.Load())
	r.Deadline, r.Limit, r.RefreshAt = offset(deadline, s.start), offset(life.SteadyLimit(c.clock), s.start), offset(e.StaleAt(), s.start)
	r.Idle, r.Stated, r.Size, r.Tags = life.Idle, e.Is(entry.Stated), 0, e.Tags().Names()
	r.Uses, r.Age, r.Cost = u.uses, u.age, u.cost
	if r.Stated {
		r.Size = max(c.sizeOfStored(e).bytes-c.sizeOfKey(e).Bytes, 0)
	}
	var err error
	if r.Key, err = s.codec.encodeKey(r.Key, e); err != nil {
		return wrap("ember: saving a key", err)
	}
	if r.Value, err = s.codec.encodeValue(r.Value, cmp.Or(s.holder, e)); err != nil {
		return wrap("ember: saving a value", err)
	}
	return s.out.Add(r)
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

// An entryCodec turns the keys and values of one cache into bytes and back.
type entryCodec struct {
	key, value             snapfile.Type
	keyErr, valueErr       error                                 // why that part cannot be encoded
	appendReferences       func([]*byte, []*entry.Entry) []*byte // for codec.Prefetch
	encodeKey, encodeValue func(buffer []byte, e *entry.Entry) ([]byte, error)
	decodeKey              func([]byte) (holder *entry.Entry, err error) // it always returns the same holder
	decodeValue            func(holder *entry.Entry, data []byte) error
}

// openCodec is the first step of a save or restore, so that a cache that does neither compiles no codec.
func (c *core) openCodec(cfg *config) (*entryCodec, error) {
	if cfg.closed {
		return nil, ErrClosed
	}
	opened := c.typed.entryCodec(cfg)
	return opened, errors.Join(opened.keyErr, opened.valueErr)
}

func (c *Cache[K, V]) entryCodec(cfg *config) *entryCodec {
	keys, keysErr := chooseCodec[K](cfg.keyCodec, true)
	values, valuesErr := chooseCodec[V](cfg.valueCodec, false)
	holder := entry.NewHolder[K, V]()
	return &entryCodec{
		key: keys.Type, value: values.Type, keyErr: keysErr, valueErr: valuesErr,
		appendReferences: func(found []*byte, entries []*entry.Entry) []*byte {
			for _, e := range entries {
				found = values.appendReferences(keys.appendReferences(found, c.borrowKey(e)), c.valueOf(e))
			}
			return found
		},
		encodeKey: func(buffer []byte, e *entry.Entry) ([]byte, error) {
			if keys.compiled == nil {
				return keys.encode(buffer, c.keyOf(e)) // the caller's codec might keep it
			}
			return keys.encode(buffer, c.borrowKey(e))
		},
		encodeValue: func(buffer []byte, e *entry.Entry) ([]byte, error) { return values.encode(buffer, c.valueOf(e)) },
		decodeKey: func(data []byte) (*entry.Entry, error) {
			key, err := keys.decode(data)
			if err == nil && !c.hasher.Findable(key) {
				err = ErrInvalidKey
			}
			entry.Hold[K, V](holder, c.hasher.Hash(key), key)
			return holder, err
		},
		decodeValue: func(holder *entry.Entry, data []byte) (err error) {
			*entry.ValueOf[V](holder), err = values.decode(data)
			return err
		},
	}
}

// A partCodec is the codec of keys or of values, with what a snapshot's header says of it.
type partCodec[T any] struct {
	snapfile.Type
	codec    Codec[T]
	compiled *codec.Codec[T] // nil for a custom codec
}

func chooseCodec[T any](option any, forKeys bool) (p *partCodec[T], err error) {
	p = &partCodec[T]{Type: snapfile.Type{Name: reflect.TypeFor[T]().String()}}
	_, isDefault := option.(*codec.Codec[T])
	if custom, ok := option.(Codec[T]); ok && !isDefault {
		p.codec = custom
		return p, describeCustom(&p.Type, option)
	}
	if forKeys {
		p.compiled, err = codec.ForKey[T]()
	} else {
		p.compiled, err = codec.For[T]()
	}
	if err == nil {
		p.codec, p.Fingerprint = p.compiled, p.compiled.Fingerprint()
	}
	return p, err
}

// describeCustom makes t stand for its type as a custom codec encodes it, and asks the codec whether it can.
func describeCustom(t *snapfile.Type, custom any) error {
	t.Name = fmt.Sprintf("%s encoded by %T", t.Name, custom)
	t.Fingerprint = xxhash.Sum64String(t.Name)
	if checker, ok := custom.(codec.Checker); ok {
		return checker.CheckType()
	}
	return nil
}

func (p *partCodec[T]) appendReferences(found []*byte, v T) []*byte {
	if p.compiled == nil {
		return found
	}
	return p.compiled.AppendReferences(found, &v)
}

// encode overwrites buf with v's encoding. Buffers are reused, so here and in decode a custom codec
// is not trusted to keep them apart from values: the mistake is easy, and would change values silently.
func (p *partCodec[T]) encode(buf []byte, v T) ([]byte, error) {
	data, err := p.codec.Append(buf[:0], v)
	if p.compiled == nil {
		data = append(buf[:0], data...)
	}
	return data, err
}

func (p *partCodec[T]) decode(data []byte) (T, error) {
	if p.compiled == nil {
		data = bytes.Clone(data)
	}
	return p.codec.Decode(data)
}
