//go:build unix

package measure

import (
	"syscall"
	"time"
)

// CPUTime returns what the process has used so far, in all threads and in the kernel.
func CPUTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
