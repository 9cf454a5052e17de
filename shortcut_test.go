package ember

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// In so small a cache each admitted key is one tick.
func TestSetIntoAnEmptyShardIsAdmittedOnce(t *testing.T) {
	c, err := New[int, int](WithMaxEntries(20))
	require.NoError(t, err)
	defer c.Close()
	before := c.recency.now()
	require.NoError(t, c.Set(1, 1))
	require.Equal(t, before+1, c.recency.now())
}
