package stackmark

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMarksAreReadBackInnermostFirst(t *testing.T) {
	require.Empty(t, Marks())
	for _, m := range []Mark{1, 2, 3, 6, 1000, math.MaxUint64} {
		Call(m, func() { Call(5, func() { require.Equal(t, []Mark{5, m}, Marks()) }) })
	}
}
