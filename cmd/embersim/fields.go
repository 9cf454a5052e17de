package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ember/ember"
)

const (
	maxValueSize = 1 << 40
	maxCost      = 365 * 24 * time.Hour
	// maxSeconds falls in the year 2286. A larger count is of a smaller unit.
	maxSeconds = 1e10
)

// grouped matches 1.500, which is fifteen hundred in some countries.
var grouped = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

// parseValueSize reads a whole number of bytes, or a size with a unit.
func parseValueSize(text string) (int64, error) {
	size, err := strconv.ParseFloat(text, 64)
	if err != nil {
		var bytes int64
		bytes, err = ember.ParseSize(text)
		size = float64(bytes)
	}
	if err != nil || size != math.Trunc(size) || strings.Contains(text, ".") && grouped.MatchString(text) {
		return 0, fmt.Errorf("%.40q is not a whole number of bytes; write it as 1500 or 1.5kb, with no thousands separator", text)
	}
	if size < 0 || size > maxValueSize {
		return 0, fmt.Errorf("%.40q is not between 0 and 1 TiB", text)
	}
	return int64(size), nil
}

var unitsPerSecond = map[string]float64{"": 1, "s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

var errNotDuration = errors.New("is not a duration; write it as 0.25 or 250ms")

// parseCost reads a duration such as 12ms, or a bare number of unit.
func parseCost(text, unit string) (time.Duration, error) {
	count, err := strconv.ParseFloat(text, 64)
	seconds := count / unitsPerSecond[unit]
	if err != nil {
		var d time.Duration
		d, err = time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		seconds = d.Seconds()
	}
	if err != nil || math.IsNaN(seconds) {
		return 0, fmt.Errorf("%.40q %w", text, errNotDuration)
	}
	if seconds < 0 || seconds > maxCost.Seconds() {
		return 0, fmt.Errorf("%.40q is not between 0 and a year; see -cost-unit", text)
	}
	return time.Duration(math.Round(seconds * float64(time.Second))), nil
}

// isoLayouts also admit a fraction of a second. A time with no zone is in UTC.
var isoLayouts = []string{
	"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07",
}

// parseTime reads a time in format: a unit, a Go layout, or "" for seconds or ISO 8601.
func parseTime(text, format string) (time.Time, error) {
	perSecond, isUnit := unitsPerSecond[format]
	if !isUnit {
		t, err := time.Parse(format, text)
		if err != nil {
			return t, fmt.Errorf("%.40q does not match -time-format %q, which is s, ms, us, ns or a Go layout such as '02/01/2006 15:04:05'", text, format)
		}
		return t, nil
	}
	if format == "" && strings.Contains(text, ":") {
		for _, layout := range isoLayouts {
			if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
				return t, nil
			}
		}
	}
	count, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(count) {
		return time.Time{}, fmt.Errorf("%.40q is not a number or, by default, a time such as 2024-05-01T10:00:00Z; give its Go layout with -time-format", text)
	}
	if math.Abs(count/perSecond) > maxSeconds {
		return time.Time{}, fmt.Errorf("%.40q is too large for its unit; choose one with -time-format ms, us or ns", text)
	}
	// A float64 holds today's Unix time to a quarter of a microsecond, so rounding restores what was written.
	return time.UnixMicro(int64(math.Round(count / perSecond * 1e6))), nil
}
