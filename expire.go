package ember

// Expiry. An entry is gone once its deadline has come, or one of its tags was deleted.
//
// Lazy expiry: whoever finds an entry expired confirms it under the shard's lock, and makes that
// final. From then on every caller agrees, however old its own reading of the clock, so a late use
// or a late Expire cannot bring back a key that someone saw go.
//
// Active expiry reclaims expired keys that nobody reads. It is Redis's cycle, with a shard for a
// database. A round takes the next 20 keys that have a deadline from a shard's cursor and removes the
// expired ones; the shard gets another round while more than 10% were. Sampling overlooks keys that
// are rare, so once a second the cycle also visits the groups of buckets that the tables' index says are due.
//
// The slow cycle runs on each tick. Between ticks, short fast cycles run while there is a backlog.
// Both draw on one allowance, 25% of the tick's period. Effort raises all these figures.
// Only the ticker runs cycles, so their state has no lock.

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

const (
	// An idle timeout of at least minSteppedIdle slides in steps of 1/2048 of itself, so that readers of
	// a hot key seldom write to it. With the clock's estimate, it ends at most a thousandth early.
	minSteppedIdle = time.Second
	idleStepShift  = 11

	shardsPerCycle = 16 // unless the last cycle ran out of time
	roundsPerCheck = 16 // between looks at the time
	indexLap       = time.Second
)

func (c *core) gone(e *entry.Entry, now int64) bool {
	return now >= e.Deadline(c.clock) || c.tagsOf(e).AnyDeleted()
}

// causeOr returns why e is gone, or otherwise if it is live or nil. The shard's lock is held.
func (c *core) causeOr(e *entry.Entry, otherwise Cause, now int64) Cause {
	switch {
	case e == nil || !e.Has(entry.HasDeadline): // an entry with tags has that word too
	case e.Expire(now, c.clock):
		return Expired
	case c.tags.Deleting() && c.tagsOf(e).AnyDeleted(): // a deletion does not end while its entries are in the dict
		return Deleted
	}
	return otherwise
}

// nowIfExpiring returns the time, or clock.Past if no entry has ever had a deadline.
func (c *core) nowIfExpiring() int64 {
	if c.expiring.Load() {
		return c.clock.Now()
	}
	return clock.Past
}

// nowIfNoBound is nowIfExpiring for a caller that goes on to use timeUnderLock.
func (c *core) nowIfNoBound() int64 {
	if c.clock.Estimates() {
		return clock.Past
	}
	return c.nowIfExpiring()
}

// timeUnderLock returns a time by which to judge e, which may be nil. It spares most calls the real clock, and
// reads none of the caller's: now must come from nowIfNoBound, before the lock was taken.
func (c *core) timeUnderLock(e *entry.Entry, now int64) int64 {
	if e == nil || !c.clock.Estimates() {
		return now
	}
	return c.timeFor(e.Deadline(c.clock))
}

// timeFor returns a time by which to judge whether moment has come: the present, or a cheaper one if that gives the same answer.
func (c *core) timeFor(moment int64) int64 {
	if moment == clock.Never {
		return clock.Past
	}
	bound := c.clock.Bound()
	if bound >= moment && c.clock.Estimates() {
		return c.clock.Now()
	}
	return bound
}

// live returns e if it is nil or not gone. Otherwise it removes e, and returns its key's live entry, if there is one by now.
func (c *core) live(e *entry.Entry) *entry.Entry {
	for e != nil && e.Has(entry.HasDeadline) {
		now := c.timeFor(e.Deadline(c.clock))
		if !c.gone(e, now) {
			break
		}
		o := c.begin()
		if e.Timed() {
			c.readClock(&o)
		}
		gone := c.reap(e, &o)
		c.finish(&o)
		if gone {
			return nil
		}
		e, _ = c.findKeyOf(e) // it was replaced, or used just in time
	}
	return e
}

// liveValue is live that also returns nil for a cached absence.
func (c *core) liveValue(e *entry.Entry) *entry.Entry {
	if e = c.live(e); !e.Present() {
		return nil
	}
	return e
}

// findValueOf returns the entry that e's key has now, if that holds a live value.
func (c *core) findValueOf(e *entry.Entry) *entry.Entry {
	current, _ := c.findKeyOf(e)
	return c.liveValue(current)
}

// reap reports whether e is still in the dict and gone, and if so removes it, unless it is to stay under passive expiry.
func (c *core) reap(e *entry.Entry, o *operation) (gone bool) {
	if o.cfg.passiveExpiry && e.SteadyDeadline() == clock.Past {
		return true
	}
	c.unlinkIf(e.Hash(), c.is(e), o, func(_ *shard, e *entry.Entry) (Cause, bool) {
		cause := c.causeOr(e, unreported, o.now)
		gone = cause != unreported
		return cause, cause == Deleted || cause == Expired && !o.cfg.passiveExpiry
	})
	return gone
}

// useIfLive is live for a use, which restarts the idle timeout.
func (c *core) useIfLive(e *entry.Entry) *entry.Entry {
	for {
		e = c.live(e)
		if e == nil || e.Lifetime().Idle == 0 {
			return e
		}
		now, inTime := c.clock.Now(), true
		c.withStored(e, func(e *entry.Entry) { inTime = e.Slide(now, e.Lifetime().SteadyDeadline(now), 0) })
		if inTime {
			return e
		}
		e, _ = c.findKeyOf(e)
	}
}

// useIfSurelyLive is the usual case of useIfLive, for an entry with HasDeadline. It reports false if e holds no value, or if deciding needs more than the clock's bound.
func (c *core) useIfSurelyLive(e *entry.Entry, bound int64, deletingTags bool) bool {
	life, now, step := e.Lifetime(), bound, int64(0)
	switch {
	case bound >= e.DeadlineWord() || !e.Present() || deletingTags && c.tagsOf(e).AnyDeleted() || life.Wall && bound >= e.Deadline(c.clock):
		return false
	case life.Idle == 0:
		return true
	case !c.clock.Estimates():
	case life.Idle < minSteppedIdle:
		return false
	default:
		now, step = bound-clock.Margin, int64(life.Idle>>idleStepShift)
	}
	return e.Slide(now, life.SteadyDeadline(now), step)
}

// expiryTuning is what an effort stands for.
type expiryTuning struct {
	keysPerRound    int
	fastBudget      time.Duration
	cpuPercent      time.Duration
	acceptableStale int // percent
}

func tuningFor(effort int) expiryTuning {
	extra := effort - 1
	return expiryTuning{
		keysPerRound:    20 + 5*extra,
		fastBudget:      time.Duration(1000+250*extra) * time.Microsecond,
		cpuPercent:      time.Duration(25 + 2*extra),
		acceptableStale: 10 - extra,
	}
}

type expiryCycle struct {
	nextShard int
	cursors   [maxShards]int
	timedOut  bool
	allowance time.Duration // left until the next tick

	// The lap of the tables' index.
	indexShard, indexGroup int
	shardsOwed             float64
	skew                   time.Duration // the least that the clock has had since the index was last read whole
	shardsToReadWhole      int           // the wall clock has jumped ahead, so their index cannot be trusted

	// For Stats.
	staleShare atomic.Uint64 // the bits of a float64
	averageTTL atomic.Int64
	expired    atomic.Uint64
	timeouts   atomic.Uint64
	timeSpent  atomic.Int64
}

func (x *expiryCycle) stalePercent() float64 { return 100 * math.Float64frombits(x.staleShare.Load()) }

// wantsFastCycle reports whether there is a backlog, and allowance to spend on it.
func (x *expiryCycle) wantsFastCycle(t expiryTuning) bool {
	return x.allowance >= t.fastBudget && (x.timedOut || x.stalePercent() >= float64(t.acceptableStale))
}

// A survey is what the rounds of one cycle saw.
type survey struct {
	seen, expired int
	rounds        int
	liveRounds    int // that saw a live key
	ttlSum        float64
}

// runSlowCycle is the cycle of one tick. It reports whether any key still has a deadline.
func (c *core) runSlowCycle(t expiryTuning, period time.Duration) bool {
	x, shards := &c.cycle, float64(len(c.dict.shards))
	x.allowance = period * t.cpuPercent / 100
	x.shardsOwed = min(x.shardsOwed+shards*float64(period)/float64(indexLap), shards)
	return c.runExpiryCycle(t, x.allowance)
}

// runExpiryCycle works for about limit, and reports whether any key still has a deadline.
func (c *core) runExpiryCycle(t expiryTuning, limit time.Duration) bool {
	x, start := &c.cycle, time.Now()
	shardsLeft := shardsPerCycle
	if x.timedOut {
		shardsLeft = len(c.dict.shards)
	}
	var total survey
	x.timedOut = false
	for visited := 0; visited < len(c.dict.shards) && shardsLeft > 0 && !x.timedOut; visited++ {
		s := &c.dict.shards[x.nextShard]
		x.nextShard = (x.nextShard + 1) % len(c.dict.shards)
		s.mu.Lock()
		again := s.timed > 0
		s.mu.Unlock()
		roundsBefore := total.rounds
		for again && !x.timedOut {
			again = c.expiryRound(s, t, &total)
			x.timedOut = total.rounds%roundsPerCheck == 0 && time.Since(start) > limit
		}
		if total.rounds == roundsBefore+1 {
			shardsLeft-- // a shard with a backlog does not count, since the next one is likely to have one too
		}
	}
	if total.rounds > 0 {
		for now := c.clock.Now(); x.shardsOwed >= 1 && !x.timedOut; x.timedOut = time.Since(start) > limit {
			c.expireNextDueGroup(now)
		}
	}
	x.record(total, time.Since(start))
	return total.rounds > 0
}

// expiryRound reports whether s deserves another round.
func (c *core) expiryRound(s *shard, t expiryTuning, total *survey) bool {
	o := c.begin()
	now, cursor := c.readClock(&o), &c.cycle.cursors[s.index]
	var buffer [80]*entry.Entry
	c.lockIfOffHeap(s)
	first := c.dict.tableOf(s)
	drawn, ended := first.Sweep(cursor, table.Timed, t.keysPerRound, buffer[:0])
	if ended && len(drawn) == 0 {
		drawn, _ = first.Sweep(cursor, table.Timed, t.keysPerRound, drawn)
	}
	due := drawn[:0]
	for _, e := range drawn {
		if deadline := e.Deadline(c.clock); now >= deadline {
			due = append(due, c.export(e))
		} else {
			total.ttlSum += float64(clock.Until(deadline, now))
		}
	}
	c.unlockIfOffHeap(s)
	c.reapAll(due, &o)
	total.rounds++
	total.seen += len(drawn)
	total.expired += len(due)
	if len(due) < len(drawn) {
		total.liveRounds++
	}
	c.finish(&o)
	return 100*len(due)/max(len(drawn), 1) > t.acceptableStale
}

// reapAll removes entries that were due, and returns the earliest deadline of those that turn out not to be gone.
func (c *core) reapAll(entries []*entry.Entry, o *operation) (earliest int64) {
	earliest = clock.Never
	for _, e := range entries {
		if !c.reap(e, o) {
			earliest = min(earliest, e.Deadline(c.clock))
		}
	}
	c.cycle.expired.Add(uint64(o.credit.Entries))
	return earliest
}

// expireNextDueGroup reclaims the next group of buckets that the index says is due, or moves on to the next shard.
func (c *core) expireNextDueGroup(now int64) {
	x, o := &c.cycle, c.begin()
	o.now = now
	s, dueBy := &c.dict.shards[x.indexShard], now
	skew := c.clock.Skew()
	x.skew = min(x.skew, skew)
	if skew-x.skew > indexLap/4 {
		x.skew, x.shardsToReadWhole = skew, len(c.dict.shards)+1
	}
	if x.shardsToReadWhole > 0 {
		dueBy = clock.Never - 1
	}
	passed := 0
	for t := c.dict.tableOf(s); t != nil; t = t.Next() {
		if group := t.NextDue(max(x.indexGroup-passed, 0), dueBy); group < t.Groups() {
			x.indexGroup = passed + group + 1
			c.expireGroup(s, t, group, &o)
			c.finish(&o)
			return
		}
		passed += t.Groups()
	}
	x.indexShard, x.indexGroup = (x.indexShard+1)%len(c.dict.shards), 0
	x.shardsOwed--
	x.shardsToReadWhole = max(x.shardsToReadWhole-1, 0)
}

// expireGroup removes the expired keys of one group of t's buckets, and brings the group's place in the index up to date.
func (c *core) expireGroup(s *shard, t *table.Table, group int, o *operation) {
	var buffer [table.GroupSize * growLoad]*entry.Entry
	due, earliest := buffer[:0], clock.Never
	s.mu.Lock()
	if t.BelongsTo(c.dict.tableOf(s)) {
		for _, e := range t.TakeGroup(buffer[:0], group) {
			if deadline := e.Deadline(c.clock); o.now >= deadline {
				due = append(due, c.export(e))
			} else {
				earliest = min(earliest, deadline)
			}
		}
	}
	s.mu.Unlock()
	earliest = min(earliest, c.reapAll(due, o))
	s.mu.Lock()
	t.NoteDeadline(group, earliest)
	s.mu.Unlock()
}

func (x *expiryCycle) record(total survey, elapsed time.Duration) {
	x.allowance -= elapsed
	x.timeSpent.Add(int64(elapsed))
	if x.timedOut {
		x.timeouts.Add(1)
	}
	stale := 0.95*x.stalePercent()/100 + 0.05*float64(total.expired)/float64(max(total.seen, 1))
	if total.rounds == 0 {
		stale = 0 // the timer now stops, and the estimate would never decay
		x.averageTTL.Store(0)
	} else if total.liveRounds > 0 {
		average := total.ttlSum / float64(total.seen-total.expired)
		if old := float64(x.averageTTL.Load()); old != 0 {
			average += (old - average) * math.Pow(0.98, float64(total.liveRounds))
		}
		x.averageTTL.Store(int64(min(average, 1<<62)))
	}
	x.staleShare.Store(math.Float64bits(stale))
}
