package ember

import (
	"time"

	"github.com/ember/ember/internal/clock"
)

// Info describes an entry.
type Info struct {
	// Deadline is when the entry expires unless it is used again, or zero if it never does.
	Deadline time.Time
	// TTL is the time left until Deadline, or 0 if there is none.
	TTL time.Duration
	// Size is what the entry takes of the budget. Without WithMaxMemory, the heap that its key and value refer to is left out.
	Size int64
	// Idle is about how long ago the entry was last used, or under LRM last modified.
	// Under LFU it is in whole minutes. Under Adaptive, in a full cache with few writes, it may be far off.
	Idle time.Duration
	// Frequency is the logarithmic counter under LFU, a small use count under Adaptive, and otherwise 0.
	Frequency int
	// Tags are the entry's tags, sorted.
	Tags []string
}

// Inspect describes key's entry. It does not count as a use.
func (c *Cache[K, V]) Inspect(key K) (Info, bool) {
	moment, now := c.clock.Moment(), c.clock.Now()
	e := c.lookup(c.hasher.Hash(key), key)
	if c.count(e); e == nil {
		return Info{}, false
	}
	info := Info{Size: c.cost(e), Tags: tagNames(e.tags())}
	// Another caller may have seen the entry expire since the lookup.
	if deadline := max(e.deadline(), now+1); deadline != clock.Never {
		info.Deadline, info.TTL = moment.Time(deadline), clock.Until(deadline, now)
	}
	info.Idle, info.Frequency = c.usage(e, now)
	return info, true
}

// usage returns what e's field says of its idle time and frequency.
func (c *core) usage(e *entry, now int64) (idle time.Duration, frequency int) {
	cfg := c.config.Load()
	s := c.standingOf(e, cfg)
	if cfg.format == frequencyField {
		return time.Duration(s.age) * time.Second, int(s.frequency())
	}
	return c.recency.timeSince(s.age, now), int(s.uses)
}
