package recency

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFieldIsCurrentUntilTheNextTick(t *testing.T) {
	var c Clock
	c.SetPattern(Pattern{Mask: 0xfff, Base: 0x100, Stamp: 0xff})
	field := 0xf000 | 0x100 | c.Now()
	assert.True(t, c.IsCurrent(field))
	c.CountInserts(9, 10)
	assert.True(t, c.IsCurrent(field))
	c.CountInserts(1, 10)
	assert.False(t, c.IsCurrent(field))
}

func TestIdleTimesStayProportionatelyRightWithFewCheckpoints(t *testing.T) {
	const seconds = 10_000
	var c Clock
	for now := range int64(seconds) {
		c.OpenSecond(now * int64(time.Second))
		assert.True(t, c.EndSecond((now+1)*int64(time.Second), true, false))
	}
	assert.Len(t, c.checkpoints, maxCheckpoints)
	for _, age := range []uint64{1, 10, 100, 1000, 9000} {
		assert.InEpsilon(t, time.Duration(age)*time.Second, c.TimeSince(age, seconds*int64(time.Second)), 0.25, "age %d", age)
	}
}
