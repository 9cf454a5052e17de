package ember_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

func TestValueThatKeepsItsContextKeepsNoEarlierValue(t *testing.T) {
	type response struct {
		ctx  context.Context
		body []byte
	}
	const size, refreshes = 100 << 10, 100
	c := open[string, *response](t)
	before := heapInUse()
	for range refreshes {
		_, err := c.Refresh(context.Background(), "k", func(ctx context.Context, _ string) (*response, error) {
			return &response{ctx, make([]byte, size)}, nil
		})
		require.NoError(t, err)
	}
	require.Less(t, heapInUse()-before, int64(size*refreshes/4))
}

func TestRefreshDoesNotStoreAnObjectThatWasReleased(t *testing.T) {
	onHeapOnly(t)
	synctest.Test(t, func(t *testing.T) {
		c, removed := openRecorded[string, *int](t)
		object := new(int)
		mustSet(t, c, "k", object, ember.TTL(time.Second))
		_, err := c.Refresh(context.Background(), "k", func(context.Context, string) (*int, error) {
			elapse(2 * time.Second)
			return object, nil
		})
		require.NoError(t, err)
		requireMissing(t, c, "k")
		removed.requireOnly(t, object, ember.Expired)
	})
}

func TestHungRefreshesLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[string, int](t, ember.WithRefreshAfter(time.Second), ember.WithLoadTimeout(time.Second))
		setRange(t, c, 0, 2)
		hang := make(chan struct{})
		defer close(hang)
		for range 100 {
			elapse(2 * time.Second)
			_, err := c.GetOrLoad(context.Background(), "0", func(context.Context, string) (int, error) { <-hang; return 0, nil })
			require.NoError(t, err)
		}
		_, err := c.GetOrLoad(context.Background(), "1", yields(7, nil))
		require.NoError(t, err)
		synctest.Wait()
		requireValue(t, c, "1", 7)
	})
}

func TestRepeatedKeyInABatchIsLoadedOnce(t *testing.T) {
	c, removed := openRecorded[string, int](t)
	_, err := c.GetOrLoadMany(context.Background(), []string{"k", "k"}, func(_ context.Context, keys []string) (map[string]int, error) {
		require.Equal(t, []string{"k"}, keys)
		c.Delete("k")
		return map[string]int{"k": 1}, nil
	})
	require.NoError(t, err)
	removed.requireOnly(t, 1, ember.Rejected)
}
