package offheap

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Map is how memory is got from the system. Tests replace it, to make it fail.
var Map = systemMap

var systemPage = os.Getpagesize()

// resident is what all Stores have in use.
var resident atomic.Int64

// Resident returns about how much memory all the Stores of the process hold.
func Resident() int64 { return resident.Load() }

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// goMemory returns zeroed memory from the Go heap, aligned to 8 bytes, which the collector does not scan.
func goMemory(size int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&make([]uint64, (size+7)/8)[0])), size)
}

// Mappings are all the memory of one Store. They refer to nothing else, so that they can be
// unmapped by a cleanup once the cache is unreachable.
type Mappings struct {
	resident atomic.Int64
	mu       sync.Mutex // guards byStart
	byStart  map[*byte][]byte
}

func (m *Mappings) count(bytes int) {
	m.resident.Add(int64(bytes))
	resident.Add(int64(bytes))
}

// add maps memory. The caller counts what it touches.
func (m *Mappings) add(size int) ([]byte, error) {
	memory, err := Map(size)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	systemKeepPagesSmall(memory)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byStart == nil {
		m.byStart = map[*byte][]byte{}
	}
	m.byStart[&memory[0]] = memory
	return memory, nil
}

// remove unmaps the memory that starts there, and returns its size, or 0 if it is not a mapping.
func (m *Mappings) remove(start *byte) int {
	m.mu.Lock()
	memory := m.byStart[start]
	delete(m.byStart, start)
	m.mu.Unlock()
	if memory != nil {
		systemUnmap(memory)
	}
	return len(memory)
}

// UnmapAll gives everything back. Nothing may use the Store afterwards.
func (m *Mappings) UnmapAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, memory := range m.byStart {
		systemUnmap(memory)
	}
	m.byStart = nil
	m.count(-int(m.resident.Load()))
}

// Alloc returns at least size bytes of zeroed memory for a hash table, which the collector does not scan.
// It is called under locks and cannot fail: less than a page, or what cannot be mapped, comes from the Go heap.
func (m *Mappings) Alloc(size int) []byte {
	if size >= systemPage {
		if memory, err := m.add(roundUp(size, systemPage)); err == nil {
			m.count(len(memory))
			return memory
		}
	}
	return goMemory(size)
}

// Free gives back a result of Alloc.
func (m *Mappings) Free(memory []byte) { m.count(-m.remove(&memory[0])) }
