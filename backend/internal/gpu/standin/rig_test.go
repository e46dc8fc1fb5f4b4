package standin

import (
	_ "embed"
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/internal/dynlib"
)

//go:embed testdata/kernels.cuh
var tinyKernels string

const poison = ^uint32(0)

// A rig is a stand-in that has been opened on a locked thread.
type rig struct {
	*Driver
	t              testing.TB
	symbols        *driver.Symbols
	calls          *driver.Driver
	lanes          int
	stream, module uintptr
}

// newRig has the tiny kernels.
func newRig(t testing.TB, lanes int) *rig {
	return openRig(t, lanes, Edit{File: kernels.Main, New: tinyKernels})
}

func openRig(t testing.TB, lanes int, edits ...Edit) *rig {
	open, symbols := CUDA, &driver.CUDA
	if lanes == 64 {
		open, symbols = HIP, &driver.HIP
	}
	r := &rig{Driver: open(t, edits...), t: t, symbols: symbols, lanes: lanes}
	var err error
	r.calls, err = driver.Open(r.symbols, []string{r.Path})
	require.NoError(t, err)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	r.must(driver.Init, 0)
	r.use(0)
	r.stream = r.create(driver.NewStream, driver.StreamNonBlocking)
	image := map[int][]byte{32: elfHeader(cudaMachine, 7, 90), 64: elfHeader(amdMachine, 3, gfx942)}[r.lanes]
	r.module = r.create(driver.LoadModule, uintptr(unsafe.Pointer(&image[0])))
	return r
}

func onBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("cuda", func(t *testing.T) { test(t, newRig(t, 32)) })
	t.Run("hip", func(t *testing.T) { test(t, newRig(t, 64)) })
}

// code returns the result of a call.
//
//go:uintptrescapes
func (r *rig) code(f driver.Function, args ...uintptr) int {
	err := r.calls.Call(f, args...)
	if failure, ok := errors.AsType[*backend.DriverError](err); ok {
		return failure.Code
	}
	require.NoError(r.t, err)
	return 0
}

//go:uintptrescapes
func (r *rig) must(f driver.Function, args ...uintptr) {
	r.t.Helper()
	require.NoError(r.t, r.calls.Call(f, args...))
}

// create calls a function whose first parameter receives a handle.
//
//go:uintptrescapes
func (r *rig) create(f driver.Function, args ...uintptr) (handle uintptr) {
	r.t.Helper()
	var pinner runtime.Pinner
	pinner.Pin(&handle)
	defer pinner.Unpin()
	r.must(f, append([]uintptr{uintptr(unsafe.Pointer(&handle))}, args...)...)
	return handle
}

func (r *rig) use(device uintptr) {
	if r.calls.Has(driver.SetDevice) {
		r.must(driver.SetDevice, device)
	} else {
		r.must(driver.SetContext, r.create(driver.RetainContext, device))
	}
}

// pinned returns host memory that kernels can use, and its address.
func (r *rig) pinned(words int) ([]uint32, uintptr) {
	address := r.create(driver.AllocHost, uintptr(4*words), 0)
	return unsafe.Slice((*uint32)(unsafe.Pointer(&dynlib.Bytes(address, 1)[0])), words), address
}

func (r *rig) kernel(name string) uintptr {
	return r.create(driver.FindKernel, r.module, uintptr(unsafe.Pointer(&append([]byte(name), 0)[0])))
}

// A launch has by default one block of one warp.
type launch struct {
	kernel                  string
	grid                    [3]uintptr
	threads, shared, option int
	out, in                 uintptr
}

func (r *rig) launch(l launch) (code int) {
	if l.grid == [3]uintptr{} {
		l.grid = [3]uintptr{1, 1, 1}
	}
	if l.threads == 0 {
		l.threads = r.lanes
	}
	args := [3]uintptr{l.out, l.in, uintptr(l.option)}
	defer clear(args[:]) // The driver must have its own copy.
	parameters := [1]*[3]uintptr{&args}
	return r.code(driver.Launch, r.kernel(l.kernel), l.grid[0], l.grid[1], l.grid[2], uintptr(l.threads), 1, 1,
		uintptr(l.shared), r.stream, uintptr(unsafe.Pointer(&parameters)), 0)
}

// run returns the result of waiting for a launch.
func (r *rig) run(l launch) (code int) {
	r.t.Helper()
	require.Zero(r.t, r.launch(l))
	return r.code(driver.SyncStream, r.stream)
}

// elsewhere calls f on another thread than the rig's.
func elsewhere(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		f()
	}()
	<-done
}
