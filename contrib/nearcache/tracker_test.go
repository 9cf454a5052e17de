//go:build unix

package nearcache_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

// holding returns a cache with a local copy of "old" at "k".
func holding(t *testing.T, client redis.UniversalClient, config textConfig) *textCache {
	t.Helper()
	// The write comes before the tracking, so that no late announcement of it can end the copy.
	require.NoError(t, client.Set(t.Context(), "ember:{test:0}k", "old", 0).Err())
	c := open(t, client, config)
	holds(t, c, "k", "old")
	return c
}

func TestACopyLastsThroughManyHeartbeats(t *testing.T) {
	t.Parallel()
	const lease = 4 * time.Second // a heartbeat may be late by two thirds of it
	c := holding(t, redistest.Start(t).Client(t), textConfig{MaxStaleness: lease})
	reads := c.Stats().ServerReads
	time.Sleep(lease * 3 / 2)
	assert.Equal(t, "old", get(c, "k"))
	assert.Equal(t, reads, c.Stats().ServerReads)
}

func TestCopiesEndWithinTheBound(t *testing.T) {
	t.Parallel()
	// Each fault returns the server that now takes writes.
	for name, fault := range map[string]func(*testing.T, *redistest.Server, *network) *redistest.Server{
		"silent": func(_ *testing.T, s *redistest.Server, n *network) *redistest.Server {
			n.silent.Store(true)
			return s
		},
		"killed": func(t *testing.T, s *redistest.Server, _ *network) *redistest.Server {
			require.NoError(t, s.Client(t).ClientKillByFilter(t.Context(), "type", "pubsub").Err())
			return s
		},
		"restarted": func(t *testing.T, s *redistest.Server, _ *network) *redistest.Server {
			s.Restart(t)
			return s
		},
		"redirected": func(t *testing.T, _ *redistest.Server, n *network) *redistest.Server {
			successor := redistest.Start(t) // the old server goes on answering the tracking connection
			n.target.Store(&successor.Addr)
			n.cutData()
			return successor
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			var n network
			c := holding(t, n.client(t, s), brisk)
			admin := fault(t, s, &n).Client(t)

			require.NoError(t, admin.Set(t.Context(), must(c.ServerKey("k")), "new", 0).Err())
			time.Sleep(staleness)
			assert.Equal(t, "new", get(c, "k"))
			eventually(t, func(t *assert.CollectT) { assert.Positive(t, c.Stats().TrackingFailures) })

			n.silent.Store(false)
			holds(t, c, "k", "new")
			require.NoError(t, admin.Del(t.Context(), must(c.ServerKey("k"))).Err())
			sees(t, c, "k", absent)
		})
	}
}

func TestCopiesAreFreedWhenTrackingEnds(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := holding(t, s.Client(t), textConfig{})
	s.Kill()
	eventually(t, func(t *assert.CollectT) { assert.Zero(t, c.Stats().Entries) })
	assert.False(t, c.Stats().Tracking)
}

// everyCall makes each call that needs the server, apart from loads.
func everyCall(ctx context.Context, c *nearcache.Cache[string, int]) map[string]error {
	calls := map[string]func() error{
		"Get":       func() error { _, _, err := c.Get(ctx, "k"); return err },
		"Take":      func() error { _, _, err := c.Take(ctx, "k"); return err },
		"GetMany":   func() error { return errorOf(c.GetMany(ctx, []string{"j", "k"})) },
		"Set":       func() error { return c.Set(ctx, "k", 1) },
		"Add":       func() error { return errorOf(c.Add(ctx, "k", 1)) },
		"Replace":   func() error { return errorOf(c.Replace(ctx, "k", 1)) },
		"Delete":    func() error { return errorOf(c.Delete(ctx, "k")) },
		"Expire":    func() error { return errorOf(c.Expire(ctx, "k", time.Hour)) },
		"DeleteTag": func() error { return errorOf(c.DeleteTag(ctx, "tag")) },
		"Incr":      func() error { return errorOf(nearcache.Incr(ctx, c, "k", 1)) },
	}
	pending, errs := map[string]<-chan error{}, map[string]error{}
	for name, call := range calls {
		pending[name] = async(call)
	}
	for name, result := range pending {
		errs[name] = <-result
	}
	return errs
}

func loadSeven(context.Context, string) (int, error) { return 7, nil }

func TestWithoutTheServerWritesFailAndLoadersWork(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct {
		begin, end func(*redistest.Server, testing.TB)
	}{
		"down":   {func(s *redistest.Server, _ testing.TB) { s.Kill() }, (*redistest.Server).Restart},
		"paused": {(*redistest.Server).Pause, (*redistest.Server).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, s := t.Context(), redistest.Start(t)
			config := nearcache.Config[string, int]{Timeout: 200 * time.Millisecond, MaxStaleness: staleness}
			before := open(t, s.Client(t), config)
			outage.begin(s, t)
			during := create(t, s.Client(t), config)

			for _, c := range []*nearcache.Cache[string, int]{before, during} {
				assert.Equal(t, 7, must(c.GetOrLoad(ctx, "loaded", loadSeven)))
				for call, err := range everyCall(ctx, c) {
					assert.ErrorIs(t, err, nearcache.ErrUnavailable, call)
				}
				eventually(t, func(t *assert.CollectT) {
					reads := c.Stats().ServerReads
					assert.Equal(t, 7, must(c.GetOrLoad(ctx, "loaded", loadSeven)))
					assert.Equal(t, reads, c.Stats().ServerReads, "loads stop waiting for the server")
				})
				assert.Zero(t, c.Stats().Entries)
			}

			outage.end(s, t)
			for _, c := range []*nearcache.Cache[string, int]{before, during} {
				eventually(t, func(t *assert.CollectT) {
					assert.Equal(t, 7, must(c.GetOrLoad(ctx, "loaded", loadSeven)))
					assert.Equal(t, 1, c.Stats().Entries)
				})
			}
		})
	}
}

func TestContextsAreHonouredByAClientWithNoTimeouts(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: -1, WriteTimeout: -1})
	defer client.Close()
	c := open(t, client, nearcache.Config[string, int]{Timeout: time.Hour, MaxStaleness: time.Hour})
	s.Pause(t)

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	for call, err := range everyCall(ctx, c) {
		assert.ErrorIs(t, err, context.Canceled, call)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, errorOf(c.GetOrLoad(ctx, "k", loadSeven)), context.DeadlineExceeded)
	assert.NoError(t, c.Close())
}

// permissions is the rule that docs/near-cache.md gives.
const permissions = `~ember:* ~ember-* &ember-link:* &__redis__:invalidate
+ping +select +time +eval +evalsha +subscribe +pubsub|numsub +client|tracking +client|id +client|setname
+type +exists +del +unlink +rename +pttl +pexpire +pexpireat +pexpiretime +persist +get +mget +set +incrby
+hget +hmget +hgetall +hkeys +hlen +hset +hdel +hincrby
+zadd +zrem +zscore +zcard +zrange +zrangebyscore +zrandmember +zremrangebyrank`

func TestTheDocumentedPermissionsAreEnoughAndSpareOtherData(t *testing.T) {
	t.Parallel()
	const released = "~ember* &__redis__:invalidate &ember-link:* +@read +@write +@scripting +@connection +@pubsub +time"
	for _, rule := range []string{released, permissions} {
		ctx, s := t.Context(), redistest.Start(t)
		admin := s.Client(t)
		require.NoError(t, admin.ACLSetUser(ctx, "app", strings.Fields("on >secret "+rule)...).Err())
		client := dial(t, redis.Options{Addr: s.Addr, Username: "app", Password: "secret", ClientName: "app", DB: 1})
		c := open(t, client, nearcache.Config[string, int]{})
		for _, opts := range [][]nearcache.SetOption{nil, {nearcache.Tags("tag")}, {nearcache.Tags("tag"), nearcache.TTL(time.Hour)}} {
			must(c.GetOrLoad(ctx, "k", loadSeven, opts...))
			must(nearcache.Incr(ctx, c, "k", 1))
			for call, err := range everyCall(ctx, c) {
				assert.NoError(t, err, call)
			}
			must(c.Delete(ctx, "k"))
		}
		for _, denied := range must(admin.ACLLog(ctx, 100).Result()) {
			assert.Contains(t, denied.Object, "client", "only go-redis's optional greetings are denied")
		}
		if rule == permissions {
			assert.ErrorContains(t, client.FlushAll(ctx).Err(), "NOPERM")
			assert.ErrorContains(t, client.Keys(ctx, "*").Err(), "NOPERM")
		}
	}
}

func TestTrackingNeedsOnlyOneOfRESP3AndRedirection(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args     []string
		redirect string
	}{
		"RESP3": {nil, ` redir=0 `},
		"RESP2": {[]string{"--rename-command", "HELLO", ""}, ` redir=[1-9]`},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, s := t.Context(), redistest.Start(t, test.args...)
			c, admin := steady(t, dial(t, redis.Options{Addr: s.Addr, Protocol: 2})), s.Client(t)
			assert.Regexp(t, test.redirect, strings.ReplaceAll(must(admin.Do(ctx, "client", "list", "type", "pubsub").Text()), "\n", " "))
			for _, value := range []string{"old", "new"} {
				require.NoError(t, admin.Set(ctx, must(c.ServerKey("k")), value, 0).Err())
				holds(t, c, "k", value)
			}
			require.NoError(t, admin.FlushAll(ctx).Err())
			sees(t, c, "k", absent)
			require.NoError(t, c.Set(ctx, "k", "again"))
			holds(t, c, "k", "again")
		})
	}
}

func TestTrackingUsesTheClientsCredentialsAndDatabase(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), redistest.Start(t)
	admin := s.Client(t)
	require.NoError(t, admin.ACLSetUser(ctx, "app", strings.Fields("on >secret "+permissions+" -client|tracking")...).Err())
	require.NoError(t, admin.ACLSetUser(ctx, "default", "resetpass", ">other").Err())
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Username: "app", Password: "secret", DB: 3, Protocol: 2})
	defer client.Close()

	c := create(t, client, textConfig{})
	eventually(t, func(t *assert.CollectT) {
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		assert.ErrorContains(t, c.Ready(brief), "NOPERM")
	})
	require.NoError(t, c.Set(ctx, "k", "v"))
	assert.Equal(t, "v", get(c, "k"))
	assert.Zero(t, c.Stats().Entries, "without tracking nothing is kept")

	require.NoError(t, admin.ACLSetUser(ctx, "app", "+client|tracking").Err())
	holds(t, c, "k", "v")
	must(c.GetOrLoad(ctx, "loaded", loaded("v"), nearcache.Tags("tag"), nearcache.TTL(time.Hour)))
	assert.Equal(t, 1, must(c.DeleteTag(ctx, "tag")))
}
