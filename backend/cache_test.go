package backend_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// The attention of Llama 3 8B and of DeepSeek V3.
var (
	grouped = backend.CacheLayout{Pages: 1, Layers: 32, Heads: 8, KeyDim: 128, ValueDim: 128, Format: quant.F16}
	latent  = backend.CacheLayout{Pages: 1, Layers: 61, Heads: 1, KeyDim: 576, ValueDim: 512, Latent: true, Format: quant.BF16}
)

func TestTokenBytes(t *testing.T) {
	require.Equal(t, 128<<10, grouped.TokenBytes())
	require.Equal(t, 70_272, latent.TokenBytes())
	unequal := backend.CacheLayout{Layers: 1, Heads: 1, KeyDim: 3, ValueDim: 2, Format: quant.F32}
	require.Equal(t, 20, unequal.TokenBytes())
}

func TestLayoutCheck(t *testing.T) {
	require.NoError(t, grouped.Check())
	require.NoError(t, latent.Check())
	for i := range 5 {
		l := grouped
		*[]*int{&l.Pages, &l.Layers, &l.Heads, &l.KeyDim, &l.ValueDim}[i] = 0
		require.ErrorContains(t, l.Check(), "impossible", "%+v", l)
	}
	for _, format := range []quant.Format{"", quant.None, quant.Int8} {
		l := grouped
		l.Format = format
		require.ErrorIs(t, l.Check(), errors.ErrUnsupported)
	}

	wideValues := latent
	wideValues.ValueDim = latent.KeyDim + 1
	require.Error(t, wideValues.Check())
	wideValues.Latent = false
	require.NoError(t, wideValues.Check())
}

func TestSlot(t *testing.T) {
	const size = backend.PageSize
	s := backend.Sequence{Pages: []int{7, 0, 3}}
	for token, slot := range map[int]int{0: 7 * size, size - 1: 8*size - 1, size: 0, 2*size + 5: 3*size + 5} {
		require.Equal(t, slot, s.Slot(token))
	}
}

func TestBatchCheck(t *testing.T) {
	page := []int{4}
	full := backend.Sequence{Pages: page, Committed: backend.PageSize - 3, Parents: []int{-1, 0, -1}, New: 2}
	require.NoError(t, backend.Batch{}.Check())
	require.NoError(t, backend.Batch{{}, full}.Check())

	for name, bad := range map[string]backend.Sequence{
		"no pages":                {Parents: []int{-1}, New: 1},
		"one token too many":      {Pages: page, Committed: backend.PageSize - 1, Parents: []int{-1, -1}},
		"a count that overflows":  {Pages: page, Committed: math.MaxInt, Parents: []int{-1}},
		"negative committed":      {Pages: page, Committed: -1},
		"negative new":            {Pages: page, New: -1},
		"more new than tentative": {Pages: page, Parents: []int{-1}, New: 2},
		"its own parent":          {Pages: page, Parents: []int{-1, 1}},
		"a later parent":          {Pages: page, Parents: []int{1, -1}},
		"a parent below -1":       {Pages: page, Parents: []int{-2}},
	} {
		require.ErrorContains(t, backend.Batch{full, bad}.Check(), "sequence 1", name)
	}
}
