// Package guard keeps a fault in a backend's work from ending the program around it.
package guard

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// ErrFault marks memory that could not be read.
var ErrFault = errors.New("memory fault")

// Run returns a panic in work as an error, and a read of a mapped file that was cut short as [ErrFault].
func Run(work func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { err = ErrorOf(recover()) }()
	work()
	return nil
}

// ErrorOf turns the result of recover into the error that [Run] would return. It is for work so short that Run
// would slow it.
func ErrorOf(cause any) error {
	switch cause.(type) {
	case nil:
		return nil
	case interface{ Addr() uintptr }:
		return fmt.Errorf("%w while reading weights", ErrFault)
	}
	return fmt.Errorf("panic (%v)", cause)
}

// Each calls [Run] for each part of the work, on all cores.
func Each(parts int, work func(part int)) error {
	if parts == 1 {
		return Run(func() { work(0) })
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for part := range parts {
		group.Go(func() error { return Run(func() { work(part) }) })
	}
	return group.Wait()
}
