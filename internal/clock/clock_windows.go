package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32  = windows.NewLazySystemDLL("kernel32.dll")
	counter   = kernel32.NewProc("QueryPerformanceCounter")
	frequency = query(kernel32.NewProc("QueryPerformanceFrequency"))
)

// Now reads the performance counter.
func Now() Instant {
	// Whole seconds are taken apart, or the product would overflow after 15 minutes.
	ticks := query(counter)
	return Instant(ticks/frequency*int64(time.Second) + ticks%frequency*int64(time.Second)/frequency)
}

func query(proc *windows.LazyProc) (value int64) {
	_, _, _ = proc.Call(uintptr(unsafe.Pointer(&value))) // neither can fail since Windows XP
	return value
}
