package nearcache

// This file bounds the time of a talk with the server, whatever the client's options, and sorts its failures.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
)

// exchange runs talk within the timeout, and turns its failure into one of this package's errors.
func exchange[T any](ctx context.Context, s *server, talk func(context.Context) (T, error)) (T, error) {
	if s.lifetime.Err() != nil {
		var zero T
		return zero, ember.ErrClosed
	}
	result, err := await(ctx, s.timeout, talk)
	if err != nil {
		err = s.failure(ctx, err)
	}
	return result, err
}

// failure counts err, and returns it as one of this package's errors or as the error of ctx.
func (s *server) failure(ctx context.Context, err error) error {
	if ended := whyEnded(ctx); ended != nil {
		return ended
	}
	s.failures.Add(1)
	if isAnswer(err) && !isPassing(err) {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// whyEnded is ctx.Err, but also looks at the deadline, which can end a read or a dial just before it ends ctx.
func whyEnded(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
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
		if !errors.Is(err, context.DeadlineExceeded) || whyEnded(limited) == nil {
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
		redis.IsReadOnlyError(err) || isElsewhere(err) || redis.IsNoReplicasError(err) ||
		redis.IsMaxClientsError(err) || redis.HasErrorPrefix(err, "BUSY ")
}

// signal leaves a request in a channel with room for one, without waiting.
func signal(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}
