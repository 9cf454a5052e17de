package ember

// Helpers for the tests inside the package, which cannot use those of helpers_test.go.

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type intCache = Cache[int, int]

// openInts returns a seeded cache that is validated and closed when the test ends.
func openInts(t *testing.T, opts ...Option) *intCache {
	t.Helper()
	c, err := New[int, int](append([]Option{WithSeed(1)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, c.CheckInvariants())
		c.Close()
	})
	return c
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// elapse lets d pass, and background work that is due by then finish.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// setSpan stores each key from first up to end, with itself for a value.
func setSpan(t *testing.T, c *intCache, first, end int, opts ...SetOption) {
	t.Helper()
	for key := first; key < end; key++ {
		if err := c.Set(key, key, opts...); err != nil {
			require.NoError(t, err, "key %d", key)
		}
	}
}

// countSpan returns how many keys from first up to end are present, without using them.
func countSpan(c *intCache, first, end int) (present int) {
	for key := first; key < end; key++ {
		if _, ok := c.Peek(key); ok {
			present++
		}
	}
	return present
}

func infoOf(t *testing.T, c *intCache, key int) Info {
	t.Helper()
	info, ok := c.Inspect(key)
	require.True(t, ok, "key %d is missing", key)
	return info
}
