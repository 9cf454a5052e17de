//go:build !linux && !darwin

package offheap

// Nothing is mapped here. Memory comes from the Go heap instead, in arrays that the collector does not
// scan. It goes back only as whole segments, so those are small.

const segmentPages = 8

func systemMap(size int) ([]byte, error) { return goMemory(size), nil }

func systemUnmap([]byte) {}

func systemRelease([]byte) {}

func systemKeepPagesSmall([]byte) {}
