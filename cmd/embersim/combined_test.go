package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const combinedSample = `192.0.2.1 - - [01/May/2024:10:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 512 "-" "Mozilla/5.0 (X11; Linux) (KHTML, like Gecko)"` + "\n"

var combinedStart = time.Date(2024, 5, 1, 10, 0, 0, 0, time.UTC)

func editedSample(pairs ...string) string {
	return strings.NewReplacer(pairs...).Replace(combinedSample)
}

func TestVariantsOfACombinedLine(t *testing.T) {
	want := []request{{key: "/a?b=1", size: 512, at: combinedStart}}
	common, _, _ := strings.Cut(combinedSample, ` "-"`)
	for name, line := range map[string]string{
		"plain":               combinedSample,
		"common format":       common,
		"CRLF and a BOM":      "\ufeff" + common + "\r\n\r\n",
		"more fields":         editedSample("\n", ` "198.51.100.7, 198.51.100.8" 0.012`+"\n"),
		"IPv6":                editedSample("192.0.2.1", "2001:db8::1"),
		"proxies":             editedSample("192.0.2.1", "192.0.2.1, 192.0.2.2"),
		"user with a space":   editedSample("- - ", "- Ada [the] Countess "),
		"empty user":          editedSample("- - ", `- "" `),
		"HTTP/2":              editedSample("HTTP/1.1", "HTTP/2.0"),
		"no version":          editedSample(" HTTP/1.1", ""),
		"another zone":        editedSample("10:00:00 +0000", "03:00:00 -0700"),
		"agent with quotes":   editedSample("Mozilla", `\" 404 7 \x22`),
		"agent not in UTF-8":  editedSample("Mozilla", "\xe9\xff"),
		"agent like a record": editedSample("Mozilla", `[02/May/2024:10:00:00 +0000] \"GET /b\" 200 1 `),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, want, readAll(t, line, format{combined: true}))
			assert.Equal(t, want, readAll(t, line, format{}), "the format is recognised with no flag")
		})
	}
}

func TestCombinedKeysAndSizes(t *testing.T) {
	log := editedSample("/a?b=1", "/a b") + editedSample("/a?b=1", `/\" 404 7 `) + "example.com:443 " + editedSample("512", "-")
	assert.Equal(t, []request{
		{key: "/a b", size: 512, at: combinedStart},
		{key: `/\" 404 7`, size: 512, at: combinedStart},
		{key: "example.com:443/a?b=1", at: combinedStart},
	}, readAll(t, log, format{}))
	assert.Equal(t, []request{{key: "/a?b=1"}}, readAll(t, combinedSample, format{size: noColumn, time: noColumn}))
}

func TestWhatIsNotCacheableIsCountedAndChangesNoResult(t *testing.T) {
	odd := strings.Join([]string{
		editedSample("GET /a?b=1 HTTP/1.1", "", "200 512", "400 0"),
		editedSample("GET /a?b=1 HTTP/1.1", `\x16\x03\x01`, "200", "400"),
		editedSample("GET", "POST"),
		editedSample("GET", "HEAD", "512", "0"),
		editedSample("200 512", "304 0"),
		editedSample("200 512", "206 100"),
		editedSample("200", "404"),
		editedSample("May", "Mai"),
		combinedSample[:60] + "\n",
	}, "")
	clean := embersim(combinedSample+combinedSample, "-format", "combined", "-budgets", "1mb")
	assert.Contains(t, clean.stdout, "50.00")
	assert.Empty(t, clean.stderr)

	got := embersim(odd+combinedSample+odd+combinedSample, "-format", "combined", "-budgets", "1mb")
	assert.Equal(t, clean.stdout, got.stdout)
	assert.Contains(t, got.stderr, "8 not a GET, 2 with status 206, 2 with status 304, 2 with status 404, 4 not in the combined format (first at line 8)")
}

func TestACombinedLogWithNoRequestSaysWhatItHas(t *testing.T) {
	for log, want := range map[string]string{
		"key,size\na,1\n":           "2 not in the combined format (first at line 1)",
		editedSample("GET", "POST"): "1 not a GET",
	} {
		path := writeLog(t, "access.log", log)
		for _, paths := range [][]string{{path}, {path, path}} {
			got := embersim("", append(paths, "-format", "combined")...)
			assert.Equal(t, 1, got.status)
			assert.Contains(t, got.stderr, want)
		}
	}
}

func TestSplittingACombinedLogIntoColumnsGetsANote(t *testing.T) {
	got := embersim(combinedSample, "-sep", "space", "-key", "6", "-size", "8")
	assert.Zero(t, got.status)
	assert.Contains(t, got.stderr, "-format combined")

	got = embersim(combinedSample+editedSample("- - ", "- Ada King Noel "), "-sep", "space", "-key", "6", "-size", "8")
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "-format combined")
}

func TestCostsInACombinedLog(t *testing.T) {
	want := []request{{key: "/a?b=1", size: 512, at: combinedStart, cost: 250 * time.Millisecond}}
	for _, field := range []string{"0.250", `"0.250"`, "rt=0.250", `rt="0.250" upstream=-`} {
		assert.Equal(t, want, readAll(t, editedSample("\n", " "+field+"\n"), format{combined: true, cost: "10"}))
	}

	got := embersim(editedSample("\n", " 0.250\n")+combinedSample+editedSample("\n", " -\n"), "-format=combined", "-cost=10")
	assert.Zero(t, got.status)
	assert.Contains(t, got.stderr, "2 with no cost in field 10")
}

func TestADamagedLineDoesNotStopACombinedLog(t *testing.T) {
	for name, damaged := range map[string]string{
		"NUL bytes from a crash": combinedSample[:40] + strings.Repeat("\x00", 4096) + "\n",
		"just too long":          strings.Repeat("x", maxRowBytes) + "\n",
		"far too long":           strings.Repeat("\x00", 3*maxRowBytes) + "\n",
		"two lines run together": editedSample("512", "512"+strings.Repeat("192", 5)),
	} {
		t.Run(name, func(t *testing.T) {
			log := combinedSample + damaged + combinedSample + editedSample("May", "Mai")
			for _, args := range [][]string{nil, {"-format", "combined"}} {
				got := embersim(log, args...)
				assert.Contains(t, got.stdout, "2 requests")
				assert.Contains(t, got.stderr, "2 not in the combined format (first at line 2)")
			}
			assert.Contains(t, embersim(damaged+combinedSample+strings.TrimSpace(damaged), "-format", "combined").stdout, "1 requests")
		})
	}
}

func TestCostsAmongUpstreamFields(t *testing.T) {
	line := func(servers, cost string) string { return editedSample("\n", ` ua="`+servers+`" ut="`+cost+`"`+"\n") }
	log := line("192.0.2.8:80, 192.0.2.9:80", "0.250") + line("192.0.2.8:80", "0.100, 0.150") + line("192.0.2.8:80", "0.250")
	got := embersim(log, "-cost=11")
	assert.Contains(t, got.stdout, "2 requests for 1 keys, 512 B on average, costing 250 ms on average")
	assert.Contains(t, got.stderr, "1 with no cost in field 11")

	assert.Contains(t, embersim(log, "-cost=9").stderr, "3 with no cost in field 9")
	assert.Contains(t, embersim(line("-", "40000000"), "-cost=11").stderr, "-cost-unit")
}
