//go:build !linux || !(amd64 || arm64)

package mpi

import (
	"errors"
	"fmt"
	"time"
)

var errPlatform = fmt.Errorf("%w: MPI needs Linux on amd64 or arm64", errors.ErrUnsupported)

func sleepBriefly(d time.Duration) { time.Sleep(d) }
