package conformance

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// The cache's clock stands still and Redis gets timestamps, so that deadlines can be exactly equal.
func TestExpireConditionMatrix(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		now := time.UnixMilli(time.Now().UnixMilli())
		p := newPair(t, where, ember.WithClock(func() time.Time { return now }))
		for _, state := range []command{del("k"), set("k", 1, expiry{}), set("k", 1, pxat(now.Add(time.Hour)))} {
			for cond := range (ember.NX | ember.XX | ember.GT | ember.LT) + 1 {
				for _, d := range []time.Duration{-time.Hour, 0, time.Hour - time.Millisecond, time.Hour, time.Hour + time.Millisecond} {
					p.same(t, state)
					cmd := pexpire("k", d, cond)
					cmd.args[0], cmd.args[2] = "PEXPIREAT", now.Add(d).UnixMilli()
					want, got := p.both(t, cmd)
					if err, _ := want.(error); errors.Is(err, errIncompatible) {
						want = integer(false)
					}
					require.Equal(t, want, got, "%v", p.history)
					p.same(t, pexpireTime("k"))
					p.same(t, get("k"))
				}
			}
		}
	})
}

func TestUnreadKeysExpire(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		const due, kept = 600, 20
		p := newPair(t, where)
		for i := range kept {
			p.same(t, set(keyName("lasting", i), 1, expiry{}))
			p.same(t, set(keyName("later", i), 1, px(time.Hour)))
		}
		for i := range due {
			p.same(t, set(keyName("due", i), 1, px(shortTTL)))
		}
		assert.True(t, waitFor(func() bool {
			return p.redis.keyspace(t, "keys") == 2*kept && p.cache.Len() == 2*kept && p.cache.Stats().ExpiredActive == due
		}))
		assert.EqualValues(t, 2*kept, p.same(t, dbSize))
		stats := p.cache.Stats()
		assert.EqualValues(t, p.redis.info(t, "Stats", "expired_keys"), stats.Expired)
		assert.EqualValues(t, p.redis.keyspace(t, "expires"), stats.EntriesWithTTL)
		assert.EqualValues(t, due, stats.ExpiredActive)
		if p.redis.infoText(t, "Stats", "expired_keys_active") != "" { // not in Redis 7.0
			assert.EqualValues(t, due, p.redis.info(t, "Stats", "expired_keys_active"))
		}
	})
}

// A replica whose primary never answers keeps its keys, and never hears that they expired.
func TestPassiveExpiryIsAReplicasRule(t *testing.T) {
	t.Parallel()
	onAndOffTheHeap(t, func(t *testing.T, where storage) {
		p := newPair(t, where, ember.WithPassiveExpiry(true))
		primary := silentListener(t)
		p.same(t, set("lasting", 1, expiry{}))
		// One transaction, so that the key cannot expire before the server is a replica.
		write := set("due", 1, px(shortTTL))
		tx := p.redis.client.TxPipeline()
		tx.Do(t.Context(), write.args...)
		tx.Do(t.Context(), "REPLICAOF", primary.IP.String(), primary.Port)
		_, err := tx.Exec(t.Context())
		require.NoError(t, err)
		require.Equal(t, "OK", write.call(p.cache))

		time.Sleep(300 * time.Millisecond) // a few ticks
		assert.Nil(t, p.same(t, get("due")))
		p.same(t, exists("due"))
		p.same(t, pttl("due"))
		p.sameKeys(t, 10)
		assert.EqualValues(t, 2, p.same(t, dbSize))
		assert.EqualValues(t, p.redis.info(t, "Stats", "expired_keys"), p.cache.Stats().Expired)
	})
}

func silentListener(t *testing.T) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().(*net.TCPAddr)
}
