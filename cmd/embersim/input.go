package main

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	stdinPath = "-"
	gzipMagic = "\x1f\x8b"
)

// A logFile is an open log. It counts the bytes read from it, to show progress.
type logFile struct {
	name       string
	source     io.ReadCloser
	size, read int64 // size is 0 for a pipe
}

type logFiles []*logFile

// openLogs opens every log before any is replayed, so that a wrong name fails at once.
func openLogs(paths []string, stdin io.Reader) (logFiles, error) {
	var logs logFiles
	for _, path := range paths {
		log, err := openLog(path, stdin)
		if err != nil {
			logs.close()
			return nil, err
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func openLog(path string, stdin io.Reader) (*logFile, error) {
	if path == stdinPath {
		if file, ok := stdin.(*os.File); ok {
			if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
				return nil, errors.New("name a log, or pipe one in; run embersim -h for help")
			}
		}
		return &logFile{name: "standard input", source: io.NopCloser(stdin)}, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	return &logFile{name: path, source: file, size: info.Size()}, err
}

func (l *logFile) Read(p []byte) (int, error) {
	n, err := l.source.Read(p)
	l.read += int64(n)
	return n, err
}

// text returns the log's content, unzipped and without a byte order mark.
func (l *logFile) text() (io.Reader, error) {
	buffered := bufio.NewReader(l)
	var content io.Reader = buffered
	magic, err := buffered.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == gzipMagic {
		if content, err = gzip.NewReader(buffered); err != nil {
			return nil, explainRead(err)
		}
	}
	return transform.NewReader(content, unicode.BOMOverride(transform.Nop)), nil
}

func explainRead(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the gzip data is cut short: %w", err)
	}
	return err
}

// fractionRead returns how much of the logs has been read, if their sizes are known.
func (logs logFiles) fractionRead() (fraction float64, known bool) {
	var read, size int64
	for _, log := range logs {
		if log.size == 0 {
			return 0, false
		}
		read, size = read+log.read, size+log.size
	}
	return float64(read) / float64(size), true
}

func (logs logFiles) close() {
	for _, log := range logs {
		log.source.Close()
	}
}
