//go:build unix

package nearcache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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

// A workload is three processes that read and write at random while a test injects faults.
type workload struct {
	caches   []*textCache
	counters []*nearcache.Cache[string, int]
	admin    redis.UniversalClient
	lossless bool // the faults lose no data, so tokens and counts must be exact

	rounds atomic.Int64 // of tokens and counts
}

func newWorkload(t *testing.T, newClient func() redis.UniversalClient) *workload {
	w := &workload{admin: newClient()}
	for range 3 {
		client := newClient()
		w.caches = append(w.caches, open(t, client, textConfig{}))
		w.counters = append(w.counters, open(t, client, nearcache.Config[string, int]{Namespace: "counters"}))
	}
	return w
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
		running.Go(func() { w.contend(ctx, t) })
		w.progress(t)
		fault()
		w.progress(t)
	}()

	time.Sleep(staleness)
	for k := range workloadKeys {
		key := strconv.Itoa(k)
		want := w.onServer(t, key)
		for _, c := range w.caches {
			assert.Equal(t, want, get(c, key), "key %s", key)
		}
	}
	for _, c := range w.caches {
		require.NoError(t, c.Set(t.Context(), "recovered", "yes"))
		holds(t, c, "recovered", "yes")
	}
}

func (w *workload) progress(t *testing.T) {
	goal := w.rounds.Load() + 10
	require.Eventually(t, func() bool { return w.rounds.Load() >= goal }, patience, 5*time.Millisecond)
}

// onServer reads a key with plain commands.
func (w *workload) onServer(t *testing.T, key string) string {
	name := must(w.caches[0].ServerKey(key))
	cmd := w.admin.Get(t.Context(), name)
	if redis.HasErrorPrefix(cmd.Err(), "WRONGTYPE") {
		cmd = w.admin.HGet(t.Context(), name, "v")
	}
	if errors.Is(cmd.Err(), redis.Nil) {
		return absent
	}
	return must(cmd.Result())
}

// churn ignores errors, which faults are bound to cause. It lets each call finish, so that none lands after it returns.
func (w *workload) churn(until context.Context, c *textCache, random *rand.Rand) {
	ctx := context.WithoutCancel(until)
	for until.Err() == nil {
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
	w := newWorkload(t, func() redis.UniversalClient { return s.Client(t) })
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
