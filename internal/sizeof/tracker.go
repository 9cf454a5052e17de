package sizeof

// The tracker finds the sites at which a cache's entries share objects. A site is a field, element
// or map value of some type, through which a walk reaches objects.
//
// Now and then a walk is sampled: the tracker remembers some of its objects, from all its sites. Every
// walk compares its objects with those, which costs a load each. An object that returns from an
// unrelated write gives its site a score. While that is high, each object at the site becomes a
// parent (sharing.go), so that even its first entry is not charged for it. While it is above zero,
// objects are looked up among the parents. Each miss lowers it.
//
// Sites and samples share slots, and scores are updated without a lock. Such errors cost time or a
// few bytes, or delay the discovery. What is charged is decided by the Ledger, which is exact.

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"weak"
)

type site uint32

const noSite site = 0

const (
	siteSlots = 1024

	sampleSlots    = 128
	samplesPerList = 16
	firstSampled   = 16 // walks at the start
	// A walk that finds n bytes has the next ones sampled with a chance of (n + baseBytes) / sampleBytes.
	sampleBytes = 1 << 20
	baseBytes   = 256
	sampledRun  = 2

	eagerScore = 4096
	hitScore   = 64 // so a site stays eager while one new object in 64 returns
	maxScore   = eagerScore + 16*hitScore

	// negligibleReturns is how often an object too small for a parent must return before it is left out.
	negligibleReturns = 8

	// distinctSignalling is how many objects in a row must differ before those of a site count as data.
	distinctSignalling = 16
)

// holding returns the site of the interfaces at s that hold a p.
func (s site) holding(p *plan) site { return (s+site(p.id)*0x9e37)<<1 | 1 }

// An origin tells one write from another.
type origin struct {
	hash uint64  // of the key
	top  uintptr // the address of the value's top, if it is a reference
}

// related reports whether the writes are of one key or of one value, which is not sharing.
func (o origin) related(other origin) bool {
	return o.hash == other.hash || o.top != 0 && o.top == other.top
}

type tracker struct {
	due          atomic.Int32 // walks to sample
	sampledWalks atomic.Uint32
	overlaps     atomic.Int32                            // walks that are to look for overlaps; see overlap.go
	scores       atomic.Pointer[[siteSlots]atomic.Int32] // made for the first hit
	watched      [sampleSlots]atomic.Uintptr             // the addresses of the samples

	mu      sync.Mutex // guards samples, and writes to watched
	samples [sampleSlots]sample

	interned   atomic.Pointer[internedStrings] // made for the first such string
	signalling sync.Map                        // site to *sightings
}

type sample struct {
	object weak.Pointer[byte] // tells the object from a later one at its address
	origin origin
	small  int // how often it has returned and proved too small for a parent
}

func newTracker() *tracker {
	t := new(tracker)
	t.due.Store(firstSampled)
	return t
}

func sampleSlot(a address) uint64 { return spread(a.number()) / (1 << 64 / sampleSlots) }

// schedule may have the next walks sampled, after one that found that many bytes.
func (t *tracker) schedule(bytes int64, random uint64) {
	if int64(random*0x9e3779b97f4a7c15>>32%sampleBytes) < bytes+baseBytes && t.due.Load() <= 0 {
		t.due.Store(sampledRun)
	}
}

// wantsWalks reports whether the next value must be walked, whatever its objects are.
func (t *tracker) wantsWalks() bool { return t.due.Load() > 0 || t.overlaps.Load() > 0 }

// concerns reports whether the object at a, reached at s, may be shared.
func (t *tracker) concerns(s site, a address) bool { return t.watches(a) || t.score(s) > 0 }

func (t *tracker) watches(a address) bool { return t.watched[sampleSlot(a)].Load() == a.number() }

func (t *tracker) score(s site) int32 {
	if scores := t.scores.Load(); scores != nil {
		return scores[s%siteSlots].Load()
	}
	return 0
}

// hit notes a shared object at s. Only one that was not known to be shared is a reason to expect more.
func (t *tracker) hit(s site, isNew bool) {
	if t.scores.Load() == nil {
		t.scores.CompareAndSwap(nil, new([siteSlots]atomic.Int32))
	}
	switch score := &t.scores.Load()[s%siteSlots]; {
	case isNew:
		score.Store(min(max(score.Load(), eagerScore)+hitScore, maxScore))
	case score.Load() < eagerScore/2:
		score.Store(eagerScore)
	}
}

// miss reports whether s is still eager.
func (t *tracker) miss(s site) bool {
	return t.score(s) > 0 && t.scores.Load()[s%siteSlots].Add(-1) > eagerScore
}

// sample remembers a choice from each list. Objects come outermost first, and an outer one keeps its slot.
func (t *tracker) sample(from origin, lists ...[]address) {
	var taken [sampleSlots / 64]uint64
	for _, candidates := range lists {
		wanted := samplesPerList
		for i, a := range candidates {
			if rand.IntN(len(candidates)-i) < wanted && setBit(taken[:], sampleSlot(a)) {
				t.remember(a, from)
				wanted--
			}
		}
	}
}

func (t *tracker) remember(a address, from origin) {
	s := sample{origin: from}
	if pinningTells {
		if !a.canBePinned() {
			return // a weak pointer to foreign memory would end the program
		}
		s.object = weak.Make(as[byte](a))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.samples[sampleSlot(a)].small > 0 && rand.IntN(negligibleReturns) != 0 {
		return // a sample that has returned is worth more than a new one
	}
	t.samples[sampleSlot(a)] = s
	t.watched[sampleSlot(a)].Store(a.number())
}

// A recognition is what the samples say of an object.
type recognition uint8

const (
	unknown    recognition = iota
	returning              // from an unrelated write
	negligible             // it is small and has returned often, so each entry's part is a few bytes
)

// recognize drops a sample at a that does not prove sharing.
func (t *tracker) recognize(a address, from origin) recognition {
	if !t.watches(a) {
		return unknown
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch s := &t.samples[sampleSlot(a)]; {
	case !t.watches(a):
	case pinningTells && s.object.Value() != as[byte](a), s.small == 0 && s.origin.related(from):
		*s = sample{}
		t.watched[sampleSlot(a)].Store(0)
	case s.small >= negligibleReturns:
		return negligible
	default:
		return returning
	}
	return unknown
}

func (t *tracker) returnedSmall(a address) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watches(a) {
		t.samples[sampleSlot(a)].small++
	}
}

// sightings are the first channels or signalling objects at a site.
type sightings struct {
	verdict atomic.Int32 // an activity plus one, once it is known
	mu      sync.Mutex   // guards seen
	seen    []weakSighting
}

type sighting struct {
	addr   uintptr
	origin origin
}

// A weakSighting can tell its object from a later one at the same address.
type weakSighting struct {
	sighting
	object weak.Pointer[byte]
}

func (s weakSighting) is(a address) bool {
	return s.addr == a.number() && (s.object == weak.Pointer[byte]{} || s.object.Value() != nil)
}

// isData reports whether the channels or signalling objects at s have turned out to differ from write to write,
// as results do and workers do not.
func (t *tracker) isData(s site, a address, from origin) bool {
	found, ok := t.signalling.Load(s)
	if !ok {
		found, _ = t.signalling.LoadOrStore(s, new(sightings))
	}
	g := found.(*sightings)
	if g.verdict.Load() == 0 {
		g.add(a, from)
	}
	return g.verdict.Load() == int32(passive)+1
}

func (g *sightings) add(a address, from origin) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch i := slices.IndexFunc(g.seen, func(s weakSighting) bool { return s.is(a) }); {
	case i >= 0 && !g.seen[i].origin.related(from):
		g.verdict.CompareAndSwap(0, int32(serving)+1)
	case len(g.seen) == distinctSignalling:
		g.verdict.CompareAndSwap(0, int32(passive)+1)
	case i < 0 && !slices.ContainsFunc(g.seen, func(s weakSighting) bool { return s.origin == from }):
		next := weakSighting{sighting: sighting{a.number(), from}}
		if pinningTells && a.canBePinned() {
			next.object = weak.Make(as[byte](a))
		}
		g.seen = append(g.seen, next)
	}
}
