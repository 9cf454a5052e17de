// Login is an HTTP login service that keeps its sessions in ember. It shows idle and absolute timeouts,
// one-time tokens, logging out everywhere, and a warm restart that never revives an ended session.
//
//	go run ./examples/login
//	curl -d user=ada localhost:8080/token      # the service prints the token, where a real one would mail it
//	curl -c jar -d token=TOKEN localhost:8080/login
//	curl -b jar localhost:8080/me              # still works after Ctrl-C and a restart
//	curl -b jar -X POST localhost:8080/logout  # or /logout-everywhere
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

const requestTimeout = 10 * time.Second

type config struct {
	addr, stateDir string
	idle, lifetime time.Duration
}

func main() {
	var cfg config
	flag.StringVar(&cfg.addr, "addr", "127.0.0.1:8080", "address to listen on")
	flag.StringVar(&cfg.stateDir, "state", "", "folder that holds the sessions between runs (default ember-login in the user's cache folder)")
	flag.DurationVar(&cfg.idle, "idle", 30*time.Minute, "end a session this long after its last request")
	flag.DurationVar(&cfg.lifetime, "lifetime", 12*time.Hour, "end a session this long after its login")
	flag.Parse()
	if cfg.stateDir == "" {
		dir, err := os.UserCacheDir()
		if err != nil {
			log.Fatalf("%v; choose a folder with -state", err)
		}
		cfg.stateDir = filepath.Join(dir, "ember-login")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, cfg, log.Default()); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends, and then saves the sessions.
func run(ctx context.Context, cfg config, logger *log.Logger) error {
	s, err := newService(cfg, func(user, token string) { logger.Printf("one-time token for %q: %s", user, token) })
	if err != nil {
		return err
	}
	defer s.close()

	// Listening comes first: a start that fails on a busy port must leave the state alone.
	listener, err := net.Listen("tcp", cfg.addr)
	if err != nil {
		return err
	}
	defer listener.Close()
	snapshot, err := takeOver(cfg.stateDir, s.sessions, logger)
	if err != nil {
		return err
	}
	logger.Printf("restored %d sessions; listening on http://%s", s.sessions.Len(), listener.Addr())

	server := &http.Server{Handler: s.handler(), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	drain, cancel := context.WithTimeout(context.Background(), 2*requestTimeout)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		return errors.Join(errors.New("the sessions were not saved, since a request still running could end one"), err)
	}
	if err := s.sessions.SaveFile(snapshot); err != nil {
		return fmt.Errorf("saving the sessions: %w", err)
	}
	logger.Printf("saved %d sessions", s.sessions.Len())
	return nil
}
