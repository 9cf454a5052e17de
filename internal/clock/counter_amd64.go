//go:build !purego

package clock

func counter() uint64

// counterWindow is half a millisecond at 525 MHz. The counter runs at the processor's nominal rate, which is higher.
func counterWindow() uint64 { return 1 << 18 }
