package table

// Sampling alone cannot find a few keys among many others, so a table has two indexes, in one array.
//
//   - For each group of buckets, a time before which none of its keys expires. Writes lower it, and
//     only the expiry cycle raises it, when it looks at the group.
//   - For each chain, a bit that says whether it holds a key that can expire.

import (
	"math/bits"
	"sync/atomic"

	"github.com/ember/ember/internal/entry"
)

// GroupSize is the number of buckets in a group. The index then takes 0.4% of the table, and a group a few microseconds to read.
const GroupSize = 32

func groupsFor(buckets int) int { return (buckets + GroupSize - 1) / GroupSize }

func indexWords(buckets int) int {
	words := groupsFor(buckets)
	for n := buckets; ; {
		n = wordsFor(n)
		words += n
		if n == 1 {
			return words
		}
	}
}

// Groups returns the number of groups.
func (t *Table) Groups() int { return groupsFor(len(t.buckets)) }

// earliest returns a time before which no key of a group expires. It is stored so that zero stands for never.
func (t *Table) earliest(group int) int64 { return int64(t.index[group].Load()) ^ never }

// NoteDeadline records that a key of a group expires then.
func (t *Table) NoteDeadline(group int, deadline int64) {
	if deadline < t.earliest(group) {
		t.index[group].Store(uint64(deadline ^ never))
	}
}

// NextDue returns the first group, from that one on, in which a key may have expired by now, or else Groups.
func (t *Table) NextDue(group int, now int64) int {
	for group < t.Groups() && now < t.earliest(group) {
		group++
	}
	return group
}

// TakeGroup appends the keys of a group that can expire, and forgets their deadlines.
// The caller must note the earliest deadline of those that stay.
func (t *Table) TakeGroup(entries []*entry.Entry, group int) []*entry.Entry {
	t.index[group].Store(0)
	for home := group * GroupSize; home < min((group+1)*GroupSize, len(t.buckets)); home++ {
		entries = t.buckets[home].appendChain(entries, Timed)
	}
	return entries
}

func (t *Table) timedChains() bitmap { return bitmap{t.index[t.Groups():], wordsFor(len(t.buckets))} }

// reindex brings a chain's bit up to date.
func (t *Table) reindex(home int) {
	b := &t.buckets[home]
	for b != nil && b.control.Load()>>timedShift == 0 {
		b = b.next.Load()
	}
	t.timedChains().set(home, b != nil)
}

// A bitmap has levels, so that finding a rare bit takes logarithmic time. The first size words are the
// bits. If there are several, the rest is another bitmap, with a bit for each word that is not zero.
type bitmap struct {
	words []atomic.Uint64
	size  int
}

func wordsFor(n int) int { return (n + 63) / 64 }

func (m bitmap) summary() bitmap { return bitmap{m.words[m.size:], wordsFor(m.size)} }

func (m bitmap) set(i int, on bool) {
	word, bit := &m.words[uint(i)/64], uint64(1)<<(uint(i)%64)
	old := word.Load()
	if (old&bit != 0) == on {
		return
	}
	word.Store(old ^ bit)
	if old&^bit == 0 && m.size > 1 {
		m.summary().set(i/64, on)
	}
}

// next returns the first set bit from i on, or a number beyond the last bit.
func (m bitmap) next(i int) int {
	for i < 64*m.size {
		if rest := m.words[uint(i)/64].Load() >> (uint(i) % 64); rest != 0 {
			return i + bits.TrailingZeros64(rest)
		}
		if m.size == 1 {
			return 64
		}
		i = 64 * m.summary().next(i/64+1)
	}
	return i
}
