package ember

// Budget, and the options of a cache that shares one. internal/share divides the room, and member.go is a cache's part in that.

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"

	"github.com/ember/ember/internal/budget"
	"github.com/ember/ember/internal/cgroup"
	"github.com/ember/ember/internal/pressure"
	"github.com/ember/ember/internal/share"
)

// uncapped is config.maxMemory for a member without WithMaxMemory. It is a limit, so values are measured.
const uncapped = budget.Unlimited - 1

// A Budget is one limit in bytes for several caches, of any types and policies. Give it to each with [WithBudget].
//
// Room that one cache does not use goes at once to another that needs it. When all of it is in use, it moves to the caches
// where it saves the most misses, or under [AdaptiveCost] the most time. The caches' sum never passes the budget.
// A cache that is closed or dropped gives its room back. A Budget is safe for concurrent use, and needs no closing.
type Budget struct{ pool *share.Pool }

// NewBudget returns a budget of that many bytes.
func NewBudget(bytes int64) (*Budget, error) {
	if err := checkBudgetSize(bytes); err != nil {
		return nil, fmt.Errorf("ember: NewBudget: %w", err)
	}
	return &Budget{share.NewPool(bytes)}, nil
}

func checkBudgetSize(bytes int64) error {
	const most = 1 << 60 // so that sums of sizes cannot overflow
	return unless(bytes > 0 && bytes <= most, "%d is not a size; use a positive number of bytes, up to 1<<60", bytes)
}

// NewAutoBudget returns a budget that takes what the rest of the program leaves of two thirds of GOMEMLIMIT, and follows
// that as the program grows and shrinks. The last third is room for garbage.
//
// If GOMEMLIMIT is not set and the process is in a Linux container with a memory limit, NewAutoBudget first sets
// the runtime's limit to 90% of that, with [debug.SetMemoryLimit]. With neither limit it returns an error.
func NewAutoBudget() (*Budget, error) { return newAutoBudget(os.DirFS("/")) }

func newAutoBudget(root fs.FS) (*Budget, error) {
	if pressure.ProcessLimit() == pressure.Unlimited {
		container := cgroup.MemoryLimit(root)
		if container == 0 || os.Getenv("GOMEMLIMIT") == "off" {
			return nil, errors.New("ember: NewAutoBudget: the process has no memory limit; set GOMEMLIMIT, such as GOMEMLIMIT=1GiB, or use NewBudget")
		}
		debug.SetMemoryLimit(container - container/10) // or garbage alone would take the process past the container's limit
	}
	return &Budget{share.NewAutomaticPool()}, nil
}

// Size returns the budget's limit in bytes.
func (b *Budget) Size() int64 { return b.pool.Size() }

// Used returns the sum of the caches' [Stats.UsedBytes].
func (b *Budget) Used() int64 { return b.pool.Used() }

// Resize changes the budget's limit. A lower one is worked off in the background, and the sum only falls
// until it fits. It is an error to go below the sum of the floors, or to resize a budget from [NewAutoBudget].
func (b *Budget) Resize(bytes int64) error {
	err := checkBudgetSize(bytes)
	if b.pool.Automatic() {
		err = errors.New("a budget from NewAutoBudget follows GOMEMLIMIT; change that with debug.SetMemoryLimit")
	}
	if err == nil {
		err = b.pool.Resize(bytes)
	}
	if err != nil {
		return fmt.Errorf("ember: Budget.Resize: %w", err)
	}
	return nil
}

// WithBudget makes the cache share b with others. [WithMaxMemory] is then the most that it gets of b, and
// [WithMinMemory] the least. It implies [WithForecast], and is for [New] only.
func WithBudget(b *Budget) Option {
	problem := unless(b != nil && b.pool != nil, "%s", "the budget does not come from NewBudget or NewAutoBudget")
	return checked("WithBudget", problem, func(cfg *config) { cfg.budget, cfg.newMiniature = b, newMiniature }).atNewOnly()
}

// WithMinMemory sets bytes aside for the cache: neither a [Budget] nor the guard under GOMEMLIMIT makes it evict while it uses
// less, unless entries that cannot be evicted have taken that room. Set it where an eviction does harm, as for sessions.
// The floors of a budget's caches must fit in it. The default is 0.
func WithMinMemory(bytes int64) Option {
	return checked("WithMinMemory", notNegative(bytes), func(cfg *config) { cfg.minMemory = bytes })
}

// WithName names the cache in [Stats] and in the guard's log message.
func WithName(name string) Option { return always("WithName", func(cfg *config) { cfg.name = name }) }

// settleSharing derives what the options of this file imply, and checks them against the others.
func (cfg *config) settleSharing() error {
	if cfg.budget != nil {
		cfg.maxMemory = min(cfg.maxMemory, uncapped)
	}
	cfg.stats = cfg.stats || cfg.newMiniature != nil
	if cfg.minMemory > cfg.maxMemory {
		return fmt.Errorf("ember: WithMinMemory: %d is above WithMaxMemory's %d", cfg.minMemory, cfg.maxMemory)
	}
	return nil
}

// fullBytes returns what the cache could hold if it had its budget to itself.
func (cfg *config) fullBytes() int64 {
	if cfg.budget == nil {
		return cfg.maxMemory
	}
	return min(cfg.maxMemory, cfg.budget.Size())
}
