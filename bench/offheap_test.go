package main

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOffHeapProcessStaysNearItsBudget(t *testing.T) {
	if raceEnabled || runtime.GOOS != "linux" {
		t.Skip("it needs Linux, and the race detector has memory of its own; CI also runs this test without that")
	}
	figure := figures(t, "footprint", "-peers", "ember", "-footprints", "128mb")
	assert.Less(t, figure("rss", "steady, 128 MiB", "ember"), 1.10)
	assert.Less(t, figure("rss", "drifting, 128 MiB", "ember"), 1.15)
}
