//go:build unix

package sizeof

import (
	"log/slog"
	"math"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// unreadable returns a page outside the Go heap that faults on any access, as freed C memory may.
func unreadable(t *testing.T) []byte {
	page, err := syscall.Mmap(-1, 0, 4096, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Munmap(page)) })
	return page
}

func TestForeignMemoryIsNotRead(t *testing.T) {
	type value struct {
		Node  *node
		Nodes []*node
		Any   any
		Bytes []byte
	}
	page := unreadable(t)
	foreign := (*node)(unsafe.Pointer(&page[0]))
	assert.Zero(t, heapOf(t, foreign))
	m := meterOf[value]()
	for i := range 3 { // the sample must leave the page alone too
		v := value{foreign, unsafe.Slice((**node)(unsafe.Pointer(foreign)), 8), foreign, page}
		assert.EqualValues(t, len(page), measure(t, m, i, v).Bytes)
	}
}

func TestAFaultIsAnErrorAndReleasesLocks(t *testing.T) {
	page := unreadable(t)
	v := new(guardedBy[sync.Mutex])
	*(*unsafe.Pointer)(unsafe.Pointer(&v.items)) = unsafe.Pointer(&page[0])
	err := errorOf(v)
	assert.ErrorIs(t, err, ErrUnmeasurable)
	assert.ErrorContains(t, err, "guardedBy")
	assert.True(t, v.lock.TryLock())
}

func TestAPointerToAHugeArrayIsOnlyAView(t *testing.T) {
	type mapped struct {
		data *[max(math.MaxInt>>16, maxObjectSize)]byte
	}
	var v mapped
	*(*unsafe.Pointer)(unsafe.Pointer(&v)) = unsafe.Pointer(new([64]byte))
	assert.Zero(t, heapOf(t, v))
}

func TestLogValuesAreReadByTheirAccessors(t *testing.T) {
	assert.Less(t, heapOf(t, slog.Group("request", slog.Group("headers"))), int64(100))
	assert.EqualValues(t, 1024, heapOf(t, slog.StringValue(text(1000))))
}
