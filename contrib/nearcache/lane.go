package nearcache

// The client resends a command whose reply was lost, so each write carries a lane and a serial number.
// A lane belongs to one write at a time, and its serials only rise. The server keeps a receipt for each
// lane and partition: the last serial and its reply. A repeat gets the same reply and changes nothing.
// Lanes are reused, so receipts number with concurrent writes and not with all writes.

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// receiptMargin is how long a receipt outlasts the retries of its write, for a copy delayed in the network.
const receiptMargin = time.Minute

type lane struct {
	id     string
	serial int64
}

type lanes struct {
	mu   sync.Mutex // guards idle
	idle []*lane
}

// write runs a script at most once. ok is false if the script returned false.
func (s *server) write(ctx context.Context, script *redis.Script, at place, args ...any) (text string, ok bool, err error) {
	l := s.lanes.take()
	defer s.lanes.giveBack(l)
	l.serial++
	r := s.send(ctx, at.request(script, slices.Concat([]any{l.id, l.serial, millis(s.timeout + receiptMargin)}, args)...))[0]
	text, ok = r.value.(string)
	return text, ok, r.err
}

func (ls *lanes) take() *lane {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	last := len(ls.idle) - 1
	if last < 0 {
		return &lane{id: rand.Text()}
	}
	l := ls.idle[last]
	ls.idle = ls.idle[:last]
	return l
}

func (ls *lanes) giveBack(l *lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.idle = append(ls.idle, l)
}
