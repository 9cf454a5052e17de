//go:build linux || darwin

package offheap

import "syscall"

// segmentPages make 8 MiB. Pages that were never touched take no memory.
const segmentPages = 256

func systemMap(size int) ([]byte, error) {
	return syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
}

// systemUnmap ignores a failure, which leaves the memory mapped and harms nothing else.
func systemUnmap(memory []byte) { _ = syscall.Munmap(memory) }
