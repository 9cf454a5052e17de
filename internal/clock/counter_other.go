//go:build purego || !(amd64 || (arm64 && (linux || darwin)))

package clock

// There is no counter here, so Bound always reads the clock.

func counter() uint64 { return 0 }

func counterWindow() uint64 { return 0 }
