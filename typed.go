package ember

// What the core cannot do without knowing the types of keys and values, and the helpers of the
// exported methods. Every generic function here is compiled again for each Cache[K, V], so each is kept short.

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/offheap"
	"github.com/ember/ember/internal/table"
)

// typed is the core's view of its Cache. Keys and values travel in entries; one that only carries them, and is never published, is a holder.
type typed interface {
	// sameKey and the three that follow run none of the caller's code.
	sameKey(a, b *entry.Entry) bool
	copyEntry(shape entry.Shape, from *entry.Entry) *entry.Entry
	holdKeyOf(from *entry.Entry) *entry.Entry
	entryWithKey(shape entry.Shape, hash uint32, key []byte) *entry.Entry

	callListener(e *entry.Entry, cause Cause)
	callSizer(e *entry.Entry) int64
	callLoader(l *load)
	entryCodec(cfg *config) *entryCodec
}

func (c *Cache[K, V]) sameKey(a, b *entry.Entry) bool {
	return c.borrowKey(a) == c.borrowKey(b)
}

// borrowKey returns e's key, which must not be kept, since it may point into e.
func (c *Cache[K, V]) borrowKey(e *entry.Entry) K {
	if c.core.offHeap != nil && e.Is(entry.Stored) {
		return entry.KeyFromBytes[K](&c.core.layout, offheap.Key(e))
	}
	return entry.BorrowKey[K](&c.core.layout, e)
}

func (c *Cache[K, V]) entryWithKey(shape entry.Shape, hash uint32, key []byte) *entry.Entry {
	var none V
	return entry.New(&c.core.layout, shape, hash, entry.KeyFromBytes[K](&c.core.layout, key), none)
}

func (c *Cache[K, V]) copyEntry(shape entry.Shape, from *entry.Entry) *entry.Entry {
	return entry.New(&c.core.layout, shape, from.Hash(), c.borrowKey(from), c.valueOf(from))
}

func (c *Cache[K, V]) holdKeyOf(from *entry.Entry) *entry.Entry {
	holder := entry.NewHolder[K, V]()
	entry.Hold[K, V](holder, from.Hash(), c.keyOf(from))
	return holder
}

// holdKey returns a new holder of key, or nil if the key could never be found.
func (c *Cache[K, V]) holdKey(key K) *entry.Entry {
	hash := c.hasher.Hash(key)
	if !c.hasher.Findable(key) {
		return nil
	}
	holder := entry.NewHolder[K, V]()
	entry.Hold[K, V](holder, hash, key)
	return holder
}

func (c *Cache[K, V]) callListener(e *entry.Entry, cause Cause) {
	c.listener(c.keyOf(e), c.valueOf(e), cause)
}

func (c *Cache[K, V]) callSizer(e *entry.Entry) int64 {
	return c.sizer(c.keyOf(e), c.valueOf(e))
}

// callLoader calls l's loader, puts its values in the holders of l's flights, and completes those.
func (c *Cache[K, V]) callLoader(l *load) {
	f := &l.first
	var r Result[V]
	var options *resultOptions
	var err error
	switch loader := l.loader.(type) {
	case func(context.Context, K) (V, error):
		r.Value, err = loader(l.call, c.keyOf(f.holder))
	case func(context.Context, K) (Result[V], error):
		r, err = loader(l.call, c.keyOf(f.holder))
		options = &resultOptions{r.TTL, r.ExpireAt, r.RefreshAfter, r.Tags, r.Size, r.NoStore}
	case func(context.Context, []K) (map[K]V, error):
		c.callBatchLoader(l, loader)
		return
	}
	if err == nil {
		*entry.ValueOf[V](f.holder) = r.Value
	}
	c.core.complete(f, options, err)
}

func (c *Cache[K, V]) callBatchLoader(l *load, loader func(context.Context, []K) (map[K]V, error)) {
	keys := make([]K, 0, l.count)
	for f := &l.first; f != nil; f = f.sibling.Load() {
		keys = append(keys, c.keyOf(f.holder))
	}
	values, err := loader(l.call, keys)
	used := 0
	for f := &l.first; f != nil; f = f.sibling.Load() {
		value, found := values[c.keyOf(f.holder)]
		if found && err == nil {
			*entry.ValueOf[V](f.holder) = value
			used++
		}
		c.core.complete(f, nil, batchError(err, found))
	}
	if c.listener == nil || used == len(values) {
		return
	}
	// The loader made values that nobody asked for, or it failed after making some.
	asked := make(map[K]bool, l.count)
	for f := &l.first; f != nil; f = f.sibling.Load() {
		asked[c.keyOf(f.holder)] = err == nil
	}
	for key, value := range values {
		if !asked[key] {
			c.core.rejectLoaded(l, entry.New(&c.core.layout, 0, c.hasher.Hash(key), key, value), entrySize{}, nil)
		}
	}
}

// keyOf returns e's key, for the caller's code to keep.
func (c *Cache[K, V]) keyOf(e *entry.Entry) K { return entry.Key[K](&c.core.layout, e) }

// valueOf returns e's value, or the zero value if e is nil.
func (c *Cache[K, V]) valueOf(e *entry.Entry) (value V) {
	if e != nil {
		value = entry.Value[V](&c.core.layout, e)
	}
	return value
}

// find returns key's entry, live or not, and its place. On the heap it takes no lock.
func (c *Cache[K, V]) find(hash uint32, key K) (*entry.Entry, table.Place) {
	if c.core.offHeap == nil {
		if e, at := c.core.dict.tableFor(hash).First(hash); e == nil || entry.HasKey[K](&c.core.layout)(e, key) {
			return e, at
		}
	}
	return c.core.findKey(hash, func(e *entry.Entry) bool { return c.borrowKey(e) == key })
}

// findValue returns key's entry if it holds a live value. It does not count as a use.
func (c *Cache[K, V]) findValue(hash uint32, key K) *entry.Entry {
	e, _ := c.find(hash, key)
	return c.core.liveValue(e)
}

// put carries out w, whose key has been looked up, and reports whether its requirement was met.
func (c *Cache[K, V]) put(w *write, key K, value V, opts []SetOption) (bool, error) {
	if valid := w.stored != nil || c.hasher.Findable(key); !valid || len(opts) != 0 {
		if err := c.core.checkRequest(w, opts, valid); err != nil {
			return false, err
		}
	}
	if ok, err := c.core.plan(w); !ok {
		return false, err
	}
	if w.old != nil && w.op.cfg.updatesInPlace && c.core.overwritePlanned(w, unsafe.Pointer(&value)) {
		return true, nil
	}
	return c.core.store(w, entry.New(&c.core.layout, w.shape, w.hash, key, value))
}

// remove is core.removeKey for a key.
func (c *Cache[K, V]) remove(hash uint32, key K, cause Cause, seen *version, o *operation) (live *entry.Entry, done bool) {
	isKey := func(e *entry.Entry) bool { return c.borrowKey(e) == key }
	return c.core.removeKey(hash, isKey, cause, seen, o)
}

// assign stores an option's argument, if it was given, in a variable of the type that this cache needs.
func assign[T any](option string, argument any, to *T) error {
	value, ok := argument.(T)
	if !ok && argument != nil {
		return mismatch(option, argument, to)
	}
	*to = value
	return nil
}

func mismatch(option string, got, pointerToWanted any) error {
	return fmt.Errorf("ember: %s: got %T, but this cache needs %s", option, got, fmt.Sprintf("%T", pointerToWanted)[1:])
}
