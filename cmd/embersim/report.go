package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

const optimumName = "optimum"

// A report is the outcome of a replay.
type report struct {
	source   string
	total    tally
	hasCosts bool
	keys     int64 // distinct keys, or 0 if they were not counted
	span     time.Duration
	budgets  []budget
	policies []curve
	optimum  []tally // for the entry counts, which come first among the budgets
	notes    []string
}

// A curve is one policy's hits at each budget.
type curve struct {
	name string
	hits []tally
}

// curves returns the policies and, if it was computed, the optimum.
func (r *report) curves() []curve {
	if r.optimum == nil {
		return r.policies
	}
	return append(slices.Clip(r.policies), curve{optimumName, r.optimum})
}

func (r *report) hitPercent(hits tally) float64 {
	return 100 * float64(hits.requests) / float64(r.total.requests)
}

func (r *report) byteHitPercent(hits tally) float64 { return 100 * hits.bytes / r.total.bytes }

// missSeconds sums the costs of the requests that missed. The two sums round differently, hence the floor.
func (r *report) missSeconds(hits tally) float64 { return max(r.total.seconds-hits.seconds, 0) }

// seconds writes the time spent on misses, to at least five digits of the time with no cache.
func (r *report) seconds(hits tally) string {
	if r.total.seconds == 0 {
		return "0"
	}
	decimals := min(max(4-math.Floor(math.Log10(r.total.seconds)), 0), 9)
	return strconv.FormatFloat(r.missSeconds(hits), 'f', int(decimals), 64)
}

func percent(of func(tally) float64) func(tally) string {
	return func(hits tally) string { return fmt.Sprintf("%.2f", of(hits)) }
}

func (r *report) summary() string {
	text := humanize.Comma(r.total.requests) + " requests"
	if r.keys > 0 {
		text += fmt.Sprintf(" for %s keys", humanize.Comma(r.keys))
	}
	if r.total.bytes > 0 {
		text += fmt.Sprintf(", %s on average", humanize.IBytes(uint64(r.total.bytes/float64(r.total.requests))))
	}
	if r.hasCosts {
		text += fmt.Sprintf(", costing %s on average", humanize.SIWithDigits(r.total.seconds/float64(r.total.requests), 2, "s"))
	}
	if r.span > 0 {
		text += fmt.Sprintf(", over %v", r.span.Round(time.Millisecond))
	}
	return text
}

func (r *report) writeTables(out io.Writer) error {
	text := r.summary() + "\n\nHit ratio, % of requests\n" + r.table(r.curves(), percent(r.hitPercent))
	if r.total.bytes > 0 {
		text += "\nByte hit ratio, % of bytes requested\n" + r.table(r.policies, percent(r.byteHitPercent))
	}
	if r.hasCosts {
		text += fmt.Sprintf("\nTime spent on misses, in seconds; %s with no cache\n", r.seconds(tally{})) + r.table(r.policies, r.seconds)
	}
	_, err := io.WriteString(out, text)
	return err
}

func (r *report) table(curves []curve, cell func(tally) string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "budget\t")
	for _, c := range curves {
		fmt.Fprint(table, c.name, "\t")
	}
	for i, b := range r.budgets {
		label := b.String()
		if !b.inBytes {
			label += " entries"
		}
		fmt.Fprint(table, "\n", label, "\t")
		for _, c := range curves {
			if i < len(c.hits) {
				fmt.Fprint(table, cell(c.hits[i]), "\t")
			} else {
				fmt.Fprint(table, "-\t")
			}
		}
	}
	fmt.Fprintln(table)
	table.Flush()
	return text.String()
}

func (r *report) writeCSV(out io.Writer) error {
	integer := func(n int64) string { return strconv.FormatInt(n, 10) }
	rows := [][]string{{"policy", "budget", "unit", "requests", "hits", "hit_percent", "byte_hit_percent"}}
	if r.hasCosts {
		rows[0] = append(rows[0], "miss_seconds")
	}
	for _, c := range r.curves() {
		for i, hits := range c.hits {
			bytePercent := ""
			if r.total.bytes > 0 && c.name != optimumName {
				bytePercent = fmt.Sprintf("%.2f", r.byteHitPercent(hits))
			}
			row := []string{
				c.name, integer(r.budgets[i].limit), r.budgets[i].unit(),
				integer(r.total.requests), integer(hits.requests), fmt.Sprintf("%.2f", r.hitPercent(hits)), bytePercent,
			}
			if r.hasCosts && c.name == optimumName {
				row = append(row, "")
			} else if r.hasCosts {
				row = append(row, humanize.FtoaWithDigits(r.missSeconds(hits), 6))
			}
			rows = append(rows, row)
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}
