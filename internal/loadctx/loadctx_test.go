package loadctx

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestItHasTheParentsValuesButNotItsFate(t *testing.T) {
	type key struct{}
	parent, cancel := context.WithCancelCause(context.WithValue(t.Context(), key{}, "value"))
	c := New(parent, math.MaxInt64)
	defer c.Cancel()
	cancel(errors.New("the caller left"))
	assert.Equal(t, "value", c.Value(key{}))
	assert.Nil(t, c.Value([]int{}), "an uncomparable key is just missing")
	assert.NoError(t, c.Err())
	assert.NoError(t, context.Cause(c))
}

func TestTimeoutRunsFromNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want := time.Now().Add(time.Minute)
		watched, unwatched := New(parent, time.Minute), New(parent, time.Minute)
		time.Sleep(20 * time.Second)
		deadline, ok := watched.Deadline()
		assert.True(t, ok)
		assert.Equal(t, want, deadline)
		assert.Equal(t, 40*time.Second, watched.Left())

		<-watched.Done()
		assert.Equal(t, want, time.Now())
		assert.ErrorIs(t, watched.Err(), context.DeadlineExceeded)
		assert.ErrorIs(t, unwatched.Err(), context.DeadlineExceeded)
	})
}

func TestCancelReachesChildrenWheneverTheyWereMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			c := New(t.Context(), time.Minute)
			var wg sync.WaitGroup
			watch := func() {
				child, cancel := context.WithCancel(c)
				defer cancel()
				<-child.Done()
				assert.ErrorIs(t, child.Err(), context.Canceled)
			}
			wg.Go(watch)
			wg.Go(c.Cancel)
			wg.Go(watch)
			wg.Wait()
		}
	})
}

func TestEnclosesFollowsAncestry(t *testing.T) {
	outer := New(t.Context(), time.Minute)
	inner, sibling := New(context.WithoutCancel(outer), time.Minute), New(t.Context(), time.Minute)
	for _, c := range []*Context{outer, inner, sibling} {
		defer c.Cancel()
	}
	assert.True(t, outer.Encloses(outer))
	assert.True(t, outer.Encloses(inner))
	assert.False(t, inner.Encloses(outer))
	assert.False(t, outer.Encloses(sibling))
	assert.False(t, outer.Encloses(t.Context()))
}

func TestUnwatchedContextAllocatesOnlyItself(t *testing.T) {
	parent := t.Context()
	assert.GreaterOrEqual(t, 1.0, testing.AllocsPerRun(10, func() {
		c := New(parent, time.Minute)
		c.Left()
		c.Cancel()
	}))
}
