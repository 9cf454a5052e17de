package clock

import (
	"syscall"
	"unsafe"
)

// The clocks of clock_gettime(2). They differ by the time that the machine has been suspended.
const (
	clockMonotonic = 1
	clockBoottime  = 7
)

// systemSleep returns how long the machine has slept since it started, or 0 if the system does not say.
func systemSleep() int64 {
	var boot, monotonic syscall.Timespec
	_, _, bootErr := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockBoottime, uintptr(unsafe.Pointer(&boot)), 0)
	_, _, monotonicErr := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&monotonic)), 0)
	if bootErr != 0 || monotonicErr != 0 {
		return 0
	}
	return max(boot.Nano()-monotonic.Nano(), 0)
}
