package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// A workload runs each operation on inputs from -1 to 1, at sizes that are cut
// into many chunks. No result feeds another operation, so errors do not compound.
type workload struct {
	t       *testing.T
	b       *Backend
	random  *rand.Rand
	results []result
}

type result struct {
	name   string
	values []float32
	// tolerance is how far rounding may take a value from the exact one.
	tolerance float64
}

// sumTolerance is for a sum of random terms, whose magnitudes total at most magnitude.
func sumTolerance(terms int, magnitude float64) float64 {
	return (math.Sqrt(float64(terms)) + 4) * roundoff * magnitude
}

func runWorkload(t *testing.T, set Instructions, threads int) []result {
	w := &workload{t: t, b: start(t, set, threads), random: seeded()}
	w.multiply()
	w.multiplyPacked()
	w.rowOperations()
	w.attend(backend.CacheLayout{Heads: 3, KeyDim: 32, ValueDim: 32, Format: quant.F16}, 2)
	w.attend(backend.CacheLayout{Heads: 1, KeyDim: 40, ValueDim: 24, Latent: true, Format: quant.BF16}, 5)
	w.attend(backend.CacheLayout{Heads: 3, KeyDim: 24, ValueDim: 40, Format: quant.FP8}, 2)
	require.NoError(t, w.b.Close())
	return w.results
}

func (w *workload) tensor(rows, cols int) backend.Tensor {
	return tensorOf(w.b, uniform(w.random, rows*cols), cols)
}

func (w *workload) weight(rows, cols int, format, quantize quant.Format) backend.Weight {
	return loaded(w.t, w.b, encoded(w.t, uniform(w.random, rows*cols), cols, format), quantize)
}

func (w *workload) keep(name string, tensor backend.Tensor, tolerance float64) {
	w.results = append(w.results, result{name, valuesOf(w.t, w.b, tensor), tolerance})
}

func (w *workload) multiply() {
	const outputs, cols = 331, 330
	products := []backend.Product{
		{Weight: w.weight(outputs, cols, quant.F32, quant.None), Bias: w.weight(1, outputs, quant.F32, quant.None)},
		{Weight: w.weight(outputs, cols, quant.BF16, quant.None), Accumulate: true},
		{Weight: w.weight(outputs, cols, quant.F16, quant.Int8)},
	}
	for _, rows := range []int{1, 5, 18} {
		for i := range products {
			products[i].Dst = w.tensor(rows, outputs)
		}
		w.b.MatMul(w.tensor(rows, cols), products...)
		for i, p := range products {
			w.keep(fmt.Sprintf("product %d of %d rows", i, rows), p.Dst, sumTolerance(cols, cols))
		}
	}
	const heads, size = 9, 40
	weight := w.weight(heads*size, size, quant.F16, quant.None)
	for _, transposed := range []bool{false, true} {
		dst := w.tensor(3*heads, size)
		w.b.MatMulHeads(dst, w.tensor(3*heads, size), weight, backend.Heads{Count: heads, To: size, Transposed: transposed})
		w.keep(fmt.Sprint("MatMulHeads, transposed: ", transposed), dst, sumTolerance(size, size))
	}
}

func (w *workload) multiplyPacked() {
	const outputs, cols = 200, 648
	var products []backend.Product
	for _, m := range packedMatrices(w.t, outputs, cols) {
		products = append(products, backend.Product{Weight: loaded(w.t, w.b, m, quant.None)})
	}
	for _, format := range []quant.Format{quant.Int4, quant.NVFP4} {
		products = append(products, backend.Product{Weight: w.weight(outputs, cols, quant.F32, format)})
	}
	for _, rows := range []int{1, 9} {
		for i := range products {
			products[i].Dst = w.b.Alloc(rows, outputs)
		}
		w.b.MatMul(w.tensor(rows, cols), products...)
		for i, p := range products {
			// The codes of Int4 span twice the largest value.
			w.keep(fmt.Sprintf("packed product %d of %d rows", i, rows), p.Dst, sumTolerance(cols, 2*cols))
		}
	}
}

func (w *workload) rowOperations() {
	const rows, cols = 60, 602
	dst := w.tensor(rows, cols)
	w.b.Embed(dst, w.weight(rows, cols, quant.F16, quant.None), w.random.Perm(rows))
	w.keep("Embed", dst, 0)
	w.b.RMSNorm(dst, w.tensor(rows, cols), w.weight(1, cols, quant.BF16, quant.None), 1e-5)
	w.keep("RMSNorm", dst, sumTolerance(cols, 2))
	w.b.SwiGLU(dst, w.tensor(rows, cols), w.tensor(rows, cols))
	w.keep("SwiGLU", dst, 8*roundoff)

	rotary, err := w.b.NewRotary(backend.RotaryTable{Frequencies: uniform(w.random, cols/2), Scale: 1})
	require.NoError(w.t, err)
	dst = w.tensor(rows, cols)
	w.b.Rotate(dst, rotary, w.b.Plan(backend.Batch{chain(rows, 0, 1)}))
	w.keep("Rotate", dst, 8*roundoff)
}

func (w *workload) attend(layout backend.CacheLayout, group int) {
	const prompt = 130
	layout.Pages, layout.Layers = 5, 1
	cache, err := w.b.NewCache(layout)
	require.NoError(w.t, err)
	pages := w.random.Perm(layout.Pages)
	tree := backend.Sequence{Pages: pages, Committed: prompt - 20, Parents: []int{-1, -1, 0, 1, 1, 3, 2}, New: 7}
	for _, s := range []backend.Sequence{chain(prompt, pages...), tree} {
		at, rows := backend.CacheLayer{Cache: cache, Plan: w.b.Plan(backend.Batch{s})}, s.New*layout.Heads
		var values backend.Tensor
		if !layout.Latent {
			values = w.tensor(rows, layout.ValueDim)
		}
		w.b.Store(at, w.tensor(rows, layout.KeyDim), values)
		dst, scale := w.tensor(rows*group, layout.ValueDim), 1/math.Sqrt(float64(layout.KeyDim))
		w.b.Attend(at, dst, w.tensor(rows*group, layout.KeyDim), float32(scale))
		// The scores and the sums each err in both the dividend and the divisor.
		tolerance := 2 * (sumTolerance(layout.KeyDim, scale*float64(layout.KeyDim)) + sumTolerance(prompt, 1))
		w.keep(fmt.Sprintf("Attend, %d tokens, %+v", s.New, layout), dst, tolerance)
		op.Run(w.b, op.Attention{At: at, Dst: dst, Queries: w.tensor(rows*group, layout.KeyDim), Scale: float32(scale), Window: 11})
		w.keep(fmt.Sprintf("Attention, %d tokens, %+v", s.New, layout), dst, tolerance)

		var moves []backend.Move
		for i := range 40 {
			moves = append(moves, backend.Move{From: s.Slot(i + 50), To: s.Slot(i)})
		}
		w.b.MoveSlots(cache, moves)
	}
}

func chain(length int, pages ...int) backend.Sequence {
	s := backend.Sequence{Pages: pages, New: length}
	for i := range length {
		s.Parents = append(s.Parents, i-1)
	}
	return s
}
