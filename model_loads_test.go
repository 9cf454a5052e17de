package ember_test

// The model's loads. A loading call runs on a goroutine of its own, and its loader waits until a
// later step answers it. So any steps can fall between a load's start and its end.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

const modelMaxLoads = 4

var errModelSource = errors.New("the source failed")

// A modelLoad is one call of a loader.
type modelLoad struct {
	method  string
	keys    []int
	answer  chan modelAnswer
	flights []*modelFlight
}

type modelAnswer struct {
	values map[int]modelValue // a key that is left out is not found
	extra  ember.Result[modelValue]
	err    error
}

// A modelFlight is one key's part in a load. It may store its result only while it is in model.flights.
type modelFlight struct {
	key         int
	given       modelOptions
	started     time.Duration
	inherited   []string
	deletedTags []string
	joinedLate  bool // after a DeleteTag

	completed bool
	value     modelValue
	err       error
}

func (f *modelFlight) invalidates(tags []string) bool {
	return slices.ContainsFunc(slices.Concat(tags, f.inherited), func(tag string) bool { return slices.Contains(f.deletedTags, tag) })
}

// A modelCall is a loading call, which must return as soon as all its flights have completed.
type modelCall struct {
	method  string
	flights []*modelFlight // a hit is a flight that has completed already

	returned atomic.Bool
	values   map[int]modelValue
	lease    ember.Lease[modelValue]
	err      error
}

// ask hands a load to the model, and waits for its answer.
func (m *model) ask(method string, keys ...int) modelAnswer {
	l := &modelLoad{method: method, keys: keys, answer: make(chan modelAnswer)}
	m.mu.Lock()
	m.requests = append(m.requests, l)
	m.mu.Unlock()
	return <-l.answer
}

func (m *model) run(ctx context.Context, call *modelCall, keys []int, opts []ember.SetOption) {
	defer call.returned.Store(true)
	withResult := func(_ context.Context, key int) (ember.Result[modelValue], error) {
		answer := m.ask(call.method, key)
		if answer.extra.Value = answer.values[key]; answer.extra.Value == 0 && answer.err == nil {
			answer.err = ember.ErrNotFound
		}
		return answer.extra, answer.err
	}
	plain := func(ctx context.Context, key int) (modelValue, error) {
		result, err := withResult(ctx, key)
		return result.Value, err
	}
	var value modelValue
	switch call.method {
	case "GetOrLoad":
		value, call.err = m.cache.GetOrLoad(ctx, keys[0], plain, opts...)
	case "GetOrLoadResult":
		value, call.err = m.cache.GetOrLoadResult(ctx, keys[0], withResult, opts...)
	case "Refresh":
		value, call.err = m.cache.Refresh(ctx, keys[0], plain, opts...)
	case "AcquireOrLoad":
		call.lease, call.err = m.cache.AcquireOrLoad(ctx, keys[0], plain, opts...)
		value = call.lease.Value()
	default:
		call.values, call.err = m.cache.GetOrLoadMany(ctx, keys, func(_ context.Context, keys []int) (map[int]modelValue, error) {
			answer := m.ask(call.method, keys...)
			return answer.values, answer.err
		}, opts...)
	}
	if value != 0 {
		call.values = map[int]modelValue{keys[0]: value}
	}
}

func (m *model) startCall() {
	if len(m.loads) >= modelMaxLoads {
		m.finishLoad()
		return
	}
	call := &modelCall{method: modelChoice(m, "GetOrLoad", "GetOrLoadResult", "Refresh", "AcquireOrLoad", "GetOrLoadMany")}
	keys, t := []int{m.key()}, m.writeOptions()
	if call.method == "GetOrLoadMany" {
		keys = append(keys, m.key(), m.key())
	}
	m.note("%s %v %+v", call.method, keys, t)
	// A context that can be cancelled moves the loader to another goroutine.
	go m.run(modelChoice(m, context.Background(), m.t.Context()), call, keys, t.options())
	synctest.Wait()
	requests := m.requests
	m.loads, m.calls, m.requests = append(m.loads, requests...), append(m.calls, call), nil

	asked := map[int]*modelLoad{}
	for _, l := range requests {
		for _, key := range l.keys {
			m.expect(asked[key] == nil, "key %d is loaded twice", key)
			asked[key] = l
		}
	}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		call.flights = append(call.flights, m.join(call, key, t, asked[key]))
	}
}

// join returns the flight that answers call for key. l is the load that the cache started for key, if any.
func (m *model) join(call *modelCall, key int, t modelOptions, l *modelLoad) *modelFlight {
	e, f := m.unexpired(key), m.flights[key]
	joinable := f != nil && !f.invalidates(f.given.tags)
	hit := e != nil && call.method != "Refresh"
	stale := hit && m.now() >= e.staleAt
	if due := !joinable && (!hit || stale); l == nil {
		m.expect(!due || stale && e.refreshTried, "key %d is not being loaded", key)
	} else {
		m.expect(due, "key %d is being loaded without need", key)
		f = &modelFlight{key: key, given: t, started: m.now()}
		if e != nil {
			f.inherited = e.tags
		}
		m.flights[key], l.flights = f, append(l.flights, f)
	}
	if !hit {
		f.joinedLate = f.joinedLate || len(f.deletedTags) > 0
		return f
	}
	m.use(key)
	e.refreshTried = e.refreshTried || stale
	return &modelFlight{key: key, completed: true, value: e.value}
}

func (m *model) finishLoad() {
	if len(m.loads) == 0 {
		return
	}
	i := m.pick(len(m.loads))
	l := m.loads[i]
	m.loads = slices.Delete(m.loads, i, i+1)
	answer := m.answerFor(l)
	m.note("the loader of %v returns %+v", l.keys, answer)
	l.answer <- answer
	m.completed = len(l.keys)
	synctest.Wait()
	refused := m.cache.Stats().RefusedOutOfMemory > m.stats.RefusedOutOfMemory
	m.expect(!refused || mayRefuse(m.config.policy) && m.config.mayBeFull(len(m.entries)+len(l.keys)), "a load was refused without need")
	for _, f := range l.flights {
		f.completed, f.value, f.err = true, answer.values[f.key], answer.err
		m.complete(f, answer.extra, refused, len(l.keys) > 1)
	}
}

func (m *model) answerFor(l *modelLoad) (answer modelAnswer) {
	if m.pick(8) == 7 {
		return modelAnswer{err: errModelSource}
	}
	answer.values = map[int]modelValue{}
	for _, key := range l.keys {
		if m.pick(4) != 3 {
			answer.values[key] = m.newValue()
		}
	}
	if l.method != "GetOrLoadResult" {
		return answer
	}
	switch m.pick(4) {
	case 0:
		answer.extra.TTL = m.duration()
	case 1:
		answer.extra.NoStore = true
	case 2:
		if !l.flights[0].joinedLate { // or that caller might rightly start another load
			answer.extra.Tags = []string{m.tag()}
		}
	}
	return answer
}

// complete stores f's result if it may. The other keys of a batch may have evicted what f replaces.
func (m *model) complete(f *modelFlight, extra ember.Result[modelValue], refused, batch bool) {
	if m.flights[f.key] != f {
		m.owe(f.key, f.value, ember.Rejected)
		return
	}
	if delete(m.flights, f.key); f.err != nil {
		return
	}
	t := f.given
	if t.expiry == "ExpireAt" {
		t.after -= m.now() - f.started
	}
	if extra.TTL > 0 {
		t.expiry, t.after = "TTL", extra.TTL
	}
	if t.tags == nil && extra.Tags == nil {
		t.tags = f.inherited
	}
	t.tags = slices.Concat(t.tags, extra.Tags)
	if f.value == 0 {
		t = modelOptions{expiry: "TTL", after: m.config.negativeTTL, tags: t.tags}
	}
	e := m.build(f.key, f.value, t, false)
	stored := !extra.NoStore && !f.invalidates(t.tags) && !m.deletes(e) &&
		(f.value != 0 || m.config.negativeTTL > 0) && (t.size != modelTooLarge || m.config.bytes == 0)

	var causes []ember.Cause
	if stored && f.value != 0 {
		causes = append(causes, ember.Replaced)
	}
	// The adaptive policies may decline a large value, unless it replaces a live one.
	old := m.entries[f.key]
	mayDecline := m.config.bytes > 0 && (m.config.policy == ember.Adaptive || m.config.policy == ember.AdaptiveCost) &&
		(batch || old == nil || old.value == 0 || old.deadline <= m.now())
	if !stored || f.value == 0 || refused {
		causes = append(causes, ember.Deleted)
	}
	if batch && m.config.mayBeFull(len(m.entries)+modelMaxLoads) {
		causes = append(causes, ember.Evicted)
	}
	m.drop(f.key, causes...)
	if stored && (batch || !refused) {
		m.entries[f.key], e.maybeRefused = e, refused || mayDecline
	} else {
		m.owe(f.key, f.value, ember.Rejected)
	}
}

// collectCalls checks the calls that should have returned, and that no other has.
func (m *model) collectCalls() {
	m.expect(len(m.requests) == 0, "a load started that no call asked for")
	m.calls = slices.DeleteFunc(m.calls, func(call *modelCall) bool {
		waiting := slices.ContainsFunc(call.flights, func(f *modelFlight) bool { return !f.completed })
		m.expect(call.returned.Load() != waiting, "%s of key %d: returned is %t", call.method, call.flights[0].key, waiting)
		if !waiting {
			m.checkCall(call)
		}
		return !waiting
	})
}

func (m *model) checkCall(call *modelCall) {
	want := map[int]modelValue{}
	var wantErr error
	for _, f := range call.flights {
		switch {
		case f.err != nil:
			wantErr = f.err
		case f.value != 0:
			want[f.key] = f.value
		case call.method != "GetOrLoadMany":
			wantErr = ember.ErrNotFound
		}
	}
	require.ErrorIs(m.t, call.err, wantErr)
	m.expect(maps.Equal(want, call.values), "%s returned %v, not %v", call.method, call.values, want)
	if call.lease.Value() != 0 {
		m.leases = append(m.leases, call.lease)
	}
}
