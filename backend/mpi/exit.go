package mpi

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// MPI starts only once in a process, so its state is the process's.
var (
	joining           sync.Mutex
	started, finished atomic.Bool
	// callable is set from the end of MPI_Init_thread to the start of MPI_Finalize.
	callable atomic.Pointer[World]
)

const (
	// outputPause lets the launcher pass on what has been written, which it may drop at MPI_Abort.
	outputPause = 200 * time.Millisecond
	// exitLimit is how long MPI_Abort may take.
	exitLimit = 3 * time.Second
)

// Exit is [os.Exit], except that a process which has started MPI and not finished it ends every other
// rank too, and fails. After a plain exit, MPICH's launcher waits for ever for a stalled rank on another host.
func Exit(status int) {
	if !started.Load() || finished.Load() {
		os.Exit(status)
	}
	if status == 0 {
		status = 1
	}
	time.Sleep(outputPause)
	if w := callable.Load(); w != nil {
		go func() {
			w.mutex.Lock()
			_ = w.lib.call(w.lib.abort, w.lib.world.value, uintptr(status)) // it returns only if it fails
		}()
		time.Sleep(exitLimit)
	}
	// MPI is stuck, but launchers also end a job when a signal ends one of its ranks.
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Kill() // the exit below remains
	}
	os.Exit(status)
}
