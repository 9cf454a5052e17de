// Soak mixes every operation of a cache with Configure, snapshots, and slow or panicking callbacks.
// It fails if the cache passes its budget, reports a value twice or never, or leaks heap or goroutines.
// A second part, a quarter as long, does the same to caches that share a budget while others join and close.
//
//	go run ./soak -duration 10m
package main

import (
	"flag"
	"fmt"
	"os"
	"time"
)

func main() {
	s := settings{progress: os.Stdout}
	flag.DurationVar(&s.duration, "duration", time.Minute, "how long to run")
	flag.DurationVar(&s.phase, "phase", 250*time.Millisecond, "how long workers run between checks of heap and goroutines")
	flag.UintVar(&s.workers, "workers", 8, "goroutines that call the cache")
	flag.Uint64Var(&s.seed, "seed", 1, "seed of the calls and configurations")
	flag.BoolVar(&s.offHeap, "offheap", false, "keep the entries off the heap")
	flag.Parse()
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}
