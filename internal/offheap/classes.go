package offheap

// A page is divided into chunks of one size class.

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	chunkStep = 16
	maxChunk  = (pageBytes - pageHeaderBytes) / 8 / chunkStep * chunkStep
)

// A chunk starts with its stamp, which names the published entry that it is a part of: the entry's
// hash above its serial number. The stamp is zero before that, and once the chunk is freed.
type chunk struct {
	stamp atomic.Uint64
	next  uint16 // while it is free: the offset of the next freed chunk in its page, or 0
}

const stampBytes = 8

func (c *chunk) bytes(size int) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(c)), size) }

// classSizes grow by a sixteenth at most, where the page allows, and each is the largest that fits its number into a page.
var classSizes = func() (sizes []int) {
	for size := 2 * chunkStep; size <= maxChunk; size = roundUp(size+max(size/32, 1), chunkStep) {
		size = (pageBytes - pageHeaderBytes) / chunksPerPage(size) / chunkStep * chunkStep
		sizes = append(sizes, size)
	}
	return sizes
}()

var classOfSteps = func() (classes [maxChunk/chunkStep + 1]uint8) {
	for steps := range classes {
		class, _ := slices.BinarySearch(classSizes, steps*chunkStep)
		classes[steps] = uint8(class)
	}
	return classes
}()

func chunksPerPage(size int) int { return (pageBytes - pageHeaderBytes) / size }

func classOf(size int) int { return int(classOfSteps[(size+chunkStep-1)/chunkStep]) }

// chunkCost returns a chunk's share of its page.
func chunkCost(size int) int { return int(classCosts[classOf(size)]) }

var classCosts = func() (costs []uint16) {
	for _, size := range classSizes {
		costs = append(costs, uint16((pageBytes+chunksPerPage(size)-1)/chunksPerPage(size)))
	}
	return costs
}()

// A class is the pages of one chunk size. It fills a cache line on 64-bit platforms.
type class struct {
	mu       sync.Mutex // guards the rest, and the headers of its pages
	withRoom []*page    // those that have a free chunk and are not being drained
	pages    atomic.Int64
	live     atomic.Int64 // chunks in use; Slack reads these two without the lock
	size     int
	capacity int // chunks in a page
}

// slack returns how many pages compaction could free.
func (c *class) slack() int {
	return int(c.pages.Load()) - (int(c.live.Load())+c.capacity-1)/c.capacity
}

func (c *class) list(p *page) {
	p.position = int32(len(c.withRoom))
	c.withRoom = append(c.withRoom, p)
}

func (c *class) unlist(p *page) {
	if last := pop(&c.withRoom); last != p {
		c.withRoom[p.position], last.position = last, p.position
	}
	p.position = notListed
}

// take returns a chunk from the pages that c has, or nil.
func (c *class) take() *chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.withRoom) == 0 {
		return nil
	}
	return c.takeFrom(c.withRoom[len(c.withRoom)-1])
}

// takeFrom returns a chunk of a listed page. The lock is held.
func (c *class) takeFrom(p *page) (taken *chunk) {
	if p.freed != 0 {
		taken = p.chunkAt(int(p.freed))
		p.freed = taken.next
	} else {
		taken = p.chunkAt(pageHeaderBytes + int(p.carved)*c.size)
		taken.stamp.Store(0) // the page may have served another class
		p.carved++
	}
	p.live++
	c.live.Add(1)
	if int(p.live) == c.capacity {
		c.unlist(p)
	}
	return taken
}

// addPage returns the first chunk of the new page. It takes that at once, since only freeing a chunk gives a page back.
func (c *class) addPage(p *page, index int) *chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	*p = page{class: uint16(index)}
	c.list(p)
	c.pages.Add(1)
	return c.takeFrom(p)
}

// free returns the chunk's page if that is now empty, and no longer c's.
func (c *class) free(freed *chunk) (empty *page) {
	freed.poison(c.size)
	p := pageOf(freed)
	c.mu.Lock()
	defer c.mu.Unlock()
	freed.stamp.Store(0)
	freed.next, p.freed = p.freed, uint16(uintptr(unsafe.Pointer(freed))-p.address())
	p.live--
	c.live.Add(-1)
	return c.settle(p)
}

// settle lists p if it has room, or returns it if it is empty. The lock is held.
func (c *class) settle(p *page) (empty *page) {
	switch {
	case p.draining:
	case p.live == 0:
		if p.position != notListed {
			c.unlist(p)
		}
		c.pages.Add(-1)
		return p
	case p.position == notListed:
		c.list(p)
	}
	return nil
}

// Poison makes freed chunks be overwritten, so that tests notice one that is still read. The race detector does not see mapped memory.
var Poison atomic.Bool

func (c *chunk) poison(size int) {
	if Poison.Load() {
		rest := c.bytes(size)[stampBytes:]
		for i := range rest {
			rest[i] = 0xdd
		}
	}
}
