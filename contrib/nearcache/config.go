package nearcache

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ember/ember"
)

// Config describes a [Cache]. Only Namespace is required.
type Config[K comparable, V any] struct {
	// Namespace keeps this cache's keys and tags apart from others on the server. It may hold any bytes.
	// Processes that share it must share their codecs.
	Namespace string
	// TTL is the lifetime of a value whose write or loader gives none. Zero means no limit.
	TTL time.Duration

	// MaxStaleness is how long after a write another process can still serve the old value when its
	// connection is lost or silent. The default is one second, and the least is 10 ms.
	// Keep it well above the round trip to the server, or no local copy is served.
	MaxStaleness time.Duration
	// Timeout limits each exchange with the server, retries included. The default is two seconds.
	Timeout time.Duration
	// LoadTimeout limits each call of a loader, and the wait for other processes' loads. The default is 30 seconds.
	LoadTimeout time.Duration
	// RedialInterval is how often a new connection checks that the client's address still leads to the tracked server.
	// The default is half of MaxStaleness, but at least 100 ms. A ClusterClient needs no check.
	RedialInterval time.Duration

	// MaxMemory limits the bytes held by local copies. The default is 64 MiB, unless LocalOptions set a limit.
	MaxMemory int64
	// Sizer gives the size of a local copy, for types that ember cannot measure. See [ember.WithSizer].
	Sizer func(K, V) int64
	// LocalOptions configure the ember cache of local copies: its budget, name, policy, statistics and so on. They do not
	// affect the server or loaders. Options that name the value's type, such as a listener, are refused, as is WithOffHeap.
	LocalOptions []ember.Option

	// Codec encodes values. By default strings are stored as they are,
	// integers in decimal, and other types by [ember.DefaultCodec].
	//
	// A codec whose bytes depend on the type's layout, as that one's do, has a method Fingerprint() uint64.
	// A value written under another fingerprint is not decoded; see [ErrTypeMismatch].
	Codec ember.Codec[V]
	// KeyCodec encodes keys, with the same default. Equal keys must give equal
	// bytes, and a key that does not decode to itself is refused.
	KeyCodec ember.Codec[K]

	// Logger is told when tracking stops, when a loaded value cannot be stored, and when a loader
	// panics on a goroutine other than its caller's. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	minStaleness     = 10 * time.Millisecond
	defaultMaxMemory = 64 << 20
)

// resolve checks c and fills in its defaults.
func (c *Config[K, V]) resolve() (err error) {
	c.MaxStaleness = cmp.Or(c.MaxStaleness, time.Second)
	c.Timeout = cmp.Or(c.Timeout, 2*time.Second)
	c.LoadTimeout = cmp.Or(c.LoadTimeout, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("namespace", c.Namespace)

	switch {
	case c.Namespace == "":
		return errors.New("nearcache: Config.Namespace is empty")
	case c.TTL < 0:
		return fmt.Errorf("%w: Config.TTL is %v", ember.ErrInvalidTTL, c.TTL)
	case c.MaxStaleness < minStaleness:
		return fmt.Errorf("nearcache: Config.MaxStaleness is %v; the least is %v", c.MaxStaleness, minStaleness)
	case c.Timeout < 0:
		return fmt.Errorf("nearcache: Config.Timeout is negative: %v", c.Timeout)
	case c.LoadTimeout < 0:
		return fmt.Errorf("nearcache: Config.LoadTimeout is negative: %v", c.LoadTimeout)
	case c.RedialInterval < 0:
		return fmt.Errorf("nearcache: Config.RedialInterval is negative: %v", c.RedialInterval)
	case c.MaxMemory < 0:
		return fmt.Errorf("nearcache: Config.MaxMemory is negative: %d", c.MaxMemory)
	}
	c.MaxStaleness, c.Timeout, c.LoadTimeout = min(c.MaxStaleness, forever), min(c.Timeout, forever), min(c.LoadTimeout, forever)

	if c.Codec, err = codecOrDefault(c.Codec); err != nil {
		return fmt.Errorf("nearcache: set Config.Codec: %w", err)
	}
	if c.KeyCodec, err = codecOrDefault(c.KeyCodec); err != nil {
		return fmt.Errorf("nearcache: set Config.KeyCodec: %w", err)
	}
	return nil
}
