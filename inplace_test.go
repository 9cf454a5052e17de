package ember_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

var wordUpdates = map[string]func(c *intCache){
	"Replace": func(c *intCache) { _, _ = c.Replace("k", 2) },
	"Incr":    func(c *intCache) { _, _ = ember.Incr(c, "k", 1, ember.TTL(time.Hour)) },
	"Compute": func(c *intCache) { _, _, _ = c.Compute("k", func(int, bool) (int, ember.Op) { return 2, ember.Write }) },
}

func TestUpdateOfAWordAllocatesNothingAndKeepsTheDeadline(t *testing.T) {
	bubbleEach(t, wordUpdates, func(t *testing.T, update func(*intCache)) {
		c := open[string, int](t, ember.WithTTL(time.Minute))
		mustSet(t, c, "k", 1, ember.TTL(3*time.Second))
		time.Sleep(time.Second)
		update(c)
		value, _ := c.Get("k")
		assert.Equal(t, 2, value)
		assert.Zero(t, testing.AllocsPerRun(10, func() { update(c) }))
		info, _ := c.Inspect("k")
		assert.Equal(t, 2*time.Second, info.TTL)
	})
}

func TestUpdateOfAWordBeatsARefreshInFlight(t *testing.T) {
	bubbleEach(t, wordUpdates, func(t *testing.T, update func(*intCache)) {
		c := open[string, int](t)
		mustSet(t, c, "k", 1)
		_, err := c.Refresh(context.Background(), "k", func(context.Context, string) (int, error) {
			update(c)
			return 9, nil
		})
		require.NoError(t, err)
		value, _ := c.Get("k")
		assert.Equal(t, 2, value)
	})
}

func TestUpdateOfAWordDoesNotOutliveItsEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithPassiveExpiry(true)) // so that the expired entry stays in its place
		mustSet(t, c, "k", 1, ember.TTL(time.Second))
		value, _, err := c.Compute("k", func(old int, _ bool) (int, ember.Op) {
			time.Sleep(time.Second)
			return old + 10, ember.Write
		})
		require.NoError(t, err)
		assert.Equal(t, 10, value)
	})
}
