// Package budget counts a cache's entries and bytes, so that neither passes its limit: a writer
// reserves room before it publishes an entry, and releases room after it unlinks one.
//
// Room that a writer frees by evicting stays its own credit until it is done. Nobody can take it
// meanwhile, so a write's work is proportional to its own size, and no write adds to the usage of a
// cache that is above a lowered limit.
//
// The bytes of a frozen account only fall, even below its limit. A write must bring its own credit, and a table is
// paid for with bytes that were evicted and set aside for it.
package budget

import (
	"math"
	"sync/atomic"
)

// Unlimited stands for a limit that is not set.
const Unlimited = math.MaxInt64

// Room is an amount of both things that are limited.
type Room struct{ Entries, Bytes int64 }

// Covers reports whether r is at least need in both.
func (r Room) Covers(need Room) bool { return r.Entries >= need.Entries && r.Bytes >= need.Bytes }

type cacheLine [64]byte

// An Account is the room that one cache uses, with its limits. It is safe for concurrent use.
type Account struct {
	maxEntries, maxBytes atomic.Int64
	reservable           atomic.Int64 // maxBytes, or 0 while frozen, so that Reserve has one limit to look at
	frozen               atomic.Bool
	aside                atomic.Int64 // part of bytes
	wanted               atomic.Int64
	bytesWhenLowered     atomic.Int64
	_                    cacheLine
	// What is stored, or reserved by a write under way. The two change together, so they share a cache line.
	entries, bytes atomic.Int64
	_              cacheLine
}

// SetLimit changes the limits. Room that is in use beyond them stays so until it is released.
func (a *Account) SetLimit(limit Room) {
	a.maxEntries.Store(limit.Entries)
	a.storeMaxBytes(limit.Bytes)
	a.wanted.Store(0)
	a.bytesWhenLowered.Store(a.bytes.Load())
}

// SetMaxEntries changes the limit on entries alone.
func (a *Account) SetMaxEntries(limit int64) { a.maxEntries.Store(limit) }

// SetMaxBytes changes the limit on bytes alone, and returns the most that can be in use until the next change.
// That holds even for a reservation under way, since each looks at the limit again after it has taken its bytes.
func (a *Account) SetMaxBytes(limit int64) (most int64) {
	a.storeMaxBytes(limit)
	used := a.bytes.Load()
	a.bytesWhenLowered.Store(used)
	return max(limit, used, a.bytes.Load())
}

func (a *Account) storeMaxBytes(limit int64) {
	a.maxBytes.Store(limit)
	if a.frozen.Load() {
		limit = 0
	}
	a.reservable.Store(limit)
}

// SetFrozen freezes or thaws the account. It must not run at the same time as a change of the limits.
func (a *Account) SetFrozen(frozen bool) {
	a.frozen.Store(frozen)
	a.storeMaxBytes(a.maxBytes.Load())
	a.ReleaseAside()
}

// Frozen reports whether the free bytes are closed to reservations.
func (a *Account) Frozen() bool { return a.frozen.Load() }

// Limit returns the limits in force.
func (a *Account) Limit() Room { return Room{a.maxEntries.Load(), a.maxBytes.Load()} }

// MaxBytes returns the limit on bytes.
func (a *Account) MaxBytes() int64 { return a.maxBytes.Load() }

// Entries returns the entries in use.
func (a *Account) Entries() int64 { return a.entries.Load() }

// Bytes returns the bytes in use.
func (a *Account) Bytes() int64 { return a.bytes.Load() }

// FreeBytes returns the bytes that are not in use. It is negative above a lowered limit.
func (a *Account) FreeBytes() int64 { return a.maxBytes.Load() - a.bytes.Load() }

// FreeEntries is FreeBytes for entries.
func (a *Account) FreeEntries() int64 { return a.maxEntries.Load() - a.entries.Load() }

// Exceeded reports whether the usage is above a lowered limit.
func (a *Account) Exceeded() bool { return a.entries.Load() > a.maxEntries.Load() || a.FreeBytes() < 0 }

// take adds n to counter unless that would pass limit.
func take(counter *atomic.Int64, n, limit int64) bool {
	if limit == Unlimited {
		counter.Add(n)
		return true
	}
	for {
		used := counter.Load()
		if n > limit-used {
			return false
		}
		if counter.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// Reserve tops credit up to need from the free room, of which it leaves spare bytes. It reports whether there was enough.
func (a *Account) Reserve(need Room, credit *Room, spare int64) bool {
	// Bytes are looked at first, so that a write to a full cache does not count an entry only to release its victim's.
	if short, limit := need.Bytes-credit.Bytes, a.reservable.Load(); short > 0 && limit != Unlimited && short > limit-spare-a.bytes.Load() {
		return false
	}
	if short := need.Entries - credit.Entries; short > 0 {
		if !take(&a.entries, short, a.maxEntries.Load()) {
			return false
		}
		credit.Entries += short
	}
	if short := need.Bytes - credit.Bytes; short > 0 {
		if !a.reserveBytes(short, spare) {
			return false
		}
		credit.Bytes += short
	}
	return true
}

// reserveBytes reads the limit after the usage, so a writer that stalls across a freeze cannot raise a usage that has fallen since.
func (a *Account) reserveBytes(bytes, spare int64) bool {
	limit := a.reservable.Load()
	if limit == Unlimited {
		a.bytes.Add(bytes)
	}
	for taken := limit == Unlimited; !taken; {
		used := a.bytes.Load()
		limit = a.reservable.Load()
		if bytes > limit-spare-used {
			return false
		}
		taken = a.bytes.CompareAndSwap(used, used+bytes)
	}
	if now := a.reservable.Load(); now < limit && now < a.bytes.Load() {
		a.bytes.Add(-bytes) // the room has gone to another cache
		return false
	}
	return true
}

// Release gives room back.
func (a *Account) Release(r Room) {
	if r.Entries != 0 {
		a.entries.Add(-r.Entries)
	}
	a.ReleaseBytes(r.Bytes)
}

// ReleaseBytes gives bytes back.
func (a *Account) ReleaseBytes(bytes int64) {
	if bytes != 0 {
		a.bytes.Add(-bytes)
	}
}

// AddBytes counts bytes that another account has given up, or with a negative figure gives them up, whatever the limit.
func (a *Account) AddBytes(bytes int64) { a.bytes.Add(bytes) }

// ReleaseEvicted is Release for room that was evicted toward a lowered limit. A frozen account sets the Wanted
// bytes aside from it, for as long as it has more to evict anyway.
func (a *Account) ReleaseEvicted(r Room) {
	if !a.frozen.Load() {
		a.Release(r)
		return
	}
	kept := max(min(r.Bytes, a.wanted.Load()-a.aside.Load()), 0)
	a.aside.Add(kept)
	a.Release(Room{r.Entries, r.Bytes - kept})
	if !a.frozen.Load() || a.FreeBytes()+a.aside.Load() >= 0 {
		a.ReleaseAside()
	}
}

// SetAside takes bytes for a table without an eviction, though the account is frozen. It keeps within the Ceiling.
func (a *Account) SetAside(bytes int64) {
	if a.takeUnder(bytes, a.Ceiling(), true) {
		a.aside.Add(bytes)
	}
}

// Aside returns the bytes that are set aside for a table.
func (a *Account) Aside() int64 { return a.aside.Load() }

// ReleaseAside gives back the bytes that are set aside.
func (a *Account) ReleaseAside() { a.ReleaseBytes(a.aside.Swap(0)) }

func (a *Account) takeAside(bytes int64) bool {
	aside := a.aside.Load()
	return aside >= bytes && a.aside.CompareAndSwap(aside, aside-bytes)
}

// takeUnder takes bytes if the usage then stays within ceiling, and the account is frozen or not as the caller found it.
func (a *Account) takeUnder(bytes, ceiling int64, frozen bool) bool {
	for taken := false; !taken; {
		used := a.bytes.Load()
		if limit := a.maxBytes.Load(); used <= limit {
			ceiling = min(ceiling, limit) // an account that has come to fit must stay so
		}
		if bytes > ceiling-used || a.frozen.Load() != frozen {
			return false
		}
		taken = a.bytes.CompareAndSwap(used, used+bytes)
	}
	if a.frozen.Load() != frozen || a.bytes.Load() > max(a.maxBytes.Load(), a.bytesWhenLowered.Load()) {
		a.bytes.Add(-bytes) // the ceiling was out of date
		return false
	}
	return true
}

// ReserveOverhead reserves bytes for a table or for history, if the usage then stays within ceiling.
// If they do not fit and the need is pressing, they are Wanted.
func (a *Account) ReserveOverhead(bytes, ceiling int64, pressing bool) bool {
	wanted, frozen := a.wanted.Load(), a.frozen.Load()
	if frozen && a.takeAside(bytes) || !frozen && a.takeUnder(bytes, ceiling, false) {
		if wanted != 0 {
			a.wanted.Store(0) // whoever still wants room will ask again
		}
		return true
	}
	if pressing && bytes > wanted && bytes <= ceiling/2 {
		a.wanted.Store(bytes)
	}
	return false
}

// Wanted returns the size of a table or piece of history that did not fit. Writers gather room for it.
func (a *Account) Wanted() int64 { return a.wanted.Load() }

// EndGathering forgets the Wanted bytes if they are free, since nobody has come to claim them.
func (a *Account) EndGathering() {
	if wanted := a.wanted.Load(); wanted <= a.FreeBytes() {
		a.wanted.CompareAndSwap(wanted, 0)
	}
}

// Ceiling returns the usage up to which work that is not a write may reserve a table. Above a
// lowered limit that is the usage at the moment of lowering, or tables could never shrink.
func (a *Account) Ceiling() int64 {
	if a.FreeBytes() < 0 {
		return a.bytesWhenLowered.Load()
	}
	return a.maxBytes.Load()
}
