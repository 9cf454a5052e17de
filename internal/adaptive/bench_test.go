package adaptive

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// BenchmarkMiss measures all that the policy does for one miss in a full cache.
func BenchmarkMiss(b *testing.B) {
	for _, entries := range []int{1_000, 100_000, 5_000_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			const now = 1000
			random := rand.New(rand.NewPCG(1, 2))
			var residents [1 << 12]uint32
			for i := range residents {
				residents[i] = pack(random.Uint32N(classes), now-random.Uint32N(2<<random.Uint32N(8)))
			}
			m, h := evicting(entries)
			for i := uint32(0); b.Loop(); i++ {
				for j := range uint32(5) {
					h.Sample(residents[(5*i+j)%uint32(len(residents)):][:1], make([]float32, 1), now)
				}
				for _, victim := range h.Newcomers() {
					h.Evicted(victim, Field(0, now), now, entries)
				}
				m.Missed(dice(i, 1), now)
				h.Admit(dice(i, 1), now, false)
			}
		})
	}
}

func BenchmarkRebuild(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	var seen epoch
	for cell := range seen.tallies {
		seen.tallies[cell] = tally{float32(random.IntN(10)), float32(100 + random.IntN(100))}
	}
	seen.evictions = settledEpoch
	m := New()
	l := m.startLearning()
	for b.Loop() {
		l.epoch = seen
		l.rebuild(m, 1000)
	}
}
