package standin

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

func TestWorkWaitsForASync(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		source, host := r.pinned(1)
		first, firstOut := r.pinned(64)
		second, secondOut := r.pinned(64)
		device, event := r.create(driver.Alloc, 256), r.create(driver.NewEvent, driver.EventWithoutTiming)
		source[0] = 1
		r.must(driver.Upload, device, host, 4, r.stream)
		require.Zero(t, r.launch(launch{kernel: "increment", out: firstOut, in: device}))
		r.must(driver.RecordEvent, event, r.stream)
		require.Zero(t, r.launch(launch{kernel: "increment", out: secondOut, in: firstOut}))
		r.must(driver.SyncStream, r.create(driver.NewStream, 0))
		assert.Equal(t, poison, first[0])

		source[0] = 10
		r.must(driver.SyncEvent, event)
		assert.Equal(t, []uint32{11, 0}, first[:2], "the upload reads late, and the rest of the memory is all ones")
		assert.Equal(t, poison, second[0])
		r.must(driver.SyncStream, r.stream)
		assert.EqualValues(t, 12, second[0])
		assert.Equal(t, 2, r.KernelsRun())
	})
}

func TestUploadsGoFromPinnedToDeviceMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		_, host := r.pinned(4)
		device := r.create(driver.Alloc, 16)
		var unpinned [16]byte
		assert.Equal(t, 1, r.code(driver.Upload, device, uintptr(unsafe.Pointer(&unpinned)), 16, r.stream))
		assert.Equal(t, 1, r.code(driver.Upload, host, host, 16, r.stream))
		assert.Equal(t, 1, r.code(driver.Upload, device+1, host, 16, r.stream))
		assert.Equal(t, 1, r.code(driver.Upload, device, host+1, 16, r.stream))
		assert.Zero(t, r.code(driver.Upload, device+1, host+1, 15, r.stream))
	})
}

func (r *rig) capture(l launch) (graph uintptr) {
	r.must(driver.BeginCapture, r.stream, driver.CaptureThisThread)
	require.Zero(r.t, r.launch(l))
	r.must(driver.EndCapture, r.stream, uintptr(unsafe.Pointer(&graph)))
	return graph
}

func TestGraphsReplayWhatWasCaptured(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		counts, address := r.pinned(64)
		clear(counts)
		graph := r.capture(launch{kernel: "increment", out: address, in: address})
		instance := r.create(driver.Instantiate, graph, 0)
		r.must(driver.DestroyGraph, graph)
		r.must(driver.LaunchGraph, instance, r.stream)
		r.must(driver.LaunchGraph, instance, r.stream)
		assert.Zero(t, counts[0])
		r.must(driver.SyncStream, r.stream)
		assert.EqualValues(t, 2, counts[0])
		assert.Equal(t, 2, r.KernelsRun())

		r.must(driver.FreeHost, address)
		assert.Equal(t, 1, r.code(driver.LaunchGraph, instance, r.stream))
	})
}

func TestCaptureAllowsNoWaitAndNoOtherThread(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		event := r.create(driver.NewEvent, 0)
		var handle uintptr
		end := func() int { return r.code(driver.EndCapture, r.stream, uintptr(unsafe.Pointer(&handle))) }
		for _, forbidden := range []func() int{
			func() int { return r.code(driver.SyncStream, r.stream) },
			func() int { return r.code(driver.SyncEvent, event) },
			func() int { return r.code(driver.Alloc, uintptr(unsafe.Pointer(&handle)), 16) },
		} {
			r.must(driver.BeginCapture, r.stream, driver.CaptureThisThread)
			assert.Equal(t, 900, forbidden())
			assert.Equal(t, 901, end())
		}
		r.must(driver.BeginCapture, r.stream, driver.CaptureThisThread)
		elsewhere(func() {
			r.use(0)
			assert.Equal(t, 908, end())
		})
		r.FailNext(r.symbols[driver.EndCapture], 2)
		assert.Equal(t, 2, end())
		assert.Zero(t, r.code(driver.SyncStream, r.stream), "the capture is over")
	})
}

func TestThingsAreGivenBackOnceAndOnlyWhenIdle(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		_, host := r.pinned(64)
		device, event := r.create(driver.Alloc, 256), r.create(driver.NewEvent, 0)
		graph := r.capture(launch{kernel: "increment", out: host, in: device})
		instance := r.create(driver.Instantiate, graph, 0)
		r.must(driver.LaunchGraph, instance, r.stream)
		r.must(driver.RecordEvent, event, r.stream)
		used := map[driver.Function]uintptr{
			driver.Free: device, driver.FreeHost: host, driver.DestroyEvent: event,
			driver.DestroyInstance: instance, driver.UnloadModule: r.module, driver.DestroyStream: r.stream,
		}
		for f, handle := range used {
			assert.Equal(t, 401, r.code(f, handle), r.symbols[f])
		}
		r.must(driver.SyncStream, r.stream)
		used[driver.DestroyGraph] = graph
		for f, handle := range used {
			live := r.Live()
			assert.Zero(t, r.code(f, handle), r.symbols[f])
			assert.Equal(t, 400, r.code(f, handle), r.symbols[f])
			assert.Equal(t, live-1, r.Live())
		}
		if r.calls.Has(driver.ReleaseContext) {
			assert.Equal(t, 1, r.Live())
			r.must(driver.ReleaseContext, 0)
		}
		assert.Zero(t, r.Live())
	})
}

func TestFreedMemoryFaults(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		freed := r.create(driver.Alloc, 256)
		r.must(driver.Free, freed)
		assert.Equal(t, 700, r.run(launch{kernel: "increment", out: r.create(driver.Alloc, 256), in: freed}))
	})
}
