package snapfile

// A file is replaced by writing a temporary file beside it, syncing that and renaming it, so that a
// crash leaves the old file or the new. A killed writer leaves its temporary file, which the next
// writer of the same path removes. A living writer's is told apart by its lock, which dies with it.
// The lock is on the descriptor that writes, since an SMB mount refuses writes through any other.

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// ReplaceFile replaces the file at path, all at once and durably, with what write writes.
// The new file has mode 0600. If write fails or panics, the old file stays.
// Calls for one path take turns, so that a slow one cannot put older data over a later one's.
func ReplaceFile(path string, write func(io.Writer) error) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	defer takeTurn(absolute)()
	return replace(path, write)
}

var turns sync.Map // the absolute path of a file being replaced, to a *sync.Mutex that its writer holds

func takeTurn(path string) (end func()) {
	mine := new(sync.Mutex)
	mine.Lock()
	for {
		current, taken := turns.LoadOrStore(path, mine)
		if !taken {
			return func() {
				turns.Delete(path)
				mine.Unlock()
			}
		}
		theirs := current.(*sync.Mutex)
		theirs.Lock()
		theirs.Unlock() //nolint:staticcheck // only waiting
	}
}

func replace(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	dir, base := filepath.Split(path)
	if dir == "" {
		dir = "."
	}
	prefix := "." + base + ".ember-tmp-"
	removeAbandoned(dir, prefix)
	f, err := createLocked(dir, prefix)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name()) // finds nothing after the rename
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := renameAndClose(f, path); err != nil {
		return err
	}
	return syncDir(dir)
}

func createLocked(dir, prefix string) (*os.File, error) {
	for {
		f, err := os.CreateTemp(dir, prefix+"*")
		if err != nil {
			return nil, err
		}
		// Until it is locked, another writer may take the file for abandoned and remove it.
		if tryLock(f) {
			if _, err := os.Lstat(f.Name()); !errors.Is(err, fs.ErrNotExist) {
				return f, nil
			}
		}
		f.Close()
	}
}

// removeAbandoned ignores errors: litter is no reason to fail a save.
func removeAbandoned(dir, prefix string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.Type().IsRegular() {
			continue
		}
		removeUnlessLocked(dir + string(filepath.Separator) + entry.Name()) // Join would misread ".." after a link
	}
}
