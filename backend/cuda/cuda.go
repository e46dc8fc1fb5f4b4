// Package cuda is a [backend.Backend] on an NVIDIA card. It needs no cgo and no toolkit: its
// kernels are embedded, and it binds the driver's library at run time, on Linux.
//
// It takes chips from sm_80 (Ampere) on. Importing it makes a program dynamically linked.
// If the driver refuses the machine code for a chip, it is given PTX to compile, which needs CUDA 12.9.
//
// [New] and [Devices] set NCCL_GRAPH_REGISTER=0, unless the environment has it. Otherwise, capturing a
// graph would make NCCL register all the claimed memory with the other cards.
package cuda

import (
	"embed"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

//go:generate go run ../internal/gpu/kernels/compile -vendor cuda -out images

//go:embed images/*.gz
var images embed.FS

var vendor = gpu.Vendor{
	Name: "cuda", Symbols: &driver.CUDA, Libraries: []string{"libcuda.so.1"}, Lanes: 32, Multiprocessors: driver.MultiprocessorsInCUDA,
	LinkLibraries: []string{"libnccl.so.2"}, Images: images, Fit: fit, Fallback: fallback, Version: spell,
}

// New starts a backend, which is also a [backend.Picker] and a [backend.Recurrent], and runs the operations of package op.
// If it cannot, the error is a [backend.MemoryError], a [backend.DriverError], or one of those beside [backend.ErrNoLibrary].
func New(opts backend.GPUOptions) (backend.Backend, error) { return vendor.Open(opts) }

// Devices lists the cards, of which there is at least one. library is as in [backend.GPUOptions].
func Devices(library string) ([]backend.GPU, error) { return vendor.Devices(library) }

// Machine code from CUDA 12.9 loads on any driver of that major version or later, but its PTX needs 12.9 itself.
const leastDriver, leastDriverForPTX = 12000, 12090

const ptx = "compute_80.ptx"

// cubins are listed newest first. Each also runs on later chips of its major version.
var cubins = []int{120, 100, 90, 89, 86, 80}

func fit(major, minor, version int) (chip, image string, unusable error) {
	own := 10*major + minor
	chip, image = fmt.Sprint("sm_", own), ptx
	least := leastDriverForPTX
	for _, built := range cubins {
		if built/10 == major && built <= own {
			image, least = fmt.Sprintf("sm_%d.cubin", built), leastDriver
			break
		}
	}
	if major < 8 {
		unusable = fmt.Errorf("%w %s; sm_80 or later is needed", backend.ErrUnsupportedChip, chip)
	} else if version < least {
		unusable = fmt.Errorf("%w, since it is for CUDA %s, and %s needs %s", backend.ErrOldDriver, spell(version), chip, spell(least))
	}
	return chip, image, unusable
}

func fallback(version int) string {
	if version < leastDriverForPTX {
		return ""
	}
	return ptx
}

func spell(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }
