package main

import (
	"fmt"
	"io"
	"time"
)

const progressInterval = 3 * time.Second

// progress prints a line now and then, and nothing in a short run.
type progress struct {
	out   io.Writer
	shown time.Time
}

func newProgress(out io.Writer) *progress { return &progress{out, time.Now()} }

func (p *progress) show(status string) {
	if time.Since(p.shown) >= progressInterval {
		p.shown = time.Now()
		fmt.Fprintln(p.out, "embersim:", status)
	}
}
