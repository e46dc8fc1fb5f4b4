//go:build amd64 || arm64

package mpi

import (
	"syscall"
	"time"
	"unsafe"
)

var errPlatform error

// sleepBriefly is for less than a millisecond, to which Go's timers round up. A signal may cut it short.
func sleepBriefly(d time.Duration) {
	length := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&length, nil)
}

// saveSignals returns a function that puts Go's handlers back. UCX and PSM install their own
// as they load, which makes a crash of every fault that Go would have recovered from.
func saveSignals() (restore func()) {
	type action [4]uint64 // the kernel's struct sigaction
	sigaction := func(signal syscall.Signal, set, get *action) {
		const maskBytes = 8
		// It fails only for a bad signal or address.
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), maskBytes, 0, 0)
	}
	signals := []syscall.Signal{syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGABRT, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM}
	saved := make([]action, len(signals))
	for i, signal := range signals {
		sigaction(signal, nil, &saved[i])
	}
	return func() {
		for i, signal := range signals {
			sigaction(signal, &saved[i], nil)
		}
	}
}
