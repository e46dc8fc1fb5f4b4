package parallel

import (
	"context"

	"github.com/eaglet/eaglet/backend"
)

// scatters reports whether a sum is so large that each rank should add up only some of its
// rows. That takes two exchanges instead of one, but moves 2/ranks of the bytes.
func scatters(rows, cols, ranks int) bool {
	const leastBytes = 256 << 10
	return ranks > 2 && rows >= ranks && floatBytes*rows*cols >= leastBytes
}

// reduce puts the sum of the ranks' partial results into dst, in rank order. Both ways give the same bits.
func (w *worker) reduce(ctx context.Context, dst backend.Tensor, partial *localBuffer, accumulate bool) error {
	b := w.backend
	if partial.terms == w.ranks {
		err := w.allGatherEven(ctx, partial.all)
		b.Sum(dst, partial.all, accumulate)
		return err
	}
	rowsOf := func(t backend.Tensor) func(int) backend.Tensor {
		return func(i int) backend.Tensor {
			rows := evenSpan(t.Rows, i, w.ranks)
			return t.Slice(rows.From, rows.To)
		}
	}
	own := rowsOf(dst)(w.index)
	all := b.Alloc(w.ranks*own.Rows, own.Cols)
	defer b.Free(all)
	terms, pieces := w.evenPieces(all), rowsOf(partial.own)
	b.Copy(terms(w.index), pieces(w.index))
	if err := w.exchange(ctx, w.withPeers(pieces), w.withPeers(terms)); err != nil {
		return err
	}
	b.Sum(own, all, accumulate)
	return w.allGather(ctx, rowsOf(dst))
}
