package main

// Belady's optimum is the most hits that any cache of a given entry count could get if it knew the
// future: of the cached keys and the one just requested, it drops the one that is next needed last.
// It may decline to store a key, so it also bounds caches that have an admission filter.
//
// A cached key is represented by the position of its next request, which is then a hit.
// Work is O(log capacity) a request. Memory is 4 bytes a request, and each distinct key once.

import (
	"container/heap"
	"errors"
	"math"
	"slices"
)

// never is the next use of a key that is not requested again.
const never = math.MaxInt32

// A future records, for each request, when its key is next requested.
type future struct {
	nextUse []int32
	lastUse map[string]int32
}

func newFuture() *future { return &future{lastUse: make(map[string]int32)} }

func (f *future) record(batch []request) error {
	if len(batch) > never-len(f.nextUse) {
		return errors.New("the optimum is limited to 2,147,483,647 requests; pass -optimum=false")
	}
	for _, req := range batch {
		now := int32(len(f.nextUse))
		if last, seen := f.lastUse[req.key]; seen {
			f.nextUse[last] = now
		}
		f.lastUse[req.key] = now
		f.nextUse = append(f.nextUse, never)
	}
	return nil
}

func (f *future) optimalHits(capacity int) (hits int64) {
	willHit := make([]bool, len(f.nextUse))
	var uses latestFirst // those of the cached keys, and past ones, which never reach the top of a full cache
	cached := 0
	for now, next := range f.nextUse {
		if willHit[now] {
			hits++
			cached--
		}
		switch {
		case next == never:
		case cached < capacity:
			willHit[next] = true
			cached++
			heap.Push(&uses, next)
		case next < uses[0]:
			willHit[uses[0]], willHit[next] = false, true
			uses[0] = next
			heap.Fix(&uses, 0)
		}
		if len(uses)/2 > cached {
			uses = slices.DeleteFunc(uses, func(use int32) bool { return int(use) <= now })
			heap.Init(&uses)
		}
	}
	return hits
}

// latestFirst is a heap of positions in the log.
type latestFirst []int32

func (h latestFirst) Len() int           { return len(h) }
func (h latestFirst) Less(i, j int) bool { return h[i] > h[j] }
func (h latestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *latestFirst) Push(use any)      { *h = append(*h, use.(int32)) }

func (h *latestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
