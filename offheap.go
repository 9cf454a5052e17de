package ember

// A cache off the heap. internal/offheap holds its entries, and the rest of the cache is the same.
//
// A stored entry is touched only under its shard's lock, which readers take too. Code that needs an
// entry beyond the lock gets a copy on the heap, which has no value until ensureValue fetches that, and
// which is the same as the stored entry while their serial numbers agree. A new entry is likewise
// built on the heap, and its bytes are moved off it before it is published.
//
// On the heap, the helpers here that every cache calls do nothing, or compare pointers.

import (
	"bytes"
	"fmt"
	"reflect"
	"runtime"
	"time"
	"unsafe"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/offheap"
	"github.com/ember/ember/internal/tags"
)

// WithOffHeap keeps entries in memory that is mapped from the system, so that the process grows by little
// more than the budget and the collector has nothing to scan. Values are copied in and out: []byte, strings
// and types without pointers as they are, and others through [DefaultCodec] or [WithCodec]. Keys must be
// strings, of under 8 MiB, or have no pointers. It is for [New] only.
func WithOffHeap() Option {
	return always("WithOffHeap", func(cfg *config) { cfg.offHeap = true }).atNewOnly()
}

// Append is [Cache.Get] that appends the value to dst, and so allocates nothing if dst has room.
// It returns dst as it was if there is no value.
func Append[K comparable, V ~[]byte](c *Cache[K, V], dst []byte, key K) ([]byte, bool) {
	if c.core.offHeap != nil {
		if data, hit, decided := c.read(c.hasher.Inline()(key), key, dst, false); decided {
			return data, hit
		}
	}
	value, ok := c.Get(key)
	return append(dst, value...), ok
}

type offHeap struct {
	store *offheap.Store
	codec *entryCodec                    // for values that are Encoded
	links []smallMap[uint64, *tags.Link] // by shard and stamp, since mapped memory cannot point to them
}

func (c *core) initOffHeap(cfg *config, key reflect.Type) error {
	if form := c.layout.KeyForm; form != entry.Plain && form != entry.String {
		return fmt.Errorf("ember: WithOffHeap: keys of type %v have pointers; use a string, or a type without any", key)
	}
	c.offHeap = &offHeap{store: offheap.New(c.moveStored), links: make([]smallMap[uint64, *tags.Link], len(c.dict.shards))}
	if c.layout.ValueForm == entry.Encoded {
		c.offHeap.codec = c.typed.entryCodec(cfg)
		if err := c.offHeap.codec.valueErr; err != nil {
			return fmt.Errorf("ember: WithOffHeap: values need a codec: %w", err)
		}
	}
	c.dict.memory = c.offHeap.store.Mappings()
	// Whoever touches mapped memory has yet to use a shard, if only to unlock it, or uses the core, which points to them.
	runtime.AddCleanup(&c.dict.shards[0], (*offheap.Mappings).UnmapAll, c.offHeap.store.Mappings())
	return nil
}

// lockIfOffHeap is for code that reads s's entries, which on the heap needs no lock.
func (c *core) lockIfOffHeap(s *shard) {
	if c.offHeap != nil {
		s.mu.Lock()
	}
}

func (c *core) unlockIfOffHeap(s *shard) {
	if c.offHeap != nil {
		s.mu.Unlock()
	}
}

// An entryID tells an entry from all others of its shard, wherever it is, and whether or not it is a copy.
type entryID struct {
	address *entry.Entry
	stamp   uint64 // off the heap; a serial number alone comes round again
}

func (c *core) idOf(e *entry.Entry) entryID {
	switch {
	case c.offHeap == nil || e == nil:
		return entryID{address: e}
	case e.Is(entry.Copy):
		return entryID{stamp: offheap.StampFor(e.Hash(), e.Origin().Serial)}
	}
	return entryID{stamp: offheap.StampOf(e)}
}

// same reports whether a and b, which may be nil, stand for one entry.
func (c *core) same(a, b *entry.Entry) bool { return a == b || c.offHeap != nil && c.sameOffHeap(a, b) }

func (c *core) sameOffHeap(a, b *entry.Entry) bool { return c.idOf(a) == c.idOf(b) }

// tagsOf returns e's links. For a stored entry, the lock is held.
func (c *core) tagsOf(e *entry.Entry) tags.Links {
	if !e.Has(entry.HasExtras) {
		return nil
	}
	return c.firstLinkOf(e).All()
}

func (c *core) firstLinkOf(e *entry.Entry) *tags.Link {
	if c.offHeap == nil || !e.Has(entry.HasExtras) || !e.Is(entry.Stored) {
		return e.FirstLink()
	}
	return c.offHeap.links[c.dict.shardOf(e.Hash()).index].byKey[offheap.StampOf(e)]
}

// export returns e, which may be nil, in a form that outlasts its shard's lock. The lock is held.
func (c *core) export(e *entry.Entry) *entry.Entry {
	if c.offHeap == nil || e == nil {
		return e
	}
	return c.copyStored(e, c.firstLinkOf(e))
}

func (c *core) copyStored(e *entry.Entry, links *tags.Link) *entry.Entry {
	shape, key, length := e.Meta().Shape(), offheap.Key(e), offheap.ValueLen(e)
	if len(key) > entry.MaxText && c.layout.KeyForm == entry.String {
		key = bytes.Clone(key)
	}
	stated := c.layout.Cost(e) - storedCost(shape, len(key), length, links.All())
	copied := c.typed.entryWithKey(shape.CopyShape(), e.Hash(), key)
	e.InitCopy(copied, links, &entry.Origin{Serial: offheap.Serial(e), Shape: shape, Bytes: int64(length) + stated})
	return copied
}

// findCopy returns a copy of the entry with this hash that match accepts, or nil.
func (c *core) findCopy(hash uint32, match func(*entry.Entry) bool) *entry.Entry {
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	e, _ := c.dict.tableOf(s).Find(hash, match)
	return c.export(e)
}

// withStored calls change with e or, if that is a copy, with the stored entry under its lock, unless that has left.
func (c *core) withStored(e *entry.Entry, change func(*entry.Entry)) {
	if c.offHeap == nil || !e.Is(entry.Copy) {
		change(e)
		return
	}
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	defer s.mu.Unlock()
	if stored, _ := c.dict.tableOf(s).Find(e.Hash(), c.is(e)); stored != nil {
		change(stored)
	}
}

// appendValueAndUnlock appends the value of a published entry, and releases its shard's lock as early as it can.
func (c *core) appendValueAndUnlock(dst []byte, s *shard, e *entry.Entry) []byte {
	if offheap.Pin(e) {
		s.mu.Unlock()
		dst = offheap.AppendValue(dst, e)
		c.freeStored(e)
		return dst
	}
	dst = offheap.AppendValue(dst, e)
	s.mu.Unlock()
	return dst
}

// readable returns e, which is nil or holds a live value, with that value. If e has left, it returns what has replaced it.
func (c *core) readable(e *entry.Entry) *entry.Entry {
	for e != nil && !c.ensureValue(e) {
		e = c.findValueOf(e)
	}
	return e
}

// ensureValue makes sure that e has its value. It fails if e is a copy whose entry has left.
func (c *core) ensureValue(e *entry.Entry) bool {
	return c.offHeap == nil || c.copyValueIn(e)
}

func (c *core) copyValueIn(e *entry.Entry) bool {
	if e.Origin().HasValue {
		return true
	}
	s := c.dict.shardOf(e.Hash())
	s.mu.Lock()
	stored, _ := c.dict.tableOf(s).Find(e.Hash(), c.is(e))
	if stored == nil {
		s.mu.Unlock()
		return false
	}
	if c.decode(e, c.appendValueAndUnlock(nil, s, stored)) {
		return true
	}
	o := c.begin()
	c.unlinkIf(e.Hash(), c.is(e), &o, func(*shard, *entry.Entry) (Cause, bool) { return unreported, true })
	c.finish(&o)
	return false
}

// decode gives a copy its value. If the codec cannot read what it wrote, the value is lost, and reads of it miss.
func (c *core) decode(e *entry.Entry, data []byte) bool {
	if c.offHeap.codec == nil {
		c.layout.SetValueBytes(e, data)
	} else if err := c.offHeap.codec.decodeValue(e, data); err != nil {
		c.config.Load().log().Error("ember: a value that the codec encoded does not decode, and is dropped", "error", err)
		return false
	}
	e.Origin().HasValue = true
	return true
}

// takeOut frees an entry that has been unlinked, and returns a copy with its value, or nil if that does not decode.
func (c *core) takeOut(e *entry.Entry) *entry.Entry {
	copied, data := c.copyStored(e, nil), offheap.AppendValue(nil, e)
	c.freeStored(e)
	if !c.decode(copied, data) {
		return nil
	}
	return copied
}

func (c *core) freeStored(e *entry.Entry) {
	c.offHeap.store.Free(e)
	c.ticker.Wake() // to close the gap, should many follow
}

// freeUnlinked frees the stored entry that o has just unlinked, unless a notice or a Take has it. No lock is held.
func (c *core) freeUnlinked(o *operation) {
	if o.unlinked != nil {
		c.freeStored(o.unlinked)
		o.unlinked = nil
	}
}

// takeLinks returns the links of an entry that has left s, and off the heap forgets them. The lock is held.
func (c *core) takeLinks(s *shard, e *entry.Entry) tags.Links {
	links := c.tagsOf(e)
	if c.offHeap != nil && links != nil {
		c.offHeap.links[s.index].remove(offheap.StampOf(e))
	}
	return links
}

// lockForKey locks hash's shard for a caller that is about to copy a key's value, and returns the entry that is likely
// the key's, or nil. So that the cache misses overlap, it asks for the bucket before it has the lock, and for the value before it knows its length.
func (c *core) lockForKey(hash uint32) (*shard, *entry.Entry) {
	const mostBytes = 1 << 10 // the processor follows a longer copy by itself
	s := c.dict.shardOf(hash)
	c.dict.tableFor(hash).Prefetch(hash)
	s.mu.Lock()
	return s, c.dict.tableOf(s).PrefetchEntry(hash, int(min(s.bytes/int64(s.count+1), mostBytes)))
}

// readAndUnlock is the usual case of a use: it appends the value of e, a key's entry or nil, and allocates nothing.
// It leaves undecided what needs a look at the real clock, and a stale value if it must be fresh.
func (c *core) readAndUnlock(s *shard, hash uint32, e *entry.Entry, dst []byte, fresh bool) (data []byte, hit, decided bool) {
	if e == nil {
		s.mu.Unlock()
		c.countMiss(hash)
		return dst, false, true
	}
	if e.Has(entry.HasDeadline) {
		bound := clock.Past
		if e.Timed() || e.Has(entry.HasRefresh) {
			bound = c.clock.Bound()
		}
		if fresh && bound >= e.StaleAt() || !c.useIfSurelyLive(e, bound, c.tags.Deleting()) {
			s.mu.Unlock()
			return dst, false, false
		}
	}
	if !c.recency.IsCurrent(uint32(e.Meta())) {
		c.touch(e)
	}
	dst = c.appendValueAndUnlock(dst, s, e)
	c.countHit(hash)
	return dst, true, true
}

// storedCost returns what a stored entry takes of the budget, unless a larger size was stated for it.
func storedCost(shape entry.Shape, keyLen, valueLen int, links tags.Links) int64 {
	const linksSlot = 32 // in offHeap.links
	cost := offheap.Cost(shape, keyLen, valueLen) + entry.OverflowShare
	if len(links) != 0 {
		cost += links.Cost() + linksSlot
	}
	return cost
}

// encode gives w the bytes of e's value, and returns what e will cost once it is stored.
func (c *core) encode(w *write, e *entry.Entry) (cost int64, err error) {
	keyLen := len(c.layout.KeyBytes(e))
	switch {
	case keyLen > offheap.MaxKey:
		err = fmt.Errorf("%w (its key has %d bytes, and WithOffHeap allows %d)", ErrTooLarge, keyLen, offheap.MaxKey)
	case w.absent:
	case c.offHeap.codec == nil:
		w.encoded = c.layout.ValueBytes(e.ValueAddress())
	case w.encoded == nil:
		if w.encoded, err = c.offHeap.codec.encodeValue(nil, e); err != nil {
			err = fmt.Errorf("%w: encoding it failed: %w", ErrUnmeasurable, err)
		}
	}
	return storedCost(w.shape, keyLen, len(w.encoded), e.Tags()) + max(w.size.bytes-int64(len(w.encoded)), 0), err
}

// attemptOffHeap is the end of attempt, for a stored entry that is made from e. It gets the
// memory first, so that nothing is evicted if the system has none, but fills it only once there is room.
func (c *core) attemptOffHeap(w *write, e *entry.Entry, need budget.Room, deadline int64) (result outcome, err error) {
	key := c.layout.KeyBytes(e)
	stored, err := c.offHeap.store.Alloc(e, len(key), len(w.encoded))
	if err != nil {
		return declined, fmt.Errorf("ember: the system has no memory for the entry: %w", systemRefusal{err})
	}
	defer func() {
		if result != published {
			c.freeStored(stored)
		}
	}()
	if !c.reserve(w, e, need) {
		return conflicted, c.confirmFull(w, e, need)
	}
	c.offHeap.store.Fill(stored, key, w.encoded)
	return c.publish(w, e, stored, c.layout.Cost(e), deadline), nil
}

// A systemRefusal is an ErrOutOfMemory that the cache's own limits did not cause.
type systemRefusal struct{ error }

func (r systemRefusal) Unwrap() []error { return []error{r.error, ErrOutOfMemory} }

// stamp gives a stored entry, which was made from e, its field, its serial number and its links. The lock is held.
func (c *core) stamp(s *shard, stored, e *entry.Entry) {
	stored.InitField(e.Meta().Field())
	s.serial = max(s.serial+1, 1)
	offheap.Stamp(stored, s.serial)
	if links := e.FirstLink(); links != nil {
		c.offHeap.links[s.index].put(offheap.StampOf(stored), links)
	}
}

// moveStored is the store's offheap.Mover.
func (c *core) moveStored(hash, serial uint32, relocate func(*entry.Entry) *entry.Entry) {
	s := c.dict.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, at := c.dict.tableOf(s).Find(hash, func(e *entry.Entry) bool { return offheap.Serial(e) == serial }); e != nil {
		at.Move(relocate(e))
	}
}

// compactFor spends up to limit on closing gaps in the store, and reports whether more could be closed.
func (c *core) compactFor(limit time.Duration) bool {
	if c.offHeap == nil {
		return false
	}
	// A page that holds a leased or unreported value cannot be emptied, but the next one may be.
	const mostFailures = 8
	for start, failures := time.Now(), 0; failures < mostFailures; {
		if !c.offHeap.store.Compact() {
			failures++
			continue
		}
		if time.Since(start) >= limit {
			return true
		}
		failures = 0
	}
	c.offHeap.store.ReleaseSpares(false)
	return false
}

// read is core.readAndUnlock for a key. It leaves everything undecided under the caller's clock, which must not run under the lock.
func (c *Cache[K, V]) read(hash uint32, key K, dst []byte, fresh bool) (data []byte, hit, decided bool) {
	if c.core.config.Load().clock != nil {
		return dst, false, false
	}
	s, e := c.core.lockForKey(hash)
	if e == nil || entry.KeyFromBytes[K](&c.core.layout, offheap.Key(e)) != key {
		e, _ = c.core.dict.tableOf(s).Find(hash, func(e *entry.Entry) bool { return c.borrowKey(e) == key })
	}
	return c.core.readAndUnlock(s, hash, e, dst, fresh)
}

// setOffHeap plans its write as for a new key. So it needs no copy of the key's entry if there is none, or if it can overwrite that.
func (c *Cache[K, V]) setOffHeap(hash uint32, key K, value V, opts []SetOption) (err error) {
	var w write
	w.hash, w.evictsIfRefused = hash, true
	if err := c.core.checkRequest(&w, opts, c.hasher.Findable(key)); err != nil {
		return err
	}
	if ok, err := c.core.plan(&w); !ok {
		return err
	}
	switch {
	case c.core.overwriteStored(&w, func(e *entry.Entry) bool { return c.borrowKey(e) == key }, unsafe.Pointer(&value)):
	case w.stored == nil:
		_, err = c.core.store(&w, entry.New(&c.core.layout, w.shape, hash, key, value))
	default:
		_, err = c.put(&w, key, value, nil)
	}
	return err
}

// freshValue stands in a lookup for an entry whose value has been copied, is fresh, and needs no lease.
var freshValue = new(entry.Entry)

func (c *Cache[K, V]) getOffHeap(hash uint32, key K, found *lookup) (value V, ok bool) {
	decided := false
	switch form := c.core.layout.ValueForm; {
	case form == entry.Encoded || found != nil && c.core.listening:
	case form == entry.Plain:
		_, ok, decided = c.read(hash, key, entry.MemoryOf(&value)[:0], found != nil)
	default:
		var data []byte
		data, ok, decided = c.read(hash, key, nil, found != nil)
		value = entry.ValueFromBytes[V](data)
	}
	if decided {
		if ok && found != nil {
			found.entry = freshValue
		}
		return value, ok
	}
	e, _ := c.find(hash, key)
	e = c.core.useCopy(hash, e, found)
	return c.valueOf(e), e != nil
}

// useCopy is get for e, a copy of the key's entry or nil. It returns the copy that has the value, if there is one.
func (c *core) useCopy(hash uint32, e *entry.Entry, found *lookup) *entry.Entry {
	for e = c.useIfLive(e); e.Present() && !c.ensureValue(e); e = c.useIfLive(e) {
		e, _ = c.findKeyOf(e)
	}
	if !e.Present() {
		c.countAbsence(hash, e, found)
		return nil
	}
	if found != nil {
		*found = lookup{e, clock.Past}
	}
	c.touch(e)
	c.countHit(hash)
	return e
}
