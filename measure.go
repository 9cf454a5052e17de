package ember

// What a key and its value take of the budget, and how costly the value is to release. internal/sizeof
// does the measuring. It may run the caller's code, so never under a lock.

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/sizeof"
)

// SizeOf returns the bytes of heap that v refers to, as a cache of v's type would measure them. It is
// for a [WithSizer] function or a CacheSize method that measures a part of its value. It knows of
// no other entries, so it counts shared objects in full. The error is [ErrUnmeasurable].
func SizeOf(v any) (int64, error) { return sizeof.Of(v) }

// WithShared declares that entries only point to values of type T, which belong to the program:
// they are neither read nor charged. T and *T mean the same, and an interface stands for every type
// that implements it. The option may be given for several types, and is for [New] only.
func WithShared[T any]() Option { return withShared(reflect.TypeFor[T]()) }

func withShared(t reflect.Type) Option {
	return always("WithShared", func(cfg *config) { cfg.shared = append(slices.Clip(cfg.shared), t) }).atNewOnly()
}

// maxSize caps the size of one entry, so that sums of sizes cannot overflow. No real value comes near it.
const maxSize = 1 << 50

// effortful is a value that states its own free effort.
type effortful interface{ FreeEffort() int }

type meter struct {
	*sizeof.Meter
	valueType    reflect.Type
	valueKind    reflect.Kind
	custom       bool // there is a sizer
	fixedValues  bool // an entry's size does not depend on its value
	statesEffort bool // a value may have a FreeEffort method
}

func (c *core) initMeter(cfg *config, key, value reflect.Type) {
	method := reflect.TypeFor[effortful]()
	c.meter = meter{
		Meter:     sizeof.NewMeter(key, value, cfg.shared, c.logEstimate),
		valueType: value, valueKind: value.Kind(),
		custom:       cfg.sizer != nil,
		statesEffort: value.Kind() == reflect.Interface || value.Implements(method) || reflect.PointerTo(value).Implements(method),
	}
	c.meter.fixedValues = !c.meter.custom && c.meter.FixedValues()
}

func (c *core) logEstimate(t reflect.Type) {
	c.config.Load().log().Warn("ember: a value's size is estimated, since it may be in use: a lock in it is busy or was copied, or it has a channel;"+
		" store a pointer and hold no lock during the write, or give the type a CacheSize() int64 method", "type", t.String())
}

// sizesVary reports whether an entry must be measured for its size to be known. Off the heap, its bytes are its size.
func (c *core) sizesVary() bool { return c.meter.custom || c.offHeap == nil && !c.meter.Fixed() }

// An entrySize is what is known of the size of a write's key and value. It outlasts the write's attempts.
type entrySize struct {
	bytes  int64 // that they refer to
	shares *sizeof.Shares
	flags  entry.Flags
	judged bool // flags says whether the value is heavy
}

// shape returns the parts that an entry needs to keep s.
func (s *entrySize) shape() entry.Shape {
	switch {
	case s.shares != nil:
		return entry.HasExtras
	case s.flags != 0:
		return entry.HasSize
	}
	return 0
}

func (c *core) sizeOfStored(e *entry.Entry) entrySize {
	if c.offHeap != nil {
		return entrySize{bytes: e.Origin().Bytes, flags: e.Flags() &^ entry.Copy, judged: true}
	}
	return entrySize{bytes: c.layout.Cost(e) - c.layout.OwnCost(e), shares: e.Shares(), flags: e.Flags(), judged: true}
}

// measure adds to w.size what it still lacks, from w's new entry.
func (c *core) measure(w *write, e *entry.Entry) error {
	objects := 0
	if w.size.flags&entry.Measured == 0 && (w.op.cfg.needs.measures || w.options.stated) {
		size, err := c.sizeOf(w, e)
		if err != nil {
			return err
		}
		w.size.bytes, w.size.shares, objects = size.Bytes, size.Shares, size.Objects
		w.size.flags |= entry.Measured
		if w.options.stated {
			w.size.flags |= entry.Stated
		}
	}
	if w.absent {
		w.size.flags |= entry.Absent
	} else if c.listening && !w.size.judged && c.heavy(e, objects) {
		w.size.flags |= entry.Heavy
	}
	w.size.judged = true
	return nil
}

// sizeOf returns what the key and value of w's new entry refer to. It first gives the entry its own
// copies of the strings that could keep larger ones alive.
func (c *core) sizeOf(w *write, e *entry.Entry) (size sizeof.Size, err error) {
	key := c.copyKeyStrings(e)
	switch {
	case w.absent:
		size = c.sizeOfKey(e)
	case w.options.stated:
		size = c.sizeOfKey(e)
		size.Bytes += min(w.options.size, maxSize)
	case c.meter.custom:
		stated := c.typed.callSizer(e)
		if stated < 0 {
			err = fmt.Errorf("%w: WithSizer's function returned %d; a size cannot be negative", ErrUnmeasurable, stated)
		}
		size.Bytes = max(min(stated, maxSize)-c.layout.TextBytes(e), 0) // a short key is counted with the entry itself
	default:
		c.meter.CopyValue(e.ValueAddress())
		return c.meter.Measure(key, e.ValueAddress(), uint64(e.Hash()))
	}
	return size, err
}

// copyKeyStrings returns the address of e's key, or nil if that can refer to nothing.
func (c *core) copyKeyStrings(e *entry.Entry) unsafe.Pointer {
	if e.KeyIsText() || c.meter.FixedKeys() {
		return nil
	}
	key := c.layout.KeyAddress(e)
	c.meter.CopyKey(key)
	return key
}

// sizeOfKey is for entries whose value is not measured. A key that cannot be measured counts as nothing then.
func (c *core) sizeOfKey(e *entry.Entry) sizeof.Size {
	size, _ := c.meter.Measure(c.layout.KeyAddress(e), nil, uint64(e.Hash()))
	return size
}

// reflectValue returns e's value. In a cache with a listener, that never changes.
func (m *meter) reflectValue(e *entry.Entry) reflect.Value {
	return reflect.NewAt(m.valueType, e.ValueAddress()).Elem()
}

// heavy reports whether releasing e's value is worth a trip to the freeing goroutine, given the objects that measuring found, if any.
func (c *core) heavy(e *entry.Entry, objects int) bool {
	if c.meter.statesEffort {
		value := c.meter.reflectValue(e)
		stated, ok := value.Addr().Interface().(effortful)
		if !ok {
			stated, ok = value.Interface().(effortful)
		}
		if v := reflect.ValueOf(stated); ok && (v.Kind() != reflect.Pointer || !v.IsNil()) {
			return stated.FreeEffort() > lazyFreeThreshold
		}
	}
	return max(objects, c.meter.Effort(e.ValueAddress())) > lazyFreeThreshold
}

func isReference(kind reflect.Kind) bool {
	return kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice || kind == reflect.Chan || kind == reflect.UnsafePointer
}

// sameObject reports whether two entries of a cache with a listener hold one object, which then does
// not leave the cache when one replaces the other. It runs none of the caller's code.
func (c *core) sameObject(a, b *entry.Entry) bool {
	switch kind := c.meter.valueKind; {
	case c.offHeap != nil: // values are copies
	case kind == reflect.Slice || kind == reflect.Interface:
		return sameReference(c.meter.reflectValue(a), c.meter.reflectValue(b))
	case isReference(kind):
		return c.layout.Word(a) != 0 && c.layout.Word(a) == c.layout.Word(b)
	}
	return false
}

func sameReference(x, y reflect.Value) bool {
	if x.Kind() == reflect.Interface {
		x, y = x.Elem(), y.Elem()
	}
	if !isReference(x.Kind()) || !y.IsValid() || x.Type() != y.Type() || x.IsNil() || x.Kind() == reflect.Slice && x.Cap() == 0 {
		return false
	}
	return x.UnsafePointer() == y.UnsafePointer()
}
