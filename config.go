package ember

import (
	"fmt"
	"log/slog"
	"time"
)

// config is immutable once a cache uses it; Configure swaps in another.
type config struct {
	maxMemory, maxEntries int64 // unlimited if not set
	policy                Policy
	samples               int
	logFactor             int
	decayMinutes          int64
	tenacity              int

	ttl, idle     time.Duration
	jitter        float64
	hz            int
	effort        int
	passiveExpiry bool
	coarseness    time.Duration
	clock         func() time.Time

	refreshAfter, negativeTTL, loadTimeout time.Duration

	lazyFree LazyFree
	stats    bool
	seeded   bool
	seed     uint64
	logger   *slog.Logger
	schema   uint64

	// Options are not generic, so these have types that only New can check.
	sizer, listener, keyCodec, valueCodec any

	// What follows is derived from the above.
	entryShape                // of new entries
	reshaping     *entryShape // what a Configure call is giving the stored ones now
	shortcutShape uint32      // see shortcut.go
	format        fieldFormat // the policy's
	inherited     uint32      // the field that stands for one written under another policy
	closed        bool
}

func defaultConfig() config {
	return config{
		maxMemory: unlimited, maxEntries: unlimited,
		samples: 5, logFactor: 10, decayMinutes: 1, tenacity: 10,
		hz: 10, effort: 1, loadTimeout: time.Minute,
		lazyFree: LazyFree{Eviction: true, Expire: true, ServerDel: true, UserDel: true, UserFlush: true},
	}
}

func (cfg *config) apply(opts []Option, live bool) error {
	for i, opt := range opts {
		switch {
		case opt.apply == nil:
			return fmt.Errorf("ember: option %d is the zero Option; use a With function", i+1)
		case live && opt.onlyNew:
			return fmt.Errorf("ember: %s cannot change on a live cache; pass it to New", opt.name)
		}
		if err := opt.apply(cfg); err != nil {
			return fmt.Errorf("ember: %s: %w", opt.name, err)
		}
	}
	if cfg.refreshAfter > 0 && cfg.ttl > 0 && cfg.refreshAfter >= cfg.ttl {
		return fmt.Errorf("ember: WithRefreshAfter: %v is not shorter than WithTTL's %v, so nothing would be refreshed", cfg.refreshAfter, cfg.ttl)
	}
	return nil
}

// admitsAs reports whether an entry that was built and given room under other is good under cfg.
func (cfg *config) admitsAs(other *config) bool {
	return !cfg.closed && other.covers(cfg.entryShape) && cfg.maxMemory >= other.maxMemory && cfg.maxEntries >= other.maxEntries
}

func (cfg *config) log() *slog.Logger {
	if cfg.logger == nil {
		return slog.Default()
	}
	return cfg.logger
}

// typed returns an option's argument as T, the type that this cache needs, or T's zero if it was not given.
func typed[T any](option string, argument any) (T, error) {
	value, ok := argument.(T)
	if !ok && argument != nil {
		return value, fmt.Errorf("ember: %s: got %T, but this cache needs %s", option, argument, fmt.Sprintf("%T", &value)[1:])
	}
	return value, nil
}
