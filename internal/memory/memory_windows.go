package memory

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatus = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// A status is a MEMORYSTATUSEX. What can still be committed is within the limit of the process's job.
type status struct {
	length, _                                    uint32
	_, physical, _, committable, _, addresses, _ uint64
}

func available() (int64, bool) {
	s := status{length: uint32(unsafe.Sizeof(status{}))}
	succeeded, _, _ := globalMemoryStatus.Call(uintptr(unsafe.Pointer(&s)))
	return int64(min(s.physical, s.committable, s.addresses)), succeeded != 0
}
