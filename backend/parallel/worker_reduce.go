package parallel

import (
	"context"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// reduce runs a sum whose parts are the ranks' partial results, in rank order. It leaves out the norm if that has no destination.
func (w *worker) reduce(ctx context.Context, partial *localBuffer, sum op.SumNorm) (err error) {
	b, norms := w.backend, sum.Normed.Buffer != nil
	if partial.terms != w.ranks {
		if err = w.reduceScattered(ctx, sum.Dst, partial, sum.Accumulate); norms {
			b.RMSNorm(sum.Normed, sum.Dst, sum.Scale, sum.Epsilon)
		}
		return err
	}
	if err, sum.Parts = w.allGatherEven(ctx, partial.all), partial.all; norms {
		op.Run(b, sum)
	} else {
		b.Sum(sum.Dst, sum.Parts, sum.Accumulate)
	}
	return err
}

// reduceScattered has each rank add up some of the rows, to the same bits.
func (w *worker) reduceScattered(ctx context.Context, dst backend.Tensor, partial *localBuffer, accumulate bool) error {
	b := w.backend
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
