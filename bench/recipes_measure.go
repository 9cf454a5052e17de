package main

// Speed and memory of the recipes (recipes.go). As for throughput, one cache is alive at a time, and the two take turns.

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gonum.org/v1/gonum/stat"
)

const recipeGoroutines = 2

func measureRecipes(set *settings, r *report) error {
	const heading = "Recipe, entries"
	overall := r.table("overall", "ember's throughput over otter's, geometric mean", "Cells", 2)
	ratios := r.table("recipe", "ember's throughput over otter's", "Recipe", 2)
	speeds := r.table("speed", "Million operations a second", heading, 2)
	hits := r.table("hits", "Hit ratio in percent where the recipe evicts", heading, 1)
	memory := r.table("memory", "Bytes for each entry beyond its key and value", heading, 1)
	peers := slices.DeleteFunc([]peer{emberPeer, otterPeer}, func(p peer) bool { return !slices.Contains(set.peers, p) })
	var all []float64
	for _, size := range set.recipeSizes {
		log.Printf("recipes: %s entries", countText(size))
		run := recipeRun{settings: set, size: size, keys: recipeKeys(size * universeFactor)}
		run.storedKeys = strings.Clone(run.keys)
		resident, evicting := zipfStream(size), zipfStream(size*universeFactor)
		for _, recipe := range set.recipes {
			row := fmt.Sprintf("%s, %s", recipe, countText(size))
			run.recipe, run.stream = recipe, resident
			if recipe.evicts {
				run.stream = evicting
			}
			for round := range set.rounds {
				for _, p := range peers {
					got := run.measure(p, round == 0)
					speeds.add(row, string(p), got.opsPerSecond/1e6)
					if round == 0 {
						memory.set(row, string(p), got.bytesPerEntry)
					}
					if recipe.evicts {
						hits.add(row, string(p), 100*got.hitRatio)
					}
				}
			}
			ours, ok := speeds.get(row, string(emberPeer))
			if theirs, both := speeds.get(row, string(otterPeer)); ok && both {
				ratios.set(recipe.name, countText(size), ours/theirs)
				all = append(all, ours/theirs)
				overall.set("all", string(otterPeer), stat.GeometricMean(all, nil))
			}
		}
	}
	return nil
}

// recipeKeys returns the text of n keys. Each run of four differs only in the last byte, and so has one user.
func recipeKeys(n int) string {
	var all strings.Builder
	all.Grow(n * recipeKeyBytes)
	for rank := range uint32(n) {
		fmt.Fprintf(&all, "session:%017x%d", scatter(rank/4), rank%4)
	}
	return all.String()
}

// A recipeRun measures one recipe at one size.
type recipeRun struct {
	*settings
	recipe recipe
	size   int
	// A request brings its own copy of a key, so a cache cannot tell that it is equal to the stored one by its address.
	keys, storedKeys string
	stream           *stream
}

type recipeSample struct{ opsPerSecond, hitRatio, bytesPerEntry float64 }

func recipeKey(all string, rank uint32) string {
	return all[int(rank)*recipeKeyBytes:][:recipeKeyBytes]
}

func (r *recipeRun) open(p peer) service {
	budget := int64(r.size) * recipeWeight
	if !r.recipe.evicts {
		budget *= 2
	}
	if p == emberPeer {
		return r.recipe.ember(budget)
	}
	return r.recipe.otter(budget)
}

func (r *recipeRun) measure(p peer, weigh bool) (got recipeSample) {
	defer runtime.GC()
	heapBefore := liveHeap()
	s := r.open(p)
	defer s.close()
	filled := r.size
	if r.recipe.evicts {
		filled += r.size / 4
	}
	for rank := range uint32(filled) { // the rarest first, so that no policy starts without the popular keys
		s.add(recipeKey(r.storedKeys, uint32(filled)-1-rank))
	}
	r.stream.taken.Store(0)
	r.serveFor(s, r.recipeWindow/4)
	profileAs(p, r.recipe.name, func() { got.opsPerSecond = r.serveFor(s, r.recipeWindow) })
	entries, hitRatio := s.stats()
	got.hitRatio = hitRatio
	if weigh {
		got.bytesPerEntry = float64(liveHeap()-heapBefore)/float64(entries) - r.ownBytes(p)
		runtime.KeepAlive(s) // with what it keeps beside its cache
	}
	return got
}

// ownBytes returns the heap that an entry's key and value take in any cache. Their text is a part of r.keys,
// and so takes none, except that ember copies a key's. That copy stands for the caller's own, which it makes needless.
func (r *recipeRun) ownBytes(p peer) float64 {
	const header, word, keyText, profileStruct = 16, 8, 32, 48
	bytes := header + word
	if !r.recipe.counts {
		bytes += profileStruct
	}
	if p == emberPeer {
		bytes += keyText
	}
	return float64(bytes)
}

// serveFor returns the operations in a second.
func (r *recipeRun) serveFor(s service, d time.Duration) float64 {
	var batches atomic.Int64
	var workers sync.WaitGroup
	start := time.Now()
	for range recipeGoroutines {
		workers.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			keys := make([]string, batchSize)
			var read byte
			defer runtime.KeepAlive(&read)
			for more := true; more; more = time.Since(start) < d {
				for i, rank := range r.stream.nextBatch() {
					keys[i] = recipeKey(r.keys, rank)
					read += keys[i][0] + keys[i][recipeKeyBytes-1] // a key that has just been parsed is in the processor's cache
				}
				s.serve(ctx, keys)
				batches.Add(1)
			}
		})
	}
	workers.Wait()
	return float64(batches.Load()*batchSize) / time.Since(start).Seconds()
}
