package sizeof

// Marks know an object by its address and type, so they miss one that lies inside another: a row
// of a slice that an index points to, or a line of a text that the value also holds. To find those, a
// walk lists what it charges, sorts the list, and refunds each extent that lies within another.
//
// That takes longer than the walk itself. So only some sampled walks do it, and all others for as long as
// refunds keep coming. A small refund is not made, so that a value gets one size from either kind of walk.

import (
	"cmp"
	"slices"
)

const (
	// refundShare is the least fraction of the bytes, one in so many, that is worth a refund.
	refundShare = 16
	// minRefund leaves alone the few short strings that a small record repeats, as its shortcut does.
	minRefund = 128
	// overlapWalks is how many walks in a row must refund nothing before listing stops.
	overlapWalks = 256
	// listedSamples is how many sampled walks there are for one that lists. Every walk of a large value is sampled.
	listedSamples = 32
)

// An extent is memory that a walk has charged for.
type extent struct {
	start, end uintptr
	bytes      int64
}

// listsSample counts a sampled walk, and reports whether it is to list its extents.
func (t *tracker) listsSample() bool {
	n := t.sampledWalks.Add(1)
	return n <= firstSampled || n%listedSamples == 0
}

// charge adds the bytes of the object of that size at start.
func (w *walk) charge(start address, size uintptr, bytes int64) {
	if w.bytes += bytes; w.listing {
		w.extents = append(w.extents, extent{start.number(), start.number() + size, bytes})
	}
}

// refund takes back what was charged twice since the walk had that many extents and bytes, and drops those extents.
func (w *walk) refund(extents int, bytes int64) {
	list := w.extents[extents:]
	w.extents = w.extents[:extents]
	slices.SortFunc(list, func(a, b extent) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Compare(b.end, a.end)
	})
	var covered uintptr // the furthest end so far
	var twice int64
	for _, e := range list {
		if e.end <= covered {
			twice += e.bytes
		}
		covered = max(covered, e.end)
	}
	if twice >= max(minRefund, (w.bytes-bytes)/refundShare) {
		w.bytes, w.refunded = w.bytes-twice, true
	}
}

// endListing makes the entry's refund, and tells later walks whether to look for one.
func (w *walk) endListing() {
	w.refund(0, 0)
	if t := w.tracker; t != nil {
		if left := t.overlaps.Load(); w.refunded && left < overlapWalks {
			t.overlaps.Store(overlapWalks)
		} else if !w.refunded && left > 0 {
			t.overlaps.Add(-1)
		}
	}
	w.listing, w.refunded, w.extents = false, false, emptied(w.extents)
}
