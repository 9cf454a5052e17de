package ember

// Each table has an index of its keys that can expire: a bit for each chain that holds one. Without
// it the expiry cycle and the volatile policies could not find a few such keys among many others.
// The shard's lock guards changes, and readers take none.

import "math/bits"

// reindex brings a chain's bit in the index of timed keys up to date.
func (t *table) reindex(home int) {
	b := &t.buckets[home]
	for b != nil && b.control.Load()>>timedShift == 0 {
		b = b.next.Load()
	}
	t.indexTimed(home, b != nil)
}

func (t *table) indexTimed(home int, timed bool) {
	word, bit := &t.timed[uint(home)/64], uint64(1)<<(uint(home)%64)
	if old := word.Load(); (old&bit != 0) != timed {
		word.Store(old ^ bit)
	}
}

// nextTimed returns the first chain from home on that holds a timed key, or len(t.buckets).
func (t *table) nextTimed(home int) int {
	for ; home < len(t.buckets); home = home&^63 + 64 {
		if rest := t.timed[home/64].Load() >> (home % 64); rest != 0 {
			return home + bits.TrailingZeros64(rest)
		}
	}
	return len(t.buckets)
}
