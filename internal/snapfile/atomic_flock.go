//go:build unix && !aix && !solaris

package snapfile

import (
	"errors"
	"os"
	"syscall"
)

// tryLock locks f until it is closed, as far as its file system can. It reports false only if another holds the lock.
func tryLock(f *os.File) bool {
	return !errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

func removeUnlessLocked(name string) {
	if f, err := os.OpenFile(name, os.O_RDWR, 0); err == nil {
		defer f.Close()
		if !tryLock(f) {
			return
		}
	}
	os.Remove(name)
}

// renameAndClose renames first: closing unlocks f, and another writer could then remove it.
func renameAndClose(f *os.File, path string) error {
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return f.Close()
}

// syncDir makes a rename in dir durable, where its file system can.
func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
