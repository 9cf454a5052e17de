// Package triage picks the best items of a stream that is too large for the room there is,
// in one pass, without holding items or taking a choice back.
//
// The stream must be in random order. What has gone by is then a fair sample of what is to come,
// and an item is taken if it leaves room for the better ones that the sample predicts. Each
// decision uses the room that is really left, so early mistakes are made up for later.
package triage

// A Sieve decides for one stream and one kind of room. A decision takes at most one step for each rank, and usually none.
type Sieve struct {
	total, seen uint64
	weights     [256]float64 // seen so far, by rank
	cut         int          // the lowest rank that was last found to be worth taking
	above       float64      // the sum of the weights above cut
	owed        float64      // items of rank cut that were due to be taken, less those taken
}

// New returns a Sieve for a stream of about total items.
func New(total uint64) *Sieve { return &Sieve{total: total} }

// Admit counts an item, and reports whether to take it when that much room is free. A higher rank
// is better. Items that need no decision must be counted too, with no weight. Whether the item
// itself fits is for the caller to find out, since weights may be estimates.
func (s *Sieve) Admit(rank uint8, weight, free float64) bool {
	s.seen++
	if s.weights[rank] += weight; int(rank) > s.cut {
		s.above += weight
	}
	// Each unit of weight seen predicts this many to come.
	scale := float64(s.total-min(s.seen, s.total)) / float64(s.seen)
	for s.cut > 0 && (s.above+s.weights[s.cut])*scale <= free {
		s.above += s.weights[s.cut]
		s.cut--
	}
	for s.cut < len(s.weights)-1 && s.above*scale > free {
		s.cut++
		s.above -= s.weights[s.cut]
	}
	if free <= 0 || int(rank) != s.cut {
		return free > 0 && int(rank) > s.cut
	}
	// Only a share of this rank fits. Taking that evenly, not first, keeps room in hand until the prediction is good.
	share := 1.0
	if spare, expected := free-s.above*scale, s.weights[rank]*scale; spare < expected {
		share = spare / expected
	}
	if s.owed += share; s.owed <= 0 {
		return false
	}
	s.owed--
	return true
}
