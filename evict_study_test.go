package ember

// These tests measure how well sampling and the LFU counter work, and check the trends.
// They print the tables of docs/sampling.md:
//
//	go test -run TestStudy -v . -full-study

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

const (
	studyCapacity = 200
	studyKeys     = 10 * studyCapacity
	studyAccesses = 100 * studyCapacity
)

var fullStudy = flag.Bool("full-study", false, "study more numbers of samples, and a larger cache")

// zipfTrace returns a trace in proportion to a capacity. Its exponent is 1, which rand.Zipf does not offer.
func zipfTrace(capacity int) []int {
	random := rand.New(rand.NewPCG(1, 2))
	cumulative, sum := make([]float64, studyKeys/studyCapacity*capacity), 0.0
	for key := range cumulative {
		sum += 1 / float64(key+1)
		cumulative[key] = sum
	}
	trace := make([]int, studyAccesses/studyCapacity*capacity)
	for i := range trace {
		trace[i], _ = slices.BinarySearch(cumulative, random.Float64()*sum)
	}
	return trace
}

// replayTrace reads each key, stores it on a miss and then calls after. It returns the percentage of hits.
func replayTrace(t *testing.T, c *intCache, trace []int, after func(key int)) float64 {
	hits := 0
	for _, key := range trace {
		if _, ok := c.Get(key); ok {
			hits++
		} else if err := c.Set(key, key); err != nil {
			require.NoError(t, err)
		}
		after(key)
	}
	return 100 * float64(hits) / float64(len(trace))
}

func printStudyRow[T any](t *testing.T, title, format string, cells []T) {
	var row strings.Builder
	for _, cell := range cells {
		fmt.Fprintf(&row, " "+format+" |", cell)
	}
	fmt.Fprintf(t.Output(), "| %s |%s\n", title, &row)
}

// A victimJudge knows the true order of use, and ranks each victim in it.
type victimJudge struct {
	order                  []int // the least recently used first
	victims, oldest, ranks int
}

func (j *victimJudge) forget(key int) (rank int) {
	if rank = slices.Index(j.order, key); rank >= 0 {
		j.order = slices.Delete(j.order, rank, rank+1)
	}
	return rank
}

func (j *victimJudge) used(key int) {
	j.forget(key)
	j.order = append(j.order, key)
}

func (j *victimJudge) removed(key, _ int, cause Cause) {
	if cause != Evicted {
		return
	}
	rank := j.forget(key)
	j.victims++
	j.ranks += rank
	if rank == 0 {
		j.oldest++
	}
}

// studyResults have an element for each number of samples.
type studyResults struct{ agreement, rank, hits []float64 }

func (r *studyResults) add(j *victimJudge, hits float64) {
	r.agreement = append(r.agreement, 100*float64(j.oldest)/float64(j.victims))
	r.rank = append(r.rank, float64(j.ranks)/float64(j.victims))
	r.hits = append(r.hits, hits)
}

// A sampleSource makes the function that draws one sample of a cache.
type sampleSource func(*intCache, *victimJudge) func() *entry.Entry

func independentSamples(c *intCache, j *victimJudge) func() *entry.Entry {
	random := rand.New(rand.NewPCG(3, 4))
	return func() *entry.Entry {
		key := j.order[random.IntN(len(j.order))]
		return c.findValue(c.hasher.Hash(key), key)
	}
}

// sweptSamples hands out the cache's own sweep one entry at a time.
func sweptSamples(c *intCache, _ *victimJudge) func() *entry.Entry {
	var chain []*entry.Entry
	var shard, cursor int
	return func() *entry.Entry {
		for len(chain) == 0 {
			var ended bool
			if chain, ended = c.core.dict.tableOf(&c.core.dict.shards[shard]).Sweep(&cursor, table.All, 1, chain); ended {
				shard = (shard + 1) % len(c.core.dict.shards)
			}
		}
		e := chain[len(chain)-1]
		chain = chain[:len(chain)-1]
		return e
	}
}

func oldestSample(c *intCache, j *victimJudge) func() *entry.Entry {
	return func() *entry.Entry { return c.findValue(c.hasher.Hash(j.order[0]), j.order[0]) }
}

// studyParts evicts by hand, with the cache's score, pool and check of a candidate, but with
// exactly the given number of samples and a clock that ticks on each access.
func studyParts(t *testing.T, source sampleSource, pooled bool, sampleCounts []int) (results studyResults) {
	trace := zipfTrace(studyCapacity)
	for _, samples := range sampleCounts {
		var judge victimJudge
		c := openInts(t, WithPolicy(AllKeysLRU), WithMaxEntries(studyCapacity+1), WithOnRemove(judge.removed))
		h, draw := new(evictor), source(c, &judge)
		hits := replayTrace(t, c, trace, func(key int) {
			for c.Len() > studyCapacity {
				o := c.core.begin()
				for range samples {
					e := draw()
					c.core.offer(h, e, c.core.score(h, e, o.cfg.field(e.Meta()), &o), &o)
				}
				c.core.evictFromPool(h, &o)
				c.core.finish(&o)
				if !pooled {
					h.pool.Clear()
				}
			}
			judge.used(key)
			c.core.recency.Advance(1)
		})
		results.add(&judge, hits)
	}
	return results
}

func studyCache(t *testing.T, capacity int, sampleCounts []int) (results studyResults) {
	trace := zipfTrace(capacity)
	for _, samples := range sampleCounts {
		var judge victimJudge
		c := openInts(t, WithPolicy(AllKeysLRU), WithMaxEntries(capacity), WithSamples(samples), WithOnRemove(judge.removed))
		results.add(&judge, replayTrace(t, c, trace, judge.used))
	}
	return results
}

func TestStudySamples(t *testing.T) {
	counts := []int{1, 5}
	if *fullStudy {
		counts = []int{1, 3, 5, 10, 20, 50, 100}
	}
	five := slices.Index(counts, 5)
	synctest.Test(t, func(t *testing.T) {
		exact := studyParts(t, oldestSample, false, []int{1})
		independent, independentPooled := studyParts(t, independentSamples, false, counts), studyParts(t, independentSamples, true, counts)
		swept, sweptPooled := studyParts(t, sweptSamples, false, counts), studyParts(t, sweptSamples, true, counts)
		whole := studyCache(t, studyCapacity, slices.DeleteFunc(slices.Clone(counts), func(n int) bool { return n > maxSamples }))

		all := []studyResults{independent, independentPooled, swept, sweptPooled, whole}
		names := []string{"Independent", "Independent, pool", "Sweep", "Sweep, pool", "`Cache`"}
		table := func(title, format string, row func(studyResults) []float64) {
			printStudyRow(t, title, "%d", counts)
			for i, results := range all {
				printStudyRow(t, names[i], format, row(results))
			}
			printStudyRow(t, "Exact LRU", format, row(exact))
		}
		table("Same victim as exact LRU, %", "%.2f", func(r studyResults) []float64 { return r.agreement })
		table("Mean rank of the victim", "%.1f", func(r studyResults) []float64 { return r.rank })
		table("Hit ratio, %", "%.1f", func(r studyResults) []float64 { return r.hits })

		for i, n := range counts {
			assert.InDelta(t, 100*(1-math.Pow(1-1.0/studyCapacity, float64(n))), independent.agreement[i], 1.5, "%d samples", n)
			assert.InEpsilon(t, studyCapacity/float64(n+1)-0.5, independent.rank[i], 0.05, "%d samples", n)
			if n > 1 {
				assert.Less(t, independentPooled.rank[i], independent.rank[i], "%d samples", n)
				assert.Less(t, sweptPooled.rank[i], swept.rank[i], "%d samples", n)
				assert.Less(t, sweptPooled.rank[i], independentPooled.rank[i], "%d samples", n)
			}
		}
		for i, results := range all {
			assert.Less(t, results.rank[five], results.rank[0]/2, names[i])
			assert.Less(t, results.hits[0], 0.97*exact.hits[0], names[i])
			assert.Greater(t, results.hits[five], 0.985*exact.hits[0], names[i])
		}
		assert.Less(t, whole.rank[five], independentPooled.rank[five], "the cache should do at least as well as Redis's method")
	})
}

// The pool does not grow with the cache, so what holds for 200 entries might not hold for more.
func TestStudyLargerCache(t *testing.T) {
	if !*fullStudy {
		t.Skip("ranking victims among many keys is slow; pass -full-study")
	}
	synctest.Test(t, func(t *testing.T) {
		const capacity = 5000
		counts := []int{1, 3, 5, 10}
		results := studyCache(t, capacity, counts)
		printStudyRow(t, "Samples, 5000 entries", "%d", counts)
		printStudyRow(t, "Mean rank of the victim", "%.0f", results.rank)
		printStudyRow(t, "Hit ratio, %", "%.1f", results.hits)
		assert.IsDecreasing(t, results.rank)
		assert.Less(t, results.rank[2], capacity/6.0/2, "half the rank of five independent samples")
	})
}

func TestStudyLFUGrowth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// grow uses a new key until it has had that many uses or its counter is at goal.
	grow := func(factor, uses int, goal uint32) (counter uint32, used int) {
		for counter = initialFrequency; used < uses && counter < goal; used++ {
			counter = incremented(counter, factor, random.Uint64())
		}
		return counter, used
	}

	uses := []int{100, 1000, 100_000, 1_000_000}
	published := map[int][]float64{0: {104, 255, 255, 255}, 1: {18, 49, 255, 255}, 10: {10, 18, 142, 255}, 100: {8, 11, 49, 143}}
	printStudyRow(t, "Median counter after uses", "%d", uses)
	for _, factor := range []int{0, 1, 10, 100} {
		medians := make([]uint32, len(uses))
		for i, n := range uses {
			runs := make([]uint32, max(5, 20_000/n)|1)
			for run := range runs {
				runs[run], _ = grow(factor, n, maxFrequency)
			}
			slices.Sort(runs)
			medians[i] = runs[len(runs)/2]
			assert.InDelta(t, published[factor][i], medians[i], 1+published[factor][i]/10, "factor %d, %d uses", factor, n)
		}
		printStudyRow(t, fmt.Sprint("Factor ", factor), "%d", medians)
	}

	goals := []uint32{6, 10, 15, 255}
	var means []float64
	for _, goal := range goals {
		steps := float64(goal - initialFrequency)
		expected := steps + 10*steps*(steps-1)/2
		runs, total := int(max(10, min(2000, 1e6/expected))), 0
		for range runs {
			_, used := grow(10, math.MaxInt, goal)
			total += used
		}
		means = append(means, float64(total)/float64(runs))
		assert.InEpsilon(t, expected, means[len(means)-1], 0.07, "counter %d", goal)
	}
	printStudyRow(t, "Counter, at factor 10", "%d", goals)
	printStudyRow(t, "Mean uses to reach it", "%.0f", means)
}

func TestStudyLFULogFactor(t *testing.T) {
	factors := []int{0, 10, 100}
	var hits, changes []float64
	for _, factor := range factors {
		c, _ := openLFU(t, WithMaxEntries(studyCapacity), WithLFULogFactor(factor))
		counters, raised := make([]uint32, studyKeys), 0
		hits = append(hits, replayTrace(t, c, zipfTrace(studyCapacity), func(key int) {
			counter := c.findValue(c.hasher.Hash(key), key).Meta().Field() & maxFrequency
			if counter > max(counters[key], initialFrequency) {
				raised++
			}
			counters[key] = counter
		}))
		changes = append(changes, float64(raised)/studyAccesses)
	}
	printStudyRow(t, "Log factor", "%d", factors)
	printStudyRow(t, "Hit ratio, %", "%.1f", hits)
	printStudyRow(t, "Counter changes per access", "%.3f", changes)
	assert.Greater(t, hits[0], hits[2], "a short run needs a fast counter")
	assert.Less(t, changes[1], changes[0]/3)
}

func TestStudyLFUDecay(t *testing.T) {
	// Nine accesses in ten go to a hot set that moves five times. There is one access a second.
	const hotKeys, phase = 150, studyAccesses / 6
	random := rand.New(rand.NewPCG(1, 2))
	trace := make([]int, studyAccesses)
	for i := range trace {
		if trace[i] = i/phase*hotKeys + random.IntN(hotKeys); random.IntN(10) == 0 {
			trace[i] = -1 - random.IntN(studyKeys)
		}
	}
	minutes := []time.Duration{0, 1, 5, 60}
	var hits []float64
	for _, decay := range minutes {
		c, dial := openLFU(t, WithMaxEntries(studyCapacity), WithLFULogFactor(10), WithLFUDecayTime(decay*time.Minute))
		hits = append(hits, replayTrace(t, c, trace, func(int) { dial.turn(time.Second) }))
	}
	printStudyRow(t, "Decay time, minutes", "%d", minutes)
	printStudyRow(t, "Hit ratio, %", "%.1f", hits)
	assert.Greater(t, hits[1], hits[0]+2)
	assert.Greater(t, hits[1], hits[3]+2)
}
