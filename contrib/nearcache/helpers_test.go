//go:build unix

package nearcache_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// These tests talk to other processes, so they use real time. Those that need something
// not to have happened yet hold it back with a network, and do not rely on being quick.

func TestMain(m *testing.M) { redistest.Main(m) }

const (
	staleness = 300 * time.Millisecond
	patience  = 20 * time.Second
)

type (
	textCache  = nearcache.Cache[string, string]
	textConfig = nearcache.Config[string, string]
)

// brisk is for tests of heartbeats and leases. A busy machine can end its tracking at any moment.
var brisk = textConfig{MaxStaleness: staleness}

// create returns a cache that may not be ready. By default its lease outlasts the test.
func create[K comparable, V any](t *testing.T, client redis.UniversalClient, config nearcache.Config[K, V]) *nearcache.Cache[K, V] {
	t.Helper()
	config.Namespace = cmp.Or(config.Namespace, "test")
	config.MaxStaleness = cmp.Or(config.MaxStaleness, time.Hour)
	config.Timeout = cmp.Or(config.Timeout, patience)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	c, err := nearcache.New(client, config)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func open[K comparable, V any](t *testing.T, client redis.UniversalClient, config nearcache.Config[K, V]) *nearcache.Cache[K, V] {
	t.Helper()
	c := create(t, client, config)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, c.Ready(ctx))
	return c
}

// steady returns a cache whose lease outlasts the test, so that only announcements can end a copy.
func steady(t *testing.T, client redis.UniversalClient) *textCache {
	t.Helper()
	return open(t, client, textConfig{})
}

// dial returns a client that is closed when the test ends.
func dial(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func eventually(t *testing.T, check func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 5*time.Millisecond)
}

// must unwraps a result whose error would be a fault.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

const absent = "(absent)"

// get returns the value, absent, or the error's text.
func get(c *textCache, key string) string {
	return describe(c.Get(context.Background(), key))
}

func describe(value string, found bool, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case !found:
		return absent
	}
	return value
}

func sees(t *testing.T, c *textCache, key, want string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) { assert.Equal(t, want, get(c, key)) })
}

// holds waits until c serves want from a local copy.
func holds(t *testing.T, c *textCache, key, want string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		get(c, key)
		reads := c.Stats().ServerReads
		assert.Equal(t, want, get(c, key))
		assert.Equal(t, reads, c.Stats().ServerReads)
	})
}

// drained waits until c has applied every announcement so far, which come in order.
func drained(t *testing.T, c *textCache, admin *redis.Client) {
	t.Helper()
	require.NoError(t, admin.Set(t.Context(), must(c.ServerKey("drained")), "", 0).Err())
	holds(t, c, "drained", "")
	require.NoError(t, admin.Del(t.Context(), must(c.ServerKey("drained"))).Err())
	sees(t, c, "drained", absent)
}

func async[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// A gate is a loader, or a reply, that waits to be let through.
type gate struct {
	reached, opened chan struct{}
}

func newGate() *gate { return &gate{make(chan struct{}), make(chan struct{})} }

func (g *gate) pass() {
	close(g.reached)
	<-g.opened
}

func (g *gate) open() { close(g.opened) }

// numbered returns the keys "0", "1" and so on.
func numbered(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

func loaded(value string) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) { return value, nil }
}

// loader returns a loader for one call, which waits at the gate.
func (g *gate) loader(value string) func(context.Context, string) (string, error) {
	return func(context.Context, string) (string, error) {
		g.pass()
		return value, nil
	}
}

func loadedMany(value string) func(context.Context, []string) (map[string]string, error) {
	return func(_ context.Context, keys []string) (map[string]string, error) {
		values := map[string]string{}
		for _, key := range keys {
			values[key] = value
		}
		return values, nil
	}
}

// scriptRuns returns how many scripts the server has been asked for.
func scriptRuns(t *testing.T, admin *redis.Client) (runs int) {
	_, stats, _ := strings.Cut(admin.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha:")
	_, _ = fmt.Sscanf(stats, "calls=%d", &runs)
	return runs
}

// A network sits between one client and its servers, and misbehaves on request.
type network struct {
	target      atomic.Pointer[string] // where new connections go, if not where they asked
	silent      atomic.Bool            // tracking connections deliver nothing
	scriptTrips atomic.Int32           // writes to the server that hold scripts
	lostReplies atomic.Int32           // how many replies to scripts to lose, with their connections
	heldReply   atomic.Pointer[gate]   // holds the next reply to a script
	heldRequest atomic.Pointer[gate]   // holds the next script on its way to the server

	mu    sync.Mutex // held while dialling, so that cutData misses no connection to an earlier target
	conns []*faultyConn
}

func (n *network) client(t *testing.T, s *redistest.Server) *redis.Client {
	return dial(t, redis.Options{Addr: s.Addr, Dialer: n.dial})
}

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if target := n.target.Load(); target != nil {
		addr = *target
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err != nil {
		return nil, err
	}
	faulty := &faultyConn{Conn: conn, network: n}
	n.conns = append(n.conns, faulty)
	return faulty, nil
}

// cutData closes all but the tracking connections.
func (n *network) cutData() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		if !conn.tracking.Load() {
			conn.Close()
		}
	}
}

type faultyConn struct {
	net.Conn
	network              *network
	tracking, sentScript atomic.Bool
}

func (c *faultyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("\r\ntracking\r\n")) {
		c.tracking.Store(true)
	}
	c.sentScript.Store(bytes.Contains(p, []byte("\r\neval")))
	if c.sentScript.Load() {
		c.network.scriptTrips.Add(1)
		if g := c.network.heldRequest.Swap(nil); g != nil {
			g.pass()
		}
	}
	return c.Conn.Write(p)
}

func (c *faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && c.tracking.Load() && c.network.silent.Load() {
		_, err = io.Copy(io.Discard, c.Conn) // a stream has no holes: once silent, silent for good
		return 0, cmp.Or(err, io.EOF)
	}
	if err != nil || !c.sentScript.Load() || bytes.HasPrefix(p[:n], []byte("-NOSCRIPT")) {
		return n, err
	}
	if g := c.network.heldReply.Swap(nil); g != nil {
		g.pass()
	}
	if left := c.network.lostReplies.Load(); left > 0 && c.network.lostReplies.CompareAndSwap(left, left-1) {
		c.Close()
		return 0, io.EOF
	}
	return n, nil
}
