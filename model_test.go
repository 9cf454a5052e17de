package ember_test

// The model is a plain map that follows a cache through a script of calls, and predicts every result.
//
// A script is bytes, from a seed or from the fuzzer. It runs in a synctest bubble, so time moves only
// when the script says so, and after each step the model waits until the cache is quiet ("settles").
//
// The model cannot predict which entries are evicted or when expired ones are swept. It learns that
// from the listener, or by looking where the listener must stay silent, and checks that it was allowed.
// The steps are in model_steps_test.go and model_loads_test.go.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestModel(t *testing.T) {
	seed := uint64(0)
	for policy := range ember.AdaptiveCost + 1 {
		for _, limits := range modelLimitChoices {
			for _, variant := range []modelVariant{0, modelColliding, modelNoListener | modelFixedSize, modelOffHeap, modelOffHeap | modelColliding | modelNoListener} {
				seed++
				t.Run(fmt.Sprintf("%v/%v/%v", policy, limits, variant), func(t *testing.T) {
					runModel(t, policy, limits, variant, modelScript(seed, 1500))
				})
			}
		}
	}
}

// A long script also changes the policy and limits, and shows that the steps reach what they are meant to.
func TestModelReconfigured(t *testing.T) {
	for _, variant := range []modelVariant{0, modelColliding | modelFixedSize, modelOffHeap} {
		t.Run(variant.String(), func(t *testing.T) {
			m := runModel(t, ember.Adaptive, modelLimits{entries: 400}, variant|modelReconfigured, modelScript(1, 40_000))
			for cause := ember.Deleted; cause <= ember.Rejected; cause++ {
				require.Positive(t, m.causes[cause], "no value left as %v", cause)
			}
			require.True(t, m.sawRehash, "no step ran during a resize")
			require.Positive(t, m.stats.RefusedWrites)
			require.Positive(t, m.stats.Refreshes)
		})
	}
}

func FuzzModel(f *testing.F) {
	for seed := range uint8(8) {
		f.Add(seed, seed, seed*3, modelScript(uint64(seed), 400))
	}
	f.Fuzz(func(t *testing.T, policy, limits, variant uint8, script []byte) {
		runModel(t, ember.Policy(policy)%(ember.AdaptiveCost+1), modelLimitChoices[int(limits)%len(modelLimitChoices)],
			modelVariant(variant)|modelReconfigured, script[:min(len(script), 4000)])
	})
}

func modelScript(seed uint64, length int) []byte {
	script := make([]byte, length)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range script {
		script[i] = byte(random.Uint32())
	}
	return script
}

type modelLimits struct {
	entries int
	bytes   int64
}

var modelLimitChoices = []modelLimits{{}, {entries: 6}, {bytes: 6 << 10}, {entries: 120, bytes: 40 << 10}}

func (l modelLimits) String() string { return fmt.Sprintf("%d-entries-%d-bytes", l.entries, l.bytes) }

type modelVariant uint8

const (
	modelColliding  modelVariant = 1 << iota // all hashes are equal
	modelNoListener                          // evictions are learnt by looking
	modelFixedSize                           // there is no sizer
	modelOffHeap
	modelReconfigured // Configure may change the policy and limits too
)

func (v modelVariant) String() string {
	return fmt.Sprintf("colliding=%t,listener=%t,sizer=%t,offheap=%t", v&modelColliding != 0, v&modelNoListener == 0, v&modelFixedSize == 0, v&modelOffHeap != 0)
}

// Each modelValue is written once, so that it names one write. 0 stands for no value.
type modelValue int64

// FreeEffort sends every third value to the freeing goroutine.
func (v modelValue) FreeEffort() int { return int(v%3) * 50 }

const (
	modelNever time.Duration = math.MaxInt64
	// modelSweepTime is how long active expiry may take to find a key.
	modelSweepTime = 3 * time.Second
)

// A modelEntry is a value or a cached absence. Its times count from the start of the script.
type modelEntry struct {
	value                 modelValue
	limit, idle, deadline time.Duration
	staleAt               time.Duration
	refreshTried          bool
	tags                  []string
	maybeRefused          bool // it was loaded in this step, and some write was refused
	maybeEvicted          bool // it expired during a step that also evicted
}

type modelNotice struct {
	key   int
	value modelValue
	cause ember.Cause
}

// A modelDebt is a report that is due as soon as the value has no lease.
type modelDebt struct {
	key    int
	causes []ember.Cause
}

type modelConfig struct {
	modelLimits
	policy                               ember.Policy
	ttl, idle, negativeTTL, refreshAfter time.Duration
	passive                              bool
}

type model struct {
	t       *testing.T
	cache   *ember.Cache[int, modelValue]
	variant modelVariant
	script  []byte
	start   time.Time
	log     []string

	config        modelConfig
	sweepingSince time.Duration
	entries       map[int]*modelEntry // including expired ones that may not have been swept
	lastValue     modelValue
	debts         map[modelValue]modelDebt
	leases        []ember.Lease[modelValue]
	released      modelValue // last; its report may be of something long past
	walks         []*modelWalk
	scan          *modelWalk
	flights       map[int]*modelFlight
	loads         []*modelLoad
	calls         []*modelCall
	completed     int // flights in this step, which make room even if they then store nothing

	stats                     ember.Stats // when it last settled
	settledConfig             modelConfig // Configure may still evict under it
	settledAt                 time.Duration
	statsWhenConfigured       ember.Stats
	causes                    map[ember.Cause]int
	sawRehash, closed, nested bool

	mu       sync.Mutex // guards what other goroutines hand in
	notices  []modelNotice
	requests []*modelLoad
}

func runModel(t *testing.T, policy ember.Policy, limits modelLimits, variant modelVariant, script []byte) *model {
	m := &model{
		variant: variant, script: script, config: modelConfig{modelLimits: limits, policy: policy},
		entries: map[int]*modelEntry{}, debts: map[modelValue]modelDebt{},
		flights: map[int]*modelFlight{}, causes: map[ember.Cause]int{},
	}
	synctest.Test(t, func(t *testing.T) {
		m.open(t)
		defer m.abort()
		for step := 0; len(m.script) > 0; step++ {
			m.step()
			if step%16 == 0 {
				m.audit()
			}
		}
		m.audit()
		m.close()
	})
	return m
}

func (m *model) open(t *testing.T) {
	opts := append(m.config.options(), ember.WithSeed(uint64(m.pick(256))),
		ember.WithLoadTimeout(1000*time.Hour), ember.WithLogger(slog.New(slog.DiscardHandler)))
	if m.listening() {
		opts = append(opts, ember.WithOnRemove(func(key int, value modelValue, cause ember.Cause) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.notices = append(m.notices, modelNotice{key, value, cause})
		}))
	}
	if m.variant&modelFixedSize == 0 {
		opts = append(opts, ember.WithSizer(func(_ int, value modelValue) int64 { return int64(value%7) * 60 }))
	}
	if m.variant&modelOffHeap != 0 {
		opts = append(opts, ember.WithOffHeap())
	}
	cache, err := ember.New[int, modelValue](opts...)
	require.NoError(t, err)
	if m.variant&modelColliding != 0 {
		cache.CollideAllHashes()
	}
	m.t, m.cache, m.start, m.settledConfig = t, cache, time.Now(), m.config
}

func (c modelConfig) options() []ember.Option {
	return []ember.Option{
		ember.WithPolicy(c.policy), ember.WithMaxEntries(c.entries), ember.WithMaxMemory(c.bytes),
		ember.WithTTL(c.ttl), ember.WithIdleTimeout(c.idle), ember.WithPassiveExpiry(c.passive),
		ember.WithNegativeTTL(c.negativeTTL), ember.WithRefreshAfter(c.refreshAfter),
	}
}

// close ends the script with loads and leases outstanding, after which every value must have been reported.
func (m *model) close() {
	m.note("Close")
	require.NoError(m.t, m.cache.Close())
	m.closed = true
	m.dropAll(ember.Closed)
	m.settle()
	for len(m.loads) > 0 {
		m.finishLoad()
		m.settle()
	}
	for len(m.leases) > 0 {
		m.release()
		m.settle()
	}
	m.audit()
	m.expect(m.stats.UsedBytes == 0, "%d bytes are in use after Close", m.stats.UsedBytes)
	m.expect(m.stats.MappedBytes == 0, "%d bytes are mapped after Close", m.stats.MappedBytes)
}

// abort lets the bubble end after a failure, and shows how it came about.
func (m *model) abort() {
	if !m.t.Failed() {
		return
	}
	for _, line := range m.log[max(len(m.log)-40, 0):] {
		m.t.Log(line)
	}
	m.t.Logf("configuration: %#v", m.config)
	_ = m.cache.Close()
	for _, l := range append(m.loads, m.requests...) {
		close(l.answer)
	}
}

// pick reads a number below n from the script.
func (m *model) pick(n int) (choice int) {
	for span := 1; span < n && len(m.script) > 0; span *= 256 {
		choice, m.script = choice*256+int(m.script[0]), m.script[1:]
	}
	return choice % n
}

func modelChoice[T any](m *model, choices ...T) T { return choices[m.pick(len(choices))] }

func (m *model) note(format string, args ...any) {
	m.log = append(m.log, fmt.Sprintf("%8v ", m.now())+fmt.Sprintf(format, args...))
}

func (m *model) expect(ok bool, format string, args ...any) {
	if !ok {
		m.t.Helper()
		require.FailNow(m.t, fmt.Sprintf(format, args...))
	}
}

func (m *model) now() time.Duration { return time.Since(m.start) }

func (m *model) listening() bool { return m.variant&modelNoListener == 0 }

func (m *model) newValue() modelValue {
	m.lastValue++
	return m.lastValue
}

// unexpired returns key's value or cached absence.
func (m *model) unexpired(key int) *modelEntry {
	if e := m.entries[key]; e != nil && m.now() < e.deadline {
		return e
	}
	return nil
}

// live returns key's entry if it holds a value.
func (m *model) live(key int) *modelEntry {
	if e := m.unexpired(key); e != nil && e.value != 0 {
		return e
	}
	return nil
}

func (m *model) expectValue(key int, value modelValue, found bool) {
	var want modelValue
	if e := m.live(key); e != nil {
		want = e.value
	}
	m.expect(value == want && found == (want != 0), "key %d gave %d, %t, but holds %d", key, value, found, want)
}

// use restarts key's idle timeout.
func (m *model) use(key int) {
	if e := m.unexpired(key); e != nil {
		e.restart(m.now())
	}
}

func (e *modelEntry) restart(now time.Duration) {
	if e.deadline = e.limit; e.idle > 0 {
		e.deadline = min(e.limit, now+e.idle)
	}
}

func (m *model) leased(value modelValue) bool {
	return slices.ContainsFunc(m.leases, func(l ember.Lease[modelValue]) bool { return l.Value() == value })
}

// silent reports whether e can leave without the listener hearing of it now.
func (m *model) silent(e *modelEntry) bool {
	return !m.listening() || e.value == 0 || m.leased(e.value)
}

func (m *model) owe(key int, value modelValue, causes ...ember.Cause) {
	if m.listening() && value != 0 {
		m.debts[value] = modelDebt{key, causes}
	}
}

// drop removes key's entry, which is then owed a report with one of the causes, unless it had expired.
func (m *model) drop(key int, causes ...ember.Cause) {
	if e := m.entries[key]; e != nil {
		if m.now() >= e.deadline {
			causes = []ember.Cause{ember.Expired}
		}
		if e.maybeEvicted {
			causes = append(causes, ember.Evicted)
		}
		m.owe(key, e.value, causes...)
		delete(m.entries, key)
	}
}

func (m *model) dropAll(cause ember.Cause) {
	clear(m.flights)
	for key := range m.entries {
		m.drop(key, cause)
	}
}

// settle waits for the cache to be quiet, and checks all that it did beyond the step's own result.
func (m *model) settle() {
	synctest.Wait()
	before, held := m.stats, len(m.entries)+m.completed
	m.stats, m.completed = m.cache.Stats(), 0
	m.sawRehash = m.sawRehash || m.stats.RehashingShards > 0
	m.collectCalls()
	evicted, refused := m.stats.Evicted-before.Evicted, m.stats.RefusedOutOfMemory-before.RefusedOutOfMemory+m.stats.DeclinedLoads-before.DeclinedLoads
	m.expect(evicted == 0 || m.config.mayEvict(held) || m.settledConfig.mayEvict(held), "%d entries were evicted without need", evicted)
	if now := m.now(); evicted > 0 {
		for _, e := range m.entries {
			e.maybeEvicted = e.maybeEvicted || e.deadline > m.settledAt && e.deadline <= now
		}
	}
	lost := m.hearNotices()
	if evicted+refused > 0 {
		lost += m.findSilentLosses()
	}
	m.expect(lost <= evicted+refused, "%d entries were lost, but Stats counts %d evicted and %d refused", lost, evicted, refused)
	for value, debt := range m.debts {
		m.expect(m.leased(value), "value %d of key %d was not reported as %v", value, debt.key, debt.causes)
	}
	m.checkCounts()
	m.checkBudget()
	for _, w := range m.walks {
		w.forgetMissing(m)
	}
	m.settledAt, m.settledConfig = m.now(), m.config
}

func (c modelConfig) mayBeFull(entries int) bool {
	return c.bytes > 0 || c.entries > 0 && entries > c.entries
}

func (c modelConfig) mayEvict(entries int) bool {
	return c.policy != ember.NoEviction && c.mayBeFull(entries)
}

// hearNotices returns how many live entries the listener says were lost.
func (m *model) hearNotices() (lost uint64) {
	m.mu.Lock()
	notices := m.notices
	m.notices = nil
	m.mu.Unlock()
	for _, n := range notices {
		m.note("  listener: key %d, value %d, %v", n.key, n.value, n.cause)
		m.causes[n.cause]++
		if e := m.entries[n.key]; e != nil && e.value == n.value {
			if m.now() < e.deadline {
				lost++
			} else if n.value != m.released {
				m.expect(!m.config.passive || m.config.mayBeFull(len(m.entries)+len(notices)), "key %d was swept under passive expiry", n.key)
			}
			m.lose(n.key, e)
		}
		debt, owed := m.debts[n.value]
		m.expect(owed && debt.key == n.key, "value %d was reported twice, or was not the cache's", n.value)
		m.expect(slices.Contains(debt.causes, n.cause), "value %d left as %v, not %v", n.value, n.cause, debt.causes)
		m.expect(!m.leased(n.value), "value %d was reported while leased", n.value)
		delete(m.debts, n.value)
	}
	return lost
}

// lose drops an entry that the cache removed of its own accord.
func (m *model) lose(key int, e *modelEntry) {
	if e.maybeRefused {
		m.owe(key, e.value, ember.Evicted, ember.Rejected, ember.Expired)
		delete(m.entries, key)
		return
	}
	m.expect(!mayRefuse(m.config.policy) || !mayRefuse(m.settledConfig.policy) || e.deadline != modelNever, "%v evicted key %d, which cannot expire", m.config.policy, key)
	m.drop(key, ember.Evicted)
}

// findAbsence makes a loading call, since no other can see an absence. With an ended context it starts no load.
func (m *model) findAbsence(key int) bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := m.cache.GetOrLoad(ended, key, func(context.Context, int) (modelValue, error) { return 0, nil })
	m.use(key)
	return errors.Is(err, ember.ErrNotFound)
}

func (m *model) findSilentLosses() (lost uint64) {
	for key, e := range m.entries {
		found := true
		switch {
		case !m.silent(e) || m.now() >= e.deadline:
		case e.value != 0:
			_, found = m.cache.Peek(key)
		default:
			found = m.findAbsence(key)
		}
		if !found {
			m.note("  gone: key %d, value %d", key, e.value)
			m.lose(key, e)
			lost++
		}
		e.maybeRefused = false
	}
	return lost
}

func (m *model) checkCounts() {
	var values, absences struct{ least, most int }
	now := m.now()
	for key, e := range m.entries {
		if !m.config.passive && now-modelSweepTime > max(e.deadline, m.sweepingSince) {
			m.drop(key) // if it is still there, a count is too high
			continue
		}
		count := &values
		if e.value == 0 {
			count = &absences
		}
		if count.most++; now < e.deadline || !m.silent(e) {
			count.least++
		}
	}
	m.expect(m.cache.Len() >= values.least && m.cache.Len() <= values.most, "Len is %d, not in %v", m.cache.Len(), values)
	m.expect(m.stats.Absences >= absences.least && m.stats.Absences <= absences.most, "%d absences, not in %v", m.stats.Absences, absences)
}

func (m *model) checkBudget() {
	entries, bytes := m.config.entries, m.config.bytes
	if was := &m.statsWhenConfigured; mayRefuse(m.config.policy) { // it may be unable to reach a lowered limit
		entries, bytes = max(entries, was.Entries+was.Absences), max(bytes, was.UsedBytes)
	}
	held := m.stats.Entries + m.stats.Absences
	m.expect(m.config.entries == 0 || held <= entries, "%d entries are over the limit of %d", held, entries)
	m.expect(m.config.bytes == 0 || m.stats.UsedBytes <= bytes, "%d bytes are over the limit of %d", m.stats.UsedBytes, bytes)
}

// audit checks the cache's structure.
func (m *model) audit() {
	require.NoError(m.t, m.cache.CheckInvariants())
	m.settle()
}
