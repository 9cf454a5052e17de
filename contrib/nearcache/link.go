package nearcache

// A link is one connection on which a node announces every change to the namespace, by any client
// (CLIENT TRACKING in broadcast mode). It never reconnects: announcements would be lost in the gap.
//
// Announcements and the answers to its pings arrive as one ordered stream: as RESP3 push messages, or where the server
// refuses RESP3, redirected to the link's own subscription. One goroutine reads that stream and applies each
// announcement before reading on.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/redis/go-redis/v9/push"
)

const invalidationChannel = "__redis__:invalidate"

var (
	errLinkLost = errors.New("the tracking connection was lost")
	errFlushed  = errors.New("the server was flushed")
)

type link struct {
	channel string // only this link subscribes to it, which shows what server the link is on
	user    *redis.Options
	changed func(name string)
	stream  *redis.PubSub
	answers chan struct{}   // to the subscription and to each ping
	ctx     context.Context // ends with the link, for its cause
	end     context.CancelCauseFunc

	redirected atomic.Bool
	doubts     chan struct{}
	confirmed  atomic.Int64 // the instant at which the last check of the address that passed began
}

// openLink connects as node does. The link calls changed with each announced name that has one of the prefixes.
func openLink(ctx context.Context, node *redis.Client, prefixes []string, changed func(name string)) *link {
	l := &link{
		channel: "ember-link:" + rand.Text(),
		user:    node.Options(),
		changed: changed,
		answers: make(chan struct{}, 1),
		doubts:  make(chan struct{}, 1),
	}
	l.ctx, l.end = context.WithCancelCause(ctx)
	options := l.oneConnection(l.ctx)
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return l.track(ctx, conn, prefixes) }
	client := redis.NewClient(options)
	if err := client.RegisterPushNotificationHandler("invalidate", l, true); err != nil {
		l.end(err)
	}
	l.stream = client.Subscribe(l.ctx)
	go func() {
		l.end(l.receive())
		client.Close()
	}()
	return l
}

// channelOrNone allows l to be nil.
func (l *link) channelOrNone() string {
	if l == nil {
		return ""
	}
	return l.channel
}

// oneConnection returns the options of a client that connects once, as the user's does, until ctx ends.
func (l *link) oneConnection(ctx context.Context) *redis.Options {
	var dialled atomic.Bool
	user := l.user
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
		OnConnect:                    user.OnConnect,
		DB:                           user.DB,
		Protocol:                     3,
		DisableIdentity:              true,
		MaxRetries:                   -1,
		DialerRetries:                1,
		MaintNotificationsConfig:     &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		// The user's dialer carries TLS and Sentinel's look-up.
		Dialer: func(dialing context.Context, network, addr string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, errLinkLost
			}
			conn, err := user.Dialer(dialing, network, addr)
			if err == nil {
				context.AfterFunc(ctx, func() { conn.Close() })
			}
			return conn, err
		},
	}
}

func (l *link) track(ctx context.Context, conn *redis.Conn, prefixes []string) error {
	if l.user.OnConnect != nil {
		if err := l.user.OnConnect(ctx, conn); err != nil {
			return err
		}
	}
	tracking := &redis.ClientTrackingOptions{Bcast: true, Prefixes: prefixes}
	// The client falls back to RESP2 without a word, and there the server would accept tracking and announce nothing.
	err := conn.Hello(ctx, 3, "", "", "").Err()
	if isAnswer(err) {
		l.redirected.Store(true)
		tracking.Redirect, err = conn.ClientID(ctx).Result()
	}
	if err != nil {
		return err
	}
	return conn.ClientTrackingOn(ctx, tracking).Err()
}

// HandlePushNotification applies an announcement. One without names is of a flush,
// and ending the link voids every copy, as that requires.
func (l *link) HandlePushNotification(_ context.Context, _ push.NotificationHandlerContext, message []any) error {
	names, ok := message[len(message)-1].([]any)
	if !ok {
		l.end(errFlushed)
	}
	for _, name := range names {
		l.changed(fmt.Sprint(name))
	}
	return nil
}

// receive returns at the first error. Over RESP2, go-redis reports the announcement of a flush as one.
func (l *link) receive() error {
	defer l.stream.Close()
	err := l.stream.Subscribe(l.ctx, l.channel)
	if err == nil && l.redirected.Load() {
		err = l.stream.Subscribe(l.ctx, invalidationChannel)
	}
	if err != nil {
		return fmt.Errorf("starting to track: %w", err)
	}
	for {
		event, err := l.stream.Receive(l.ctx)
		if err != nil {
			return fmt.Errorf("%w: %w", errLinkLost, err)
		}
		switch event := event.(type) {
		case *redis.Message:
			for _, name := range event.PayloadSlice {
				l.changed(name)
			}
		case *redis.Subscription:
			if event.Channel == invalidationChannel || !l.redirected.Load() {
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
	case <-l.ctx.Done():
	}
	return context.Cause(l.ctx) // an answer that follows a flush vouches for nothing
}

// catchUp returns once every change that the node acknowledged before the call has been applied.
func (l *link) catchUp() error {
	if err := l.stream.Ping(l.ctx); err != nil {
		return err
	}
	return l.awaitAnswer()
}
