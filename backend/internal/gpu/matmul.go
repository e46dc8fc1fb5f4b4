package gpu

import (
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// MatMul implements [backend.Backend].
func (b *Backend) MatMul(input backend.Tensor, requested ...backend.Product) {
	x, products := b.view(input), make([]kernels.Product, len(requested))
	for i, r := range requested {
		w, dst := held[weight](b, r.Weight), b.view(r.Dst)
		b.require(x.cols == w.cols && dst.rows == x.rows && dst.cols == w.rows, "MatMul: the shapes do not fit the weight")
		products[i] = kernels.Product{
			Matrix: w.matrix, Dst: dst.View, InputSteps: w.matrix.Form.Steps,
			Bias: b.optionalVector(r.Bias, w.rows), Accumulate: kernels.FlagOf(r.Accumulate),
		}
	}
	if !b.ok() || x.rows == 0 {
		return
	}
	for i := range products {
		p := &products[i]
		if same := slices.IndexFunc(products[:i], func(other kernels.Product) bool { return other.Matrix.Form == p.Matrix.Form }); same >= 0 {
			p.Inputs = products[same].Inputs
			continue
		}
		inputs := b.borrowInputs(x.rows, p.InputSteps)
		defer b.give(inputs)
		if p.Inputs = kernels.Ptr[uint32](inputs.address); !b.ok() {
			return
		}
		b.arrange(x, kernels.Arrangement{Inputs: p.Inputs, Form: p.Matrix.Form, Steps: p.InputSteps})
	}
	// Neighbours of one kind share a launch.
	for len(products) > 0 {
		args, count, work := kernels.MultiplyArgs{Tokens: int32(x.rows)}, 0, workload{}
		for ; count < min(len(products), kernels.MostProducts) && products[count].Matrix.Kind == products[0].Matrix.Kind; count++ {
			args.Products[count] = products[count]
			work.include(products[count].Matrix)
		}
		kind, tiled := products[0].Matrix.Kind, worthTiles(x.rows, work.rows*count, x.cols)
		b.multiply(kind, tiled, work, ceilDiv(x.rows, b.runTokens(kind, tiled)), count, args)
		products = products[count:]
	}
}

// width is the tokens in one product of the matrix units.
func (b *Backend) width() int { return b.vendor.Lanes / 4 }

// borrowInputs returns room for arranged rows, or records a fault.
func (b *Backend) borrowInputs(rows int, steps int32) span {
	const bf16Bytes = 2
	return b.borrow(roundUp(rows, b.width()) * int(steps) * kernels.StepCols * bf16Bytes)
}

// worthTiles chooses between kernels that give the same bits. Tiles decode each weight once
// for many tokens, but a short matrix has too few of them to fill the card, which matters if it is wide.
func worthTiles(tokens, rows, cols int) bool {
	tiles := ceilDiv(tokens, kernels.TiledTokens) * ceilDiv(rows, kernels.TiledRows)
	return tokens > 24 && tiles >= 32 || tokens > 64 && cols <= 2048
}

// A workload bounds the matrices of one launch.
type workload struct{ rows, warps int }

func (w *workload) include(m kernels.Matrix) {
	w.rows, w.warps = max(w.rows, int(m.Rows)), max(w.warps, ceilDiv(int(m.Rows), kernels.TileRows)<<m.SegmentShift)
}

// multiplier returns the kernel for a kind, which is tiled only if that is wanted and exists.
func (b *Backend) multiplier(kind kernels.Kind, tiled bool) kernels.Kernel {
	if b.plain[kernels.Streamed(kind)] {
		return kernels.MultiplyPlain
	}
	if kernel, exists := kernels.Tiled(kind); tiled && exists && !b.plain[kernel] {
		return kernel
	}
	return kernels.Streamed(kind)
}

// runTokens returns the most tokens that a block of that kernel takes.
func (b *Backend) runTokens(kind kernels.Kind, tiled bool) int {
	if b.multiplier(kind, tiled) != b.multiplier(kind, false) {
		return kernels.TiledTokens
	}
	return b.width()
}

// multiply launches for so many runs of tokens, and so many products or heads.
func (b *Backend) multiply(kind kernels.Kind, tiled bool, work workload, runs, products int, args kernels.MultiplyArgs) {
	kernel := b.multiplier(kind, tiled)
	s := shape{x: runs, y: ceilDiv(work.rows, kernels.TiledRows), z: products, threads: kernels.MultiplyWarps * b.vendor.Lanes}
	switch kernel {
	case kernels.MultiplyPlain:
	case kernels.Streamed(kind):
		s.y, s.shared = ceilDiv(work.warps, kernels.MultiplyWarps), s.threads*4*floatBytes
	default:
		s.shared = kernels.SharedBytes(b.vendor.Lanes)
	}
	args.Kind = kind
	launch(b, kernel, s, args)
}
