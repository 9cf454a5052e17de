package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGDSFKeepsACostlyKeyUntilItHasAged(t *testing.T) {
	for cheapKeys, kept := range map[int]bool{5: true, 20: false} {
		c := openGDSF(2)
		c.set(-1, 10*time.Second)
		for key := range cheapKeys {
			c.set(key, time.Second)
		}
		_, ok := c.get(-1)
		assert.Equal(t, kept, ok, "after %d cheap keys", cheapKeys)
	}
}

func TestCosts(t *testing.T) {
	var loop strings.Builder
	for i := range 10_000 {
		fmt.Fprintln(&loop, i%400)
	}
	folder := traceFolder(t, map[string]string{"cells.tsv": "trace\tsize\nloop\t200\n", "loop.txt.gz": loop.String()})
	figure := figures(t, "costs", "-traces", folder)
	assert.Less(t, figure("mean", "log-normal", "AdaptiveCost"), 60.0)
	assert.InDelta(t, 100, figure("cells", "equal, loop, 200", "AdaptiveCost"), 10)
	assert.Greater(t, figure("mean", "equal", "GDSF"), 150.0, "with equal costs it is LRU on a loop")
}
