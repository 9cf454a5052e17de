// Embersim replays an access log through ember and prints the hit ratio of each policy at each budget.
//
//	embersim -budgets 1000,10000,100000 -plot curves.svg keys.txt
//	embersim -budgets 64mb,256mb,1gb -ttl 10m -key url requests.csv.gz
//	embersim -budgets 64mb,256mb -format combined access.log
//
// See docs/embersim.md for the formats that it reads.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// run returns the exit status: 2 for a bad command line, 1 for any other failure.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	s, err := parseSettings(args, stdout)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "embersim: %v\nRun embersim -h for the flags.\n", err)
		return 2
	}
	if err := simulate(s, stdin, stdout, stderr); err != nil {
		fmt.Fprintf(stderr, "embersim: %v\n", err)
		return 1
	}
	return 0
}

func simulate(s *settings, stdin io.Reader, stdout, stderr io.Writer) error {
	logs, err := openLogs(s.paths, stdin)
	if err != nil {
		return err
	}
	defer logs.close()

	r, err := replayLogs(s, logs, newProgress(stderr))
	if err != nil {
		return err
	}
	for _, note := range r.notes {
		fmt.Fprintln(stderr, "embersim: note:", note)
	}
	write := r.writeTables
	if s.csv {
		write = r.writeCSV
	}
	// The figures come first, so that a chart that cannot be saved does not lose a long run.
	if err := write(stdout); err != nil || s.chart == "" {
		return err
	}
	return r.saveChart(s.chart)
}
