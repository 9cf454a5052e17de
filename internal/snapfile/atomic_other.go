//go:build !unix || aix || solaris

package snapfile

import "os"

// tryLock locks nothing. Windows does not remove a file that is being written; elsewhere the
// earlier of two overlapping writers fails, and the later one's file is whole.
func tryLock(*os.File) bool { return true }

func removeUnlessLocked(name string) { os.Remove(name) }

// renameAndClose closes first, since Windows does not rename an open file.
func renameAndClose(f *os.File, path string) error {
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func syncDir(string) error { return nil }
