package op_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

func TestOverlapsAndMissingOperandsAreErrors(t *testing.T) {
	const overlaps, side = "the destination overlaps a source", 4
	for name, open := range map[string]func() backend.Backend{
		"alone": func() backend.Backend { return fixture.CPU(t, cpu.Options{Threads: 1}) },
		"in a group": func() backend.Backend {
			var ranks []parallel.Rank
			for _, c := range parallel.InProcess(2) {
				ranks = append(ranks, parallel.Rank{Backend: fixture.CPU(t, cpu.Options{Threads: 1}), Collective: c})
			}
			return fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: 2}}, ranks...)
		},
	} {
		b := open()
		load := func(rows int) backend.Weight {
			m, err := quant.FromFloats(make([]float32, rows*side), side, quant.F32)
			require.NoError(t, err)
			w, err := b.Load(m, backend.LoadOptions{})
			require.NoError(t, err)
			return w
		}
		cache, err := b.NewCache(backend.CacheLayout{Pages: 1, Layers: 1, Heads: 1, KeyDim: side, ValueDim: side, Format: quant.F32})
		require.NoError(t, err)
		at := backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{{Pages: []int{0}, Parents: []int{-1, 0}, New: 2}})}
		kernel, table, all := load(1), load(side), b.Alloc(3, 2*side)
		b.Write(all, make([]float32, all.Rows*all.Cols))
		// The rows of x and y alternate in memory.
		x, y, below := all.Slice(0, 2).Columns(0, side), all.Slice(0, 2).Columns(side, 2*side), all.Slice(1, 3).Columns(0, side)
		between := all.Slice(0, 2).Columns(side-1, 2*side-1)
		b.Store(at, x, x)

		for _, o := range []op.Op{
			op.Attention{Ahead: true, At: at, Dst: x, Queries: y, Scale: 1},
			op.Convolve{Dst: x, Src: y, Deltas: y, Kernel: kernel, Block: 2},
			op.KeepTop{Dst: x, Src: x, K: 1},
			op.MixResiduals{Dst: x, Src: y, Query: kernel, KeyNorm: kernel, Epsilon: 1},
			op.Rescore{Logits: x, Left: y, Right: y, Table: table},
			op.SoftCap{Dst: y, Src: x, Cap: 1},
		} {
			op.Run(b, o)
			require.NoError(t, b.Sync(t.Context()), "%T %s", o, name)
		}
		for _, o := range []op.Op{
			op.Attention{Ahead: true, At: at, Dst: x, Queries: x, Scale: 1},
			op.Convolve{Dst: x, Src: x, Deltas: y, Kernel: kernel, Block: 2},
			op.Convolve{Dst: x, Src: y, Deltas: below, Kernel: kernel, Block: 2},
			op.KeepTop{Dst: x, Src: below, K: 1},
			op.MixResiduals{Dst: x, Src: x, Query: kernel, KeyNorm: kernel, Epsilon: 1},
			op.Rescore{Logits: x, Left: y, Right: between, Table: table},
			op.SoftCap{Dst: between, Src: x, Cap: 1},
		} {
			op.Run(b, o)
			require.ErrorContains(t, b.Sync(t.Context()), overlaps, "%T %s", o, name)
		}
		for _, o := range append(op.All(), op.Convolve{Dst: x, Src: y, Deltas: y, Block: 2}, op.Rescore{Logits: x, Left: y, Right: y}) {
			op.Run(b, o)
			require.Error(t, b.Sync(t.Context()), "%T %s", o, name)
		}
	}
}
