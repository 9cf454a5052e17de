package loading

// A loader that waits for another call must give up its slot, so it must be known. Its context usually
// tells. But it may pass on another, so under a limit its stack carries a mark that leads to its Call.

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ember/ember/internal/stackmark"
)

// marked has the calls, of all groups, whose loaders are running under a limit.
var marked struct {
	count atomic.Int32

	mu    sync.Mutex // guards the rest
	calls map[stackmark.Mark]*Call
	spare []stackmark.Mark // reused, since a mark takes a stack frame for each digit
}

// Do calls loader, which is c's. Under a limit it marks the stack meanwhile.
func (c *Call) Do(loader func()) {
	if c.slot == nil {
		loader()
		return
	}
	mark := takeMark(c)
	defer releaseMark(mark)
	stackmark.Call(mark, loader)
}

func takeMark(c *Call) (mark stackmark.Mark) {
	marked.mu.Lock()
	defer marked.mu.Unlock()
	if last := len(marked.spare) - 1; last >= 0 {
		mark, marked.spare = marked.spare[last], marked.spare[:last]
	} else {
		mark = stackmark.New()
	}
	if marked.calls == nil {
		marked.calls = map[stackmark.Mark]*Call{}
	}
	marked.calls[mark] = c
	marked.count.Add(1)
	return mark
}

func releaseMark(mark stackmark.Mark) {
	marked.mu.Lock()
	defer marked.mu.Unlock()
	delete(marked.calls, mark)
	marked.spare = append(marked.spare, mark)
	marked.count.Add(-1)
}

// running returns the call whose loader this goroutine runs under a limit, or nil.
func running() *Call {
	if marked.count.Load() == 0 {
		return nil
	}
	marks := stackmark.Marks()
	marked.mu.Lock()
	defer marked.mu.Unlock()
	for _, mark := range marks {
		if c := marked.calls[mark]; c != nil {
			return c
		}
	}
	return nil
}

// A Caller is the loaders that cannot go on while a goroutine waits. It is zero for a goroutine that is no loader.
type Caller struct {
	enclosing *Call // known by the context
	running   *Call // known by the stack
}

// Caller identifies the calling goroutine, which may come to wait for a call of g under ctx.
// Reading the stack takes microseconds, so only a group with a limit does that.
func (g *Group) Caller(ctx context.Context) Caller {
	by := Caller{enclosing: Enclosing(ctx)}
	if g.Limited() {
		by.running = running()
	}
	if by.running != nil && by.enclosing != nil && by.enclosing.slot != nil {
		by.enclosing = nil // it is the same call, or one on another goroutine whose context the loader has at hand
	}
	return by
}

// BeginWait is Call.BeginWait for each of by's loaders.
func (by Caller) BeginWait(other *Call) bool {
	if !by.enclosing.BeginWait(other) {
		return false
	}
	if !by.running.BeginWait(other) {
		by.enclosing.EndWait(other)
		return false
	}
	return true
}

// EndWait ends a wait that BeginWait allowed.
func (by Caller) EndWait(other *Call) {
	by.enclosing.EndWait(other)
	by.running.EndWait(other)
}
