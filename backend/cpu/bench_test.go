package cpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// BenchmarkMatMul multiplies by 2^29 weights, which no cache holds, and reports the milliseconds for 10^9.
func BenchmarkMatMul(b *testing.B) {
	const outputs, inputs, matrices, distinct = 8192, 2048, 32, 64
	values, random := make([]float32, distinct*inputs), seeded()
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	rows, err := quant.FromFloats(values, inputs, quant.BF16)
	require.NoError(b, err)
	run := func(b *testing.B, set Instructions, part quant.Matrix, opts backend.LoadOptions) {
		device, err := New(Options{Instructions: set, RepackAtOnce: true})
		require.NoError(b, err)
		defer func() { require.NoError(b, device.Close()) }()
		weights, m := make([]backend.Weight, matrices), part
		for i := range weights {
			m.Rows, m.Data, m.Scales.Data = outputs, slices.Repeat(part.Data, outputs/distinct), slices.Repeat(part.Scales.Data, outputs/distinct)
			weights[i], err = device.Load(m, opts)
			require.NoError(b, err)
			device.MatMul(device.Alloc(1, inputs), backend.Product{Dst: device.Alloc(1, outputs), Weight: weights[i]})
		}
		for _, rows := range []int{1, 4, 8, 12, 16, 32, 256} {
			b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
				x, y := tensorOf(device, uniform(random, rows*inputs), inputs), device.Alloc(rows, outputs)
				defer device.Free(x, y)
				for i := 0; b.Loop(); i++ {
					device.MatMul(x, backend.Product{Dst: y, Weight: weights[i%matrices]})
				}
				require.NoError(b, device.Sync(b.Context()))
				b.ReportMetric(b.Elapsed().Seconds()*1e12/float64(b.N*outputs*inputs), "ms/Gweight")
			})
		}
	}
	for _, set := range Available() {
		for _, format := range []quant.Format{quant.Int8, quant.Int4} {
			b.Run(fmt.Sprint(set, "/", format, "/at-load"), func(b *testing.B) { run(b, set, rows, backend.LoadOptions{Quantize: format}) })
		}
		for _, format := range []quant.Format{quant.BF16, quant.FP8, quant.Int4, quant.MXFP4, quant.NVFP4} {
			part, auto := rows, backend.LoadOptions{Arithmetic: backend.ArithmeticAuto}
			if format.Packed() {
				part, err = quant.Quantize(rows, quant.QuantizeOptions{Format: format})
				require.NoError(b, err)
			}
			b.Run(fmt.Sprint(set, "/", format, "/f32"), func(b *testing.B) { run(b, set, part, backend.LoadOptions{}) })
			b.Run(fmt.Sprint(set, "/", format, "/in-place"), func(b *testing.B) { run(b, set, part, auto) })
			auto.Evict = func([]byte) {}
			b.Run(fmt.Sprint(set, "/", format, "/repacked"), func(b *testing.B) { run(b, set, part, auto) })
		}
	}
}

// BenchmarkRunOfColumns multiplies by an eighth of the columns of Kimi's down
// projections, in place and as compact copies, more of them than a cache holds.
func BenchmarkRunOfColumns(b *testing.B) {
	const outputs, inputs, run, matrices = 7168, 2048, 256, 48
	row, err := quant.FromFloats(slices.Repeat([]float32{0.5, -0.25}, inputs/2), inputs, quant.BF16)
	require.NoError(b, err)
	for _, format := range []quant.Format{quant.BF16, quant.FP8, quant.Int4, quant.MXFP4, quant.NVFP4} {
		for _, copied := range []bool{false, true} {
			b.Run(fmt.Sprint(format, "/copy=", copied), func(b *testing.B) {
				device, err := New(Options{})
				require.NoError(b, err)
				defer func() { require.NoError(b, device.Close()) }()
				one := row
				if format.Packed() {
					one, err = quant.Quantize(row, quant.QuantizeOptions{Format: format})
					require.NoError(b, err)
				}
				weights, m := make([]backend.Weight, matrices), one
				for i := range weights {
					m.Rows, m.Data, m.Scales.Data = outputs, slices.Repeat(one.Data, outputs), slices.Repeat(one.Scales.Data, outputs)
					part, err := m.Part(0, outputs, run, 2*run)
					require.NoError(b, err)
					weights[i], err = device.Load(part, backend.LoadOptions{Copy: copied})
					require.NoError(b, err)
					b.SetBytes(part.Size())
				}
				x, y := device.Alloc(1, run), device.Alloc(1, outputs)
				device.Write(x, slices.Repeat([]float32{1}, run))
				for i := 0; b.Loop(); i++ {
					device.MatMul(x, backend.Product{Dst: y, Weight: weights[i%matrices]})
				}
				require.NoError(b, device.Sync(b.Context()))
			})
		}
	}
}

// BenchmarkAttend reads a context of 4,096 tokens with SmolLM2-1.7B's heads, which no cache holds.
func BenchmarkAttend(b *testing.B) {
	const context = 4096
	layout := backend.CacheLayout{Pages: context / backend.PageSize, Layers: 24, Heads: 32, KeyDim: 64, ValueDim: 64, Format: quant.F16}
	device, err := New(Options{})
	require.NoError(b, err)
	defer func() { require.NoError(b, device.Close()) }()
	cache, err := device.NewCache(layout)
	require.NoError(b, err)
	pages := seeded().Perm(layout.Pages)
	ones := func(tokens int) backend.Tensor {
		return tensorOf(device, slices.Repeat([]float32{1}, tokens*layout.Heads*layout.KeyDim), layout.KeyDim)
	}
	whole, rows := device.Plan(backend.Batch{chain(context, pages...)}), ones(context)
	for layer := range layout.Layers {
		device.Store(backend.CacheLayer{Cache: cache, Plan: whole, Layer: layer}, rows, rows)
	}
	for _, tokens := range []int{1, 2, 4, 8, 64} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
			last := chain(tokens, pages...)
			last.Committed = context - tokens
			plan, queries, dst := device.Plan(backend.Batch{last}), ones(tokens), ones(tokens)
			b.SetBytes(int64(context * layout.Heads * (layout.KeyDim + layout.ValueDim) * layout.Format.FloatBytes()))
			for i := 0; b.Loop(); i++ {
				device.Attend(backend.CacheLayer{Cache: cache, Plan: plan, Layer: i % layout.Layers}, dst, queries, 1)
			}
			require.NoError(b, device.Sync(b.Context()))
		})
	}
}
