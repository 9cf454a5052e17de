package emberscs

// scs commits a new session and a loaded one in the same way, so only a record of deletions can tell
// a login from a request that overlapped a logout. The record is kept outside the cache, where it
// takes no room from sessions and a flood of new ones cannot evict it.
//
// It has two generations. When the newer is full, the older is dropped, which bounds its memory.
// So that a flood of deletions cannot push out one that still matters, a request also pins the token
// that it loads until its context ends. A pinned token's deletion is not forgotten.

import (
	"context"
	"slices"
	"sync"
)

const (
	generationSize = 50_000
	// maxPins bounds the pins of a context that is not one request's, and may last as long as the process.
	maxPins = 8
)

// deletedTokens holds the tokens that were deleted most recently, and the pinned ones. Its zero value is empty.
type deletedTokens struct {
	mu           sync.RWMutex             // guards the rest
	newer, older map[fingerprint]struct{} // of each token's hash, as are all fingerprints here
	pins         map[fingerprint]pin
	requests     map[<-chan struct{}][]fingerprint // what each has pinned, by its context's Done channel
}

type pin struct {
	requests int
	deleted  bool
}

func (d *deletedTokens) add(token string) {
	hash := fingerprintOf(hashToken(token))
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addLocked(hash)
	if p, pinned := d.pins[hash]; pinned {
		p.deleted = true
		d.pins[hash] = p
	}
}

func (d *deletedTokens) addLocked(hash fingerprint) {
	if d.newer == nil || len(d.newer) == generationSize {
		d.older, d.newer = d.newer, make(map[fingerprint]struct{})
	}
	d.newer[hash] = struct{}{}
}

// contains reports whether token was deleted, or is the hash of one that was. Iterate can pass
// such a hash when a later listing no longer has the session.
func (d *deletedTokens) contains(token string) bool {
	candidates := [...]fingerprint{fingerprintOf(hashToken(token)), fingerprintOf(token)}
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, candidate := range candidates {
		_, inNewer := d.newer[candidate]
		_, inOlder := d.older[candidate]
		if inNewer || inOlder || d.pins[candidate].deleted {
			return true
		}
	}
	return false
}

// pin keeps any later deletion of token in the record until ctx ends.
func (d *deletedTokens) pin(ctx context.Context, token string) {
	done := ctx.Done()
	if done == nil {
		return
	}
	hash := fingerprintOf(hashToken(token))
	d.mu.Lock()
	defer d.mu.Unlock()
	pinned := d.requests[done]
	if len(pinned) == maxPins || slices.Contains(pinned, hash) {
		return
	}
	if d.requests == nil {
		d.requests, d.pins = make(map[<-chan struct{}][]fingerprint), make(map[fingerprint]pin)
	}
	d.requests[done] = append(pinned, hash)
	p := d.pins[hash]
	p.requests++
	d.pins[hash] = p
	if pinned == nil {
		context.AfterFunc(ctx, func() { d.unpin(done) })
	}
}

func (d *deletedTokens) unpin(done <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, hash := range d.requests[done] {
		p := d.pins[hash]
		if p.requests--; p.requests > 0 {
			d.pins[hash] = p
			continue
		}
		delete(d.pins, hash)
		if p.deleted {
			d.addLocked(hash) // the request may be in the middle of its commit
		}
	}
	delete(d.requests, done)
}
