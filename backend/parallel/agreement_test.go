package parallel_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/parallel"
	"github.com/eaglet/eaglet/backend/placement"
	"github.com/eaglet/eaglet/internal/testkit/fixture"
	"github.com/eaglet/eaglet/quant"
)

// Each rank routes by its own copy of a sum, so one bit could split them over a tie. A read shows only
// rank 0's copy, but a product with a divided identity takes some columns from each.
func TestEveryRankHoldsTheSameBitsOfASum(t *testing.T) {
	const ranks, inputs, outputs, rows = 4, 32, 64, 2
	ones := make([]float32, outputs*outputs)
	for i := range outputs {
		ones[i*outputs+i] = 1
	}
	identity, err := quant.FromFloats(ones, outputs, quant.F32)
	require.NoError(t, err)
	b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Tensor: ranks}})
	product := func(x backend.Tensor, m quant.Matrix, split placement.Split) (backend.Tensor, []float32) {
		w, err := placement.GroupOf(b).LoadShare(m, backend.LoadOptions{}, placement.Share{Split: split})
		require.NoError(t, err)
		y, values := b.Alloc(rows, outputs), make([]float32, rows*outputs)
		b.MatMul(x, backend.Product{Dst: y, Weight: w})
		require.NoError(t, b.Read(t.Context(), y, values))
		return y, values
	}
	x := b.Alloc(rows, inputs)
	b.Write(x, randomValues(rows*inputs))
	sum, first := product(x, randomMatrix(t, outputs, ranks*inputs), placement.Inputs)
	_, all := product(sum, identity, placement.Table)
	require.Equal(t, first, all)
}

func TestPieceTokensDividesAPass(t *testing.T) {
	for pieceTokens, want := range map[int]int{0: 3, 6: 2, 13: 1} {
		b := fixture.Group(t, parallel.Options{Layout: parallel.Layout{Pipeline: 2}, PieceTokens: pieceTokens})
		require.Equal(t, want, placement.GroupOf(b).Pieces(12), "pieces of %d", pieceTokens)
	}
}
