package ember_test

// The model's steps, other than loads. Each calls the cache, checks the result, and updates the map.

import (
	"errors"
	"maps"
	"math"
	"slices"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func (m *model) step() {
	steps := [...]struct {
		weight int // of 256
		run    func()
	}{
		{24, m.get}, {10, m.peek}, {16, m.inspect}, {10, m.acquire}, {12, m.release},
		{30, m.set}, {10, m.add}, {12, m.replace}, {12, m.compute}, {6, m.incr}, {3, m.fill},
		{14, m.remove}, {4, m.deleteTag}, {1, m.deleteMany},
		{12, m.expire}, {4, m.persist}, {16, m.sleep},
		{24, m.startCall}, {22, m.finishLoad},
		{7, m.scanPage}, {2, m.all}, {5, m.configure},
	}
	choice := m.pick(256)
	for _, step := range steps {
		if choice -= step.weight; choice < 0 {
			step.run()
			break
		}
	}
	m.settle()
}

// interrupt runs a step from inside a callback.
func (m *model) interrupt(step func()) {
	if !m.nested {
		m.nested = true
		m.settle()
		step()
		m.settle()
		m.nested = false
	}
}

const modelKeys = 512

// key mostly picks one of a few, so that steps meet.
func (m *model) key() int {
	choice := m.pick(256)
	if choice < 224 {
		return choice % 8
	}
	return m.pick(modelKeys)
}

func (m *model) tag() string { return modelChoice(m, "a", "b", "c") }

func (m *model) duration() time.Duration {
	return modelChoice[time.Duration](m, 10, 20, 50, 200, 1000, 3_600_000) * time.Millisecond
}

func (m *model) get() {
	key := m.key()
	m.note("Get %d", key)
	value, ok := m.cache.Get(key)
	m.expectValue(key, value, ok)
	m.use(key)
}

func (m *model) peek() {
	key := m.key()
	m.note("Peek %d", key)
	value, ok := m.cache.Peek(key)
	m.expectValue(key, value, ok)
}

func (m *model) inspect() {
	key := m.key()
	m.note("Inspect %d", key)
	info, ok := m.cache.Inspect(key)
	e := m.live(key)
	require.Equal(m.t, e != nil, ok)
	if !ok {
		return
	}
	require.ElementsMatch(m.t, e.tags, info.Tags)
	if e.deadline == modelNever {
		m.expect(info.Deadline.IsZero() && info.TTL == 0, "a key with no deadline has %+v", info)
	} else {
		m.expect(info.Deadline.Sub(m.start) == e.deadline && info.TTL == e.deadline-m.now(), "a key that expires at %v has %+v", e.deadline, info)
	}
}

func (m *model) acquire() {
	key := m.key()
	m.note("Acquire %d", key)
	lease, ok := m.cache.Acquire(key)
	m.expectValue(key, lease.Value(), ok)
	if m.use(key); ok {
		m.leases = append(m.leases, lease)
	}
}

func (m *model) release() {
	if len(m.leases) == 0 {
		return
	}
	i := m.pick(len(m.leases))
	m.released = m.leases[i].Value()
	m.note("Release of value %d", m.released)
	m.leases[i].Release()
	m.leases[i].Release()
	m.leases = slices.Delete(m.leases, i, i+1)
}

// modelOptions are the options of a write.
type modelOptions struct {
	expiry string // the name of an option, or ""
	after  time.Duration
	idle   time.Duration
	size   int64
	tags   []string // nil if not given
}

const modelTooLarge = 1 << 20

func (m *model) writeOptions() (t modelOptions) {
	switch m.pick(12) {
	case 0, 1, 2:
		t.expiry, t.after = "TTL", m.duration()
	case 3:
		t.expiry, t.after = "ExpireAt", m.duration()-20*time.Millisecond
	case 4:
		t.expiry = "KeepTTL"
	case 5:
		t.expiry = "NoTTL"
	}
	switch m.pick(24) {
	case 0, 1, 2:
		t.idle = m.duration()
	case 3, 4, 5, 6:
		t.tags = []string{m.tag()}
	case 7:
		t.idle, t.tags = m.duration(), []string{m.tag(), m.tag()}
	case 8:
		t.tags = []string{}
	case 9:
		t.size = 1500
	case 10:
		if m.config.bytes > 0 {
			t.size = modelTooLarge
		}
	}
	return t
}

func (t modelOptions) options() (opts []ember.SetOption) {
	switch t.expiry {
	case "TTL":
		opts = append(opts, ember.TTL(t.after))
	case "ExpireAt":
		opts = append(opts, ember.ExpireAt(time.Now().Add(t.after)))
	case "KeepTTL":
		opts = append(opts, ember.KeepTTL())
	case "NoTTL":
		opts = append(opts, ember.NoTTL())
	}
	if t.idle > 0 {
		opts = append(opts, ember.IdleTimeout(t.idle))
	}
	if t.size > 0 {
		opts = append(opts, ember.Size(t.size))
	}
	if t.tags != nil {
		opts = append(opts, ember.Tags(t.tags...))
	}
	return opts
}

// build returns the entry that a write makes. An update keeps what its options do not mention.
func (m *model) build(key int, value modelValue, t modelOptions, update bool) *modelEntry {
	now, old := m.now(), m.live(key)
	e := &modelEntry{value: value, limit: modelNever, idle: m.config.idle, staleAt: modelNever}
	switch {
	case t.expiry == "TTL" || t.expiry == "ExpireAt":
		e.limit = now + t.after
		if update && old != nil {
			e.idle = old.idle
		}
	case t.expiry == "NoTTL":
		e.idle = 0
	case old != nil && (update || t.expiry == "KeepTTL"):
		e.limit, e.idle = old.limit, old.idle
	case m.config.ttl > 0:
		e.limit = now + m.config.ttl
	}
	if t.idle > 0 {
		e.idle = t.idle
	}
	if e.tags = slices.Compact(slices.Sorted(slices.Values(t.tags))); t.tags == nil && update && old != nil {
		e.tags = old.tags
	}
	if m.config.refreshAfter > 0 && value != 0 {
		e.staleAt = now + m.config.refreshAfter
	}
	e.restart(now)
	return e
}

// deletes reports whether writing e deletes the key instead.
func (m *model) deletes(e *modelEntry) bool { return e.deadline <= m.now() && !m.config.passive }

// write follows a call of that method, which the key's state allowed, and which returned err.
func (m *model) write(method string, key int, value modelValue, t modelOptions, err error) {
	e := m.build(key, value, t, method != "Set" && method != "Add")
	switch {
	case m.deletes(e):
		require.NoError(m.t, err)
		m.drop(key, ember.Deleted)
		m.owe(key, value, ember.Expired)
	case t.size == modelTooLarge && m.config.bytes > 0:
		require.ErrorIs(m.t, err, ember.ErrTooLarge)
		m.refuseForGood(key, method == "Set" || method == "Replace")
		return
	case errors.Is(err, ember.ErrOutOfMemory):
		m.checkRefusal(key)
		return
	default:
		require.NoError(m.t, err)
		m.drop(key, ember.Replaced)
		m.entries[key] = e
	}
	delete(m.flights, key)
}

// refuseForGood follows a write of a value that could never be stored.
func (m *model) refuseForGood(key int, evictsOld bool) {
	var evicted uint64
	old, policy := m.live(key), m.config.policy
	kept := old != nil && (policy == ember.NoEviction || isVolatile(policy) && old.deadline == modelNever)
	if evictsOld && !kept {
		if m.unexpired(key) != nil {
			evicted = 1
		}
		delete(m.flights, key)
		m.drop(key, ember.Evicted)
	}
	m.stats.Evicted += evicted
	m.expect(m.cache.Stats().Evicted == m.stats.Evicted, "a value that is too large evicted other keys")
}

func mayRefuse(p ember.Policy) bool { return isVolatile(p) || p == ember.NoEviction }

func isVolatile(p ember.Policy) bool { return p >= ember.VolatileLRU && p <= ember.VolatileTTL }

func (m *model) checkRefusal(key int) {
	m.note("  refused")
	m.expect(mayRefuse(m.config.policy) && m.config.mayBeFull(len(m.entries)+1), "a write was refused without need")
	m.settle()
	for other, e := range m.entries {
		victim := other != key && e.deadline != modelNever && m.now() < e.deadline
		m.expect(!victim || m.config.policy == ember.NoEviction, "a write was refused, though key %d could be evicted", other)
	}
}

func (m *model) set() { m.setKey(m.key(), m.writeOptions()) }

func (m *model) setKey(key int, t modelOptions) {
	value := m.newValue()
	m.note("Set %d to %d %+v", key, value, t)
	m.write("Set", key, value, t, m.cache.Set(key, value, t.options()...))
}

// fill makes tables grow.
func (m *model) fill() {
	first, t := m.pick(modelKeys), m.writeOptions()
	for i := range m.pick(48) {
		m.setKey((first+i)%modelKeys, t)
		m.settle()
	}
}

func (m *model) add() { m.setIf("Add", m.cache.Add, false) }

func (m *model) replace() { m.setIf("Replace", m.cache.Replace, true) }

func (m *model) setIf(name string, call func(int, modelValue, ...ember.SetOption) (bool, error), present bool) {
	key, value, t := m.key(), m.newValue(), m.writeOptions()
	m.note("%s %d to %d %+v", name, key, value, t)
	stored, err := call(key, value, t.options()...)
	if (m.live(key) != nil) != present {
		m.expect(!stored && err == nil, "%s should have declined, but returned %t, %v", name, stored, err)
		return
	}
	require.Equal(m.t, err == nil, stored)
	m.write(name, key, value, t, err)
}

func (m *model) compute() {
	key, value, t := m.key(), m.newValue(), m.writeOptions()
	op := modelChoice(m, ember.Write, ember.Write, ember.Keep, ember.Remove)
	interrupted := op != ember.Keep && m.pick(3) == 0
	m.note("Compute %d, op %d, value %d %+v", key, op, value, t)
	var seen modelValue
	result, present, err := m.cache.Compute(key, func(old modelValue, found bool) (modelValue, ember.Op) {
		m.expectValue(key, old, found)
		if seen = old; interrupted {
			interrupted = false
			m.interrupt(modelChoice(m, func() { m.setKey(key, m.writeOptions()) }, m.deleteTag, m.remove, m.expire))
		}
		return value, op
	}, t.options()...)
	m.expectValue(key, seen, seen != 0) // the last run saw the value that it acts on
	switch op {
	case ember.Keep:
		if seen != 0 {
			m.use(key)
		}
	case ember.Remove:
		m.deleteKey(key)
	case ember.Write:
		m.write("Compute", key, value, t, err)
		if err != nil {
			return
		}
	}
	require.NoError(m.t, err)
	m.expectValue(key, result, present)
}

func (m *model) incr() {
	key, sum, t := m.key(), m.newValue(), m.writeOptions()
	m.note("Incr %d to %d %+v", key, sum, t)
	opts, delta := t.options(), sum
	if old := m.live(key); old != nil {
		if m.pick(8) == 0 {
			_, err := ember.Incr(m.cache, key, math.MaxInt64, opts...)
			require.ErrorIs(m.t, err, ember.ErrOverflow)
			m.use(key)
			return
		}
		t, delta = modelOptions{}, sum-old.value
	}
	result, err := ember.Incr(m.cache, key, delta, opts...)
	m.expect(err != nil || result == sum, "Incr returned %d", result)
	m.write("Incr", key, sum, t, err)
}

func (m *model) deleteKey(key int) {
	delete(m.flights, key)
	m.drop(key, ember.Deleted)
}

func (m *model) remove() {
	key, name := m.key(), modelChoice(m, "Delete", "Unlink", "Take")
	m.note("%s %d", name, key)
	switch name {
	case "Delete":
		require.Equal(m.t, m.live(key) != nil, m.cache.Delete(key))
	case "Unlink":
		require.Equal(m.t, m.live(key) != nil, m.cache.Unlink(key))
	default:
		value, ok := m.cache.Take(key)
		if m.expectValue(key, value, ok); ok {
			delete(m.entries, key)
		}
	}
	m.deleteKey(key)
}

func (m *model) deleteTag() {
	tag, want := m.tag(), 0
	m.note("DeleteTag %s", tag)
	for key, e := range m.entries {
		if slices.Contains(e.tags, tag) {
			if m.live(key) != nil {
				want++
			}
			m.drop(key, ember.Deleted)
		}
	}
	for _, f := range m.flights {
		f.deletedTags = append(f.deletedTags, tag)
	}
	require.Equal(m.t, want, m.cache.DeleteTag(tag))
}

// deleteMany makes tables shrink.
func (m *model) deleteMany() {
	if m.pick(3) == 0 {
		m.note("Clear")
		modelChoice(m, m.cache.Clear, m.cache.ClearAsync)()
		m.dropAll(ember.Cleared)
		return
	}
	spared, want := 2+m.pick(16), 0
	m.note("DeleteFunc, sparing multiples of %d", spared)
	removed := m.cache.DeleteFunc(func(key int, value modelValue) bool {
		m.expectValue(key, value, true)
		return key%spared != 0
	})
	clear(m.flights)
	for key, e := range m.entries {
		if e.value == 0 && m.unexpired(key) != nil {
			m.deleteKey(key)
		} else if key%spared != 0 && m.live(key) != nil {
			m.deleteKey(key)
			want++
		}
	}
	require.Equal(m.t, want, removed)
}

func (m *model) expire() {
	key, d := m.key(), m.duration()-20*time.Millisecond
	cond := modelChoice(m, 0, 0, ember.NX, ember.XX, ember.GT, ember.LT, ember.XX|ember.GT, ember.XX|ember.LT)
	m.note("ExpireIf %d, %v, condition %d", key, d, cond)
	var done bool
	if cond == 0 {
		done = m.cache.Expire(key, d)
	} else {
		done = m.cache.ExpireIf(key, d, cond)
	}
	e, limit := m.live(key), m.now()+d
	if e == nil || cond&ember.NX != 0 && e.limit != modelNever || cond&ember.XX != 0 && e.limit == modelNever ||
		cond&ember.GT != 0 && limit <= e.limit || cond&ember.LT != 0 && limit >= e.limit {
		if require.False(m.t, done); cond == 0 && d <= 0 {
			m.deleteKey(key) // as Delete, it ends a load and a cached absence
		}
		return
	}
	m.retime(key, limit, e.idle, done)
}

func (m *model) persist() {
	key := m.key()
	m.note("Persist %d", key)
	done := m.cache.Persist(key)
	if e := m.live(key); e == nil || e.deadline == modelNever {
		require.False(m.t, done)
		return
	}
	m.retime(key, modelNever, 0, done)
}

func (m *model) retime(key int, limit, idle time.Duration, done bool) {
	m.expect(done, "the deadline was not changed")
	if limit <= m.now() && !m.config.passive {
		m.deleteKey(key)
		return
	}
	e := m.entries[key]
	e.limit, e.idle = limit, idle
	e.restart(m.now())
	delete(m.flights, key)
}

func (m *model) sleep() {
	d := modelChoice[time.Duration](m, 1, 9, 10, 10, 20, 50, 150) * time.Millisecond
	if m.pick(32) == 0 {
		d = modelSweepTime + time.Second
	}
	m.note("sleep %v", d)
	time.Sleep(d)
}

func (m *model) configure() {
	c := &m.config
	var tuning []ember.Option
	switch choice := m.pick(10); {
	case choice == 0:
		c.ttl = modelChoice(m, 0, 200*time.Millisecond, time.Hour)
	case choice == 1:
		c.idle = modelChoice(m, 0, 0, 50*time.Millisecond)
	case choice == 2:
		c.passive, m.sweepingSince = m.pick(3) == 0, m.now()
	case choice < 6:
		c.negativeTTL, c.refreshAfter = modelChoice(m, 0, 50*time.Millisecond, time.Second), modelChoice(m, 0, 20*time.Millisecond)
	case choice == 6 || m.variant&modelReconfigured == 0:
		lazy := m.pick(2) == 0
		tuning = []ember.Option{
			ember.WithSamples(1 + m.pick(10)), ember.WithExpireEffort(1 + m.pick(10)), ember.WithStats(),
			ember.WithLazyFree(ember.LazyFree{Eviction: lazy, Expire: lazy, ServerDel: lazy, UserDel: lazy, UserFlush: lazy}),
		}
	case choice == 7:
		c.policy = ember.Policy(m.pick(int(ember.AdaptiveCost) + 1))
	default:
		c.modelLimits = modelChoice(m, modelLimitChoices...)
	}
	m.note("Configure %#v", *c)
	m.reconfigure(append(c.options(), tuning...))
}

// reconfigure follows a Configure. One that rewrites entries may delete keys that hold no live value.
func (m *model) reconfigure(opts []ember.Option) {
	was := m.settledConfig
	rewrites := m.config.bytes > 0 && (was.bytes == 0 || was.policy != m.config.policy)
	for key := range m.flights {
		if rewrites && m.entries[key] != nil && m.live(key) == nil { // the model could not tell whether the flight ends
			m.cache.Delete(key)
			m.deleteKey(key)
		}
	}
	require.NoError(m.t, m.cache.Configure(opts...))
	synctest.Wait()
	for key, e := range m.entries {
		if rewrites && e.value == 0 && m.now() < e.deadline && !m.findAbsence(key) {
			m.drop(key)
		}
	}
	m.statsWhenConfigured = m.stats
	if was.bytes == 0 { // a first budget measures what is stored
		m.statsWhenConfigured.UsedBytes += int64(len(m.entries)) * 400
	} else if !mayRefuse(was.policy) { // entries may get room for a deadline
		m.statsWhenConfigured.UsedBytes += int64(len(m.entries)) * 16
	}
}

// A modelWalk is a Scan or All under way.
type modelWalk struct {
	cursor        uint64
	seen, awaited map[int]bool // awaited keys have been present throughout
}

func (m *model) startWalk() *modelWalk {
	w := &modelWalk{seen: map[int]bool{}, awaited: map[int]bool{}}
	for key := range m.entries {
		w.awaited[key] = true
	}
	w.forgetMissing(m)
	m.walks = append(m.walks, w)
	return w
}

func (w *modelWalk) forgetMissing(m *model) {
	maps.DeleteFunc(w.awaited, func(key int, _ bool) bool { return m.live(key) == nil })
}

func (w *modelWalk) meet(m *model, key int) {
	m.expect(m.live(key) != nil, "a walk met key %d, which is absent", key)
	m.expect(!w.seen[key], "a walk met key %d twice", key)
	w.seen[key] = true
	delete(w.awaited, key)
}

func (m *model) endWalk(w *modelWalk) {
	m.expect(len(w.awaited) == 0, "a walk missed keys: %v", w.awaited)
	m.walks = slices.DeleteFunc(m.walks, func(other *modelWalk) bool { return other == w })
}

func (m *model) scanPage() {
	if m.scan == nil {
		m.scan = m.startWalk()
	}
	keys, next := m.cache.Scan(m.scan.cursor, m.pick(32))
	m.note("Scan from %d: %v", m.scan.cursor, keys)
	for _, key := range keys {
		m.scan.meet(m, key)
	}
	if m.scan.cursor = next; next == 0 {
		m.endWalk(m.scan)
		m.scan = nil
	}
}

func (m *model) all() {
	m.note("All")
	w, pause := m.startWalk(), 1+m.pick(16)
	for key, value := range m.cache.All() {
		m.expectValue(key, value, true)
		if w.meet(m, key); len(w.seen)%pause == 0 {
			m.interrupt(m.step)
		}
	}
	m.endWalk(w)
}
