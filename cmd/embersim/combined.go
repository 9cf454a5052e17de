package main

// The combined format is the default access log of nginx, and a usual one of Apache. The common format
// is the same without its last two fields:
//
//	host - user [01/May/2024:10:00:00 +0000] "GET /a?b HTTP/1.1" 200 512 "referer" "agent"
//
// Only a GET that was answered with 200 is a request. A 304, a 206 or an answer to HEAD logs fewer
// bytes than the value has, and a cache would store none of the rest. Clients choose much of each
// line, so an odd one is counted and skipped, where a bad row of a table stops the run.

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	combinedName       = "combined"
	combinedTimeLayout = "02/Jan/2006:15:04:05 -0700"
	// The numbers, from 0, of the fields in the line above.
	combinedTime, combinedRequest, combinedSize = 3, 4, 6
)

var (
	// combinedLine does not split at spaces, since a user name may have some. Servers escape the quotes
	// that a client sends. Apache's vhost_combined format starts with the site's name and port.
	combinedLine = regexp.MustCompile(`^(?:([^\s:]+:\d+) )?\S+ \S+ .*? \[([^\[\]]+)\] "((?:[^\\]|\\.)*?)" (\d{3}) (\d{1,12}|-)(?:\s(.*))?$`)
	// laterField matches each field after the size. A quoted one may have a name, as in ua="a, b".
	laterField = regexp.MustCompile(`(?:[^\s"]+=)?"(?:[^"\\]|\\.)*"|\S+`)
)

// A combinedEntry is one line of the log. Its strings are parts of the line.
type combinedEntry struct {
	site, method, target, status, size string
	later                              string // the fields after the size
	at                                 time.Time
}

func parseCombined(line string) (entry combinedEntry, ok bool) {
	fields := combinedLine.FindStringSubmatch(strings.TrimSpace(line))
	if fields == nil {
		return entry, false
	}
	at, err := time.Parse(combinedTimeLayout, fields[2])
	method, target, _ := strings.Cut(fields[3], " ")
	if version := strings.LastIndex(target, " HTTP/"); version >= 0 {
		target = target[:version]
	}
	return combinedEntry{
		site: fields[1], method: method, target: strings.TrimSpace(target),
		status: fields[4], size: fields[5], later: fields[6], at: at,
	}, err == nil
}

func isCombined(line string) bool {
	_, ok := parseCombined(line)
	return ok
}

// whyNotCacheable returns "" for an entry that is a request.
func (e combinedEntry) whyNotCacheable() string {
	switch {
	case e.method != "GET" || e.target == "":
		return "not a GET"
	case e.status != "200":
		return "with status " + e.status
	}
	return ""
}

// row returns the entry's fields by number. The request is reduced to its key.
func (e combinedEntry) row(withLater bool) []string {
	row := make([]string, combinedSize+1)
	row[combinedRequest], row[combinedSize] = e.site+e.target, e.size
	if e.size == "-" {
		row[combinedSize] = "0"
	}
	if withLater {
		for _, field := range laterField.FindAllString(e.later, -1) {
			if name, value, found := strings.Cut(field, "="); found && !strings.Contains(name, `"`) {
				field = value // as in rt=0.25
			}
			row = append(row, strings.Trim(field, `"`))
		}
	}
	return row
}

// skippedLines counts the lines of one log that were not requests.
type skippedLines struct {
	byReason       map[string]int64 // for lines that are in the format
	malformed      int64
	firstMalformed int // its line
}

func (s *skippedLines) add(reason string) {
	if s.byReason == nil {
		s.byReason = make(map[string]int64)
	}
	s.byReason[reason]++
}

func (s *skippedLines) addMalformed(line int) {
	s.malformed++
	s.firstMalformed = cmp.Or(s.firstMalformed, line)
}

// summary returns "" if no line was skipped.
func (s *skippedLines) summary() string {
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(s.byReason)) {
		counts = append(counts, humanize.Comma(s.byReason[reason])+" "+reason)
	}
	if s.malformed > 0 {
		counts = append(counts, fmt.Sprintf("%s not in the combined format (first at line %d)", humanize.Comma(s.malformed), s.firstMalformed))
	}
	if counts == nil {
		return ""
	}
	return "only a GET with status 200 is replayed, so these lines were skipped: " + strings.Join(counts, ", ")
}
