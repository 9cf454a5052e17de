// Example runs two instances of a service on one Redis or Valkey server, and shows
// that a logout on one reaches the other.
//
//	go run ./example -addr localhost:6379
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ember/ember/contrib/nearcache"
)

type session struct {
	User string
}

// An instance stands for one process. Instances share nothing but the server.
type instance struct {
	client   *redis.Client
	sessions *nearcache.Cache[string, session]
}

func start(ctx context.Context, addr string) (*instance, error) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	sessions, err := nearcache.New(client, nearcache.Config[string, session]{Namespace: "example-sessions", TTL: time.Minute})
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	in := &instance{client, sessions}
	if err := sessions.Ready(ctx); err != nil {
		in.stop()
		return nil, err
	}
	return in, nil
}

func (in *instance) stop() {
	in.sessions.Close()
	in.client.Close()
}

func run(ctx context.Context, addr string, out io.Writer) error {
	a, err := start(ctx, addr)
	if err != nil {
		return err
	}
	defer a.stop()
	b, err := start(ctx, addr)
	if err != nil {
		return err
	}
	defer b.stop()

	for _, id := range []string{"laptop", "phone"} {
		if err := a.sessions.Set(ctx, id, session{User: "alice"}, nearcache.Tags("user:alice")); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "A: alice logs in on two devices")

	var current session
	for range 1000 {
		if current, _, err = b.sessions.Get(ctx, "phone"); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "B: serves %s 1000 times; reads from the server: %d\n", current.User, b.sessions.Stats().ServerReads)

	ended, err := a.sessions.DeleteTag(ctx, "user:alice")
	if err != nil {
		return err
	}
	loggedOut := time.Now()
	for found := true; found; {
		if _, found, err = b.sessions.Get(ctx, "phone"); err != nil {
			return err
		}
	}
	delay := time.Since(loggedOut)
	fmt.Fprintf(out, "A: alice logs out everywhere, ending %d sessions\n", ended)
	fmt.Fprintf(out, "B: finds the session gone after %v\n", delay)
	return nil
}

func main() {
	addr := flag.String("addr", "localhost:6379", "the server's address")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	err := run(ctx, *addr, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}
