package main

import (
	"bytes"
	"io"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/maypok86/otter/v2"
	"github.com/stretchr/testify/require"
)

// A snapshotter is a cache that can be saved and restored.
type snapshotter struct {
	*cache[string, string]
	save    func(io.Writer) error
	restore func(io.Reader) error
	len     func() int
}

func openSnapshotter(p peer, entries int) snapshotter {
	s := setup[string]{entries: 2 * entries, ttl: longTTL}
	if p == emberPeer {
		c := newEmber[string](s)
		return snapshotter{adaptEmber(c), c.Save, c.Restore, c.Len}
	}
	c := otter.Must(otterOptions[string](s))
	return snapshotter{
		cache: adaptOtter(c), len: c.EstimatedSize,
		save:    func(w io.Writer) error { return otter.SaveCacheTo(c, w) },
		restore: func(r io.Reader) error { return otter.LoadCacheFrom(c, r) },
	}
}

func textEntry(i int) (key, value string) { return textKey(i), text(i, 20, 100) }

// A heapProbe reads the live heap several times in the course of a stream of known length.
type heapProbe struct {
	total, passed int
	peak          int64
}

func (h *heapProbe) Write(p []byte) (int, error) {
	const probes = 8
	step := h.total / probes
	if (h.passed+len(p))/step > h.passed/step {
		h.peak = max(h.peak, liveHeap())
	}
	h.passed += len(p)
	return len(p), nil
}

// BenchmarkSnapshot reports as extra-B how far the live heap rises above that of the full cache.
// It reads that in a pass of its own, which is not timed.
func BenchmarkSnapshot(b *testing.B) {
	for _, n := range []int{1e5, 1e6} {
		for _, p := range []peer{emberPeer, otterPeer} {
			saved := func() (snapshotter, []byte) {
				c := openSnapshotter(p, n)
				c.fill(0, n, textEntry)
				var file bytes.Buffer
				check(c.save(&file))
				return c, file.Bytes()
			}
			b.Run("Save/"+countText(n)+"/"+string(p), func(b *testing.B) {
				c, file := saved()
				defer c.close()
				probe := heapProbe{total: len(file)}
				runtime.GC()
				b.ReportAllocs()
				for b.Loop() {
					check(c.save(io.Discard))
				}
				check(c.save(&probe))
				b.ReportMetric(float64(probe.peak-quietHeap()), "extra-B")
				b.ReportMetric(float64(probe.total)/float64(n), "file-B/entry")
			})
			b.Run("Restore/"+countText(n)+"/"+string(p), func(b *testing.B) {
				c, file := saved()
				reopen := func() {
					require.Equal(b, n, c.len())
					c.close()
					c = openSnapshotter(p, n)
					runtime.GC()
				}
				timeOnly(b, reopen, func() { check(c.restore(bytes.NewReader(file))); c.settle() })
				reopen()
				probe := heapProbe{total: len(file)}
				check(c.restore(io.TeeReader(bytes.NewReader(file), &probe)))
				b.ReportMetric(float64(max(probe.peak-quietHeap(), 0)), "extra-B")
				runtime.KeepAlive(file)
				c.close()
			})
		}
	}
}

func BenchmarkSnapshotFile(b *testing.B) {
	for _, n := range methodSizes {
		path := filepath.Join(b.TempDir(), "cache")
		saved := func() *intCache {
			c := newFilled(n)
			check(c.SaveFile(path))
			return c
		}
		b.Run("SaveFile/"+countText(n), func(b *testing.B) {
			c := saved()
			defer c.Close()
			for b.Loop() {
				check(c.SaveFile(path))
			}
		})
		b.Run("RestoreFile/"+countText(n), func(b *testing.B) {
			c := saved()
			defer c.Close()
			timeOnly(b, c.Clear, func() { check(c.RestoreFile(path)) })
		})
	}
}
