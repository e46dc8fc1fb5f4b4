//go:build !linux || !(amd64 || arm64)

package mpi

import (
	"errors"
	"fmt"
	"time"
)

var errPlatform = fmt.Errorf("%w: MPI needs Linux on amd64 or arm64", errors.ErrUnsupported)

func saveSignals() (restore func()) { return func() {} }

// The rest is never reached, since no library is opened.

func openModule(string) (uintptr, error) { return 0, errPlatform }

func closeModule(uintptr) error { return errPlatform }

func findSymbol(uintptr, string) uintptr { return 0 }

func findGlobal(string) uintptr { return 0 }

func call(uintptr, ...uintptr) uintptr { return 1 }

func sleepBriefly(d time.Duration) { time.Sleep(d) }
