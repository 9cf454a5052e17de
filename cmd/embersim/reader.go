package main

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	// maxRowBytes bounds a row, so that a stray quote or a file with no line ends is not read into memory whole.
	maxRowBytes = 1 << 20
	// openingBytes is how much of a log decides its layout.
	openingBytes = 64 << 10
)

var (
	errLongRow = errors.New("the row is longer than 1 MiB; look for an unclosed quote or missing line ends")
	errEmpty   = errors.New("the log has no requests")
)

// A request is one line of a log, or one row of a table.
type request struct {
	key  string
	size int64
	at   time.Time
	cost time.Duration // of a miss
}

// A logReader streams the requests of one log.
type logReader struct {
	layout
	timeFormat, costUnit string
	skipped              skippedLines
	limited              *io.LimitedReader // refilled for each row
	text                 *bufio.Reader
	table                *csv.Reader // nil unless the log is a table
	above                int         // lines read before the table began
	line                 int         // where the latest row began
}

// newLogReader reads as far as the first request. It returns errEmpty if the log is blank.
func newLogReader(text io.Reader, f format) (*logReader, error) {
	r := &logReader{timeFormat: f.timeFormat, costUnit: f.costUnit, limited: &io.LimitedReader{R: text}}
	r.text = bufio.NewReaderSize(r.limited, openingBytes)
	for range f.skip {
		if _, err := r.readLine(); errors.Is(err, io.EOF) {
			return nil, errEmpty
		} else if err != nil {
			return nil, r.locate(err)
		}
	}
	opening, err := r.peekOpening(f)
	if err != nil {
		return nil, err
	}
	if r.layout, err = f.layoutOf(opening); err != nil || r.separator == 0 {
		return r, err
	}
	r.above, r.table = r.line, newCSVReader(r.text, r.separator)
	if r.header {
		_, err = r.readRow()
	}
	return r, r.locate(err)
}

// peekOpening returns the first lines that are not blank, without consuming them.
func (r *logReader) peekOpening(f format) (lines []string, err error) {
	r.limited.N = maxRowBytes
	start, err := r.text.Peek(openingBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, explainRead(err)
	}
	for line := range strings.Lines(string(start)) {
		if strings.TrimSpace(line) != "" {
			lines = append(lines, strings.TrimRight(line, "\r\n"))
		}
	}
	switch {
	case lines == nil && err == nil:
		return nil, errors.New("the first 64 KiB are blank; remove them")
	case lines == nil:
		return nil, errEmpty
	case bytes.ContainsRune(start, 0) && !f.readsCombined(lines): // a crash can leave some in a server's log
		return nil, fmt.Errorf("line %d: found a NUL byte; the log must be text or gzipped text", r.line+1+bytes.Count(start[:bytes.IndexByte(start, 0)], []byte("\n")))
	case bytes.ContainsRune(start, '\r') && !bytes.ContainsRune(start, '\n'):
		return nil, errors.New(`lines end in a bare carriage return; convert them with tr '\r' '\n'`)
	}
	return lines, nil
}

func newCSVReader(text io.Reader, separator rune) *csv.Reader {
	table := csv.NewReader(text)
	table.Comma = separator
	table.TrimLeadingSpace = separator != '\t' // it would swallow the tab after an empty field
	table.FieldsPerRecord = -1
	table.ReuseRecord = true
	return table
}

// next returns the next request, or io.EOF.
func (r *logReader) next() (request, error) {
	if r.combined {
		req, err := r.nextCombined()
		return req, r.locate(err)
	}
	row, err := r.readRow()
	if err != nil {
		return request{}, r.locate(err)
	}
	req, err := r.parse(row)
	return req, r.locate(err)
}

// nextCombined counts and skips lines until one is a request.
func (r *logReader) nextCombined() (request, error) {
	for {
		line, err := r.readRow()
		if errors.Is(err, errLongRow) {
			r.skipped.addMalformed(r.line)
			if err = r.skipRestOf(line[0]); err == nil {
				continue
			}
		}
		if err != nil {
			return request{}, err
		}
		entry, ok := parseCombined(line[0])
		if !ok {
			r.skipped.addMalformed(r.line)
			continue
		}
		if reason := entry.whyNotCacheable(); reason != "" {
			r.skipped.add(reason)
			continue
		}
		row := entry.row(r.cost != absent)
		req, err := request{}, errNotDuration
		if r.cost < len(row) {
			req, err = r.parseFields(row)
		}
		if errors.Is(err, errNotDuration) { // such as "-", or the times of several upstream servers
			r.skipped.add(fmt.Sprint("with no cost in field ", r.cost+1))
			continue
		}
		if r.time != absent {
			req.at = entry.at
		}
		return req, err
	}
}

// skipRestOf reads to the end of the line that begins with part.
func (r *logReader) skipRestOf(part string) (err error) {
	for err == nil && !strings.HasSuffix(part, "\n") {
		r.limited.N = maxRowBytes
		if part, err = r.text.ReadString('\n'); part != "" && errors.Is(err, io.EOF) {
			err = nil // the limit may have ended the read
		}
	}
	return err
}

func (r *logReader) locate(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return fmt.Errorf("line %d: %w", r.line, explainRead(err))
}

// readRow returns the next row that is not blank.
func (r *logReader) readRow() (row []string, err error) {
	for err == nil && len(trimRow(row)) == 0 {
		if r.table != nil {
			row, err = r.readRecord()
		} else {
			row = make([]string, 1)
			row[0], err = r.readLine()
		}
	}
	return row, err
}

func (r *logReader) readLine() (string, error) {
	r.line++
	r.limited.N = maxRowBytes + openingBytes
	line, err := r.text.ReadString('\n')
	if len(line) > maxRowBytes {
		return line, errLongRow
	}
	if line != "" && errors.Is(err, io.EOF) {
		return line, nil
	}
	return line, err
}

func (r *logReader) readRecord() ([]string, error) {
	r.limited.N = maxRowBytes + openingBytes
	start := r.table.InputOffset()
	row, err := r.table.Read()
	var syntax *csv.ParseError
	switch {
	case errors.As(err, &syntax):
		r.line, err = r.above+syntax.StartLine, syntax.Err
	case len(row) > 0:
		line, _ := r.table.FieldPos(0)
		r.line = r.above + line
	}
	if r.table.InputOffset()-start > maxRowBytes {
		return nil, errLongRow
	}
	return row, err
}

// trimRow trims each field in place, and returns the row without its trailing empty fields.
func trimRow(row []string) []string {
	filled := 0
	for i := range row {
		if row[i] = strings.TrimSpace(row[i]); row[i] != "" {
			filled = i + 1
		}
	}
	return row[:filled]
}

func (r *logReader) parse(row []string) (req request, err error) {
	if r.width > 0 && (len(row) < r.width || len(row) > r.width && len(trimRow(row)) > r.width) {
		return req, fmt.Errorf("found %d columns where the first line has %d; a field that contains %q needs quotes", len(row), r.width, r.separator)
	}
	if last := max(r.key, r.size, r.time, r.cost); last >= len(row) {
		return req, fmt.Errorf("column %d is wanted, but the row has only %d when split at %q; see -sep", last+1, len(row), r.separator)
	}
	if req, err = r.parseFields(row); err != nil {
		return req, err
	}
	if r.time != absent {
		if req.at, err = parseTime(row[r.time], r.timeFormat); err != nil {
			return req, fmt.Errorf("time %w (-time none ignores the column)", err)
		}
	}
	return req, nil
}

// parseFields reads all of a request but its time.
func (r *logReader) parseFields(row []string) (req request, err error) {
	if req.key = strings.Clone(row[r.key]); req.key == "" { // a cached key must not hold its whole row
		return req, errors.New("the key is empty")
	}
	if r.size != absent {
		if req.size, err = parseValueSize(row[r.size]); err != nil {
			return req, fmt.Errorf("size %w (-size none ignores the column)", err)
		}
	}
	if r.cost != absent {
		if req.cost, err = parseCost(row[r.cost], r.costUnit); err != nil {
			return req, fmt.Errorf("cost %w (-cost none ignores the column)", err)
		}
	}
	return req, nil
}
