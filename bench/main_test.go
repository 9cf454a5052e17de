package main

import (
	"bytes"
	"compress/gzip"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// command runs the program, and returns what it printed and its output folder.
func command(t *testing.T, args ...string) (printed, out string, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	out = t.TempDir()
	set, err := parseSettings(flags, append([]string{"-out", out}, args...))
	if err != nil {
		return "", out, err
	}
	var text strings.Builder
	err = run(set, &text)
	return text.String(), out, err
}

// figures runs one part, and returns a way to read its CSV file.
func figures(t *testing.T, part string, args ...string) func(table, row, column string) float64 {
	printed, out, err := command(t, append(args, part)...)
	require.NoError(t, err)
	assert.Contains(t, printed, "|---|--:|")
	charts, err := filepath.Glob(filepath.Join(out, part+"-*.svg"))
	require.NoError(t, err)
	assert.NotEmpty(t, charts)
	r, err := loadCSV(filepath.Join(out, part+".csv"))
	require.NoError(t, err)
	return func(table, row, column string) float64 {
		require.NotNil(t, r.find(table), table)
		value, ok := r.find(table).get(row, column)
		require.True(t, ok, "%s has nothing for %s at %s", table, column, row)
		return value
	}
}

func TestHeapIsWithinATenthOfTheBudget(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector gives each tiny object a block of its own; CI also runs this test without it")
	}
	for _, s := range allShapes {
		t.Run(s.name, func(t *testing.T) {
			const budget = 1 << 20
			heap, _ := churn(s, budget)
			assert.InEpsilon(t, budget, heap, 0.1)
		})
	}
}

func TestEveryAdapterKeepsWhatFits(t *testing.T) {
	for _, p := range allPeers {
		for _, s := range []setup[int]{
			{entries: 10_000},
			{entries: 10_000, ttl: longTTL},
			{entries: 10_000, bytes: 1 << 20, weigh: func(int) int64 { return 100 }},
		} {
			c := open[int](p, s)
			if c == nil {
				continue
			}
			c.fill(0, 100, intEntry)
			for i := range 100 {
				value, ok := c.get(intKey(uint32(i)))
				require.True(t, ok, "%s with %+v", p, s)
				require.Equal(t, i, value)
			}
			c.close()
		}
	}
}

func TestEvictingStreamsHaveMoreKeysThanFit(t *testing.T) {
	const size = minStream / universeFactor // the least favourable: the stream is no longer than it must be
	distinct := map[uint32]bool{}
	for _, rank := range zipfStream(size * universeFactor).ranks {
		distinct[rank] = true
	}
	assert.Greater(t, len(distinct), size*3/2)
}

func TestThroughput(t *testing.T) {
	figure := figures(t, "throughput", "-peers", "ember,phuslu,xsync", "-loads", "read,evict", "-keys", "string", "-sizes", "1K", "-rounds", "1", "-duration", "1ms")
	const read = "read, string, 1K, 2"
	assert.InEpsilon(t, figure("speed", read, "ember")/figure("speed", read, "xsync"), figure("load", "read", "xsync"), 1e-3)
	assert.InDelta(t, 75, figure("hits", "evict, string, 1K, 2", "ember"), 15)
}

func TestSummaries(t *testing.T) {
	results := samples{}
	for i, otterSpeed := range []float64{1, 16} {
		c := cell{allLoads[i], intKeys, 1000, 1}
		for _, emberSpeed := range []float64{8, 100, 7} {
			results.add(c, emberPeer, sample{opsPerSecond: emberSpeed})
			results.add(c, otterPeer, sample{opsPerSecond: otterSpeed})
		}
	}
	var r report
	reportThroughput(&settings{peers: allPeers}, results, &r)
	assert.Contains(t, r.find("overall").markdown(), "| all | 2.00 |")
	assert.Equal(t, []string{"read-ttl, int, 1K, 1"}, r.find("behind").rows)
}

func TestMemory(t *testing.T) {
	figure := figures(t, "memory", "-peers", "golang-lru", "-sizes", "10K")
	assert.Greater(t, figure("fresh", "10K with TTL", "golang-lru"), figure("fresh", "10K", "golang-lru"))
}

func TestLatency(t *testing.T) {
	figure := figures(t, "latency", "-peers", "ember", "-latency-entries", "10K", "-rounds", "1")
	assert.Positive(t, figure("growth", "collector on", "ember"))
	assert.Positive(t, figure("expiry", "reader: time to 90% reclaimed, s", "ember"))
	assert.Positive(t, figure("halving", "writer: slowest call, ms", "ember"))
}

func traceFolder(t *testing.T, files map[string]string) string {
	folder := t.TempDir()
	for name, text := range files {
		data := bytes.NewBufferString(text)
		if strings.HasSuffix(name, ".gz") {
			data.Reset()
			zipped := gzip.NewWriter(data)
			must(io.WriteString(zipped, text))
			require.NoError(t, zipped.Close())
		}
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), data.Bytes(), 0o600))
	}
	return folder
}

func TestHitRatio(t *testing.T) {
	folder := traceFolder(t, map[string]string{
		"cells.tsv":        "trace\tsize\topt\nshort\t100\t26\n",
		"short.txt.gz":     "0\n1\n0\n2\n",
		"web-sized.csv.gz": "key,size\n0,100000\n0,100000\n1,99800000\n2,100000\n",
	})
	quoted := figures(t, "hitratio", "-traces", folder)
	assert.Equal(t, 25.0, quoted("cells", "short, 100", "ember LFU"))
	assert.Equal(t, 26.0, quoted("mean", "mean of 1", "opt"))
	assert.Equal(t, 25.0, quoted("sized-requests", "web, 1%", "ember"))
	assert.InDelta(t, 0.1, quoted("sized-bytes", "web, 1%", "otter"), 0.001)

	live := figures(t, "hitratio", "-traces", folder, "-live")
	assert.Equal(t, 25.0, live("traces", "short", "golang-lru"))
}

func TestBadInputIsNamed(t *testing.T) {
	broken := traceFolder(t, map[string]string{"cells.tsv": "trace\tsize\nshort\t100\n", "short.txt.gz": "0\nx\n"})
	for want, args := range map[string][]string{
		`"caffeine" is none of ember,otter`: {"-peers", "caffeine"},
		`"0" is not a count`:                {"-sizes", "1K,0"},
		`"speed" is none of latency`:        {"speed"},
		"must be positive":                  {"-rounds", "0"},
		"hitratio needs -traces":            {"hitratio"},
		"short.txt.gz, record 2":            {"-traces", broken, "hitratio"},
	} {
		_, _, err := command(t, args...)
		assert.ErrorContains(t, err, want)
	}
}
