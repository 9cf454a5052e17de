package adaptive

import "math"

// Hand is one evictor's access to a Model. It is not safe for concurrent use.
//
// It counts in its own memory and merges into the learner about once an epoch, so a hand that falls idle withholds
// little. Exposure comes from samples: each insert stands for entries/TickLength entry-ticks, shared among the residents
// sampled meanwhile, and for one look at a slot of the history.
type Hand struct {
	model     *Model
	newcomers newcomers
	sampled   way  // of the last ghost that was sampled
	onlyLoads bool // every insert before the last merge was a load, so a write is unasked even if its key is not watched
	tooSmall  bool // the cache has too few entries for a history

	inserts, evictions uint32 // since the last merge
	mergeAfter         uint32 // evictions; zero before the first
	mergedAt           uint64 // the learner's evictions then
	unasked, loads     uint32 // inserts since the last merge
	unaskedLimit       uint32 // as many of them as end the epoch early
	counts             [ratedCells]struct{ residents, ghosts, ghostHits uint32 }
}

const (
	// A hand merges often enough to contribute to each epoch, and seldom enough for that to be cheap.
	maxMergeGap = 2048     // evictions
	leastShare  = 1.0 / 16 // of an epoch

	// A run of unasked keys that fills this part of the cache ends the epoch, so that caution comes in time for a batch.
	batchShare = 16

	// ghostDoubt understates the rates of ghosts. Otherwise the evicted part of a loop, whenever it comes round,
	// argues for giving up the part that is held and has waited longer.
	ghostDoubt = 2

	// Of the keys that nobody ever asked for, a few ghosts are enough to learn from, and a flood of them
	// should not wipe the history.
	unaskedPerGhost = 8

	// chanceMatches is how many new keys match a stranger's ghost, for each ghost that they sample.
	chanceMatches = float32(ways) / fingerprintMask
)

// NewHand returns a hand on m.
func (m *Model) NewHand() *Hand { return &Hand{model: m, unaskedLimit: math.MaxUint32} }

// Admit returns the field of a new key. A key that the history remembers resumes its class, as if it had been hit.
// A key whose value was loaded is known to have been asked for, however long ago the miss was.
func (h *Hand) Admit(hash, now uint32, loaded bool) uint32 {
	if h.mergeAfter == 0 {
		return Field(0, now)
	}
	h.inserts++
	past := h.model.history.Load()
	if past == nil {
		if h.tooSmall && !loaded { // nothing records misses, and LRU's order is the safe one
			h.unasked++
			return Field(0, now) | unaskedFlag
		}
		h.newcomers.push(hash, nil)
		return Field(0, now)
	}
	field := Field(0, now)
	unasked := h.onlyLoads
	if loaded {
		unasked = false
		h.loads++
	} else if past.demand.watches(hash) {
		unasked = !past.demand.wasMissed(hash)
	}
	if unasked {
		field |= unaskedFlag
		h.countUnasked(past)
	} else {
		h.newcomers.push(hash, past)
	}
	set := past.setOf(hash)
	if set == nil {
		return field
	}
	ghosts := ghostSet(set.Load())
	way, found := ghosts.find(fingerprint(hash), fingerprintMask)
	h.sampled = h.sampled.next()
	sample := h.sampled
	if found && sample == way { // the key's own ghost would be no fair sample
		if sample = sample.next(); h.inserts&1 != 0 {
			sample = sample.next()
		}
	}
	if g := ghosts.at(sample); g != 0 {
		h.counts[cellOf(g.class(), g.age(now))].ghosts++
	}
	if !found {
		return field
	}
	set.Store(uint64(ghosts.with(way, 0)))
	class, age := ghosts.at(way).class(), ghosts.at(way).age(now)
	if class != echoed || age > 1 { // or else Missed has just counted it
		h.counts[cellOf(class, age)].ghostHits++
	}
	if field&unaskedFlag != 0 && class <= reused { // the match may be chance, and so low a class is worth less than the flag
		return field
	}
	return pack(promoted(class, age, dice(hash, now)), now)
}

func (h *Hand) countUnasked(past *history) {
	if past.demand.watchAll() {
		clear(h.newcomers.waiting[:]) // the latest were not watched, and may be unasked too
	}
	h.unasked++
	if h.unasked == h.unaskedLimit {
		h.mergeAfter = 1
	}
}

// Sample learns from the fields of uniformly drawn residents, and puts the Score of each in scores.
func (h *Hand) Sample(fields []uint32, scores []float32, now uint32) {
	model, scores := h.model, scores[:len(fields)]
	for i, field := range fields {
		age := ageOf(field, now)
		cell := cellOf(rowOf(field), age)
		h.counts[cell].residents++
		scores[i] = model.score(cell, age)
	}
}

// HasNewcomers reports whether it is time to call Newcomers.
func (h *Hand) HasNewcomers() bool { return h.newcomers.ready() }

// Newcomers returns the hashes of keys that were inserted about 1/200 of a turnover ago, for the evictor to consider
// beside its samples. It returns each key once. The slice is good until the next Admit.
func (h *Hand) Newcomers() []uint32 {
	due := h.newcomers.take()
	if len(due) == NewcomerBatch { // most will be evicted, and their places in the history arrive faster together
		past := h.model.history.Load()
		for _, hash := range due {
			if set := past.setOf(hash); set != nil {
				set.Load()
			}
		}
	}
	return due
}

// Evicted records the eviction of an entry from a cache that holds that many.
func (h *Hand) Evicted(hash, field, now uint32, entries int) {
	if field&unaskedFlag == 0 || h.evictions%unaskedPerGhost == 0 {
		if set := h.model.history.Load().setOf(hash); set != nil {
			ghosts := ghostSet(set.Load())
			set.Store(uint64(ghosts.with(ghosts.weakest(now), newGhost(hash, field, now))))
		}
	}
	h.evictions++
	if h.evictions >= h.mergeAfter {
		h.merge(entries)
	}
}

// merge hands the counts to the learner, and rebuilds the scores if that ends the epoch. It never waits.
func (h *Hand) merge(entries int) {
	l := h.model.startLearning()
	if !l.mu.TryLock() {
		return
	}
	defer l.mu.Unlock()

	h.addCounts(l, entries)
	l.epoch.inserts += float32(h.inserts)
	l.epoch.unasked += float32(h.unasked)
	l.epoch.evictions += int(h.evictions)
	l.evictions += uint64(h.evictions)

	l.sinceUnasked = min(l.sinceUnasked+int(h.inserts), watchAllFor)
	if h.unasked > 0 {
		l.sinceUnasked = 0
	}
	if past := h.model.history.Load(); past != nil && l.sinceUnasked == watchAllFor {
		past.demand.watchSample()
	}

	if l.epoch.evictions >= l.epochLength(entries) || h.unasked >= h.unaskedLimit {
		l.rebuild(h.model, entries)
	}
	h.restart(l, entries)
}

// addCounts turns the samples into exposure, and adds that and the hits of ghosts to the epoch.
func (h *Hand) addCounts(l *learner, entries int) {
	var samples uint32
	for cell := range h.counts {
		samples += h.counts[cell].residents
	}
	for span, unasked := range h.counts[cells:] {
		h.counts[span].residents += unasked.residents
	}
	tick := float32(TickLength(entries))
	perResident := float32(h.inserts) * float32(entries) / tick / float32(max(samples, 1))
	perGhost := float32(h.model.history.Load().slots()) / tick
	ages := &l.epoch.ages
	for cell, count := range h.counts[:cells] {
		if count.residents|count.ghosts|count.ghostHits == 0 {
			continue
		}
		residents, ghosts := float32(count.residents)*perResident, float32(count.ghosts)*perGhost
		chance := float32(count.ghosts) * chanceMatches
		hits := float32(count.ghostHits) - chance
		ages.exposure[cell%spans] += residents + ghosts
		ages.ghostHits[cell%spans] += hits
		ages.variance += chance
		if cell >= youngSpans { // the young unread come first
			ghosts *= ghostDoubt
		}
		t := &l.epoch.tallies[cell]
		t.hits += hits
		t.exposure += residents + ghosts
	}
}

// restart clears the counts, and paces the hand by its share of all evictions, so that many hands act like one.
func (h *Hand) restart(l *learner, entries int) {
	share := float32(h.evictions) / float32(l.evictions-h.mergedAt)
	h.newcomers.setDelay(int(float32(entries/newcomerShare) * share))
	gap := min(int(float32(l.epochLength(entries))*max(share, leastShare)), maxMergeGap)
	h.onlyLoads, h.loads = h.loads > 0 && h.loads == h.inserts, 0
	h.mergeAfter, h.mergedAt, h.inserts, h.evictions = uint32(gap), l.evictions, 0, 0
	h.tooSmall = entries < fewestEntries
	h.unasked, h.unaskedLimit = 0, math.MaxUint32
	if !l.cautious() {
		h.unaskedLimit = uint32(max(firstEpoch, entries/batchShare))
	}
	clear(h.counts[:])
}
