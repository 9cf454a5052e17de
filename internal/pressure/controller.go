package pressure

// The controller turns readings into a ceiling: no member may hold more, except for its floor. So the largest
// members give up room first, and a small one is left alone.
//
//   - The need is what the process cannot do without: its live memory, or its pinned memory less a small allowance.
//   - Above the high mark, the controller cuts: it lowers the ceiling so as to bring the need to the target,
//     and further if the need is rising.
//     Below the target it gives room back, never more than would bring the need there. Between them it only
//     lets members that are below their reserve grow, for as long as the need does not rise.
//   - A cut shows only in a collection that began after its evictions. Until then only a further rise is answered.
//   - A cut has paid if the memory that it should have freed is gone. After two that have not, the controller
//     stops, and returns the room step by step, until the need rises again.
//   - Members keep a reserve of a sixteenth of the limit between them. A cut into it is a probe for hidden memory,
//     that which values keep alive beyond their measured size, and pays only if it finds some.

const (
	// pinnedMark is the share of the limit at which pinned memory counts as pressure.
	pinnedMark = 0.90

	// A need that would be above this share of the limit at the next reading, if it went on rising, is answered early.
	overshootMark = 1.05

	// For this many readings after a cut, room goes back at a quarter of the pace.
	waryReadings = 8

	reserveDivisor = 16
	noiseDivisor   = 32 // a change of less than this part of the limit proves nothing

	maxUnpaid = 2
	maxWaits  = 8 // readings for which a cut's evictions are awaited

	lowestCeiling = 1 << 10
)

// Usage describes a member, in bytes.
type Usage struct {
	Used  int64
	Floor int64 // what it keeps whatever the ceiling, which includes what it may not evict
	Cap   int64
	// Turnover grows while the member evicts for new entries.
	Turnover int64
}

type usages []Usage

// under returns what the members would hold under a ceiling.
func (us usages) under(ceiling int64) (total int64) {
	for _, u := range us {
		total += min(u.Used, max(u.Floor, ceiling))
	}
	return total
}

// largest returns the lowest ceiling that would take nothing from anyone.
func (us usages) largest() (most int64) {
	for _, u := range us {
		if u.Used > u.Floor {
			most = max(most, u.Used)
		}
	}
	return most
}

// ceilingFor returns the highest ceiling, up to largest, under which the members hold at most total.
func (us usages) ceilingFor(total int64) int64 {
	low, high := int64(0), us.largest()
	for low < high {
		if middle := high - (high-low)/2; us.under(middle) <= total {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return max(low, lowestCeiling)
}

// raisedBy returns a ceiling that lets the members that old holds back grow by about room, or Unlimited if there are none.
func (us usages) raisedBy(old, room int64) int64 {
	top, growing := int64(0), int64(0)
	for _, u := range us {
		if u.Cap > old {
			top = max(top, min(u.Used, old))
		}
	}
	for _, u := range us {
		if u.Cap > old && u.Used >= top/2 {
			growing++
		}
	}
	if growing == 0 {
		return Unlimited
	}
	return top + room/growing
}

// A state is a reading together with the members' sums.
type state struct {
	limit, live, need, used, turnover int64
	trend                             int64 // the rise in need since the last reading that the members do not account for
}

// rest returns the need that the members do not account for.
func (s state) rest() int64 { return s.need - s.used }

func (s state) noise() int64 { return s.limit / noiseDivisor }

func (s state) share(of float64) int64 { return int64(float64(s.limit) * of) }

type controller struct {
	high, target float64 // shares of the limit
	// follows makes the ceiling fall with the free room too, so that members stop at the target and need no cut.
	follows bool

	ceiling            int64
	hidden             bool // the last cut that paid freed much more than the members accounted for
	lastNeed, lastRest int64
	calm               int // readings since the last cut

	cut     *cut  // the one that has not shown yet
	worst   state // when the need was last answered
	unpaid  int
	restore int64 // what the members held before the cuts that have not paid
	probed  bool  // a probe has not paid
}

type cut struct {
	before  state
	probe   bool
	waits   int
	evicted bool
}

// step takes the reading of a new collection, and returns the ceiling.
func (c *controller) step(r Reading, members usages) int64 {
	if r.Limit == Unlimited {
		if !c.follows {
			c.ceiling, c.cut = Unlimited, nil
		}
		return c.ceiling
	}
	s := state{limit: r.Limit, live: r.Live, used: members.under(Unlimited)}
	s.need = max(r.Live, r.Pinned-s.share(pinnedMark-c.high))
	for _, u := range members {
		s.turnover += u.Turnover
	}
	recentNeed := max(s.need, c.lastNeed)
	if c.lastNeed != 0 {
		s.trend = max(min(s.need-c.lastNeed, s.rest()-c.lastRest), 0)
	}
	c.lastNeed, c.lastRest = s.need, s.rest()
	c.calm++

	if c.cut != nil && !c.cut.evicted {
		c.await(s, members)
		return c.ceiling
	}
	if c.cut != nil {
		c.judge(s)
	}
	if recentNeed < c.worst.need-s.noise() {
		c.worst = s // so that the next rise counts from here
	}
	switch {
	case s.need > s.share(c.high), s.need > s.share(guardedTarget) && s.need+s.trend > s.share(overshootMark):
		c.relieve(s, members)
	case recentNeed < s.share(c.target):
		c.unpaid, c.probed = 0, false
		c.giveBack(s, s.share(c.target)-recentNeed, members)
	case c.follows:
		c.ceiling = min(c.ceiling, max(members.largest(), c.reserve(s)))
	case recentNeed < s.share(c.high) && s.need-c.worst.need < s.noise()/2 && s.used-members.under(0) < s.limit/reserveDivisor:
		// A spike of the program's own that ends looks like a cut that paid, and each would take more for good.
		// Even if all of the need were the members', two such steps would not pass the high mark.
		room := float64(s.share(c.high)-recentNeed) / 2 * float64(s.used) / float64(s.need+1)
		c.ceiling = max(c.ceiling, members.raisedBy(c.ceiling, int64(room)+lowestCeiling))
	}
	return c.ceiling
}

// reserve returns what the members keep unless a probe takes it.
func (c *controller) reserve(s state) int64 {
	if c.hidden {
		return int64(float64(s.limit/reserveDivisor) * float64(s.used) / float64(max(s.need, 1)))
	}
	return s.limit / reserveDivisor
}

// await handles a reading that may not show the last cut yet.
func (c *controller) await(s state, members usages) {
	held := members.under(c.ceiling)
	c.cut.waits++
	c.cut.evicted = s.used <= held+held/16 || c.cut.waits >= maxWaits
	if rise := s.need - c.worst.need; rise > s.noise() {
		c.cut.probe = c.lower(s, held, rise, members) || c.cut.probe
		c.cut.evicted = false
	}
}

// judge decides whether the last cut has paid.
func (c *controller) judge(s state) {
	before, probe := c.cut.before, c.cut.probe
	c.cut = nil
	evicted, freed := before.used-s.used, before.live-s.live
	if before.rest()-s.rest() > s.noise() || !probe && evicted > 0 && max(freed, before.need-s.need) > evicted/2 {
		c.hidden = freed > evicted+evicted/2+s.noise()/2
		c.unpaid, c.probed, c.worst = 0, false, s
		return
	}
	if c.unpaid == 0 {
		c.restore = before.used
	}
	c.unpaid++
	if probe {
		c.unpaid = maxUnpaid
	}
}

// relieve handles a need above the high mark.
func (c *controller) relieve(s state, members usages) {
	reserve := c.reserve(s)
	// The members' own return to their reserve is no news.
	rise := s.need - c.worst.need
	if s.used <= reserve {
		rise = min(rise, s.rest()-c.worst.rest())
	}
	if rise > s.noise() {
		c.unpaid = 0
	}
	switch {
	case c.unpaid < maxUnpaid:
		c.cut = &cut{before: s}
		c.cut.probe = c.lower(s, s.used, s.need-s.share(c.target)+min(s.trend, 2*s.noise()), members)
	case rise < s.noise()/2 && s.used <= members.under(c.ceiling):
		// Cuts do not help. Room goes back in steps that are too small to hurt should they have helped after all.
		room := min(max(c.restore, reserve)-s.used, s.used/4+lowestCeiling, s.noise())
		c.ceiling = max(c.ceiling, members.raisedBy(c.ceiling, room))
	}
}

// lower takes excess from members that hold held, and reports whether that is a probe.
func (c *controller) lower(s state, held, excess int64, members usages) (probe bool) {
	reserve := c.reserve(s)
	c.calm = 0
	// With hidden memory, a byte that is evicted frees many. So the members are taken to be at least a third
	// of the need, or two thirds once hidden memory has been found.
	part := 1.0 / 3
	if c.hidden {
		part = 2.0 / 3
	}
	keep := held - min(excess, int64(float64(held)*min(float64(excess)/float64(s.need)/part, 0.75)))
	floors := members.under(0)
	probe = held-floors <= reserve+reserve/8
	switch {
	case !probe:
		keep = max(keep, floors+reserve)
	case !c.probed:
		keep = held - (held-floors)/4
	case s.turnover > c.worst.turnover:
		keep = floors + (held-floors)/4 // the need goes on rising while entries are replaced, so the new ones may be the cause
	default:
		keep = held
	}
	ceiling := members.ceilingFor(keep)
	if held == floors { // there is nothing to take, and a cache that has yet to fill is not the cause
		ceiling = max(reserve, lowestCeiling)
	}
	c.ceiling, c.worst, c.probed = min(c.ceiling, ceiling), s, c.probed || probe
	return probe
}

// giveBack lets the members grow by gap bytes of real memory.
func (c *controller) giveBack(s state, gap int64, members usages) {
	if c.calm < waryReadings && c.worst.need != 0 && gap < s.limit/3 {
		gap /= 4
	}
	if c.hidden {
		// Even if all of the need were theirs, growing in this proportion would not pass the target.
		gap = int64(float64(gap) * float64(max(s.used, lowestCeiling)) / float64(max(s.need, 1)))
	}
	if c.follows {
		c.ceiling = max(members.raisedBy(Unlimited-1, gap), c.reserve(s), lowestCeiling)
		return
	}
	c.ceiling = max(c.ceiling, members.raisedBy(c.ceiling, gap))
	if members.raisedBy(c.ceiling, 0) == Unlimited {
		c.ceiling, c.hidden = Unlimited, false
	}
}
