//go:build !linux

package clock

// systemSleep returns 0, since only Linux reports sleep to plain Go.
func systemSleep() int64 { return 0 }
