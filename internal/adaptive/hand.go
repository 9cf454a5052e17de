package adaptive

// Hand is one evictor's access to a Model. It is not safe for concurrent use.
//
// It counts in its own memory and merges into the learner about once an epoch, so a hand that falls idle withholds
// little. Exposure comes from samples: each insert stands for entries/TickLength entry-ticks, shared among the residents
// sampled meanwhile, and for one look at a slot of the history.
type Hand struct {
	model     *Model
	newcomers newcomers
	sampled   way // of the last ghost that was sampled

	inserts, evictions uint32 // since the last merge
	mergeAfter         uint32 // evictions; zero before the first
	mergedAt           uint64 // the learner's evictions then
	counts             [cells]struct{ residents, ghosts, ghostHits uint32 }
}

const (
	// A hand merges often enough to contribute to each epoch, and seldom enough for that to be cheap.
	maxMergeGap = 2048     // evictions
	leastShare  = 1.0 / 16 // of an epoch

	// ghostDoubt understates the rates of ghosts. Otherwise the evicted part of a loop, whenever it comes round,
	// argues for giving up the part that is held and has waited longer.
	ghostDoubt = 2
)

// NewHand returns a hand on m.
func (m *Model) NewHand() *Hand { return &Hand{model: m} }

// Admit returns the field of a new key. A key that the history remembers resumes its class, as if it had been hit.
func (h *Hand) Admit(hash, now uint32) uint32 {
	if h.mergeAfter == 0 {
		return Field(0, now)
	}
	h.inserts++
	past := h.model.history.Load()
	h.newcomers.push(hash, past)
	set := past.setOf(hash)
	if set == nil {
		return Field(0, now)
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
		return Field(0, now)
	}
	set.Store(uint64(ghosts.with(way, 0)))
	class, age := ghosts.at(way).class(), ghosts.at(way).age(now)
	if class != echoed || age > 1 { // or else Missed has just counted it
		h.counts[cellOf(class, age)].ghostHits++
	}
	return pack(promoted(class, age, dice(hash, now)), now)
}

// Sample learns from the fields of uniformly drawn residents, and puts the Score of each in scores.
func (h *Hand) Sample(fields []uint32, scores []float32, now uint32) {
	model, scores := h.model, scores[:len(fields)]
	for i, field := range fields {
		age := ageOf(field, now)
		cell := cellOf(classOf(field), age)
		h.counts[cell].residents++
		scores[i] = model.score(cell, age)
	}
}

// Newcomers returns the hashes of keys that were inserted about 1% of a turnover ago, for the evictor to consider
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
	if set := h.model.history.Load().setOf(hash); set != nil {
		ghosts := ghostSet(set.Load())
		set.Store(uint64(ghosts.with(ghosts.weakest(now), newGhost(hash, field, now))))
	}
	if h.evictions++; h.evictions >= h.mergeAfter {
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

	var samples float32
	for cell := range h.counts {
		samples += float32(h.counts[cell].residents)
	}
	tick, inserts := float32(TickLength(entries)), float32(h.inserts)
	perResident := inserts * float32(entries) / tick / max(samples, 1)
	perGhost := float32(h.model.history.Load().slots()) / tick
	for cell, count := range &h.counts {
		t := &l.epoch.tallies[cell]
		t.hits += float32(count.ghostHits)
		ghosts := float32(count.ghosts) * perGhost
		if cell >= youngSpans { // the young unread come first
			ghosts *= ghostDoubt
		}
		t.exposure += float32(count.residents)*perResident + ghosts
	}
	l.epoch.inserts += inserts
	l.epoch.evictions += int(h.evictions)
	l.evictions += uint64(h.evictions)
	if l.epoch.evictions >= l.epochLength(entries) {
		l.rebuild(h.model, entries)
	}

	h.restart(l, entries)
}

// restart clears the counts, and paces the hand by its share of all evictions, so that many hands act like one.
func (h *Hand) restart(l *learner, entries int) {
	share := float32(h.evictions) / float32(l.evictions-h.mergedAt)
	h.newcomers.setDelay(int(float32(entries/newcomerShare) * share))
	gap := min(int(float32(l.epochLength(entries))*max(share, leastShare)), maxMergeGap)
	h.mergeAfter, h.mergedAt, h.inserts, h.evictions = uint32(gap), l.evictions, 0, 0
	clear(h.counts[:])
}
