// Package nearcache puts an ember cache in front of Redis or Valkey, and keeps
// the local copies of any number of processes coherent with the server.
//
// Reads go to the local copy, then the server, then the loader. Writes go to the server, whose client
// tracking then invalidates every copy. A process sees its own writes at once. It sees anyone else's as
// soon as the invalidation arrives, and within [Config.MaxStaleness] even if it never does.
//
// It needs Redis 7.0 or Valkey, as a single server or a cluster.
package nearcache

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
)

// A Cache is one process's view of a namespace on the server. It is safe for concurrent use.
// Callers share the values that it returns, and must not modify them.
type Cache[K comparable, V any] struct {
	local   *ember.Cache[K, localCopy[V]]
	tracker *tracker
	server  *server
	loads   *ember.Cache[loadKey[K], V] // stores nothing: it lets callers share a load
	config  Config[K, V]

	stop       context.CancelFunc
	background sync.WaitGroup
	counts     *counts // apart, so that counting does not take a cache line from local hits
}

type counts struct {
	serverReads, loads, unstoredLoads, invalidations atomic.Uint64
}

// New returns a Cache on client, which must be a [*redis.Client] or a [*redis.ClusterClient].
// It does not wait for the server; see [Cache.Ready]. Call [Cache.Close] before closing the client.
func New[K comparable, V any](client redis.UniversalClient, config Config[K, V]) (*Cache[K, V], error) {
	topology, partitions, err := topologyOf(client)
	if err != nil {
		return nil, err
	}
	if err := config.resolve(); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{config: config, counts: new(counts)}

	// The timeouts of both caches are backstops: exchanges and loaders have their own.
	options := []ember.Option{ember.WithMaxMemory(config.MaxMemory), ember.WithLoadTimeout(2 * config.Timeout), ember.WithLogger(config.Logger)}
	if config.Sizer != nil {
		options = append(options, ember.WithSizer(func(k K, held localCopy[V]) int64 { return config.Sizer(k, held.value) }))
	}
	if c.local, err = ember.New[K, localCopy[V]](options...); err != nil {
		return nil, fmt.Errorf("nearcache: Config.MaxMemory or Config.Sizer: %w", err)
	}
	if c.loads, err = ember.New[loadKey[K], V](ember.WithLoadTimeout(c.loadLimit()), ember.WithLogger(config.Logger)); err != nil {
		c.local.Close()
		return nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.server = &server{client: client, timeout: config.Timeout, closed: ctx.Done()}
	sweeps := make(chan struct{}, 1)
	c.tracker = &tracker{
		namespace: newNamespace(config.Namespace, partitions),
		topology:  topology,
		staleness: config.MaxStaleness,
		logger:    config.Logger,
		changed:   c.invalidate,
		sweep: func() {
			select {
			case sweeps <- struct{}{}:
			default:
			}
		},
	}
	c.background.Go(func() { c.tracker.run(ctx) })
	c.background.Go(func() { c.sweepOn(ctx, sweeps) })
	return c, nil
}

// Ready waits until local copies of all keys can be served. If ctx ends first, the error also
// says what stood in the way. A Cache that is not ready works, but sends reads to the server.
func (c *Cache[K, V]) Ready(ctx context.Context) error {
	for !c.tracker.covers() {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-c.server.closed:
			return ember.ErrClosed
		case <-ctx.Done():
			if trouble := c.tracker.trouble.Load(); trouble != nil {
				return fmt.Errorf("nearcache: %w before tracking began: %w", ctx.Err(), *trouble)
			}
			return ctx.Err()
		}
	}
	return nil
}

// Close stops tracking and drops the local copies. Later calls return [ember.ErrClosed].
// It leaves the client open and the server's data in place.
func (c *Cache[K, V]) Close() error {
	c.stop()
	c.background.Wait()
	c.loads.Close()
	return c.local.Close()
}

// ServerKey returns the name of key on the server, for other clients to write or delete.
func (c *Cache[K, V]) ServerKey(key K) (string, error) {
	at, err := c.locate(key)
	return at.name, err
}

// Stats describes a [Cache]. Local hits are not counted, which keeps them cheap.
type Stats struct {
	Tracking         bool   // local copies of all keys can be served
	Entries          int    // local copies
	UsedBytes        int64  // what they count against MaxMemory
	ServerReads      uint64 // reads sent to the server
	Loads            uint64 // calls of loaders
	UnstoredLoads    uint64 // loaded values that a write overtook or the server did not take
	Invalidations    uint64 // changes announced by the server
	TrackingFailures uint64 // times that a tracking connection ended or could not be made
}

// Stats returns the present figures.
func (c *Cache[K, V]) Stats() Stats {
	return Stats{
		Tracking:         c.tracker.covers(),
		Entries:          c.local.Len(),
		UsedBytes:        c.local.Stats().UsedBytes,
		ServerReads:      c.counts.serverReads.Load(),
		Loads:            c.counts.loads.Load(),
		UnstoredLoads:    c.counts.unstoredLoads.Load(),
		Invalidations:    c.counts.invalidations.Load(),
		TrackingFailures: c.tracker.failures.Load(),
	}
}

// locate refuses a key that does not decode to itself: no announcement could find its local copy.
func (c *Cache[K, V]) locate(key K) (place, error) {
	encoded, err := c.config.KeyCodec.Append(nil, key)
	if err != nil {
		return place{}, fmt.Errorf("%w to encode the key: %w", ErrCodec, err)
	}
	at := c.tracker.place(encoded)
	decoded, err := c.config.KeyCodec.Decode(encoded)
	if err != nil {
		return place{}, fmt.Errorf("%w to decode the key: %w", ErrCodec, err)
	}
	if decoded != key {
		return place{}, fmt.Errorf("%w: this %T key does not decode to itself; use keys without pointers, times or NaNs", ErrCodec, key)
	}
	return at, nil
}

func (c *Cache[K, V]) encode(value V) (string, error) {
	encoded, err := c.config.Codec.Append(nil, value)
	if err != nil {
		return "", fmt.Errorf("%w to encode the value: %w", ErrCodec, err)
	}
	return string(encoded), nil
}

func (c *Cache[K, V]) decode(stored string) (V, error) {
	value, err := c.config.Codec.Decode([]byte(stored))
	if err != nil {
		var zero V
		return zero, fmt.Errorf("%w to decode a value in namespace %q: %w", ErrCodec, c.config.Namespace, err)
	}
	return value, nil
}
