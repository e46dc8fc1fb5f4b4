package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/internal/reference"
	"github.com/eaglet/eaglet/backend/op"
	"github.com/eaglet/eaglet/quant"
)

// The queries fill several strips and blocks, and the context ends at an odd place in its third tile.
func TestAWideQueryHasItsBitsAmongAnyOthers(t *testing.T) {
	const dim, tokens, queries, scale = 72, 2*wideTileTokens + 37, 75, 0.3
	random := rand.New(rand.NewPCG(1, 2))
	eighths := func(rows int) (values []float32, table [][]float64) { // which BF16 holds exactly
		for range rows {
			row := make([]float64, dim)
			for i := range row {
				row[i] = float64(random.IntN(33)-16) / 8
				values = append(values, float32(row[i]))
			}
			table = append(table, row)
		}
		return values, table
	}
	k, keys := eighths(tokens)
	v, values := eighths(tokens)
	q, asked := eighths(queries)
	eachSet(t, func(t *testing.T, set Instructions) {
		b := start(t, set, 2)
		tensor := func(values []float32) backend.Tensor {
			x := b.Alloc(len(values)/dim, dim)
			b.Write(x, values)
			return x
		}
		cache, err := b.NewCache(backend.CacheLayout{Pages: 10, Layers: 1, Heads: 1, KeyDim: dim, ValueDim: dim, Format: quant.BF16, Arithmetic: backend.ArithmeticAuto})
		require.NoError(t, err)
		at := func(first int) backend.CacheLayer {
			s := backend.Sequence{Pages: []int{9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, Committed: first, New: tokens - first}
			for i := range s.New {
				s.Parents = append(s.Parents, i-1)
			}
			return backend.CacheLayer{Cache: cache, Plan: b.Plan(backend.Batch{s})}
		}
		b.Store(at(0), tensor(k), tensor(v))
		attend := func(q []float32) []float32 {
			dst, got := b.Alloc(len(q)/dim, dim), make([]float32, len(q))
			op.Run(b, op.Attention{Wide: true, At: at(tokens - 1), Dst: dst, Queries: tensor(q), Scale: scale})
			require.NoError(t, b.Read(t.Context(), dst, got))
			return got
		}
		all := attend(q)
		for i, query := range asked {
			want, _ := reference.Softmax{}.Attend(query, keys, values, scale)
			require.InDeltaSlice(t, want, all[i*dim:][:dim], 2*reference.BF16Roundoff, "only the weights are rounded, and no value is over 2")
		}
		for _, together := range []int{1, 33} {
			var got []float32
			for some := range slices.Chunk(q, together*dim) {
				got = append(got, attend(some)...)
			}
			require.Equal(t, all, got, together)
		}
	})
}
