//go:build !linux || !(amd64 || arm64)

package mpi

import (
	"errors"
	"time"

	"github.com/eaglet/eaglet/internal/fault"
)

var errPlatform = fault.Errorf(errors.ErrUnsupported, "MPI needs Linux on amd64 or arm64")

func sleepBriefly(d time.Duration) { time.Sleep(d) }
