package ember

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// In so small a cache each admitted key is one tick.
func TestSetIntoAnEmptyShardIsAdmittedOnce(t *testing.T) {
	c := openInts(t, WithMaxEntries(20))
	before := c.recency.now()
	require.NoError(t, c.Set(1, 1))
	require.Equal(t, before+1, c.recency.now())
}
