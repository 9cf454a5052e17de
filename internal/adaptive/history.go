package adaptive

// The history remembers evicted keys as ghosts, so that a returning key resumes its class, and the model learns about
// ages at which the cache no longer holds anything.
//
//   - It is planned for a number of entries, and allocated one piece at a time. Keys whose piece is missing have no history.
//   - When the cache has grown or shrunk well past the plan, the history is dropped and planned again. The margin is
//     wider than the room that the history itself takes from a byte budget, so the two cannot chase each other.
//   - Look-ups take no lock. Changes of size hold sizing.mu.

import (
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/sizeof"
)

const (
	setBytes   = 8
	pieceBytes = 256 << 10

	// A plan is for 4 bytes an entry, plus what the allocator rounds up. It ends when the entries have grown
	// by half, or fallen until it costs 8 bytes for each.
	plannedBytes = 4
	mostBytes    = 8

	// Below this, the history's own bookkeeping would be most of it.
	fewestEntries = 32
)

type piece struct{ sets []atomic.Uint64 }

type history struct {
	pieces       []atomic.Pointer[piece]
	setsPerPiece int
	fewest, most int          // the entries that the plan is good for
	allocated    atomic.Int32 // pieces
	demand       demand
	_            [cacheLine]byte
	ring         ring
}

type sizing struct {
	mu    sync.Mutex
	bytes atomic.Int64
}

// setOf returns the ghostSet that a hash belongs to, or nil.
func (h *history) setOf(hash uint32) *atomic.Uint64 {
	if h == nil {
		return nil
	}
	position := uint64(hash) * uint64(len(h.pieces))
	p := h.pieces[position>>32].Load()
	if p == nil {
		return nil
	}
	return &p.sets[uint64(uint32(position))*uint64(len(p.sets))>>32]
}

func (h *history) slots() int {
	if h == nil {
		return 0
	}
	return len(h.pieces) * h.setsPerPiece * ways
}

func (h *history) suits(entries int) bool { return entries >= h.fewest && entries <= h.most }

func (h *history) complete() bool { return int(h.allocated.Load()) == len(h.pieces) }

// Resize takes one step toward the right history for that many entries: it drops one that no longer suits, or allocates
// one piece of at most 256 KiB if reserve grants its bytes. It returns the bytes that it gave up.
func (m *Model) Resize(entries int, reserve func(bytes int64) bool) (freed int64) {
	h := m.history.Load()
	if h != nil && h.suits(entries) && h.complete() || h == nil && entries < fewestEntries || !m.sizing.mu.TryLock() {
		return 0
	}
	defer m.sizing.mu.Unlock()
	grant := func(bytes int) bool {
		granted := reserve(int64(bytes))
		if granted {
			m.sizing.bytes.Add(int64(bytes))
		}
		return granted
	}
	switch h = m.history.Load(); {
	case h == nil:
		m.history.Store(planHistory(entries, grant))
	case !h.suits(entries):
		return m.dropLocked()
	case !h.complete() && grant(h.setsPerPiece*setBytes):
		h.pieces[h.allocated.Load()].Store(&piece{make([]atomic.Uint64, h.setsPerPiece)})
		h.allocated.Add(1)
	}
	return 0
}

// planHistory returns a history with no pieces yet, or nil if grant refuses the bytes of its other parts.
func planHistory(entries int, grant func(bytes int) bool) *history {
	const directoryBytesPerPiece = 32
	allocation := func(bytes int) int { return int(sizeof.Alloc(uintptr(bytes), false)) }
	bytes := int64(float64(entries) * plannedBytes)
	pieces := int((bytes + pieceBytes - 1) / pieceBytes)
	size, blocks := allocation(int(bytes/int64(pieces))), ringBlocks(entries)
	overhead := allocation(blocks*blockBytes) + pieces*directoryBytesPerPiece + missSets(entries)*setBytes
	if !grant(overhead) {
		return nil
	}
	h := &history{
		pieces:       make([]atomic.Pointer[piece], pieces),
		setsPerPiece: size / setBytes,
		fewest:       int((int64(pieces)*int64(size)+int64(overhead))/mostBytes) + 1,
		most:         entries + entries/2,
		ring:         ring{blocks: make([]block, blocks)},
	}
	h.demand.init(entries)
	return h
}

// DropHistory forgets all evicted keys and returns the bytes that it gave up.
func (m *Model) DropHistory() (freed int64) {
	m.sizing.mu.Lock()
	defer m.sizing.mu.Unlock()
	return m.dropLocked()
}

func (m *Model) dropLocked() (freed int64) {
	m.history.Store(nil)
	return m.sizing.bytes.Swap(0)
}

// HistoryBytes returns the bytes that Resize has reserved and not yet given up.
func (m *Model) HistoryBytes() int64 { return m.sizing.bytes.Load() }
