package stress

// The specification says what one key of a cache may do when its calls happen one at a time.
// A history is linearizable if some order of its calls, each between its start and its end, obeys it.
//
// It is strict about misses. A value may vanish only if the listener later said that it was evicted,
// or said that it expired and the clock agrees. Once any call has seen it gone, it stays gone.
//
// A call reads the clock at an unknown moment, so times and deadlines are spans.

import (
	"fmt"
	"math"

	"github.com/anishathalye/porcupine"

	"github.com/ember/ember"
)

const never = math.MaxInt64

// A span holds a time of the cache's clock that is known only that well.
type span struct{ earliest, latest int64 }

var endless = span{never, never}

func (s span) plus(d int64) span { return span{s.earliest + d, s.latest + d} }

// Each value is written once. 0 stands for none.
type value = int64

type action string

const (
	get       action = "Get"
	peek      action = "Peek"
	mayUse    action = "may use" // a second event, for calls whose use of the entry is not atomic with their read
	inspect   action = "Inspect"
	set       action = "Set"
	add       action = "Add"
	replace   action = "Replace"
	compute   action = "Compute" // or Incr, when it writes
	refuse    action = "refused" // a Set or Replace of a value that is too large
	remove    action = "Delete"  // or Unlink
	take      action = "Take"    // or Compute, when it removes
	expire    action = "ExpireIf"
	persist   action = "Persist"
	deleteTag action = "DeleteTag"
	clearAll  action = "Clear"
	// A call that runs its loader makes two events: one up to the loader's start, and one from its end.
	startLoad action = "start load"
	endLoad   action = "end load"
	share     action = "share load" // a loading call that ran no loader
)

// terms are the options of a write.
type terms struct {
	ttl, idle       int64
	keepTTL, tagged bool
}

type loadOutcome uint8

const (
	loadFound loadOutcome = iota
	loadNotFound
	loadFailed
)

// An event is one call, with its arguments and results.
type event struct {
	action action
	key    int
	start  int64 // in the order of all events
	clock  span

	value     value // to write, or the name of a load
	terms     terms
	condition ember.Condition
	forced    bool // the load is a Refresh
	outcome   loadOutcome

	seen value
	ok   bool
}

type entry struct {
	value           value
	absence         bool // a cached ErrNotFound
	limit, deadline span
	idle            int64
	tagged          bool
}

type state struct {
	entry
	flight value // the load that may store its result
}

// A report is what the listener heard of a value.
type report struct {
	cause ember.Cause
	at    int64 // in the order of all events
}

type spec struct {
	evicts      bool
	negativeTTL int64
	reports     map[value]report // nil without a listener
}

func (sp *spec) model() porcupine.Model {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{state{}} },
		Step: func(before, input, _ any) (after []any) {
			s, e := before.(state), input.(*event)
			if sp.mayRemain(s.entry, e) {
				after = sp.step(s, e, after)
			}
			if sp.mayVanish(s.entry, e) {
				after = sp.step(state{flight: s.flight}, e, after)
			}
			return after
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", *input.(*event)) },
		DescribeState:     func(s any) string { return fmt.Sprintf("%+v", s) },
	}
	return model.ToModel()
}

func (sp *spec) mayRemain(held entry, e *event) bool {
	heard, reported := sp.reports[held.value]
	// Until some call has looked at an expired entry, one that read the clock in time may still update it.
	looks := e.action != mayUse && e.action != deleteTag && e.action != endLoad
	return held == entry{} || (!looks || e.clock.earliest < held.deadline.latest) && (!reported || e.start < heard.at)
}

func (sp *spec) mayVanish(held entry, e *event) bool {
	due := e.clock.latest >= held.deadline.earliest
	switch {
	case held == entry{}:
		return false
	case held.absence || sp.reports == nil:
		return due || sp.evicts
	}
	cause := sp.reports[held.value].cause
	return cause == ember.Evicted && sp.evicts || cause == ember.Expired && due
}

// step appends the states in which e can leave s, whose entry is live or empty.
func (sp *spec) step(s state, e *event, after []any) []any {
	present := s.value != 0
	legal := true
	switch e.action {
	case get, peek:
		legal = e.seen == s.value && e.ok == present
		if e.action == get {
			s.use(e.clock)
		}
	case mayUse:
		if e.clock.earliest < s.deadline.latest {
			s.use(span{math.MinInt64, e.clock.latest})
		}
	case inspect:
		legal = e.ok == present && (!present || e.terms.tagged == s.tagged && (e.terms.ttl == 0) == (s.deadline == endless))
	case set:
		s = s.written(e, false)
	case add, replace:
		if legal = e.ok == (present == (e.action == replace)); e.ok {
			s = s.written(e, true)
		}
	case compute:
		legal, s = e.seen == s.value, s.written(e, true)
	case remove:
		legal, s = e.ok == present, state{}
	case take:
		legal, s = e.seen == s.value && e.ok == present, state{}
	case expire:
		return s.expired(e, after)
	case persist:
		if legal = e.ok == (present && s.deadline != endless); e.ok {
			s.limit, s.deadline, s.idle, s.flight = endless, endless, 0, 0
		}
	case deleteTag:
		if s.tagged {
			s.entry = entry{}
		}
	case clearAll, refuse:
		s = state{}
	case startLoad:
		legal, s.flight = s.flight == 0 && (e.forced || s.entry == entry{}), e.value
	case endLoad:
		legal, s = sp.landed(s, e)
	case share:
		hit := !e.forced && s.entry != entry{} && e.seen == s.value
		legal = hit || s.flight != 0 && e.seen == s.flight && (e.forced || s.entry == entry{})
	}
	if !legal {
		return after
	}
	return append(after, s)
}

// use restarts the idle timeout.
func (held *entry) use(clock span) {
	if held.idle > 0 {
		held.deadline.earliest = max(held.deadline.earliest, min(held.limit.earliest, clock.earliest+held.idle))
		held.deadline.latest = max(held.deadline.latest, min(held.limit.latest, clock.latest+held.idle))
	}
}

func (held *entry) restart(clock span) {
	if held.deadline = held.limit; held.idle > 0 {
		held.deadline = span{}
		held.use(clock)
	}
}

// written returns s after e's write, which ends any flight. An update keeps what its terms do not mention.
func (s state) written(e *event, update bool) state {
	next := entry{value: e.value, limit: endless, tagged: e.terms.tagged || update && s.tagged}
	if s.value != 0 && (update || e.terms.keepTTL) {
		next.limit, next.idle = s.limit, s.idle
	}
	if e.terms.ttl > 0 {
		next.limit = e.clock.plus(e.terms.ttl)
	}
	if e.terms.idle > 0 {
		next.idle = e.terms.idle
	}
	next.restart(e.clock)
	return state{entry: next}
}

func (s state) expired(e *event, after []any) []any {
	limit, timed := e.clock.plus(e.terms.ttl), s.limit != endless
	mayHold, mayFail := true, false
	switch e.condition {
	case ember.NX:
		mayHold, mayFail = !timed, timed
	case ember.XX:
		mayHold, mayFail = timed, !timed
	case ember.GT:
		mayHold, mayFail = limit.latest > s.limit.earliest, limit.earliest <= s.limit.latest
	case ember.LT:
		mayHold, mayFail = limit.earliest < s.limit.latest, limit.latest >= s.limit.earliest
	}
	switch present := s.value != 0; {
	case !e.ok && (!present || mayFail):
		return append(after, s)
	case !e.ok || !present || !mayHold:
		return after
	case e.clock.latest >= limit.earliest: // a deadline that passes during the call deletes the key
		after = append(after, state{})
	}
	s.limit, s.flight = limit, 0
	s.restart(e.clock)
	return append(after, s)
}

func (sp *spec) landed(s state, e *event) (legal bool, _ state) {
	stores := s.flight == e.value
	legal = sp.reports == nil || e.outcome != loadFound || stores != (sp.reports[e.value].cause == ember.Rejected)
	switch {
	case !stores:
	case e.outcome == loadFound:
		s = s.written(e, false)
	case e.outcome == loadFailed:
		s.flight = 0
	case sp.negativeTTL > 0:
		limit := e.clock.plus(sp.negativeTTL)
		s = state{entry: entry{absence: true, limit: limit, deadline: limit}}
	default:
		s = state{}
	}
	return legal, s
}
