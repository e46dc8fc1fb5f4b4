// Package standin gives tests a CUDA driver and a HIP runtime that run the kernels' source on the CPU.
//
// They are stricter than the real ones, so that a mistake which a GPU might forgive fails
// here: no work is done until it is waited for, new memory is full of 0xff and ends at a
// guard page, warps run as far apart as they may, and nothing in use can be given back.
// A kernel's fault is error 700 at the wait, after which the device takes no more work.
//
// Each is also an NCCL for its own devices, whose sends wait for their receives until they are aborted.
// A captured operation that meets an uncaptured one, or one from another capture, is a fault of both devices.
// It is compiled against the real nccl.h if EAGLET_TEST_NCCL_HEADERS lists the folders which that takes.
//
// They run neither the shipped binaries nor the vendors' preludes, and say nothing of speed.
// They need g++ on linux/amd64 with AVX2.
package standin

import (
	"fmt"
	"testing"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	controls "github.com/eaglet/eaglet/internal/testkit/standin"
)

type (
	// A Driver is a loaded stand-in.
	Driver = controls.Driver
	// A Card is what a driver finds.
	Card = controls.Card
)

// An Edit plants a fault in a file of the kernels' source, by replacing every Old, of which
// there must be one. Without Old, New is the whole file.
type Edit struct{ File, Old, New string }

// CUDA returns a driver with 32 lanes. It skips the test unless EAGLET_TEST_STANDIN is set.
func CUDA(t testing.TB, edits ...Edit) *Driver {
	t.Helper()
	return controls.Load(t, func() (controls.Libraries, error) { return Build("cuda", edits...) })
}

// HIP is like [CUDA], with 64 lanes.
func HIP(t testing.TB, edits ...Edit) *Driver {
	t.Helper()
	return controls.Load(t, func() (controls.Libraries, error) { return Build("hip", edits...) })
}

// Build compiles the stand-in for "cuda" or "hip", unless it is in the user's cache.
func Build(name string, edits ...Edit) (controls.Libraries, error) {
	v, known := map[string]vendor{"cuda": {name, 32, &driver.CUDA}, "hip": {name, 64, &driver.HIP}}[name]
	if !known {
		return controls.Libraries{}, fmt.Errorf("there is no stand-in for %q", name)
	}
	chipPath, err := v.buildChip(edits)
	if err != nil {
		return controls.Libraries{}, err
	}
	driverPath, err := v.buildDriver()
	return controls.Libraries{Driver: driverPath, Chip: chipPath, Symbols: exported(v.symbols)}, err
}
