package ember_test

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
)

func TestKeysOfEveryLengthReadBackAndKeepNoValueAlive(t *testing.T) {
	c := open[string, *[64]byte](t)
	var keys []string
	var values []weak.Pointer[[64]byte]
	for length := range 70 {
		value := new([64]byte)
		keys, values = append(keys, strings.Repeat("\x00", length)), append(values, weak.Make(value))
		mustSet(t, c, keys[length], value)
		requireValue(t, c, keys[length], value)
	}
	scanned, iterated := scanAll(c, 10), slices.Collect(maps.Keys(maps.Collect(c.All())))
	c.Clear()
	require.Eventually(t, func() bool {
		runtime.GC()
		return !slices.ContainsFunc(values, func(p weak.Pointer[[64]byte]) bool { return p.Value() != nil })
	}, time.Minute, time.Millisecond)
	require.ElementsMatch(t, keys, scanned)
	require.ElementsMatch(t, keys, iterated)
}
