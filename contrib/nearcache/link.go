package nearcache

// A link is one connection on which a node announces every change to the namespace, by any client
// (CLIENT TRACKING in broadcast mode). It never reconnects: announcements would be lost in the gap.
//
// It speaks RESP2 and redirects tracking to itself, so announcements and the answers to its pings arrive as
// one ordered stream. One goroutine reads that stream and applies each announcement before reading on.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

const invalidationChannel = "__redis__:invalidate"

var errLinkLost = errors.New("the tracking connection was lost")

type link struct {
	channel string // only this link subscribes to it, which shows what server the link is on
	client  *redis.Client
	stream  *redis.PubSub
	answers chan struct{}   // to the subscription and to each ping
	ctx     context.Context // ends with the link, for its cause
	end     context.CancelCauseFunc
}

// openLink connects as node does. The link calls changed with each announced name that has one of the prefixes.
func openLink(ctx context.Context, node *redis.Client, prefixes []string, changed func(name string)) *link {
	l := &link{channel: "ember-link:" + rand.Text(), answers: make(chan struct{}, 1)}
	l.ctx, l.end = context.WithCancelCause(ctx)
	l.client = redis.NewClient(l.options(node.Options(), prefixes))
	l.stream = l.client.Subscribe(l.ctx)
	go func() {
		l.end(l.receive(changed))
		l.client.Close()
	}()
	return l
}

func (l *link) options(user *redis.Options, prefixes []string) *redis.Options {
	var dialled atomic.Bool
	return &redis.Options{
		Network:                      user.Network,
		Addr:                         user.Addr,
		ClientName:                   user.ClientName,
		Username:                     user.Username,
		Password:                     user.Password,
		AuthEmptyPassword:            user.AuthEmptyPassword,
		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,
		DB:                           user.DB,
		Protocol:                     2,
		DisableIdentity:              true,
		MaxRetries:                   -1,
		DialerRetries:                1,
		// The user's dialer carries TLS and Sentinel's look-up.
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errLinkLost
			}
			conn, err := user.Dialer(ctx, network, addr)
			if err == nil {
				context.AfterFunc(l.ctx, func() { conn.Close() })
			}
			return conn, err
		},
		OnConnect: func(ctx context.Context, conn *redis.Conn) error {
			if user.OnConnect != nil {
				if err := user.OnConnect(ctx, conn); err != nil {
					return err
				}
			}
			id, err := conn.ClientID(ctx).Result()
			if err != nil {
				return err
			}
			return conn.ClientTrackingOn(ctx, &redis.ClientTrackingOptions{Redirect: id, Bcast: true, Prefixes: prefixes}).Err()
		},
	}
}

// receive returns at the first error. That includes FLUSHALL and FLUSHDB, whose announcement has no
// names and which go-redis reports as an error; ending the link voids every copy, as they require.
func (l *link) receive(changed func(name string)) error {
	defer l.stream.Close()
	if err := l.stream.Subscribe(l.ctx, invalidationChannel, l.channel); err != nil {
		return fmt.Errorf("starting to track: %w", err)
	}
	for {
		event, err := l.stream.Receive(l.ctx)
		if err != nil {
			return fmt.Errorf("the server was flushed or %w: %w", errLinkLost, err)
		}
		switch event := event.(type) {
		case *redis.Message:
			for _, name := range event.PayloadSlice {
				changed(name)
			}
		case *redis.Subscription:
			if event.Channel == l.channel {
				l.answered()
			}
		case *redis.Pong:
			l.answered()
		}
	}
}

func (l *link) answered() {
	select {
	case l.answers <- struct{}{}:
	case <-l.ctx.Done():
	}
}

// awaitAnswer waits for the answer to the one request that is outstanding: first the subscription, then each ping.
func (l *link) awaitAnswer() error {
	select {
	case <-l.answers:
		return nil
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
}

// catchUp returns once every change that the node acknowledged before the call has been applied.
func (l *link) catchUp() error {
	if err := l.stream.Ping(l.ctx); err != nil {
		return err
	}
	return l.awaitAnswer()
}
