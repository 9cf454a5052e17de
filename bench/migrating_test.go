package main

// These tests run the rows of docs/migrating.md in which the same argument means different things.

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/hashicorp/golang-lru/v2/expirable"
	"github.com/maypok86/otter/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func migratedCache(t *testing.T, options ...ember.Option) *ember.Cache[int, int] {
	c, err := ember.New[int, int](append(options, ember.WithMaxEntries(10))...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func migratedOtter(t *testing.T) *otter.Cache[int, int] {
	c := otter.Must(&otter.Options[int, int]{
		MaximumSize: 10, ExpiryCalculator: otter.ExpiryWriting[int, int](time.Hour), Executor: func(run func()) { run() },
	})
	t.Cleanup(func() { c.StopAllGoroutines() })
	return c
}

func migratedRistretto(t *testing.T) *ristretto.Cache[int, int] {
	c, err := ristretto.NewCache(&ristretto.Config[int, int]{NumCounters: 100, MaxCost: 10, BufferItems: 64, IgnoreInternalCost: true})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func wasFound(_ int, found bool) bool { return found }

func TestMigratingALimitOfZero(t *testing.T) {
	o := migratedOtter(t)
	o.SetMaximum(0)
	o.Set(1, 1)
	o.CleanUp()
	assert.False(t, wasFound(o.GetIfPresent(1)))

	r := migratedRistretto(t)
	r.UpdateMaxCost(0)
	r.Set(1, 1, 1)
	r.Wait()
	assert.False(t, wasFound(r.Get(1)))

	l, err := lru.New[int, int](10)
	require.NoError(t, err)
	l.Resize(0)
	l.Add(1, 1)
	assert.Zero(t, l.Len())

	x, e := expirable.NewLRU[int, int](10, nil, 0), migratedCache(t)
	x.Resize(0)
	require.NoError(t, e.Configure(ember.WithMaxEntries(0)))
	for key := range 20 {
		x.Add(key, key)
		require.NoError(t, e.Set(key, key))
	}
	assert.Equal(t, []int{20, 20}, []int{x.Len(), e.Len()})
}

func TestMigratingADurationOfZero(t *testing.T) {
	o := migratedOtter(t)
	o.Set(1, 1)
	o.SetExpiresAfter(1, 0)
	assert.True(t, wasFound(o.GetIfPresent(1)))

	r := migratedRistretto(t)
	r.SetWithTTL(1, 1, 1, 0)
	r.Wait()
	assert.True(t, wasFound(r.Get(1)))

	e := migratedCache(t)
	require.ErrorIs(t, e.Set(1, 1, ember.TTL(0)), ember.ErrInvalidTTL)
	require.NoError(t, e.Set(1, 1, ember.NoTTL()))
	e.Expire(1, 0)
	assert.False(t, wasFound(e.Get(1)))
}

func TestMigratingAnAddOfAPresentKey(t *testing.T) {
	var seconds atomic.Int64
	e := migratedCache(t, ember.WithIdleTimeout(time.Minute), ember.WithClock(func() time.Time { return time.Unix(seconds.Load(), 0) }))
	require.NoError(t, e.Set(1, 1))
	seconds.Add(40)
	stored, err := e.Add(1, 2)
	require.NoError(t, err)
	assert.False(t, stored)
	seconds.Add(40)
	assert.False(t, wasFound(e.Get(1)), "the refused Add was no use of the entry")
}
