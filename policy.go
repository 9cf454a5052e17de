package ember

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ember/ember/internal/entry"
	"github.com/ember/ember/internal/table"
)

// A Policy chooses what to evict from a full cache. Volatile policies evict only keys that
// can expire, and refuse a write with [ErrOutOfMemory] when there is none.
type Policy uint8

// The policies. All but Adaptive and AdaptiveCost are Redis's.
const (
	// Adaptive, the default, learns which entries are likely to be read again, and under a byte budget weighs their size.
	Adaptive Policy = iota
	// AllKeysLRU evicts the least recently used.
	AllKeysLRU
	// AllKeysLFU evicts the least frequently used.
	AllKeysLFU
	// AllKeysLRM evicts the least recently modified.
	AllKeysLRM
	// AllKeysRandom evicts any key.
	AllKeysRandom
	// VolatileLRU evicts the least recently used of the keys that can expire.
	VolatileLRU
	// VolatileLFU evicts the least frequently used of the keys that can expire.
	VolatileLFU
	// VolatileLRM evicts the least recently modified of the keys that can expire.
	VolatileLRM
	// VolatileRandom evicts any key that can expire.
	VolatileRandom
	// VolatileTTL evicts the key that is nearest to its deadline.
	VolatileTTL
	// NoEviction refuses writes that need more room.
	NoEviction
	// AdaptiveCost is [Adaptive] that also weighs what each value costs to make again: the time that its load
	// took, or its [Cost]. It hits less often, and spends less time on misses.
	AdaptiveCost
)

var policyNames = []string{
	"adaptive", "allkeys-lru", "allkeys-lfu", "allkeys-lrm", "allkeys-random",
	"volatile-lru", "volatile-lfu", "volatile-lrm", "volatile-random", "volatile-ttl", "noeviction", "adaptive-cost",
}

// ParsePolicy returns the policy with a name such as "allkeys-lru", in any letter case.
func ParsePolicy(name string) (Policy, error) {
	i := slices.Index(policyNames, strings.ToLower(strings.TrimSpace(name)))
	if i < 0 {
		return 0, fmt.Errorf("ember: unknown policy %q; use one of %s", name, strings.Join(policyNames, ", "))
	}
	return Policy(i), nil
}

// String returns the policy's name as redis.conf spells it.
func (p Policy) String() string {
	if !p.known() {
		return fmt.Sprintf("Policy(%d)", uint8(p))
	}
	return policyNames[p]
}

// MarshalText returns the policy's name.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a policy's name, so that a Policy works in flag.TextVar and in configuration files.
func (p *Policy) UnmarshalText(text []byte) error {
	parsed, err := ParsePolicy(string(text))
	if err == nil {
		*p = parsed
	}
	return err
}

func (p Policy) known() bool { return int(p) < len(policyNames) }

// volatile reports whether p evicts only keys that can expire.
func (p Policy) volatile() bool { return p >= VolatileLRU && p <= VolatileTTL }

// class returns the keys that p samples. NoEviction samples too, to find expired ones.
func (p Policy) class() table.Class {
	if p.volatile() || p == NoEviction {
		return table.Timed
	}
	return table.All
}

// mayEvict reports whether p may evict e while it is live.
func (p Policy) mayEvict(e *entry.Entry) bool { return p != NoEviction && (!p.volatile() || e.Timed()) }

// evictable returns how many of some entries p may evict.
func (p Policy) evictable(of contents) int {
	switch {
	case p == NoEviction:
		return 0
	case p.volatile():
		return of.timed
	}
	return of.count
}

func (p Policy) format() fieldFormat {
	switch p {
	case Adaptive, AdaptiveCost:
		return adaptiveField
	case AllKeysLFU, VolatileLFU:
		return frequencyField
	}
	return recencyField
}

func (p Policy) ignoresReads() bool { return p == AllKeysLRM || p == VolatileLRM }

func (p Policy) random() bool { return p == AllKeysRandom || p == VolatileRandom }
