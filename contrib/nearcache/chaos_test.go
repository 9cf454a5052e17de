//go:build unix

package nearcache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

const (
	workloadKeys = 60
	workloadTags = 5
)

// A workload is three processes that read and write at random, and one that only reads, while a test injects faults.
type workload struct {
	caches    []*textCache
	counters  []*nearcache.Cache[string, int]
	onlooker  *textCache
	admin     redis.UniversalClient
	staleness time.Duration
	lossless  bool // the faults lose no data, so tokens and counts must be exact
	forks     bool // two primaries take writes for a while, so each may give out a token

	// In a failover, primary is where the clients' name leads just now, and survivor has the writes that will not be lost.
	primary  func() redis.UniversalClient
	survivor redis.UniversalClient

	rounds   atomic.Int64 // of tokens and counts
	checked  atomic.Int64 // reads compared with versions
	mu       sync.Mutex   // guards versions
	versions []version
}

// A version is an acknowledged write of the key "version".
type version struct {
	number int64
	at     time.Time
}

func newWorkload(t *testing.T, config textConfig, newClient func() redis.UniversalClient) *workload {
	w := &workload{admin: newClient(), staleness: config.MaxStaleness, onlooker: open(t, newClient(), config)}
	w.primary, w.survivor = func() redis.UniversalClient { return w.admin }, w.admin
	for range 3 {
		client := newClient()
		w.caches = append(w.caches, open(t, client, config))
		w.counters = append(w.counters, open(t, client, nearcache.Config[string, int]{Namespace: "counters", MaxStaleness: staleness}))
	}
	return w
}

// publish writes ever higher versions, and records those that no failover loses.
func (w *workload) publish(until context.Context) {
	name := must(w.onlooker.ServerKey("version"))
	for until.Err() == nil {
		number := time.Now().UnixMicro()
		err := w.primary().Set(until, name, number, 0).Err()
		time.Sleep(10 * time.Millisecond)
		if kept, _ := w.survivor.Get(until, name).Int64(); err == nil && kept == number {
			w.mu.Lock()
			w.versions = append(w.versions, version{number, time.Now()})
			w.mu.Unlock()
		}
	}
}

// due returns the last version that a read which begins now must reflect, or 0.
func (w *workload) due() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, v := range slices.Backward(w.versions) {
		if time.Since(v.at) >= w.staleness {
			return v.number
		}
	}
	return 0
}

// checkStaleness holds each of c's reads to guarantee 3.
func (w *workload) checkStaleness(until context.Context, t *testing.T, c *textCache) {
	for ; until.Err() == nil; time.Sleep(2 * time.Millisecond) {
		due := w.due()
		text, found, err := c.Get(until, "version")
		if err != nil || due == 0 || !found && !w.lossless {
			continue
		}
		w.checked.Add(1)
		if got, _ := strconv.ParseInt(text, 10, 64); !assert.GreaterOrEqual(t, got, due, "a read is staler than MaxStaleness") {
			return
		}
	}
}

// through runs the workload during fault, stops it, and checks that every process agrees with the server.
func (w *workload) through(t *testing.T, fault func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	func() {
		defer running.Wait()
		defer stop()
		for i, c := range w.caches {
			running.Go(func() { w.churn(ctx, c, rand.New(rand.NewPCG(uint64(i), 1))) })
		}
		for _, c := range []*textCache{w.caches[0], w.onlooker} {
			running.Go(func() { w.checkStaleness(ctx, t, c) })
		}
		running.Go(func() { w.publish(ctx) })
		running.Go(func() { w.contend(ctx, t) })
		w.progress(t)
		fault()
		// Go on until a write that followed the fault is due everywhere.
		after := time.Now().UnixMicro()
		require.Eventually(t, func() bool { return w.due() > after }, patience, 5*time.Millisecond)
		w.progress(t)
	}()

	time.Sleep(w.staleness)
	for k := range workloadKeys {
		key := strconv.Itoa(k)
		want := w.onServer(t, key)
		for _, c := range w.caches {
			eventually(t, func(collect *assert.CollectT) {
				value, found, err := c.Get(t.Context(), key)
				require.NoError(collect, err) // a call may fail on an old connection, but not be wrong
				assert.Equal(t, want, describe(value, found, nil), "key %s", key)
			})
		}
	}
	for _, c := range w.caches {
		eventually(t, func(collect *assert.CollectT) { assert.NoError(collect, c.Set(t.Context(), "recovered", "yes")) })
		holds(t, c, "recovered", "yes")
	}
	holds(t, w.onlooker, "recovered", "yes")
}

func (w *workload) progress(t *testing.T) {
	rounds, checked := w.rounds.Load()+10, w.checked.Load()+20
	require.Eventually(t, func() bool { return w.rounds.Load() >= rounds && w.checked.Load() >= checked }, patience, 5*time.Millisecond)
}

// onServer reads a key with plain commands.
func (w *workload) onServer(t *testing.T, key string) string {
	name := must(w.caches[0].ServerKey(key))
	cmd := w.survivor.Get(t.Context(), name)
	if redis.HasErrorPrefix(cmd.Err(), "WRONGTYPE") {
		cmd = w.survivor.HGet(t.Context(), name, "v")
	}
	if errors.Is(cmd.Err(), redis.Nil) {
		return absent
	}
	return must(cmd.Result())
}

// churn ignores errors, which faults are bound to cause. It lets each call finish, so that none lands after it returns.
func (w *workload) churn(until context.Context, c *textCache, random *rand.Rand) {
	ctx := context.WithoutCancel(until)
	for ; until.Err() == nil; time.Sleep(time.Millisecond) {
		key, value := strconv.Itoa(random.IntN(workloadKeys)), strconv.FormatUint(rand.Uint64(), 36)
		tag := strconv.Itoa(random.IntN(workloadTags))
		switch op := random.IntN(200); {
		case op < 10:
			_ = c.Set(ctx, key, value)
		case op < 20:
			_ = c.Set(ctx, key, value, nearcache.Tags(tag), nearcache.TTL(time.Hour))
		case op < 25:
			_, _ = c.Replace(ctx, key, value)
		case op < 30:
			_, _ = c.Delete(ctx, key)
		case op < 31:
			_, _ = c.DeleteTag(ctx, tag)
		case op < 35:
			w.admin.Set(ctx, must(c.ServerKey(key)), value, 0)
		case op < 60:
			_, _ = c.GetOrLoad(ctx, key, loaded(value), nearcache.Tags(tag))
		case op < 65:
			_, _ = c.GetOrLoadMany(ctx, []string{key, tag}, loadedMany(value), nearcache.Tags(tag))
		case op < 75:
			_, _ = c.GetMany(ctx, numbered(workloadKeys))
		default:
			get(c, key)
		}
	}
}

// contend has every process try to take one token and add to one counter, round after round.
// A call that failed may or may not have taken effect, and widens what is allowed by exactly that.
func (w *workload) contend(until context.Context, t *testing.T) {
	ctx := context.WithoutCancel(until)
	for ; until.Err() == nil; w.rounds.Add(1) {
		token := fmt.Sprint("token", w.rounds.Load())
		if w.caches[0].Set(ctx, token, "secret") != nil {
			continue
		}
		var taken, takesFailed, added, addsFailed atomic.Int32
		var contenders sync.WaitGroup
		for i, c := range w.caches {
			contenders.Go(func() {
				if _, found, err := c.Take(ctx, token); found {
					taken.Add(1)
				} else if err != nil {
					takesFailed.Add(1)
				}
				if _, err := nearcache.Incr(ctx, w.counters[i], token, 1); err == nil {
					added.Add(1)
				} else {
					addsFailed.Add(1)
				}
			})
		}
		contenders.Wait()

		count, _, err := w.counters[0].Take(ctx, token)
		if w.forks {
			continue
		}
		assert.LessOrEqual(t, taken.Load(), int32(1), "takers of %s", token)
		assert.LessOrEqual(t, count, int(added.Load()+addsFailed.Load()), "count of %s", token)
		if w.lossless && takesFailed.Load() == 0 {
			assert.EqualValues(t, 1, taken.Load(), "takers of %s", token)
		}
		if w.lossless && err == nil {
			assert.GreaterOrEqual(t, count, int(added.Load()), "count of %s", token)
		}
	}
}

func TestThreeProcessesAgreeThroughFaults(t *testing.T) {
	t.Parallel()
	// The append-only file is written before each reply, so it survives a crash of the process.
	s := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no")
	w := newWorkload(t, brisk, func() redis.UniversalClient { return s.Client(t) })
	ctx, admin := t.Context(), s.Client(t)

	w.lossless = true
	w.through(t, func() { s.Restart(t) })
	w.through(t, func() {
		for range 10 {
			for _, kind := range []string{"normal", "pubsub"} {
				require.NoError(t, admin.ClientKillByFilter(ctx, "type", kind).Err())
				time.Sleep(20 * time.Millisecond)
			}
		}
	})
	w.through(t, func() {
		s.Pause(t)
		time.Sleep(2 * staleness)
		s.Resume(t)
	})
	w.lossless = false
	w.through(t, func() { require.NoError(t, admin.FlushAll(ctx).Err()) })
}

func TestThreeProcessesAgreeOverTLS(t *testing.T) {
	t.Parallel()
	s := redistest.StartTLS(t, "--appendonly", "yes", "--appendfsync", "no")
	w := newWorkload(t, brisk, func() redis.UniversalClient { return s.Client(t) })
	w.lossless = true
	w.through(t, func() {
		require.NoError(t, s.Client(t).ClientKillByFilter(t.Context(), "type", "pubsub").Err())
		s.Restart(t)
	})
}

// forking leaves a loaded machine time to notice a new primary while the old one gives no sign.
var forking = textConfig{MaxStaleness: 3 * time.Second, RedialInterval: 200 * time.Millisecond}

func TestThreeProcessesAgreeWhenTheNameMoves(t *testing.T) {
	t.Parallel()
	for name, demote := range map[string]bool{"old primary stays": false, "old primary is demoted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := redistest.Start(t)
			successor := old.StartReplica(t)
			var n network
			n.target.Store(&old.Addr)
			w := newWorkload(t, forking, func() redis.UniversalClient { return n.client(t, old) })
			w.failOver(t, old, successor, func() string { return *n.target.Load() })
			w.through(t, func() {
				successor.Promote(t)
				if demote {
					old.Demote(t, successor)
				}
				n.target.Store(&successor.Addr)
			})
		})
	}
}

func TestThreeProcessesAgreeThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	for name, routing := range map[string]bool{"plain client": false, "routing client": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old := redistest.Start(t)
			successor := old.StartReplica(t)
			sentinel := redistest.StartSentinel(t, old)
			w := newWorkload(t, forking, func() redis.UniversalClient { return sentinel.Client(t, routing) })
			w.failOver(t, old, successor, sentinel.Primary)
			w.through(t, func() { sentinel.FailOver(t, successor) })
		})
	}
}

// failOver prepares w for the clients' name to move from old to successor.
func (w *workload) failOver(t *testing.T, old, successor *redistest.Server, leadsTo func() string) {
	oldClient := old.Client(t)
	w.forks, w.survivor = true, successor.Client(t)
	w.primary = func() redis.UniversalClient {
		if leadsTo() == successor.Addr {
			return w.survivor
		}
		return oldClient
	}
}
