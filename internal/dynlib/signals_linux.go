//go:build amd64 || arm64

package dynlib

import (
	"syscall"
	"unsafe"
)

// SaveSignals returns a function that restores Go's signal handlers. The MPI transports UCX and PSM install
// their own as they load. A memory fault that Go could have recovered from would then crash the program.
func SaveSignals() (restore func()) {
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
