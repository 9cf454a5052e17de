package ember_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/big"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
	"github.com/ember/ember/internal/snapfile"
)

func TestRestoreLeavesLiveEntriesAlone(t *testing.T) {
	c := open[int, int](t, ember.WithMaxEntries(100), ember.WithNegativeTTL(time.Hour))
	for key := -30; key < 30; key++ {
		require.NoError(t, c.Set(key, -1))
	}
	_, err := c.GetOrLoad(t.Context(), 30, func(context.Context, int) (int, error) { return 0, ember.ErrNotFound })
	require.ErrorIs(t, err, ember.ErrNotFound)

	require.NoError(t, c.Restore(snapshotOf(t, openNumbers(t, 1000))))
	got := maps.Collect(c.All())
	for key := -30; key < 30; key++ {
		assert.Equal(t, -1, got[key], key)
	}
	assert.NotContains(t, got, 30, "a cached absence is newer than the snapshot")
	assert.Len(t, got, 99)
	assert.Zero(t, c.Stats().Evicted)
}

func TestRestoreLosesARaceWithAWriteAndReportsItsValue(t *testing.T) {
	var c *ember.Cache[int, int]
	var removed []any
	c = open[int, int](t, withCodecHook(func() error { return c.Set(0, -1) }),
		ember.WithOnRemove(func(_, value int, cause ember.Cause) { removed = append(removed, value, cause) }))
	require.NoError(t, c.Restore(snapshotOf(t, openNumbers(t, 1, withCodecHook(func() error { return nil })))))
	assert.Equal(t, map[int]int{0: -1}, maps.Collect(c.All()))
	assert.Equal(t, []any{0, ember.Rejected}, removed)
}

// snapshotWithHotKeys returns a snapshot of 5000 keys, in which every tenth is the best under any policy.
func snapshotWithHotKeys(t *testing.T, opts ...ember.Option) *bytes.Buffer {
	source := open[int, string](t, append(opts, ember.WithClock(time.Now))...)
	for key := range 5000 {
		require.NoError(t, source.Set(key, strings.Repeat("x", key%7*100), ember.TTL(time.Hour)))
	}
	for range 3 {
		time.Sleep(time.Second)
		for key := 0; key < 5000; key += 10 {
			value, _ := source.Get(key)
			require.NoError(t, source.Set(key, value, ember.TTL(24*time.Hour)))
		}
	}
	return snapshotOf(t, source)
}

func countHotKeys(c *ember.Cache[int, string]) (hot int) {
	for key := range c.All() {
		if key >= 0 && key%10 == 0 {
			hot++
		}
	}
	return hot
}

func TestRestoreKeepsTheBestEntries(t *testing.T) {
	for _, policy := range []ember.Policy{ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU, ember.AllKeysLRM, ember.VolatileTTL} {
		synctest.Test(t, func(t *testing.T) {
			data := snapshotWithHotKeys(t, ember.WithPolicy(policy), ember.WithSeed(1)).Bytes()
			// Each limit holds about a fifth of the keys, so chance would keep 100 of the 500.
			byCount := open[int, string](t, ember.WithPolicy(policy), ember.WithSeed(2), ember.WithMaxEntries(1000))
			byBytes := open[int, string](t, ember.WithPolicy(policy), ember.WithSeed(2), ember.WithMaxMemory(400_000))
			for _, c := range []*ember.Cache[int, string]{byCount, byBytes} {
				require.NoError(t, c.Restore(bytes.NewReader(data)))
				assert.GreaterOrEqual(t, countHotKeys(c), 480, policy)
			}
			assert.Equal(t, 1000, byCount.Len())
			assert.LessOrEqual(t, byBytes.Stats().UsedBytes, int64(400_000))
			assert.Greater(t, byBytes.Stats().UsedBytes, int64(390_000))
		})
	}
}

func TestRestoredEntriesAreEvictedInTheirOldOrder(t *testing.T) {
	for _, policy := range []ember.Policy{ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU} {
		synctest.Test(t, func(t *testing.T) {
			c := open[int, string](t, ember.WithPolicy(policy), ember.WithSeed(2), ember.WithMaxEntries(5000))
			require.NoError(t, c.Restore(snapshotWithHotKeys(t, ember.WithPolicy(policy), ember.WithSeed(1))))
			for key := range 3000 {
				require.NoError(t, c.Set(-1-key, ""))
			}
			assert.GreaterOrEqual(t, countHotKeys(c), 480, policy)
		})
	}
}

func TestRestoreOfAFullCacheIntoTheSameBudget(t *testing.T) {
	opts := []ember.Option{ember.WithMaxMemory(1 << 20), ember.WithPolicy(ember.AllKeysLRU), ember.WithSeed(1)}
	source, c := openNumbers(t, 50_000, opts...), open[int, int](t, opts...)
	require.NoError(t, c.Restore(snapshotOf(t, source)))
	assert.InEpsilon(t, source.Len(), c.Len(), 0.04, "the full cache's tables were too tight to grow, and so took less room")
}

func TestRestoreSaysWhenItDropsWhatCannotBeEvicted(t *testing.T) {
	source := openNumbers(t, 50)
	for key := 50; key < 500; key++ {
		require.NoError(t, source.Set(key, key, ember.TTL(time.Hour)))
	}
	c := open[int, int](t, ember.WithPolicy(ember.NoEviction), ember.WithMaxEntries(300))
	err := c.Restore(snapshotOf(t, source))
	assert.ErrorIs(t, err, ember.ErrOutOfMemory)
	assert.ErrorContains(t, err, "200 entries")
	assert.Equal(t, 300, c.Len())

	c = open[int, int](t, ember.WithPolicy(ember.VolatileLRU), ember.WithMaxEntries(300))
	assert.ErrorIs(t, c.Restore(snapshotOf(t, openNumbers(t, 301))), ember.ErrOutOfMemory)
	c.Clear()
	assert.NoError(t, c.Restore(snapshotOf(t, openNumbers(t, 301, ember.WithTTL(time.Hour)))))
}

func TestRestoreSkipsAnEntryLargerThanTheBudget(t *testing.T) {
	source, c := open[int, []byte](t), open[int, []byte](t, ember.WithMaxMemory(64<<10))
	require.NoError(t, errors.Join(source.Set(1, make([]byte, 1<<20)), source.Set(2, []byte{2})))
	require.NoError(t, c.Restore(snapshotOf(t, source)))
	assert.Equal(t, map[int][]byte{2: {2}}, maps.Collect(c.All()))
}

func assertMismatch[K comparable, V any](t *testing.T, data *bytes.Buffer, want string, opts ...ember.Option) {
	t.Helper()
	c := open[K, V](t, opts...)
	err := c.Restore(bytes.NewReader(data.Bytes()))
	assert.ErrorIs(t, err, ember.ErrSnapshotMismatch)
	assert.ErrorContains(t, err, want)
	assert.Zero(t, c.Len())
}

func TestRestoreRefusesAnotherKindOfCache(t *testing.T) {
	data := snapshotOf(t, openNumbers(t, 3))
	assertMismatch[uint, int](t, data, `its keys are "int" and the cache's are "uint"`)
	assertMismatch[int, time.Duration](t, data, `its values are "int" and the cache's are "time.Duration"`)
	assertMismatch[int, int](t, data, "schema version is 0 and the cache's is 2", ember.WithSchemaVersion(2))
	assertMismatch[int, int](t, data, "int encoded by ember_test.hookedCodec", withCodecHook(func() error { return nil }))

	explicit, err := ember.DefaultCodec[int]()
	require.NoError(t, err)
	assert.NoError(t, open[int, int](t, ember.WithCodec(explicit)).Restore(data))

	type user struct{ Age, Score int }
	data = snapshotOf(t, open[int, user](t))
	{
		type user struct{ Score, Age int }
		assertMismatch[int, user](t, data, "the definition of ember_test.user, the type of its values, has changed")
	}
}

func TestRestoreOfADamagedSnapshot(t *testing.T) {
	data, path := snapshotOf(t, openNumbers(t, 20_000)).Bytes(), filepath.Join(t.TempDir(), "snap")
	assert.ErrorIs(t, open[int, int](t).RestoreFile(path), fs.ErrNotExist)

	flipped := bytes.Clone(data)
	flipped[len(data)-100] ^= 1
	for want, damaged := range map[error][]byte{ember.ErrSnapshotTruncated: data[:len(data)-100], ember.ErrSnapshotCorrupt: flipped} {
		c := open[int, int](t)
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		assert.ErrorIs(t, c.RestoreFile(path), want)
		assert.ErrorContains(t, c.RestoreFile(path), path)
		assert.Zero(t, c.Len(), "a file is verified first")

		assert.ErrorIs(t, c.Restore(bytes.NewReader(damaged)), want)
		assert.NotZero(t, c.Len(), "a stream's intact blocks stay")
		for key, value := range c.All() {
			require.Equal(t, key, value)
		}
	}
	require.NoError(t, os.WriteFile(path, append(data, 0), 0o600))
	assert.ErrorContains(t, open[int, int](t).RestoreFile(path), "after its end mark")
}

func TestRestoreReportsAValueThatDoesNotDecode(t *testing.T) {
	cause := errors.New("unknown field")
	data := snapshotOf(t, openNumbers(t, 1, withCodecHook(func() error { return nil })))
	err := open[int, int](t, withCodecHook(func() error { return cause })).Restore(data)
	assert.ErrorIs(t, err, ember.ErrSnapshotCorrupt)
	assert.ErrorIs(t, err, cause)
}

// The file format1.snapshot holds goldenValues. Every later version must read it, so it is never
// written again, and these types never change.
type goldenValue struct {
	Name    string
	private int64
	Flags   [2]bool
	Ratio   float64
	Data    []byte
	Counts  map[string]uint32
	When    time.Time
	Addr    netip.Addr
	Big     *big.Int
	JSON    any
	Next    *goldenValue
}

const goldenPath = "testdata/format1.snapshot"

var (
	goldenTime   = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	goldenValues = map[string]goldenValue{
		"plain": {},
		"full": {
			"héllo", -1 << 40, [2]bool{true, false}, 0.1, []byte{}, map[string]uint32{"a": 1}, goldenTime,
			netip.MustParseAddr("2001:db8::1"), big.NewInt(-1 << 62), map[string]any{"a": []any{1.5, nil, "x"}}, &goldenValue{Name: "next"},
		},
		"session": {Name: "session"},
	}
)

func goldenOptions(now *time.Time) []ember.Option {
	return []ember.Option{
		ember.WithClock(func() time.Time { return *now }), ember.WithSchemaVersion(7), ember.WithSeed(1),
		ember.WithPolicy(ember.AllKeysLFU), ember.WithLFULogFactor(0), ember.WithRefreshAfter(30 * time.Minute),
	}
}

func TestFormat1StaysReadable(t *testing.T) {
	now := goldenTime.Add(2 * time.Minute)
	c := open[string, goldenValue](t, goldenOptions(&now)...)
	require.NoError(t, c.RestoreFile(goldenPath))
	assert.Equal(t, goldenValues, maps.Collect(c.All()), "a fourth entry had a TTL of one minute")

	plain, full := mustInspect(t, c, "plain"), mustInspect(t, c, "full")
	assert.Equal(t, []any{time.Duration(0), 5}, []any{plain.TTL, plain.Frequency})
	assert.Equal(t, []any{58 * time.Minute, 8, []string{"a", "b"}}, []any{full.TTL, full.Frequency, full.Tags})
	assert.InDelta(t, 100_000, full.Size, 1000)
	assert.Equal(t, 8*time.Minute, mustInspect(t, c, "session").TTL)
	now = goldenTime.Add(9 * time.Minute)
	c.Get("session")
	assert.Equal(t, 6*time.Minute, mustInspect(t, c, "session").TTL)
}

// FuzzRestore tries its input as a snapshot, and then as the fields of a record with valid checksums.
func FuzzRestore(f *testing.F) {
	golden, err := os.ReadFile(goldenPath)
	require.NoError(f, err)
	in, err := snapfile.NewReader(bytes.NewReader(golden))
	require.NoError(f, err)
	require.NoError(f, in.Each(func(r *snapfile.Record) error {
		f.Add(golden, bytes.Clone(r.Key), bytes.Clone(r.Value), int64(r.Deadline), int64(r.Idle), int64(r.Limit), r.Size, r.Uses, r.Age, uint8(r.Uses))
		return nil
	}))
	f.Fuzz(func(t *testing.T, raw, key, value []byte, deadline, idle, limit, size, uses int64, age uint64, policy uint8) {
		header := in.Header
		header.Entries, header.Bytes = age, uint64(uses)
		var sealed bytes.Buffer
		out, err := snapfile.NewWriter(&sealed, header)
		require.NoError(t, err)
		require.NoError(t, out.Add(&snapfile.Record{
			Key: key, Value: value, Deadline: time.Duration(deadline), Idle: time.Duration(idle), Limit: time.Duration(limit),
			RefreshAt: time.Duration(uses), Stated: size != 0, Size: size, Tags: []string{string(key)}, Uses: uses, Age: age,
		}))
		require.NoError(t, out.Finish())

		for _, data := range [][]byte{raw, sealed.Bytes()} {
			now := goldenTime
			c := open[string, goldenValue](t, append(goldenOptions(&now), ember.WithMaxMemory(1<<20), ember.WithPolicy(ember.Policy(policy)%(ember.NoEviction+1)))...)
			err := c.Restore(bytes.NewReader(data))
			require.True(t, err == nil || strings.HasPrefix(err.Error(), "ember: the snapshot") || errors.Is(err, ember.ErrOutOfMemory), err)
			require.LessOrEqual(t, c.Stats().UsedBytes, int64(1<<20))
			for key := range c.All() {
				c.Get(key)
			}
			require.NoError(t, open[string, goldenValue](t, goldenOptions(&now)...).Restore(snapshotOf(t, c)))
		}
	})
}

func TestRestoreQueuesAHeavyRejectedValueWithItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var snapshot bytes.Buffer
		saved := open[int, freeEffort](t)
		mustSet(t, saved, 0, heavyValue, ember.Size(1<<20))
		require.NoError(t, saved.Save(&snapshot))
		c, released := openSlowRelease[freeEffort](t, ember.WithMaxEntrySize(1000))
		require.NoError(t, c.Restore(&snapshot))
		require.Zero(t, released.Load())
		require.Greater(t, c.Stats().LazyFreePendingBytes, int64(1<<20))
		elapse(releaseTime)
	})
}

func TestRestoreFileReportsAnUnsaveableTypeBeforeAMissingFile(t *testing.T) {
	type handler struct{ F func() }
	for _, opts := range [][]ember.Option{nil, {ember.WithCodec(ember.JSONCodec[handler]())}} {
		require.ErrorIs(t, open[int, handler](t, opts...).RestoreFile(filepath.Join(t.TempDir(), "missing")), ember.ErrUnsupportedType)
	}
}
