package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"gonum.org/v1/gonum/stat"
)

const cellHeading = "Load, keys, entries, goroutines"

func (s samples) median(c cell, p peer, figure func(sample) float64) float64 {
	var values []float64
	for _, got := range s[c][p] {
		values = append(values, figure(got))
	}
	return median(values)
}

func speed(s sample) float64 { return s.opsPerSecond }

// ratio returns ember's speed over p's in c, if both ran there.
func (s samples) ratio(c cell, p peer) (float64, bool) {
	if p == emberPeer || s[c][p] == nil || s[c][emberPeer] == nil {
		return 0, false
	}
	return s.median(c, emberPeer, speed) / s.median(c, p, speed), true
}

func (s samples) cells() []cell {
	return slices.SortedFunc(maps.Keys(s), func(a, b cell) int {
		return cmp.Or(
			slices.Index(allLoads, a.load)-slices.Index(allLoads, b.load),
			cmp.Compare(a.keys, b.keys), a.size-b.size, a.goroutines-b.goroutines)
	})
}

// summarize gives t a row for each group that groupsOf names, with ember's mean ratio to each peer.
func (s samples) summarize(t *table, peers []peer, groupsOf func(cell) []string) {
	for _, p := range peers {
		ratios := map[string][]float64{}
		for _, c := range s.cells() {
			if ratio, ok := s.ratio(c, p); ok {
				for _, group := range groupsOf(c) {
					ratios[group] = append(ratios[group], ratio)
					t.set(group, string(p), stat.GeometricMean(ratios[group], nil))
				}
			}
		}
	}
}

// isCore reports whether c is among the commonest uses: int and string keys, a limit in entries.
func isCore(c cell) bool {
	return c.keys != structKeys && slices.Contains([]string{"read", "read-ttl", "write25", "evict"}, c.load.name)
}

func reportThroughput(set *settings, s samples, r *report) {
	const ratioTo = "ember's throughput over each peer's, geometric mean"
	s.summarize(r.table("overall", ratioTo, "Cells", 2), set.peers, func(c cell) []string {
		if isCore(c) {
			return []string{"all", "read, read-ttl, write25 and evict, with int and string keys"}
		}
		return []string{"all"}
	})
	by := func(name, heading string, group func(cell) string) {
		s.summarize(r.table(name, ratioTo+", by "+name, heading, 2), set.peers, func(c cell) []string { return []string{group(c)} })
	}
	by("load", "Load", func(c cell) string { return c.load.name })
	by("keys", "Keys", func(c cell) string { return string(c.keys) })
	by("size", "Entries", func(c cell) string { return countText(c.size) })
	by("goroutines", "Goroutines", func(c cell) string { return fmt.Sprint(c.goroutines) })

	share := r.table("share", "ember's reads without TTL as a percentage of xsync.Map's", "Keys, entries", 0)
	behind := r.table("behind", "Cells where a peer is faster: ember's throughput over that peer's", cellHeading, 2)
	speeds := r.table("speed", "Million operations a second", cellHeading, 2)
	hits := r.table("hits", "Hit ratio in percent on evicting loads (a dropped write is cheap, and lowers it)", cellHeading, 1)
	garbage := r.table("garbage", "Bytes allocated for each operation", cellHeading, 1)
	garbage.csvOnly = true
	for _, c := range s.cells() {
		for _, p := range set.peers {
			if s[c][p] == nil {
				continue
			}
			speeds.set(c.String(), string(p), s.median(c, p, speed)/1e6)
			garbage.set(c.String(), string(p), s.median(c, p, func(s sample) float64 { return s.bytesPerOp }))
			if c.load.evicts {
				hits.set(c.String(), string(p), 100*s.median(c, p, func(s sample) float64 { return s.hitRatio }))
			}
			switch ratio, ok := s.ratio(c, p); {
			case ok && p == xsyncPeer && c.load.writeEvery == 0:
				share.set(fmt.Sprintf("%s, %s", c.keys, countText(c.size)), fmt.Sprintf("goroutines: %d", c.goroutines), 100*ratio)
			case ok && p != xsyncPeer && ratio < 1:
				behind.set(c.String(), string(p), ratio)
			}
		}
	}
}
