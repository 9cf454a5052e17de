package nearcache

// This file sends scripts through the user's client, whatever that client's timeouts and retries.
//
// The client resends a command whose reply was lost, so each write carries a lane and a serial number.
// A lane belongs to one write at a time, and its serials only rise. The server keeps a receipt for each
// lane and partition: the last serial and its reply. A repeat gets the same reply and changes nothing.
// Lanes are reused, so receipts number with concurrent writes and not with all writes.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
)

const (
	// receiptMargin is how long a receipt outlasts the retries of its write, for a copy delayed in the network.
	receiptMargin = time.Minute
	// movePause is the wait between attempts on a slot that is being moved.
	movePause = 20 * time.Millisecond
)

type server struct {
	client  redis.UniversalClient
	timeout time.Duration
	closed  <-chan struct{}

	mu        sync.Mutex // guards idleLanes
	idleLanes []*lane
}

type lane struct {
	id     string
	serial int64
}

// run runs a script that is safe to repeat, on whichever node has the key.
func (s *server) run(ctx context.Context, script *redis.Script, at place, args ...any) (*redis.Cmd, error) {
	cmd, err := exchange(ctx, s, func(ctx context.Context) (*redis.Cmd, error) { return s.route(ctx, script, at, args) })
	if err == nil && at.unreachable.Load() {
		at.unreachable.Store(false) // or the next GetOrLoad would pass over what was just written
	}
	return cmd, err
}

// write runs a script at most once. ok is false if the script replied nil.
func (s *server) write(ctx context.Context, script *redis.Script, at place, args ...any) (reply string, ok bool, err error) {
	l := s.takeLane()
	defer s.returnLane(l)
	l.serial++
	cmd, err := s.run(ctx, script, at, slices.Concat([]any{l.id, l.serial, millis(s.timeout + receiptMargin)}, args)...)
	if err != nil || cmd.Val() == nil {
		return "", false, err
	}
	reply, err = cmd.Text()
	return reply, err == nil, err
}

func (s *server) takeLane() *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.idleLanes) - 1
	if last < 0 {
		return &lane{id: rand.Text()}
	}
	l := s.idleLanes[last]
	s.idleLanes = s.idleLanes[:last]
	return l
}

func (s *server) returnLane(l *lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idleLanes = append(s.idleLanes, l)
}

// route waits out the move of a slot, which can outlast the client's own few attempts.
func (s *server) route(ctx context.Context, script *redis.Script, at place, args []any) (*redis.Cmd, error) {
	_, clustered := s.client.(*redis.ClusterClient)
	for {
		cmd, err := eval(ctx, s.client, script, at, args)
		if !clustered || !isMoving(err) || !sleep(ctx, movePause) {
			return cmd, err
		}
	}
}

func eval(ctx context.Context, on redis.Scripter, script *redis.Script, at place, args []any) (*redis.Cmd, error) {
	cmd := script.Run(ctx, on, []string{at.guard, at.name}, slices.Concat([]any{at.scope}, args)...)
	if errors.Is(cmd.Err(), redis.Nil) {
		return cmd, nil
	}
	return cmd, cmd.Err()
}

// exchange runs talk within the timeout, and turns its failure into one of this package's errors.
func exchange[T any](ctx context.Context, s *server, talk func(context.Context) (T, error)) (T, error) {
	select {
	case <-s.closed:
		var zero T
		return zero, ember.ErrClosed
	default:
	}
	result, err := await(ctx, s.timeout, talk)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, ctx.Err()
	case isAnswer(err) && !isPassing(err):
		return result, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return result, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// await returns when talk does, ctx ends or timeout passes. go-redis never interrupts a read for a
// cancelled context, and by default not for a deadline either, so talk runs on a goroutine that can be left behind.
func await[T any](ctx context.Context, timeout time.Duration, talk func(context.Context) (T, error)) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var (
		result T
		err    error
		done   = make(chan struct{})
	)
	go func() {
		defer close(done)
		result, err = talk(limited)
	}()
	select {
	case <-done:
		if !errors.Is(err, context.DeadlineExceeded) || limited.Err() == nil {
			return result, err
		}
	case <-limited.Done():
	}
	// Not DeadlineExceeded, which callers would take for their own.
	return zero, fmt.Errorf("no answer within %v", timeout)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// isAnswer reports whether err came from the server and not from the way to it.
func isAnswer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func isMoving(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err)
}

// isPassing reports whether the server answered that it cannot serve just now.
func isPassing(err error) bool {
	return isMoving(err) || redis.IsLoadingError(err) || redis.IsClusterDownError(err) || redis.IsMasterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsMaxClientsError(err) || redis.HasErrorPrefix(err, "BUSY ")
}
