package cpu

import (
	"unsafe"

	"github.com/eaglet/eaglet/quant"
)

// join returns one weight with the rows of gate and up, if those take turns in memory, or else nil.
// Either alone would be read with gaps, which prefetching does not follow. Each row keeps its bits.
func (b *Backend) join(gate, up *weight) *weight {
	halves := func(w *weight) bool {
		p := w.packed
		return w.format == quant.MXFP4 && p.Pitch == 2*p.Cols && p.Cols%p.Scales.BlockCols == 0 && p.Scales.Global == nil && w.copies == nil
	}
	if !halves(gate) || !halves(up) || gate.dots != up.dots || gate.activations != up.activations {
		return nil
	}
	m, other := gate.packed.Matrix, up.packed.Scales
	if m.Scales.Format != other.Format || m.Scales.BlockCols != other.BlockCols {
		return nil
	}
	_, across := m.Blocks()
	m.Rows, m.Pitch = 2*m.Rows, 0
	m.Data, m.Scales.Data = spanning(m.Data, up.data, m.RowBytes()), spanning(m.Scales.Data, other.Data, across*other.Format.FloatBytes())
	if m.Data == nil || m.Scales.Data == nil {
		return nil
	}
	both := &weight{ownership: ownership{b}, stored: asStored(m), packed: &packed{Matrix: m, kernels: gate.packed.kernels}, dots: gate.dots, activations: gate.activations}
	if evict := gate.move.evict; evict != nil && up.move.evict != nil {
		b.repacker.forget(gate)
		b.repacker.forget(up)
		b.planRepacking(both, evict)
	}
	return both
}

// spanning returns the bytes of both slices, if the second is the first moved on by shift, or else nil.
func spanning(first, second []byte, shift int) []byte {
	if len(first) != len(second) || address(second) != address(first)+uintptr(shift) {
		return nil
	}
	return unsafe.Slice(&first[0], len(first)+shift)
}

// separate deals out the values of both in turn.
func separate(even, odd, both []float32) {
	odd, pairs := odd[:len(even)], unsafe.Slice((*[2]float32)(unsafe.Pointer(&both[0])), len(both)/2)[:len(even)]
	for i, pair := range pairs {
		even[i], odd[i] = pair[0], pair[1]
	}
}
