package conformance

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// A server is a Redis process that lives as long as one test.
type server struct{ client *redis.Client }

func startServer(t *testing.T) server {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("EMBER_REDIS_SERVER"), "redis-server"))
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("install Redis or set EMBER_REDIS_SERVER: %v", err)
	}
	require.NoError(t, err, "install Redis or set EMBER_REDIS_SERVER")

	// t.TempDir holds the test's name, which can make the path too long for a socket.
	dir, err := os.MkdirTemp("", "ember")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")

	process := exec.CommandContext(t.Context(), program, "--port", "0", "--unixsocket", socket,
		"--dir", dir, "--save", "", "--loglevel", "warning", "--latency-tracking", "no")
	var log strings.Builder
	process.Stdout, process.Stderr = &log, &log
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() }) // the end of the context has killed it
	listens := func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	}
	if !waitFor(listens) {
		_ = process.Process.Kill()
		_ = process.Wait() // completes the log
		t.Fatalf("the server did not start:\n%s", &log)
	}

	client := redis.NewClient(&redis.Options{
		Network: "unix", Addr: socket, Protocol: 2, PoolSize: 1, MaxRetries: -1, ReadTimeout: patience,
	})
	t.Cleanup(func() { client.Close() })
	return server{client}
}

// patience is how long the tests wait for what should happen at once.
const patience = 20 * time.Second

// waitFor reports whether done came true with patience.
func waitFor(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// do returns the reply to a command. Errors that ember has no counterpart of fail the test.
func (s server) do(t *testing.T, args ...any) reply {
	t.Helper()
	answer, err := s.client.Do(t.Context(), args...).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return nil
	case err == nil:
		return answer
	}
	for _, known := range refusals {
		if strings.Contains(err.Error(), known.text) {
			return known.err
		}
	}
	require.NoError(t, err, "%v", args)
	return nil
}

// info returns a numeric field of INFO.
func (s server) info(t *testing.T, section, field string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(s.infoText(t, section, field), 10, 64)
	require.NoError(t, err, field)
	return n
}

func (s server) infoText(t *testing.T, section, field string) string {
	t.Helper()
	info := s.client.InfoMap(t.Context(), section)
	require.NoError(t, info.Err())
	return info.Item(section, field)
}

// keyspace returns a figure of the only database, whose line INFO leaves out while it is empty.
func (s server) keyspace(t *testing.T, field string) int64 {
	t.Helper()
	for figure := range strings.SplitSeq(s.infoText(t, "Keyspace", "db0"), ",") {
		if text, ok := strings.CutPrefix(figure, field+"="); ok {
			n, err := strconv.ParseInt(text, 10, 64)
			require.NoError(t, err, field)
			return n
		}
	}
	return 0
}

// scan returns the distinct keys of a whole SCAN.
func (s server) scan(t *testing.T, count int) map[string]int {
	t.Helper()
	keys := map[string]int{}
	pages := s.client.Scan(t.Context(), 0, "", int64(count)).Iterator()
	for key := range pages.Vals(t.Context()) {
		keys[key] = 1
	}
	require.NoError(t, pages.Err())
	return keys
}
