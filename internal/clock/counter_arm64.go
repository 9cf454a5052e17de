//go:build !purego && (linux || darwin)

package clock

func counter() uint64

// counterFrequency returns the ticks in a second.
func counterFrequency() uint64

// counterWindow is a tenth of a millisecond, which leaves room for firmware that states a wrong frequency.
func counterWindow() uint64 { return counterFrequency() / 10_000 }
