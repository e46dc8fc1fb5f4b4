//go:build amd64 || arm64

package mpi

import (
	"syscall"
	"time"
)

var errPlatform error

// sleepBriefly is for less than a millisecond, to which Go's timers round up. A signal may cut it short.
func sleepBriefly(d time.Duration) {
	length := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&length, nil)
}
