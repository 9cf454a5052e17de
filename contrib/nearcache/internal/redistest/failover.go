//go:build unix

package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// StartReplica runs a replica of s until the test ends, and waits until it receives s's writes.
func (s *Server) StartReplica(t testing.TB) *Server {
	t.Helper()
	ctx, admin := t.Context(), s.Client(t)
	require.NoError(t, admin.ConfigSet(ctx, "repl-diskless-sync", "no").Err())
	replica := Start(t, "--replicaof", host, s.port())
	settle(t, func(t *assert.CollectT) { assert.Contains(t, admin.Info(ctx, "replication").Val(), "state=online") })
	return replica
}

// Promote makes s a primary.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	require.NoError(t, s.Client(t).Do(t.Context(), "replicaof", "no", "one").Err())
}

// Demote makes s a replica that never catches up with primary, and so keeps its data and connections.
func (s *Server) Demote(t testing.TB, primary *Server) {
	t.Helper()
	admin := s.Client(t)
	require.NoError(t, admin.ConfigSet(t.Context(), "masterauth", "wrong").Err())
	require.NoError(t, admin.Do(t.Context(), "replicaof", host, primary.port()).Err())
}

const groupName = "group"

// A Sentinel watches one primary and its replicas.
type Sentinel struct {
	addr  string
	admin *redis.SentinelClient
}

// StartSentinel runs a Sentinel until the test ends.
func StartSentinel(t testing.TB, primary *Server) *Sentinel {
	t.Helper()
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendln(nil, "sentinel monitor", groupName, host, primary.port(), 1), 0o600))
	s := &Sentinel{addr: Start(t, config, "--sentinel").Addr}
	s.admin = redis.NewSentinelClient(&redis.Options{Addr: s.addr})
	t.Cleanup(func() { s.admin.Close() })
	// By default, a Sentinel that was not scheduled for two seconds does nothing for the next thirty.
	require.NoError(t, s.admin.Process(t.Context(), redis.NewStatusCmd(t.Context(), "sentinel", "debug", "tilt-trigger", 60_000)))
	return s
}

// Client returns a client of the group, which is closed when the test ends. One that routes is a ClusterClient.
func (s *Sentinel) Client(t testing.TB, routing bool) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{MasterName: groupName, Addrs: []string{s.addr}, RouteRandomly: routing})
	t.Cleanup(func() { client.Close() })
	return client
}

// Primary returns the address that the Sentinel gives to clients, or "" if it does not answer.
func (s *Sentinel) Primary() string {
	addr, err := s.admin.GetMasterAddrByName(context.Background(), groupName).Result()
	if err != nil {
		return ""
	}
	return net.JoinHostPort(addr[0], addr[1])
}

// FailOver returns once the Sentinel has promoted successor, the only replica.
func (s *Sentinel) FailOver(t testing.TB, successor *Server) {
	t.Helper()
	ctx := t.Context()
	settle(t, func(t *assert.CollectT) { assert.NoError(t, s.admin.Failover(ctx, groupName).Err()) })
	settle(t, func(t *assert.CollectT) { assert.Equal(t, successor.Addr, s.Primary()) })
}
