// Package forecast estimates the misses that a cache would have at other sizes.
//
// A miniature is a small cache under the same policy that sees only a sample of the keys. Keys are sampled by their
// hash, so a sampled key is seen on every use. With a share r of the keys and r times some size, a miniature misses
// about r times as often as a cache of that size would. The rate r is kept such that the miniature of the
// present size holds about 512 entries.
//
// A key that is not sampled costs a multiplication and a comparison. A sampled one costs an operation on each
// miniature, unless it was read a moment ago. Only following the cache's size takes a lock, and nobody waits for it.
package forecast

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// The sizes that are forecast, as indexes of a [Misses].
const (
	Half = iota
	Present
	Double
	Quadruple
	sizes
)

var factors = [sizes]float64{0.5, 1, 2, 4}

// Misses is a number of misses at each size.
type Misses [sizes]float64

const (
	// The rate is changed when the miniature of the present size would hold fewer or more entries than these.
	fewestEntries, plannedEntries, mostEntries = 360, 512, 1024

	insertsPerEpoch  = 8  // of the smallest miniature; its policy cannot tell uses apart that are closer
	insertsPerFollow = 16 // the same, between two looks at the cache's size

	recentSlots = 1024
	costMemory  = 256 // writes

	// missWeight is what a miss at a rate of 1 adds to a counter. It leaves room for the fractions of other rates.
	missWeight = 16
	allKeys    = 1 << 32
)

// Unlimited stands for a limit that is not set, and for the deadline of an entry that has none.
const Unlimited = math.MaxInt64

// An Entry is what a miniature needs to know of a real one.
type Entry struct {
	Bytes    int64
	Deadline int64
	Sliding  bool          // each use moves the deadline
	Cost     time.Duration // of making the value, or 0 if the policy does not care
}

// A Size is a number of entries and the bytes that they take. In a limit, either may be Unlimited.
type Size struct{ Entries, Bytes int64 }

// A Miniature is a cache of hashes. It must be safe for concurrent use.
type Miniature interface {
	// Use returns the deadline that hash was stored with, and counts as a use.
	Use(hash uint32) (deadline int64, ok bool)
	// Has does not count as a use.
	Has(hash uint32) bool
	Store(hash uint32, e Entry)
	Delete(hash uint32)
	DeleteFunc(unwanted func(hash uint32) bool)
	// Resize sets the limit, and evicts down to it.
	Resize(limit Size)
}

// A Forecast follows one cache. It is safe for concurrent use, and does not refer to the cache.
type Forecast struct {
	// A key is sampled if its position is below sampled. Its misses count if that is also below counted:
	// after the rate has risen, the new keys miss for a while only because they are new.
	sampled, counted atomic.Uint64
	miniatures       [sizes]Miniature

	// recent holds a mark for the last lookup of some sampled keys: hitMark or missMark.
	recent      [recentSlots]atomic.Uint32
	inserts     atomic.Uint32 // into the smallest miniature
	_           [64]byte
	misses      [sizes]atomic.Uint64
	cost, costs atomic.Int64 // a moving mean over the writes that had one, and their number

	followedAt atomic.Uint32 // inserts, at the last look at the cache's size

	mu       sync.Mutex // guards the rest
	raisedAt uint32     // inserts, when the rate last rose
	limit    Size       // of the miniature of the present size
}

// New returns a forecast that makes its miniatures with open.
func New(open func() Miniature) *Forecast {
	f := &Forecast{}
	for i := range f.miniatures {
		f.miniatures[i] = open()
	}
	f.sampled.Store(allKeys)
	f.counted.Store(allKeys)
	return f
}

// position mixes the hash again, so that the sample does not depend on the bits that choose a key's shard and bucket.
func position(hash uint32) uint64 { return uint64(hash * 0x9e3779b1) }

// Samples reports whether the forecast wants to hear of a key. The other methods are only for such keys.
// A nil forecast wants none.
func (f *Forecast) Samples(hash uint32) bool { return f != nil && position(hash) < f.sampled.Load() }

func (f *Forecast) slot(hash uint32) *atomic.Uint32 { return &f.recent[hash%recentSlots] }

func (f *Forecast) hitMark(hash uint32) uint32 { return hash + f.inserts.Load()/insertsPerEpoch }

func missMark(hash uint32) uint32 { return ^hash }

// JustHit reports whether the key was hit so lately that another hit would tell the miniatures nothing.
func (f *Forecast) JustHit(hash uint32) bool { return f.slot(hash).Load() == f.hitMark(hash) }

// Hit records a lookup that found e. A miniature that lacks the key stores it, as the caller would have.
func (f *Forecast) Hit(hash uint32, e Entry, now int64) {
	if e.Sliding {
		now = math.MinInt64 // the miniatures do not hear of every use, so their deadlines lag
	}
	for size := range f.miniatures {
		if !f.lookUp(size, hash, now) || e.Sliding {
			f.store(size, hash, e)
		}
	}
	f.slot(hash).Store(f.hitMark(hash))
}

// Miss records a lookup that found nothing.
func (f *Forecast) Miss(hash uint32, now int64) {
	for size := range f.miniatures {
		f.lookUp(size, hash, now)
	}
	f.slot(hash).Store(missMark(hash))
}

func (f *Forecast) lookUp(size int, hash uint32, now int64) bool {
	deadline, ok := f.miniatures[size].Use(hash)
	if ok && now < deadline {
		return true
	}
	if ok {
		f.miniatures[size].Delete(hash)
	}
	if counted := f.counted.Load(); position(hash) < counted {
		f.misses[size].Add(missWeight * allKeys / counted)
	}
	return false
}

// Write records that the cache stored e. A write that follows a miss is left out at the sizes that would have hit.
func (f *Forecast) Write(hash uint32, e Entry) {
	if e.Cost != 0 {
		mean := f.cost.Load()
		f.cost.Store(mean + (int64(e.Cost)-mean)/min(f.costs.Add(1), costMemory)) // a race loses one sample
	}
	afterMiss := f.slot(hash).Swap(0) == missMark(hash)
	for size, m := range f.miniatures {
		if !afterMiss || !m.Has(hash) {
			f.store(size, hash, e)
		}
	}
}

func (f *Forecast) store(size int, hash uint32, e Entry) {
	f.miniatures[size].Store(hash, e)
	if size == Half {
		f.inserts.Add(1)
	}
}

// Delete records that a caller removed the key, or would have if the cache had held it.
func (f *Forecast) Delete(hash uint32) {
	f.slot(hash).Store(0)
	for _, m := range f.miniatures {
		m.Delete(hash)
	}
}

// Clear records that the cache was emptied.
func (f *Forecast) Clear() { f.forgetFrom(0) }

func (f *Forecast) forgetFrom(first uint64) {
	for _, m := range f.miniatures {
		m.DeleteFunc(func(hash uint32) bool { return position(hash) >= first })
	}
}

// Stale reports whether it is time to call Follow.
func (f *Forecast) Stale() bool { return f.inserts.Load()-f.followedAt.Load() >= insertsPerFollow }

// Follow fits the rate and the miniatures to what the cache holds and may hold. Its work is bounded by their size.
func (f *Forecast) Follow(held, limit Size) {
	if !f.mu.TryLock() {
		return
	}
	defer f.mu.Unlock()
	f.followedAt.Store(f.inserts.Load())
	if limit == (Size{Unlimited, Unlimited}) {
		limit.Entries = held.Entries + held.Entries/16 + insertsPerFollow // it grows, and the sample may have more than its part
	}
	entriesWhenFull := float64(limit.Entries)
	if limit.Bytes != Unlimited {
		entriesWhenFull = min(entriesWhenFull, float64(limit.Bytes)*float64(held.Entries)/float64(max(held.Bytes, 1)))
	}
	f.fitRate(entriesWhenFull)
	// Small entries that expire leave the cache but not the miniatures, so bytes alone would let those grow with the cache.
	limit.Entries = min(limit.Entries, int64(4*mostEntries/f.Rate()))
	if scaled := limit.times(f.Rate()); !scaled.near(f.limit) {
		f.limit = scaled
		for size, m := range f.miniatures {
			m.Resize(limit.times(f.Rate() * factors[size]))
		}
	}
}

func (f *Forecast) fitRate(entriesWhenFull float64) {
	old := f.sampled.Load()
	sampled := old
	if entries := entriesWhenFull * f.Rate(); entries < fewestEntries || entries > mostEntries {
		sampled = uint64(max(allKeys*plannedEntries/max(entriesWhenFull, plannedEntries), 1))
	}
	f.sampled.Store(sampled)
	switch {
	case sampled < old:
		f.counted.Store(min(f.counted.Load(), sampled))
		f.forgetFrom(sampled)
	case sampled > old:
		f.raisedAt = f.inserts.Load()
	case f.inserts.Load()-f.raisedAt >= 2*mostEntries:
		f.counted.Store(sampled)
	}
}

// near spares the miniatures a change of limit for every wobble in the cache's overhead.
func (s Size) near(other Size) bool {
	return s.Entries == other.Entries && max(s.Bytes-other.Bytes, other.Bytes-s.Bytes) <= s.Bytes/128
}

func (s Size) times(factor float64) Size {
	scale := func(n int64) int64 {
		if scaled := math.Round(float64(n) * factor); n != Unlimited && scaled < Unlimited {
			return max(int64(scaled), 1)
		}
		return Unlimited
	}
	return Size{scale(s.Entries), scale(s.Bytes)}
}

// MissCost returns the mean cost of the values that were written lately, or 0 if none had one.
func (f *Forecast) MissCost() time.Duration { return time.Duration(f.cost.Load()) }

// Rate returns the share of keys that is sampled.
func (f *Forecast) Rate() float64 { return float64(f.sampled.Load()) / allKeys }

// Misses returns the miniatures' misses so far, scaled up to all keys, and how many misses one of theirs now stands for.
func (f *Forecast) Misses() (misses Misses, unit float64) {
	for size := range misses {
		misses[size] = float64(f.misses[size].Load()) / missWeight
	}
	return misses, allKeys / float64(f.counted.Load())
}

// HitRatios returns the share of lookups that would have hit at each size, given the cache's real counts.
//
// A sample has too many or too few of the popular keys, which makes its own hit ratio a poor estimate. The ratio of
// two miniatures' misses is a good one, so the real misses are scaled by that.
func (f *Forecast) HitRatios(hits, misses uint64) (ratios [sizes]float64) {
	if hits+misses == 0 {
		return ratios
	}
	estimated, unit := f.Misses()
	prior := 8 * unit // with few misses, the sample is taken as it is
	scale := (float64(misses) + prior) / (estimated[Present] + prior)
	for size := range ratios {
		missed := float64(misses) + (estimated[size]-estimated[Present])*scale
		ratios[size] = min(max(1-missed/float64(hits+misses), 0), 1)
	}
	return ratios
}
