package gpu

import (
	"errors"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// batchLaunches is a few layers' worth, so that the card starts while the rest is recorded.
const batchLaunches = 128

// A queue holds the launches that the driver has not been given yet, each a launchHeader and its arguments.
type queue struct {
	batch    []byte
	launches int
	graphs   graphs
	lastRows fusible
	// argument is where the driver finds a launch's one argument. On a stack, it could move.
	argument uintptr
}

// A shape is a grid of blocks, with their threads and bytes of shared memory. A y or z of 0 means 1.
type shape struct{ x, y, z, threads, shared int }

const mostGridY = 65535

type launchHeader struct{ kernel, x, y, z, threads, shared, size, _ int32 }

func bytesOf[T any](values ...T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

// launch records a kernel, unless its grid is empty. args must be the struct that it takes.
func launch[A any](b *Backend, kernel kernels.Kernel, s shape, args A) {
	q := &b.queue
	if q.lastRows = (fusible{}); s.x == 0 {
		return
	}
	if q.launches == batchLaunches {
		b.flush()
	}
	header := launchHeader{int32(kernel), int32(s.x), int32(max(s.y, 1)), int32(max(s.z, 1)), int32(s.threads), int32(s.shared), int32(unsafe.Sizeof(args)), 0}
	q.batch = append(append(q.batch, bytesOf(header)...), bytesOf(args)...)
	q.launches++
}

// flush starts all that is queued.
func (b *Backend) flush() {
	q := &b.queue
	b.run(func() {
		b.uploadParams()
		if graph := b.graphForBatch(); graph != 0 {
			b.call(driver.LaunchGraph, graph, b.stream)
		} else {
			b.launchBatch()
		}
	})
	q.batch, q.launches, q.lastRows = q.batch[:0], 0, fusible{}
}

func (b *Backend) launchBatch() {
	q := &b.queue
	for rest := q.batch; len(rest) > 0 && b.failure == nil; {
		h := (*launchHeader)(unsafe.Pointer(&rest[0]))
		rest = rest[unsafe.Sizeof(*h):]
		q.argument = uintptr(unsafe.Pointer(&rest[0]))
		b.call(driver.Launch, b.kernels[h.kernel], uintptr(h.x), uintptr(h.y), uintptr(h.z), uintptr(h.threads), 1, 1,
			uintptr(h.shared), b.stream, uintptr(unsafe.Pointer(&q.argument)), 0)
		if failure, ok := errors.AsType[*backend.DriverError](b.failure); ok {
			failure.Kernel = kernels.All[h.kernel].Name()
		}
		rest = rest[h.size:]
	}
}

// wait returns when the card is idle.
func (b *Backend) wait() {
	b.run(func() {
		b.flush()
		if b.call(driver.SyncStream, b.stream); b.failure != nil {
			return
		}
		for _, old := range b.queue.graphs.evict(b.queue.graphs.limit) {
			b.call(old.destroy, old.handle)
		}
		b.resetParams()
		b.confirmTransfers()
	})
}

// threadsFor returns a block with a thread for each of count things, as far as it goes.
func (b *Backend) threadsFor(count, most int) int { return min(roundUp(count, b.vendor.Lanes), most) }

// byColumn gives each value of so many rows a thread.
func (b *Backend) byColumn(rows, cols int) shape {
	threads := b.threadsFor(cols, 256)
	if cols > threads*mostGridY {
		threads = kernels.MostThreads
	}
	return shape{x: rows, y: ceilDiv(cols, threads), threads: threads}
}
