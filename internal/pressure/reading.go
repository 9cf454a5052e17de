package pressure

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Unlimited stands for a limit that is not set. It is what the runtime reports without GOMEMLIMIT.
const Unlimited = math.MaxInt64

// ProcessLimit returns GOMEMLIMIT, or what the program has set in its place.
func ProcessLimit() int64 { return debug.SetMemoryLimit(-1) }

// A Reading is the runtime's figures after a collection, in bytes.
type Reading struct {
	Limit int64
	// Live is the objects that the collection found, with stacks and the runtime's own structures.
	Live int64
	// Pinned is Live with the free slots of spans that the program's allocations could not use.
	Pinned int64
}

// Fragmented reports whether spans that a few objects pin are taking the process to its limit.
func (r Reading) Fragmented() bool {
	return float64(r.Pinned) > pinnedMark*float64(r.Limit) && r.Pinned-r.Live > r.Limit/noiseDivisor
}

// withMapped returns r for a budget that must leave room for memory off the heap, which the runtime does not count.
// The runtime then lets the heap double before it collects, so the target becomes twice the heap plus that memory.
func (r Reading) withMapped(mapped int64) Reading {
	r.Live += mapped + min(max(r.Live-mapped, 0)/3, mapped)
	r.Pinned = max(r.Pinned, r.Live)
	return r
}

const (
	cyclesMetric = iota
	forcedMetric
	limitMetric
	liveMetric
	allocatedMetric
	totalMetric
	releasedMetric
	freeMetric
	objectsMetric
	unusedMetric
)

// A meter takes readings. It is not safe for concurrent use.
type meter struct {
	samples []metrics.Sample
	last    figures
}

func newMeter() *meter {
	return &meter{samples: []metrics.Sample{
		cyclesMetric:    {Name: "/gc/cycles/total:gc-cycles"},
		forcedMetric:    {Name: "/gc/cycles/forced:gc-cycles"},
		limitMetric:     {Name: "/gc/gomemlimit:bytes"},
		liveMetric:      {Name: "/gc/heap/live:bytes"},
		allocatedMetric: {Name: "/gc/heap/allocs:bytes"},
		totalMetric:     {Name: "/memory/classes/total:bytes"},
		releasedMetric:  {Name: "/memory/classes/heap/released:bytes"},
		freeMetric:      {Name: "/memory/classes/heap/free:bytes"},
		objectsMetric:   {Name: "/memory/classes/heap/objects:bytes"},
		unusedMetric:    {Name: "/memory/classes/heap/unused:bytes"},
	}}
}

// collected reports whether a collection has ended since the last reading.
func (m *meter) collected() bool {
	metrics.Read(m.samples[:cyclesMetric+1])
	return m.samples[cyclesMetric].Value.Uint64() != uint64(m.last.cycles)
}

// figures are what the runtime reports.
type figures struct {
	at                     time.Time
	cycles, forced         int64
	limit, live, allocated int64
	inUse, overhead        int64 // all that is neither free nor released, and the part of it that is not heap spans
	pinned                 int64 // derived, before it is confirmed
}

func (m *meter) read() Reading {
	return m.interpret(m.sample())
}

// above reports whether the process is above that share of its limit at this moment, garbage included.
func (m *meter) above(share float64) bool {
	now := m.sample()
	return float64(now.inUse) > share*float64(now.limit)
}

func (m *meter) sample() figures {
	metrics.Read(m.samples)
	value := func(metric int) int64 { return int64(m.samples[metric].Value.Uint64()) }
	inUse := value(totalMetric) - value(releasedMetric) - value(freeMetric)
	return figures{
		at: time.Now(), cycles: value(cyclesMetric), forced: value(forcedMetric),
		limit: value(limitMetric), live: value(liveMetric), allocated: value(allocatedMetric),
		inUse: inUse, overhead: inUse - value(objectsMetric) - value(unusedMetric),
	}
}

// interpret works out what is pinned. Free slots are no trouble while allocations can use them, and
// the runtime does not say whether they can. So the estimate errs toward no pressure in three ways.
func (m *meter) interpret(now figures) Reading {
	const (
		idleCycle = time.Minute // the runtime collects every two minutes unasked
		sureMark  = 0.94
	)
	last := m.last
	// Whatever died since the last reading is taken to be usable.
	now.pinned = now.inUse - max(now.allocated-last.allocated+last.live-now.live, 0)
	// A collection that allocation did not bring about says nothing of how much room allocation had.
	if (now.forced != last.forced || now.at.Sub(last.at) > idleCycle) && now.pinned <= now.limit {
		now.pinned = 0
	}
	m.last = now
	// Unless the process is at its limit, two readings must agree.
	pinned := now.pinned
	if float64(pinned) < sureMark*float64(now.limit) {
		pinned = min(pinned, max(last.pinned, int64(pinnedMark*float64(now.limit))-1))
	}
	live := now.live + now.overhead
	return Reading{Limit: now.limit, Live: live, Pinned: max(pinned, live)}
}
