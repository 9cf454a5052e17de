package table

import (
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
)

// A ledger is a Memory that knows what it has lent, and overwrites what comes back.
type ledger struct {
	t    *testing.T
	lent map[*byte]int
}

func newLedger(t *testing.T) *ledger {
	t.Helper()
	return &ledger{t, map[*byte]int{}}
}

func (l *ledger) Alloc(size int) []byte {
	words := make([]uint64, size/8+3) // more than was asked for, and no whole number of buckets
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words))
	l.lent[&memory[0]] = len(memory)
	return memory
}

func (l *ledger) Free(memory []byte) {
	require.Equal(l.t, l.lent[&memory[0]], len(memory), "it was not lent, or came back twice")
	delete(l.lent, &memory[0])
	for i := range memory {
		memory[i] = 0xdd
	}
}

var layout = entry.LayoutOf[int, int]()

func anyEntry(*entry.Entry) bool { return true }

func TestTableOffTheHeapAgreesWithAMap(t *testing.T) {
	for seed := range uint64(4) {
		random, memory := rand.New(rand.NewPCG(seed, 0)), newLedger(t)
		table, model := New(1, 1, memory), map[uint32]*entry.Entry{} // the model also keeps the entries alive
		for step := range 8000 {
			hash := uint32(random.IntN(500)) * 0x9e3779b1
			found, at := table.Find(hash, anyEntry)
			require.True(t, found == model[hash], "seed %d, step %d", seed, step)
			switch e := entry.New(&layout, 0, hash, 0, 0); {
			case found == nil:
				table.Add(e, clock.Never)
				model[hash] = e
			case random.IntN(3) == 0:
				at.Move(e)
				model[hash] = e
			default:
				at.Remove()
				delete(model, hash)
			}
			if table.Next() == nil && step%400 == 0 {
				table.BeginRehash(1 + random.IntN(100)) // mostly too few, so that chains overflow
			} else if table.Next() != nil && table.Rehash(1, nil) {
				table.Free()
				table = table.Next()
			}
		}
		held := 0
		for ; table != nil; table = table.Next() {
			entries, err := table.Check()
			require.NoError(t, err)
			held += len(entries)
			table.Free()
		}
		require.Len(t, model, held)
		require.Empty(t, memory.lent)
	}
}

func TestTableOffTheHeapUsesOverflowBucketsAgain(t *testing.T) {
	memory := newLedger(t)
	table, entries := New(4, 1, memory), make([]*entry.Entry, 5*Slots)
	for round := range uint32(40) {
		for i := range entries {
			entries[i] = entry.New(&layout, 0, round<<30|uint32(i), 0, 0) // all in one chain, and another each round
			table.Add(entries[i], clock.Never)
		}
		for _, e := range entries {
			_, at := table.Find(e.Hash(), anyEntry)
			at.Remove()
		}
	}
	require.Len(t, memory.lent, 2, "the buckets, and one supply for overflow")
}
