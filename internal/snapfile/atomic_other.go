//go:build !unix || aix || solaris

package snapfile

// tryLock locks nothing. Windows does not remove a file that is being written; elsewhere the
// earlier of two overlapping writers fails, and the later one's file is whole.
func tryLock(string) (unlock func(), ok bool) { return func() {}, true }

func syncDir(string) error { return nil }
