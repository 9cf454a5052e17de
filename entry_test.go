package ember

import (
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func TestBucketAndShardEachFillACacheLine(t *testing.T) {
	if wordBytes != 8 {
		t.Skip("they are laid out for 64-bit platforms")
	}
	line := unsafe.Sizeof(cacheLinePad{})
	assert.Equal(t, line, unsafe.Sizeof(bucket{}))
	assert.Equal(t, line, unsafe.Sizeof(shard{}))
}

// checkShapes fills each part of each shape through the header, and reads them all back after a collection.
func checkShapes[K comparable, V any](t *testing.T, key K, value V) {
	t.Helper()
	for _, flags := range []uint32{0, flagDeadline, flagSize, flagDeadline | flagSize, shapeMask} {
		e := &newItem(flags, 7, key, value).entry
		if flags&flagDeadline != 0 {
			*e.deadlineWord() = -1
		}
		if flags&flagExtras != 0 {
			*e.extras() = extras{refreshAt: -2, idle: -3, limit: -4, tags: []tagLink{{hash: 5}}}
		}
		if flags&flagSize != 0 {
			e.setSize(-6)
		}
		runtime.GC()

		assert.Equal(t, item[K, V]{entry{flags, 7}, value, key}, *(*item[K, V])(unsafe.Pointer(e)))
		assert.Equal(t, flags&flagDeadline != 0, e.deadline() == -1)
		if flags&flagSize != 0 {
			assert.Equal(t, int64(-6), *e.sizeWord(flags))
		}
		if flags&flagExtras != 0 {
			assert.Equal(t, extras{refreshAt: -2, idle: -3, limit: -4, tags: []tagLink{{hash: 5}}, measured: true}, *e.extras())
		}
	}
}

func TestPartsOfAnEntryDoNotOverlap(t *testing.T) {
	checkShapes(t, struct{}{}, struct{}{})
	checkShapes(t, int8(1), [3]byte{2, 3, 4})
	checkShapes(t, "key", time.Unix(1, 2))
	checkShapes(t, 1.5, [200]string{199: "last"})
}
