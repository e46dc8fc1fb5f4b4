package cpu

import (
	"github.com/eaglet/eaglet/backend"
)

// maxQueryBlock is the most queries that share one sweep over a sequence's pages.
const maxQueryBlock = 24

// A queryBlock is a run of the queries that one sequence puts to one head of the
// cache, counted token by token.
type queryBlock struct {
	sequence           *tokenRange
	head, first, count int
}

type attention struct {
	*cache
	tokens       []token
	layer, group int // group is the query heads to each head of the cache
	queries, dst matrix
	scale        float32
	// These multiply what an FP8 cache holds.
	keyScale, rowScale float32
}

// Attend implements [backend.Backend].
func (b *Backend) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	c, p := b.cacheLayer(at)
	a := attention{cache: c, tokens: p.tokens, layer: at.Layer, queries: b.matrix(queries), dst: b.matrix(dst), scale: scale}
	a.keyScale, a.rowScale = c.scales(at)
	a.group = a.queries.rows / max(len(p.tokens)*c.Heads, 1)
	fits := a.group > 0 && a.queries.rows == len(p.tokens)*c.Heads*a.group && a.dst.rows == a.queries.rows &&
		a.queries.cols == c.KeyDim && a.dst.cols == c.ValueDim
	if !b.require(fits, "Attend: the shapes do not fit the cache or the plan") ||
		!b.require(scale > 0, "Attend: the scale is not positive") {
		return
	}
	// A latent cache has one head, whose few long blocks must come out even among the workers.
	limit := ceilDiv(a.queries.rows, roundUp(ceilDiv(a.queries.rows, maxQueryBlock), len(b.pool.workers)))
	var blocks []queryBlock
	for i := range p.sequences {
		s := &p.sequences[i]
		for head := range c.Heads {
			for first, count := range evenRuns((s.end-s.first)*a.group, limit) {
				blocks = append(blocks, queryBlock{s, head, first, count})
			}
		}
	}
	b.parallel(len(blocks), func(w *worker, i int) { a.run(w, blocks[i]) })
}

// query returns the token that asks a block's query i, and its row in the tensors.
func (a *attention) query(block queryBlock, i int) (t *token, row int) {
	index := block.sequence.first + (block.first+i)/a.group
	return &a.tokens[index], (index*a.Heads+block.head)*a.group + (block.first+i)%a.group
}

// A sweep is the pieces of pages that a block reads, in order: every page's keys, and then every page's rows.
type sweep [][]byte

func (a *attention) sweepOf(w *worker, block queryBlock, reach int) sweep {
	pages := ceilDiv(reach, backend.PageSize)
	s := grown(&w.pieces, 2*pages)
	for i, number := range block.sequence.pages[:pages] {
		data := a.headData(number, a.layer, block.head)
		if s[i], s[pages+i] = data[:a.keyBytes], data[a.keyBytes:]; a.Latent {
			s[i] = data
		}
	}
	return s
}

// ahead prefetches a share of each of the pieces after piece i, since one stream leaves memory half idle.
func (s sweep) ahead(i, turnBytes int) (r rota) {
	for share := range r.streams {
		piece := s[min(i+rotaStreams-share, len(s)-1)]
		r.streams[share] = address(piece) + uintptr(share*len(piece)/rotaStreams)
	}
	r.step = turnBytes
	return r
}

// run treats each query's tokens in the order of their positions, wherever they
// are stored. That is what gives a token in a tree the bits it has in a chain.
func (a *attention) run(w *worker, block queryBlock) {
	queries := w.inputs.matrix(block.count, a.KeyDim)
	first, _ := a.query(block, 0)
	shared, reach := first.Span, 0
	for i := range block.count {
		t, row := a.query(block, i)
		clear(queries.row(i)[copy(queries.row(i), a.queries.row(row)):])
		shared, reach = min(shared, t.Span), max(reach, t.Index+1)
	}
	pieces := a.sweepOf(w, block, reach)
	scores, values := a.score(w, pieces, queries, reach), pieces[len(pieces)/2:]

	var totals [maxQueryBlock]float32
	for i := range block.count {
		t, _ := a.query(block, i)
		row := scores.row(i)
		for j, index := range t.Branch {
			row[t.Span+j] = row[index]
		}
		totals[i] = w.exponentiate(row[:t.Seen()], a.scale)
	}

	sums := w.outputs.matrix(block.count, a.ValueDim)
	clear(sums.values)
	a.weigh(w, values, sums, scores.columns(0, shared), 0)
	for i := range block.count {
		t, row := a.query(block, i)
		sum, weights := sums.slice(i, i+1), scores.slice(i, i+1)
		a.weigh(w, values, sum, weights.columns(shared, t.Span), shared)
		for j, index := range t.Branch {
			a.weigh(w, values, sum, weights.columns(t.Span+j, t.Span+j+1), index)
		}
		dst, factor := a.dst.row(row), 1/totals[i]
		for j, value := range sum.values[:len(dst)] {
			dst[j] = value * factor
		}
	}
}

// score returns the queries' products with the first reach keys. Columns past those are junk.
func (a *attention) score(w *worker, pieces sweep, queries matrix, reach int) matrix {
	scores, turnBytes := w.scores.matrix(queries.rows, reach), columnGroup*a.Format.FloatBytes()
	clear(scores.values)
	keys, factors := a.keysIn(nil), queries.columns(0, a.KeyDim)
	for i, piece := range pieces[:len(pieces)/2] {
		first := i * backend.PageSize
		dst := scores.columns(first, first+backend.PageSize)
		if !a.Latent {
			keys.data = piece
			w.accumulate(dst, factors, w.readable(keys, a.keyScale), pieces.ahead(i, turnBytes))
			continue
		}
		rows := w.readable(a.rowsIn(piece).slice(0, min(backend.PageSize, reach-first)), a.rowScale)
		results := w.multiplyFloats(rows, queries, pieces[i+1])
		for row := range dst.rows {
			copy(dst.row(row), results.row(row))
		}
	}
	return scores
}

// weigh adds to sums the values of the sequence's tokens from index on, each times its weight.
func (a *attention) weigh(w *worker, values sweep, sums, weights matrix, index int) {
	rows, turnBytes := a.rowsIn(nil), columnGroup*a.Format.FloatBytes()
	for done := 0; done < weights.cols; done += rows.rows {
		page, offset := (index+done)/backend.PageSize, (index+done)%backend.PageSize
		rows.data, rows.rows = values[page][offset*rows.stride:], min(backend.PageSize-offset, weights.cols-done)
		w.accumulate(sums, weights.columns(done, done+rows.rows), w.readable(rows, a.rowScale), values.ahead(page, turnBytes))
	}
}
