// Package nearcache puts an ember cache in front of Redis or Valkey, and keeps
// the local copies of any number of processes coherent with the server.
//
// Reads go to the local copy, then the server, then the loader. Writes go to the server, whose client
// tracking then invalidates every copy. A process sees its own writes at once. It sees anyone else's as
// soon as the invalidation arrives, and within [Config.MaxStaleness] even if it never does.
//
// It needs Redis 7.0 or Valkey, as a single server, under Sentinel or as a cluster.
package nearcache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember"
)

// A Cache is one process's view of a namespace on the server. It is safe for concurrent use.
// Callers share the values that it returns, and must not modify them.
type Cache[K comparable, V any] struct {
	local    *ember.Cache[K, localCopy[V]]
	tracker  *tracker
	server   *server
	claimant *claimant
	loads    *ember.Cache[loadKey[K], outcome[V]] // stores nothing: it lets callers share a load
	config   Config[K, V]

	stop       context.CancelFunc
	background sync.WaitGroup

	// These are apart, so that changing them does not take a cache line from local hits.
	reads  *sharedReads[K, V]
	counts *counts
}

// New returns a Cache on client, which must be a [*redis.Client] or a [*redis.ClusterClient].
// It does not wait for the server; see [Cache.Ready]. Call [Cache.Close] before closing the client.
func New[K comparable, V any](client redis.UniversalClient, config Config[K, V]) (*Cache[K, V], error) {
	topology, err := topologyOf(client)
	if err != nil {
		return nil, err
	}
	if err := config.resolve(); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{config: config, reads: &sharedReads[K, V]{latest: new(tagDeletion)}, counts: new(counts)}
	if c.local, err = newLocal(config); err != nil {
		return nil, fmt.Errorf("nearcache: Config.MaxMemory, Config.Sizer or Config.LocalOptions: %w", err)
	}
	// The timeout is a backstop: exchanges and loaders have their own.
	if c.loads, err = ember.New[loadKey[K], outcome[V]](ember.WithLoadTimeout(c.loadLimit()), ember.WithLogger(config.Logger)); err != nil {
		c.local.Close()
		return nil, err
	}

	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.server = &server{
		namespace: newNamespace(config.Namespace),
		topology:  topology,
		client:    client,
		mark:      markOf(config.KeyCodec, config.Codec),
		timeout:   config.Timeout,
		lifetime:  ctx,
	}
	c.claimant = &claimant{server: c.server, id: rand.Text(), ttl: c.loadLimit()}
	c.tracker = &tracker{
		server:      c.server,
		staleness:   config.MaxStaleness,
		redial:      config.RedialInterval,
		logger:      config.Logger,
		changed:     c.invalidate,
		revocations: make(chan struct{}, 1),
	}
	c.background.Go(func() {
		if partitions := c.tracker.awaitLayout(ctx); partitions != nil {
			c.background.Go(func() { c.server.finishAbandoned(ctx, partitions) })
			c.tracker.run(ctx, partitions)
		}
	})
	c.background.Go(func() { c.freeRevoked(ctx, c.tracker.revocations) })
	return c, nil
}

// newLocal makes the cache of local copies. No option of ember's can break a guarantee: a copy
// is served by its own deadline and lease, and stored only after a check of its own.
func newLocal[K comparable, V any](config Config[K, V]) (*ember.Cache[K, localCopy[V]], error) {
	options := []ember.Option{ember.WithLogger(config.Logger), ember.WithCodec[localCopy[V]](noCodec[localCopy[V]]{})}
	if config.MaxMemory > 0 {
		options = append(options, ember.WithMaxMemory(config.MaxMemory))
	}
	if config.Sizer != nil {
		options = append(options, ember.WithSizer(func(k K, held localCopy[V]) int64 { return config.Sizer(k, held.value) }))
	}
	options = append(options, config.LocalOptions...)
	local, err := ember.New[K, localCopy[V]](options...)
	if err != nil || local.Stats().MaxMemory > 0 {
		return local, err
	}
	// Options cannot be looked into, so only the cache can tell that they set no limit.
	local.Close()
	return ember.New[K, localCopy[V]](append(options, ember.WithMaxMemory(defaultMaxMemory))...)
}

var errHeapOnly = errors.New("local copies must stay on the heap, where they can be revoked together; leave the option out")

// noCodec makes ember refuse WithOffHeap, which would give each local copy a lease of its own that nothing revokes.
type noCodec[T any] struct{}

func (noCodec[T]) CheckType() error                      { return errHeapOnly }
func (noCodec[T]) Append([]byte, T) ([]byte, error)      { return nil, errHeapOnly }
func (noCodec[T]) Decode([]byte) (none T, problem error) { return none, errHeapOnly }

// Ready waits until local copies of all keys can be served. If ctx ends first, the error also
// says what stood in the way. A Cache that is not ready works, but sends reads to the server.
func (c *Cache[K, V]) Ready(ctx context.Context) error {
	for !c.tracker.covers() {
		select {
		case <-time.After(2 * time.Millisecond):
		case <-c.server.lifetime.Done():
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
// The name depends on whether the server is a cluster, so until it has first answered, ServerKey asks it.
func (c *Cache[K, V]) ServerKey(key K) (string, error) {
	at, err := c.locate(context.Background(), key)
	return at.name, err
}

func (c *Cache[K, V]) locate(ctx context.Context, key K) (place, error) {
	encoded, err := c.encodeKey(key)
	if err != nil {
		return place{}, err
	}
	partitions, err := c.server.layout(ctx)
	if err != nil {
		return place{}, err
	}
	return partitions.place(encoded), nil
}
