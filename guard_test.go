package ember

// The guard acts on the whole process, so each test that sets a limit runs in a child of its own.

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/pressure"
	"github.com/ember/ember/internal/share"
)

const (
	processLimit = 64 << 20
	guardedValue = 16 << 10
)

// inChild reports whether this is the test's own process. If not, it runs the test in one.
func inChild(t *testing.T, gomemlimit string) bool {
	const variable = "EMBER_TEST_CHILD"
	if os.Getenv(variable) != "" {
		return true
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	child.Env = append(os.Environ(), variable+"=1", "GOMEMLIMIT="+gomemlimit)
	printed, err := child.CombinedOutput()
	require.NoError(t, err, "%s", printed)
	require.Contains(t, string(printed), "--- PASS: "+t.Name())
	return false
}

// A guardedCache takes new keys, and collects garbage itself, so that the tests count collections and not time.
type guardedCache struct {
	*Cache[int, []byte]
	t    *testing.T
	keys int

	mu  sync.Mutex
	log bytes.Buffer
}

func (g *guardedCache) Write(line []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.Write(line)
}

func (g *guardedCache) warnings() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return strings.Count(g.log.String(), "about to pass GOMEMLIMIT")
}

func openGuarded(t *testing.T, opts ...Option) *guardedCache {
	g := &guardedCache{t: t}
	var err error
	g.Cache, err = New[int, []byte](append(opts, WithLogger(slog.New(slog.NewTextHandler(g, nil))))...)
	require.NoError(t, err)
	t.Cleanup(func() { g.Close() })
	return g
}

// write allocates a tenth of the limit between collections, and stores the first bytes of each buffer.
func (g *guardedCache) write(collections, visible int) {
	for range collections {
		for range processLimit / 10 / guardedValue {
			g.keys++
			require.NoError(g.t, g.Set(g.keys, make([]byte, guardedValue)[:visible:visible]))
		}
		runtime.GC()
		pressure.Poll()
	}
}

func (g *guardedCache) percentUsed() int64 { return 100 * g.Stats().UsedBytes / processLimit }

func percentLive() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return 100 * stats.HeapAlloc / processLimit
}

func TestTheGuardGivesUpRoomAndTakesItBack(t *testing.T) {
	if !inChild(t, "64MiB") {
		return
	}
	g := openGuarded(t, WithMaxMemory(processLimit*55/100))
	sessions := openGuarded(t, WithMaxMemory(processLimit/4), WithMinMemory(processLimit/8))
	sessions.write(1, guardedValue)
	g.write(15, guardedValue)
	assert.EqualValues(t, 54, g.percentUsed())
	assert.Zero(t, g.Stats().WithheldBytes)
	assert.Zero(t, g.warnings())

	own := make([]byte, processLimit*45/100)
	g.write(15, guardedValue)
	assert.Less(t, percentLive(), uint64(88))
	assert.Greater(t, g.percentUsed(), int64(4))
	assert.Positive(t, g.Stats().WithheldBytes)
	assert.Zero(t, sessions.Stats().Evicted)
	runtime.KeepAlive(own)

	g.write(20, guardedValue)
	assert.EqualValues(t, 54, g.percentUsed())
	assert.Equal(t, 1, g.warnings())
}

func TestTheGuardFindsHiddenBuffersUnderALimitThatIsSetLater(t *testing.T) {
	if !inChild(t, "") {
		return
	}
	g := openGuarded(t, WithMaxMemory(processLimit/2))
	assert.Nil(t, g.core.sharing.member.Load(), "without a limit there is nothing to pay for")
	debug.SetMemoryLimit(processLimit)
	require.NoError(t, g.Set(0, nil))
	require.Eventually(t, g.core.sharing.guarded.Load, time.Minute, time.Millisecond)
	g.write(40, 100)
	assert.InDelta(t, 65, percentLive(), 25)
}

func TestTheGuardMakesNoWriteFail(t *testing.T) {
	if !inChild(t, "64MiB") {
		return
	}
	own := make([]byte, processLimit)
	for _, policy := range []Policy{Adaptive, VolatileLRU, NoEviction} {
		g := openGuarded(t, WithMaxMemory(processLimit), WithPolicy(policy))
		g.write(5, guardedValue)
		require.NoError(t, g.Set(0, make([]byte, processLimit/3)))
		if policy != Adaptive {
			assert.Equal(t, g.keys+1, g.Len())
		}
		g.Close()
	}
	runtime.KeepAlive(own)
}

func TestTheGuardHoldsNoCacheAndEntersNoBubble(t *testing.T) {
	if !inChild(t, "64MiB") {
		return
	}
	own := make([]byte, processLimit) // there is pressure throughout
	dropped, err := New[int, []byte](WithMaxMemory(processLimit), WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	require.NoError(t, dropped.Set(1, make([]byte, processLimit/4)))
	ref := weak.Make(dropped)
	require.Eventually(t, func() bool { runtime.GC(); return ref.Value() == nil }, time.Minute, time.Millisecond)

	synctest.Test(t, func(t *testing.T) {
		g := openGuarded(t, WithMaxMemory(processLimit))
		g.write(3, guardedValue)
		time.Sleep(time.Second)
		assert.Equal(t, g.keys, g.Len())
	})
	runtime.KeepAlive(own)
}

func TestAnAutoBudgetFollowsTheContainerAndTheProgram(t *testing.T) {
	if !inChild(t, "") {
		return
	}
	_, err := newAutoBudget(fstest.MapFS{})
	require.ErrorContains(t, err, "set GOMEMLIMIT")

	b, err := newAutoBudget(fstest.MapFS{
		"proc/self/cgroup":    {Data: []byte("0::/\n")},
		"proc/self/mountinfo": {Data: []byte("1 0 0:1 / /groups rw - cgroup2 none rw\n")},
		"groups/memory.max":   {Data: []byte("74565404\n")},
	})
	require.NoError(t, err)
	assert.EqualValues(t, processLimit, pressure.ProcessLimit())
	assert.ErrorContains(t, b.Resize(1<<20), "follows GOMEMLIMIT")

	g := openGuarded(t, WithBudget(b))
	for _, ownPercent := range []int{0, 35, 0} {
		own := make([]byte, processLimit/100*ownPercent)
		g.write(15, guardedValue)
		assert.InDelta(t, 58-ownPercent, g.percentUsed(), 12)
		runtime.KeepAlive(own)
	}

	openGuarded(t, WithOffHeap()).write(3, guardedValue)
	g.write(15, guardedValue)
	assert.InDelta(t, 58-30, g.percentUsed(), 12, "mapped memory counts")
}

func TestTheGuardLeavesCachesOffTheHeapAlone(t *testing.T) {
	if !inChild(t, "64MiB") {
		return
	}
	b, err := NewBudget(processLimit)
	require.NoError(t, err)
	alone, member := openGuarded(t, WithOffHeap(), WithMaxMemory(processLimit)), openGuarded(t, WithOffHeap(), WithBudget(b))
	onHeap := openGuarded(t, WithBudget(b))
	for _, g := range []*guardedCache{alone, member, onHeap} {
		g.write(3, guardedValue)
	}
	own := make([]byte, processLimit*70/100)
	onHeap.write(10, guardedValue)
	assert.Less(t, onHeap.percentUsed(), int64(15))
	assert.Zero(t, alone.Stats().Evicted+member.Stats().Evicted)
	runtime.KeepAlive(own)
}

func TestASweepEmptiesWholeRegions(t *testing.T) {
	type page struct {
		title string
		body  []byte
	}
	const regions, perRegion = 128, 16
	heap := make([]byte, regions<<regionBits)
	c, err := New[int, any](WithMaxMemory(1<<30), WithPolicy(VolatileLRU))
	require.NoError(t, err)
	defer c.Close()
	c.core.ticker.Stop()
	for key := range regions * perRegion {
		require.NoError(t, c.Set(key, page{"title", heap[key/perRegion<<regionBits:][:100:100]}, TTL(time.Hour)))
		require.NoError(t, c.Set(-key-1, nil))
	}
	c.core.budget.SetMaxBytes(c.Stats().UsedBytes * 3 / 4)
	c.core.startSweep()
	for c.core.sweepStep(nil) {
		continue
	}
	left := map[int]int{}
	for key := range c.All() {
		if key < 0 {
			left[-1]++
		} else {
			left[key/perRegion]++
		}
	}
	assert.Equal(t, regions*perRegion, left[-1], "the policy may not evict keys without a TTL")
	delete(left, -1)
	assert.InDelta(t, regions*3/4, len(left), regions/4-1)
	for _, n := range left {
		assert.Equal(t, perRegion, n)
	}
}

func TestALoadThatHelpsTheGuardCallsTheListenerOnlyAfterItsFlight(t *testing.T) {
	const size = 1 << 20
	var c *Cache[int, int]
	reloads := 0
	load := func(context.Context, int) (int, error) { return 1, nil }
	c, err := New[int, int](WithMaxMemory(size), WithPolicy(AllKeysLRU), WithOnRemove(func(_, _ int, cause Cause) {
		if cause == Evicted && reloads == 0 {
			reloads++
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			_, err := c.GetOrLoad(ctx, -1, load)
			assert.NoError(t, err)
		}
	}))
	require.NoError(t, err)
	defer c.Close()
	c.core.ticker.Stop()
	require.NoError(t, c.core.joinPool(share.NewPool(uncapped), c.core.config.Load()))
	for key := range 500 {
		require.NoError(t, c.Set(key, key, Size(1000)))
	}
	c.core.sharing.guarded.Store(true)
	c.core.sharing.member.Load().SetTerms(share.Terms{Cap: c.Stats().UsedBytes - 5000})
	c.core.lazy.bytes = size // the queue is full

	_, err = c.GetOrLoad(context.Background(), -1, load, Size(1000))
	require.NoError(t, err)
	assert.Equal(t, 1, reloads)
}

func TestTheGuardLooksPastAVolatileCacheWithNoVictims(t *testing.T) {
	if !inChild(t, "64MiB") {
		return
	}
	keeper, g := openGuarded(t, WithMaxMemory(processLimit), WithPolicy(VolatileLRU)), openGuarded(t, WithMaxMemory(processLimit/5))
	keeper.write(6, guardedValue)
	g.write(5, guardedValue)
	own := make([]byte, processLimit*11/100)
	for range 30 {
		keeper.core.reclaimSlice() // as the background does
		g.write(1, guardedValue)
	}
	assert.Less(t, percentLive(), uint64(88))
	assert.Equal(t, keeper.keys, keeper.Len())
	runtime.KeepAlive(own)
}
