package cpu

import (
	"github.com/eaglet/eaglet/backend"
	"github.com/eaglet/eaglet/quant"
)

// rounds reports that attention goes by BF16 dot products. The cache's pages are then made into
// strips as they are read, which pays only if several queries share each head.
func (a *attention) rounds(k *kernelSet) bool { return a.mayRound(k) && a.group > 1 }

func (c *cache) mayRound(k *kernelSet) bool {
	return c.Arithmetic == backend.ArithmeticAuto && c.Format != quant.F32 && k.dotPairs.byRows != nil && c.KeyDim%2 == 0
}

// roundedTiles returns rows of whole groups as BF16, in scratch memory.
func (w *worker) roundedTiles(x matrix) tiles {
	t := w.dotPairs.tiles(x.rows, x.cols)
	t.data = asBytes(w.totals.take(t.values()))
	for first, count := range evenRuns(t.rows, t.mostRows) {
		w.roundToTile(t.data[first*t.groups*t.groupBytes:], count, x.slice(first, first+count))
	}
	return t
}

// scoreRounded adds the queries' products with the keys of the sweep's pages to scores. A page's keys make whole strips.
func (a *attention) scoreRounded(w *worker, scores matrix, pieces sweep, queries matrix) {
	x, c := w.roundedTiles(queries), &w.stripCall
	strip := asBytes(w.halves.take(x.groups * groupWords(quant.BF16) * backend.PageSize))
	stripBytes := len(strip) / backend.PageSize * w.stripRows
	for end := stripBytes; end <= len(strip); end += stripBytes {
		clear(strip[end-stripBytes+2*a.KeyDim*w.stripRows : end])
	}
	for i, piece := range pieces[:len(pieces)/2] {
		dst := scores.columns(i*backend.PageSize, scores.cols)
		if a.Latent {
			rows := w.readable(a.rowsIn(piece), a.rowScale)
			if rows.format != quant.BF16 {
				stride := 2 * columnGroup * x.groups
				w.roundCall = roundCall{dst: &strip[0], src: &rows.data[0], rows: rows.rows, groups: x.groups, srcStep: rows.stride, dstStep: stride, groupStep: 2 * columnGroup}
				w.roundCall.ahead.address = address(strip)
				w.roundRows.of(rows.format)(&w.roundCall)
				rows.format, rows.data, rows.stride = quant.BF16, strip, stride
			}
			for first, share := 0, len(pieces[i+1])/backend.PageSize; first < backend.PageSize; first += w.stripRows {
				w.multiplyRows(dst.columns(first, dst.cols), rows.slice(first, first+w.stripRows), &w.dotPairs, 0, &x, pieces[i+1][first*share:][:w.stripRows*share])
			}
			continue
		}
		ahead := pieces[min(i+2, len(pieces)-1)]
		w.pair(strip, stripBytes, w.readable(a.keysIn(piece), a.keyScale), ahead)
		for first := 0; first < backend.PageSize; first += w.stripRows {
			c.weights, c.groups, c.ahead = &strip[first/w.stripRows*stripBytes], x.groups, lookahead{address: address(strip)}
			x.multiply(c, &w.dotPairs, 0, dst.columns(first, dst.cols))
		}
	}
}

// pair interleaves each two rows as BF16, into the words of strips that lie so many bytes apart.
// A row by itself is paired with itself.
func (w *worker) pair(dst []byte, stripBytes int, rows stored, ahead []byte) {
	c, groups := &w.roundCall, ceilDiv(rows.cols, w.stripRows)
	*c = roundCall{
		dst: &dst[0], src: &rows.data[0], rows: ceilDiv(rows.rows, 2), groups: groups,
		srcStep: 2 * rows.stride, dstStep: 4 * w.stripRows, groupStep: stripBytes, second: min(rows.rows-1, 1) * rows.stride,
		ahead: lookahead{address: address(rows.data)},
	}
	_ = dst[(groups-1)*stripBytes+c.rows*c.dstStep-1] // the kernel checks no bounds
	if ahead != nil {
		c.ahead = newLookahead(ahead, 1, c.rows*groups)
	}
	w.pairRows.of(rows.format)(c)
}

// roundedValues weighs the values of a sweep by BF16 dot products. Those take two tokens at a
// time, and their order matters, so every token at an even position is paired with the next.
// A sum can then be cut at any even position, or padded with zeros, without changing a bit.
type roundedValues struct {
	*attention
	*worker
	pages sweep
	start int // the index of the first token in pages
}

// sum adds each query's values, times the weights in its row of scores, to its row of sums. All see the tokens from shared up to sharedEnd.
func (v roundedValues) sum(sums, scores matrix, asked []query, shared, sharedEnd int) {
	shared, sharedEnd = roundUp(shared, 2), sharedEnd&^1
	// each adds the positions that part gives for a token, for all its queries together.
	each := func(part func(t *token, first int) (from, to int)) {
		for first, end := 0, 1; end <= len(asked); end++ {
			if q := asked[first]; end == len(asked) || asked[end].token != q.token {
				least := max(q.token.Seen()-v.window, 0)
				from, to := part(q.token, least)
				v.add(sums.slice(first, end), scores.slice(first, end).columns(q.first-v.start+from-least, scores.cols), q.token, from, to)
				first = end
			}
		}
	}
	if shared >= sharedEnd {
		each(func(t *token, first int) (int, int) { return first, t.Seen() })
		return
	}
	each(func(_ *token, first int) (int, int) { return first, shared })
	v.add(sums, scores.columns(shared-v.start, scores.cols), asked[0].token, shared, sharedEnd)
	each(func(t *token, _ int) (int, int) { return sharedEnd, t.Seen() })
}

// add takes the positions from up to to, as t sees them. The weights begin with that of the first.
func (v roundedValues) add(sums, weights matrix, t *token, from, to int) {
	const runPages = 2
	const runTokens = runPages * backend.PageSize
	stripBytes := 2*v.stripRows*runTokens + 4*v.stripRows // skewed across the cache's sets
	count, c := ceilDiv(v.ValueDim, v.stripRows), &v.stripCall
	strips := asBytes(v.halves.take(count * stripBytes / 4))
	for first := from &^ 1; max(first, from) < to; first += runTokens {
		least, end, size := max(first, from), min(first+runTokens, to), roundUp(min(runTokens, to-first), columnGroup)
		run := weights.columns(least-from, end-from)
		if run.cols < size {
			padded := v.inputs.matrix(run.rows, size)
			clear(padded.values)
			for i := range run.rows {
				copy(padded.row(i)[least-first:], run.row(i))
			}
			run = padded
		}
		x := v.roundedTiles(run)
		v.pairValues(strips, stripBytes, t, least, end, x.count() == 1)
		for i := range count {
			strip := strips[i*stripBytes:]
			clear(strip[2*v.stripRows*roundUp(end-first, 2) : 2*v.stripRows*size])
			c.weights, c.groups, c.ahead = &strip[0], x.groups, lookahead{address: address(strip)}
			if page, parts := (end-v.start)/backend.PageSize+i%runPages, ceilDiv(count, runPages); x.count() > 1 && page >= 0 && page < len(v.pages) {
				share := len(v.pages[page]) / parts
				c.ahead = newLookahead(v.pages[page][i/runPages*share:][:share], 1, x.count()*x.groups*v.blocksInGroup())
			}
			x.multiply(c, &v.dotPairs, 0, sums.columns(i*v.stripRows, sums.cols))
		}
	}
}

// pairValues makes strips of the values at positions from up to to. One whose partner is outside those takes its place too.
func (v roundedValues) pairValues(strips []byte, stripBytes int, t *token, from, to int, prefetch bool) {
	// rowsAt returns the rows from that of a position to the end of its page.
	rowsAt := func(position int) (rows stored, page int) {
		if position >= t.Span {
			position = t.Branch[position-t.Span]
		}
		page = (position - v.start) / backend.PageSize
		return v.rowsIn(v.pages[page]).slice(position%backend.PageSize, backend.PageSize), page
	}
	for position := from; position < to; {
		rows, page := rowsAt(position)
		var ahead []byte
		switch together := min(rows.rows, min(to, t.Span)-position) &^ 1; {
		case position%2 == 1 || position+1 == to:
			rows.rows = 1
		case together > 0:
			if rows.rows = together; prefetch {
				ahead = v.pages[min(page+2, len(v.pages)-1)][:together*rows.stride]
			}
		default: // in a tree, the two may lie anywhere
			next, _ := rowsAt(position + 1)
			both := grown(&v.bytes, 2*rows.stride)
			copy(both[copy(both, rows.data[:rows.stride]):], next.data)
			rows.data, rows.rows = both, 2
		}
		rows = v.readable(rows, v.rowScale)
		rows.cols = v.ValueDim // which in a latent cache is the first part of a row
		v.pair(strips[(position/2-from/2)*4*v.stripRows:], stripBytes, rows, ahead)
		position += rows.rows
	}
}
