package stress

// A round is a new cache, a few clients that call it on a few watched keys, and a tide of other keys
// that makes its tables grow and shrink and its policy evict. Porcupine then checks each watched
// key's history against the specification.

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var rounds = flag.Int("rounds", 10, "rounds for each scenario of TestLinearizable")

const (
	clients        = 4
	callsPerClient = 400
	watchedKeys    = 6
	tideKeys       = 60
	tideBytes      = 256 // stated, so that a byte limit means much the same on every platform
	maxEntrySize   = 4096

	notLinearizable = "the history is not linearizable"
)

type scenario struct {
	name        string
	timed       bool // writes have TTLs and idle timeouts, and absences are cached
	tags        bool
	deletesTags bool // every write has the tag, and deletions of it overlap
	extends     bool // calls crowd on two keys, and a write either sets a TTL, often in place, or keeps it in a new entry
	clears      bool // ClearAsync is frequent
	noListener  bool
	realClock   bool
	passive     bool
	manyShards  bool
	offHeap     bool
	maxEntries  int
	maxMemory   int64
}

var scenarios = []scenario{
	{name: "plain", noListener: true},
	{name: "expiry", timed: true},
	{name: "passive-expiry", timed: true, passive: true},
	{name: "real-clock", timed: true, realClock: true, noListener: true},
	{name: "tags", timed: true, tags: true},
	{name: "deleting", tags: true, deletesTags: true},
	{name: "clearing", clears: true, noListener: true},
	{name: "entry-limit", maxEntries: 40},
	{name: "byte-limit", timed: true, tags: true, maxMemory: tideKeys * tideBytes},
	{name: "tiny-limit", timed: true, realClock: true, manyShards: true, maxEntries: 4},
	{name: "in-place", timed: true, tags: true, noListener: true},
	{name: "extending", timed: true, tags: true, extends: true, noListener: true},
	{name: "unheard-eviction", noListener: true, maxEntries: 40},
}

func (s scenario) evicts() bool { return s.maxEntries > 0 || s.maxMemory > 0 }

func (s scenario) tick() time.Duration {
	if s.realClock {
		return 20 * time.Microsecond
	}
	return time.Second
}

func TestLinearizable(t *testing.T) {
	all := slices.Clone(scenarios)
	for _, s := range scenarios {
		s.name, s.offHeap = "offheap-"+s.name, true
		all = append(all, s)
	}
	for _, s := range all {
		t.Run(s.name, func(t *testing.T) {
			var total activity
			for seed := range uint64(*rounds) {
				newRound(t, s, seed, &total).run(t)
			}
			t.Logf("%+v", total)
			if !s.manyShards && !s.clears {
				require.Positive(t, total.growing, "no table was seen growing")
				require.Positive(t, total.shrinking, "no table was seen shrinking")
			}
			require.Equal(t, s.timed, total.expired > 0, "whether keys expired")
			require.Equal(t, s.evicts(), total.evicted > total.refused, "whether keys were evicted for room")
		})
	}
}

// activity shows that a scenario did what it is for.
type activity struct{ growing, shrinking, expired, evicted, refused uint64 }

type round struct {
	scenario
	seed        uint64
	cache       *ember.Cache[int, value]
	cancellable context.Context
	activity    *activity
	start       time.Time
	ticks       atomic.Int64 // the time, unless the clock is real
	order       atomic.Int64
	heard       atomic.Int64

	mu   sync.Mutex // guards spec.reports
	spec spec
}

func newRound(t *testing.T, s scenario, seed uint64, total *activity) *round {
	r := &round{scenario: s, seed: seed, cancellable: t.Context(), activity: total, start: time.Now(), spec: spec{evicts: s.evicts()}}
	if s.timed {
		r.spec.negativeTTL = 2 * int64(s.tick())
	}
	opts := []ember.Option{
		ember.WithPolicy(ember.Policy(seed) % ember.VolatileLRU), ember.WithHz(500), ember.WithMaxEntrySize(maxEntrySize),
		ember.WithPassiveExpiry(s.passive), ember.WithNegativeTTL(time.Duration(r.spec.negativeTTL)),
	}
	if s.offHeap {
		opts = append(opts, ember.WithOffHeap())
	}
	if !s.manyShards {
		opts = append(opts, ember.WithMaxMemory(1)) // makes one shard, so that every resize moves watched keys
	}
	if !s.realClock {
		opts = append(opts, ember.WithClock(func() time.Time {
			defer dawdle()
			return r.start.Add(time.Duration(r.now()))
		}))
	}
	if !s.noListener {
		r.spec.reports = map[value]report{}
		opts = append(opts, ember.WithOnRemove(func(key int, v value, cause ember.Cause) {
			if key < watchedKeys {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.spec.reports[v] = report{cause, r.order.Add(1)}
				r.heard.Add(1)
			}
		}))
	}
	var err error
	r.cache, err = ember.New[int, value](opts...)
	require.NoError(t, err)
	require.NoError(t, r.cache.Configure(ember.WithMaxMemory(s.maxMemory), ember.WithMaxEntries(s.maxEntries)))
	return r
}

func (r *round) now() int64 {
	if r.realClock {
		return int64(time.Since(r.start))
	}
	return r.ticks.Load() * int64(r.tick())
}

func (r *round) run(t *testing.T) {
	var histories [watchedKeys][]porcupine.Operation
	var all [clients]client
	var calling sync.WaitGroup
	var finished atomic.Int32
	for i := range all {
		c := &all[i]
		*c = client{round: r, id: i, random: rand.New(rand.NewPCG(r.seed, uint64(i)))}
		calling.Go(func() {
			defer finished.Add(1)
			for range callsPerClient {
				if c.call(); c.random.IntN(8) == 0 {
					r.ticks.Add(1)
				}
				dawdle()
			}
		})
	}
	for tides := 0; tides == 0 || finished.Load() < clients; tides++ {
		r.tide(t)
	}
	calling.Wait()
	stats := r.cache.Stats()
	r.activity.expired += stats.Expired
	r.activity.evicted += stats.Evicted
	r.activity.refused += stats.RefusedTooLarge
	require.NoError(t, r.cache.Close())
	owned := 0
	for i := range all {
		require.NoError(t, all[i].err)
		owned += all[i].given
		for _, op := range all[i].history {
			key := op.Input.(*event).key
			histories[key] = append(histories[key], op)
		}
	}
	// A loader's goroutine may report values after its caller has returned.
	for start := time.Now(); !r.noListener && r.heard.Load() < int64(owned) && time.Since(start) < 10*time.Second; {
		runtime.Gosched()
	}
	r.check(t, histories)
	if !r.noListener {
		require.EqualValues(t, owned, r.heard.Load(), "reports")
		require.Len(t, r.spec.reports, owned, "values reported")
	}
	require.Eventually(t, func() bool { return r.cache.Stats().MappedBytes == 0 }, 10*time.Second, time.Millisecond, "memory off the heap has leaked")
}

// tide adds keys that nobody watches, and removes them again.
func (r *round) tide(t *testing.T) {
	var opts []ember.SetOption
	if r.maxMemory > 0 {
		opts = append(opts, ember.Size(tideBytes))
	}
	for step := range 2 * tideKeys {
		if key := watchedKeys + step%tideKeys; step < tideKeys {
			require.NoError(t, r.cache.Set(key, -1, opts...))
		} else {
			r.cache.Delete(key)
		}
		if stats := r.cache.Stats(); stats.RehashingShards > 0 {
			if stats.TableBytes > 2*stats.RehashBytes {
				r.activity.growing++
			} else {
				r.activity.shrinking++
			}
			runtime.Gosched()
		}
		dawdle()
	}
}

func (r *round) check(t *testing.T, histories [watchedKeys][]porcupine.Operation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	model := r.spec.model()
	for key, history := range histories {
		result := porcupine.CheckOperationsTimeout(model, history, time.Minute)
		require.NotEqual(t, porcupine.Unknown, result, "Porcupine ran out of time")
		if result == porcupine.Illegal {
			t.Fatalf("%s: round %d, key %d; see %s", notLinearizable, r.seed, key, draw(t, model, history))
		}
	}
}

// draw writes a page that shows how far a history could be linearized, and returns its path.
func draw(t *testing.T, model porcupine.Model, history []porcupine.Operation) string {
	page, err := os.CreateTemp("", "ember-history-*.html")
	require.NoError(t, err)
	defer page.Close()
	_, info := porcupine.CheckOperationsVerbose(model, history, time.Minute)
	require.NoError(t, porcupine.Visualize(model, info, page))
	return page.Name()
}
