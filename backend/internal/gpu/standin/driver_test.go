package standin

import (
	"encoding/binary"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
)

const cudaMachine, amdMachine, gfx942, gfx950 = 190, 224, 0x4c, 0x4f

func elfHeader(machine uint16, abi byte, flags uint32) []byte {
	header := append([]byte("\x7fELF"), make([]byte, 60)...)
	header[8] = abi
	binary.LittleEndian.PutUint16(header[18:], machine)
	binary.LittleEndian.PutUint32(header[48:], flags)
	return header
}

func TestImagesMustSuitTheCard(t *testing.T) {
	ptx := []byte(".version 8.8\n.target sm_80\n\x00")
	for _, c := range []struct {
		lanes, major, minor int
		image               []byte
		code                int
	}{
		{32, 8, 6, elfHeader(cudaMachine, 7, 80), 0},
		{32, 8, 6, elfHeader(cudaMachine, 7, 89), 209},
		{32, 9, 0, elfHeader(cudaMachine, 7, 80), 209},
		{32, 10, 3, elfHeader(cudaMachine, 8, 100<<8), 0},
		{32, 12, 0, elfHeader(cudaMachine, 8, 100<<8), 209},
		{32, 13, 0, ptx, 0},
		{32, 7, 5, ptx, 209},
		{64, 9, 5, elfHeader(amdMachine, 3, gfx950), 0},
		{64, 9, 5, elfHeader(amdMachine, 3, gfx942), 209},
		{64, 9, 4, ptx, 200},
	} {
		r := newRig(t, c.lanes)
		r.Configure(Card{Major: c.major, Minor: c.minor})
		var module uintptr
		assert.Equal(t, c.code, r.code(driver.LoadModule, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&c.image[0]))), "%+v", c)
		assert.Equal(t, c.image[:20], r.Image()[:20])
	}
}

func TestCardIsConfigured(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.Configure(Card{Devices: 3, DriverVersion: 11080, Memory: 1000})
		assert.EqualValues(t, 3, r.create(driver.DeviceCount))
		assert.EqualValues(t, 11080, r.create(driver.Version))
		memory := r.create(driver.Alloc, 600)
		var free, total, more uintptr
		r.must(driver.MemoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
		assert.Equal(t, []uintptr{400, 1000}, []uintptr{free, total})
		assert.Equal(t, driver.CodeOutOfMemory, r.code(driver.Alloc, uintptr(unsafe.Pointer(&more)), 600))
		r.must(driver.Free, memory)
		r.create(driver.Alloc, 600)

		r.Configure(Card{Devices: -1})
		assert.Equal(t, driver.CodeNoDevice, r.code(driver.Init, 0))
		r.Configure(Card{InitCode: driver.CodeOldDriver})
		assert.Equal(t, driver.CodeOldDriver, r.code(driver.Init, 0))
	})
}

func TestFailNextFailsOnceInOneDriver(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		symbol := r.symbols[driver.SyncStream]
		r.FailNext(symbol, 719)
		other := newRig(t, r.lanes)
		assert.Zero(t, other.code(driver.SyncStream, other.stream))
		assert.Regexp(t, `LAUNCH_FAILED|LaunchFailure`, r.calls.Call(driver.SyncStream, r.stream))
		assert.Zero(t, r.code(driver.SyncStream, r.stream))
		assert.Equal(t, 2, r.Calls(symbol))
	})
}

func TestContextBelongsToItsThread(t *testing.T) {
	r := newRig(t, 32)
	elsewhere(func() { assert.Equal(t, 201, r.code(driver.SyncStream, r.stream)) })
	assert.Zero(t, r.code(driver.SyncStream, r.stream))
	r.must(driver.ReleaseContext, 0)
	assert.Equal(t, 201, r.code(driver.SyncStream, r.stream))
	assert.Equal(t, 201, r.code(driver.ReleaseContext, 0))
}

func TestStreamBelongsToItsDevice(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.Configure(Card{Devices: 2})
		r.use(1)
		second := r.create(driver.NewStream, 0)
		assert.NotZero(t, r.code(driver.SyncStream, r.stream))
		assert.Zero(t, r.code(driver.SyncStream, second))
		elsewhere(func() { assert.NotZero(t, r.code(driver.SyncStream, second)) })
	})
}

func TestBadLaunchesAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		most := map[int]int{32: 48 << 10, 64: 64 << 10}[r.lanes]
		for _, l := range []launch{
			{grid: [3]uintptr{1, 0, 1}}, {grid: [3]uintptr{1, 65536, 1}}, {grid: [3]uintptr{1, 1, 65536}}, {grid: [3]uintptr{1 << 31, 1, 1}},
			{threads: 320}, {threads: 48}, {shared: most + 1},
		} {
			l.kernel = "increment"
			assert.Equal(t, 1, r.launch(l), "%+v", l)
		}
		assert.Zero(t, r.launch(launch{kernel: "increment", grid: [3]uintptr{1, 65535, 65535}, threads: 256, shared: most}))
	})
}

func TestCUDAGivesMoreSharedMemoryOnRequest(t *testing.T) {
	r := newRig(t, 32)
	const most = 99 << 10
	assert.Equal(t, 1, r.code(driver.SetKernelAttribute, r.kernel("writeShared"), driver.AttributeMostSharedBytes, most+1))
	r.must(driver.SetKernelAttribute, r.kernel("writeShared"), driver.AttributeMostSharedBytes, most)
	require.Zero(t, r.run(launch{kernel: "writeShared", shared: most, option: most - 1}))
	assert.Equal(t, 1, r.launch(launch{kernel: "increment", shared: most}))
}
