package gpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/cpu"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// The rows have Kimi's length, at which each thread takes many logits. All sums are of small whole numbers, and so exact.
func TestKeepTopAndRescoreTakeAWholeVocabulary(t *testing.T) {
	const vocabulary, kept, rank = 163_840, 16, 3
	inf, nan, random := float32(math.Inf(1)), float32(math.NaN()), rand.New(rand.NewPCG(1, 2))
	rows := []struct {
		rest float32
		// The first so many of top stay.
		top   []float32
		stays int
	}{
		{-3, nil, 0}, // every logit ties
		{-9, slices.Concat(slices.Repeat([]float32{inf, 5, 0, math.Float32frombits(1 << 31)}, 5), []float32{-1}), 20},
		{-inf, []float32{-7, 2}, 2},
		{-9, slices.Concat([]float32{nan, -nan}, slices.Repeat([]float32{4}, kept-2), []float32{3}), kept},
		{1, slices.Concat(slices.Repeat([]float32{nan}, kept), []float32{inf}), kept},
	}
	table, factors := ramp(vocabulary*rank), slices.Repeat([]float32{1, -2, 3}, len(rows))
	var logits, want []float32
	for _, r := range rows {
		row, result := slices.Repeat([]float32{r.rest}, vocabulary), slices.Repeat([]float32{-inf}, vocabulary)
		if len(r.top) == 0 {
			copy(result, row)
		}
		for i, col := range append([]int{vocabulary - 1}, random.Perm(vocabulary-1)...)[:len(r.top)] {
			if row[col] = r.top[i]; i < r.stays {
				result[col] = r.top[i]
			}
		}
		for col := range result {
			result[col] += table[rank*col] + 4*table[rank*col+1] + 9*table[rank*col+2]
		}
		logits, want = append(logits, row...), append(want, result...)
	}
	check := func(t *testing.T, b backend.Backend) {
		weight, err := b.Load(floats(t, table, rank, quant.BF16), backend.LoadOptions{})
		require.NoError(t, err)
		x, factor := b.Alloc(len(rows), vocabulary), b.Alloc(len(rows), rank)
		b.Write(x, logits)
		b.Write(factor, factors)
		op.Run(b, op.KeepTop{Dst: x, Src: x, K: kept})
		op.Run(b, op.Rescore{Logits: x, Left: factor, Right: factor, Table: weight})
		for i, got := range read(t, b, x) {
			if got != want[i] && (got == got || want[i] == want[i]) {
				t.Fatalf("logit %d of row %d is %g, not %g", i%vocabulary, i/vocabulary, got, want[i])
			}
		}
	}
	eachVendor(t, func(t *testing.T, v vendor) {
		check(t, v.open(t, backend.GPUOptions{}))
		check(t, fixture.CPU(t, cpu.Options{}))
	})
}
