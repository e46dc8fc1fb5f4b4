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

// headPages returns the block's part of its sequence's page i, and of the one to prefetch.
func (a *attention) headPages(block queryBlock, i int) (page, next headPage) {
	numbers := block.sequence.pages
	return a.head(numbers[i], a.layer, block.head), a.head(numbers[min(i+1, len(numbers)-1)], a.layer, block.head)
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
	scores := a.score(w, block, queries, reach)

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
	a.weigh(w, block, sums, scores.columns(0, shared), 0)
	for i := range block.count {
		t, row := a.query(block, i)
		sum, weights := sums.slice(i, i+1), scores.slice(i, i+1)
		a.weigh(w, block, sum, weights.columns(shared, t.Span), shared)
		for j, index := range t.Branch {
			a.weigh(w, block, sum, weights.columns(t.Span+j, t.Span+j+1), index)
		}
		dst, factor := a.dst.row(row), 1/totals[i]
		for j, value := range sum.values[:len(dst)] {
			dst[j] = value * factor
		}
	}
}

// score returns the queries' products with the first reach keys. Columns past those are junk.
func (a *attention) score(w *worker, block queryBlock, queries matrix, reach int) matrix {
	scores := w.scores.matrix(block.count, reach)
	clear(scores.values)
	for first := 0; first < reach; first += backend.PageSize {
		page, next := a.headPages(block, first/backend.PageSize)
		dst := scores.columns(first, first+backend.PageSize)
		if !a.Latent {
			w.accumulate(dst, queries.columns(0, a.KeyDim), w.readable(page.keys, a.keyScale), next.keys)
			continue
		}
		keys := w.readable(page.rows.slice(0, min(backend.PageSize, reach-first)), a.rowScale)
		results := w.multiplyFloats(keys, queries, next.rows.data)
		for i := range dst.rows {
			copy(dst.row(i), results.row(i))
		}
	}
	return scores
}

// weigh adds to sums the values of the sequence's tokens from index on, each times its weight.
func (a *attention) weigh(w *worker, block queryBlock, sums, weights matrix, index int) {
	for done := 0; done < weights.cols; {
		page, next := a.headPages(block, (index+done)/backend.PageSize)
		offset := (index + done) % backend.PageSize
		count := min(backend.PageSize-offset, weights.cols-done)
		w.accumulate(sums, weights.columns(done, done+count), w.readable(page.rows.slice(offset, offset+count), a.rowScale), next.rows)
		done += count
	}
}
