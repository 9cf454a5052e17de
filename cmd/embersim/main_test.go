package main

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type outcome struct {
	status         int
	stdout, stderr string
}

func embersim(stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	status := run(args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// hitsOf runs with -csv, and returns the hits by "policy budget".
func hitsOf(t *testing.T, stdin string, args ...string) map[string]int {
	t.Helper()
	got := embersim(stdin, append(args, "-csv")...)
	require.Zero(t, got.status, got.stderr)
	rows, err := csv.NewReader(strings.NewReader(got.stdout)).ReadAll()
	require.NoError(t, err)
	hits := map[string]int{}
	for _, row := range rows[1:] {
		hits[row[0]+" "+row[1]], err = strconv.Atoi(row[4])
		require.NoError(t, err)
	}
	return hits
}

func zipfLog(requests int) string {
	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 5, 20_000)
	var log strings.Builder
	log.WriteString("time,key,size\n")
	for i := range requests {
		key := keys.Uint64()
		fmt.Fprintf(&log, "%.1f,k%d,%d\n", float64(i)/10, key, 100+key%7*300)
	}
	return log.String()
}

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

func writeLog(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTables(t *testing.T) {
	got := embersim("key,size,time\na,100,0\nb,600,1\na,100,2\nc,200,90\n", "-budgets", "1mb,10", "-policies", "allkeys-lru")
	assert.Equal(t, outcome{stdout: `4 requests for 3 keys, 250 B on average, over 1m30s

Hit ratio, % of requests
      budget  allkeys-lru  optimum
  10 entries        25.00    25.00
       1 MiB        25.00        -

Byte hit ratio, % of bytes requested
      budget  allkeys-lru
  10 entries        10.00
       1 MiB        10.00
`}, got)
}

func TestHitsGrowWithTheBudgetAndStayUnderTheOptimum(t *testing.T) {
	hits := hitsOf(t, zipfLog(5000), "-budgets", "50,500,50000", "-policies", "adaptive,allkeys-lru")
	for _, policy := range []string{"adaptive", "allkeys-lru"} {
		assert.Less(t, hits[policy+" 50"], hits[policy+" 500"])
		assert.Less(t, hits[policy+" 50"], hits["optimum 50"])
		assert.Less(t, hits[policy+" 500"], hits["optimum 500"])
		assert.Equal(t, hits["optimum 50000"], hits[policy+" 50000"], "with room for every key, only first requests miss")
	}
}

func TestNoRequestIsLostBetweenBatches(t *testing.T) {
	hits := hitsOf(t, strings.Repeat("a\n", 2*batchRequests+1), "-budgets", "1", "-policies", "adaptive")
	assert.Equal(t, map[string]int{"adaptive 1": 2 * batchRequests, "optimum 1": 2 * batchRequests}, hits)
}

func TestByteBudgetUsesTheSizes(t *testing.T) {
	log := strings.Repeat("a\nb\nc\n", 10)
	hits := hitsOf(t, log, "-budgets", "1500kb,4mb", "-value-size", "1mb", "-policies", "allkeys-lru")
	assert.Equal(t, map[string]int{"allkeys-lru 1536000": 0, "allkeys-lru 4194304": 27}, hits)

	got := embersim(log, "-budgets", "512kb", "-value-size", "1mb", "-policies", "adaptive")
	assert.Zero(t, got.status)
	assert.Contains(t, got.stderr, "adaptive at 512 KiB refused 30 writes")
}

func TestTheLogsTimeDrivesExpiry(t *testing.T) {
	const log = "time,key\n0,a\n40,a\n59.999,a\n60,a\n110,a\n200,a\n"
	for flag, want := range map[string]int{"-seed=1": 5, "-ttl=1m": 3, "-idle=1m": 4} {
		assert.Equal(t, want, hitsOf(t, log, "-budgets=10", flag)["adaptive 10"], flag)
	}
}

func TestExpiredEntriesGiveUpTheirRoom(t *testing.T) {
	// Ten keys are live at a time, and each is read once more just before it expires.
	var log strings.Builder
	log.WriteString("time,key\n")
	for second := range 500 {
		fmt.Fprintf(&log, "%d,k%d\n", second, second)
		if second >= 9 {
			fmt.Fprintf(&log, "%d,k%d\n", second, second-9)
		}
	}
	for _, policy := range []string{"allkeys-lfu", "noeviction"} {
		assert.Equal(t, 491, hitsOf(t, log.String(), "-budgets=10", "-ttl=10s", "-policies", policy)[policy+" 10"])
	}
}

func TestTimeNeverRunsBack(t *testing.T) {
	const log = "time,key\n0,a\n100,b\n30,a\n"
	assert.Zero(t, hitsOf(t, log, "-budgets=10", "-ttl=1m")["adaptive 10"])
	assert.Contains(t, embersim(log).stderr, "1 of 3 requests are dated up to 1m10s before an earlier line")
}

func TestTheSeedDecidesTheResult(t *testing.T) {
	log := zipfLog(3000)
	args := []string{"-budgets", "200,128kb", "-ttl", "2m", "-policies", "adaptive,allkeys-random"}
	first := hitsOf(t, log, args...)
	assert.Equal(t, first, hitsOf(t, log, args...))
	assert.NotEqual(t, first, hitsOf(t, log, append(args, "-seed", "2")...))
}

func TestLogsAreReplayedAsOne(t *testing.T) {
	older, empty, newer := writeLog(t, "2.gz", gzipped(t, "key,size\na,1\n")), writeLog(t, "1", ""), writeLog(t, "0", "size;key\n1;a\n")
	assert.Equal(t, 1, hitsOf(t, "", older, empty, newer)["adaptive 1000"])
	assert.Contains(t, embersim("a\n", older, "-").stderr, "only some of the logs")
	assert.Contains(t, embersim("", empty, empty).stderr, "every log is empty")
}

func TestBadCommandLines(t *testing.T) {
	for args, want := range map[string]string{
		"-budgets 10k":                 "could be entries or bytes; write 10000",
		"-budgets 10,000":              "commas separate budgets",
		"-budgets 0mb":                 "neither an entry count",
		"-budgets 1.5":                 "neither an entry count",
		"-budgets -5":                  "not an entry count",
		"-policies lru":                "use one of adaptive, allkeys-lru",
		"-ttl -1s":                     "must be positive",
		"-plot a.jpg":                  "must end in .svg or .png",
		"-plot a.svg -budgets 10,1mb":  "only entry counts or only sizes",
		"-format json":                 "the one format with a name is combined",
		"-format combined -key 6":      "knows its columns",
		"-cost-unit minutes":           "use s, ms, us or ns",
		"-sep ab":                      "one character",
		"-lines -key url":              "reads no columns",
		"-value-size 1kb -size length": "use one",
	} {
		got := embersim("a\n", strings.Fields(args)...)
		assert.Equal(t, 2, got.status, args)
		assert.Contains(t, got.stderr, want, args)
	}
	assert.Contains(t, embersim("", "-h").stdout, "-budgets list")
}

func TestCharts(t *testing.T) {
	log, dir := writeLog(t, "a&b.csv", zipfLog(500)), t.TempDir()
	draw := func(name, budgets string) []byte {
		got := embersim("", log, "-budgets", budgets, "-plot", filepath.Join(dir, name))
		require.Zero(t, got.status, got.stderr)
		data, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return data
	}

	var svg struct {
		Texts []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal(draw("c.svg", "10,100,1000"), &svg))
	assert.Subset(t, svg.Texts, []string{"adaptive", "allkeys-lru", "optimum", "10", "100", "1,000"})
	assert.Contains(t, svg.Texts[0], "a&b.csv: 500 requests")

	_, err := png.Decode(bytes.NewReader(draw("one budget.PNG", "64kb")))
	require.NoError(t, err)

	got := embersim("", log, "-plot", filepath.Join(dir, "missing", "c.svg"))
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stdout, "Hit ratio", "the figures survive")
}

func TestProgressIsOccasional(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := newProgress(&out)
		for second := range 8 {
			p.show(strconv.Itoa(second))
			time.Sleep(time.Second)
		}
		assert.Equal(t, "embersim: 3\nembersim: 6\n", out.String())
	})
}
