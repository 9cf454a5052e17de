package ember

// The active expiry cycle reclaims expired keys that nobody reads. It is Redis's, with a shard for
// a database. A round takes the next 20 keys that have a deadline from a shard's cursor and removes
// the expired ones; the shard gets another round while more than 10% were.
//
// The slow cycle runs on each tick. Between ticks, short fast cycles run while there is a backlog.
// Both draw on one allowance, 25% of the tick's period. Effort raises all these figures.
//
// Only the background timer runs cycles, so their state has no lock.

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ember/ember/internal/clock"
)

const (
	shardsPerCycle = 16 // unless the last cycle ran out of time
	roundsPerCheck = 16 // between looks at the time
)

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
	x.record(total, time.Since(start))
	return total.rounds > 0
}

// expiryRound reports whether s deserves another round.
func (c *core) expiryRound(s *shard, t expiryTuning, total *survey) bool {
	o := c.begin()
	now, cursor := c.readClock(&o), &c.cycle.cursors[s.index]
	var buffer [80]*entry
	drawn, ended := c.dict.sweep(int(s.index), cursor, timedKeys, t.keysPerRound, buffer[:0])
	if ended && len(drawn) == 0 {
		drawn, _ = c.dict.sweep(int(s.index), cursor, timedKeys, t.keysPerRound, drawn)
	}
	due := drawn[:0]
	for _, e := range drawn {
		if deadline := e.deadline(); now >= deadline {
			due = append(due, e)
		} else {
			total.ttlSum += float64(clock.Until(deadline, now))
		}
	}
	for _, e := range due {
		c.reap(e, &o)
	}
	c.cycle.expired.Add(uint64(o.credit.entries))
	total.rounds++
	total.seen += len(drawn)
	total.expired += len(due)
	if len(due) < len(drawn) {
		total.liveRounds++
	}
	c.finish(&o)
	return 100*len(due)/max(len(drawn), 1) > t.acceptableStale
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
