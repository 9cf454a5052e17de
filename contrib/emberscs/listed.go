package emberscs

// With HashTokenInStore, scs 2.9.0 takes the hashed tokens that All returns for plain ones, and hashes
// them again when Iterate's function destroys or commits a session. Destroy would then miss the
// session, and Commit would store a second one. So All notes what each token hashes to.
//
// The store cannot see when Iterate ends, so the notes last until the next listing. That one has
// every session of the earlier listing that is still alive.

import (
	"crypto/sha256"
	"encoding/base64"
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// listedTokens holds the tokens of the latest listing. Its zero value is empty.
type listedTokens struct {
	listing sync.Mutex // held throughout a listing, so that an older one cannot replace a newer
	byHash  atomic.Pointer[map[fingerprint]string]
}

// record calls list, notes the tokens of its result, and returns that result.
func (l *listedTokens) record(list func() map[string][]byte) map[string][]byte {
	l.listing.Lock()
	defer l.listing.Unlock()
	sessions := list()
	byHash := make(map[fingerprint]string, len(sessions))
	for token := range sessions {
		byHash[fingerprintOf(hashToken(token))] = token
	}
	l.byHash.Store(&byHash)
	return sessions
}

// resolve returns the listed token whose hash is token, or else token itself.
func (l *listedTokens) resolve(token string) string {
	if byHash := l.byHash.Load(); byHash != nil {
		if listed, ok := (*byHash)[fingerprintOf(token)]; ok && hashToken(listed) == token {
			return listed
		}
	}
	return token
}

// hashToken returns what scs makes of a token under HashTokenInStore.
func hashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// A fingerprint stands for a string in eight bytes. The seed is secret, so nobody can choose a collision.
type fingerprint uint64

var seed = maphash.MakeSeed()

func fingerprintOf(text string) fingerprint { return fingerprint(maphash.String(seed, text)) }
