package pressure

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type countingMember struct {
	ended   atomic.Bool
	reports atomic.Int64
	live    atomic.Int64
}

func (m *countingMember) Usage() (Usage, bool) { return Usage{}, !m.ended.Load() }

func (m *countingMember) SetCeiling(_ int64, why Reading) func() {
	m.live.Store(why.Live)
	return func() { m.reports.Add(1) }
}

func TestMembersHearOfCollectionsUntilTheyEnd(t *testing.T) {
	ballast := make([]byte, 16<<20)
	var m countingMember
	Join(&m)
	afterCollections := func(done func() bool) {
		require.Eventually(t, func() bool { runtime.GC(); return done() }, time.Minute, time.Millisecond)
	}
	afterCollections(func() bool { return m.reports.Load() >= 3 })
	assert.InDelta(t, len(ballast)+8<<20, m.live.Load(), 8<<20)
	runtime.KeepAlive(ballast)

	m.ended.Store(true)
	afterCollections(func() bool {
		process.mu.Lock()
		defer process.mu.Unlock()
		return process.meter == nil
	})
}

func TestInBubble(t *testing.T) {
	assert.False(t, InBubble())
	synctest.Test(t, func(t *testing.T) { assert.True(t, InBubble()) })
}
