package sizeof

// Decoders intern the keys of maps and other short strings, so that thousands of values refer to one
// copy. Such a string is too small for a parent. If sampled walks of two unrelated writes meet it,
// later walks leave it out. An address may be reused after that, which hides one short string.

import (
	"sync"
	"sync/atomic"
)

const internedSlots = 128

type internedStrings struct {
	known [internedSlots]atomic.Uintptr

	mu   sync.Mutex // guards seen
	seen [internedSlots]sighting
}

func internedSlot(a address) uint64 { return spread(a.number()) / (1 << 64 / internedSlots) }

// decoded charges a string that is in a map or in an interface.
func (w *walk) decoded(site site, text string, depth int) {
	switch a := stringData(text); {
	case len(text) >= minTracked:
		w.text(site, text, depth)
	case w.interned != nil && w.interned.known[internedSlot(a)].Load() == a.number():
	default:
		if w.small(a, uintptr(len(text))); w.sampled && w.sighted < internedSlots && text != "" && !a.isConstant() {
			w.sighted++
			w.tracker.sight(a, w.origin)
		}
	}
}

func (t *tracker) sight(a address, from origin) {
	if t.interned.Load() == nil {
		t.interned.CompareAndSwap(nil, new(internedStrings))
	}
	table, slot := t.interned.Load(), internedSlot(a)
	table.mu.Lock()
	defer table.mu.Unlock()
	if seen := table.seen[slot]; seen.addr == a.number() && !seen.origin.related(from) {
		table.known[slot].Store(a.number())
	}
	table.seen[slot] = sighting{a.number(), from}
}
