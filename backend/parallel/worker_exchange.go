package parallel

import (
	"cmp"
	"context"
	"slices"

	"github.com/eaglet/eaglet/backend"
)

const floatBytes = 4

// exchange moves tensors between ranks. It must not pass on the results of work that has failed.
func (w *worker) exchange(ctx context.Context, sends, receives []Transfer) error {
	empty := func(t Transfer) bool { return t.Tensor.Buffer != nil && t.Tensor.Rows == 0 }
	sends, receives = slices.DeleteFunc(sends, empty), slices.DeleteFunc(receives, empty)
	if w.err != nil || len(sends)+len(receives) == 0 {
		return w.err
	}
	if direct, ok := w.Collective.(Direct); ok {
		return direct.Exchange(sends, receives)
	}
	for i, t := range sends {
		values := w.hostValues(t.Tensor.Rows * t.Tensor.Cols)
		if i == 0 || t.Tensor != sends[i-1].Tensor {
			if err := w.backend.Read(ctx, t.Tensor, values); err != nil {
				return err
			}
		}
		if err := w.sendValues(t.Peer, values); err != nil {
			return err
		}
	}
	for _, t := range receives {
		values := w.hostValues(t.Tensor.Rows * t.Tensor.Cols)
		if err := w.receiveValues(ctx, t.Peer, values); err != nil {
			return cmp.Or(w.backend.Sync(context.Background()), err)
		}
		w.backend.Write(t.Tensor, values)
	}
	return nil
}

// handover is a whole buffer, to or from the rank that has this one's place in another stage.
func (w *worker) handover() []Transfer {
	return []Transfer{{Tensor: w.buffer(w.int()).own, Peer: w.int()*w.ranks + w.index}}
}

// withPeers pairs each other rank of the stage with a tensor, by its index.
func (w *worker) withPeers(tensor func(i int) backend.Tensor) []Transfer {
	transfers := make([]Transfer, 0, w.ranks-1)
	for i := range w.ranks {
		if i != w.index {
			transfers = append(transfers, Transfer{w.first + i, tensor(i)})
		}
	}
	return transfers
}

// allGather fills each piece from the rank of the stage that has its index.
func (w *worker) allGather(ctx context.Context, piece func(i int) backend.Tensor) error {
	return w.exchange(ctx, w.withPeers(func(int) backend.Tensor { return piece(w.index) }), w.withPeers(piece))
}

// scatters reports whether a sum is so large that each rank should add up only some of its
// rows. That takes two exchanges instead of one, but moves 2/ranks of the bytes.
func scatters(rows, cols, ranks int) bool {
	const leastBytes = 256 << 10
	return ranks > 2 && rows >= ranks && floatBytes*rows*cols >= leastBytes
}

// reduce puts the sum of the ranks' partial results into dst, in rank order. Both ways give the same bits.
func (w *worker) reduce(ctx context.Context, dst backend.Tensor, partial *localBuffer, accumulate bool) error {
	b := w.backend
	termsOf := func(all backend.Tensor, rows int) func(int) backend.Tensor {
		return func(i int) backend.Tensor { return all.Slice(i*rows, (i+1)*rows) }
	}
	if partial.terms == w.ranks {
		err := w.allGather(ctx, termsOf(partial.all, dst.Rows))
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
	terms, pieces := termsOf(all, own.Rows), rowsOf(partial.own)
	b.Copy(terms(w.index), pieces(w.index))
	if err := w.exchange(ctx, w.withPeers(pieces), w.withPeers(terms)); err != nil {
		return err
	}
	b.Sum(own, all, accumulate)
	return w.allGather(ctx, rowsOf(dst))
}

// embedGathered has each rank look up the rows that it holds.
func (w *worker) embedGathered(ctx context.Context, dst backend.Tensor, table *part, ids []int) error {
	b := w.backend
	found, places, next := make([]span, len(table.Parts)), make([]int, len(ids)), 0
	var own []int
	for i, rows := range table.Parts {
		found[i].From = next
		for token, id := range ids {
			if id < rows.From || id >= rows.To {
				continue
			}
			if places[token], next = next, next+1; i == w.index {
				own = append(own, id-rows.From)
			}
		}
		found[i].To = next
	}
	all := b.Alloc(dst.Rows, dst.Cols)
	defer b.Free(all)
	piece := func(i int) backend.Tensor { return all.Slice(found[i].From, found[i].To) }
	b.Embed(piece(w.index), table.Weight, own)
	err := w.allGather(ctx, piece)
	b.Gather(dst, all, places)
	return err
}

// matMulGathered makes a product with a weight whose rows are divided. It has the bits of the undivided one.
func (w *worker) matMulGathered(ctx context.Context, x backend.Tensor, weight *part, p backend.Product) error {
	b := w.backend
	if weight.Use == spread {
		own, whole := x, b.Alloc(x.Rows, w.ranks*x.Cols)
		defer b.Free(whole)
		piece := func(i int) backend.Tensor { return whole.Columns(i*own.Cols, (i+1)*own.Cols) }
		b.Copy(piece(w.index), own)
		if err := w.exchange(ctx, w.withPeers(func(int) backend.Tensor { return own }), w.withPeers(piece)); err != nil {
			return err
		}
		x = whole
	}
	if weight.Parts[w.index].length() == p.Dst.Cols { // it had too few rows to divide
		p.Weight = weight.Weight
		b.MatMul(x, p)
		return nil
	}
	result, terms := p.Dst, backend.Tensor{}
	if p.Accumulate || p.Bias != nil {
		terms = b.Alloc((1+flag(p.Bias != nil))*x.Rows, p.Dst.Cols)
		defer b.Free(terms)
		result = terms.Slice(0, x.Rows)
	}
	piece := func(i int) backend.Tensor { return result.Columns(weight.Parts[i].From, weight.Parts[i].To) }
	b.MatMul(x, backend.Product{Dst: piece(w.index), Weight: weight.Weight})
	err := w.allGather(ctx, piece)
	if p.Bias != nil {
		b.Embed(terms.Slice(x.Rows, terms.Rows), p.Bias, make([]int, x.Rows))
	}
	if terms.Buffer != nil {
		b.Sum(p.Dst, terms, p.Accumulate)
	}
	return err
}
