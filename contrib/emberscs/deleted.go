package emberscs

// scs commits a new session and a loaded one in the same way, so only a record of deletions can tell
// a login from a request that overlapped a logout. The record is kept outside the cache, where it
// takes no room from sessions and a flood of new ones cannot evict it.
//
// It has two generations. When the newer is full, the older is dropped, which bounds its memory.

import "sync"

const generationSize = 50_000

// deletedTokens holds the tokens that were deleted most recently. Its zero value is empty.
type deletedTokens struct {
	mu           sync.RWMutex
	newer, older map[fingerprint]struct{} // of each token's hash
}

func (d *deletedTokens) add(token string) {
	hash := fingerprintOf(hashToken(token))
	d.mu.Lock()
	defer d.mu.Unlock()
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
		if inNewer || inOlder {
			return true
		}
	}
	return false
}
