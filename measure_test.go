package ember_test

import (
	"bytes"
	"fmt"
	"html/template"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// meanwhile repeats step on another goroutine until the test ends.
func meanwhile(t *testing.T, step func(i int)) {
	var stop atomic.Bool
	var worker sync.WaitGroup
	worker.Go(func() {
		for i := 0; !stop.Load(); i++ {
			step(i)
			runtime.Gosched()
		}
	})
	t.Cleanup(func() { stop.Store(true); worker.Wait() })
}

type sharedPage struct{ raw []byte }

type pageRow struct {
	page *sharedPage
	text []byte
}

func newSharedPage(size int) *sharedPage { return &sharedPage{make([]byte, size)} }

func TestHeapFollowsTheBudgetForEveryKindOfValue(t *testing.T) {
	onHeapOnly(t)
	const budget = 2 << 20
	newYork := func() *time.Location {
		zone, err := time.LoadLocation("America/New_York")
		require.NoError(t, err)
		return zone
	}
	firstWord := func(i int) string { return fmt.Sprintf("%-2000d", i)[:64] }
	zone, schema, logger := newYork(), newSharedPage(budget/2), slog.New(slog.NewJSONHandler(io.Discard, nil))
	var page *sharedPage
	type hub struct {
		backlog []byte
		join    chan int
	}
	room := &hub{make([]byte, budget), make(chan int)}
	type task struct {
		queue chan int
		input []byte
	}
	var queues [40]chan int
	for i := range queues {
		queues[i] = make(chan int, 256)
	}
	type kind struct {
		writes int
		value  func(i int) any
	}
	forEach(t, map[string]kind{
		"a substring":       {20_000, func(i int) any { return firstWord(i) }},
		"a shared zone":     {30_000, func(int) any { return time.Now().In(zone) }},
		"a zone of its own": {1500, func(int) any { return time.Now().In(newYork()) }},
		"a shared schema":   {12_000, func(int) any { return &pageRow{schema, make([]byte, 500)} }},
		"services":          {5000, func(int) any { return []any{logger, room, make([]byte, 1000)} }},
		"a buffer":          {5000, func(int) any { return []io.Writer{bytes.NewBuffer(make([]byte, 1000))} }},
		"a group of slog":   {5000, func(int) any { return slog.Group("a", slog.Group("b"), "c", strings.Repeat("d", 1000)) }},
		"a template":        {2000, func(i int) any { return template.Must(template.New("t").Parse(fmt.Sprint("<b>{{.Name}}</b>", i))) }},
		"a ready channel":   {30_000, func(int) any { return &struct{ done chan struct{} }{make(chan struct{})} }},
		"a mailbox":         {5000, func(int) any { return struct{ inbox chan string }{make(chan string, 64)} }},
		"one of many queues": {12_000, func(i int) any {
			return &task{queues[i%len(queues)], make([]byte, 500)}
		}},
		"a parent of a few": {3000, func(i int) any {
			if i%10 == 0 {
				page = newSharedPage(16 << 10)
			}
			return &pageRow{page: page}
		}},
	}, func(t *testing.T, k kind) {
		k.value(0)
		before := heapInUse()
		c := open[int, any](t, ember.WithMaxMemory(budget))
		for i := range k.writes {
			require.NoError(t, c.Set(i, k.value(i)))
		}
		assert.InEpsilon(t, budget, heapInUse()-before, 0.15)
	})
}

func TestAKeyDoesNotKeepALargerStringAlive(t *testing.T) {
	for _, opts := range [][]ember.SetOption{nil, {ember.Size(0)}, {ember.Tags("tag")}} {
		before := heapInUse()
		c := open[string, any](t, ember.WithMaxMemory(1<<20))
		for i := range 100 {
			require.NoError(t, c.Set(fmt.Sprintf("%-100000d", i)[:8], nil, opts...))
		}
		assert.Less(t, heapInUse()-before, int64(1<<20))
	}
}

func TestNoPointerIsFollowedUnlessASizeIsNeeded(t *testing.T) {
	onHeapOnly(t)
	owned := new(struct{ state any })
	meanwhile(t, func(i int) { owned.state = []*int{&i} })
	listener, budget := ember.WithOnRemove(func(int, any, ember.Cause) {}), ember.WithMaxMemory(1<<20)
	counted, stated := open[int, any](t, listener, ember.WithMaxEntries(10)), open[int, any](t, listener, budget)
	sized := open[int, any](t, listener, budget, ember.WithSizer(func(int, any) int64 { return 10 }))
	for i := range 1000 {
		mustSet[int, any](t, counted, i, owned)
		mustSet[int, any](t, sized, i, owned)
		mustSet[int, any](t, stated, i, owned, ember.Size(10))
	}
}

type lockedList struct {
	mu    sync.Mutex
	items map[int]string
}

func TestAValueInUseUnderItsLockIsStored(t *testing.T) {
	onHeapOnly(t)
	list := &lockedList{items: map[int]string{}}
	meanwhile(t, func(i int) {
		list.mu.Lock()
		defer list.mu.Unlock()
		list.items[i%100] = "item"
	})
	c := open[int, any](t, ember.WithMaxMemory(1<<20))
	for range 2000 {
		mustSet[int, any](t, c, 0, list)
		mustSet[int, any](t, c, 1, lockedList{items: list.items})
	}
}

func TestAnEstimateIsCountedAndLoggedOnce(t *testing.T) {
	onHeapOnly(t)
	var book logBook
	c, list := open[int, any](t, ember.WithMaxMemory(1<<20), book.option()), &lockedList{items: map[int]string{}}
	mustSet[int, any](t, c, 0, list)
	require.Empty(t, book.String())
	list.mu.Lock()
	defer list.mu.Unlock()
	mustSet[int, any](t, c, 0, list)
	mustSet[int, any](t, c, 0, list)
	assert.EqualValues(t, 2, c.Stats().EstimatedWrites)
	assert.Equal(t, 1, strings.Count(book.String(), "lockedList"))
}

func TestAParentLeavesTheBudgetWithItsLastEntry(t *testing.T) {
	onHeapOnly(t)
	const pageSize = 64 << 10
	forEach(t, map[string]func(c *ember.Cache[int, any]){
		"Delete":    func(c *ember.Cache[int, any]) { c.Delete(2) },
		"Set":       func(c *ember.Cache[int, any]) { _ = c.Set(2, nil) },
		"DeleteTag": func(c *ember.Cache[int, any]) { c.DeleteTag("rows") },
		"Clear":     func(c *ember.Cache[int, any]) { c.Clear() },
	}, func(t *testing.T, remove func(c *ember.Cache[int, any])) {
		c, page := open[int, any](t, ember.WithMaxMemory(1<<30)), newSharedPage(pageSize)
		for key := range 3 {
			mustSet[int, any](t, c, key, &pageRow{page: page}, ember.Tags("rows"))
		}
		c.Delete(0)
		c.Delete(1)
		require.True(t, c.Expire(2, time.Hour))
		assert.InDelta(t, pageSize, c.Stats().SharedBytes, 1000)
		remove(c)
		assert.Zero(t, c.Stats().SharedBytes)
	})
}

func TestSharedParentsUnderConcurrentWritesAndClears(t *testing.T) {
	onHeapOnly(t)
	const budget = 256 << 10
	forEach(t, everyPolicy, func(t *testing.T, policy ember.Policy) {
		c := open[int, any](t, ember.WithMaxMemory(budget), ember.WithPolicy(policy))
		var pages [40]*sharedPage
		for i := range pages {
			pages[i] = newSharedPage(16 << 10)
		}
		together(4, func(worker int) {
			for i := range 1000 {
				if err := c.Set((worker*31+i)%200, &pageRow{page: pages[i/10%len(pages)]}); err != nil {
					assert.ErrorIs(t, err, ember.ErrOutOfMemory)
				}
				if assert.LessOrEqual(t, c.Stats().UsedBytes, int64(budget)); i%400 == 399 {
					c.Clear()
				}
			}
		})
		c.DeleteFunc(func(int, any) bool { return true })
		assert.Eventually(t, func() bool { return c.Stats().SharedBytes == 0 }, time.Minute, time.Millisecond)
	})
}

func TestAValueMayPointToItsCache(t *testing.T) {
	onHeapOnly(t)
	c := open[int, any](t, ember.WithMaxMemory(1<<20))
	for i := range 100 {
		mustSet[int, any](t, c, i, &struct{ cache *ember.Cache[int, any] }{c})
	}
	assert.Less(t, c.Stats().UsedBytes, int64(100*200))
}

func TestWithSharedIsOnlyForNew(t *testing.T) {
	assert.ErrorContains(t, open[int, any](t).Configure(ember.WithShared[sharedPage]()), "WithShared")
}
