package sizeof

// A pointer that leads out of the Go heap leads to a global, to C memory or to a mapped file. None
// of that is in the budget, and C memory may be freed or hold anything, so a walk never goes there.
//
// The runtime says whether an address is in its heap in one way only: a Pinner keeps a reference
// to such an address and ignores any other. That is slow, so the answer is remembered by chunk.
// The heap is reserved in whole chunks, and none is ever given up.

import (
	"reflect"
	"runtime"
	"sync/atomic"
)

const chunkShift = 22 // the runtime's arenas are aligned to at least 4 MiB

// heapChunks holds one more than the number of each chunk known to be in the heap, direct-mapped.
var heapChunks [4096]atomic.Uintptr

// onHeap reports whether a, which may be nil, is in the Go heap.
func (a address) onHeap() bool { return a.inKnownChunk() || a.onHeapSlow() }

// inKnownChunk is onHeap for the chunks that it has met before.
func (a address) inKnownChunk() bool {
	chunk := a.number() >> chunkShift
	return heapChunks[chunk%uintptr(len(heapChunks))].Load() == chunk+1
}

func (a address) onHeapSlow() bool {
	if a.isNil() || a.isConstant() || pinningTells && !a.canBePinned() {
		return false
	}
	chunk := a.number() >> chunkShift
	heapChunks[chunk%uintptr(len(heapChunks))].Store(chunk + 1)
	return true
}

// pinnedField is where a Pinner lists what it has pinned.
var pinnedField, _ = reflect.TypeFor[runtime.Pinner]().FieldByName("refs")

// pinningTells is whether canBePinned works in this runtime. If not, all but the image counts as heap.
var pinningTells = pinnedField.Type != nil && pinnedField.Type.Kind() == reflect.Slice &&
	addressOf(new([64]byte)).canBePinned() && !addressOf(&imageMarker).canBePinned()

func (a address) canBePinned() bool {
	var pinner runtime.Pinner
	pinner.Pin(a.p)
	defer pinner.Unpin()
	pinned, err := reflect.ValueOf(&pinner).Elem().FieldByIndexErr(pinnedField.Index)
	return err == nil && pinned.Len() > 0
}
