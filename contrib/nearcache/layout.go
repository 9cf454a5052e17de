package nearcache

// Every process must split a namespace in the same way, so the servers decide how, and not the type of the client:
// a ClusterClient can stand before one server, as Sentinel's routing client does, and a Client before a cluster of one.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A topology finds the primary that has a key.
type topology struct {
	primary func(ctx context.Context, key string) (*redis.Client, error)
	refresh func(ctx context.Context) // asks for a new slot map, without waiting
	direct  bool                      // the client has one address, and trusts whichever server answers there
}

func topologyOf(client redis.UniversalClient) (topology, error) {
	switch client := client.(type) {
	case *redis.Client:
		if client != nil {
			only := func(context.Context, string) (*redis.Client, error) { return client, nil }
			return topology{primary: only, refresh: func(context.Context) {}, direct: true}, nil
		}
	case *redis.ClusterClient:
		if client != nil {
			return topology{primary: client.MasterForKey, refresh: client.ReloadState}, nil
		}
	}
	return topology{}, fmt.Errorf("nearcache: the client must be a non-nil *redis.Client or *redis.ClusterClient, not this %T", client)
}

// owners returns each partition's primary, or nil where that is known to have failed.
// It uses the network only until the client has its first slot map.
func (t topology) owners(ctx context.Context, partitions layout) (nodes []*redis.Client, _ error) {
	for _, p := range partitions {
		node, err := t.primary(ctx, p.guard)
		if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// layout returns the namespace's partitions. It asks the server until it has had an answer.
func (s *server) layout(ctx context.Context) (layout, error) {
	if known := s.knownLayout.Load(); known != nil {
		return *known, nil
	}
	return exchange(ctx, s, s.learnLayout)
}

func (s *server) learnLayout(ctx context.Context) (layout, error) {
	partitions := s.split(clusterPartitions)
	nodes, err := s.owners(ctx, partitions)
	if err != nil {
		return nil, err
	}
	// Several primaries count as a cluster, even if they are single servers in a slot map that the user wrote.
	if nodes = slices.Compact(nodes); len(nodes) == 1 && nodes[0] != nil {
		err := nodes[0].Eval(ctx, "#!lua flags=no-cluster,no-writes,allow-stale\nreturn 1", nil).Err()
		if err == nil {
			partitions = s.split(1)
		} else if !strings.Contains(err.Error(), "'no-cluster'") {
			return nil, err
		}
	}
	s.knownLayout.CompareAndSwap(nil, &partitions)
	s.unreached.Store(false)
	return *s.knownLayout.Load(), nil
}
