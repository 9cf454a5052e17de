package adaptive

// Sampling finds a worthless key a fifth of a turnover after its insertion, on average. To find it sooner, each new key
// that was asked for waits in a queue for 1/200 of a turnover and is then offered to the evictor.
//
// A hand queues up to one block of hashes by itself. In a larger cache it trades each full block for the oldest one in a
// ring that all hands share, so the queue's memory does not grow with the number of hands.

import "sync"

// NewcomerBatch is the most keys that Hand.Newcomers returns at a time.
const NewcomerBatch = 8

const (
	newcomerShare = 200 // the delay is entries/newcomerShare inserts
	blockLength   = 64
	blockBytes    = 4 * blockLength
)

// A block holds hashes. Zero marks an empty place, so the rare key with that hash is left to sampling.
type block [blockLength]uint32

type newcomers struct {
	waiting     block
	next, delay int
	due         [NewcomerBatch]uint32
	dueCount    int
	heldBack    int // the most keys that may be due and not ready
}

// setDelay sets the length of the queue. A long one holds keys back until there is a batch: by then they have
// left the processor's caches, and are fetched much faster together.
func (n *newcomers) setDelay(inserts int) {
	n.delay, n.heldBack = min(max(inserts, 1), blockLength), 0
	if n.delay >= blockLength/2 {
		n.heldBack = NewcomerBatch - 1
	}
}

func (n *newcomers) push(hash uint32, past *history) {
	if oldest := n.waiting[n.next]; oldest != 0 && n.dueCount < NewcomerBatch {
		n.due[n.dueCount] = oldest
		n.dueCount++
	}
	n.waiting[n.next] = hash
	if n.next++; n.next < n.delay {
		return
	}
	if n.next == blockLength && past != nil {
		past.ring.trade(&n.waiting)
	}
	n.next = 0
}

// ready reports whether there are keys to take.
func (n *newcomers) ready() bool { return n.dueCount > n.heldBack }

// take returns the keys that are due.
func (n *newcomers) take() []uint32 {
	due := n.due[:n.dueCount]
	n.dueCount = 0
	return due
}

type ring struct {
	mu     sync.Mutex // guards oldest and the contents of blocks
	oldest int
	blocks []block
}

// ringBlocks returns the length of the ring for a cache of that many entries.
func ringBlocks(entries int) int {
	return min(max(entries/newcomerShare/blockLength-1, 0), pieceBytes/blockBytes)
}

func (r *ring) trade(b *block) {
	if len(r.blocks) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	*b, r.blocks[r.oldest] = r.blocks[r.oldest], *b
	r.oldest = (r.oldest + 1) % len(r.blocks)
}
