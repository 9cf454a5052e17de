package main

import (
	"context"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"slices"
	"time"
)

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// liveHeap returns the bytes of reachable objects.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold aside
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// quietHeap is liveHeap once it has stopped falling, as it does while the goroutines and cleanups
// of a closed cache end, and while an open one finishes a resize.
func quietHeap() int64 {
	const noise = 256
	for heap := liveHeap(); ; {
		time.Sleep(10 * time.Millisecond)
		before := heap
		if heap = liveHeap(); heap > before-noise {
			return heap
		}
	}
}

func allocatedBytes() uint64 {
	total := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(total)
	return total[0].Value.Uint64()
}

// profileAs labels work in a CPU profile, for pprof's -tagfocus.
func profileAs(p peer, load string, work func()) {
	pprof.Do(context.Background(), pprof.Labels("peer", string(p), "load", load), func(context.Context) { work() })
}
