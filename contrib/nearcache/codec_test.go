//go:build unix

package nearcache_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/contrib/nearcache"
	"github.com/ember/ember/contrib/nearcache/internal/redistest"
)

type (
	account struct {
		Name          string
		Active, Admin bool
	}
	tenantKey struct {
		Tenant string
		ID     int
	}
)

// releasedData is what the first release, which marked no value with its type, left on a server. It must not be edited.
var releasedData = [][]any{
	{"hset", "ember-log:{released+texts:0}", "id", "MFSKUCVSUERGXQ4AUDVJMSG5HO1798879835.114044", "count", "0"},
	{"pexpire", "ember-log:{released+texts:0}", "70991"},
	{"zadd", "ember-tag:{accounts:0}admins", "+Inf", "ember:{accounts:0}\x04acme\x04"},
	{"zadd", "ember-tag:{counts:0}c", "+Inf", "ember:{counts:0}8"},
	{"zadd", "ember-tag:{released+texts:0}a", "+Inf", "ember:{released+texts:0}tagged"},
	{"zadd", "ember-tag:{released+texts:0}b", "+Inf", "ember:{released+texts:0}other", "+Inf", "ember:{released+texts:0}tagged"},
	{"set", "ember:{accounts:0}\x04acme\x02", "\x03Ada\x01\x00"},
	{"hset", "ember:{accounts:0}\x04acme\x04", "v", "\x05Grace\x01\x01", "#admins", ""},
	{"set", "ember:{counts:0}7", "41"},
	{"hset", "ember:{counts:0}8", "v", "1", "#c", ""},
	{"hset", "ember:{released+texts:0}loading", "claim", "MFSKUCVSUERGXQ4AUDVJMSG5HO1798879835.114044"},
	{"pexpire", "ember:{released+texts:0}loading", "70985"},
	{"hset", "ember:{released+texts:0}other", "v", "three", "#b", ""},
	{"set", "ember:{released+texts:0}plain", "one"},
	{"hset", "ember:{released+texts:0}tagged", "v", "two", "#a", "", "#b", ""},
	{"set", "ember:{released+texts:0}timed", "four"},
	{"pexpire", "ember:{released+texts:0}timed", "3598978"},
}

func TestWhatTheFirstReleaseStoredIsRead(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	for _, command := range releasedData {
		require.NoError(t, client.Do(ctx, command...).Err())
	}

	texts := open(t, client, textConfig{Namespace: "released texts"})
	keys := []string{"plain", "tagged", "other", "timed", "loading"}
	assert.Equal(t, map[string]string{"plain": "one", "tagged": "two", "other": "three", "timed": "four"}, must(texts.GetMany(ctx, keys)))
	assert.Equal(t, "five", must(texts.GetOrLoad(ctx, "loading", loaded("five"), nearcache.Tags("b"))))
	assert.Zero(t, texts.Stats().AwaitedLoads, "that release's claims have no holder")
	assert.Equal(t, 3, must(texts.DeleteTag(ctx, "b")))
	assert.Equal(t, map[string]string{"plain": "one", "timed": "four"}, must(texts.GetMany(ctx, keys)))

	accounts := open(t, client, nearcache.Config[tenantKey, account]{Namespace: "accounts"})
	ada, grace := tenantKey{"acme", 1}, tenantKey{"acme", 2}
	assert.Equal(t, map[tenantKey]account{ada: {"Ada", true, false}, grace: {"Grace", true, true}}, must(accounts.GetMany(ctx, []tenantKey{ada, grace})))
	assert.Equal(t, 1, must(accounts.DeleteTag(ctx, "admins")))

	// That release reads field v of any hash, so it can share a server with this one.
	require.NoError(t, accounts.Set(ctx, ada, account{"Ada", true, false}))
	assert.Equal(t, "\x03Ada\x01\x00", client.HGet(ctx, must(accounts.ServerKey(ada)), "v").Val())

	counts := open(t, client, nearcache.Config[int, int]{Namespace: "counts"})
	assert.Equal(t, 42, must(nearcache.Incr(ctx, counts, 7, 1)))
	assert.Equal(t, 2, must(nearcache.Incr(ctx, counts, 8, 1)))
}

func TestAValueOfAnotherLayoutIsNeverDecoded(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	before, written := open(t, client, nearcache.Config[string, account]{}), account{Active: true}
	type account struct {
		Name          string
		Admin, Active bool
	}
	after := open(t, client, nearcache.Config[string, account]{})
	require.NoError(t, before.Set(ctx, "k", written, nearcache.Tags("tag")))
	require.NoError(t, after.Set(ctx, "own", account{}))

	_, found, err := after.Get(ctx, "k")
	assert.False(t, found)
	assert.ErrorIs(t, err, nearcache.ErrTypeMismatch)
	assert.ErrorIs(t, err, nearcache.ErrCodec)
	values, err := after.GetMany(ctx, []string{"k", "own"})
	assert.Equal(t, map[string]account{"own": {}}, values)
	assert.ErrorIs(t, err, nearcache.ErrTypeMismatch)
	_, _, err = after.Take(ctx, "k")
	assert.ErrorIs(t, err, nearcache.ErrTypeMismatch)
	assert.False(t, must(after.Add(ctx, "k", account{})))
	assert.EqualValues(t, 3, after.Stats().TypeMismatches)

	loadWhile := func(meanwhile func() error) error {
		return errorOf(after.GetOrLoad(ctx, "k", func(context.Context, string) (account, error) { return account{Name: "loaded"}, meanwhile() }))
	}
	stored := func() string { return client.HGet(ctx, must(before.ServerKey("k")), "v").Val() }
	assert.ErrorIs(t, loadWhile(func() error { return ember.ErrNotFound }), ember.ErrNotFound)
	assert.Equal(t, written, must(before.GetMany(ctx, []string{"k"}))["k"], "a load that fails leaves the value to its readers")
	assert.Negative(t, client.PTTL(ctx, must(before.ServerKey("k"))).Val())

	assert.NoError(t, loadWhile(func() error { return errorOf(before.Expire(ctx, "k", time.Hour)) }))
	assert.NotContains(t, stored(), "loaded", "a write beats the load")
	assert.NoError(t, loadWhile(func() error { return nil }))
	assert.Contains(t, stored(), "loaded")
	assert.True(t, must(before.Delete(ctx, "k")), "a logout works across layouts")
}

func TestAKeyOfAnotherLayoutNamesNoValue(t *testing.T) {
	t.Parallel()
	type before struct{ User, Team int }
	type after struct{ Team, User int }
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	must(nearcache.Incr(ctx, open(t, client, nearcache.Config[before, int]{}), before{User: 1, Team: 2}, 1))
	_, err := nearcache.Incr(ctx, open(t, client, nearcache.Config[after, int]{}), after{Team: 1, User: 2}, 1)
	assert.ErrorIs(t, err, nearcache.ErrTypeMismatch)
}

func TestALoadReplacesAValueWhoseInterfaceHoldsAChangedType(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), redistest.Start(t).Client(t)
	openFor := func(example any) *nearcache.Cache[string, any] {
		return open(t, client, nearcache.Config[string, any]{Codec: must(ember.InterfaceCodec[any](example))})
	}
	before, written := openFor(account{}), account{Active: true}
	type account struct {
		Name          string
		Admin, Active bool
	}
	after, fresh := openFor(account{}), account{Name: "loaded"}
	load := func(meanwhile func() error) (any, error) {
		require.NoError(t, before.Set(ctx, "k", written))
		return after.GetOrLoad(ctx, "k", func(context.Context, string) (any, error) { return fresh, meanwhile() })
	}
	stored := func() any { return must(before.GetMany(ctx, []string{"k"}))["k"] }

	assert.ErrorIs(t, errorOf(load(func() error { return ember.ErrNotFound })), ember.ErrNotFound)
	assert.Equal(t, written, stored(), "a load that fails leaves the value to its readers")
	assert.ErrorIs(t, errorOf(after.GetMany(ctx, []string{"k"})), nearcache.ErrCodec)

	assert.Equal(t, fresh, must(load(func() error { return before.Set(ctx, "k", written) })))
	assert.Equal(t, written, stored(), "a write beats the load")

	assert.Equal(t, fresh, must(load(func() error { return nil })))
	assert.Equal(t, fresh, must(after.GetMany(ctx, []string{"k"}))["k"])

	require.NoError(t, client.Set(ctx, must(after.ServerKey("foreign")), "text", 0).Err())
	_, err := after.GetOrLoad(ctx, "foreign", func(context.Context, string) (any, error) { return fresh, nil })
	assert.ErrorIs(t, err, nearcache.ErrCodec, "a value with no mark is not replaced")
}

// mismatchingCodec takes every value for one of another version.
type mismatchingCodec struct{ ember.Codec[string] }

func (mismatchingCodec) Decode([]byte) (string, error) { return "", nearcache.ErrTypeMismatch }

func TestALoadEndsWhenACodecItselfReportsAMismatch(t *testing.T) {
	t.Parallel()
	c := open(t, redistest.Start(t).Client(t), textConfig{Codec: mismatchingCodec{ember.JSONCodec[string]()}})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, c.Set(ctx, "k", "v"))
	assert.ErrorIs(t, errorOf(c.GetOrLoad(ctx, "k", loaded("new"))), nearcache.ErrTypeMismatch)
}
