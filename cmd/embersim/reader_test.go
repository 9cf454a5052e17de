package main

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func readAll(t *testing.T, content string, f format) (requests []request) {
	t.Helper()
	log, err := openLog(stdinPath, strings.NewReader(content))
	require.NoError(t, err)
	text, err := log.text()
	require.NoError(t, err)
	reader, err := newLogReader(text, f)
	require.NoError(t, err)
	for {
		req, err := reader.next()
		if errors.Is(err, io.EOF) {
			return requests
		}
		require.NoError(t, err)
		req.at = req.at.UTC()
		requests = append(requests, req)
	}
}

func TestVariantsOfATable(t *testing.T) {
	const plain = "time,key,size\n2024-05-01T10:00:00Z,café,1536\n2024-05-01T10:00:01.5Z,a b,0\n"
	start := time.Date(2024, 5, 1, 10, 0, 0, 0, time.UTC)
	want := []request{{key: "café", size: 1536, at: start}, {key: "a b", at: start.Add(1500 * time.Millisecond)}}
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)

	for name, variant := range map[string]struct {
		content string
		format
	}{
		"plain":            {content: plain},
		"gzip":             {content: gzipped(t, "\ufeff"+plain)},
		"BOM":              {content: "\ufeff" + plain},
		"UTF-16":           {content: utf16},
		"CRLF":             {content: edit("\n", "\r\n")},
		"no final newline": {content: strings.TrimSpace(plain)},
		"blank lines":      {content: "\n  \n" + edit("\n", "\n\n \n,,\n")},
		"header case":      {content: edit("key", " KEY ", "size", "Bytes", "time", "Timestamp")},
		"semicolons":       {content: edit(",", ";")},
		"tabs":             {content: edit(",", "\t\t")},
		"quotes":           {content: edit("key", `"key"`, "café", ` "café"`)},
		"extra column":     {content: edit("\n", ",x\n")},
		"trailing comma":   {content: edit("1536\n", "1536,\n")},
		"units":            {content: edit("1536", "1.5 KiB")},
		"exponent":         {content: edit("1536", "1.536e3")},
		"zones":            {content: edit("T10:00:00Z", " 15:30:00+0530", "T10:00:01.5Z", " 10:00:01.5")},
		"seconds":          {content: edit("2024-05-01T10:00:00Z", "1714557600", "2024-05-01T10:00:01.5Z", "1714557601.5")},
		"milliseconds":     {edit("2024-05-01T10:00:00Z", "1714557600000", "2024-05-01T10:00:01.5Z", "1714557601500"), format{timeFormat: "ms"}},
		"title":            {"Export\n\n" + plain, format{skip: 1}},
		"named columns":    {edit("key", "url", "size", "len", "time", "at"), format{key: "URL", size: "len", time: "at"}},
		"no header":        {edit("time,key,size\n", ""), format{key: "2", size: "3", time: "1"}},
		"web server": {
			"::1 - - [01/May/2024:10:00:00 +0000] \"café\" 200  1536 more words\n::1 - - [01/May/2024:10:00:01.5 +0000] \"a b\" 304 0\n",
			format{separator: ' ', key: "6", size: "8", time: "4", timeFormat: "[02/Jan/2006:15:04:05"},
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, want, readAll(t, variant.content, variant.format)) })
	}
}

func TestLists(t *testing.T) {
	want := []request{{key: "a"}, {key: `"b,c`}, {key: "A"}}
	assert.Equal(t, want, readAll(t, "\ufeffa\r\n\r\n \"b,c \nA", format{}))
	assert.Equal(t, []request{{key: "a"}}, readAll(t, "Key\na\n", format{}))
	assert.Equal(t, []request{{key: "key,x"}, {key: "a,b"}}, readAll(t, "key,x\na,b\n", format{lines: true}))

	assert.Contains(t, embersim("GET /a\nGET /b\n").stderr, `whole lines such as "GET /a" were taken as keys`)
	assert.Contains(t, embersim("key|size\na|1\n").stderr, "-sep and -key")
	assert.Empty(t, embersim("GET /a\nGET /b\n", "-lines").stderr)
}

func TestBadLogsAreRefusedWithTheCause(t *testing.T) {
	zipped := gzipped(t, zipfLog(9000))
	for _, c := range []struct{ content, args, want string }{
		{"", "", "has no requests"},
		{"key,size\n", "", "has no requests"},
		{"url,bytes\n/a,1\n", "", `no column named "key"`},
		{"a,1\nb,2\n", "", "looks like a table"},
		{"Export\n\nkey,size\na,1\n", "", "-skip"},
		{"url,bytes\n/a,1\n", "-key path", `no column is named "path" among ["url" "bytes"]`},
		{"key,Key\na,b\n", "", "columns 1 and 2 are both named"},
		{"a,1\n", "-key 1 -size size", "no header"},
		{"a,1\n", "-key 0", "numbered from 1"},
		{"a 1\n", "-key 2", "line 1: column 2 is wanted"},
		{"time,size\n1,2\n", "-key time", "different columns"},
		{"key,size\n\na,1\nb,n/a\n", "", `line 4: size "n/a" is not a whole number`},
		{"title\nkey,size\na,-1\n", "-skip 1", `line 3: size "-1" is not between`},
		{"key,size\na,NaN\n", "", "line 2: size"},
		{"key,size\na,\n", "", "line 2: size"},
		{"key;size\na;35.000\n", "", "no thousands separator"},
		{"key,size\na,1,500\n", "", "line 2: found 3 columns"},
		{"key,size\na\n", "", "line 2: found 1 columns"},
		{"key,size\n,5\n", "", "line 2: the key is empty"},
		{"key,size\n\"a,1\nb,2\n", "", `line 2: extraneous or missing "`},
		{"key,size\n\"a,1\n" + strings.Repeat("b,2\n", 300_000), "", "line 2: the row is longer than 1 MiB"},
		{"a\n" + strings.Repeat("b", 2<<20), "", "line 2: the row is longer than 1 MiB"},
		{"key,time\na,01/02/2024\n", "", `line 2: time "01/02/2024"`},
		{"key,time\na,1714557600000\n", "", "-time-format ms"},
		{"key,time\na,1\n", "-time-format millis", `does not match -time-format "millis"`},
		{"key,time\na,1\nb,9000000000\n", "", "line 3: the time is more than 100 years"},
		{"a\rb\r", "", "bare carriage return"},
		{"a\nb\x00\n", "", "line 2: found a NUL byte"},
		{zipped[:len(zipped)-20], "", "gzip data is cut short"},
		{zipped[:100], "", "gzip data is cut short"},
		{"a\n", "-budgets 1mb", "needs sizes"},
		{"a\n", "-ttl 1m", "need times"},
	} {
		got := embersim(c.content, strings.Fields(c.args)...)
		assert.Equal(t, 1, got.status, c.want)
		assert.Contains(t, got.stderr, c.want)
		assert.Empty(t, got.stdout, c.want)
	}
}
