package gpu_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/driver"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
	"github.com/eaglet/eaglet/safetensors"
	"github.com/eaglet/eaglet/speculative/engine"
)

// smallCard has a pool of 16 MiB, of which the parameter buffer takes one. So does each staging buffer.
func (v vendor) smallCard(t *testing.T) (backend.Backend, *standin.Driver) {
	d := v.standIn(t)
	d.Configure(standin.Card{Memory: 32 << 20})
	return v.openOn(t, d, backend.GPUOptions{MemoryFraction: 0.5}), d
}

func TestTransfersLargerThanTheirBuffers(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, _ := v.smallCard(t)
		for _, shape := range [][2]int{{700, 1001}, {2, 300_001}} {
			whole, values := b.Alloc(shape[0], shape[1]+3), ramp(shape[0]*shape[1])
			inner := whole.Columns(1, 1+shape[1])
			b.Write(inner, values)
			require.True(t, slices.Equal(values, read(t, b, inner)))
			b.Free(whole)
		}
	})
}

// The stand-in copies only when it is waited for, so a buffer that is refilled too soon shows.
func TestUploadsOverlapAndArriveWhole(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const rows, cols = 2500, 1000
		b, d := v.smallCard(t)
		values, calls, consumed := ramp(rows*cols), v.calls(d), 0
		m := floats(t, values, cols, quant.BF16)
		w, err := b.Load(m, backend.LoadOptions{Consumed: func(data []byte) {
			consumed += len(data)
			clear(data)
		}})
		require.NoError(t, err)
		require.Equal(t, len(m.Data), consumed)
		require.Zero(t, calls(driver.SyncStream))
		require.GreaterOrEqual(t, calls(driver.SyncEvent), 4)

		dst := b.Alloc(500, cols)
		for first := 0; first < rows; first += dst.Rows {
			ids := make([]int, dst.Rows)
			for i := range ids {
				ids[i] = first + i
			}
			b.Embed(dst, w, ids)
			require.True(t, slices.Equal(values[first*cols:][:len(ids)*cols], read(t, b, dst)), "rows from %d", first)
		}
	})
}

// Parts begin at whole blocks of scales and words of zero points.
func TestPackedMatricesArriveInParts(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const rows, cols = 1304, 1024
		b, _ := v.smallCard(t)
		codes := make([]byte, rows*cols)
		for i := range codes {
			codes[i] = byte(i%113 + i/cols%7)
		}
		scales := func(count int) []byte { return floats(t, ramp(count), count, quant.F16).Data }
		for _, m := range []quant.Matrix{
			{Format: quant.FP8, Data: codes, Scales: quant.Scales{BlockRows: 24, BlockCols: 128, Data: scales(55 * 8)}},
			{Format: quant.Int4, Layout: quant.AWQ, Data: codes[:rows*cols/2], Zeros: codes[:rows*8/2], Scales: quant.Scales{BlockRows: 1, BlockCols: 128, Data: scales(rows * 8)}},
		} {
			m.Rows, m.Cols, m.Scales.Format = rows, cols, quant.F16
			want, err := m.Floats()
			require.NoError(t, err)
			w, err := b.Load(m, backend.LoadOptions{})
			require.NoError(t, err)
			dst := b.Alloc(1, cols)
			for row := rows - 1; row >= 0; row -= 13 {
				b.Embed(dst, w, []int{row})
				require.Equal(t, want[row*cols:][:cols], read(t, b, dst), "row %d of %s", row, m.Format)
			}
		}
	})
}

func TestAFullPoolIsAnErrorThatPasses(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const room = 15 << 20
		b, _ := v.smallCard(t)
		var full *backend.MemoryError
		b.Alloc(4096, 1024)
		require.ErrorAs(t, b.Sync(t.Context()), &full)
		require.Equal(t, backend.MemoryError{Needed: 16 << 20, Free: room}, *full)

		_, err := b.Load(floats(t, make([]float32, 4096*1024), 1024, quant.F32), backend.LoadOptions{})
		require.ErrorAs(t, err, &full)
		require.Equal(t, backend.MemoryError{Needed: 16 << 20, Free: room}, *full)

		cache, err := b.NewCache(backend.CacheLayout{Pages: 100, Layers: 64, Heads: 1, KeyDim: 512, ValueDim: 512, Latent: true, Format: quant.F32})
		require.NoError(t, err)
		b.MoveSlots(cache, []backend.Move{{From: 0, To: 32}, {From: 64, To: 96}})
		require.ErrorAs(t, b.Sync(t.Context()), &full)
		require.Equal(t, backend.MemoryError{Needed: 4 << 20, Free: 3 << 20}, *full)
		cache.Release()

		require.NoError(t, check(t, b, `^(Free|MatMulHeads/plain/bf16|MixExperts/bf16|Attend/tree/GQA/f16|misuse/(MatMul|MixExperts|Attend|NewExperts))`))
		b.Free(b.Alloc(room/4096, 1024))
		require.NoError(t, b.Sync(t.Context()), "all memory must have come back, in one piece")
	})
}

func TestAFileCutShortIsAnError(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, _ := v.smallCard(t)
		var file bytes.Buffer
		require.NoError(t, safetensors.Write(&file, []safetensors.Tensor{{Name: "w", DType: safetensors.BF16, Shape: []int{1024, 1024}, Data: make([]byte, 2<<20)}}, nil))
		path := filepath.Join(t.TempDir(), "model.safetensors")
		require.NoError(t, os.WriteFile(path, file.Bytes(), 0o644))
		files, err := safetensors.Open(path)
		require.NoError(t, err)
		defer func() { require.NoError(t, files.Close()) }()
		tensor, _ := files.Tensor("w")
		m, err := quant.FromTensor(tensor)
		require.NoError(t, err)

		require.NoError(t, os.Truncate(path, 1<<20))
		for _, format := range []quant.Format{quant.None, quant.Int8, quant.NVFP4} {
			_, err = b.Load(m, backend.LoadOptions{Quantize: format})
			require.ErrorIs(t, err, backend.ErrFault, format)
		}
		require.NoError(t, check(t, b, `^Embed/bf16`))
	})
}

func TestAnEngineSizesItsCacheToTheCard(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		b, _ := v.smallCard(t)
		opts := engine.Options{Backend: b, Draft: fixture.Path("kimi-eagle31"), CacheSize: 16 << 20}
		_, err := engine.Open(t.Context(), fixture.Path("kimi-int4"), opts)
		require.ErrorAs(t, err, new(*backend.MemoryError))

		opts.CacheSize = 0
		e, err := engine.Open(t.Context(), fixture.Path("kimi-int4"), opts)
		require.NoError(t, err)
		defer func() { require.NoError(t, e.Close()) }()
		const tokenBytes = (5 + 1) * (32 + 8) * 2
		require.InDelta(t, b.(backend.Bounded).FreeMemory()/2, e.Metrics().CacheTokens*tokenBytes, backend.PageSize*tokenBytes)

		var logprobs [2][]float64
		for turn := range logprobs {
			for delta, err := range e.GenerateTokens(t.Context(), slices.Repeat([]int{5, 9, 11}, 25), engine.Request{MaxTokens: 8, IgnoreEnd: true, Logprobs: true}) {
				require.NoError(t, err)
				for _, token := range delta.Tokens {
					logprobs[turn] = append(logprobs[turn], token.Logprob)
				}
			}
		}
		require.Equal(t, 64, e.Metrics().Stats.Reused)
		require.Equal(t, logprobs[0], logprobs[1])
	})
}
