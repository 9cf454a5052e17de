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
	"sync"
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
	claim   *portClaim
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
	claim, err := claimPort()
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	s := &Server{
		Addr:  net.JoinHostPort(host, claim.port),
		claim: claim,
		dir:   dir,
		args:  slices.Concat(args, []string{"--bind", host, "--dir", dir, "--save", "", portOption, claim.port}),
	}
	if err := s.launch(); err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// A portClaim keeps the tests of every process off a TCP port, also while no server listens on it.
// Its lock is the UDP port of the same number.
type portClaim struct {
	port string
	lock net.PacketConn
}

// forking is held to start a process and to try a port, since a child shares every socket until its program is loaded.
var forking sync.Mutex

// claimPort stays below the ephemeral range, where a connection could take the port during a restart.
func claimPort() (_ *portClaim, err error) {
	forking.Lock()
	defer forking.Unlock()
	for range 1000 {
		c := &portClaim{port: strconv.Itoa(20000 + rand.IntN(12000))}
		addr := net.JoinHostPort(host, c.port)
		if c.lock, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		var trial net.Listener
		if trial, err = net.Listen("tcp", addr); err == nil {
			trial.Close()
			return c, nil
		}
		c.release()
	}
	return nil, fmt.Errorf("no port is free: %w", err)
}

func (c *portClaim) release() { c.lock.Close() }

func (s *Server) launch() error {
	cmd := exec.Command(binary(), s.args...)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	forking.Lock()
	err = cmd.Start()
	forking.Unlock()
	if err != nil {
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
	s.claim.release()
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
	// Until the signal takes effect, the server could still answer.
	var status syscall.WaitStatus
	_, err := syscall.Wait4(s.process.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(t, err)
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

func (s *Server) port() string { return s.claim.port }
