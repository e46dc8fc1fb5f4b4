package measure

import (
	"time"

	"golang.org/x/sys/windows"
)

// CPUTime returns what the process has used so far, in all threads and in the kernel.
func CPUTime() (time.Duration, error) {
	var created, exited, kernel, user windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user)
	span := func(t windows.Filetime) time.Duration {
		return 100 * (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime))
	}
	return span(kernel) + span(user), err
}
