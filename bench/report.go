package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A table holds one figure for pairs of row and column, both in the order of first use.
type table struct {
	name, title, heading string
	decimals             int
	csvOnly              bool
	rows, columns        []string
	values               map[[2]string][]float64
}

func (t *table) list(row, column string) [2]string {
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	return [2]string{row, column}
}

func (t *table) set(row, column string, value float64) {
	t.values[t.list(row, column)] = []float64{value}
}

// add records one round of a figure. The table shows the median.
func (t *table) add(row, column string, value float64) {
	at := t.list(row, column)
	t.values[at] = append(t.values[at], value)
}

func (t *table) get(row, column string) (float64, bool) {
	rounds, ok := t.values[[2]string{row, column}]
	if !ok {
		return 0, false
	}
	return median(rounds), true
}

func (t *table) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "### %s\n\n", t.title)
	if len(t.rows) == 0 {
		return text.String() + "None in this run.\n\n"
	}
	fmt.Fprintf(&text, "| %s | %s |\n|---|%s\n", t.heading, strings.Join(t.columns, " | "), strings.Repeat("--:|", len(t.columns)))
	for _, row := range t.rows {
		fmt.Fprintf(&text, "| %s |", row)
		for _, column := range t.columns {
			if value, ok := t.get(row, column); ok {
				fmt.Fprintf(&text, " %.*f", t.decimals, value)
			}
			text.WriteString(" |")
		}
		text.WriteString("\n")
	}
	return text.String() + "\n"
}

// A report is the tables of one part.
type report struct{ tables []*table }

func (r *report) find(name string) *table {
	if i := slices.IndexFunc(r.tables, func(t *table) bool { return t.name == name }); i >= 0 {
		return r.tables[i]
	}
	return nil
}

// table returns the table of that name, adding it if it is new.
func (r *report) table(name, title, heading string, decimals int) *table {
	t := r.find(name)
	if t == nil {
		t = &table{name: name, title: title, heading: heading, decimals: decimals, values: map[[2]string][]float64{}}
		r.tables = append(r.tables, t)
	}
	return t
}

func (r *report) markdown() (text string) {
	for _, t := range r.tables {
		if !t.csvOnly {
			text += t.markdown()
		}
	}
	return text
}

var csvHeader = []string{"table", "row", "column", "value"}

func (r *report) saveCSV(path string) error {
	records := [][]string{csvHeader}
	for _, t := range r.tables {
		for _, row := range t.rows {
			for _, column := range t.columns {
				if value, ok := t.get(row, column); ok {
					records = append(records, []string{t.name, row, column, strconv.FormatFloat(value, 'g', 6, 64)})
				}
			}
		}
	}
	var text bytes.Buffer
	if err := csv.NewWriter(&text).WriteAll(records); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

func loadCSV(path string) (*report, error) {
	r := &report{}
	return r, readRecords(path, csvFormat{comma: ',', header: true, fields: len(csvHeader)}, func(_, record []string) error {
		value, err := strconv.ParseFloat(record[3], 64)
		r.table(record[0], "", "", 0).set(record[1], record[2], value)
		return err
	})
}
