// Package standin loads and controls a stand-in GPU driver, which backend/internal/gpu/standin builds and describes.
package standin

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/eaglet/eaglet/internal/dynlib"
	"github.com/stretchr/testify/require"
)

// A Driver is a library with a state of its own, which lasts until the end of its test.
type Driver struct {
	// Path is the library's file.
	Path string

	t       testing.TB
	symbols []string

	configure         func(devices, major, minor, driverVersion int32, memory int64, initCode int32, wrongMatrixLayout bool, ncclVersion int32, blockingInit, wary, takesSignals bool)
	failNext          func(symbol string, code int32)
	calls             func(symbol string) int32
	kernelsRun, live  func() int32
	image, complaints func(buffer []byte, size int32) int32
}

// Libraries are the files of a stand-in.
type Libraries struct {
	// Driver has the vendor's symbols, and Chip runs the kernels.
	Driver, Chip string
	// Symbols are those of the vendor that Driver exports.
	Symbols []string
}

// Open loads the stand-in for "cuda" or "hip", for a test that cannot import backend/internal.
func Open(t testing.TB, vendor string) *Driver {
	t.Helper()
	return Load(t, builder(t, vendor))
}

func builder(t testing.TB, name string) func() (Libraries, error) {
	return func() (built Libraries, err error) {
		command := exec.CommandContext(t.Context(), "go", "run", "github.com/eaglet/eaglet/backend/internal/gpu/standin/build", name)
		command.Stderr = t.Output()
		output, err := command.Output()
		if err != nil {
			return built, err
		}
		err = json.Unmarshal(output, &built)
		return built, err
	}
}

// copyOf gives the test a driver's file of its own, and so a state of its own. It skips the test unless EAGLET_TEST_STANDIN is set.
func copyOf(t testing.TB, build func() (Libraries, error)) Libraries {
	t.Helper()
	if os.Getenv("EAGLET_TEST_STANDIN") == "" {
		t.Skip("set EAGLET_TEST_STANDIN=1 to run the kernels on the CPU, which takes g++")
	}
	built, err := build()
	require.NoError(t, err)
	library, err := os.ReadFile(built.Driver)
	require.NoError(t, err)
	built.Driver = filepath.Join(t.TempDir(), filepath.Base(built.Driver))
	require.NoError(t, os.WriteFile(built.Driver, library, 0o700))
	return built
}

// Load loads a copy of what build returns. It skips the test unless EAGLET_TEST_STANDIN is set.
func Load(t testing.TB, build func() (Libraries, error)) *Driver {
	t.Helper()
	built := copyOf(t, build)
	var chip func() uintptr
	require.NoError(t, dynlib.Bind(built.Chip, map[string]any{"standinChip": &chip}))

	d := &Driver{Path: built.Driver, t: t, symbols: built.Symbols}
	var attach func(chip uintptr)
	var discard func()
	require.NoError(t, dynlib.Bind(d.Path, map[string]any{
		"standinAttach": &attach, "standinDiscard": &discard, "standinConfigure": &d.configure, "standinFailNext": &d.failNext,
		"standinCalls": &d.calls, "standinKernelsRun": &d.kernelsRun, "standinLive": &d.live,
		"standinImage": &d.image, "standinComplaints": &d.complaints,
	}))
	attach(chip())
	t.Cleanup(func() {
		if complaints := d.Complaints(); t.Failed() && complaints != "" {
			t.Logf("the stand-in refused:\n%s", complaints)
		}
		discard()
	})
	return d
}

// A Card is what a driver finds. A zero field has its default.
type Card struct {
	// Devices is 1 by default, and -1 for none.
	Devices int
	// The chip is 9.0 for CUDA and 9.4 for HIP. With Major set, Minor has no default.
	Major, Minor int
	// DriverVersion is 12090 for CUDA and 60342134 for HIP.
	DriverVersion int
	// NCCLVersion is 22703.
	NCCLVersion int
	// Memory is 256 MiB on each device.
	Memory int64
	// InitCode is what initialization returns.
	InitCode int
	// WrongMatrixLayout has the matrix units take their operands from other lanes than the vendor says.
	WrongMatrixLayout bool
	// BlockingInit has NCCL's init wait for all ranks, as some builds of RCCL do, until another card is configured.
	BlockingInit bool
	// Wary refuses to allocate or to instantiate while any device has an exchange under way, which can deadlock a real driver.
	Wary bool
	// TakesSignals has NCCL's init install a handler that makes a crash of SIGSEGV, as UCX does.
	TakesSignals bool
}

// Configure replaces the card.
func (d *Driver) Configure(c Card) {
	d.configure(int32(c.Devices), int32(c.Major), int32(c.Minor), int32(c.DriverVersion), c.Memory, int32(c.InitCode), c.WrongMatrixLayout, int32(c.NCCLVersion),
		c.BlockingInit, c.Wary, c.TakesSignals)
}

// FailNext has the next call of a symbol return the code and do nothing, except that a capture or a group still ends.
func (d *Driver) FailNext(symbol string, code int) { d.failNext(d.known(symbol), int32(code)) }

// Calls counts the calls of a symbol, failed ones included.
func (d *Driver) Calls(symbol string) int { return int(d.calls(d.known(symbol))) }

func (d *Driver) known(symbol string) string {
	if symbol == "" || !slices.Contains(d.symbols, symbol) {
		d.t.Errorf("the driver has no symbol %q", symbol)
	}
	return symbol
}

// KernelsRun counts the kernels that have run, whether launched by themselves or in graphs.
func (d *Driver) KernelsRun() int { return int(d.kernelsRun()) }

// Live counts the allocations, streams, events, modules, graphs, instances, communicators and retained contexts not yet given back.
func (d *Driver) Live() int { return int(d.live()) }

// Image returns the first 64 bytes of the last image given to the module loader.
func (d *Driver) Image() []byte { return read(d.image) }

// Complaints has a line for each of the first calls that were refused, which says why.
// For a fault it names the kernel, block and thread. A test that fails logs it.
func (d *Driver) Complaints() string { return string(read(d.complaints)) }

func read(fill func([]byte, int32) int32) []byte {
	buffer := make([]byte, 8<<10)
	return buffer[:fill(buffer, int32(len(buffer)))]
}
