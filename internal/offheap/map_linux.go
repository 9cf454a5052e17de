package offheap

import "syscall"

// The advice here is only advice, so its errors are ignored.

// systemRelease gives memory back to the system, and keeps its addresses.
func systemRelease(memory []byte) { _ = syscall.Madvise(memory, syscall.MADV_DONTNEED) }

// systemKeepPagesSmall keeps the kernel from filling in the released parts of memory to make huge pages.
func systemKeepPagesSmall(memory []byte) { _ = syscall.Madvise(memory, syscall.MADV_NOHUGEPAGE) }
