package emberscs

import (
	"strconv"
	"testing"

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
