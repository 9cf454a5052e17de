package ember

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ember/ember/internal/budget"
)

// An Option configures a cache, in [New] or later in [Cache.Configure].
type Option struct {
	name    string
	onlyNew bool
	apply   func(*config) error
}

func always(name string, set func(*config)) Option {
	return checked(name, nil, set)
}

func checked(name string, problem error, set func(*config)) Option {
	return Option{name: name, apply: func(cfg *config) error {
		if problem == nil {
			set(cfg)
		}
		return problem
	}}
}

func (o Option) atNewOnly() Option {
	o.onlyNew = true
	return o
}

func unless(ok bool, format string, value any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, value)
}

func between(n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("%d is out of range; use %d to %d", n, least, most)
	}
	return nil
}

func notNegative[T int | int64 | time.Duration](n T) error {
	return unless(n >= 0, "%v is negative; use a positive value, or 0 for none", n)
}

func positive(d time.Duration) error { return unless(d > 0, "%v is not a positive duration", d) }

func given(ok bool) error {
	if ok {
		return nil
	}
	return errors.New("the argument is nil")
}

func orUnlimited(limit int64) int64 {
	if limit == 0 {
		return budget.Unlimited
	}
	return limit
}

// WithMaxMemory limits the live heap of keys, values, entries, tables, tags and history to that many
// bytes. Keys and values are measured when they are written. The default, 0, is no limit.
func WithMaxMemory(bytes int64) Option {
	return checked("WithMaxMemory", notNegative(bytes), func(cfg *config) { cfg.maxMemory = orUnlimited(bytes) })
}

// WithMaxEntries limits the number of entries. The default, 0, is no limit.
func WithMaxEntries(n int) Option {
	return checked("WithMaxEntries", notNegative(n), func(cfg *config) { cfg.maxEntries = orUnlimited(int64(n)) })
}

// WithMaxEntrySize refuses entries that take more than that many bytes, with [ErrTooLarge], so that no single
// write can evict much. Entries that are stored already stay. The default, 0, is no limit but the budget.
func WithMaxEntrySize(bytes int64) Option {
	return checked("WithMaxEntrySize", notNegative(bytes), func(cfg *config) { cfg.maxEntrySize = orUnlimited(bytes) })
}

// WithSizer replaces automatic measuring under [WithMaxMemory]. size returns the bytes of heap that
// a key and its value refer to; the cache adds its own overhead. It is for [New] only.
func WithSizer[K comparable, V any](size func(K, V) int64) Option {
	return checked("WithSizer", given(size != nil), func(cfg *config) { cfg.sizer = size }).atNewOnly()
}

// WithPolicy chooses what a full cache evicts. The default is [Adaptive].
func WithPolicy(p Policy) Option {
	return checked("WithPolicy", unless(p.known(), "%v is not a policy", p), func(cfg *config) { cfg.policy = p })
}

// WithSamples sets how many entries are sampled for each eviction, from 1 to 64. The default is 5.
func WithSamples(n int) Option {
	return checked("WithSamples", between(n, 1, maxSamples), func(cfg *config) { cfg.samples = n })
}

// WithLFULogFactor sets how slowly the LFU counter grows; at 0 it counts every use. The default is 10.
func WithLFULogFactor(factor int) Option {
	return checked("WithLFULogFactor", between(factor, 0, 1<<31-1), func(cfg *config) { cfg.logFactor = factor })
}

// WithLFUDecayTime sets how long a key must go unused for its LFU counter to fall by one, in whole
// minutes. The default is one minute, and 0 turns decay off.
func WithLFUDecayTime(d time.Duration) Option {
	problem := unless(d >= 0 && d%time.Minute == 0, "%v is not a whole number of minutes; use a multiple of time.Minute, or 0 for no decay", d)
	return checked("WithLFUDecayTime", problem, func(cfg *config) { cfg.decayMinutes = int64(d / time.Minute) })
}

// WithEvictionTenacity sets how long each slice of eviction after a lowered limit may run, on
// Redis's scale of 0 to 100. The default, 10, is 500 µs; at 100 Configure does all the work at once.
func WithEvictionTenacity(tenacity int) Option {
	return checked("WithEvictionTenacity", between(tenacity, 0, 100), func(cfg *config) { cfg.tenacity = tenacity })
}

// WithTTL sets the time to live of writes that state none. The default, 0, is for ever.
func WithTTL(d time.Duration) Option {
	return checked("WithTTL", notNegative(d), func(cfg *config) { cfg.ttl = d })
}

// WithIdleTimeout makes entries expire when they have not been read or written for d. Use never
// extends an entry past its TTL. A timeout of a second or more may end early by a thousandth of itself,
// and never ends late. The default, 0, is no timeout.
func WithIdleTimeout(d time.Duration) Option {
	return checked("WithIdleTimeout", notNegative(d), func(cfg *config) { cfg.idle = d })
}

// WithTTLJitter shortens each write's TTL by a random share of up to fraction, so that entries
// written together do not expire together. It leaves [ExpireAt] and [Cache.Expire] alone.
func WithTTLJitter(fraction float64) Option {
	problem := unless(fraction >= 0 && fraction < 1, "%v is out of range; use a fraction from 0 to below 1", fraction)
	return checked("WithTTLJitter", problem, func(cfg *config) { cfg.jitter = fraction })
}

// WithHz sets how many times a second background work runs while there is any, from 1 to 500. The default is 10.
func WithHz(hz int) Option {
	return checked("WithHz", between(hz, 1, 500), func(cfg *config) { cfg.hz = hz })
}

// WithExpireEffort trades CPU for fewer expired entries left in memory, from 1, the default, to 10.
func WithExpireEffort(effort int) Option {
	return checked("WithExpireEffort", between(effort, 1, 10), func(cfg *config) { cfg.effort = effort })
}

// WithPassiveExpiry applies the rule of a Redis replica: expired keys read as missing, but stay
// until they are deleted, overwritten or evicted.
func WithPassiveExpiry(on bool) Option {
	return always("WithPassiveExpiry", func(cfg *config) { cfg.passiveExpiry = on })
}

// WithCoarseClock reads time from a copy that a timer refreshes at that resolution, of at least a
// millisecond. Writes with a TTL get faster, and reads a little, but reads may return a value that expired up to a
// resolution ago, or longer ago right after the process was frozen. It is for [New] only.
func WithCoarseClock(resolution time.Duration) Option {
	problem := unless(resolution >= time.Millisecond, "%v is too fine; use 1ms or more", resolution)
	return checked("WithCoarseClock", problem, func(cfg *config) { cfg.coarseness = resolution }).atNewOnly()
}

// WithClock makes the cache read time from now, which must be safe for concurrent use.
// Background work and load timeouts still run on real timers. It is for [New] only.
func WithClock(now func() time.Time) Option {
	return checked("WithClock", given(now != nil), func(cfg *config) { cfg.clock = now }).atNewOnly()
}

// WithRefreshAfter makes a value stale d after it was written. A loading call that finds a stale
// value returns it and reloads it in the background. The default, 0, is never.
func WithRefreshAfter(d time.Duration) Option {
	return checked("WithRefreshAfter", notNegative(d), func(cfg *config) { cfg.refreshAfter = d })
}

// WithMaxStale bounds how long a stale value is served without asking the source. Once a value has been
// stale for d, loading calls wait for its reload, and get the old value only if that fails or their
// deadline passes; see [OnStale]. At 0 they never get a stale value otherwise. By default there is no bound.
func WithMaxStale(d time.Duration) Option {
	problem := unless(d >= 0, "%v is negative; use a positive duration, or 0 to wait for every reload", d)
	return checked("WithMaxStale", problem, func(cfg *config) { cfg.maxStale = d })
}

// WithRetryDelay spares a failing source. For at least d after a load fails, loading calls for that key get
// its error, or its stale value, without asking. The delay doubles with each failure in a row, up to 32 times d,
// and is up to half longer at random. A write or removal of the key ends it. The cache keeps 1/32 of
// [WithMaxMemory] free for the errors, so that they evict no value. The default, 0, is no delay.
func WithRetryDelay(d time.Duration) Option {
	return checked("WithRetryDelay", notNegative(d), func(cfg *config) { cfg.retryDelay = d })
}

// WithMaxLoads limits how many loaders run at once. Further callers wait for their turn as long as their own
// context allows. A loader does not count while it waits for another load. The default, 0, is no limit.
func WithMaxLoads(n int) Option {
	return checked("WithMaxLoads", notNegative(n), func(cfg *config) { cfg.maxLoads = n })
}

// WithNegativeTTL remembers for d that a loader returned [ErrNotFound]. The default, 0, is not at all.
func WithNegativeTTL(d time.Duration) Option {
	return checked("WithNegativeTTL", notNegative(d), func(cfg *config) { cfg.negativeTTL = d })
}

// WithLoadTimeout sets the deadline of a loader's context, after which nobody waits for that load. The default is one minute.
func WithLoadTimeout(d time.Duration) Option {
	return checked("WithLoadTimeout", positive(d), func(cfg *config) { cfg.loadTimeout = d })
}

// WithOnRemove sets a listener that is told once of each value that leaves the cache. It runs
// outside all locks, perhaps on several goroutines at once, and may call the cache. A panic in it
// is recovered and logged. It is for [New] only.
func WithOnRemove[K comparable, V any](listener func(K, V, Cause)) Option {
	return checked("WithOnRemove", given(listener != nil), func(cfg *config) { cfg.listener = listener }).atNewOnly()
}

// WithLazyFree chooses the paths on which costly values are reported in the background. All are on by default.
func WithLazyFree(switches LazyFree) Option {
	return always("WithLazyFree", func(cfg *config) { cfg.lazyFree = switches })
}

// WithStats counts hits and misses. The other figures of [Stats] are always kept.
func WithStats() Option {
	return always("WithStats", func(cfg *config) { cfg.stats = true })
}

// WithSeed makes hashing, sampling and jitter reproducible, for tests and simulations on one
// goroutine; with [WithClock] too, tables are resized only by writes. Keys that hold pointers or
// interfaces are still hashed at random. Whoever knows the seed can choose keys that collide.
// It is for [New] only.
func WithSeed(seed uint64) Option {
	return always("WithSeed", func(cfg *config) { cfg.seeded, cfg.seed = true, seed }).atNewOnly()
}

// WithCodec sets how snapshots encode values. The default is [DefaultCodec]. It is for [New] only.
func WithCodec[V any](codec Codec[V]) Option {
	return checked("WithCodec", given(codec != nil), func(cfg *config) { cfg.valueCodec = codec }).atNewOnly()
}

// WithKeyCodec sets how snapshots encode keys. The default is [DefaultCodec]. It is for [New] only.
func WithKeyCodec[K comparable](codec Codec[K]) Option {
	return checked("WithKeyCodec", given(codec != nil), func(cfg *config) { cfg.keyCodec = codec }).atNewOnly()
}

// WithSchemaVersion stamps snapshots with a version of the caller's, and refuses those with another.
func WithSchemaVersion(version uint64) Option {
	return always("WithSchemaVersion", func(cfg *config) { cfg.schema = version })
}

// WithLogger sets where failed refreshes and recovered panics are logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return checked("WithLogger", given(logger != nil), func(cfg *config) { cfg.logger = logger })
}
