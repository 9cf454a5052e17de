package ember

import "sync"

// briefSpins take about as long as a few writes.
const briefSpins = 200

// A briefMutex is mostly held for tens of nanoseconds. sync.Mutex looks again only after a pause
// many times as long, which costs two writers of a small cache a tenth of their throughput.
type briefMutex struct{ sync.Mutex }

func (m *briefMutex) Lock() {
	for range briefSpins {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
