package main

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const costLog = "key,cost\nreport,2\nrow,0.001\nreport,4\nrow,0.001\n"

func TestTimeSpentOnMisses(t *testing.T) {
	got := embersim(costLog, "-budgets", "1,10", "-policies", "allkeys-lru")
	assert.Equal(t, outcome{stdout: `4 requests for 2 keys, costing 1.5 s on average

Hit ratio, % of requests
      budget  allkeys-lru  optimum
   1 entries         0.00    25.00
  10 entries        50.00    50.00

Time spent on misses, in seconds; 6.0020 with no cache
      budget  allkeys-lru
   1 entries       6.0020
  10 entries       2.0010
`}, got)

	assert.Equal(t, `policy,budget,unit,requests,hits,hit_percent,byte_hit_percent,miss_seconds
allkeys-lru,10,entries,4,2,50.00,,2.001
optimum,10,entries,4,2,50.00,,
`, embersim(costLog, "-budgets", "10", "-policies", "allkeys-lru", "-csv").stdout)
}

func TestSmallAndLargeTotalsKeepTheirDigits(t *testing.T) {
	assert.Contains(t, embersim("key,cost\na,3us\na,4us\n").stdout, "0.000007000 with no cache")
	assert.Contains(t, embersim("key,cost\n"+strings.Repeat("a,24h\n", 2)).stdout, "172800 with no cache")
	assert.NotContains(t, embersim(costLog, "-cost", "none").stdout, "misses")
}

func TestVariantsOfACost(t *testing.T) {
	want := []request{{key: "a", cost: 1500 * time.Millisecond}}
	for log, f := range map[string]format{
		"key,cost\na,1.5\n":      {},
		"key,Cost\na,1.500\n":    {},
		"key,cost\na,1500ms\n":   {},
		"key,cost\na,1.5 s\n":    {costUnit: "ms"},
		"key,cost\na,1500\n":     {costUnit: "ms"},
		"key,latency\na,1.5e6\n": {cost: "latency", costUnit: "us"},
		"a,1.5\n":                {key: "1", cost: "2"},
	} {
		assert.Equal(t, want, readAll(t, log, f), log)
	}
}

func TestAdaptiveCostSpendsLessWhenCostsDiffer(t *testing.T) {
	// Keys are equally popular. One in ten costs a hundred times more, and all of those would fit.
	random := rand.New(rand.NewPCG(5, 6))
	var log strings.Builder
	log.WriteString("key,cost\n")
	for range 30_000 {
		key, cost := random.IntN(2000), "1ms"
		if key%10 == 0 {
			cost = "100ms"
		}
		fmt.Fprintf(&log, "k%d,%s\n", key, cost)
	}
	rows, err := csv.NewReader(strings.NewReader(embersim(log.String(), "-budgets=400", "-optimum=false", "-csv").stdout)).ReadAll()
	require.NoError(t, err)
	seconds := map[string]float64{}
	for _, row := range rows[1:] {
		seconds[row[0]], err = strconv.ParseFloat(row[7], 64)
		require.NoError(t, err)
	}
	require.Contains(t, seconds, "adaptive-cost", "a log with costs adds it to the default policies")
	assert.Less(t, seconds["adaptive-cost"], 0.7*seconds["adaptive"])
}

func TestBadCosts(t *testing.T) {
	for _, cost := range []string{"", "slow", "NaN", "Inf", "-1", "-1ms", "1e30", "0,5", "$4"} {
		got := embersim("key;cost\na;" + cost + "\n")
		assert.Equal(t, 1, got.status, cost)
		assert.Contains(t, got.stderr, "line 2: cost", cost)
	}
	assert.Contains(t, embersim("key,size\na,1\n", "-cost", "size").stderr, "different columns")
	assert.Contains(t, embersim("a\n", writeLog(t, "costs", costLog), "-").stderr, "only some of the logs")
}
