package ember

import (
	"errors"
	"fmt"

	"github.com/ember/ember/internal/sizeof"
)

// Test for these errors with [errors.Is]: most come wrapped, with details.
var (
	// ErrOutOfMemory means that the cache is full and its policy has nothing that it may evict.
	ErrOutOfMemory = errors.New("ember: the cache is full and its policy can evict nothing; delete keys, raise the limit or choose an allkeys policy")
	// ErrTooLarge means that an entry would not fit even in an empty cache, or is above [WithMaxEntrySize]. No other key was evicted for it.
	ErrTooLarge = errors.New("ember: the entry is too large; raise WithMaxMemory or WithMaxEntrySize, or store less")
	// ErrUnmeasurable means that the size of a key or value could not be found. The error names the cause and the remedy.
	ErrUnmeasurable = sizeof.ErrUnmeasurable
	// ErrInvalidTTL means that a write's TTL or idle timeout is not positive, that its [ExpireAt] is zero, or that its expiry options conflict.
	ErrInvalidTTL = errors.New("ember: invalid TTL")
	// ErrInvalidKey means that a key is not equal to itself, so that it could never be read back.
	ErrInvalidKey = errors.New("ember: the key holds a NaN and could never be found; use math.Float64bits of it")
	// ErrOverflow means that the result of [Incr] does not fit the value's type.
	ErrOverflow = errors.New("ember: the counter would overflow; use a wider type or a smaller delta")
	// ErrNotFound is what a loader returns when its source has no such key. See [WithNegativeTTL].
	ErrNotFound = errors.New("ember: not found")
	// ErrLoadCycle means that a loader asked for a key whose load is waiting for that loader, directly or through others.
	ErrLoadCycle = errors.New("ember: a loader asked for a key whose load waits for that loader; read the source directly")
	// ErrClosed means that the cache was used after [Cache.Close].
	ErrClosed = errors.New("ember: the cache is closed; make another with New")
)

func isAboutRoom(err error) bool {
	return errors.Is(err, ErrOutOfMemory) || errors.Is(err, ErrTooLarge)
}

// A PanicError is what callers get when the load that they waited for ended in a panic
// or in runtime.Goexit. The caller that started the load gets the panic itself.
type PanicError struct {
	Value any    // what was passed to panic, or nil for runtime.Goexit
	Stack []byte // the loader's stack
}

func (e *PanicError) Error() string {
	if e.Value == nil {
		return "ember: the loader called runtime.Goexit"
	}
	return fmt.Sprintf("ember: the loader panicked: %v", e.Value)
}
