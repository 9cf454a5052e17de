package table

// A table off the heap takes its buckets from a Memory, which the collector neither scans nor protects.
// All its methods then need the shard's lock, except Prefetch and those that read only its size or its index.

import (
	"unsafe"
)

// Memory supplies zeroed memory that is aligned to 8 bytes. Alloc may return more than it was asked for.
type Memory interface {
	Alloc(size int) []byte
	Free([]byte)
}

// An offHeapTable is a Table whose offHeap is set.
type offHeapTable struct {
	table  Table
	memory Memory
	arrays [][]byte // the buckets, and then each supply of overflow buckets
	unused []Bucket // the rest of the latest supply
	freed  *Bucket  // overflow buckets to use again, linked by next
}

// overflowShare is the size of one supply of overflow buckets, as a part of the table.
const overflowShare = 16

func (t *Table) offHeapPart() *offHeapTable { return (*offHeapTable)(unsafe.Pointer(t)) }

func (m *offHeapTable) alloc(buckets int) []Bucket {
	array := m.memory.Alloc(buckets * int(bucketBytes))
	m.arrays = append(m.arrays, array)
	return unsafe.Slice((*Bucket)(unsafe.Pointer(&array[0])), len(array)/int(bucketBytes))
}

func (t *Table) memory() Memory {
	if !t.offHeap {
		return nil
	}
	return t.offHeapPart().memory
}

func (t *Table) newOverflow() (b *Bucket) {
	if !t.offHeap {
		return new(Bucket)
	}
	m := t.offHeapPart()
	if m.freed != nil {
		b, m.freed = m.freed, m.freed.next.Swap(nil)
		return b
	}
	if len(m.unused) == 0 {
		// Memory of a page or more is mapped, and mapped buckets must not point to ones on the heap.
		const largestPage = 16 << 10
		m.unused = m.alloc(max(len(t.buckets)/overflowShare, min(len(t.buckets), largestPage/int(bucketBytes))))
	}
	b = &m.unused[0]
	m.unused = m.unused[1:]
	return b
}

// freeOverflow is told of an overflow bucket that has been unlinked. On the heap, a reader may still stand on it.
func (t *Table) freeOverflow(b *Bucket) {
	if t.offHeap {
		m := t.offHeapPart()
		b.control.Store(0)
		b.next.Store(m.freed)
		m.freed = b
	}
}

// Free gives back the memory of a table off the heap, but not that of the next.
func (t *Table) Free() {
	if t.offHeap {
		m := t.offHeapPart()
		for _, array := range m.arrays {
			m.memory.Free(array)
		}
		m.arrays, m.unused, m.freed = nil, nil, nil
	}
}
