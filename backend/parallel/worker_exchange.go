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

// handover transfers a whole buffer to or from the rank that has this one's index in another stage.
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

// evenPieces cuts a tensor's rows into equal pieces, one for each rank of the stage.
func (w *worker) evenPieces(all backend.Tensor) func(i int) backend.Tensor {
	rows := all.Rows / w.ranks
	return func(i int) backend.Tensor { return all.Slice(i*rows, (i+1)*rows) }
}

// allGatherEven is allGather for the even pieces of a tensor without gaps. It can be part of a graph.
func (w *worker) allGatherEven(ctx context.Context, all backend.Tensor) error {
	if w.gatherer == nil || w.err != nil || w.ranks == 1 || all.Buffer != nil && all.Rows == 0 {
		return w.allGather(ctx, w.evenPieces(all))
	}
	return w.gatherer.AllGather(all)
}

// gatherColumns has each rank fill its own columns of a tensor, and then gives it the others'.
func (w *worker) gatherColumns(ctx context.Context, whole backend.Tensor, columns func(i int) span, fill func(own backend.Tensor)) error {
	b, width := w.backend, whole.Cols/w.ranks
	if whole.Rows == 1 {
		whole.Stride = whole.Cols
	}
	even := whole.Rows > 0 && whole.Stride == whole.Cols
	for i := range w.ranks {
		even = even && columns(i) == span{i * width, (i + 1) * width}
	}
	if !even {
		piece := func(i int) backend.Tensor { return whole.Columns(columns(i).From, columns(i).To) }
		fill(piece(w.index))
		return w.allGather(ctx, piece)
	}
	byRow := whole.Reshape(width)
	if whole.Rows == 1 {
		fill(w.evenPieces(byRow)(w.index))
		return w.allGatherEven(ctx, byRow)
	}
	byRank, places := b.Alloc(byRow.Rows, width), make([]int, byRow.Rows)
	defer b.Free(byRank)
	for i := range places {
		places[i] = i%w.ranks*whole.Rows + i/w.ranks
	}
	fill(w.evenPieces(byRank)(w.index))
	err := w.allGatherEven(ctx, byRank)
	b.Gather(byRow, byRank, places)
	return err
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
		columns := func(i int) span { return evenSpan(whole.Cols, i, w.ranks) }
		if err := w.gatherColumns(ctx, whole, columns, func(dst backend.Tensor) { b.Copy(dst, own) }); err != nil {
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
	err := w.gatherColumns(ctx, result, func(i int) span { return weight.Parts[i] }, func(own backend.Tensor) {
		b.MatMul(x, backend.Product{Dst: own, Weight: weight.Weight})
	})
	if p.Bias != nil {
		b.Embed(terms.Slice(x.Rows, terms.Rows), p.Bias, make([]int, x.Rows))
	}
	if terms.Buffer != nil {
		b.Sum(p.Dst, terms, p.Accumulate)
	}
	return err
}
