package tags

import (
	"strings"
	"unsafe"

	"github.com/ember/ember/internal/sizeof"
)

// A Link files one entry under one tag.
type Link struct {
	record         *Record // fixed once the entry is published
	previous, next *Link
	entryHash      uint32
	count          uint32 // of the entry's links; only the first has it
}

// EntryHash returns the hash of the entry that l belongs to.
func (l *Link) EntryHash() uint32 { return l.entryHash }

// Links are the links of one entry, sorted by name. They are read by index, since a copy of a
// link would read the fields that only its stripe's lock guards.
type Links []Link

// NewLinks returns the first of n links, or nil for none. An entry keeps only that pointer.
func NewLinks(n int) *Link {
	if n == 0 {
		return nil
	}
	first := &make(Links, n)[0]
	first.count = uint32(n)
	return first
}

// All returns the links that l, a result of NewLinks, is the first of.
func (l *Link) All() Links {
	if l == nil {
		return nil
	}
	return unsafe.Slice(l, l.count)
}

// Cost returns the bytes that the links take.
func (links Links) Cost() int64 { return LinksCost(len(links)) }

// LinksCost returns the bytes that n links take.
func LinksCost(n int) int64 { return sizeof.Alloc(uintptr(n)*unsafe.Sizeof(Link{}), true) }

// Names returns the names of the tags.
func (links Links) Names() []string {
	if len(links) == 0 {
		return nil
	}
	names := make([]string, len(links))
	for i := range links {
		names[i] = links[i].record.name
	}
	return names
}

// AnyDeleted reports whether one of the tags is marked deleted.
func (links Links) AnyDeleted() bool {
	for i := range links {
		if links[i].record.deleted.Load() {
			return true
		}
	}
	return false
}

// Has reports whether one of the links is to r.
func (links Links) Has(r *Record) bool { return links.find(r.name) == r }

func (links Links) find(name string) *Record {
	for low, high := 0, len(links); low < high; {
		middle := (low + high) / 2
		switch r := links[middle].record; strings.Compare(r.name, name) {
		case 0:
			return r
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return nil
}
