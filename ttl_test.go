package ember_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestPersistAndNoTTLLiftTheIdleTimeoutButExpireKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithIdleTimeout(time.Second), ember.WithTTL(time.Minute))
		setRange(t, c, 0, 2)
		mustSet(t, c, "exempt", 1, ember.NoTTL())
		require.True(t, c.Persist("0"))
		require.False(t, c.Persist("0"))
		require.True(t, c.Expire("1", time.Hour))
		elapse(time.Second)
		requireMissing(t, c, "1")
		elapse(time.Hour)
		require.ElementsMatch(t, []string{"0", "exempt"}, scanAll(c, 10))
	})
}

func TestExpiringAKeyAtOnceDiscardsItsLoad(t *testing.T) {
	c := open[string, int](t)
	_, err := c.GetOrLoad(context.Background(), "k", func(_ context.Context, key string) (int, error) {
		require.False(t, c.Expire(key, 0))
		return 1, nil
	})
	require.NoError(t, err)
	requireMissing(t, c, "k")
}
