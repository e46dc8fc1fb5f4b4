package gpu_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/gpu/standin"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

func TestLatentAttendLaunches(t *testing.T) {
	eachVendor(t, func(t *testing.T, v vendor) {
		const heads, plain, rotary, value = 8, 128, 64, 128
		r := newProductRig(t, v)
		table, err := r.NewRotary(backend.RotaryTable{Frequencies: r.values(rotary / 2), Scale: 1, Adjacent: true})
		require.NoError(t, err)
		for _, c := range []struct{ latent, position, tokens, launches int }{
			{512, 20, 4, 3},  // absorb, attend, expand
			{512, 300, 4, 4}, // and fold
			{512, 20, 30, 5}, // the first product is tiled, after its inputs are arranged
			{2100, 20, 1, 8}, // unfused, as the norm needs a larger block
		} {
			text := newLongText(t, r, backend.CacheLayout{Heads: 1, KeyDim: c.latent + rotary, ValueDim: c.latent, Latent: true, Format: quant.FP8})
			queries, keys := r.values(c.tokens*heads*(plain+rotary)), r.values(c.tokens*(c.latent+rotary))
			s := text.chain(c.position, c.tokens)
			o := op.LatentAttend{
				At: backend.CacheLayer{Cache: text.cache, Plan: r.Plan(backend.Batch{s}), KeyScale: 0.3}, Dst: r.Alloc(c.tokens*heads, value),
				Heads: heads, PlainDim: plain, Norm: r.weight(1, c.latent, backend.LoadOptions{}), Epsilon: 1e-6, Rotary: table,
				Up: r.weight(heads*(plain+value), c.latent, backend.LoadOptions{}), Scale: 0.01,
			}
			o.Queries, o.Keys = r.input(queries, plain+rotary, 0), r.input(keys, c.latent+rotary, 0)
			o.Unfused(r) // which also cuts the weight
			want := read(t, r, o.Dst)
			o.Queries, o.Keys = r.input(queries, plain+rotary, 0), r.input(keys, c.latent+rotary, 0)
			require.Equal(t, c.launches, r.launches(func() { r.Backend.(op.Runner).RunOp(o) }), c)
			require.Equal(t, want, read(t, r, o.Dst), c)
		}
	})
}

func TestFaultsInLatentAttendAreCaught(t *testing.T) {
	t.Parallel()
	v := vendors[0]
	b := v.openOn(t, v.standIn(t,
		standin.Edit{File: "absorb.cuh", Old: "threadIndex() + n * a.normThreads", New: "c.valueDim == 512 ? threadIndex() * NormValues + n : threadIndex() + n * a.normThreads"},
		standin.Edit{File: "absorb.cuh", Old: "(a.adjacent ? 1 : pairs)", New: "1"},
	), backend.GPUOptions{})
	for _, part := range []string{"of Kimi's sizes/ragged", "of odd sizes.*/ragged"} {
		require.ErrorContains(t, check(t, b, "^LatentAttend/"+part), "by the operations that it joins")
	}
	require.NoError(t, check(t, b, "^LatentAttend/over 37/ragged"))
}
