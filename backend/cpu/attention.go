package cpu

import (
	"cmp"
	"math"

	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/backend/op"
)

// These are the most queries that share one sweep over a sequence's pages. Rounding the pages takes more to repay.
const maxQueryBlock, maxRoundedBlock = 24, 48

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
	window       int
	lead         int       // is the most later tokens that one sees
	sinks        []float32 // of each query head, if any
	rounded      bool
	// These multiply what an FP8 cache holds.
	keyScale, rowScale float32
}

// Attend implements [backend.Backend].
func (b *Backend) Attend(at backend.CacheLayer, dst, queries backend.Tensor, scale float32) {
	b.attend("Attend", op.Attention{At: at, Dst: dst, Queries: queries, Scale: scale})
}

func (b *Backend) attend(name string, o op.Attention) {
	c, p := b.cacheLayer(o.At)
	a := attention{cache: c, tokens: p.tokens, layer: o.At.Layer, queries: b.matrix(o.Queries), dst: b.matrix(o.Dst), scale: o.Scale, window: cmp.Or(o.Window, math.MaxInt)}
	if o.Sinks != nil {
		a.sinks = b.vector(o.Sinks)
	}
	if b.err != nil || !b.validated(name, o.Validate(op.Sizes{Cache: c.CacheLayout, Tokens: len(p.tokens)})) {
		return
	}
	if o.Ahead {
		a.lead = a.window - 1
	}
	a.keyScale, a.rowScale = c.scales(o.At)
	a.group = a.queries.rows / (len(p.tokens) * c.Heads)
	if o.Wide && o.Window == 0 && o.Sinks == nil && !o.Ahead && !c.Latent && c.mayRound(b.kernels) {
		b.attendWide(&a, p)
		return
	}
	limit := maxQueryBlock
	if a.rounded = a.rounds(b.kernels); a.rounded {
		limit = maxRoundedBlock
	}
	// A latent cache has one head, whose few long blocks must come out even among the workers.
	limit = ceilDiv(a.queries.rows, roundUp(ceilDiv(a.queries.rows, limit), len(b.pool.workers)))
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

// A query sees its sequence's tokens from first up to end, and then those of branch.
type query struct {
	token      *token // the last that it sees
	row        int    // in the tensors
	first, end int
	branch     []int
}

// query returns a block's query i.
func (a *attention) query(block queryBlock, i int) query {
	index := block.sequence.first + (block.first+i)/a.group
	own := &a.tokens[index]
	t := &a.tokens[index+min(own.Later, a.lead)]
	q := query{t, (index*a.Heads+block.head)*a.group + (block.first+i)%a.group, max(own.Seen()-a.window, 0), t.Span, t.Branch}
	if q.first >= q.end && len(q.branch) > 0 {
		q.branch = q.branch[q.first-q.end:]
		q.first, q.end = q.branch[0], q.branch[0]
	}
	return q
}

// A sweep is the pieces of pages that a block reads, in order: every page's keys, and then every page's rows.
type sweep [][]byte

func (a *attention) sweepOf(w *worker, block queryBlock, start, reach int) sweep {
	numbers := block.sequence.pages[start/backend.PageSize : ceilDiv(reach, backend.PageSize)]
	pages := len(numbers)
	s := grown(&w.pieces, 2*pages)
	for i, number := range numbers {
		data := a.headData(number, a.layer, block.head)
		if s[i], s[pages+i] = data[:a.keyBytes], data[a.keyBytes:]; a.Latent {
			s[i] = data
		}
	}
	return s
}

// ahead prefetches a share of each of the pieces after piece i, since one stream leaves memory half idle.
func (s sweep) ahead(i, turnBytes int) (r prefetchRing) {
	for share := range r.streams {
		piece := s[min(i+ringStreams-share, len(s)-1)]
		r.streams[share] = address(piece) + uintptr(share*len(piece)/ringStreams)
	}
	r.step = turnBytes
	return r
}

// run treats each query's tokens in the order of their positions, wherever they
// are stored. That is what gives a token in a tree the bits it has in a chain.
func (a *attention) run(w *worker, block queryBlock) {
	queries := w.inputs.matrix(block.count, a.KeyDim)
	var room [maxRoundedBlock]query
	asked := room[:block.count]
	// The block reads from start up to reach, and all its queries see the tokens from shared up to sharedEnd.
	start, reach, shared, sharedEnd := math.MaxInt, 0, 0, math.MaxInt
	for i := range asked {
		q := a.query(block, i)
		clear(queries.row(i)[copy(queries.row(i), a.queries.row(q.row)):])
		start, reach, shared, sharedEnd = min(start, q.first), max(reach, q.token.Index+1), max(shared, q.first), min(sharedEnd, q.end)
		asked[i] = q
	}
	start -= start % backend.PageSize
	pieces := a.sweepOf(w, block, start, reach)
	scores, values := a.score(w, pieces, queries, reach-start), pieces[len(pieces)/2:]

	var totals [maxRoundedBlock]float32
	for i, q := range asked {
		row := scores.row(i)
		for j, index := range q.branch {
			row[q.end+j-start] = row[index-start]
		}
		logits := row[q.first-start : q.end+len(q.branch)-start]
		if a.sinks != nil {
			logits = append(logits, a.sinks[q.row%len(a.sinks)]/a.scale)
		}
		totals[i] = w.exponentiate(logits, a.scale)
	}

	sums := w.outputs.matrix(block.count, a.ValueDim)
	if clear(sums.values); a.rounded {
		roundedValues{a, w, values, start}.sum(sums, scores, asked, shared, sharedEnd)
	} else {
		a.sumValues(w, values, start, sums, scores, asked, shared, sharedEnd)
	}
	for i, q := range asked {
		w.scaleRows(asRow(a.dst.row(q.row)), sums.slice(i, i+1), 1/totals[i])
	}
}

// sumValues is [roundedValues.sum] in float32.
func (a *attention) sumValues(w *worker, values sweep, start int, sums, scores matrix, asked []query, shared, sharedEnd int) {
	// addValues adds, for some queries, the tokens from index on, whose weights lie at from up to to.
	addValues := func(first, end, from, to, index int) {
		a.addValues(w, values, sums.slice(first, end), scores.slice(first, end).columns(from-start, to-start), index-start)
	}
	if shared < sharedEnd {
		for i := range asked {
			addValues(i, i+1, asked[i].first, shared, asked[i].first)
			asked[i].first = sharedEnd
		}
		addValues(0, len(asked), shared, sharedEnd, shared)
	}
	for i, q := range asked {
		addValues(i, i+1, q.first, q.end, q.first)
		for j, index := range q.branch {
			addValues(i, i+1, q.end+j, q.end+j+1, index)
		}
	}
}

// score returns the queries' products with the sweep's first reach keys. Columns past those are junk.
func (a *attention) score(w *worker, pieces sweep, queries matrix, reach int) matrix {
	const overrun = 1 + 7 // of a sink, and of exponentiate
	scores, turnBytes := w.scores.matrix(queries.rows, reach+overrun), columnGroup*a.Format.FloatBytes()
	if clear(scores.values); a.rounded {
		a.scoreRounded(w, scores, pieces, queries)
		return scores
	}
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
		w.scaleRows(dst.columns(0, rows.rows), w.multiplyFloats(rows, queries, pieces[i+1]), 1)
	}
	return scores
}

// addValues adds to sums the values of the sweep's tokens from index on, each times its weight.
func (a *attention) addValues(w *worker, values sweep, sums, weights matrix, index int) {
	rows, turnBytes := a.rowsIn(nil), columnGroup*a.Format.FloatBytes()
	for done := 0; done < weights.cols; done += rows.rows {
		page, offset := (index+done)/backend.PageSize, (index+done)%backend.PageSize
		rows.data, rows.rows = values[page][offset*rows.stride:], min(backend.PageSize-offset, weights.cols-done)
		w.accumulate(sums, weights.columns(done, done+rows.rows), w.readable(rows, a.rowScale), values.ahead(page, turnBytes))
	}
}
