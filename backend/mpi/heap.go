package mpi

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/eaglet/eaglet/internal/dynlib"
)

// maxSpare bounds the bytes that are kept for reuse.
const maxSpare = 128 << 20

// A buffer is C's memory. Go's would not do: MPI remembers which pages it has registered with
// a network card, and does not see Go give them back to the system. Its capacity is a power of two.
type buffer []byte

func (b buffer) address() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

type heap struct {
	malloc, free uintptr
	spare        [32][]buffer // by the logarithm of their capacity
	spareBytes   int
}

func newHeap() heap {
	return heap{malloc: dynlib.Find(dynlib.Global, "malloc"), free: dynlib.Find(dynlib.Global, "free")}
}

func sizeClass(length int) int { return bits.Len(uint(max(length, 64) - 1)) }

func (h *heap) take(length int) (buffer, error) {
	class := sizeClass(length)
	if last := len(h.spare[class]) - 1; last >= 0 {
		b := h.spare[class][last]
		h.spare[class], h.spareBytes = h.spare[class][:last], h.spareBytes-cap(b)
		return b[:length], nil
	}
	address := dynlib.Call(h.malloc, 1<<class)
	if address == 0 {
		return nil, fmt.Errorf("no memory for a message of %d bytes", length)
	}
	return dynlib.Bytes(address, 1<<class)[:length], nil
}

// give takes back a buffer that MPI does not hold, or nil.
func (h *heap) give(b buffer) {
	switch {
	case b == nil:
	case cap(b) > maxSpare-h.spareBytes:
		dynlib.Call(h.free, b.address())
	default:
		class := sizeClass(cap(b))
		h.spare[class], h.spareBytes = append(h.spare[class], b), h.spareBytes+cap(b)
	}
}

func (h *heap) freeSpare() {
	for class, buffers := range h.spare {
		for _, b := range buffers {
			dynlib.Call(h.free, b.address())
		}
		h.spare[class] = nil
	}
	h.spareBytes = 0
}
