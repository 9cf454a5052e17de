package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ember/ember"
)

type settings struct {
	parts      []part
	peers      []peer
	loads      []load
	keys       []keyType
	sizes      []int
	goroutines []int
	duration   time.Duration
	rounds     int

	recipes      []recipe
	recipeSizes  []int
	recipeWindow time.Duration

	shapes              []shape
	budgets, footprints []int64

	latencyEntries int

	traces  string
	live    bool
	callers int

	out, chartFormat, cpuProfile string
	redraw                       bool
}

// fullDefaults replace the quick defaults under -full.
var fullDefaults = map[string]string{
	"keys":            "int,string,struct",
	"sizes":           "1K,100K,1M,5M",
	"goroutines":      "1,2,16",
	"budgets":         "1mb,16mb,128mb,1gb",
	"latency-entries": "4M",
	"recipe-sizes":    "10K,1M",
	"recipe-window":   "2s",
}

// A list is a flag of comma-separated items.
type list[T any] struct {
	items *[]T
	parse func(string) (T, error)
	text  string
}

func (l *list[T]) String() string { return l.text }

func (l *list[T]) Set(text string) error {
	*l.items, l.text = nil, text
	for field := range strings.SplitSeq(text, ",") {
		item, err := l.parse(field)
		if err != nil {
			return err
		}
		*l.items = append(*l.items, item)
	}
	return nil
}

func listFlag[T any](flags *flag.FlagSet, items *[]T, name, initial, usage string, parse func(string) (T, error)) {
	l := &list[T]{items: items, parse: parse}
	check(l.Set(initial))
	flags.Var(l, name, usage)
}

func names[T any](items []T) (names []string) {
	for _, item := range items {
		names = append(names, fmt.Sprint(item))
	}
	return names
}

func joined[T any](items []T) string { return strings.Join(names(items), ",") }

func oneOf[T any](choices []T) func(string) (T, error) {
	return func(name string) (item T, err error) {
		if i := slices.Index(names(choices), name); i >= 0 {
			return choices[i], nil
		}
		return item, fmt.Errorf("%q is none of %s", name, joined(choices))
	}
}

// countIn parses a number such as 500, 100K or 5M.
func countIn(least, most int64) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := ember.ParseSize(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a count from %d to %d", text, least, most)
		}
		return int(n), nil
	}
}

func countText(n int) string {
	switch {
	case n%1e6 == 0:
		return fmt.Sprintf("%dM", n/1e6)
	case n%1e3 == 0:
		return fmt.Sprintf("%dK", n/1e3)
	}
	return strconv.Itoa(n)
}

func parseBudget(text string) (int64, error) {
	bytes, err := ember.ParseSize(text)
	if err == nil && bytes < 1<<20 {
		err = fmt.Errorf("%q is under 1mb, too small to tell from the heap's noise", text)
	}
	return bytes, err
}

func parseSettings(flags *flag.FlagSet, args []string) (*settings, error) {
	s := &settings{latencyEntries: 1e6}
	entries := countIn(100, 50e6)
	listFlag(flags, &s.peers, "peers", joined(allPeers), "`caches` to measure", oneOf(allPeers))
	listFlag(flags, &s.loads, "loads", joined(allLoads), "throughput: `loads`", oneOf(allLoads))
	listFlag(flags, &s.keys, "keys", "int,string", "throughput: key `types`, of "+joined(allKeyTypes), oneOf(allKeyTypes))
	listFlag(flags, &s.sizes, "sizes", "1K,100K", "throughput and memory: `entries` in a cache", entries)
	listFlag(flags, &s.goroutines, "goroutines", "2", "throughput: `numbers` of goroutines", countIn(1, 4096))
	listFlag(flags, &s.recipes, "recipes", joined(allRecipes), "recipes: their `names`", oneOf(allRecipes))
	listFlag(flags, &s.recipeSizes, "recipe-sizes", "10K", "recipes: `entries` in a cache", entries)
	flags.DurationVar(&s.recipeWindow, "recipe-window", 200*time.Millisecond, "recipes and offheap: the length of a round")
	listFlag(flags, &s.shapes, "shapes", joined(allShapes), "budget: value `shapes`", oneOf(allShapes))
	listFlag(flags, &s.budgets, "budgets", "1mb,8mb", "budget: `sizes` for WithMaxMemory", parseBudget)
	listFlag(flags, &s.footprints, "footprints", "256mb", "footprint: `sizes` of the budget", parseBudget)
	flags.Func("latency-entries", "latency: the `entries` to grow to; half as many expire or are evicted from (default 1M)", func(text string) (err error) {
		s.latencyEntries, err = entries(text)
		return err
	})
	flags.DurationVar(&s.duration, "duration", 40*time.Millisecond, "throughput: the length of a round")
	flags.IntVar(&s.rounds, "rounds", 3, "recipes, throughput and latency: rounds to take the median of")
	flags.StringVar(&s.traces, "traces", "", "hitratio and costs: the `folder` of traces")
	flags.BoolVar(&s.live, "live", false, "hitratio: run the peers instead of quoting cells.tsv")
	flags.IntVar(&s.callers, "callers", 1, "hitratio: goroutines that share each trace")
	flags.StringVar(&s.out, "out", "results", "the `folder` for Markdown, CSV and charts")
	flags.StringVar(&s.chartFormat, "chart-format", "svg", "svg, png or pdf")
	flags.BoolVar(&s.redraw, "redraw", false, "measure nothing; draw the charts from the CSV files in -out")
	flags.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile to this `file`; timed throughput is labelled with peer and load")
	full := flags.Bool("full", false, "run the whole matrix, except where another flag narrows it")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if *full {
		given := map[string]bool{}
		flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
		for name, value := range fullDefaults {
			if !given[name] {
				check(flags.Set(name, value))
			}
		}
	}
	if s.rounds < 1 || s.callers < 1 || s.duration <= 0 {
		return nil, errors.New("-rounds, -callers and -duration must be positive")
	}
	return s, s.chooseParts(flags.Args())
}

func (s *settings) chooseParts(chosen []string) error {
	for _, name := range chosen {
		if _, err := oneOf(allParts)(name); err != nil {
			return fmt.Errorf("%w (flags go before parts)", err)
		}
	}
	for _, p := range allParts {
		named, runnable := slices.Contains(chosen, p.name), !p.needsTraces || s.traces != "" || s.redraw
		if named && !runnable {
			return fmt.Errorf("%s needs -traces", p.name)
		}
		if named || len(chosen) == 0 && runnable && !p.onRequest {
			s.parts = append(s.parts, p)
		}
	}
	return nil
}
