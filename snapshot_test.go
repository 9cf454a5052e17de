package ember_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ember/ember"
)

// openNumbers returns a cache in which each key below n maps to itself.
func openNumbers(t testing.TB, n int, opts ...ember.Option) *ember.Cache[int, int] {
	c := open[int, int](t, opts...)
	for i := range n {
		require.NoError(t, c.Set(i, i))
	}
	return c
}

func snapshotOf[K comparable, V any](t testing.TB, c *ember.Cache[K, V]) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	require.NoError(t, c.Save(&buf))
	return &buf
}

// hookedCodec is a codec of ints that calls a function for each value.
type hookedCodec func() error

func (h hookedCodec) Append(dst []byte, v int) ([]byte, error) {
	return strconv.AppendInt(dst, int64(v), 10), h()
}

func (h hookedCodec) Decode(data []byte) (int, error) {
	v, err := strconv.Atoi(string(data))
	return v, errors.Join(err, h())
}

func withCodecHook(h hookedCodec) ember.Option { return ember.WithCodec[int](h) }

func TestSnapshotRoundTripUnderEveryPolicy(t *testing.T) {
	for from := ember.Adaptive; from <= ember.AdaptiveCost; from++ {
		source := openNumbers(t, 300, ember.WithPolicy(from))
		data := snapshotOf(t, source).Bytes()
		for _, to := range []ember.Policy{from, ember.Adaptive, ember.AllKeysLRU, ember.AllKeysLFU} {
			c := open[int, int](t, ember.WithPolicy(to), ember.WithMaxEntries(300))
			require.NoError(t, c.Restore(bytes.NewReader(data)))
			assert.Equal(t, maps.Collect(source.All()), maps.Collect(c.All()), "%v to %v", from, to)
		}
	}
}

func TestSnapshotKeepsLifetimesTagsAndSizes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := open[string, string](t, ember.WithMaxMemory(1<<20))
		for key, opts := range map[string][]ember.SetOption{
			"forever": nil,
			"short":   {ember.TTL(time.Minute)},
			"long":    {ember.TTL(time.Hour), ember.Tags("b", "a"), ember.Size(5000)},
			"idle":    {ember.IdleTimeout(10 * time.Minute)},
			"capped":  {ember.IdleTimeout(10 * time.Minute), ember.TTL(15 * time.Minute)},
			"distant": {ember.TTL(1<<63 - 1)},
		} {
			require.NoError(t, source.Set(strings.Clone(key), strings.Clone(key), opts...)) // literals take no heap
		}
		data := snapshotOf(t, source)
		time.Sleep(time.Minute)

		c := open[string, string](t, ember.WithMaxMemory(1<<20), ember.WithTTL(time.Second), ember.WithPassiveExpiry(true))
		require.NoError(t, c.Restore(data))
		assert.Equal(t, 5, c.Len(), "the expired entry is not even stored")
		for _, key := range []string{"forever", "long", "idle", "capped", "distant"} {
			want, got := mustInspect(t, source, key), mustInspect(t, c, key)
			assert.Equal(t, []any{want.TTL, want.Size, want.Tags}, []any{got.TTL, got.Size, got.Tags}, key)
		}

		time.Sleep(8 * time.Minute)
		c.Get("idle")
		c.Get("capped")
		assert.Equal(t, 10*time.Minute, mustInspect(t, c, "idle").TTL)
		assert.Equal(t, 6*time.Minute, mustInspect(t, c, "capped").TTL)
		assert.Equal(t, 1, c.DeleteTag("a"))
	})
}

func TestSnapshotFromTheFutureDoesNotLengthenLives(t *testing.T) {
	at := func(year int) ember.Option {
		return ember.WithClock(func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) })
	}
	c := open[int, int](t, at(2000))
	require.NoError(t, c.Restore(snapshotOf(t, openNumbers(t, 1, at(2001), ember.WithTTL(time.Minute)))))
	assert.Equal(t, time.Minute, mustInspect(t, c, 0).TTL)
}

func TestSnapshotKeepsRefreshTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timed, untimed := snapshotOf(t, openNumbers(t, 1, ember.WithRefreshAfter(time.Minute))), snapshotOf(t, openNumbers(t, 2))
		c := open[int, int](t, ember.WithRefreshAfter(time.Hour))
		require.NoError(t, errors.Join(c.Restore(timed), c.Restore(untimed)))
		refreshed := func(key int) bool {
			_, err := c.GetOrLoad(t.Context(), key, func(context.Context, int) (int, error) { return -1, nil })
			require.NoError(t, err)
			synctest.Wait()
			v, _ := c.Peek(key)
			return v == -1
		}
		assert.False(t, refreshed(0))
		assert.True(t, refreshed(1), "a value of unknown age is stale")
		time.Sleep(time.Minute)
		assert.True(t, refreshed(0))
	})
}

func TestSnapshotKeepsFrequency(t *testing.T) {
	for _, policy := range []ember.Policy{ember.Adaptive, ember.AllKeysLFU} {
		synctest.Test(t, func(t *testing.T) {
			opts := []ember.Option{ember.WithPolicy(policy), ember.WithSeed(1), ember.WithClock(time.Now)}
			source, c := openNumbers(t, 2, opts...), open[int, int](t, opts...)
			for range 20 {
				time.Sleep(time.Second)
				source.Get(1)
			}
			require.NoError(t, c.Restore(snapshotOf(t, source)))
			assert.Greater(t, mustInspect(t, c, 1).Frequency, mustInspect(t, c, 0).Frequency)
			for key := range 2 {
				assert.Equal(t, mustInspect(t, source, key).Frequency, mustInspect(t, c, key).Frequency, policy)
			}
		})
	}
}

func TestSaveWhileServing(t *testing.T) {
	const steady = 5000
	source := openNumbers(t, steady)
	var done atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !done.Load(); i++ {
			assert.NoError(t, source.Set(steady+i, steady+i, ember.Tags("churn")))
			assert.NoError(t, source.Set(i%steady, i%steady))
			if i%20_000 == 19_999 {
				source.DeleteTag("churn")
			}
		}
	})
	defer writer.Wait()
	defer done.Store(true)
	for range 3 {
		c := open[int, int](t)
		require.NoError(t, c.Restore(snapshotOf(t, source)))
		c.DeleteTag("churn")
		assert.Equal(t, maps.Collect(openNumbers(t, steady).All()), maps.Collect(c.All()))
	}
}

func TestSaveHoldsALeaseWhileItEncodes(t *testing.T) {
	var c *ember.Cache[int, int]
	var events []string
	c = openNumbers(t, 1, ember.WithOnRemove(func(int, int, ember.Cause) { events = append(events, "released") }),
		withCodecHook(func() error {
			c.Delete(0)
			events = append(events, "encoded")
			return nil
		}))
	require.NoError(t, c.Save(io.Discard))
	assert.Equal(t, []string{"encoded", "released"}, events)
}

func TestSaveFailsIfTheCacheClosesMeanwhile(t *testing.T) {
	var c *ember.Cache[int, int]
	c = openNumbers(t, 100, withCodecHook(func() error { return c.Close() }))
	path := filepath.Join(t.TempDir(), "snap")
	assert.ErrorIs(t, c.SaveFile(path), ember.ErrClosed)
	assert.NoFileExists(t, path)
	assert.ErrorIs(t, c.Save(io.Discard), ember.ErrClosed)
	assert.ErrorIs(t, c.Restore(new(bytes.Buffer)), ember.ErrClosed)
}

// fullDisk accepts that many bytes.
type fullDisk int

func (d *fullDisk) Write(p []byte) (int, error) {
	if *d -= fullDisk(len(p)); *d < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestSaveReportsErrors(t *testing.T) {
	c := openNumbers(t, 10_000, ember.WithClock(func() time.Time { return time.Unix(0, 0) }))
	for _, room := range []int{0, 30, 1000, snapshotOf(t, c).Len() - 1} {
		disk := fullDisk(room)
		assert.ErrorIs(t, c.Save(&disk), io.ErrShortWrite, room)
	}

	var buf bytes.Buffer
	err := open[string, struct{ Done chan int }](t).Save(&buf)
	assert.ErrorIs(t, err, ember.ErrUnsupportedType)
	assert.ErrorContains(t, err, ".Done")
	assert.ErrorContains(t, open[*int, int](t).Save(&buf), "a pointer in a key")
	assert.Zero(t, buf.Len())

	mixed := open[int, any](t)
	require.NoError(t, mixed.Set(1, io.EOF))
	assert.ErrorIs(t, mixed.Save(&buf), ember.ErrUnsupportedType)
	assert.ErrorIs(t, mixed.Restore(&buf), ember.ErrSnapshotTruncated)
}

// carelessCodec breaks both of Codec's rules about buffers.
type carelessCodec struct{}

func (carelessCodec) Append(_, v []byte) ([]byte, error) { return v, nil }
func (carelessCodec) Decode(data []byte) ([]byte, error) { return data, nil }

type pointerKeyCodec struct{}

func (pointerKeyCodec) Append(dst []byte, k *int) ([]byte, error) { return append(dst, byte(*k)), nil }
func (pointerKeyCodec) Decode(data []byte) (*int, error) {
	k := int(data[0])
	return &k, nil
}

func TestSnapshotWithCustomCodecs(t *testing.T) {
	opts := []ember.Option{ember.WithCodec[[]byte](carelessCodec{}), ember.WithKeyCodec[*int](pointerKeyCodec{})}
	source, c := open[*int, []byte](t, opts...), open[*int, []byte](t, opts...)
	for i := range 200 {
		require.NoError(t, source.Set(&i, bytes.Repeat([]byte{byte(i)}, 1000)))
	}
	require.NoError(t, c.Restore(snapshotOf(t, source)))
	require.Equal(t, 200, c.Len())
	for key, value := range c.All() {
		require.Equal(t, bytes.Repeat([]byte{byte(*key)}, 1000), value)
	}
}

func TestSnapshotMemoryDoesNotGrowWithTheCache(t *testing.T) {
	const entries, allowed = 200_000, 1 << 20 // the file is over twice that
	var calls, peak int64
	hook := withCodecHook(func() error {
		if calls++; calls%(entries/4) == 0 {
			peak = max(peak, heapInUse())
		}
		return nil
	})
	source, path := openNumbers(t, entries, hook), filepath.Join(t.TempDir(), "snap")
	before := heapInUse()
	require.NoError(t, source.SaveFile(path))
	require.NotZero(t, peak)
	assert.Less(t, peak-before, int64(allowed))
	t.Logf("saving: %d bytes", peak-before)

	c := open[int, int](t, hook, ember.WithMaxEntries(entries/2))
	before, peak = heapInUse(), 0
	require.NoError(t, c.RestoreFile(path))
	require.NotZero(t, peak)
	assert.Less(t, peak-before-c.Stats().UsedBytes, int64(allowed))
	t.Logf("restoring: %d bytes", peak-before-c.Stats().UsedBytes)
}

func TestKillDuringSaveFile(t *testing.T) {
	const entries, variable = 20_000, "EMBER_TEST_SAVE_TO"
	if path := os.Getenv(variable); path != "" {
		saved := 0
		c := openNumbers(t, entries, withCodecHook(func() error {
			if saved++; saved == entries {
				fmt.Println("saving")
				_, _ = io.Copy(io.Discard, os.Stdin) // until the kill
			}
			return nil
		}))
		require.NoError(t, c.SaveFile(path))
		return
	}

	dir := t.TempDir()
	path, hook := filepath.Join(dir, "snap"), withCodecHook(func() error { return nil })
	previous := openNumbers(t, 10, hook)
	require.NoError(t, previous.SaveFile(path))
	files := func() []fs.DirEntry {
		list, err := os.ReadDir(dir)
		require.NoError(t, err)
		return list
	}
	for range 3 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillDuringSaveFile$")
		child.Env = append(os.Environ(), variable+"="+path)
		_, inErr := child.StdinPipe()
		out, outErr := child.StdoutPipe()
		require.NoError(t, errors.Join(inErr, outErr, child.Start()))
		line, err := bufio.NewReader(out).ReadString('\n')
		require.NoError(t, errors.Join(err, child.Process.Kill()))
		require.Error(t, child.Wait())
		require.Equal(t, "saving\n", line)

		require.Len(t, files(), 2, "the snapshot, and only the last child's temporary file")
		partial, err := files()[0].Info()
		require.NoError(t, err)
		assert.Greater(t, partial.Size(), int64(entries))
		c := open[int, int](t, hook)
		require.NoError(t, c.RestoreFile(path))
		assert.Equal(t, maps.Collect(previous.All()), maps.Collect(c.All()))
	}
	require.NoError(t, previous.SaveFile(path))
	assert.Len(t, files(), 1)
}

func BenchmarkSnapshot(b *testing.B) {
	const entries = 1_000_000
	source := open[string, int](b, ember.WithMaxEntries(entries))
	for i := range entries {
		require.NoError(b, source.Set("key:"+strconv.Itoa(i), i, ember.TTL(time.Hour)))
	}
	data := snapshotOf(b, source).Bytes()
	b.Run("Save", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, source.Save(io.Discard))
		}
	})
	b.Run("Restore", func(b *testing.B) {
		for b.Loop() {
			c, err := ember.New[string, int](ember.WithMaxEntries(entries))
			require.NoError(b, errors.Join(err, c.Restore(bytes.NewReader(data))))
			b.StopTimer()
			c.Close()
			b.StartTimer()
		}
	})
}
