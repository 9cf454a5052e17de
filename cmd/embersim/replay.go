package main

// The logs are read once, a batch at a time, and every trial replays each batch before the next is read.
// A trial is used by one goroutine at a time, so results do not depend on the number of cores.

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/ember/ember"
)

// A batch ends at either bound. It is long enough for each cache to warm the processor's.
const (
	batchRequests = 1 << 15
	batchKeyBytes = 16 << 20
)

type replay struct {
	*settings
	logs     logFiles
	progress *progress
	trials   []*trial // by budget, then by policy
	future   *future  // nil unless the optimum is wanted

	batch    []request
	keyBytes int // in batch

	first    *layout // of the first log that is not blank
	total    tally
	timeline timeline
	notes    []string
}

func replayLogs(s *settings, logs logFiles, p *progress) (*report, error) {
	r := &replay{settings: s, logs: logs, progress: p}
	if s.optimum {
		r.future = newFuture()
	}
	defer r.closeTrials()
	for _, log := range logs {
		err := r.read(log)
		if errors.Is(err, errEmpty) && len(logs) > 1 { // log rotation leaves such files
			r.note("%s: %v", log.name, err)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", log.name, err)
		}
	}
	if r.total.requests == 0 {
		return nil, fmt.Errorf("every log is empty:\n%s", strings.Join(r.notes, "\n"))
	}
	if err := r.flush(); err != nil {
		return nil, err
	}
	r.noteOddities()
	return r.report(), nil
}

func (r *replay) read(log *logFile) error {
	text, err := log.text()
	if err != nil {
		return err
	}
	reader, err := newLogReader(text, r.format)
	if err != nil {
		return err
	}
	if err := r.admit(reader.layout); err != nil {
		return err
	}
	if reader.caution != "" {
		r.note("%s: %s", log.name, reader.caution)
	}
	before := r.total.requests
	for {
		req, err := reader.next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && reader.caution != "" {
			return fmt.Errorf("%w; %s", err, reader.caution)
		}
		if err != nil {
			return err
		}
		if err := r.add(req); err != nil {
			return reader.locate(err)
		}
	}
	switch skipped := reader.skipped.summary(); {
	case r.total.requests == before && skipped != "":
		return fmt.Errorf("%w; %s", errEmpty, skipped)
	case r.total.requests == before:
		return errEmpty
	case skipped != "":
		r.note("%s: %s", log.name, skipped)
	}
	return nil
}

func (r *replay) startTrials() error {
	if r.defaultPolicies && r.first.cost != absent {
		r.policies = slices.Insert(r.policies, 1, ember.AdaptiveCost)
	}
	for _, b := range r.budgets {
		for _, policy := range r.policies {
			t, err := newTrial(r.settings, b, policy)
			if err != nil {
				return err
			}
			r.trials = append(r.trials, t)
		}
	}
	return nil
}

func (r *replay) closeTrials() {
	for _, t := range r.trials {
		t.cache.Close()
	}
}

// admit checks that a log has the columns that the run needs. The first log starts the trials.
func (r *replay) admit(l layout) error {
	if r.first == nil {
		r.first = &l
		if err := r.startTrials(); err != nil {
			return err
		}
	}
	switch {
	case r.countsBytes() && l.size == absent && r.valueSize == 0:
		return errors.New("a budget in bytes needs sizes; choose a column with -size, or give every value one size with -value-size")
	case r.expires() && l.time == absent:
		return errors.New("-ttl and -idle need times; choose a column with -time")
	case l.optionalColumns() != r.first.optionalColumns():
		return errors.New("a size, time or cost column is in only some of the logs; ignore it with -size none, -time none or -cost none")
	}
	return nil
}

func (r *replay) add(req request) (err error) {
	if req.at, err = r.timeline.advance(req.at); err != nil {
		return err
	}
	if r.valueSize > 0 {
		req.size = r.valueSize
	}
	r.total.add(req)
	r.batch, r.keyBytes = append(r.batch, req), r.keyBytes+len(req.key)
	if len(r.batch) < batchRequests && r.keyBytes < batchKeyBytes {
		return nil
	}
	return r.flush()
}

func (r *replay) flush() error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	if r.future != nil {
		group.Go(func() error { return r.future.record(r.batch) })
	}
	for _, t := range r.trials {
		group.Go(func() error { return t.replay(r.batch) })
	}
	err := group.Wait()
	r.batch, r.keyBytes = r.batch[:0], 0

	status := fmt.Sprintf("replayed %s requests", humanize.Comma(r.total.requests))
	if fraction, known := r.logs.fractionRead(); known {
		status += fmt.Sprintf(" (%.0f%%)", 100*fraction)
	}
	r.progress.show(status)
	return err
}

func (r *replay) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *replay) noteOddities() {
	if late := r.timeline.late; late > 0 {
		r.note("%s of %s requests are dated up to %v before an earlier line, and were replayed at that line's time; if that is much, sort the log oldest first",
			humanize.Comma(late), humanize.Comma(r.total.requests), r.timeline.worstLag)
	}
	for _, t := range r.trials {
		if t.refused > 0 {
			r.note("%v at %v refused %s writes: %v", t.policy, t.budget, humanize.Comma(t.refused), t.refusal)
		}
	}
	if r.future != nil && r.expires() {
		r.note("the optimum ignores expiry, so it is an upper bound that no cache may reach")
	}
}

func (r *replay) report() *report {
	rep := &report{source: r.logs[0].name, total: r.total, span: r.timeline.span, budgets: r.budgets, notes: r.notes}
	rep.hasCosts = r.first.cost != absent
	if len(r.logs) > 1 {
		rep.source = fmt.Sprintf("%d logs", len(r.logs))
	}
	for i, policy := range r.policies {
		c := curve{name: policy.String()}
		for j := range r.budgets {
			c.hits = append(c.hits, r.trials[j*len(r.policies)+i].hits)
		}
		rep.policies = append(rep.policies, c)
	}
	if r.future != nil {
		rep.keys = int64(len(r.future.lastUse))
		for _, b := range r.budgets {
			if !b.inBytes {
				r.progress.show(fmt.Sprintf("computing the optimum for %v entries", b))
				rep.optimum = append(rep.optimum, tally{requests: r.future.optimalHits(int(b.limit))})
			}
		}
	}
	return rep
}
