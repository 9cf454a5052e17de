package tags

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogIsBoundedAndSaysDeletedWhereItCannotTell(t *testing.T) {
	l := Log{Capacity: 8}
	for range 1000 {
		l.Add("gone")
	}
	end := l.Position()
	require.Len(t, l.hashes, 8)
	require.True(t, l.Deleted([]string{"kept", "gone"}, end-1, end))
	require.False(t, l.Deleted([]string{"kept"}, end-8, end))
	require.True(t, l.Deleted([]string{"kept"}, end-9, end))
}
