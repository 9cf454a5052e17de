package pressure

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyFreeSlotsThatGoUnusedAreFragmentation(t *testing.T) {
	for name, c := range map[string]struct {
		inUse, allocated, forced int64
		pause                    time.Duration
		first, second            bool
	}{
		"garbage fills the spans":      {inUse: 97, allocated: 35},
		"little could be allocated":    {inUse: 97, allocated: 5, second: true},
		"the process is at its limit":  {inUse: 101, allocated: 3, first: true, second: true},
		"runtime.GC was called":        {inUse: 97, forced: 1},
		"the same, above the limit":    {inUse: 105, forced: 1, first: true, second: true},
		"the program is close to idle": {inUse: 97, pause: 2 * time.Minute},
	} {
		now := figures{limit: 100 * percent, live: 55 * percent, overhead: 3 * percent, inUse: c.inUse * percent}
		m := meter{last: now}
		for _, want := range []bool{c.first, c.second} {
			now.at, now.forced, now.allocated = now.at.Add(c.pause), now.forced+c.forced, now.allocated+c.allocated*percent
			r := m.interpret(now)
			assert.Equal(t, want, r.Fragmented(), name)
			assert.EqualValues(t, 58*percent, r.Live, name)
		}
	}
}
