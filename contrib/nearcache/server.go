package nearcache

// This file sends scripts through the user's client.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// retryPause is the wait between attempts while a slot moves or an address is in doubt.
	retryPause = 20 * time.Millisecond
	// keysPerScript keeps a script short, also when values are large.
	keysPerScript = 32
	// scriptsPerExchange keeps an exchange well within the timeout.
	scriptsPerExchange = 1024
)

type server struct {
	namespace
	topology
	client   redis.UniversalClient
	mark     string // of the caller's types; see markOf
	timeout  time.Duration
	lifetime context.Context // ends when the cache is closed

	knownLayout atomic.Pointer[layout]
	unreached   atomic.Bool          // the server has never answered, and the last attempt failed
	witness     atomic.Pointer[link] // see address.go
	lanes       lanes
	failures    atomic.Uint64
}

// A request is one run of a script, on keys of one partition.
type request struct {
	script *redis.Script
	*partition
	names []string
	args  []any
	link  *link // the one that the script should look for, if there is no witness
}

func (at place) request(script *redis.Script, args ...any) request {
	return request{script: script, partition: at.partition, names: []string{at.name}, args: args}
}

// A reply has a nil value if the script returned false or failed.
type reply struct {
	value any
	err   error
	link  *link // the one that the script looked for
}

// A placed is something that concerns one key on the server.
type placed interface{ where() place }

// batch groups items by partition, and returns the groups and a request for each.
func batch[T placed](script *redis.Script, items []T) (groups [][]T, requests []request) {
	open := map[*partition]int{}
	for _, item := range items {
		at := item.where()
		i, ok := open[at.partition]
		if !ok || len(groups[i]) == keysPerScript {
			i = len(groups)
			open[at.partition] = i
			groups, requests = append(groups, nil), append(requests, request{script: script, partition: at.partition})
		}
		groups[i], requests[i].names = append(groups[i], item), append(requests[i].names, at.name)
	}
	return groups, requests
}

// send runs scripts that are safe to repeat, in one round trip to each node, and returns a reply for each.
// Each node has an exchange of its own, so that one which does not answer costs only its own replies.
func (s *server) send(ctx context.Context, requests ...request) []reply {
	if s.direct || len(requests) <= 1 {
		return s.sendTogether(ctx, requests)
	}
	byNode := map[*redis.Client][]int{}
	for i, r := range requests {
		node := r.owner.Load()
		byNode[node] = append(byNode[node], i)
	}
	replies := make([]reply, len(requests))
	var running sync.WaitGroup
	for _, indexes := range byNode {
		own := make([]request, len(indexes))
		for n, i := range indexes {
			own[n] = requests[i]
		}
		running.Go(func() {
			for n, r := range s.sendTogether(ctx, own) {
				replies[indexes[n]] = r
			}
		})
	}
	running.Wait()
	return replies
}

func (s *server) sendTogether(ctx context.Context, requests []request) []reply {
	replies := make([]reply, 0, len(requests))
	for some := range slices.Chunk(requests, scriptsPerExchange) {
		got, err := exchange(ctx, s, func(ctx context.Context) ([]reply, error) { return s.persist(ctx, some) })
		if err != nil {
			return append(replies, slices.Repeat([]reply{{err: err}}, len(requests)-len(replies))...)
		}
		for i, r := range got {
			if r.err != nil {
				r.err = s.failure(ctx, r.err)
			} else if some[i].unreachable.Load() {
				some[i].unreachable.Store(false) // or the next GetOrLoad would pass over what was just written
			}
			replies = append(replies, r)
		}
	}
	return replies
}

// persist repeats the requests that the server turned away before they had any effect: a script that it does not have,
// a slot whose move outlasts the client's own few attempts, and a connection that leads to the wrong server.
func (s *server) persist(ctx context.Context, requests []request) ([]reply, error) {
	replies := make([]reply, len(requests))
	pending := make([]int, len(requests))
	for i := range pending {
		pending[i] = i
	}
	var (
		withSource bool
		doubted    instant
	)
	for {
		witness := s.awaitWitness(ctx)
		s.attempt(ctx, requests, pending, replies, witness, witness.refusal(doubted), withSource)

		var again []int
		pause := false
		for _, i := range pending {
			switch err := replies[i].err; {
			case errors.Is(err, context.DeadlineExceeded) && whyEnded(ctx) != nil:
				return nil, err
			case redis.HasErrorPrefix(err, "NOSCRIPT") && !withSource:
			case isMoving(err) && !s.direct:
				pause = true
			case isElsewhere(err) && witness != nil:
				if doubted == 0 {
					doubted = now()
				}
				witness.doubt()
				pause = true
			default:
				continue
			}
			again = append(again, i)
		}
		if len(again) == 0 || pause && !sleep(ctx, retryPause) {
			return replies, nil
		}
		pending, withSource = again, withSource || !pause
	}
}

// attempt sends the pending requests once, and fills in their replies.
func (s *server) attempt(ctx context.Context, requests []request, pending []int, replies []reply, witness *link, refusal string, withSource bool) {
	var (
		via  redis.Scripter = s.client
		pipe redis.Pipeliner
	)
	if len(pending) > 1 {
		pipe = s.client.Pipeline()
		via = pipe
	}
	cmds := make([]*redis.Cmd, len(pending))
	for n, i := range pending {
		r := requests[i]
		if witness != nil {
			r.link = witness
		}
		eval := r.script.EvalSha
		if withSource {
			eval = r.script.Eval
		}
		keys := slices.Concat([]string{r.guard}, r.names)
		cmds[n] = eval(ctx, via, keys, slices.Concat([]any{r.link.channelOrNone(), refusal, r.scope, s.mark}, r.args)...)
		replies[i].link = r.link
	}
	var unsent error
	if pipe != nil {
		_, unsent = pipe.Exec(ctx)
	}
	for n, i := range pending {
		value, err := cmds[n].Result()
		if errors.Is(err, redis.Nil) {
			err = nil
		} else if err == nil && value == nil {
			err = unsent // a hook can fail a pipeline and leave its commands untouched
		}
		replies[i].value, replies[i].err = value, err
	}
}
