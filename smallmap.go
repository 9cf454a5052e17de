package ember

// smallMapLimit is the most that a Go map holds without growing.
const smallMapLimit = 8

// A smallMap is for keys that come and go. Go's maps never shrink, so one that has grown is dropped when it is empty.
type smallMap[K comparable, V any] struct {
	byKey map[K]V
	grown bool
}

func (m *smallMap[K, V]) put(key K, value V) {
	if m.byKey == nil {
		m.byKey = make(map[K]V)
	}
	m.byKey[key] = value
	if len(m.byKey) > smallMapLimit {
		m.grown = true
	}
}

// remove costs no call while the map is empty.
func (m *smallMap[K, V]) remove(key K) {
	if len(m.byKey) != 0 {
		if delete(m.byKey, key); m.grown && len(m.byKey) == 0 {
			*m = smallMap[K, V]{}
		}
	}
}
