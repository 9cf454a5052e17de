package main

// A log is a list, with a key on each line, a table, or a web server's log in the combined format.
// It is a table if its first line that is not blank names the key column, or if the flags choose
// columns. A log that looks like a table but is not named as one is refused: whole rows taken as
// keys would give a wrong answer.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// noColumn, as a flag's value, ignores a column that would be found by its default name.
	noColumn = "none"
	// absent is the index of a column that the log does not have.
	absent = -1
	// separators are those that need no flag.
	separators = "\t;,"
)

// A format is what the flags say about the logs. Its zero value leaves everything to the header.
type format struct {
	key, size, time, cost string // a column's name or number
	timeFormat, costUnit  string
	separator             rune
	skip                  uint
	lines, combined       bool
}

func chosen(column string) bool { return column != "" && column != noColumn }

// describesTable reports whether the flags say what the combined format would fix.
func (f format) describesTable() bool {
	return f.key != "" || f.separator != 0 || chosen(f.size) || chosen(f.time)
}

func (f format) demandsColumns() bool { return f.describesTable() || chosen(f.cost) }

// A layout says where one log keeps each part of a request.
type layout struct {
	separator             rune // 0 unless the log is a table
	combined              bool
	header                bool
	width                 int // columns in each row, or 0 if rows may differ
	key, size, time, cost int
	caution               string // a doubt about the layout that does not stop the run
}

// optionalColumns reports which of the size, time and cost the log has.
func (l layout) optionalColumns() [3]bool {
	return [3]bool{l.size != absent, l.time != absent, l.cost != absent}
}

func looksCombined(opening []string) bool { return isCombined(opening[0]) || most(opening, isCombined) }

func (f format) readsCombined(opening []string) bool {
	return f.combined || !f.lines && !f.describesTable() && looksCombined(opening)
}

// layoutOf decides a log's layout from its opening lines, none of them blank.
func (f format) layoutOf(opening []string) (layout, error) {
	list := layout{size: absent, time: absent, cost: absent}
	if f.lines {
		return list, nil
	}
	if f.readsCombined(opening) {
		return f.combinedLayout()
	}
	separator := cmp.Or(f.separator, commonestSeparator(opening[0]))
	// A first line that is not valid CSV gives no names. If the log is a table, reading it reports why.
	names, _ := newCSVReader(strings.NewReader(opening[0]), separator).Read()
	if f.demandsColumns() || len(columnsNamed(names, "key")) > 0 {
		table, err := f.tableLayout(trimRow(names), separator)
		if looksCombined(opening) {
			table.caution = "this is a web server's log; use -format combined in place of -sep, -key, -size and -time, so that only cacheable requests count"
		}
		return table, err
	}
	if mostContain(opening, separators) {
		return layout{}, fmt.Errorf(`this looks like a table, but its first line, %.80q, has no column named "key"; `+
			"choose one with -key NAME or -key NUMBER, pass over a title with -skip, or take whole lines as keys with -lines", opening[0])
	}
	if mostContain(opening, " |") {
		list.caution = fmt.Sprintf("whole lines such as %.80q were taken as keys; confirm that with -lines, or choose a column with -sep and -key, as in -sep space -key 6", opening[0])
	}
	return list, nil
}

func (f format) combinedLayout() (layout, error) {
	l := layout{combined: true, key: combinedRequest, size: combinedSize, time: combinedTime}
	if f.size == noColumn {
		l.size = absent
	}
	if f.time == noColumn {
		l.time = absent
	}
	var err error
	if l.cost, err = findOptionalColumn(nil, "-cost", f.cost); err == nil && l.cost != absent && l.cost <= combinedSize {
		err = fmt.Errorf("-cost %s: the cost must come after the size, which is field %d", f.cost, combinedSize+1)
	}
	return l, err
}

func (f format) tableLayout(names []string, separator rune) (layout, error) {
	_, notNumber := strconv.Atoi(f.key)
	l := layout{separator: separator, header: notNumber != nil, width: len(names)}
	if !l.header {
		names = nil
		if separator == ' ' {
			l.width = 0 // such logs often end in free text
		}
	}
	var keyErr, sizeErr, timeErr, costErr error
	l.key, keyErr = findColumn(names, "-key", cmp.Or(f.key, "key"))
	l.size, sizeErr = findOptionalColumn(names, "-size", f.size, "size", "bytes")
	l.time, timeErr = findOptionalColumn(names, "-time", f.time, "time", "timestamp")
	l.cost, costErr = findOptionalColumn(names, "-cost", f.cost, "cost")
	if err := cmp.Or(keyErr, sizeErr, timeErr, costErr); err != nil {
		return layout{}, err
	}
	columns := []int{l.key, l.size, l.time, l.cost}
	for i, column := range columns {
		if column != absent && slices.Contains(columns[:i], column) {
			return layout{}, errors.New("the key, size, time and cost must be different columns; drop one with -size none, -time none or -cost none")
		}
	}
	return l, nil
}

// findOptionalColumn returns the chosen column, or else the first of the defaults that the header has.
func findOptionalColumn(names []string, flag, choice string, defaults ...string) (int, error) {
	for _, name := range defaults {
		if choice == "" && len(columnsNamed(names, name)) > 0 {
			choice = name
		}
	}
	if choice == "" || choice == noColumn {
		return absent, nil
	}
	return findColumn(names, flag, choice)
}

func findColumn(names []string, flag, choice string) (int, error) {
	if number, err := strconv.Atoi(choice); err == nil {
		if number < 1 {
			return 0, fmt.Errorf("%s %d: columns are numbered from 1", flag, number)
		}
		return number - 1, nil
	}
	switch found := columnsNamed(names, choice); {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return 0, fmt.Errorf("columns %d and %d are both named %q; rename one", found[0]+1, found[1]+1, choice)
	case names == nil:
		return 0, fmt.Errorf("there is no header in which to find %q; give %s a number", choice, flag)
	}
	return 0, fmt.Errorf("no column is named %q among %.40q; choose one with %s, or pass over a title with -skip", choice, names[:min(len(names), 30)], flag)
}

func columnsNamed(names []string, name string) (found []int) {
	for i, candidate := range names {
		if strings.EqualFold(strings.TrimSpace(candidate), name) {
			found = append(found, i)
		}
	}
	return found
}

func commonestSeparator(line string) rune {
	if !strings.ContainsAny(line, separators) {
		return ','
	}
	return slices.MaxFunc([]rune(separators), func(a, b rune) int {
		return strings.Count(line, string(a)) - strings.Count(line, string(b))
	})
}

func mostContain(lines []string, chars string) bool {
	return most(lines, func(line string) bool { return strings.ContainsAny(strings.TrimSpace(line), chars) })
}

func most(lines []string, match func(string) bool) bool {
	count := 0
	for _, line := range lines {
		if match(line) {
			count++
		}
	}
	return count > len(lines)/2
}
