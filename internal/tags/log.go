package tags

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Position is the number of deletions that a Log had seen at some moment.
type Position uint64

// A Log remembers the latest deletions of tags. A load needs it because the tags of its result are
// not known until it ends. It keeps a hash of each name, and answers "deleted" where it cannot
// tell, which costs the asker another load and is never wrong.
type Log struct {
	// Capacity is how many deletions are remembered. Set it before the first use.
	Capacity int

	end    atomic.Uint64
	mu     sync.Mutex // guards hashes, and changes to end
	hashes []uint32   // a ring, which grows to Capacity
}

// Position returns the present position.
func (l *Log) Position() Position { return Position(l.end.Load()) }

// Add records a deletion.
func (l *Log) Add(name string) {
	hash := hashOf(name)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.hashes) < l.Capacity {
		l.hashes = append(l.hashes, hash)
	} else {
		l.hashes[l.end.Load()%uint64(l.Capacity)] = hash
	}
	l.end.Add(1)
}

// Deleted reports whether one of names may have been deleted between two positions.
// Its work is proportional to the deletions between them, and so at most to Capacity.
func (l *Log) Deleted(names []string, from, to Position) bool {
	if len(names) == 0 || from >= to {
		return false
	}
	wanted := make([]uint32, 0, 8)
	for _, name := range names {
		wanted = append(wanted, hashOf(name))
	}
	slices.Sort(wanted)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Position()-from > Position(l.Capacity) {
		return true
	}
	for p := from; p < to; p++ {
		if _, found := slices.BinarySearch(wanted, l.hashes[p%Position(l.Capacity)]); found {
			return true
		}
	}
	return false
}

// DeletedSince is Deleted from *checked to the present. If the answer is no it advances *checked,
// so that asking again about the same names repeats no work.
func (l *Log) DeletedSince(names []string, checked *Position) bool {
	now := l.Position()
	if l.Deleted(names, *checked, now) {
		return true
	}
	*checked = now
	return false
}
