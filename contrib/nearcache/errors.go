package nearcache

import (
	"errors"
	"fmt"
)

// Test for these errors with [errors.Is]: they come wrapped, with their cause.
// Calls also return ember's ErrInvalidTTL, ErrOverflow and ErrClosed.
var (
	// ErrUnavailable means that the server gave no answer in time, or cannot serve the key just now.
	// A write that returns it, or its context's error, takes effect once or not at all.
	ErrUnavailable = errors.New("nearcache: the server is unavailable")
	// ErrRefused means that the server answered with an error, such as being full or denying permission.
	ErrRefused = errors.New("nearcache: the server refused the command")
	// ErrCodec means that a key or value could not be encoded, or that stored bytes could not be decoded.
	ErrCodec = errors.New("nearcache: the codec failed")
	// ErrTypeMismatch means that the value was written for another layout of the key's or value's type, as by a process
	// of another version, and so was not decoded. A load or a write replaces it. It also matches [ErrCodec].
	ErrTypeMismatch = fmt.Errorf("%w: the value was written for another layout of its type", ErrCodec)
)

func isServerFailure(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrRefused)
}
