package ember

// Tags. Each tag in use has a record with a list of links, one in each of its entries. A link names
// its entry by hash, and the record goes with its last link.
//
// DeleteTag marks the record deleted, which readers check, and so takes effect at once. Then it
// removes the entries one by one. The name is free from the moment of marking, and a later write
// with it makes a new record.
//
// A stripe's lock guards its map and the lists of its records. It is taken under a shard's lock.

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
)

const (
	tagStripeCount = 64
	tagSlotCost    = 40 // a map slot of 25 bytes, at a map's usual load
)

type tagIndex struct {
	stripes atomic.Pointer[tagStripes] // made for the first tag
	bytes   atomic.Int64               // the cost of the records
	logMu   sync.Mutex                 // orders additions to the log
	latest  atomic.Pointer[tagDeletion]
}

type tagStripes struct {
	seed maphash.Seed
	all  [tagStripeCount]tagStripe
}

type tagStripe struct {
	mu     sync.Mutex
	byName map[string]*tag
	peak   int   // of len(byName)
	bytes  int64 // the cost of the records that were charged since the last Clear
	clears uint32
}

type tag struct {
	name    string
	deleted atomic.Bool
	clears  uint32 // its stripe's count when it was charged; an older record is no longer in the budget
	stripe  *tagStripe
	first   *tagLink
}

type tagLink struct {
	tag            *tag // fixed once the entry is published
	previous, next *tagLink
	hash           uint32
	listed         bool
}

// A tagDeletion is a place in the log of DeleteTag calls. A load keeps the place at which it began,
// since its result's tags may not be known yet; the collector drops what no load can reach.
type tagDeletion struct {
	name string
	next atomic.Pointer[tagDeletion]
}

// covers reports whether one of the sorted tags was deleted after d, up to last or else until now.
func (d *tagDeletion) covers(tags []string, last *tagDeletion) bool {
	for len(tags) != 0 && d != last {
		if d = d.next.Load(); d == nil {
			break
		}
		if _, found := slices.BinarySearch(tags, d.name); found {
			return true
		}
	}
	return false
}

func linksCost(links int) int64 {
	if links == 0 {
		return 0
	}
	return sizeof.Alloc(uintptr(links)*unsafe.Sizeof(tagLink{}), true)
}

func tagCost(name string) int64 {
	return sizeof.Alloc(unsafe.Sizeof(tag{}), true) + sizeof.Alloc(uintptr(len(name)), false) + tagSlotCost
}

// tagsCost returns the most that records for names can add, given the links of the entry being replaced.
func tagsCost(names []string, old []tagLink) (cost int64) {
	for _, name := range names {
		if findTag(old, name) == nil {
			cost += tagCost(name)
		}
	}
	return cost
}

// findTag searches an entry's links, which are sorted by name.
func findTag(links []tagLink, name string) *tag {
	for low, high := 0, len(links); low < high; {
		// By index: a copy of a link would read the fields that only its stripe's lock guards.
		middle := (low + high) / 2
		switch t := links[middle].tag; strings.Compare(t.name, name) {
		case 0:
			return t
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return nil
}

func tagNames(links []tagLink) []string {
	if len(links) == 0 {
		return nil
	}
	names := make([]string, len(links))
	for i := range links {
		names[i] = links[i].tag.name
	}
	return names
}

func anyDeleted(links []tagLink) bool {
	for i := range links {
		if links[i].tag.deleted.Load() {
			return true
		}
	}
	return false
}

func (x *tagIndex) used() bool { return x.stripes.Load() != nil }

func (x *tagIndex) stripeOf(name string) *tagStripe {
	if !x.used() {
		x.stripes.CompareAndSwap(nil, &tagStripes{seed: maphash.MakeSeed()})
	}
	stripes := x.stripes.Load()
	return &stripes.all[maphash.String(stripes.seed, name)%tagStripeCount]
}

// attach lists links under names, and returns the cost of the records that it made.
// It prefers the records of the live entry being replaced, even if they have just been marked:
// that write came before the DeleteTag, and must not escape it.
func (x *tagIndex) attach(links []tagLink, names []string, hash uint32, old []tagLink) (cost int64) {
	for i, name := range names {
		t, s := findTag(old, name), x.stripeOf(name)
		s.mu.Lock()
		if t == nil {
			var charged int64
			t, charged = s.record(name)
			x.bytes.Add(charged)
			cost += charged
		}
		link := &links[i]
		*link = tagLink{tag: t, next: t.first, hash: hash, listed: true}
		if t.first != nil {
			t.first.previous = link
		}
		t.first = link
		s.mu.Unlock()
	}
	return cost
}

// record returns the record for a name, and its cost if it was not in the budget.
func (s *tagStripe) record(name string) (t *tag, charged int64) {
	if t = s.byName[name]; t == nil {
		if s.byName == nil {
			s.byName = make(map[string]*tag)
		}
		t = &tag{name: strings.Clone(name), stripe: s}
		s.byName[t.name] = t
		s.peak = max(s.peak, len(s.byName))
	} else if t.clears == s.clears {
		return t, 0
	}
	t.clears, charged = s.clears, tagCost(name)
	s.bytes += charged
	return t, charged
}

// writeOff takes all records out of the budget and returns their cost. Clear calls it first, since
// the room must be free at once, while the records last until the cleared tables are walked.
func (x *tagIndex) writeOff() (freed int64) {
	stripes := x.stripes.Load()
	if stripes == nil {
		return 0
	}
	for i := range stripes.all {
		s := &stripes.all[i]
		s.mu.Lock()
		freed += s.bytes
		x.bytes.Add(-s.bytes)
		s.bytes = 0
		s.clears++
		s.mu.Unlock()
	}
	return freed
}

// detach unlists links, and returns the cost of the records that are no longer needed.
func (x *tagIndex) detach(links []tagLink) (freed int64) {
	for i := range links {
		freed += x.unlist(&links[i])
	}
	return freed
}

// unlist may be called twice for a link: DeleteTag and the walk of a cleared table can both reach it.
func (x *tagIndex) unlist(link *tagLink) (freed int64) {
	t := link.tag
	t.stripe.mu.Lock()
	defer t.stripe.mu.Unlock()
	if !link.listed {
		return 0
	}
	if link.next != nil {
		link.next.previous = link.previous
	}
	if link.previous != nil {
		link.previous.next = link.next
	} else {
		t.first = link.next
	}
	link.previous, link.next, link.listed = nil, nil, false
	if t.first != nil {
		return 0
	}
	if !t.deleted.Load() {
		t.stripe.forget(t)
	}
	if t.clears != t.stripe.clears {
		return 0
	}
	freed = tagCost(t.name)
	t.stripe.bytes -= freed
	x.bytes.Add(-freed)
	return freed
}

func (s *tagStripe) forget(t *tag) {
	delete(s.byName, t.name)
	if s.peak > smallMapLimit && len(s.byName) <= s.peak/4 { // maps never shrink by themselves
		smaller := make(map[string]*tag, len(s.byName))
		maps.Copy(smaller, s.byName)
		s.byName, s.peak = smaller, len(smaller)
	}
}

// markDeleted logs the deletion of a tag, and returns its record, marked, if it has one.
func (x *tagIndex) markDeleted(name string) *tag {
	deletion := &tagDeletion{name: name}
	x.logMu.Lock()
	x.latest.Load().next.Store(deletion)
	x.latest.Store(deletion)
	x.logMu.Unlock()
	if !x.used() {
		return nil
	}
	s := x.stripeOf(name)
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.byName[name]
	if t != nil {
		t.deleted.Store(true)
		s.forget(t)
	}
	return t
}

func (t *tag) firstLink() *tagLink {
	t.stripe.mu.Lock()
	defer t.stripe.mu.Unlock()
	return t.first
}

// DeleteTag removes every entry that has the tag, and returns how many it removed. Readers lose
// them all at one moment, and a load in flight whose result has the tag is not stored. The time
// taken is proportional to the tag's entries.
func (c *Cache[K, V]) DeleteTag(name string) (removed int) {
	o := c.begin()
	c.readClockIfNeeded(&o)
	t := c.tags.markDeleted(name)
	if t == nil {
		return 0
	}
	for link := t.firstLink(); link != nil; link = t.firstLink() {
		s := c.dict.shardOf(link.hash)
		s.mu.Lock()
		e, at := c.dict.locate(link.hash, func(e *entry) bool { return findTag(e.tags(), name) == t })
		if e == nil {
			o.credit.bytes += c.tags.unlist(link) // its entry is in a cleared table, or just left
		} else {
			cause := e.causeOr(Deleted, o.now)
			if cause == Deleted && e.present() {
				removed++
			}
			c.unlink(s, e, at, cause, &o)
		}
		s.mu.Unlock()
		c.settle(&o)
	}
	c.finish(&o) // only now, so that a listener that ends the goroutine leaves no entry behind
	return removed
}
