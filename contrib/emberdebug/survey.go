package emberdebug

// What the page shows, and how its figures are printed.

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/ember/ember"
)

const (
	// A scan is in the order of the keys' hashes, so its first entries are a random sample.
	maxExamined = 100_000
	scanCount   = 1000

	listed       = 5
	maxKeyLength = 120 // characters
)

// A row is one cache.
type row struct {
	ember.Stats
	// These are shares of the longest bar in the chart of memory.
	UsedBar, LimitBar, FloorBar float64

	Columns  []column
	Examined int
	Lists    []list
}

// A column is one bar in the chart of hit ratios.
type column struct {
	Label   string
	Ratio   float64
	Present bool
}

// A list is the entries that come first by some order.
type list struct {
	Title   string
	Entries []sample
	order   func(a, b sample) int
}

func survey(caches []Source) []row {
	rows := make([]row, len(caches))
	longest := int64(1)
	for i, c := range caches {
		r := &rows[i]
		r.Stats = c.stats()
		r.Name = cmp.Or(r.Name, "cache "+strconv.Itoa(i+1))
		r.Columns = columnsOf(r.Stats)
		r.examine(c)
		longest = max(longest, r.MaxMemory, r.UsedBytes, r.MinMemory)
	}
	bar := func(bytes int64) float64 { return float64(bytes) / float64(longest) }
	for i := range rows {
		r := &rows[i]
		r.UsedBar, r.LimitBar, r.FloorBar = bar(r.UsedBytes), bar(r.MaxMemory), bar(r.MinMemory)
	}
	return rows
}

// Share returns the cache's part of its budget.
func (r row) Share() float64 { return float64(r.MaxMemory) / float64(r.BudgetBytes) }

func columnsOf(s ember.Stats) []column {
	present := column{"now", s.HitRatio(), true}
	switch {
	case s.Hits+s.Misses == 0:
		return nil
	case s.Forecast == ember.Forecast{}:
		return []column{present}
	}
	return []column{{Label: "half", Ratio: s.Forecast.Half}, present, {Label: "twice", Ratio: s.Forecast.Double}, {Label: "4 times", Ratio: s.Forecast.Quadruple}}
}

func (r *row) examine(c Source) {
	r.Lists = []list{
		{Title: "Largest", order: func(a, b sample) int { return cmp.Compare(b.Size, a.Size) }},
		{Title: "Hottest", order: func(a, b sample) int {
			return cmp.Or(cmp.Compare(b.Frequency, a.Frequency), cmp.Compare(a.Idle, b.Idle))
		}},
	}
	for cursor, more := uint64(0), true; more && r.Examined < maxExamined; more = cursor != 0 {
		var entries []sample
		entries, cursor = c.scan(cursor, scanCount)
		r.Examined += len(entries)
		for _, s := range entries {
			for i := range r.Lists {
				r.Lists[i].offer(s)
			}
		}
	}
}

func (l *list) offer(s sample) {
	if at, _ := slices.BinarySearchFunc(l.Entries, s, l.order); at < listed {
		l.Entries = slices.Insert(l.Entries, at, s)
		l.Entries = l.Entries[:min(len(l.Entries), listed)]
	}
}

// Key returns the printed key, or nothing if keys are not shown.
func (s sample) Key() string {
	if s.key == nil {
		return ""
	}
	return s.key()
}

// printKey quotes a key, so that control characters and bytes that are not text show as what they are.
func printKey(key any) string {
	if v := reflect.ValueOf(key); v.Kind() == reflect.Pointer {
		return fmt.Sprintf("%p", key) // what it points to may be changing
	}
	text := fmt.Sprint(key)
	short := fmt.Sprintf("%.*s", maxKeyLength, text)
	if len(short) < len(text) {
		short += "…"
	}
	return strconv.Quote(short)
}

func printBytes(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	if size < 1 {
		return fmt.Sprintf("%d B", bytes)
	}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}

func printPercent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func printDuration(d time.Duration) string { return d.Round(time.Second).String() }
