package gpu

import (
	"errors"
	"unsafe"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A batch is a few layers' worth, so that the card starts while the rest is recorded. One with all-gathers
// ends by their count alone: ranks differ in their launches, and replay only batches that have the same all-gathers.
const batchLaunches, batchGathers = 128, 16

// A queue holds the entries that the driver has not been given yet, each a launchHeader and its arguments.
type queue struct {
	batch []byte
	counts
	// inRoutines do not count towards the batch's end, so that a routine and what follows it make one graph.
	inRoutines counts
	graphs     graphs
	// stage is nil until the backend has joined one.
	stage     *Stage
	lastRows  fusible
	stopwatch stopwatch
	// argument is where the driver finds a launch's one argument. On a stack, it could move.
	argument uintptr
}

// counts are so many entries, of which so many are all-gathers.
type counts struct{ launches, gathers int }

func (c counts) plus(other counts) counts {
	return counts{c.launches + other.launches, c.gathers + other.gathers}
}

func (c counts) fillBatch() bool {
	return c.gathers >= batchGathers || c.gathers == 0 && c.launches >= batchLaunches
}

// A shape is a grid of blocks, with their threads and bytes of shared memory. A y or z of 0 means 1.
type shape struct{ x, y, z, threads, shared int }

const mostGridY = 65535

type launchHeader struct{ kernel, x, y, z, threads, shared, size, _ int32 }

// gatherEntry stands for the kernel in the header of an all-gather, whose arguments are gatherArgs.
const gatherEntry = -1

func bytesOf[T any](values ...T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

// launch records a kernel, unless its grid is empty. args must be the struct that it takes.
func launch[A any](b *Backend, kernel kernels.Kernel, s shape, args A) {
	q := &b.queue
	if b.endFusible(); s.x == 0 {
		return
	}
	if q.gathers == 0 && q.launches-q.inRoutines.launches >= batchLaunches && !b.routines.recording.holdsBatch() {
		b.flush()
	}
	header := launchHeader{int32(kernel), int32(s.x), int32(max(s.y, 1)), int32(max(s.z, 1)), int32(s.threads), int32(s.shared), int32(unsafe.Sizeof(args)), 0}
	q.add(header, bytesOf(args))
}

// launchGather records an all-gather of the stage.
func (b *Backend) launchGather(args gatherArgs) {
	q := &b.queue
	if b.endFusible(); q.gathers-q.inRoutines.gathers >= batchGathers && !b.routines.recording.holdsBatch() {
		b.flush()
	}
	q.add(launchHeader{kernel: gatherEntry, size: int32(unsafe.Sizeof(args))}, bytesOf(args))
	q.gathers++
}

func (q *queue) add(header launchHeader, args []byte) {
	q.batch = append(append(q.batch, bytesOf(header)...), args...)
	q.launches++
}

// flush starts all that is queued.
func (b *Backend) flush() {
	q := &b.queue
	b.run(func() {
		if b.uploadParams(); q.gathers > 0 {
			q.stage.startBatch()
		} else if q.stopwatch.each != nil {
			b.launchTimed(q.batch)
		} else {
			b.startBatch()
		}
	})
	b.endFusible()
	q.batch, q.counts, q.inRoutines = q.batch[:0], counts{}, counts{}
	if r := b.routines.recording; r != nil {
		r.flushed = true
	}
}

// launchEach gives the driver entries one by one.
func (b *Backend) launchEach(entries []byte) {
	q := &b.queue
	for len(entries) > 0 && b.failure == nil {
		h := (*launchHeader)(unsafe.Pointer(&entries[0]))
		args := unsafe.Pointer(&entries[unsafe.Sizeof(*h)])
		if entries = entries[int(unsafe.Sizeof(*h))+int(h.size):]; h.kernel == gatherEntry {
			b.failure = q.stage.gather(*(*gatherArgs)(args))
			continue
		}
		q.argument = uintptr(args)
		b.call(driver.Launch, b.kernels[h.kernel], uintptr(h.x), uintptr(h.y), uintptr(h.z), uintptr(h.threads), 1, 1,
			uintptr(h.shared), b.stream, uintptr(unsafe.Pointer(&q.argument)), 0)
		if failure, ok := errors.AsType[*backend.DriverError](b.failure); ok {
			failure.Kernel = kernels.All[h.kernel].Name()
		}
	}
}

// wait returns when the card is idle.
func (b *Backend) wait() {
	b.run(func() {
		b.flush()
		if b.call(driver.SyncStream, b.stream); b.failure != nil {
			return
		}
		b.resetParams()
		if b.confirmTransfers(); b.queue.stage == nil { // which waits until other cards are idle too
			b.renewGraphs(&b.queue.graphs, alone)
		}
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
