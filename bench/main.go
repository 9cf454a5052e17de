// Bench measures ember beside other Go caches. It prints Markdown tables, and saves them with CSV
// files and charts.
//
// Usage:
//
//	go run . [flags] [latency] [recipes] [throughput] [memory] [budget] [hitratio] [costs]
//
// With no part named it runs all of them, hitratio and costs only if -traces is given. See -help for the flags.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
)

// A part is one kind of measurement.
type part struct {
	name        string
	measure     func(*settings, *report) error
	charts      []chart
	needsTraces bool
	onRequest   bool // it is slow, and runs only when it is named
}

func (p part) String() string { return p.name }

// allParts has timings first, while the heap holds nothing that a peer has left behind.
var allParts = []part{
	{name: "latency", measure: measureLatency, charts: []chart{
		{table: "growth", title: "Slowest Set while a cache grows", axis: "milliseconds (lower is better)"},
	}},
	{name: "recipes", measure: measureRecipes, charts: []chart{
		{table: "recipe", title: "ember's throughput over otter's in the manual's recipes", axis: "ratio (ember is faster right of the line)", mark: 1},
	}},
	{name: "throughput", measure: measureThroughput, charts: []chart{
		{table: "load", title: "ember's throughput over each peer's", axis: "ratio (ember is faster right of the line)", mark: 1},
	}},
	{name: "memory", measure: measureMemory, charts: []chart{
		{table: "churned", title: "Memory of an int-to-int entry beyond its key and value, after churn", axis: "bytes (lower is better)"},
	}},
	{name: "budget", measure: measureBudget, charts: []chart{
		{table: "heap", title: "Live heap against WithMaxMemory", axis: "percent of the budget", mark: 100},
	}},
	{name: "offheap", measure: measureByteSpeed, onRequest: true, charts: []chart{
		{table: "speed", title: "Throughput off the heap", axis: "million operations a second (higher is better)"},
	}},
	{name: "footprint", measure: measureFootprint, onRequest: true, charts: []chart{
		{table: "rss", title: "Peak RSS over the budget", axis: "ratio (lower is better)", mark: 1},
	}},
	{name: "offheap-hits", measure: measureByteHits, onRequest: true, needsTraces: true},
	{name: "hitratio", measure: measureHitRatio, needsTraces: true, charts: []chart{
		{table: "traces", title: "Hit ratio by trace, mean over its capacities", axis: "percent (higher is better)"},
	}},
	{name: "costs", measure: measureCosts, needsTraces: true, charts: []chart{
		{table: "mean", title: "Time spent on misses", axis: "percent of Adaptive's (lower is better)", mark: 100},
	}},
	{name: "share", measure: measureShare, needsTraces: true},
	{name: "forecast", measure: measureForecast, needsTraces: true},
	{name: "forecast-cost", measure: measureForecastCost},
	{name: "guard", measure: measureGuard},
}

func main() {
	log.SetFlags(log.Ltime)
	flag.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "usage: go run . [flags] [part ...]\nparts: %s\n", joined(allParts))
		flag.PrintDefaults()
	}
	set, err := parseSettings(flag.CommandLine, os.Args[1:])
	if err == nil {
		err = run(set, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(set *settings, stdout io.Writer) error {
	if err := os.MkdirAll(set.out, 0o755); err != nil {
		return err
	}
	if set.cpuProfile != "" {
		file, err := os.Create(set.cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for _, p := range set.parts {
		if !set.redraw {
			if err := runPart(set, p, stdout); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
		if err := drawCharts(set, p); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

func runPart(set *settings, p part, stdout io.Writer) error {
	var r report
	if err := p.measure(set, &r); err != nil {
		return err
	}
	text := fmt.Sprintf("## %s\n\n%s on %s/%s, GOMAXPROCS %d.\n\n%s",
		p.name, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), r.markdown())
	if _, err := io.WriteString(stdout, text); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(set.out, p.name+".md"), []byte(text), 0o644); err != nil {
		return err
	}
	return r.saveCSV(filepath.Join(set.out, p.name+".csv"))
}
