package adaptive

import "sync/atomic"

type history struct{ bytes atomic.Int64 }

// Resize brings one piece of the history toward its size for that many entries.
func (m *Model) Resize(_ int, _ func(bytes int64) bool) (freed int64) { return 0 }

// DropHistory forgets all evicted keys.
func (m *Model) DropHistory() (freed int64) { return m.history.bytes.Swap(0) }

// HistoryBytes returns the bytes that the history holds.
func (m *Model) HistoryBytes() int64 { return m.history.bytes.Load() }
