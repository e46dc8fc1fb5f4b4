// Package hip is a [backend.Backend] on an AMD Instinct card. It needs no cgo and no compiler:
// its kernels are embedded, and it binds the HIP runtime at run time, on Linux.
//
// It takes gfx942 (MI300) and gfx950 (MI350). Importing it makes a program dynamically linked.
//
// [New] and [Devices] set two variables for RCCL, unless the environment has them. Without
// HSA_NO_SCRATCH_RECLAIM=1, it may refuse to start. Without NCCL_GRAPH_REGISTER=0, capturing a graph
// would register all the claimed memory with the other cards.
package hip

import (
	"embed"
	"fmt"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

//go:generate go run ../internal/gpu/kernels/compile -vendor hip -out images

//go:embed images/*.gz
var images embed.FS

var vendor = gpu.Vendor{
	Name: "hip", Symbols: &driver.HIP, Libraries: []string{"libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"}, Lanes: 64,
	Multiprocessors: driver.MultiprocessorsInHIP,
	LinkLibraries:   []string{"librccl.so.1", "/opt/rocm/lib/librccl.so.1"}, Images: images, Fit: fit, Version: spell,
	// With older runtimes or firmware, RCCL refuses to start unless HIP has started with this.
	Environment: map[string]string{"HSA_NO_SCRATCH_RECLAIM": "1"},
}

// New starts a backend, which is also a [backend.Picker] and a [backend.Recurrent], and runs the operations of package op.
// If it cannot, the error is a [backend.MemoryError], a [backend.DriverError], or one of those beside [backend.ErrNoLibrary].
func New(opts backend.GPUOptions) (backend.Backend, error) { return vendor.Open(opts) }

// Devices lists the cards, of which there is at least one. library is as in [backend.GPUOptions].
func Devices(library string) ([]backend.GPU, error) { return vendor.Devices(library) }

// Earlier runtimes lack hidden_dynamic_lds_size, an argument that the compiler adds to kernels.
const leastRuntime = 60100000

// chips is keyed by a name's first digits, which are all that HIP tells without its struct of properties.
var chips = map[[2]int]string{{9, 4}: "gfx942", {9, 5}: "gfx950"}

func fit(major, minor, version int) (chip, image string, unusable error) {
	chip, known := chips[[2]int{major, minor}]
	if !known {
		chip = fmt.Sprintf("gfx%d%dx", major, minor)
		unusable = fmt.Errorf("%w %s; gfx942 or gfx950 is needed", backend.ErrUnsupportedChip, chip)
	} else if version < leastRuntime {
		unusable = fmt.Errorf("%w, since HIP is %s, and %s is needed", backend.ErrOldDriver, spell(version), spell(leastRuntime))
	}
	return chip, chip + ".hsaco", unusable
}

func spell(version int) string { return fmt.Sprintf("%d.%d", version/10000000, version/100000%100) }
