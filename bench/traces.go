package main

// A folder of traces holds:
//
//	NAME.txt.gz        one integer key a line
//	NAME-sized.csv.gz  a header, then key,size with the size in bytes
//	cells.tsv          a header, then trace, capacity and any reference hit ratios in percent

import (
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

type csvFormat struct {
	comma           rune
	gzipped, header bool
	fields          int // the least in a record
}

// readRecords calls use with each record of a file.
func readRecords(path string, format csvFormat, use func(header, record []string) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var text io.Reader = file
	if format.gzipped {
		if text, err = gzip.NewReader(file); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	records := csv.NewReader(text)
	records.Comma, records.ReuseRecord = format.comma, true
	var header []string
	for line := 1; ; line++ {
		record, err := records.Read()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case len(record) < format.fields:
			err = fmt.Errorf("want %d fields, got %d", format.fields, len(record))
		case format.header && line == 1:
			header = slices.Clone(record)
		default:
			err = use(header, record)
		}
		if err != nil {
			return fmt.Errorf("%s, record %d: %w", path, line, err)
		}
	}
}

type request struct {
	key  int
	size int64
}

// readTrace gives each request a size of 1 unless the trace is sized.
func readTrace(path string, sized bool) (trace []request, err error) {
	format := csvFormat{comma: ',', gzipped: true, header: sized, fields: 1}
	if sized {
		format.fields = 2
	}
	err = readRecords(path, format, func(_, record []string) (err error) {
		r := request{size: 1}
		if r.key, err = strconv.Atoi(record[0]); err == nil && sized {
			var size int
			size, err = positive(record[1])
			r.size = int64(size)
		}
		trace = append(trace, r)
		return err
	})
	if err == nil && len(trace) == 0 {
		err = fmt.Errorf("%s has no requests", path)
	}
	return trace, err
}

func positive(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%q is not a number from 1 to %d", text, math.MaxInt32)
	}
	return n, nil
}

// A traceCell is a trace with a capacity, and the hit ratios that others got there.
type traceCell struct {
	trace      string
	capacity   int
	references []hitRatio
}

type hitRatio struct {
	of      string
	percent float64
}

func readCells(path string) (cells []traceCell, err error) {
	err = readRecords(path, csvFormat{comma: '\t', header: true, fields: 2}, func(header, record []string) (err error) {
		c := traceCell{trace: record[0]}
		c.capacity, err = positive(record[1])
		for i := 2; i < len(record) && err == nil; i++ {
			reference := hitRatio{of: header[i]}
			reference.percent, err = strconv.ParseFloat(record[i], 64)
			c.references = append(c.references, reference)
		}
		cells = append(cells, c)
		return err
	})
	return cells, err
}

// eachCell visits the cells of the folder's cells.tsv, each with its trace and with the number of cells.
func eachCell(set *settings, visit func(c traceCell, trace []request, cells int)) error {
	cells, err := readCells(filepath.Join(set.traces, "cells.tsv"))
	if err != nil {
		return err
	}
	var trace []request
	for i, c := range cells {
		if i == 0 || c.trace != cells[i-1].trace {
			if trace, err = readTrace(filepath.Join(set.traces, c.trace+".txt.gz"), false); err != nil {
				return err
			}
		}
		visit(c, trace, len(cells))
	}
	return nil
}
