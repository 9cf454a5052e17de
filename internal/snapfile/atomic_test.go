package snapfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writing(text string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}

// contents returns the text of every file in dir, by name.
func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestReplaceFileIsPrivate(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("snap", []byte("old"), 0o644))
	require.NoError(t, ReplaceFile("snap", writing("new")))
	assert.Equal(t, map[string]string{"snap": "new"}, contents(t, "."))
	if runtime.GOOS != "windows" {
		info, err := os.Stat("snap")
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode())
	}
}

func TestReplaceFileKeepsTheOldFileOnFailure(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, ReplaceFile("snap", writing("old")))
	full := errors.New("disk full")
	require.ErrorIs(t, ReplaceFile("snap", func(w io.Writer) error { return errors.Join(writing("half")(w), full) }), full)
	require.Panics(t, func() { _ = ReplaceFile("snap", func(io.Writer) error { panic("codec") }) })
	assert.Equal(t, map[string]string{"snap": "old"}, contents(t, "."))
}

func TestReplaceFileRefusesBadPaths(t *testing.T) {
	dir := t.TempDir()
	assert.ErrorContains(t, ReplaceFile(dir, writing("x")), "not a regular file")
	assert.ErrorIs(t, ReplaceFile(filepath.Join(dir, "missing", "snap"), writing("x")), fs.ErrNotExist)
}

func TestReplaceFileRemovesOnlyItsOwnLitter(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{".snap.ember-tmp-1", ".other.ember-tmp-1", "snap.tmp"} {
		require.NoError(t, os.WriteFile(name, nil, 0o600))
	}
	require.NoError(t, ReplaceFile("snap", writing("new")))
	assert.Equal(t, map[string]string{"snap": "new", ".other.ember-tmp-1": "", "snap.tmp": ""}, contents(t, "."))
}

// Writers in different processes do not take turns.
func TestOverlappingWritersBothSucceed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows may refuse one of two simultaneous renames")
	}
	t.Chdir(t.TempDir())
	require.NoError(t, ReplaceFile("snap", func(w io.Writer) error {
		return errors.Join(replace("snap", writing("inner")), writing("outer")(w))
	}))
	assert.Equal(t, map[string]string{"snap": "outer"}, contents(t, "."))

	var writers sync.WaitGroup
	for _, letter := range []string{"a", "b", "c"} {
		writers.Go(func() {
			for range 10 {
				assert.NoError(t, replace("snap", writing(strings.Repeat(letter, 3))))
			}
		})
	}
	writers.Wait()
	assert.Contains(t, []map[string]string{{"snap": "aaa"}, {"snap": "bbb"}, {"snap": "ccc"}}, contents(t, "."))
}

func TestTheLaterCallWins(t *testing.T) {
	t.Chdir(t.TempDir())
	var later sync.WaitGroup
	require.NoError(t, ReplaceFile("snap", func(w io.Writer) error {
		later.Go(func() { assert.NoError(t, ReplaceFile("./snap", writing("later"))) })
		time.Sleep(50 * time.Millisecond) // its chance to overtake; synctest cannot wait for a mutex
		return writing("earlier")(w)
	}))
	later.Wait()
	assert.Equal(t, map[string]string{"snap": "later"}, contents(t, "."))
}
