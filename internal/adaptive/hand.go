package adaptive

// Hand is one evictor's access to a Model. It is not safe for concurrent use.
type Hand struct {
	model     *Model
	seen      [cells]uint32
	samples   int
	evictions int
	recent    [64]uint32
	admitted  int
	delay     int
}

// NewHand returns a hand on m.
func (m *Model) NewHand(_ uint64) *Hand { return &Hand{model: m} }

// Admit returns the field of a new key.
func (h *Hand) Admit(hash, now uint32, entries int) uint32 {
	h.admitted = (h.admitted + 1) % len(h.recent)
	h.recent[h.admitted] = hash
	h.delay = min(entries/100, len(h.recent)-1)
	return Field(0, now)
}

// Sample learns from a uniformly drawn resident and returns its score.
func (h *Hand) Sample(field, now uint32) float32 {
	h.seen[cellOf(field, now)]++
	h.samples++
	return h.model.Score(field, now)
}

// Newcomer returns a recently inserted key that the evictor should consider too.
func (h *Hand) Newcomer() (hash uint32, ok bool) {
	return h.recent[(h.admitted+len(h.recent)-h.delay)%len(h.recent)], h.delay > 0
}

// Evicted records that an entry was evicted.
func (h *Hand) Evicted(_, _, _ uint32, entries int) {
	h.evictions++
	if h.evictions < max(256, entries/5) || !h.model.mu.TryLock() {
		return
	}
	m := h.model
	defer m.mu.Unlock()
	weight := float32(h.evictions) * ticksPerTurnover / float32(h.samples+1)
	for c := range cells {
		m.pastHits[c] = m.pastHits[c]*0.95 + float32(m.hits[c].Swap(0))
		m.held[c] = m.held[c]*0.95 + float32(h.seen[c])*weight
	}
	h.seen, h.samples, h.evictions = [cells]uint32{}, 0, 0
	m.rebuild()
}
