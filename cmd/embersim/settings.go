package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ember/ember"
)

// maxCaches bounds budgets times policies, since all the caches run at once.
const maxCaches = 256

const usage = `Usage: embersim [flags] LOG...

Replays access logs through ember, in the order given, and prints the hit ratio of each policy at each budget.
A log has a key on each line, or is CSV with a "key" column and optional "size", "time" and "cost" columns,
or is nginx's or Apache's access log. It may be gzipped.
The name - stands for standard input, which is also read when no log is named.

  embersim -budgets 1000,10000,100000 -plot curves.svg keys.txt
  embersim -budgets 64mb,256mb,1gb -ttl 10m -key url requests.csv.gz
  embersim -budgets 64mb,256mb -format combined access.log

Flags:
`

// settings are what the command line asks for.
type settings struct {
	paths     []string
	format    format
	budgets   []budget
	policies  []ember.Policy
	valueSize int64 // the size of every value, or 0 to take sizes from the log
	ttl, idle time.Duration
	seed      uint64
	optimum   bool
	csv       bool
	chart     string

	defaultPolicies bool // -policies was not given
}

// parseSettings writes to help only when it returns flag.ErrHelp.
func parseSettings(args []string, help io.Writer) (*settings, error) {
	s := new(settings)
	flags := flag.NewFlagSet("embersim", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("budgets", "`list` of entry counts or sizes, such as 5000 or 64mb (default 1000,10000,100000)", appendTo(&s.budgets, parseBudget))
	flags.Func("policies", "`list` of eviction policies (default adaptive,allkeys-lru,allkeys-lfu,allkeys-random, and adaptive-cost for a log with costs)", appendTo(&s.policies, ember.ParsePolicy))
	flags.DurationVar(&s.ttl, "ttl", 0, "expire an entry this long after it was stored; needs a time column")
	flags.DurationVar(&s.idle, "idle", 0, "expire an entry this long after its last use; needs a time column")
	flags.Func("value-size", "give every value this `size`, such as 2kb, in place of a size column", s.setValueSize)
	flags.Uint64Var(&s.seed, "seed", 1, "seed for hashing and sampling")
	flags.BoolVar(&s.optimum, "optimum", true, "compute Belady's optimum for entry counts, which needs memory for the whole log")
	flags.BoolVar(&s.csv, "csv", false, "print the results as CSV")
	flags.StringVar(&s.chart, "plot", "", "draw the curves in this .svg or .png `file`")
	flags.StringVar(&s.format.key, "key", "", "the key `column`: its name, or its number from 1 in a log with no header (default key)")
	flags.StringVar(&s.format.size, "size", "", "the size `column`, or none (default size or bytes)")
	flags.StringVar(&s.format.time, "time", "", "the time `column`, or none (default time or timestamp)")
	flags.StringVar(&s.format.timeFormat, "time-format", "", "`unit` of numeric times (s, ms, us, ns) or a Go time layout (default seconds or ISO 8601)")
	flags.StringVar(&s.format.cost, "cost", "", "the `column` with the time that a miss takes, or none (default cost)")
	flags.StringVar(&s.format.costUnit, "cost-unit", "s", "`unit` of costs that are bare numbers: s, ms, us or ns")
	flags.Func("format", "`name` of the logs' format: combined, for nginx's and Apache's access logs (default found from each log's first lines)", s.setFormat)
	flags.Func("sep", "the `character` between columns, or tab or space (default comma, semicolon or tab)", s.setSeparator)
	flags.UintVar(&s.format.skip, "skip", 0, "skip this many `lines` at the top of each log")
	flags.BoolVar(&s.format.lines, "lines", false, "take each whole line as a key, whatever it contains")

	for { // flags may follow a file name
		err := flags.Parse(args)
		if errors.Is(err, flag.ErrHelp) {
			fmt.Fprint(help, usage)
			flags.SetOutput(help)
			flags.PrintDefaults()
		}
		if err != nil {
			return nil, err
		}
		if flags.NArg() == 0 {
			break
		}
		s.paths, args = append(s.paths, flags.Arg(0)), flags.Args()[1:]
	}
	s.fillDefaults()
	return s, s.validate()
}

// appendTo returns a flag's handler that adds the new items of a comma-separated list to list.
func appendTo[T comparable](list *[]T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		for field := range strings.SplitSeq(text, ",") {
			item, err := parse(strings.TrimSpace(field))
			if err != nil {
				return err
			}
			if !slices.Contains(*list, item) {
				*list = append(*list, item)
			}
		}
		return nil
	}
}

func (s *settings) setValueSize(text string) (err error) {
	if s.valueSize, err = parseValueSize(text); err == nil && s.valueSize == 0 {
		return errors.New("must be at least 1 byte")
	}
	return err
}

func (s *settings) setFormat(name string) error {
	if name != combinedName {
		return errors.New("the one format with a name is combined, which also reads the common format; lists and CSV need no -format")
	}
	s.format.combined = true
	return nil
}

func (s *settings) setSeparator(text string) error {
	text = strings.NewReplacer("tab", "\t", `\t`, "\t", "space", " ").Replace(text)
	if utf8.RuneCountInString(text) != 1 || strings.ContainsAny(text, "\"\r\n\uFFFD") {
		return errors.New("write one character other than a quote, or tab or space")
	}
	s.format.separator, _ = utf8.DecodeRuneInString(text)
	return nil
}

func (s *settings) fillDefaults() {
	if s.paths == nil {
		s.paths = []string{stdinPath}
	}
	if s.budgets == nil {
		s.budgets = []budget{{limit: 1000}, {limit: 10_000}, {limit: 100_000}}
	}
	slices.SortFunc(s.budgets, compareBudgets)
	if s.policies == nil {
		s.defaultPolicies = true
		s.policies = []ember.Policy{ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU, ember.AllKeysRandom}
	}
	if s.valueSize > 0 && s.format.size == "" {
		s.format.size = noColumn
	}
	s.optimum = s.optimum && s.countsEntries()
}

func (s *settings) countsEntries() bool { return !s.budgets[0].inBytes }

func (s *settings) countsBytes() bool { return s.budgets[len(s.budgets)-1].inBytes }

func (s *settings) expires() bool { return s.ttl > 0 || s.idle > 0 }

// shorterTimeout passes over a timeout that is not set.
func (s *settings) shorterTimeout() time.Duration {
	if s.ttl > 0 && s.idle > 0 {
		return min(s.ttl, s.idle)
	}
	return max(s.ttl, s.idle)
}

func (s *settings) validate() error {
	switch {
	case s.ttl < 0 || s.idle < 0:
		return errors.New("-ttl and -idle must be positive")
	case len(s.budgets)*len(s.policies) > maxCaches:
		return fmt.Errorf("%d budgets times %d policies is more than %d caches; split the run", len(s.budgets), len(s.policies), maxCaches)
	case s.valueSize > 0 && s.format.size != noColumn:
		return errors.New("-value-size and -size both give the sizes; use one")
	case s.format.lines && s.format.demandsColumns():
		return errors.New("-lines reads no columns; drop it, or drop -key, -size, -time, -cost and -sep")
	case s.format.combined && (s.format.lines || s.format.describesTable() || s.format.timeFormat != ""):
		return errors.New("-format combined knows its columns; drop -lines, -key, -size, -time, -time-format and -sep")
	case unitsPerSecond[s.format.costUnit] == 0:
		return fmt.Errorf("-cost-unit %s: use s, ms, us or ns", s.format.costUnit)
	case s.chart != "" && !slices.Contains([]string{".svg", ".png"}, strings.ToLower(filepath.Ext(s.chart))):
		return fmt.Errorf("-plot %s: the name must end in .svg or .png", s.chart)
	case s.chart != "" && s.countsEntries() && s.countsBytes():
		return errors.New("-plot has one axis for budgets; give only entry counts or only sizes")
	}
	return nil
}
