//go:build unix

// Package redistest runs throwaway Redis or Valkey servers on loopback.
package redistest

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const host = "127.0.0.1"

func binary() string { return cmp.Or(os.Getenv("EMBER_REDIS_SERVER"), "redis-server") }

// Main runs a package's tests, with a server for examples at $REDIS_ADDR.
// With no server binary it skips them all, or fails if $CI is set.
func Main(m *testing.M) {
	if _, err := exec.LookPath(binary()); err != nil {
		fmt.Println("no tests run: install redis-server or set EMBER_REDIS_SERVER:", err)
		if os.Getenv("CI") != "" {
			os.Exit(1)
		}
		return
	}
	logging.Disable()
	s, err := start("--port")
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	defer s.remove()
	os.Setenv("REDIS_ADDR", s.Addr)
	m.Run()
}

// A Server is a server process and its directory.
type Server struct {
	Addr    string
	TLS     *tls.Config // what a client needs, or nil
	dir     string
	args    []string
	process *exec.Cmd
}

// Start runs a server, with extra arguments, until the test ends.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return startOn(t, "--port", args...)
}

func startOn(t testing.TB, portOption string, args ...string) *Server {
	t.Helper()
	s, err := start(portOption, args...)
	require.NoError(t, err)
	t.Cleanup(s.remove)
	return s
}

func start(portOption string, args ...string) (*Server, error) {
	dir, err := os.MkdirTemp("", "redistest")
	if err != nil {
		return nil, err
	}
	port := freePort()
	s := &Server{
		Addr: net.JoinHostPort(host, port),
		dir:  dir,
		args: slices.Concat(args, []string{"--bind", host, "--dir", dir, "--save", "", portOption, port}),
	}
	if err := s.launch(); err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// freePort stays below the ephemeral range, where a connection could take the port during a restart.
func freePort() string {
	for {
		port := strconv.Itoa(20000 + rand.IntN(12000))
		if l, err := net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			l.Close()
			return port
		}
	}
}

func (s *Server) launch() error {
	cmd := exec.Command(binary(), s.args...)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	s.process = cmd
	var log strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") || strings.Contains(lines.Text(), "+monitor") {
			go func() { _, _ = io.Copy(io.Discard, out) }()
			return nil
		}
		fmt.Fprintln(&log, lines.Text())
	}
	return errors.New("the server did not start:\n" + log.String())
}

func (s *Server) remove() {
	s.Kill()
	os.RemoveAll(s.dir)
}

// Kill ends the process as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// Restart kills the server if it runs, and starts it on the same port and directory.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Kill()
	require.NoError(t, s.launch())
}

// Pause freezes the process, which leaves its connections open and silent.
func (s *Server) Pause(t testing.TB) {
	t.Helper()
	require.NoError(t, s.process.Process.Signal(syscall.SIGSTOP))
}

// Resume undoes Pause.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	require.NoError(t, s.process.Process.Signal(syscall.SIGCONT))
}

// FailToSave makes a save fail, after which the server refuses writes.
func (s *Server) FailToSave(t testing.TB) {
	t.Helper()
	ctx, admin := t.Context(), s.Client(t)
	require.NoError(t, os.Mkdir(filepath.Join(s.dir, "dump.rdb"), 0o700))
	require.NoError(t, admin.ConfigSet(ctx, "save", "3600 1").Err())
	require.NoError(t, admin.BgSave(ctx).Err())
	settle(t, func(t *assert.CollectT) {
		assert.Contains(t, admin.Info(ctx, "persistence").Val(), "rdb_last_bgsave_status:err")
	})
}

// Client returns a client with default options, which is closed when the test ends.
func (s *Server) Client(t testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: s.TLS})
	t.Cleanup(func() { client.Close() })
	return client
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}
