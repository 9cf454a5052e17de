package table

import (
	"errors"

	"github.com/ember/ember/internal/entry"
)

// Check validates t's buckets and indexes, for tests, and returns its entries. It needs the shard's lock.
func (t *Table) Check() (entries []*entry.Entry, err error) {
	require := func(ok bool, problem string) {
		if !ok && err == nil {
			err = errors.New(problem)
		}
	}
	for home := range t.buckets {
		anyTimed := false
		for b := &t.buckets[home]; b != nil; b = b.next.Load() {
			var want uint64
			for slot := range b.slots {
				e := b.Entry(slot)
				if e == nil {
					continue
				}
				entries = append(entries, e)
				require(t.Home(e.Hash()) == home, "an entry is in the wrong chain")
				require(home >= t.Rehashed(), "an entry is behind the rehash cursor")
				want |= uint64(e.Hash()&0x7f)<<(8*slot) | 1<<usedShift<<slot
				if e.Timed() {
					want, anyTimed = want|1<<timedShift<<slot, true
					require(t.earliest(home/GroupSize) != never, "a group with a deadline is not in the index")
				}
			}
			require(want != 0 || b == &t.buckets[home], "an empty overflow bucket is still linked")
			if b.next.Load() != nil {
				want |= overflowed
			}
			require(b.control.Load() == want, "a control word does not match its bucket")
		}
		require(anyTimed == (t.timedChains().next(home) == home), "the index of timed chains is wrong")
	}
	return entries, err
}
