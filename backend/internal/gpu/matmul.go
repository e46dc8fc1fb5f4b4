package gpu

import (
	"cmp"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
)

// A factor is a matrix with the product that it makes.
type factor struct {
	matrix  kernels.Matrix
	product kernels.Product
}

// MatMul implements [backend.Backend].
func (b *Backend) MatMul(input backend.Tensor, requested ...backend.Product) {
	x, factors := b.view(input), make([]factor, len(requested))
	for i, r := range requested {
		w, dst := held[weight](b, r.Weight), b.view(r.Dst)
		b.require(x.cols == w.cols && dst.rows == x.rows && dst.cols == w.rows, "in MatMul, the shapes do not fit the weight")
		p := w.matrix.Into(dst.View)
		p.Bias, p.Accumulate = b.optionalVectors(r.Bias, 1, w.rows), kernels.FlagOf(r.Accumulate)
		factors[i] = factor{w.matrix, p}
	}
	if b.ok() && x.rows > 0 {
		b.multiplyFactors(x, 1, factors)
	}
}

// multiplyHeads multiplies x, which has a row for each head of each token, by those heads' matrices, of which m is the first.
func (b *Backend) multiplyHeads(dst, x view, m kernels.Matrix, heads int) {
	b.multiplyFactors(x, heads, []factor{{m, m.Into(dst.View)}})
}

// headProducts returns the work of [Backend.multiplyHeads] for the device function of that name, which the s.x blocks of
// another kernel must call, with s.threads and s.shared. It reports false if that does not suit.
func (b *Backend) headProducts(dst, x view, m kernels.Matrix, heads int) (work kernels.HeadProducts, s shape, suits bool) {
	tokens := x.rows / heads
	s = b.multiplyShape(kernels.MultiplyFloats)
	s.x = ceilDiv(tokens, b.width()) * heads * workloadOf(m).blocks(true)
	work = kernels.HeadProducts{Product: m.Into(dst.View), Floats: floatsOf(x), Tokens: int32(tokens), Heads: int32(heads)}
	return work, s, b.suitsFloats(x, heads, []factor{{matrix: m}})
}

// multiplyFactors gives those of one kind a launch together, as far as it goes.
func (b *Backend) multiplyFactors(x view, heads int, factors []factor) {
	// BF16 comes last, when it is known whether the others have had its inputs arranged.
	slices.SortStableFunc(factors, func(a, b factor) int { return cmp.Compare(b.matrix.Kind, a.matrix.Kind) })
	tokens := x.rows / heads
	for first, end := 0, 0; first < len(factors); first = end {
		kind := factors[first].matrix.Kind
		for end < min(len(factors), first+kernels.MostProducts) && factors[end].matrix.Kind == kind {
			end++
		}
		args := kernels.MultiplyArgs{Kind: kind, Tokens: int32(tokens), Heads: int32(heads)}
		kernel := b.multiplier(kind, worthTiles(tokens, rowsOf(factors[first:end])*heads, x.cols))
		free := b.queue.lastRows.takes(x, heads, factors[first].matrix.Form) || arrangedFor(factors[first], factors) != 0
		if !free && b.suitsFloats(x, heads, factors[first:end]) {
			kernel, args.Floats = kernels.MultiplyFloats, floatsOf(x)
		}
		var works [kernels.MostProducts]workload
		for i := first; i < end; i++ {
			f := &factors[i]
			if f.product.Inputs = arrangedFor(*f, factors); f.product.Inputs == 0 && kernel != kernels.MultiplyFloats {
				headRows := roundUp(tokens, b.width())
				inputs := b.borrowInputs(heads*headRows, f.product.InputSteps)
				defer b.give(inputs)
				if f.product.Inputs = kernels.Ptr[uint32](inputs.address); !b.ok() {
					return
				}
				b.arrange(x, kernels.Arrangement{
					Inputs: f.product.Inputs, Form: f.matrix.Form, Steps: f.product.InputSteps, Heads: int32(heads), HeadRows: int32(headRows),
				})
			}
			args.Products[i-first], works[i-first] = f.product, workloadOf(f.matrix)
		}
		b.launchProducts(kernel, ceilDiv(tokens, b.tokensOfBlock(kernel)), works, args)
	}
}

func rowsOf(factors []factor) (rows int) {
	for _, f := range factors {
		rows += int(f.matrix.Rows)
	}
	return rows
}

// arrangedFor returns the inputs that some factor has already, if they suit f, or 0.
func arrangedFor(f factor, factors []factor) kernels.Ptr[uint32] {
	for _, other := range factors {
		if other.matrix.Form == f.matrix.Form && other.product.Inputs != 0 {
			return other.product.Inputs
		}
	}
	return 0
}

func floatsOf(x view) kernels.Floats { return kernels.Floats{X: x.View, Cols: int32(x.cols)} }

// suitsFloats reports whether [kernels.MultiplyFloats] can serve, and costs less than a launch that arranges x.
func (b *Backend) suitsFloats(x view, heads int, factors []factor) bool {
	// Every tile of rows reads its inputs anew. A large card's cache delivers so many bytes in the time of a launch.
	const launchBytes, four = 8 << 20, 4
	for _, f := range factors {
		if m := f.matrix; m.Kind != kernels.BF16 || !asItComes(m.Form) {
			return false
		}
	}
	rows := rowsOf(factors)
	moreBytes := int64(ceilDiv(rows, kernels.TileRows)) * int64(x.rows) * int64(x.cols) * (floatBytes - bf16Bytes)
	return x.Values%(four*floatBytes) == 0 && x.Stride%four == 0 && x.cols%four == 0 && moreBytes <= launchBytes &&
		!worthTiles(x.rows/heads, rows*heads, x.cols) && !b.plain[kernels.MultiplyFloats] && !b.plain[kernels.Streamed(kernels.BF16)]
}

const bf16Bytes = 2

// width is the tokens in one product of the matrix units.
func (b *Backend) width() int { return b.vendor.Lanes / 4 }

// borrowInputs returns room for arranged rows, or records a fault.
func (b *Backend) borrowInputs(rows int, steps int32) span {
	return b.borrow(roundUp(rows, b.width()) * int(steps) * kernels.StepCols * bf16Bytes)
}

// worthTiles chooses between kernels that give the same bits. Tiles decode each weight once
// for many tokens, but a short matrix has too few of them to fill the card, which matters if it is wide.
func worthTiles(tokens, rows, cols int) bool {
	tiles := ceilDiv(tokens, kernels.TiledTokens) * ceilDiv(rows, kernels.TiledRows)
	return tokens > 24 && tiles >= 32 || tokens > 64 && cols <= 2048
}

// A workload bounds the matrices of one product.
type workload struct{ rows, warps int }

func workloadOf(m kernels.Matrix) workload {
	return workload{int(m.Rows), ceilDiv(int(m.Rows), kernels.TileRows) << m.SegmentShift}
}

func (w *workload) include(m kernels.Matrix) {
	more := workloadOf(m)
	w.rows, w.warps = max(w.rows, more.rows), max(w.warps, more.warps)
}

// blocks returns how many share out the rows.
func (w workload) blocks(streamed bool) int {
	if streamed {
		return ceilDiv(w.warps, kernels.MultiplyWarps)
	}
	return ceilDiv(w.rows, kernels.TiledRows)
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
	return b.tokensOfBlock(b.multiplier(kind, tiled))
}

func (b *Backend) tokensOfBlock(kernel kernels.Kernel) int {
	if kernel.IsTiled() {
		return kernels.TiledTokens
	}
	return b.width()
}

// multiplyShape leaves out the grid.
func (b *Backend) multiplyShape(kernel kernels.Kernel) shape {
	threads := kernels.MultiplyWarps * b.vendor.Lanes
	if kernel.IsTiled() {
		return shape{threads: threads, shared: kernels.SharedBytes(b.vendor.Lanes)}
	}
	return shape{threads: threads, shared: threads * 4 * floatBytes}
}

// multiply launches for so many runs of tokens, and so many products that work bounds.
func (b *Backend) multiply(kind kernels.Kind, tiled bool, work workload, runs, products int, args kernels.MultiplyArgs) {
	var works [kernels.MostProducts]workload
	for i := range products {
		works[i] = work
	}
	args.Kind, args.Heads = kind, 1
	b.launchProducts(b.multiplier(kind, tiled), runs, works, args)
}

// launchProducts gives each product just the blocks that its workload needs.
func (b *Backend) launchProducts(kernel kernels.Kernel, runs int, works [kernels.MostProducts]workload, args kernels.MultiplyArgs) {
	s := b.multiplyShape(kernel)
	s.x, s.z = runs, int(args.Heads)
	for i, work := range works {
		s.y += work.blocks(!kernel.IsTiled() && kernel != kernels.MultiplyPlain)
		args.Ends[i] = int32(s.y)
	}
	launch(b, kernel, s, args)
}
