package main

import (
	"errors"
	"time"
)

// maxSpan is well inside what a time.Duration and the cache's clock can count.
const maxSpan = 100 * 365 * 24 * time.Hour

// A timeline turns a log's times into a clock that starts at the Unix epoch and never runs back.
// Servers log a request when it ends, so real logs are often a little out of order.
type timeline struct {
	started  bool
	start    time.Time
	span     time.Duration // from the first request to the latest
	late     int64         // requests dated before an earlier line
	worstLag time.Duration
}

// advance returns the clock's reading for a request dated at.
func (t *timeline) advance(at time.Time) (time.Time, error) {
	if !t.started {
		t.started, t.start = true, at
	}
	switch elapsed := at.Sub(t.start); {
	case elapsed.Abs() > maxSpan:
		return at, errors.New("the time is more than 100 years from the first; check -time-format")
	case elapsed < t.span:
		t.late++
		t.worstLag = max(t.worstLag, t.span-elapsed)
	default:
		t.span = elapsed
	}
	return time.Unix(0, int64(t.span)), nil
}
