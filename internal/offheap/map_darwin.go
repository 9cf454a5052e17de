package offheap

import (
	"syscall"
	"unsafe"
)

// systemRelease gives memory back to the system, and keeps its addresses. Package syscall has no
// madvise here, so it maps fresh pages over the old. If that fails, the old ones stay.
func systemRelease(memory []byte) {
	_, _, _ = syscall.Syscall6(syscall.SYS_MMAP, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)),
		syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_FIXED, ^uintptr(0), 0)
}

func systemKeepPagesSmall([]byte) {}
