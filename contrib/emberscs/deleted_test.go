package emberscs

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestDeletedTokensKeepAGenerationAndNoMoreThanTwo(t *testing.T) {
	var deleted deletedTokens
	for i := range 2*generationSize + 1 {
		deleted.add(strconv.Itoa(i))
	}
	assert.False(t, deleted.contains(strconv.Itoa(generationSize-1)))
	assert.True(t, deleted.contains(strconv.Itoa(generationSize)))
	assert.True(t, deleted.contains(strconv.Itoa(2*generationSize)))
	assert.Equal(t, generationSize+1, len(deleted.newer)+len(deleted.older))
}

func TestPinsAreBoundedAndEndWithTheirRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deleted deletedTokens
		first, endFirst := context.WithCancel(t.Context())
		second, endSecond := context.WithCancel(t.Context())
		deleted.pin(context.Background(), "unpinned")
		deleted.pin(first, "token")
		deleted.pin(second, "token")
		for i := range 10 * maxPins {
			deleted.pin(first, strconv.Itoa(i))
		}
		assert.Len(t, deleted.pins, maxPins)

		deleted.add("token")
		endFirst()
		synctest.Wait()
		deleted.newer, deleted.older = nil, nil
		assert.True(t, deleted.contains("token"), "the second request still runs")

		endSecond()
		synctest.Wait()
		assert.True(t, deleted.contains("token"), "it counts as a recent deletion")
		assert.Empty(t, deleted.pins)
		assert.Empty(t, deleted.requests)
	})
}
