package gpu

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/kernels"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// A selfCheck compares the kernels that rely on the matrix units' layout with their plain fallbacks,
// and checks that other rows do not change a row's bits, which rests on how those units round.
type selfCheck struct {
	*Backend
	random *rand.Rand
	err    error
}

func newSelfCheck(b *Backend) *selfCheck {
	return &selfCheck{Backend: b, random: rand.New(rand.NewPCG(1, 2))}
}

// checkKernels marks those that fail as plain.
func (b *Backend) checkKernels() error {
	t := newSelfCheck(b)
	t.checkProducts()
	t.checkMixing()
	staged := map[kernels.Kind][]quant.Format{kernels.F16: {quant.F16, quant.FP8}, kernels.BF16: {quant.BF16}}
	for i, tiling := range kernels.Tilings {
		for _, format := range staged[tiling.Type] {
			// Only a latent cache of the widest fits in shared memory.
			layout := backend.CacheLayout{KeyDim: tiling.KeyDim, ValueDim: tiling.ValueDim, Latent: tiling.ValueDim > 256, Format: format}
			t.checkAttention(kernels.AttendTiled+kernels.Kernel(i), layout, tiling.Teams*kernels.TileRows)
		}
	}
	return t.cause()
}

// checkGraphs abandons them unless a replay sees the values that came with it.
func (b *Backend) checkGraphs() error {
	const launchedCapturedAndReplayed, cols = 3, 8
	t := newSelfCheck(b)
	for range launchedCapturedAndReplayed {
		want := t.values(leastGraphLaunches * cols)
		got := t.result(leastGraphLaunches, cols, func(dst backend.Tensor) {
			for row := range leastGraphLaunches {
				t.Write(dst.Slice(row, row+1), want[row*cols:][:cols])
			}
		})
		if t.err == nil && !slices.Equal(got, want) {
			b.abandonGraphs(errors.New("a replay gave wrong results"))
			break
		}
	}
	return t.cause()
}

// cause is the check's error without the vendor's name, which Open adds.
func (t *selfCheck) cause() error { return cmp.Or(errors.Unwrap(t.err), t.err) }

// values are from -1 to 1. They use all their bits, so that the order of a sum shows.
func (t *selfCheck) values(count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = 2*t.random.Float32() - 1
	}
	return values
}

func (t *selfCheck) input(rows, cols int) backend.Tensor {
	x := t.Alloc(rows, cols)
	t.Write(x, t.values(rows*cols))
	return x
}

// result runs an operation into a tensor of NaN.
func (t *selfCheck) result(rows, cols int, operation func(dst backend.Tensor)) []float32 {
	dst, values := t.Alloc(rows, cols), slices.Repeat([]float32{float32(math.NaN())}, rows*cols)
	defer t.Free(dst)
	t.Write(dst, values)
	operation(dst)
	t.err = cmp.Or(t.err, t.Read(context.Background(), dst, values))
	return values
}

// plainly returns what run gives with a kernel's plain fallback.
func (t *selfCheck) plainly(kernel kernels.Kernel, run func() []float32) []float32 {
	if !t.plain[kernel] {
		t.plain[kernel] = true
		defer delete(t.plain, kernel)
	}
	return run()
}

func (t *selfCheck) expect(kernel kernels.Kernel, got, want []float32, tolerance float32) {
	if t.err != nil || t.plain[kernel] || slices.EqualFunc(got, want, func(a, b float32) bool { return max(a-b, b-a) <= tolerance }) {
		return
	}
	name := kernels.All[kernel].Name()
	t.plain[kernel], t.replaced = true, append(t.replaced, name)
	t.logger.Warn("a kernel gave wrong results on this card, so a slower one runs instead; please report this", "kernel", name, "card", t.card.Name, "chip", t.Chip)
}

func (t *selfCheck) checkProducts() {
	// These give several segments, a short tile of each sort, and every lane a token.
	const rows, cols, many, few = 24, 576, 70, 17
	// Terms are about 1 at most, and the sum of so many has this error at worst.
	const tolerance = cols * cols * 0x1p-24
	x := t.input(many, cols)
	defer t.Free(x)
	for _, s := range samples(t.values(rows*cols), cols) {
		loaded, err := t.Load(s.Matrix, backend.LoadOptions{Quantize: s.quantize})
		if t.err = cmp.Or(t.err, err); t.err != nil {
			return
		}
		kind := loaded.(*weight).matrix.Kind
		last := func(tokens int) []float32 {
			return t.result(tokens, rows, func(dst backend.Tensor) {
				t.MatMul(x.Slice(many-tokens, many), backend.Product{Dst: dst, Weight: loaded})
			})[(tokens-few)*rows:]
		}
		arranged := func() []float32 { return t.plainly(kernels.MultiplyFloats, func() []float32 { return last(few) }) }
		streamed, inTiles := arranged(), last(many)
		if kind == kernels.BF16 {
			t.expect(kernels.MultiplyFloats, last(few), streamed, 0)
		}
		t.expect(kernels.Streamed(kind), streamed, t.plainly(kernels.Streamed(kind), arranged), tolerance)
		if tiled, exists := kernels.Tiled(kind); exists {
			t.expect(tiled, inTiles, streamed, 0)
		}
		loaded.Release()
	}
}

type sample struct {
	quant.Matrix
	quantize quant.Format
}

// samples returns a matrix of each kind.
func samples(values []float32, cols int) []sample {
	floats := func(format quant.Format) quant.Matrix {
		m, _ := quant.FromFloats(values, cols, format)
		return m
	}
	int4 := func(scales quant.Format, blockCols int, zeros bool) sample {
		m, _ := quant.Quantize(floats(scales), quant.QuantizeOptions{Format: quant.Int4})
		m.Scales.Data, m.Scales.BlockCols = m.Scales.Data[:m.Rows*cols/blockCols*scales.FloatBytes()], blockCols
		if zeros {
			m.Zeros = m.Data[:m.Rows*cols/blockCols/2]
		}
		return sample{Matrix: m}
	}
	all := []sample{
		{Matrix: floats(quant.BF16)}, {Matrix: floats(quant.F16)}, {Matrix: floats(quant.F32)},
		int4(quant.BF16, 32, false), int4(quant.BF16, 32, true), int4(quant.BF16, 64, true), int4(quant.F32, 32, true),
	}
	for _, format := range []quant.Format{quant.FP8, quant.Int8, quant.Int4, quant.MXFP4, quant.NVFP4} {
		all = append(all, sample{all[0].Matrix, format})
	}
	return all
}

// checkAttention runs a chain across the edge of a split, with sinks if the kernel has them, and with nearly the most queries that a block takes.
func (t *selfCheck) checkAttention(kernel kernels.Kernel, layout backend.CacheLayout, most int) {
	const context, chain = shortestSplit + 4, 7
	group := most / chain
	// Rounding weights to BF16 moves a mean of values up to 1 by half of this.
	const tolerance = 0x1p-7
	layout.Pages, layout.Layers, layout.Heads = ceilDiv(context, backend.PageSize), 1, 1
	resource, err := t.NewCache(layout)
	if t.err = cmp.Or(t.err, err); t.err != nil {
		return
	}
	defer resource.Release()
	at := func(before, tokens int) backend.CacheLayer {
		s := backend.Sequence{Committed: before, New: tokens}
		for page := layout.Pages - 1; page >= 0; page-- {
			s.Pages = append(s.Pages, page)
		}
		for i := range tokens {
			s.Parents = append(s.Parents, i-1)
		}
		return backend.CacheLayer{Cache: resource, Plan: t.Plan(backend.Batch{s})}
	}
	keys, values, queries := t.input(context, layout.KeyDim), t.input(context, layout.ValueDim), t.input(chain*group, layout.KeyDim)
	defer t.Free(keys, values, queries)
	t.Store(at(0, context), keys, values)
	// The sinks take about a tenth of the weight.
	logits := t.values(group)
	for i := range logits {
		logits[i] += 4
	}
	matrix, _ := quant.FromFloats(logits, group, quant.F32)
	sinks, err := t.Load(matrix, backend.LoadOptions{})
	if t.err = cmp.Or(t.err, err); t.err != nil {
		return
	}
	defer sinks.Release()
	scale := float32(4 / math.Sqrt(float64(layout.KeyDim)))
	first := func(tokens int) []float32 {
		return t.result(tokens*group, layout.ValueDim, func(dst backend.Tensor) {
			o := op.Attention{At: at(context-chain, tokens), Dst: dst, Queries: queries.Slice(0, tokens*group), Sinks: sinks, Scale: scale}
			if layout.KeyDim > kernels.MostSinkDim {
				o.Sinks = nil
			}
			t.RunOp(o)
		})
	}
	together, alone := first(chain), first(1)
	t.expect(kernel, together, t.plainly(kernel, func() []float32 { return first(chain) }), tolerance)
	t.expect(kernel, together[:len(alone)], alone, 0)
	t.splitsInTurn = true
	t.expect(kernel, first(chain), together, 0)
	t.splitsInTurn = false
}
