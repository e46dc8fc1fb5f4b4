// Package mpi is a [parallel.Collective] between processes that mpiexec or srun has started.
// It needs no cgo: it binds an MPI library at run time, on Linux. The library may have MPICH's
// ABI, Open MPI's, or the standard one of MPI 5.
//
// srun needs --mpi=pmix or --mpi=pmi2. It has not been run; the launchers of MPICH and Open MPI have.
//
// A process that has called Abort, or whose Join or Close has failed, should end with [Exit].
//
// Importing the package makes a program dynamically linked.
package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/eaglet/eaglet/internal/dynlib"
)

// Options configures [Join]. The zero value suits a program that mpiexec has started.
type Options struct {
	// Library is the path of the MPI library. By default it is sought where the launcher is
	// installed, then beside any mpiexec on the PATH, then by the system's loader.
	Library string
	// JoinTimeout is how long Join waits for the other ranks to join. The default is 2 minutes.
	JoinTimeout time.Duration
	// CloseTimeout is how long Close waits for the other ranks to close. The default is 15 seconds.
	CloseTimeout time.Duration

	_ [0]func() // no ==, so that fields of any type can be added
}

// Join starts MPI, and waits until every rank has done so. A process can join only once. Without
// a launcher, it is rank 0 of 1. If no library loads, the error wraps [backend.ErrNoLibrary].
// A library that does not belong to the launcher is refused.
func Join(opts Options) (*World, error) {
	if opts.JoinTimeout < 0 || opts.CloseTimeout < 0 {
		return nil, errors.New("an MPI timeout is negative")
	}
	// Loading the library again would keep [library.finish] from unloading it.
	joining.Lock()
	defer joining.Unlock()
	if started.Load() {
		return nil, errors.New("this process has joined before, and MPI starts only once")
	}
	launch, restoreSignals := findLaunch(os.Getenv), dynlib.SaveSignals()
	defer restoreSignals()
	lib, err := launch.load(opts.Library)
	if err != nil {
		return nil, err
	}
	restoreSignals()
	if err := launch.checkLibrary(lib); err != nil {
		return nil, err
	}
	started.Store(true)

	timeout := cmp.Or(opts.JoinTimeout, 2*time.Minute)
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("not every MPI rank has joined after %v", timeout))
	defer cancel()
	main := newMainThread()
	if err := main.run(ctx, lib.start); err != nil {
		return nil, err
	}
	if err := launch.checkWorld(lib); err != nil {
		return nil, errors.Join(err, main.run(ctx, lib.finish))
	}
	w := newWorld(lib, main, cmp.Or(opts.CloseTimeout, 15*time.Second))
	callable.Store(w)
	if err := w.meetNeighbours(ctx); err != nil {
		w.Abort()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return w, nil
}

// meetNeighbours finds the ranks on this host. It also makes the connections that MPI would put off until the first pass.
func (w *World) meetNeighbours(ctx context.Context) error {
	// Either may be missing. The boot id tells apart hosts that nobody has named.
	name, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	host := name + string(boot)
	for peer := range w.Size() {
		if peer != w.Rank() {
			if err := w.Send(peer, []byte(host)); err != nil {
				return err
			}
		}
	}
	for peer := range w.Size() {
		if peer == w.Rank() {
			w.localRank = w.localSize
			w.localSize++
			continue
		}
		other, err := w.Receive(ctx, peer)
		if err != nil {
			return err
		}
		if string(other) == host {
			w.localSize++
		}
	}
	return nil
}

// A mainThread runs MPI_Init_thread and MPI_Finalize, which must share a thread.
// They are the only calls that wait for other ranks, and nothing interrupts them.
type mainThread chan func()

func newMainThread() mainThread {
	main := make(mainThread)
	go func() {
		runtime.LockOSThread()
		for work := range main {
			work()
		}
	}()
	return main
}

// run leaves the work behind if ctx ends, after which the thread is of no more use.
func (main mainThread) run(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	main <- func() { result <- work() }
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
