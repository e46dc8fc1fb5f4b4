package gpu

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// mostHeads is the longest z of a grid.
const mostHeads = 65535

// MatMulHeads implements [backend.Backend].
func (b *Backend) MatMulHeads(dst, input backend.Tensor, resource backend.Weight, heads backend.Heads) {
	d, x, whole := b.view(dst), b.view(input), b.expandable(resource)
	inputs, outputs := headShape(whole, heads)
	fits := heads.Count > 0 && heads.Count <= mostHeads && whole.rows%heads.Count == 0 && x.rows%heads.Count == 0 &&
		heads.From >= 0 && heads.To <= whole.rows/heads.Count && x.cols == inputs && d.cols == outputs && d.rows == x.rows
	if !b.require(fits, "in MatMulHeads, the shapes do not fit the weight") || x.rows == 0 {
		return
	}
	if m := b.headMatrices(whole, heads); b.ok() {
		b.multiplyHeads(d, x, m, heads.Count)
	}
}

func headShape(whole *weight, heads backend.Heads) (inputs, outputs int) {
	if heads.Transposed {
		return heads.To - heads.From, whole.cols
	}
	return whole.cols, heads.To - heads.From
}

// headMatrices keeps a copy of each head's part as a matrix of its own, and returns the first.
// Scales do not survive a transpose, so a packed weight's copy is BF16.
func (b *Backend) headMatrices(whole *weight, heads backend.Heads) kernels.Matrix {
	if m, known := whole.heads[heads]; known {
		return m
	}
	cols, rows := headShape(whole, heads)
	kind := whole.matrix.Kind
	if kernels.Layouts[kind].ScaleBytes > 0 {
		kind = kernels.BF16
	}
	t := newTiling(kind, rows, cols, 0)
	floats := b.borrow(floatBytes * whole.rows * whole.cols)
	defer b.give(floats)
	if !b.ok() {
		return kernels.Matrix{}
	}
	address, err := whole.take(heads.Count * t.codeBytes())
	if !b.fail(err) {
		return kernels.Matrix{}
	}
	b.expand(denseView(floats.address, whole.rows, whole.cols), whole, 0)
	args := kernels.PackArgs{Rows: int32(rows), Floats: 1, RowStride: int64(whole.cols), ColStride: 1}
	if heads.Transposed {
		args.RowStride, args.ColStride = args.ColStride, args.RowStride
	}
	for head := range heads.Count {
		args.Matrix = t.matrix(address+uint64(head*t.codeBytes()), heads.Count)
		args.Codes = kernels.Ptr[uint8](floats.address + uint64(floatBytes*(head*whole.rows/heads.Count+heads.From)*whole.cols))
		b.pack(t, args)
	}
	if whole.heads == nil {
		whole.heads = make(map[backend.Heads]kernels.Matrix)
	}
	whole.heads[heads] = t.matrix(address, heads.Count)
	return whole.heads[heads]
}
